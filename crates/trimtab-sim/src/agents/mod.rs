//! Replays real agents' sessions in their own API, behind their own system prompt and tools, and
//! measures word for word what the model is not sent. That is what it could know, not how well it works.

mod agent;
mod preamble;
mod score;
mod session;
mod stale;
mod steps;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;

pub use self::agent::Agent;
use self::preamble::Preamble;
pub use self::score::Score;
use crate::corpus;
use crate::replay::{Share, Sliding, Stage, Way};
use crate::upstream::{Behaviour, Counter, Tokenizer};

#[derive(Args, Clone, Default)]
pub struct Options {
    /// Here a folder with sessions.jsonl.gz, codex.jsonl.gz, code-mode.jsonl.gz and opencode.jsonl.gz
    #[command(flatten)]
    pub corpus: corpus::Options,
    /// A folder with a request of each agent, from tests/external/record_prompts.py. Without it,
    /// made-up prompts and tools of about the same sizes stand in
    #[arg(long)]
    pub prompts: Option<PathBuf>,
    #[arg(long, value_delimiter = ',', default_values_t = Agent::ALL)]
    pub agents: Vec<Agent>,
    #[arg(long, value_delimiter = ',', default_value = "16384,32768,65536")]
    pub windows: Vec<u32>,
    /// o200k, cl100k, r50k or the path of a tokenizer.json
    #[arg(long, default_value = "o200k")]
    pub tokenizer: Tokenizer,
    /// Score a sliding window, which knows every size exactly, in place of the proxy
    #[arg(long)]
    pub sliding: bool,
    /// Scale each session's counts, so that their sum is what its provider reported
    #[arg(long)]
    pub reported_sizes: bool,
    /// Have the upstream refuse thinking that was signed over other messages than those before it
    #[arg(long)]
    pub signatures: bool,
    /// Print each stale line, with its proof
    #[arg(long)]
    pub stale: bool,
    /// Write each request that follows a cut into this folder, as it was sent
    #[arg(long)]
    pub save: Option<PathBuf>,
    /// Flags for the proxy
    #[arg(last = true)]
    pub flags: Vec<String>,
}

pub async fn run(options: &Options) -> Result<()> {
    if options.prompts.is_none() {
        println!("The system prompts and tools are stand-ins.\n");
    }
    println!("| agent | window | {} |", Score::HEADER);
    let counter = Arc::new(Counter::new(options.tokenizer.clone()));
    let (mut pooled, mut stale) = (BTreeMap::<u32, [Share; 2]>::new(), Vec::new());
    for &agent in &options.agents {
        for &window in &options.windows {
            let score = score_with(&counter, options, agent, window).await?;
            println!("| {agent} | {window} | {} |", score.row());
            for (all, own) in
                pooled.entry(window).or_default().iter_mut().zip(score.bills.against_direct)
            {
                all.add(own.part, own.whole);
            }
            stale.extend(score.stale.into_iter().filter(|_| options.stale));
        }
    }
    for (window, bills) in pooled {
        let [cheap, dear] = bills.map(|it| it.part / it.whole);
        println!(
            "At {window}, the bill of all sessions is {cheap:.3} / {dear:.3} of going direct."
        );
    }
    stale.iter().for_each(|line| println!("{line}"));
    Ok(())
}

pub async fn score(options: &Options, agent: Agent, window: u32) -> Result<Score> {
    score_with(&Arc::new(Counter::new(options.tokenizer.clone())), options, agent, window).await
}

async fn score_with(
    counter: &Arc<Counter>,
    options: &Options,
    agent: Agent,
    window: u32,
) -> Result<Score> {
    let (counter, binds_signatures) = (Arc::clone(counter), options.signatures);
    let way = match options.sliding {
        true => Way::Sliding(Sliding::Exact),
        false => Way::proxy(&options.flags, window),
    };
    let mut stage =
        Stage::start(Behaviour { counter, binds_signatures, ..Behaviour::new(window) }, way)?;
    let preamble = Preamble::of(agent, options.prompts.as_deref())?;
    let mut score = Score::new(format!("{agent}-{window}"), options.save.clone());
    for (number, mut session) in agent.sessions(&options.corpus)?.into_iter().enumerate() {
        let mut tape = preamble.put_before(&mut session);
        score.fixed_tokens = stage.read(&tape, &preamble.items())?.tokens();
        if options.reported_sizes {
            // No real model counts at several scales.
            tape.fields["model"] = format!("sim-{number}").into();
            stage.behaviour.scale = session.reported_scale(&stage, &tape)?;
        }
        score.play(&mut stage, &tape, &session).await?;
    }
    Ok(score)
}
