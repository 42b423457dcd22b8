//! A saved conversation as the requests that it was made of, with what each message costs.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::Result;
use bytes::Bytes;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use trimtab_core::loss::Words;
use trimtab_core::{Caller, Fitter, Format, Policy, Source, Target, Window};

use crate::offline::is_reply;
use crate::offline::saved::{Count, Document};

/// A first count this far above the estimate shows a system prompt and tools that the file lacks.
const MIN_UNLOGGED: f64 = 1_000.0;
/// It stands in for them, and costs about a token.
const FILLER: &str = " word";
/// A count that makes its new messages cost more than this many times their estimate, or less by
/// as much, is of something else as well.
const MAX_SCALE: f64 = 3.0;

pub(crate) struct Script<'a> {
    pub(super) format: Format,
    /// A request up to its first message.
    head: String,
    pub(super) messages: Vec<&'a str>,
    pub(super) words: Vec<Words>,
    /// For each request, its number of messages and that once its reply is added.
    pub(super) turns: Vec<(usize, usize)>,
    pub(super) tokens: Vec<f64>,
    /// Tools and instructions.
    pub(super) fixed_tokens: f64,
    /// The part of those that only the counts tell of.
    pub(super) unlogged_tokens: f64,
    pub(super) has_counts: bool,
    /// How many messages of a request are not the file's.
    pub(super) added: usize,
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The elements of a body's list.
pub(super) fn messages_of(format: Format, body: &[u8]) -> serde_json::Result<Vec<&str>> {
    let fields: Fields = serde_json::from_slice(body)?;
    let list = fields.get(format.list()).map_or("[]", |list| list.get());
    let list: Vec<&RawValue> =
        if list.starts_with('[') { serde_json::from_str(list)? } else { Vec::new() };
    Ok(list.into_iter().map(RawValue::get).collect())
}

/// Whether `later` is a later request of the same conversation, and so holds all of `earlier`.
pub(crate) fn is_continued(earlier: &Document, later: &Document) -> bool {
    let [before, after] =
        [earlier, later].map(|it| messages_of(it.format, &it.body).unwrap_or_default());
    before.len() < after.len() && after.starts_with(&before) && !before.is_empty()
}

impl<'a> Script<'a> {
    pub(crate) fn new(document: &'a Document) -> Result<Self> {
        let (format, fitter) = (document.format, Fitter::new(0));
        let request = fitter.read(format, Caller::default(), document.body.clone())?;
        let roomy = Target::new("", "", Some(Window::new(u32::MAX, Source::Explicit)));
        let breakdown =
            fitter.fit(&request, roomy, &Policy::default(), SystemTime::UNIX_EPOCH).breakdown();

        let messages = messages_of(format, &document.body)?;
        anyhow::ensure!(!messages.is_empty(), "it is a single prompt, and no conversation");
        let read = |json: &&str| {
            json.parse::<Value>()
                .map_or_else(|_| Default::default(), |it| (Words::of(&it), is_reply(&it)))
        };
        let (words, replies): (Vec<Words>, Vec<bool>) = messages.iter().map(read).unzip();
        let mut script = Self {
            format,
            head: String::new(),
            turns: turns(&replies),
            messages,
            words,
            tokens: breakdown.messages.iter().map(|it| it.tokens.into()).collect(),
            fixed_tokens: breakdown.fixed_tokens.into(),
            unlogged_tokens: 0.0,
            has_counts: !document.counts.is_empty(),
            added: 0,
        };
        script.scale_to(&document.counts);

        let mut fields: Fields = serde_json::from_slice(&document.body)?;
        fields.retain(|key, _| ![format.list(), "measured", "stream"].contains(&key.as_str()));
        let fields: String =
            fields.iter().map(|(key, value)| format!("{}:{value},", json!(key))).collect();
        script.head = format!("{{{fields}\"{}\":[", format.list());
        if script.unlogged_tokens > 0.0 {
            script.head += &format!(
                "{},",
                json!({"role": "system", "content": FILLER.repeat(script.unlogged_tokens as usize)})
            );
            script.added = 1;
        }
        Ok(script)
    }

    /// Makes the messages between two counts cost what the second adds to the first.
    fn scale_to(&mut self, counts: &[Count]) {
        let (mut start, mut before) = (0, self.fixed_tokens);
        for &Count { messages: end, prompt_tokens } in counts {
            let Some(new) = self.tokens.get_mut(start..end).filter(|new| !new.is_empty()) else {
                continue;
            };
            let (estimated, counted) =
                (new.iter().sum::<f64>().max(1.0), f64::from(prompt_tokens) - before);
            if start == 0 && counted - estimated > MIN_UNLOGGED {
                self.unlogged_tokens = (counted - estimated).min(f64::from(1 << 20));
                self.fixed_tokens += self.unlogged_tokens;
            } else if (1.0 / MAX_SCALE..MAX_SCALE).contains(&(counted / estimated)) {
                new.iter_mut().for_each(|tokens| *tokens *= counted / estimated);
            }
            (start, before) = (end, prompt_tokens.into());
        }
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

fn turns(replies: &[bool]) -> Vec<(usize, usize)> {
    let (mut turns, mut start) = (Vec::new(), 0);
    for run in replies.chunk_by(|a, b| a == b) {
        let end = start + run.len();
        turns.extend(match run[0] {
            true if start > 0 => Some((start, end)),
            false if end == replies.len() => Some((end, end)),
            _ => None,
        });
        start = end;
    }
    turns
}
