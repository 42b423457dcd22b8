//! Measures what a model no longer sees after a cut, word for word. That is what it could know,
//! not how well it answers.

mod agents;
mod chats;
mod stage;

use anyhow::Result;
use clap::Args;

pub use self::agents::AgentLoss;
pub use self::chats::ChatLoss;
use crate::corpus;
use crate::upstream::Tokenizer;

#[derive(Args, Clone, Default)]
pub struct Options {
    /// Here a folder with sessions.jsonl.gz and questions.jsonl.gz
    #[command(flatten)]
    pub corpus: corpus::Options,
    /// o200k, cl100k, r50k or the path of a tokenizer.json
    #[arg(long, default_value = "o200k")]
    pub tokenizer: Tokenizer,
    /// The windows for agents; 0 for none
    #[arg(long, value_delimiter = ',', default_value = "16384,32768")]
    pub agents: Vec<u32>,
    /// The windows for chats; 0 for none
    #[arg(long, value_delimiter = ',', default_value = "8192")]
    pub chats: Vec<u32>,
    /// Leave out the two baselines
    #[arg(long)]
    pub alone: bool,
    /// Flags for the proxy
    #[arg(last = true)]
    pub flags: Vec<String>,
}

/// A way to make a conversation fit.
#[derive(Clone, Copy)]
pub enum Way<'a> {
    Proxy(&'a [String]),
    /// The newest whole steps that fit by their true size, behind the message that opens their turn.
    Sliding,
}

pub async fn run(options: &Options) -> Result<()> {
    let plain = ["--notes=0", "--recall=0"].map(str::to_owned);
    let ways = [
        ("trimtab", Way::Proxy(&options.flags)),
        ("no excerpts", Way::Proxy(&plain)),
        ("sliding window", Way::Sliding),
    ];
    let ways = &ways[..if options.alone { 1 } else { ways.len() }];
    println!(
        "| agents | window | oversized | failed | lacking a name | lacking a line | user's words lost | prefix reused | budget used |"
    );
    for &window in options.agents.iter().filter(|&&window| window > 0) {
        for (name, way) in ways {
            let loss = AgentLoss::measure(options, window, *way).await?;
            let shares = [
                loss.lost.names,
                loss.lost.lines,
                loss.lost.words,
                loss.traffic.prefix_reused,
                loss.traffic.budget_used,
            ];
            let shares = shares.map(|share| format!("{:.1}%", share.percent())).join(" | ");
            println!(
                "| {name} | {window} | {} | {} | {shares} |",
                loss.lost.names.whole, loss.traffic.failed
            );
        }
    }
    println!("\n| chats | window | set | questions | failed | evidence seen | prefix reused |");
    for &window in options.chats.iter().filter(|&&window| window > 0) {
        for (name, way) in ways {
            for (set, ChatLoss { evidence, traffic }) in
                ChatLoss::measure(options, window, *way).await?
            {
                let (seen, reused) = (evidence.percent(), traffic.prefix_reused.percent());
                println!(
                    "| {name} | {window} | {set} | {} | {} | {seen:.1}% | {reused:.1}% |",
                    evidence.whole, traffic.failed
                );
            }
        }
    }
    Ok(())
}
