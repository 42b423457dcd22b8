//! Sends mixed traffic through the proxy while the upstream resets, stalls, garbles and restarts,
//! and clients walk away. Every request must end in its own answer or in a clear error.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use clap::Args;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::demo::source_file;
use crate::http::{self, Answer, Body, Client, Server};
use crate::proxy::Proxy;
use crate::quantile;

const CLIENTS: usize = 64;
const RESTARTS: usize = 10;
const TIMEOUT_FLAGS: [&str; 4] = ["--first-byte-timeout", "1s", "--idle-timeout", "1s"];
const PATIENCE: Duration = Duration::from_secs(30);
/// Memory may rise by this much for each request, once the caches are full.
const MAX_BYTES_KEPT: f64 = 64.0;

/// What a request asks the upstream to do, and in how many of a thousand.
const ACTS: [(&str, u32); 10] = [
    ("stall", 1),
    ("stall mid-stream", 1),
    ("reset", 15),
    ("die mid-stream", 15),
    ("garble", 15),
    ("rate limit", 15),
    ("overflow", 5),
    ("be left", 30),
    ("stream", 400),
    ("answer", 503),
];

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 600_000)]
    pub requests: usize,
}

pub async fn run(options: &Options) -> Result<()> {
    let report = soak(options.requests).await?;
    report.endings.iter().for_each(|(ending, count)| println!("{count:>8}  {ending}"));
    let kept = bytes_kept(&report.megabytes, options.requests);
    let level = quantile(&report.megabytes, 0.9);
    println!(
        "Memory levels off at {level:.0} MB, and then moves by {kept:.0} bytes a request. All gauges are back at zero."
    );
    ensure!(kept <= MAX_BYTES_KEPT, "memory is still rising");
    Ok(())
}

/// The slope of memory after the first third, in which the caches fill. As the median of the slopes
/// between all samples that lie half that stretch apart, it is not moved by peaks.
fn bytes_kept(megabytes: &[f64], requests: usize) -> f64 {
    let (settled, apart) = (&megabytes[megabytes.len() / 3..], megabytes.len() / 3);
    let rises: Vec<f64> = settled.iter().zip(&settled[apart..]).map(|(a, b)| b - a).collect();
    1e6 * quantile(&rises, 0.5) / (requests / 3) as f64
}

pub struct Report {
    pub endings: BTreeMap<&'static str, usize>,
    /// The resident memory, at every hundredth request.
    pub megabytes: Vec<f64>,
}

pub async fn soak(requests: usize) -> Result<Report> {
    let upstream = Server::start(0, misbehave)?;
    let proxy =
        Proxy::start(&upstream.url(), &[&["--window", "3000"][..], &TIMEOUT_FLAGS].concat())?;
    let (sent, endings) = (Cell::new(0), RefCell::new(BTreeMap::new()));
    let (client, megabytes) = (Client::default(), RefCell::new(Vec::new()));
    let clients = try_join_all((0..CLIENTS as u64).map(async |seed| {
        let mut user = User {
            random: fastrand::Rng::with_seed(seed),
            history: String::new(),
            client: client.clone(),
        };
        while let nonce = sent.replace(sent.get() + 1)
            && nonce < requests
        {
            let ending = timeout(PATIENCE, user.ask(&proxy.url, nonce))
                .await
                .context("a request hung")??;
            *endings.borrow_mut().entry(ending).or_insert(0) += 1;
            if nonce.is_multiple_of(100) {
                megabytes.borrow_mut().push(proxy.process.megabytes("VmRSS").unwrap_or(0.0));
            }
        }
        anyhow::Ok(())
    }));
    let restarts = async {
        let (mut upstream, mut done) = (upstream, 0);
        while done + 1 < RESTARTS {
            sleep(Duration::from_millis(10)).await;
            if sent.get() * RESTARTS / requests > done {
                let port = upstream.address.port();
                upstream.stop().await;
                sleep(Duration::from_millis(5)).await;
                (upstream, done) = (Server::start(port, misbehave)?, done + 1);
            }
        }
        anyhow::Ok(upstream)
    };
    let (_, _upstream) = tokio::try_join!(clients, restarts)?;
    drop(client);

    for gauge in ["trimtab_requests_in_flight", "trimtab_open_streams", "trimtab_buffered_bytes"] {
        let settled = async {
            while proxy.metric(gauge, "").await? != 0.0 {
                sleep(Duration::from_millis(50)).await;
            }
            anyhow::Ok(())
        };
        timeout(PATIENCE, settled)
            .await
            .with_context(|| format!("{gauge} is not back at zero"))??;
    }
    Ok(Report { endings: endings.into_inner(), megabytes: megabytes.into_inner() })
}

struct User {
    random: fastrand::Rng,
    history: String,
    client: Client,
}

