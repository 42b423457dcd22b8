//! Replays agents' sessions in the Messages API as Claude Code sends them: with a cache mark that
//! moves, and with the signatures that the upstream gave.

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::Value;

use crate::api::marked;

use super::Share;
use crate::corpus::{self, Conversation};
use crate::http::Client;
use crate::proxy::Proxy;
use crate::upstream::{Api, Behaviour, COMPLETION_TOKENS, Counter, Prompt, Tokenizer, Upstream};

#[derive(Args, Clone, Default)]
pub struct Options {
    /// Here a folder with sessions.jsonl.gz
    #[command(flatten)]
    pub corpus: corpus::Options,
    #[arg(long, value_delimiter = ',', default_value = "16384,32768,65536")]
    pub windows: Vec<u32>,
    /// Flags for the proxy
    #[arg(last = true)]
    pub flags: Vec<String>,
}

#[derive(Default)]
pub struct Score {
    /// These two are of all requests that can fit.
    pub served: Share,
    pub first_time: Share,
    /// These two are of those that are oversized.
    pub budget_used: Share,
    pub prefix_reused: Share,
}

pub async fn run(options: &Options) -> Result<()> {
    println!("| window | requests | served | first time | budget used | prefix reused |");
    for &window in &options.windows {
        let Score { served, first_time, budget_used, prefix_reused } =
            score(options, window).await?;
        let shares = [served, first_time, budget_used, prefix_reused]
            .map(|it| format!("{:.2}%", it.percent()));
        println!("| {window} | {} | {} |", served.whole, shares.join(" | "));
    }
    Ok(())
}

pub async fn score(options: &Options, window: u32) -> Result<Score> {
    let counter = Arc::new(Counter::new(Tokenizer::default()));
    let behaviour = Behaviour {
        counter: Arc::clone(&counter),
        is_strict: false,
        binds_signatures: true,
        ..Behaviour::new(window)
    };
    let (upstream, window_flag) = (Upstream::start(behaviour, 0)?, format!("--window={window}"));
    let flags: Vec<&str> = options.flags.iter().chain([&window_flag]).map(String::as_str).collect();
    let (proxy, client) = (Proxy::start(&upstream.url(), &flags)?, Client::default());
    let (url, budget) = (format!("{}{}", proxy.url, Api::Messages.path()), window - window / 8);
    let body = |messages: &str| {
        format!(r#"{{"model":"sim","max_tokens":{},"messages":[{messages}]}}"#, window / 8)
    };
    let mut score = Score::default();
    for session in options.corpus.load_from::<Conversation>("sessions.jsonl.gz")? {
        let (mut history, mut previous) = (String::new(), Prompt::default());
        for pair in session.messages.chunks_exact(2) {
            let request = body(&format!("{history}{}", marked(&pair[0])));
            let original = counter.read(Api::Messages, request.as_bytes())?;
            let reply = counter.read(Api::Messages, body(&pair[1].to_string()).as_bytes())?;
            let reply_tokens = (reply.tokens() - reply.fixed_tokens).to_string();
            let answer = client.post(&url, &[(COMPLETION_TOKENS, &reply_tokens)], request).await?;
            let mut seen = upstream.take_seen();
            let sent = seen.pop().context("nothing reached the upstream")?.prompt;
            if 10 * super::indispensable(&original) < 9 * budget {
                score.served.count(answer.status == 200);
                score.first_time.count(answer.status == 200 && seen.is_empty());
            }
            if original.tokens() > budget && answer.status == 200 {
                score.budget_used.add(f64::from(sent.tokens()) / f64::from(budget), 1);
                score.prefix_reused.add(sent.tokens_shared_with(&previous), sent.tokens());
            }
            history += &format!("{},{},", pair[0], signed(&pair[1], &sent.signature()));
            previous = sent;
        }
    }
    Ok(score)
}

fn signed(reply: &Value, signature: &str) -> Value {
    let mut reply = reply.clone();
    let blocks = reply["content"].as_array_mut().into_iter().flatten();
    for old in blocks.filter_map(|block| block.get_mut("signature")) {
        *old = format!("{signature}{}", old.as_str().unwrap_or_default()).into();
    }
    reply
}
