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

const CLIENTS: usize = 64;
const RESTARTS: usize = 10;
const TIMEOUT_FLAGS: [&str; 4] = ["--first-byte-timeout", "1s", "--idle-timeout", "1s"];
const PATIENCE: Duration = Duration::from_secs(30);
/// Memory may rise by this share from the third quarter's peak to the fourth's.
const FLAT: f64 = 0.03;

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
    #[arg(long, default_value_t = 200_000)]
    pub requests: usize,
}

pub async fn run(options: &Options) -> Result<()> {
    let report = soak(options.requests).await?;
    report.endings.iter().for_each(|(ending, count)| println!("{count:>8}  {ending}"));
    let [first, second, third, fourth] = report.peak_megabytes;
    println!(
        "Peak memory by quarter: {first:.0}, {second:.0}, {third:.0} and {fourth:.0} MB. All gauges are back at zero."
    );
    ensure!(fourth <= (1.0 + FLAT) * third, "memory is still rising");
    Ok(())
}

pub struct Report {
    pub endings: BTreeMap<&'static str, usize>,
    pub peak_megabytes: [f64; 4],
}

pub async fn soak(requests: usize) -> Result<Report> {
    let upstream = Server::start(0, misbehave)?;
    let proxy =
        Proxy::start(&upstream.url(), &[&["--window", "3000"][..], &TIMEOUT_FLAGS].concat())?;
    let (sent, endings) = (Cell::new(0), RefCell::new(BTreeMap::new()));
    let (client, peaks) = (Client::default(), RefCell::new([0.0_f64; 4]));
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
                let peak = &mut peaks.borrow_mut()[4 * nonce / requests];
                *peak = peak.max(proxy.process.megabytes("VmRSS").unwrap_or(0.0));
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
    Ok(Report { endings: endings.into_inner(), peak_megabytes: peaks.into_inner() })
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
            !act.contains("mid-stream") && (act != "stream" || text.ends_with("[DONE]\n\n")),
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
            _ => ("/v1/chat/completions", body("messages")),
        }
    }
}

async fn misbehave(request: Request<Incoming>) -> Result<Response<Body>> {
    let header = |name| {
        request.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default().to_owned()
    };
    let (act, nonce) = (header("x-act"), header("x-nonce"));
    let tokens = request.into_body().collect().await?.to_bytes().len() / 4;
    let usage = json!({"prompt_tokens": tokens, "input_tokens": tokens});
    let event = || {
        Ok(Bytes::from(format!(
            "data: {}\n\n",
            json!({"choices": [{"delta": {"content": nonce}}]})
        )))
    };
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
            let ending =
                format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [], "usage": usage}));
            http::events(opening.chain(stream::iter([Ok(ending.into())])))
        }
        _ => {
            http::json(200, &json!({"choices": [{"message": {"content": nonce}}], "usage": usage}))
        }
    })
}
