//! Writes an agent's own kind of log as requests of Chat Completions.

use std::collections::HashMap;

use serde_json::{Value, json};
use trimtab_core::Format;

use super::records::JsonRecord;
use super::{Count, Document, tokens};

pub(super) struct ChatLog {
    agent: &'static str,
    model: Value,
    messages: Vec<Value>,
    counts: Vec<Count>,
    line: usize,
    inherited: usize,
    /// Each ends with one of the agent's own compactions.
    ended: Vec<Document>,
}

pub(super) struct Reply {
    pub(super) model: Value,
    pub(super) text: String,
    /// Made by [`call`].
    pub(super) calls: Vec<Value>,
    pub(super) count: Option<Count>,
}

impl ChatLog {
    pub(super) fn new(agent: &'static str, line: usize) -> Self {
        let (model, messages, counts, ended) = Default::default();
        Self { agent, model, messages, counts, line, inherited: 0, ended }
    }

    pub(super) fn user(&mut self, text: &str) {
        if !text.is_empty() {
            self.messages.push(json!({"role": "user", "content": text}));
        }
    }

    /// A request that failed leaves an empty reply, which is not sent again.
    pub(super) fn reply(&mut self, Reply { model, text, calls, count }: Reply) {
        if text.is_empty() && calls.is_empty() {
            return;
        }
        self.counts.extend(count.map(|it| Count { messages: self.messages.len(), ..it }));
        let mut message = json!({"role": "assistant", "content": text});
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        self.messages.push(message);
        if model.is_string() {
            self.model = model;
        }
    }

    pub(super) fn result(&mut self, call_id: &Value, text: &str) {
        self.messages.push(json!({"role": "tool", "tool_call_id": call_id, "content": text}));
    }

    /// The agent has compacted its history at this line, and `add_kept` adds what that left.
    pub(super) fn compact(&mut self, line: usize, add_kept: impl FnOnce(&mut Self)) {
        self.end();
        add_kept(self);
        self.counts.clear();
        (self.line, self.inherited) = (line, self.messages.len());
    }

    pub(super) fn documents(mut self) -> Vec<Document> {
        self.end();
        self.ended
    }

    fn end(&mut self) {
        let (messages, counts) =
            (std::mem::take(&mut self.messages), std::mem::take(&mut self.counts));
        if !messages.is_empty() {
            let body = json!({"model": self.model, "messages": messages}).to_string();
            let document = Document::new(Format::Chat, body, self.line, counts);
            self.ended.push(Document {
                agent: Some(self.agent),
                inherited: self.inherited,
                ..document
            });
        }
    }
}

pub(super) fn call(id: &Value, name: &Value, arguments: &Value) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
}

/// The count of a prompt whose tokens are reported in three parts.
pub(super) fn count(fresh: &Value, read: &Value, written: &Value) -> Option<Count> {
    let [fresh, read, written] = [fresh, read, written].map(tokens);
    let prompt_tokens = [fresh, read, written].into_iter().flatten().fold(0, u32::saturating_add);
    (prompt_tokens > 0).then_some(Count {
        prompt_tokens,
        cached_tokens: read,
        written: written.map(|it| [it, 0]),
        ..Count::default()
    })
}

pub(super) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The `text` of these parts, one on each line.
pub(super) fn text_of<'a>(parts: impl Iterator<Item = &'a Value>) -> String {
    Vec::from_iter(parts.filter_map(|it| it["text"].as_str())).join("\n")
}

/// The records that lead to the last one, in a log whose records name their parents.
pub(super) fn newest_branch<'a>(
    records: &[&'a JsonRecord<'a>],
    [id, parent]: [&str; 2],
) -> Vec<&'a JsonRecord<'a>> {
    let (mut by_id, mut nodes) = (HashMap::new(), Vec::new());
    for &record in records.iter().filter(|it| it.has(parent)) {
        // A parent that a crash has lost is taken to be the record before.
        let above = record
            .get::<String>(parent)
            .and_then(|name| by_id.get(&name).copied().or(nodes.len().checked_sub(1)));
        by_id.extend(record.get::<String>(id).map(|id| (id, nodes.len())));
        nodes.push((record, above));
    }
    let places = std::iter::successors(nodes.len().checked_sub(1), |&at| nodes[at].1);
    let mut branch = Vec::from_iter(places.map(|at| nodes[at].0));
    branch.reverse();
    branch
}
