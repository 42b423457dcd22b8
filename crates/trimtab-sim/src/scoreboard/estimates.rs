//! Compares the proxy's estimates with the counts that a real provider reported.

use anyhow::{Context, Result};
use clap::Args;

use crate::corpus::{self, Conversation, Measured, Script};
use crate::http::Client;
use crate::proxy::Proxy;
use crate::quantile;
use crate::upstream::{Api, Behaviour, COMPLETION_TOKENS, PROMPT_TOKENS, Upstream};

const MIN_TOKENS: u32 = 1_000;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    corpus: corpus::Options,
    /// Use the conversations whose reported model starts with this
    #[arg(long, default_value = "deepseek")]
    model: String,
}

/// Relative errors.
#[derive(Default)]
pub struct Errors {
    /// Of requests of 1,000 tokens or more that extend an earlier one.
    pub anchored: Vec<f64>,
    /// Of each conversation's longest request, sent before any other of it to a calibrated model.
    pub unseen: Vec<f64>,
}

pub async fn run(options: &Options) -> Result<()> {
    let errors = measure(&options.corpus.load()?, &options.model).await?;
    println!("| requests | count | median error | 99th percentile |\n|---|--:|--:|--:|");
    for (name, errors) in
        [("anchored", &errors.anchored), ("long, and seen for the first time", &errors.unseen)]
    {
        let percent = |share| 100.0 * quantile(errors, share);
        println!("| {name} | {} | {:.3}% | {:.2}% |", errors.len(), percent(0.5), percent(0.99));
    }
    Ok(())
}

pub async fn measure(conversations: &[Conversation], model_prefix: &str) -> Result<Errors> {
    let upstream = Upstream::start(Behaviour { is_strict: false, ..Behaviour::new(u32::MAX) }, 0)?;
    let (proxy, client) =
        (Proxy::start(&upstream.url(), &["--window", "10000000"])?, Client::default());
    let (mut errors, mut calibrated) = (Errors::default(), Vec::new());
    for conversation in conversations.iter().filter(|it| it.measured_exact == Some(true)) {
        let measured: Vec<&Measured> = conversation
            .measured
            .iter()
            .flatten()
            .filter(|it| it.model.starts_with(model_prefix))
            .collect();
        let Some(&longest) = measured.last() else { continue };
        let script = Script::new(conversation, Api::Chat);
        // The corpus has no completion counts. A count of 0 teaches nothing.
        let error = async |measured: &Measured, caller: &str, reported: u32| {
            let headers = [
                ("authorization", caller),
                (PROMPT_TOKENS, &reported.to_string()),
                (COMPLETION_TOKENS, "0"),
            ];
            let answer = client
                .post(
                    &proxy.chat_url(),
                    &headers,
                    script.body(&measured.model, measured.n_messages, 1),
                )
                .await?;
            let estimate = answer.figure("estimate").context("no estimate in a response")?;
            anyhow::Ok((f64::from(estimate) / f64::from(measured.prompt_tokens) - 1.0).abs())
        };
        if calibrated.contains(&longest.model) {
            errors.unseen.push(error(longest, "stranger", 0).await?);
        }
        calibrated.push(longest.model.clone());
        for (index, request) in measured.iter().enumerate() {
            let error = error(request, "owner", request.prompt_tokens).await?;
            errors
                .anchored
                .extend((index > 0 && request.prompt_tokens >= MIN_TOKENS).then_some(error));
        }
    }
    Ok(errors)
}
