//! A saved conversation as the requests that it was made of, with what each message costs.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::SystemTime;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde_json::{Value, json};
use trimtab_core::loss::Words;
use trimtab_core::{Caller, Fitter, Policy, Role, Source, Target, Window};

use super::chains::{self, Chain, Fields, messages_of};
use crate::offline::is_reply;
use crate::offline::saved::{self, Count, Document};

/// A first count this far above the estimate shows text that the file lacks.
const MIN_UNLOGGED: f64 = 1_000.0;
const MAX_UNLOGGED: f64 = 1_000_000.0;
/// Agents' system prompts and tools take about the first number of tokens, and seldom more than the
/// second. Beyond the third, what a file lacks is taken for history.
const USUAL_FIXED: f64 = 25_000.0;
const LARGE_FIXED: f64 = 45_000.0;
const MAX_FIXED: f64 = 90_000.0;
/// It stands in for what the file lacks, and costs about a token. Missing history has so many in each message.
const FILLER: &str = " word";
const FILLER_MESSAGE: f64 = 2_000.0;
/// A count that makes its new messages cost more than this many times their estimate, or less by
/// as much, is of something else as well.
const MAX_SCALE: f64 = 3.0;
/// A log has been through a limit if its counts fall just where they would pass this share of
/// their maximum, and if such falls add up to the second share of a history. An agent's own
/// dropping of old reasoning stays below that.
const AT_LIMIT: f64 = 0.97;
const MIN_FALLEN: f64 = 0.4;

pub(crate) struct Script<'a> {
    pub(super) document: &'a Document,
    pub(super) model: Option<String>,
    /// Whether it is an agent's work. Cline's calls are plain text.
    pub(super) has_calls: bool,
    /// Its counts are of prompts that something like trimtab had cut.
    pub(super) was_trimmed: bool,
    /// A request up to its first message.
    head: String,
    pub(super) messages: Vec<Cow<'a, str>>,
    pub(super) words: Vec<Words>,
    pub(super) tokens: Vec<f64>,
    pub(super) turns: Vec<Turn>,
    /// Tools and instructions.
    pub(super) fixed_tokens: f64,
    /// A system prompt and tools that only the counts tell of. The first message stands in for them.
    pub(super) unlogged_tokens: f64,
    /// How many of the first messages are stand-ins.
    pub(super) added: usize,
}

/// One request.
pub(super) struct Turn {
    /// Its number of messages, and that once its reply is added.
    pub(super) length: usize,
    pub(super) reply_end: usize,
    pub(super) count: Option<Count>,
    /// An id that the same request also has in another file.
    id: Option<u64>,
    /// When it was made, from any fixed start.
    pub(super) seconds: Option<f64>,
    /// Its system prompt is not that of the request before.
    pub(super) has_new_system: bool,
}

