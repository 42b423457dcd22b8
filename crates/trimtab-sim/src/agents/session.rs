//! A logged session, as the requests that were made in it.

use std::ops::Range;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::Agent;
use crate::api::{Api, text_of};
use crate::corpus;

/// Longer messages do not lean on the question before them.
const SHORT_ANSWER: usize = 80;
/// So many of a reply's last characters are its question.
const QUESTION: usize = 400;

#[derive(Deserialize)]
pub(crate) struct Session {
    #[serde(alias = "messages")]
    pub(crate) input: Vec<Value>,
    #[serde(default)]
    measured: Vec<Measured>,
}

/// When the request of so many items was made, and what the provider reported for it.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Measured {
    #[serde(alias = "n_messages")]
    n_items: usize,
    pub(super) seconds: u32,
    pub(super) prompt_tokens: u32,
    pub(super) cached_tokens: u32,
}

impl Agent {
    pub(crate) fn api(self) -> Api {
        if self == Self::Claude { Api::Messages } else { Api::Responses }
    }

    pub(crate) fn sessions(self, corpus: &corpus::Options) -> Result<Vec<Session>> {
        let file = if self == Self::Claude { "sessions.jsonl.gz" } else { "codex.jsonl.gz" };
        let mut sessions: Vec<Session> = corpus.load_from(file)?;
        // The simulated upstream runs no searches, and the logs hold no reasoning to send back.
        let is_sent = |item: &Value| {
            item["type"].as_str().is_none_or(|it| !it.contains("search") && it != "reasoning")
        };
        for session in &mut sessions {
            for point in &mut session.measured {
                point.n_items =
                    session.input.iter().take(point.n_items).filter(|it| is_sent(it)).count();
            }
            session.input.retain(is_sent);
            // It also refuses a message between a call and its result, so a session ends at the first.
            let interrupts = |pair: &[Value]| {
                !is_reply(&pair[0])
                    && pair[0]["role"].is_string()
                    && pair[1].get("output").is_some()
            };
            let end = session.input.windows(2).position(interrupts);
            session.input.truncate(end.unwrap_or(usize::MAX));
        }
        Ok(sessions)
    }
}

impl Session {
    pub(super) fn insert(&mut self, at: usize, item: Value) {
        self.input.insert(at, item);
        self.measured.iter_mut().filter(|it| it.n_items >= at).for_each(|it| it.n_items += 1);
    }

    /// For the request of so many items. If the log has nothing on it, only the time of the one before.
    pub(super) fn measured(&self, length: usize) -> Measured {
        let last =
            self.measured.iter().rfind(|it| it.n_items <= length).copied().unwrap_or_default();
        if last.n_items == length {
            last
        } else {
            Measured { seconds: last.seconds, ..Measured::default() }
        }
    }

    /// The items of each reply. Its request holds all before them.
    pub(crate) fn replies(&self) -> Vec<Range<usize>> {
        let (mut replies, mut start) = (Vec::new(), 0);
        for run in self.input.chunk_by(|a, b| is_reply(a) == is_reply(b)) {
            replies.extend((start > 0 && is_reply(&run[0])).then_some(start..start + run.len()));
            start += run.len();
        }
        replies
    }

    /// All that the user typed in the first `length` items, with the item that holds each text.
    pub(crate) fn typed(&self, length: usize) -> impl Iterator<Item = (usize, &str)> {
        let messages =
            self.input[..length].iter().enumerate().filter(|(_, it)| it["role"] == "user");
        messages.flat_map(|(at, message)| {
            let blocks = message["content"].as_array().into_iter().flatten().map(|it| &it["text"]);
            let texts =
                blocks.chain([&message["content"]]).filter_map(Value::as_str).map(str::trim);
            texts.filter(|text| is_typed(text)).map(move |text| (at, text))
        })
    }

    /// The end of the reply that the user's newest message answers, if that is short and it asks something.
    pub(crate) fn question(&self, length: usize) -> Option<String> {
        let (at, _) =
            self.typed(length).last().filter(|(_, it)| it.chars().count() <= SHORT_ANSWER)?;
        let reply = self.input[..at].last().filter(|it| it["role"] == "assistant")?;
        let last_block = reply["content"].as_array().and_then(|it| it.last()).map(|it| &it["text"]);
        let text = text_of(last_block.unwrap_or(&reply["content"]));
        let end: String =
            text.chars().skip(text.chars().count().saturating_sub(QUESTION)).collect();
        end.contains('?').then_some(end)
    }
}

pub(crate) fn is_reply(item: &Value) -> bool {
    item["role"] == "assistant" || item["type"].as_str().is_some_and(|it| it.ends_with("_call"))
}

/// Clients put their own texts in the user's role too.
fn is_typed(text: &str) -> bool {
    let clients = ["<", "[Request interrupted", "# AGENTS.md", "Base directory for this skill"];
    !text.is_empty() && !clients.iter().any(|start| text.starts_with(start))
}
