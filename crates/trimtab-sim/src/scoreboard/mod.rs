//! Replays conversations through the real proxy and scores what reaches the upstream.

mod baseline;
mod case;
mod chart;
pub mod estimates;
mod score;
pub mod sessions;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use indicatif::ProgressBar;

pub(crate) use case::indispensable;
pub use score::Score;
pub use trimtab_core::loss::Share;

use self::baseline::Baseline;
use self::case::{Case, WINDOWS};
use self::score::Outcome;
use crate::corpus::{self, Conversation};
use crate::http::Client;
use crate::proxy::Proxy;
use crate::upstream::{
    Api, Behaviour, COMPLETION_TOKENS, Counter, Overflow, Prompt, Tokenizer, Upstream,
};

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
    /// Draw the conversation with this id to chart.svg in this folder, as ID=FOLDER
    #[arg(long)]
    pub chart: Option<String>,
    /// Flags for the proxy
    #[arg(last = true)]
    pub flags: Vec<String>,
}

/// For one tokenizer.
#[derive(Default)]
pub struct Board {
    pub by_kind: BTreeMap<String, Score>,
    pub total: Score,
    pub baselines: [Score; Baseline::ALL.len()],
    /// Requests that got no answer from the upstream.
    pub failed: u32,
}

pub async fn run(options: &Options) -> Result<()> {
    let conversations = options.corpus.load()?;
    println!("| {:<10} | {:<23} | {} |", "tokenizer", "", Score::HEADER);
    println!("|---|---|{}", "--:|".repeat(Score::HEADER.split('|').count()));
    for tokenizer in &options.tokenizers {
        let board = score(&conversations, tokenizer, options).await?;
        let kinds = board.by_kind.iter().map(|(kind, score)| (kind.as_str(), score));
        let baselines = Baseline::ALL.iter().map(|(_, name)| *name).zip(&board.baselines);
        for (name, score) in kinds.chain([("**trimtab, all**", &board.total)]).chain(baselines) {
            println!("| {:<10} | {name:<23} | {} |", tokenizer.name, score.row());
        }
        anyhow::ensure!(
            board.failed == 0,
            "{} requests got an error from the proxy itself",
            board.failed
        );
    }
    Ok(())
}

pub async fn score(
    conversations: &[Conversation],
    tokenizer: &Tokenizer,
    options: &Options,
) -> Result<Board> {
    let counter = Arc::new(Counter::new(tokenizer.clone()));
    let mut rig = Rig::start(&counter, options)?;
    let mut board = Board::default();
    let progress = ProgressBar::new(conversations.len() as u64);
    for (number, conversation) in progress.wrap_iter(conversations.iter().enumerate()) {
        for case in Case::all(conversation, &counter, options.api, options.every_window)? {
            let model = format!("sim-{}-{}", case.window, if options.cold { number } else { 0 });
            let sizes = rig.replay(&case, &model, &mut board).await?;
            if let Some((_, folder)) = options
                .chart
                .as_ref()
                .and_then(|it| it.split_once('='))
                .filter(|(id, _)| *id == case.id)
            {
                std::fs::write(
                    PathBuf::from(folder).join("chart.svg"),
                    chart::draw(&sizes, case.budget()),
                )?;
            }
            for ((baseline, _), score) in Baseline::ALL.iter().zip(&mut board.baselines) {
                let mut previous: Option<Prompt> = None;
                for step in &case.steps {
                    let outcome = baseline.fit(&case, &step.prompt, previous.as_ref());
                    score.add(&case, &step.prompt, &outcome, previous.as_ref());
                    previous = outcome.is_accepted.then_some(outcome.sent).or(previous);
                }
            }
        }
    }
    progress.finish_and_clear();
    Ok(board)
}

struct Rig {
    upstream: Upstream,
    urls: std::iter::Cycle<std::vec::IntoIter<String>>,
    client: Client,
    _proxies: Vec<Proxy>,
}

impl Rig {
    fn start(counter: &Arc<Counter>, options: &Options) -> Result<Self> {
        let overflow = options.hide_window.unwrap_or_default();
        let upstream = Upstream::start(
            Behaviour {
                counter: Arc::clone(counter),
                overflow,
                is_strict: false,
                ..Behaviour::new(0)
            },
            0,
        )?;
        let entries =
            WINDOWS.map(|window| format!("[models.\"sim-{window}-*\"]\nwindow = {window}\n"));
        let config = tempfile::NamedTempFile::new()?;
        std::fs::write(
            &config,
            if options.hide_window.is_none() { entries.concat() } else { String::new() },
        )?;
        let mut flags = vec![
            "--threads",
            "1",
            "--config",
            config.path().to_str().context("an odd temporary path")?,
        ];
        flags.extend(options.flags.iter().map(String::as_str));
        let proxies = (0..options.replicas.max(1))
            .map(|_| Proxy::start(&upstream.url(), &flags))
            .collect::<Result<Vec<_>>>()?;
        let urls: Vec<String> =
            proxies.iter().map(|proxy| format!("{}{}", proxy.url, options.api.path())).collect();
        Ok(Self {
            upstream,
            urls: urls.into_iter().cycle(),
            client: Client::default(),
            _proxies: proxies,
        })
    }

    /// Returns each request's true size, as it came and as it was sent.
    async fn replay(
        &mut self,
        case: &Case,
        model: &str,
        board: &mut Board,
    ) -> Result<Vec<(u32, u32)>> {
        self.upstream.change(|behaviour| behaviour.window = case.window);
        let (mut previous, mut sizes) = (None, Vec::new());
        for step in &case.steps {
            let (url, body) = (
                self.urls.next().unwrap_or_default(),
                case.script.body(model, step.length, case.allowance()),
            );
            let answer = self
                .client
                .post(&url, &[(COMPLETION_TOKENS, &step.reply_tokens.to_string())], body)
                .await?;
            let mut seen = self.upstream.take_seen();
            let attempts = seen.len();
            let Some(last) = seen.pop().filter(|_| answer.status < 500) else {
                board.failed += 1;
                continue;
            };
            let estimate = answer.figure("estimate").context("no estimate in a response")?.into();
            let outcome = Outcome {
                sent: last.prompt,
                is_accepted: last.is_accepted && answer.status == 200,
                attempts,
                estimate,
            };
            for score in [&mut board.total, board.by_kind.entry(case.kind.clone()).or_default()] {
                score.add(case, &step.prompt, &outcome, previous.as_ref());
            }
            sizes.push((step.prompt.tokens(), last.tokens));
            previous = outcome.is_accepted.then_some(outcome.sent).or(previous);
        }
        Ok(sizes)
    }
}
