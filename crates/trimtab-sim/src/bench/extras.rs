//! Measures of trimtab alone: fairness to streams, memory, start-up, threads and scaling.

use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;

use super::backend::PACE;
use super::contender::{Backend, Contender, ROOMY};
use super::load::{Case, Load, Measures, Shape};
use crate::http::Client;
use crate::quantile;

const OPEN_STREAMS: usize = 5_000;
const LIVE_CONVERSATIONS: usize = 10_000;
const SMALL_STREAM: &str =
    r#"{"model":"bench","stream":true,"messages":[{"role":"user","content":"Hello"}]}"#;

pub(super) async fn run(load: &Load<'_>, backend: &Backend) -> Result<()> {
    let trimtab = |threads| Contender::trimtab(backend, ROOMY, threads);
    println!("\n| trimtab alone | |\n|---|--:|");

    let mut starts = Vec::new();
    for _ in 0..9 {
        let started = Instant::now();
        let _proxy = trimtab("1")?;
        starts.push(started.elapsed().as_secs_f64());
    }
    println!(
        "| From launch until it listens, median of 9 | {:.1} ms |",
        1e3 * quantile(&starts, 0.5)
    );
    println!("| Memory when idle | {:.1} MB |", trimtab("2")?.megabytes("VmRSS")?);

    let mut entry = [(trimtab("1")?, Measures::default())];
    let case =
        Case { shape: Shape::Growing, size: 60_000, conversations: LIVE_CONVERSATIONS, rounds: 2 };
    load.run(case, &mut entry).await?;
    println!(
        "| Peak memory with {LIVE_CONVERSATIONS} live conversations of 60 KB | {:.0} MB |",
        entry[0].0.megabytes("VmHWM")?
    );
    println!(
        "| Peak memory with {OPEN_STREAMS} open streams | {:.0} MB |",
        hold_streams(&trimtab("2")?).await?
    );

    let direct = Contender::direct(backend);
    let gaps = [event_gap(load, &direct).await?, event_gap(load, &trimtab("1")?).await?];
    println!(
        "| p99 gap between events 2 ms apart while new 10 MB bodies arrive: direct, through trimtab | {:.1} ms, {:.1} ms |",
        1e3 * gaps[0],
        1e3 * gaps[1]
    );

    let mut entries = [(trimtab("1")?, Measures::default()), (trimtab("2")?, Measures::default())];
    let case = Case { shape: Shape::Unseen, size: 1_000_000, conversations: 16, rounds: 60 };
    load.run(case, &mut entries).await?;
    let rates = entries.map(|(_, measures)| measures.requests_per_second());
    println!(
        "| Never-seen 1 MB requests a second, two threads against one | {:.2}x |",
        rates[1] / rates[0]
    );

    let mut costs = Vec::new();
    for messages in [1_000, 10_000] {
        costs.push(
            cost_of_messages(load, &Contender::trimtab(backend, "4096", "1")?, messages).await?,
        );
    }
    println!(
        "| 10,000 never-seen messages against 1,000, both trimmed: CPU, peak memory above idle | {:.1}x, {:.1}x |",
        costs[1].0 / costs[0].0,
        costs[1].1 / costs[0].1
    );
    println!(
        "| Recall in one chat of 10 MB against one of 1 MB: CPU | {:.1}x |",
        cost_of_recall(load, backend, 10_000_000).await?
            / cost_of_recall(load, backend, 1_000_000).await?
    );
    Ok(())
}

/// CPU seconds a request.
async fn cost_of_recall(load: &Load<'_>, backend: &Backend, size: usize) -> Result<f64> {
    let case = Case { shape: Shape::Recalling, size, conversations: 1, rounds: 48 };
    let mut entry = [(Contender::trimtab(backend, &case.window(), "1")?, Measures::default())];
    load.run(case, &mut entry).await?;
    Ok(entry[0].1.cpu_per_request())
}

async fn hold_streams(proxy: &Contender) -> Result<f64> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let (client, url) = (Client::default(), format!("{}/v1/chat/completions", proxy.url));
    let open = async |number: usize| {
        let body = SMALL_STREAM.replace("Hello", &number.to_string());
        let mut response = client.begin(&url, &[(PACE, "2,120000")], vec![body.into()]).await?;
        response.body_mut().frame().await.context("a stream ended early")??;
        anyhow::Ok(response)
    };
    let _streams: Vec<_> =
        stream::iter(0..OPEN_STREAMS).map(open).buffer_unordered(64).try_collect().await?;
    proxy.megabytes("VmHWM")
}

/// The stream's client runs on a thread of its own, apart from the one that sends the large bodies.
async fn event_gap(load: &Load<'_>, contender: &Contender) -> Result<f64> {
    let url = format!("{}/v1/chat/completions", contender.url);
    let listen = async move {
        let mut body = Client::default()
            .begin(&url, &[(PACE, "1500,2")], vec![SMALL_STREAM.into()])
            .await?
            .into_body();
        let (mut gaps, mut last) = (Vec::new(), Instant::now());
        while body.frame().await.transpose()?.is_some() {
            gaps.push(std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64());
        }
        anyhow::Ok(quantile(&gaps, 0.99))
    };
    let history = load.material.history(10_000_000);
    let listener = std::thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(listen)
    });
    let url = format!("{}{}", contender.url, load.api.path());
    while !listener.is_finished() {
        load.send(&url, &load.material.talk("bench", &history, false), Shape::Unseen).await?;
    }
    listener.join().ok().context("the listener panicked")?
}

/// CPU seconds a request, and the megabytes that one such request adds.
async fn cost_of_messages(
    load: &Load<'_>,
    proxy: &Contender,
    messages: usize,
) -> Result<(f64, f64)> {
    const REQUESTS: usize = 100;
    let exchange = r#",{"role":"assistant","content":"The train leaves at ten past nine from platform four."},{"role":"user","content":"And when does the next one go?"}"#;
    let (history, url) =
        (Bytes::from(exchange.repeat(messages / 2)), format!("{}{}", proxy.url, load.api.path()));
    let send =
        async || load.send(&url, &load.material.talk("bench", &history, false), Shape::Cut).await;
    load.send(&url, &load.material.talk("bench", &Bytes::new(), false), Shape::Unseen).await?;
    let idle = proxy.megabytes("VmHWM")?;
    send().await?;
    let (memory, cpu) = (proxy.megabytes("VmHWM")? - idle, proxy.cpu_seconds()?);
    for _ in 0..REQUESTS {
        send().await?;
    }
    Ok(((proxy.cpu_seconds()? - cpu) / REQUESTS as f64, memory))
}
