//! Claude Code's session log. It has a line for each block of a reply, and lacks the system prompt and tools.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use trimtab_core::Format;

use super::{Count, Document, Record};

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Value,
    model: Option<String>,
    usage: Option<Map<String, Value>>,
}

/// From one of the client's own compactions to the next.
#[derive(Default)]
struct Stretch {
    line: usize,
    model: Option<String>,
    messages: Vec<(String, Vec<Value>)>,
    counts: Vec<Count>,
}

pub(super) fn is_its(record: &Record) -> bool {
    let has = |key: &str| record.fields.contains_key(key);
    has("type")
        && !has("role")
        && ["message", "sessionId", "leafUuid", "messageId"].into_iter().any(has)
}

pub(super) fn documents<'a>(
    records: impl Iterator<Item = &'a Record<'a>>,
) -> Result<Vec<Document>> {
    // A subagent's lines can stand among those of the main conversation.
    let (mut open, mut ended) = (<[Stretch; 2]>::default(), Vec::new());
    for record in records {
        let stretch = &mut open[usize::from(record.get("isSidechain") == Some(true))];
        match record.get::<&str>("type") {
            Some("system") if record.get("subtype") == Some("compact_boundary") => {
                ended.push(std::mem::take(stretch))
            }
            Some("user" | "assistant") => {
                if record.get::<()>("parentUuid").is_some() && stretch.counts.len() > 1 {
                    ended.push(std::mem::take(stretch));
                }
                stretch.push(record.require("message")?, record.line);
            }
            _ => {}
        }
    }
    Ok(ended
        .into_iter()
        .chain(open)
        .filter(|it| !it.messages.is_empty())
        .map(Stretch::into_document)
        .collect())
}

impl Stretch {
    fn push(&mut self, Message { role, content, model, usage }: Message, line: usize) {
        // The client's own notices, which no model wrote or read.
        if model.as_deref() == Some("<synthetic>") {
            return;
        }
        let blocks = match content {
            Value::Array(blocks) => blocks,
            text => vec![json!({"type": "text", "text": text})],
        };
        if let Some((_, earlier)) = self.messages.last_mut().filter(|(last, _)| *last == role) {
            return earlier.extend(blocks);
        }
        let inputs = usage.iter().flatten().filter(|(key, _)| key.ends_with("input_tokens"));
        if let Ok(prompt_tokens @ 1..) =
            inputs.filter_map(|(_, it)| it.as_u64()).fold(0, u64::saturating_add).try_into()
        {
            self.counts.push(Count { messages: self.messages.len(), prompt_tokens });
        }
        self.line = if self.messages.is_empty() { line } else { self.line };
        self.model = model.or(self.model.take());
        self.messages.push((role, blocks));
    }

    fn into_document(self) -> Document {
        let messages: Vec<_> = self
            .messages
            .into_iter()
            .map(|(role, content)| json!({"role": role, "content": content}))
            .collect();
        Document::new(
            Format::Messages,
            &json!({"model": self.model, "messages": messages}),
            self.line,
            self.counts,
        )
    }
}
