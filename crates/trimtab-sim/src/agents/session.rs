//! A logged session, as the requests that were made in it.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::agent::Agent;
use crate::api::text_of;
use crate::corpus;
use crate::replay::{Share, Stage, Tape};

/// Longer messages do not lean on the question before them.
const SHORT_ANSWER: usize = 80;
/// So many of a reply's last characters are its question.
const QUESTION: usize = 400;

#[derive(Deserialize)]
pub(super) struct Session {
    #[serde(default)]
    pub(super) id: String,
    #[serde(alias = "messages")]
    pub(super) input: Vec<Value>,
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
    pub(super) fn sessions(self, corpus: &corpus::Options) -> Result<Vec<Session>> {
        let file =
            if self == Self::Claude { "sessions".into() } else { self.to_string() } + ".jsonl.gz";
        let mut sessions: Vec<Session> = match self {
            Self::Opencode => corpus.load_from(&file)?.iter().map(Session::of_opencode).collect(),
            _ => corpus.load_from(&file)?,
        };
        sessions.iter_mut().for_each(Session::keep_what_can_be_sent);
        Ok(sessions)
    }
}

impl Session {
    /// The Chat messages that opencode makes of what `opencode export` writes.
    fn of_opencode(export: &Value) -> Self {
        let (mut input, mut measured) = (Vec::new(), Vec::new());
        let number = |value: &Value| value.as_u64().unwrap_or(0);
        for message in export["messages"].as_array().into_iter().flatten() {
            let (info, parts) = (&message["info"], message["parts"].as_array());
            let parts = |kind| parts.into_iter().flatten().filter(move |it| it["type"] == kind);
            if let Some(tokens) = info.get("tokens") {
                let [new, written, read] =
                    [&tokens["input"], &tokens["cache"]["write"], &tokens["cache"]["read"]]
                        .map(|it| number(it) as u32);
                let [start, now] = [&export["info"], info].map(|it| number(&it["time"]["created"]));
                measured.push(Measured {
                    n_items: input.len(),
                    seconds: (now.saturating_sub(start) / 1_000) as u32,
                    prompt_tokens: new + written + read,
                    cached_tokens: read,
                });
            }
            let text: String = parts("text").map(|it| text_of(&it["text"])).collect();
            let mut own = json!({"role": info["role"], "content": text});
            if parts("tool").next().is_some() {
                let call = |it: &Value| {
                    let function =
                        json!({"name": it["tool"], "arguments": it["state"]["input"].to_string()});
                    json!({"id": it["callID"], "type": "function", "function": function})
                };
                own["tool_calls"] = parts("tool").map(call).collect();
            }
            input.push(own);
            input.extend(parts("tool").map(|it| {
                let content = it["state"].get("output").unwrap_or(&it["state"]["error"]);
                json!({"role": "tool", "tool_call_id": it["callID"], "content": content})
            }));
        }
        Self { id: text_of(&export["info"]["id"]), input, measured }
    }

    /// The simulated upstream runs no searches and wants a result for each call, and the logs hold
    /// no reasoning to send back.
    fn keep_what_can_be_sent(&mut self) {
        let results = self.input.iter().filter(|it| it.get("output").is_some());
        let answered: HashSet<String> = results.map(|it| text_of(&it["call_id"])).collect();
        let is_sent = |item: &Value| {
            item["type"].as_str().is_none_or(|it| !it.contains("search") && it != "reasoning")
                && item["call_id"].as_str().is_none_or(|id| answered.contains(id))
        };
        for point in &mut self.measured {
            point.n_items = self.input.iter().take(point.n_items).filter(|it| is_sent(it)).count();
        }
        self.input.retain(is_sent);
        // It also refuses a message between a call and its result, so a session ends at the first.
        let interrupts = |pair: &[Value]| {
            !is_reply(&pair[0]) && pair[0]["role"].is_string() && pair[1].get("output").is_some()
        };
        self.input.truncate(self.input.windows(2).position(interrupts).unwrap_or(usize::MAX));
    }

    pub(super) fn insert(&mut self, at: usize, item: Value) {
        self.input.insert(at.min(self.input.len()), item);
        self.measured.iter_mut().filter(|it| it.n_items >= at).for_each(|it| it.n_items += 1);
    }

    /// What the provider counted for its requests, as a multiple of what is counted here.
    pub(super) fn reported_scale(&self, stage: &Stage, tape: &Tape) -> Result<f64> {
        let fixed = stage.read(tape, &[])?.tokens();
        let (mut sizes, mut tokens, mut length) = (Share::default(), fixed, 0);
        for reply in &tape.replies {
            tokens += stage.read(tape, &tape.items[length..reply.start])?.tokens() - fixed;
            length = reply.start;
            if let reported @ 1.. = self.measured(length).prompt_tokens {
                sizes.add(reported, tokens);
            }
        }
        Ok(if sizes.whole > 0.0 { sizes.part / sizes.whole } else { 1.0 })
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
    pub(super) fn replies(&self) -> Vec<Range<usize>> {
        let (mut replies, mut start) = (Vec::new(), 0);
        for run in self.input.chunk_by(|a, b| is_reply(a) == is_reply(b)) {
            replies.extend((start > 0 && is_reply(&run[0])).then_some(start..start + run.len()));
            start += run.len();
        }
        replies
    }

    /// All that the user typed in the first `length` items, with the item that holds each text.
    pub(super) fn typed(&self, length: usize) -> impl Iterator<Item = (usize, &str)> {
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
    pub(super) fn question(&self, length: usize) -> Option<String> {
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

pub(super) fn is_reply(item: &Value) -> bool {
    item["role"] == "assistant" || item["type"].as_str().is_some_and(|it| it.ends_with("_call"))
}

/// Clients put their own texts in the user's role too.
fn is_typed(text: &str) -> bool {
    let clients = ["<", "[Request interrupted", "# AGENTS.md", "Base directory for this skill"];
    !text.is_empty() && !clients.iter().any(|start| text.starts_with(start))
}