impl User {
    async fn ask(&mut self, proxy: &str, nonce: usize) -> Result<&'static str> {
        let mut pick = self.random.u32(..1_000);
        let (act, _) = ACTS
            .into_iter()
            .find(|&(_, share)| pick.checked_sub(share).map(|rest| pick = rest).is_none())
            .context("no act")?;
        let (path, body) = self.next_body(act.contains("stream") || act == "be left");
        let (nonce, caller) = (format!("<{nonce}>"), format!("Bearer {}", self.random.u8(..8)));
        let (url, headers) = (
            format!("{proxy}{path}"),
            [("x-act", act), ("x-nonce", &nonce), ("authorization", &caller)],
        );
        let exchange = async {
            anyhow::Ok(
                Answer::of(self.client.begin(&url, &headers, vec![body.into()]).await?).await,
            )
        };
        if act == "be left" {
            let _ = timeout(Duration::from_millis(self.random.u64(..20)), exchange).await;
            return Ok("the client left");
        }
        let Ok(answer) = exchange.await.context("the proxy dropped a request")? else {
            return Ok("a stream visibly cut short");
        };
        let text = answer.text();
        if answer.status >= 500 {
            ensure!(text.contains("\"trimtab: the upstream"), "an unclear error: {text}");
            return Ok(if answer.status == 504 { "504 from trimtab" } else { "502 from trimtab" });
        }
        ensure!(
            text.contains(&nonce) && text.matches('<').count() == text.matches(&nonce).count(),
            "{nonce} got {text}"
        );
        ensure!(
            !act.contains("mid-stream") && (act != "stream" || text.contains("[DONE]")),
            "a dead stream looked whole"
        );
        Ok(if answer.status == 200 { "its own answer" } else { "its own error from the upstream" })
    }

    fn next_body(&mut self, is_stream: bool) -> (&'static str, String) {
        if self.random.u8(..20) == 0 {
            self.history.clear();
        }
        let question = json!({"role": "user", "content": format!("{} {}", self.random.u64(..), source_file(self.random.usize(..99)))});
        let messages = format!("{}{question}", self.history);
        self.history = format!(r#"{messages},{{"role":"assistant","content":"Noted."}},"#);
        let model = if self.random.u8(..50) == 0 { self.random.u32(..) } else { 0 };
        let body =
            |list| format!(r#"{{"model":"m{model}","stream":{is_stream},"{list}":[{messages}]}}"#);
        match self.random.u8(..40) {
            0 => ("/v1/embeddings", body("input")),
            1 => ("/v1/chat/completions", body("messages").replace("]}", "")),
            2..6 => ("/v1/responses", body("input")),
            6..14 => ("/v1/messages", body("messages")),
            14..22 => ("/api/chat", body("messages")),
            _ => ("/v1/chat/completions", body("messages")),
        }
    }
}

async fn misbehave(request: Request<Incoming>) -> Result<Response<Body>> {
    let header = |name| {
        request.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default().to_owned()
    };
    let (act, nonce) = (header("x-act"), header("x-nonce"));
    let is_ollama = request.uri().path() == "/api/chat";
    let tokens = request.into_body().collect().await?.to_bytes().len() / 4;
    let usage = json!({"prompt_tokens": tokens, "input_tokens": tokens});
    // Each format finds its count in this.
    let counted = |choices| json!({"type": "message_delta", "choices": choices, "usage": usage, "prompt_eval_count": tokens});
    let framed = |data: String| {
        Ok(Bytes::from(if is_ollama { data + "\n" } else { format!("data: {data}\n\n") }))
    };
    let event = || framed(json!({"choices": [{"delta": {"content": nonce}}]}).to_string());
    let opening = stream::iter([event(), event()]);
    let error = |status, message: &str| {
        http::json(status, &json!({"error": {"message": format!("{message} {nonce}")}}))
    };
    Ok(match act.as_str() {
        "reset" => bail!("reset"),
        "stall" => std::future::pending().await,
        "rate limit" => error(429, "Rate limit exceeded"),
        "overflow" => error(400, "prompt is too long"),
        "garble" => http::respond(
            200,
            "application/json",
            http::whole([b"\xFF{\"usage\":[", nonce.as_bytes()].concat()),
        ),
        "die mid-stream" => {
            http::events(opening.chain(stream::iter([Err(io::Error::other("died"))])))
        }
        "stall mid-stream" | "be left" => http::events(opening.chain(stream::pending())),
        "stream" => {
            let ending = [counted(json!([])).to_string(), "[DONE]".into()].map(framed);
            http::events(opening.chain(stream::iter(ending)))
        }
        _ => http::json(200, &counted(json!([{"message": {"content": nonce}}]))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_told_from_filling_caches_and_noise() {
        for (leak, is_found) in [(0.0, false), (100.0, true)] {
            let mut random = fastrand::Rng::with_seed(1);
            let level = |at: u32| {
                let requests = f64::from(100 * at);
                (requests / 500.0).min(190.0) + 20.0 * random.f64() + leak * requests / 1e6
            };
            let megabytes: Vec<f64> = (0..6_000).map(level).collect();
            assert_eq!(bytes_kept(&megabytes, 600_000) > MAX_BYTES_KEPT, is_found);
        }
    }
}
