//! Replays real agents' sessions in their own API, behind their own system prompt and tools, and
//! measures word for word what the model is not sent. That is what it could know, not how well it works.

mod bill;
mod preamble;
mod replay;
pub(crate) mod session;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

pub use self::replay::{Score, score};
use crate::corpus;
use crate::scoreboard::Share;

#[derive(Args, Clone, Default)]
pub struct Options {
    /// Here a folder with sessions.jsonl.gz and codex.jsonl.gz
    #[command(flatten)]
    pub corpus: corpus::Options,
    /// A folder with a request of each agent, from tests/external/record_prompts.py. Without it,
    /// made-up prompts and tools of about the same sizes stand in
    #[arg(long)]
    pub prompts: Option<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "claude,codex")]
    pub agents: Vec<Agent>,
    #[arg(long, value_delimiter = ',', default_value = "16384,32768,65536")]
    pub windows: Vec<u32>,
    /// Score a sliding window, which knows every size exactly, in place of the proxy
    #[arg(long)]
    pub sliding: bool,
    /// Write each request that follows a cut into this folder, as it was sent
    #[arg(long)]
    pub save: Option<PathBuf>,
    /// Flags for the proxy
    #[arg(last = true)]
    pub flags: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Agent {
    Claude,
    Codex,
}

pub async fn run(options: &Options) -> Result<()> {
    if options.prompts.is_none() {
        println!("The system prompts and tools are stand-ins.\n");
    }
    println!(
        "| agent | prompt and tools | window | requests | refused | blind edits | lacking a name | question lost | \
         typed text lost | replies cut off | prefill | cuts | bill, writes at 1.25 / 2 | \
         direct: cached for 5m / 1h / as reported |"
    );
    let mut pooled = BTreeMap::<u32, [Share; 2]>::new();
    for &agent in &options.agents {
        for &window in &options.windows {
            let score = score(options, agent, window).await?;
            let shares = [
                score.refused,
                score.blind_edits,
                score.lacking_name,
                score.question_lost,
                score.typed_lost,
                score.cut_off,
            ]
            .map(|it| {
                if it.whole > 0.0 {
                    format!("{:.2}% of {}", it.percent(), it.whole)
                } else {
                    "no cases".into()
                }
            });
            for (all, own) in
                pooled.entry(window).or_default().iter_mut().zip(score.bills.against_direct)
            {
                all.add(own.part, own.whole);
            }
            let [cheap, dear] = score.bills.against_direct.map(|it| it.percent() / 100.0);
            let [brief, long] = score.bills.simulated_hits.map(|it| it.percent());
            println!(
                "| {agent:?} | {} | {window} | {} | {} | {:.0} | {} | {cheap:.3} / {dear:.3} | {brief:.1}% / {long:.1}% / {:.1}% |",
                score.fixed_tokens,
                score.refused.whole,
                shares.join(" | "),
                score.prefill.percent() / 100.0,
                score.cuts,
                score.bills.reported_hits.percent()
            );
        }
    }
    for (window, [cheap, dear]) in pooled {
        println!(
            "At {window}, the bill of all sessions is {:.3} / {:.3} of going direct.",
            cheap.part / cheap.whole,
            dear.part / dear.whole
        );
    }
    Ok(())
}
