//! Whether the evidence for a question about a chat's past is sent with that question.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::corpus::{self, Conversation};
use crate::replay::{Played, Share, Sliding, Stage, Tape, Way};
use crate::upstream::{Api, Behaviour, Counter, Tokenizer, structure, text_of};

/// So many turns are played before the questions, and the prefix reused is theirs.
const LAST_TURNS: usize = 20;

#[derive(Args, Clone, Default)]
pub struct Options {
    /// Here a folder with questions.jsonl.gz
    #[command(flatten)]
    pub corpus: corpus::Options,
    /// o200k, cl100k, r50k or the path of a tokenizer.json
    #[arg(long, default_value = "o200k")]
    pub tokenizer: Tokenizer,
    #[arg(long, value_delimiter = ',', default_value = "8192")]
    pub windows: Vec<u32>,
    /// Score a sliding window, which knows every size exactly, in place of the proxy
    #[arg(long)]
    pub sliding: bool,
    /// Flags for the proxy
    #[arg(last = true)]
    pub flags: Vec<String>,
}

#[derive(Deserialize)]
struct Chat {
    /// The data set's name, a slash and a number.
    id: String,
    messages: Vec<Value>,
    questions: Vec<Question>,
}

#[derive(Deserialize)]
struct Question {
    question: String,
    evidence: Vec<usize>,
    quotes: Option<Vec<String>>,
}

/// Over oversized requests that can fit.
#[derive(Default)]
pub struct Score {
    /// The share of each question's evidence, by the length of its sentences, that was sent.
    pub evidence: Share,
    /// Refused or broken.
    pub failed: u32,
    pub prefix_reused: Share,
}

pub async fn run(options: &Options) -> Result<()> {
    println!("| window | set | questions | failed | evidence seen | prefix reused |");
    for &window in &options.windows {
        for (set, Score { evidence, failed, prefix_reused }) in score(options, window).await? {
            let (questions, seen, reused) =
                (evidence.whole, evidence.percent(), prefix_reused.percent());
            println!("| {window} | {set} | {questions} | {failed} | {seen:.1}% | {reused:.1}% |");
        }
    }
    Ok(())
}

/// For each data set.
pub async fn score(options: &Options, window: u32) -> Result<BTreeMap<String, Score>> {
    let counter = Arc::new(Counter::new(options.tokenizer.clone()));
    let way = if options.sliding {
        Way::Sliding(Sliding::Exact)
    } else {
        Way::proxy(&options.flags, window)
    };
    let mut stage = Stage::start(Behaviour { counter, ..Behaviour::new(window) }, way)?;
    let mut sets = BTreeMap::<_, Score>::new();
    for chat in options.corpus.load_from::<Chat>("questions.jsonl.gz")? {
        let set = chat.id.split('/').next().unwrap_or_default().to_owned();
        sets.entry(set).or_default().play(&mut stage, chat).await?;
    }
    Ok(sets)
}

impl Score {
    async fn play(
        &mut self,
        stage: &mut Stage,
        Chat { messages, questions, .. }: Chat,
    ) -> Result<()> {
        let (window, chat) =
            (stage.behaviour.window, Conversation { messages, ..Conversation::default() });
        let mut tape = Tape { allowance: Some(window / 8), ..Tape::of(&chat, Api::Chat) };
        let end = tape.replies.last().map_or(0, |last| last.end);
        tape.replies.drain(..tape.replies.len().saturating_sub(LAST_TURNS));
        let judge = |played: &Played| {
            if self.admit(played, window) && played.previous.is_some() {
                self.prefix_reused.add(played.reused(), played.sent.tokens);
            }
            Ok(())
        };
        stage.play(&tape, judge).await?;

        tape.replies = Vec::from_iter(std::iter::once(end + 1..end + 1));
        for Question { question, evidence, quotes } in questions {
            tape.items.splice(end.., [json!({"role": "user", "content": question})]);
            let whole =
                evidence.iter().filter_map(|&at| Some(text_of(&chat.messages.get(at)?["content"])));
            let quotes = quotes.unwrap_or_else(|| whole.collect());
            let judge = |played: &Played| {
                if self.admit(played, window) {
                    self.evidence.add(share_sent(&quotes, played)?, 1);
                }
                Ok(())
            };
            stage.play(&tape, judge).await?;
        }
        Ok(())
    }

    /// Whether a request is one of those that are scored. If so, its failure is counted.
    fn admit(&mut self, played: &Played, window: u32) -> bool {
        let budget = window - window / 8;
        let is_scored = played.original.tokens() > budget && played.can_fit(budget);
        let is_broken = !structure::damage(&played.original, &played.sent.prompt).is_empty();
        self.failed += u32::from(is_scored && (is_broken || !played.is_served));
        is_scored
    }
}

fn share_sent(quotes: &[String], played: &Played) -> Result<f64> {
    let text = |json: &str| Ok(text_of(&json.parse::<Value>()?["content"]));
    let sent = played.items()?.into_iter().map(text).collect::<Result<Vec<_>>>()?;
    let all = || quotes.iter().flat_map(|text| sentences(text));
    let seen = all().filter(|sentence| sent.iter().any(|it| it.contains(sentence)));
    Ok(seen.map(str::len).sum::<usize>() as f64 / all().map(str::len).sum::<usize>().max(1) as f64)
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.lines().flat_map(|line| line.split_inclusive(". "));
    let parts =
        parts.flat_map(|it| it.split_inclusive("! ")).flat_map(|it| it.split_inclusive("? "));
    parts.map(str::trim).filter(|sentence| !sentence.is_empty())
}