impl<'a> Script<'a> {
    /// One for each conversation of a file.
    pub(crate) fn all(documents: &'a [Document]) -> Result<Vec<Self>> {
        let script = |chain: Chain<'a>| {
            Self::new(&chain).with_context(|| format!("line {}", chain.document.line))
        };
        let mut scripts =
            chains::of(documents)?.into_iter().map(script).collect::<Result<Vec<_>>>()?;
        scripts.iter_mut().for_each(Self::discard_trimmed_counts);
        let unlogged: Vec<f64> = scripts.iter_mut().map(Self::scale_to_counts).collect();
        // What is unlogged can be history too. No system prompt is larger than a request that had it.
        let mut least = HashMap::<usize, f64>::new();
        for (script, &unlogged) in scripts.iter().zip(&unlogged) {
            let counts = script.document.counts.iter().map(|it| f64::from(it.prompt_tokens));
            let least = least.entry(script.document.session).or_insert(f64::MAX);
            *least = counts.chain((unlogged > 0.0).then_some(unlogged)).fold(*least, f64::min);
        }
        for (script, unlogged) in scripts.iter_mut().zip(unlogged) {
            let least = least[&script.document.session];
            let fixed = match script.document.starts_midway || least > MAX_FIXED {
                true => least.min(USUAL_FIXED),
                false if unlogged > LARGE_FIXED => least,
                false => unlogged,
            };
            script.add_stand_ins(fixed.min(unlogged), (unlogged - fixed).max(0.0));
        }
        Ok(scripts)
    }

    fn new(&Chain { document, ref requests }: &Chain<'a>) -> Result<Self> {
        let (format, fitter) = (document.format, Fitter::new(0));
        let request = fitter.read(format, Caller::default(), document.body.clone())?;
        let roomy = Target::new("", "", Some(Window::new(u32::MAX, Source::Explicit)));
        let breakdown =
            fitter.fit(&request, roomy, &Policy::default(), SystemTime::UNIX_EPOCH).breakdown();

        let messages = messages_of(format, &document.body)?;

        let read = |json: &&str| {
            saved::parse::<Value>(json)
                .map_or_else(Default::default, |it| (Words::of(&it), is_reply(&it)))
        };
        let (words, replies): (Vec<Words>, Vec<bool>) = messages.iter().map(read).unzip();
        let is_request = |&length: &usize| {
            length >= document.inherited
                && !replies[length - 1]
                && replies.get(length) != Some(&false)
        };
        let lengths: Vec<(usize, bool)> = match requests {
            Some(all) => (0..all.len())
                .map(|at| (all[at].messages, all[at].system != all[at.saturating_sub(1)].system))
                .collect(),
            None => (1..=messages.len()).filter(is_request).map(|length| (length, false)).collect(),
        };
        let counts: BTreeMap<usize, Count> =
            document.counts.iter().map(|it| (it.messages, *it)).collect();
        let turn = |(length, has_new_system): (usize, bool)| {
            let length = length.min(messages.len());
            let reply_end = length + replies[length..].iter().take_while(|&&it| it).count();
            let count = counts.get(&length).copied();
            let seconds =
                count.and_then(|it| it.seconds).or(document.seconds.get(&length).copied());
            Turn {
                length,
                reply_end,
                count,
                id: count.and_then(|it| it.id),
                seconds,
                has_new_system,
            }
        };

        let mut fields: Fields = serde_json::from_slice(&document.body)?;
        fields.retain(|key, _| ![format.list(), "measured", "stream"].contains(&key.as_str()));
        let fields: String =
            fields.iter().map(|(key, value)| format!("{}:{value},", json!(key))).collect();
        Ok(Self {
            document,
            model: request.model().map(str::to_owned),
            has_calls: document.trims_itself
                || breakdown.messages.iter().any(|it| it.role == Role::Tool),
            was_trimmed: false,
            head: format!("{{{fields}\"{}\":[", format.list()),
            turns: lengths.into_iter().map(turn).collect(),
            messages: messages.into_iter().map(Cow::from).collect(),
            words,
            tokens: breakdown.messages.iter().map(|it| it.tokens.into()).collect(),
            fixed_tokens: breakdown.fixed_tokens.into(),
            unlogged_tokens: 0.0,
            added: 0,
        })
    }

    /// An agent behind trimtab logs its whole history beside the counts of the trimmed prompts. From
    /// the first cut on, those tell only what the newest messages add.
    fn discard_trimmed_counts(&mut self) {
        let counts = &self.document.counts;
        let size = |it: &Count| f64::from(it.prompt_tokens);
        let (least, most) = counts
            .iter()
            .map(size)
            .fold((f64::MAX, 0.0_f64), |(least, most), it| (least.min(it), most.max(it)));
        let (mut first_cut, mut fallen) = (None, 0.0);
        for [before, after] in counts.array_windows() {
            let new = self.tokens.get(before.messages..after.messages).unwrap_or_default();
            let uncut = size(before) + new.iter().sum::<f64>();
            if size(after) < size(before) && uncut >= AT_LIMIT * most {
                first_cut.get_or_insert(after.messages);
                fallen += (size(before) - size(after)) / (size(before) - least);
            }
        }
        self.was_trimmed = fallen >= MIN_FALLEN && !self.document.trims_itself;
        let first_cut = first_cut.filter(|_| self.was_trimmed).unwrap_or(usize::MAX);
        for turn in self.turns.iter_mut().filter(|it| it.length >= first_cut) {
            turn.count = None;
        }
    }

    /// Makes the messages between two counts cost what the second adds to the first. Returns what the
    /// first count holds beyond the file.
    fn scale_to_counts(&mut self) -> f64 {
        let (mut start, mut before, mut unlogged) = (0, self.fixed_tokens, 0.0);
        let least = if self.document.trims_itself { f64::MIN } else { 1.0 / MAX_SCALE };
        for &Count { messages: end, prompt_tokens, .. } in &self.document.counts {
            let Some(new) = self.tokens.get_mut(start..end).filter(|new| !new.is_empty()) else {
                continue;
            };
            let (estimated, counted) =
                (new.iter().sum::<f64>().max(1.0), f64::from(prompt_tokens) - before);
            if start == 0 && counted - estimated > MIN_UNLOGGED {
                unlogged = (counted - estimated).min(MAX_UNLOGGED);
            } else if (least..MAX_SCALE).contains(&(counted / estimated)) {
                new.iter_mut().for_each(|tokens| *tokens *= (counted / estimated).max(0.0));
            }
            (start, before) = (end, prompt_tokens.into());
        }
        unlogged
    }

    /// Puts filler before the messages, for so many tokens of system prompt and of history.
    fn add_stand_ins(&mut self, fixed: f64, history: f64) {
        let count = 2 * (history / FILLER_MESSAGE / 2.0).ceil() as usize;
        let history = ["user", "assistant"]
            .into_iter()
            .cycle()
            .take(count)
            .map(|role| (role, history / count as f64));
        let added: Vec<(&str, f64)> =
            (fixed > 0.0).then_some(("system", fixed)).into_iter().chain(history).collect();
        let message = |(at, &(role, tokens)): (usize, &(&str, f64))| {
            json!({"role": role, "content": format!("{at}{}", FILLER.repeat(tokens as usize))})
                .to_string()
                .into()
        };
        self.messages.splice(..0, added.iter().enumerate().map(message));
        self.words.splice(..0, added.iter().map(|_| Words::default()));
        self.tokens.splice(..0, added.iter().map(|&(_, tokens)| tokens));
        (self.unlogged_tokens, self.added) = (fixed, added.len());
        for turn in &mut self.turns {
            (turn.length, turn.reply_end) =
                (turn.length + added.len(), turn.reply_end + added.len());
        }
    }

    /// Leaves out the requests that were `seen` before, as in a log that a resumed session has copied.
    /// Returns whether any are left.
    pub(crate) fn keep_unseen(&mut self, seen: &mut HashSet<u64>) -> bool {
        // A request without a count goes with the next that has one.
        let mut is_new = true;
        self.turns.reverse();
        self.turns.retain(|turn| {
            is_new = turn.id.map_or(is_new, |id| seen.insert(id));
            is_new
        });
        self.turns.reverse();
        !self.turns.is_empty()
    }

    /// The request of the first so many messages.
    pub(super) fn body(&self, length: usize) -> Bytes {
        let messages = &self.messages[..length];
        let mut body = String::with_capacity(
            self.head.len() + messages.iter().map(|it| it.len() + 1).sum::<usize>() + 1,
        );
        body += &self.head;
        messages.iter().for_each(|message| body.extend([message, ","]));
        body.pop();
        (body + "]}").into()
    }
}
