//! `trimtab status`: one line about the running proxy's newest conversation, for an agent's status bar.

use std::io::{self, IsTerminal, Read, Write};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::Args;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use serde_json::Value;

use super::service;
use crate::offline;
use crate::settings::{STATUS_URL, Sources};
use crate::telemetry::Statement;

const PATIENCE: Duration = Duration::from_secs(2);
const MAX_ANSWER: usize = 64 << 10;
/// Standard input may be a pipe that nobody writes to, so it is waited for only this long.
const INPUT_PATIENCE: Duration = Duration::from_millis(500);
const MAX_INPUT: u64 = 1 << 20;

/// Print one line about the newest conversation: what was sent of it, its cuts, and its bill
///
/// Under `trimtab run` it finds the proxy by itself. Otherwise it asks at --admin-listen. As Claude
/// Code's status line, it tells of the session whose id is on standard input.
#[derive(Args)]
pub(super) struct Options {
    /// Print JSON; null before the first request
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Newest {
    mode: String,
    cuts: u64,
    sent_tokens: u64,
    total_tokens: u64,
    #[serde(flatten)]
    bill: Statement,
}

pub(super) fn run(options: &Options, sources: &Sources) -> Result<ExitCode> {
    let given = std::env::var(STATUS_URL).ok().filter(|_| !sources.has_flag("admin_listen"));
    let own = || {
        sources.load_without_keys().map(|it| url(it.admin_listen, it.access.admin_token.as_deref()))
    };
    let mut url = given.map_or_else(own, Ok)?;
    if let Some(session) = session() {
        url.push(if url.contains('?') { '&' } else { '?' });
        url.push_str("session=");
        url.extend(form_urlencoded::byte_serialize(session.as_bytes()));
    }
    let url: Uri = url.parse().with_context(|| format!("{STATUS_URL} is no URL"))?;
    let place = url.authority().map(ToString::to_string).unwrap_or_default();
    let answer =
        service::block_on(Some(1), async { tokio::time::timeout(PATIENCE, fetch(url)).await? });
    let answer = answer.with_context(|| format!("no status from a proxy at {place}"))?;
    let line = if options.json {
        offline::json_line(&answer)?
    } else {
        line(serde_json::from_value(answer)?)
    };
    writeln!(io::stdout(), "{line}")?;
    Ok(ExitCode::SUCCESS)
}

/// The session's id, from the JSON that Claude Code gives its status line.
fn session() -> Option<String> {
    if io::stdin().is_terminal() {
        return None;
    }
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut input = serde_json::Deserializer::from_reader(io::stdin().take(MAX_INPUT));
        sender.send(Value::deserialize(&mut input).unwrap_or_default())
    });
    let input = receiver.recv_timeout(INPUT_PATIENCE).ok()?;
    input["session_id"].as_str().map(str::to_owned)
}

/// Where a program on this machine asks the proxy whose admin port is at `admin`.
pub(super) fn url(admin: SocketAddr, token: Option<&str>) -> String {
    let admin = service::local_address(admin);
    let query = token.map(|it| {
        format!("?token={}", form_urlencoded::byte_serialize(it.as_bytes()).collect::<String>())
    });
    format!("http://{admin}/newest{}", query.unwrap_or_default())
}

async fn fetch(url: Uri) -> Result<Value> {
    let response =
        Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>().get(url).await?;
    ensure!(response.status() != StatusCode::UNAUTHORIZED, "the admin token is missing or wrong");
    ensure!(response.status().is_success(), "it answered {}", response.status());
    let body = Limited::new(response.into_body(), MAX_ANSWER)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?;
    Ok(serde_json::from_slice(&body.to_bytes())?)
}

fn line(newest: Option<Newest>) -> String {
    let Some(Newest { mode, cuts, sent_tokens, total_tokens, bill }) = newest else {
        return "trimtab: no conversation yet".into();
    };
    let [sent, total] = [sent_tokens, total_tokens].map(rounded);
    let counted = super::counted(cuts, "cut");
    match cuts {
        0 => format!("trimtab: sent {sent} of {total} tokens, no cuts"),
        _ if mode == "observe" => format!(
            "trimtab: sent {sent} of {total} tokens; only observing, would have made {counted}"
        ),
        _ => format!("trimtab: sent {sent} of {total} tokens, {counted}; {}", bill_words(&bill)),
    }
}

/// The bill against going direct, or the prefill where that was not possible.
pub(super) fn bill_words(bill: &Statement) -> String {
    let Some(ratio) = bill.bill_ratio else {
        let money =
            bill.bill_dollars.map(|it| format!(", input bill ${it:.2}")).unwrap_or_default();
        return format!("{} tokens of prefill{money}", rounded(bill.prefill_tokens));
    };
    let money = bill.bill_dollars.map(|it| format!(" ${it:.2},")).unwrap_or_default();
    match (100.0 * (ratio - 1.0)).round() as i64 {
        0 => format!("input bill{money} the same as direct"),
        change @ ..0 => format!("input bill{money} {}% less than direct", -change),
        change => format!("input bill{money} {change}% more than direct"),
    }
}

fn rounded(tokens: u64) -> String {
    match tokens {
        0..1_000 => tokens.to_string(),
        1_000..9_950 => format!("{:.1}k", tokens as f64 / 1e3),
        9_950..999_500 => format!("{:.0}k", tokens as f64 / 1e3),
        _ => format!("{:.1}M", tokens as f64 / 1e6),
    }
}
