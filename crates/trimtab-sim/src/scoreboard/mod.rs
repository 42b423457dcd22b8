//! Replays conversations through the real proxy and scores what reaches the upstream.

mod case;
pub mod estimates;
mod score;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use indicatif::ProgressBar;

pub use score::Score;

use self::case::WINDOWS;
use crate::corpus::{self, Conversation};
use crate::replay::{Played, Sliding, Stage, Way};
use crate::upstream::{Api, Behaviour, Counter, Overflow, Tokenizer};

const BASELINES: [(&str, Sliding); 3] = [
    ("length/4", Sliding::Length),
    ("length/4 x ratio, 75%", Sliding::Ratio),
    ("anchor + length/4", Sliding::Anchored),
];

#[derive(Args, Clone, Default)]
pub struct Options {
    #[command(flatten)]
    pub corpus: corpus::Options,
    /// o200k, cl100k, r50k or the path of a tokenizer.json; several, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "o200k,cl100k,r50k")]
    pub tokenizers: Vec<Tokenizer>,
    #[arg(long, value_enum, default_value_t)]
    pub api: Api,
    /// Give the proxy no window; the upstream overflows in this way
    #[arg(long)]
    pub hide_window: Option<Overflow>,
    /// Use every window that suits a conversation, not just one
    #[arg(long)]
    pub every_window: bool,
    /// Give each conversation a model name of its own, so that each starts with nothing learned
    #[arg(long)]
    pub cold: bool,
    /// Proxies to take turns. Pass `-- --state redis://…` to let them share
    #[arg(long, default_value_t = 1)]
    pub replicas: usize,
    /// Flags for the proxy
    #[arg(last = true)]
    pub flags: Vec<String>,
}

/// For one tokenizer and one way of fitting.
#[derive(Default)]
pub struct Board {
    pub by_kind: BTreeMap<String, Score>,
    pub total: Score,
}

pub async fn run(options: &Options) -> Result<()> {
    let conversations = options.corpus.load()?;
    println!("| {:<10} | {:<23} | {} |", "tokenizer", "", Score::HEADER);
    println!("|---|---|{}", "--:|".repeat(Score::HEADER.split('|').count()));
    for tokenizer in &options.tokenizers {
        let print = |name: &str, score: &Score| {
            println!("| {:<10} | {name:<23} | {} |", tokenizer.name, score.row())
        };
        let counter = Arc::new(Counter::new(tokenizer.clone()));
        let board = score(&conversations, &counter, options).await?;
        board.by_kind.iter().for_each(|(kind, score)| print(kind, score));
        print("**trimtab, all**", &board.total);
        let plain = Options { hide_window: None, ..options.clone() };
        for (name, sliding) in BASELINES {
            print(
                name,
                &play(&conversations, &counter, &plain, Way::Sliding(sliding)).await?.total,
            );
        }
    }
    Ok(())
}

/// Fails if the proxy itself answers any request with an error.
pub async fn score(
    conversations: &[Conversation],
    counter: &Arc<Counter>,
    options: &Options,
) -> Result<Board> {
    let config = tempfile::NamedTempFile::new()?;
    if options.hide_window.is_none() {
        let entries =
            WINDOWS.map(|window| format!("[models.\"sim-{window}-*\"]\nwindow = {window}\n"));
        std::fs::write(&config, entries.concat())?;
    }
    let own = ["--threads=1".into(), format!("--config={}", config.path().display())];
    let way = Way::Proxy { flags: [&own, &options.flags[..]].concat(), replicas: options.replicas };
    play(conversations, counter, options, way).await
}

async fn play(
    conversations: &[Conversation],
    counter: &Arc<Counter>,
    options: &Options,
    way: Way,
) -> Result<Board> {
    let (counter, overflow) = (Arc::clone(counter), options.hide_window.unwrap_or_default());
    let mut stage = Stage::start(Behaviour { counter, overflow, ..Behaviour::new(0) }, way)?;
    let (mut board, progress) = (Board::default(), ProgressBar::new(conversations.len() as u64));
    for (number, conversation) in progress.wrap_iter(conversations.iter().enumerate()) {
        let (mut tape, mut windows) = case::of(conversation, &stage, options.api)?;
        if !options.every_window {
            windows = Vec::from_iter(windows.get(windows.len().saturating_sub(2)).copied());
        }
        for window in windows {
            tape.fields["model"] =
                format!("sim-{window}-{}", if options.cold { number } else { 0 }).into();
            (stage.behaviour.window, tape.allowance) = (window, Some(window / 8));
            let kind =
                board.by_kind.entry(conversation.kind.clone().unwrap_or("all".into())).or_default();
            let budget = window - window / 8;
            let judge = |played: &Played| {
                board.total.add(played, budget);
                kind.add(played, budget);
                Ok(())
            };
            stage.play(&tape, judge).await?;
        }
    }
    progress.finish_and_clear();
    Ok(board)
}
