//! Cline's `api_conversation_history.json`. It keeps the messages that Cline has stopped sending,
//! so only its counts tell what was sent.

use anyhow::Result;
use serde_json::{Value, json};
use trimtab_core::Format;

use super::records::JsonRecord;
use super::{Count, Document, shortened, tokens};

/// Before Cline logged counts, it told the model in each message how large the last exchange had been.
const USAGE_HEADING: &str = "# Context Window Usage\\n";

pub(super) fn is_its(records: &[&JsonRecord]) -> bool {
    records
        .iter()
        .any(|it| it.has("role") && (reported(it)["prompt"].is_number() || told(it).is_some()))
}

fn told(record: &JsonRecord) -> Option<u32> {
    let (figure, _) = record.json.rsplit_once(USAGE_HEADING)?.1.split_once(" / ")?;
    figure.replace(|it: char| it.is_ascii_punctuation() || it.is_whitespace(), "").parse().ok()
}

fn reported(record: &JsonRecord) -> Value {
    record.get::<Value>("metrics").unwrap_or_default()["tokens"].clone()
}

pub(super) fn documents(records: &[&JsonRecord]) -> Result<Vec<Document>> {
    let figures =
        |record| ["prompt", "cached"].map(|it| tokens(&reported(record)[it]).unwrap_or(0));
    // With Anthropic, `prompt` leaves out the cache, and `cached` is the sum of reads and writes.
    let is_apart = records.iter().map(|it| figures(it)).any(|[prompt, cached]| cached > prompt);
    let model = records.iter().rev().find_map(|it| it.get::<Value>("modelInfo"));
    let (mut messages, mut counts) = (Vec::new(), Vec::new());
    for (at, record) in records.iter().enumerate() {
        let [prompt, cached] = figures(record);
        let size = match prompt {
            0 if cached == 0 => records.get(at + 1).and_then(|it| told(it)).unwrap_or(0),
            _ if is_apart => prompt.saturating_add(cached),
            _ => prompt,
        };
        counts.extend((size > 0).then(|| Count {
            messages: messages.len(),
            prompt_tokens: size,
            cached_tokens: (!is_apart && prompt > 0).then_some(cached),
            seconds: record.get::<f64>("ts").map(|ms| ms / 1e3),
            ..Count::default()
        }));
        let (role, content): (String, Value) =
            (record.require("role")?, record.require("content")?);
        messages.push(json!({"role": role, "content": content}));
    }
    let body = json!({"model": model.unwrap_or_default()["modelId"], "messages": messages});
    Ok(shortened::split(Document::new(Format::Messages, body.to_string(), records[0].line, counts)))
}
