//! Codex's session log: the items of the Responses API, among events. It lacks the tools.

use anyhow::Result;
use serde_json::{Value, json};
use trimtab_core::Format;

use super::{Count, Document, Record};
use crate::offline::is_reply;

pub(super) fn is_its(record: &Record) -> bool {
    record.fields.contains_key("type") && record.fields.contains_key("payload")
}

pub(super) fn documents<'a>(
    records: impl Iterator<Item = &'a Record<'a>>,
) -> Result<Vec<Document>> {
    let (mut body, mut documents) = (json!({}), Vec::new());
    let (mut input, mut counts, mut line, mut reply_start) =
        (Vec::new(), Vec::<Count>::new(), 1, 0);
    let mut end = |body: &Value, input: Vec<Value>, counts, line| {
        let mut body = body.clone();
        if !input.is_empty() {
            body["input"] = input.into();
            documents.push(Document::new(Format::Responses, &body, line, counts));
        }
    };
    for record in records {
        let mut payload = Value::Object(record.require("payload")?);
        match record.get::<&str>("type") {
            Some("session_meta") => {
                body["instructions"] = json!(payload["base_instructions"]["text"].as_str())
            }
            Some("turn_context") => body["model"] = payload["model"].take(),
            // Snapshots of the working tree are logged as items, and never sent.
            Some("response_item") if payload["type"] != "ghost_snapshot" => {
                if is_reply(&payload) && !input.last().is_some_and(is_reply) {
                    reply_start = input.len();
                }
                input.push(payload);
            }
            Some("event_msg") if counts.last().map_or(0, |last| last.messages) < reply_start => {
                let reported = payload["info"]["last_token_usage"]["input_tokens"].as_u64();
                let reported = reported.and_then(|it| it.try_into().ok()).filter(|&it| it > 0);
                counts.extend(
                    reported.map(|prompt_tokens| Count { messages: reply_start, prompt_tokens }),
                );
            }
            Some("compacted") => {
                let summary = json!({"role": "user", "content": payload["message"]});
                let kept = serde_json::from_value(payload["replacement_history"].take())
                    .unwrap_or(vec![summary]);
                end(&body, std::mem::replace(&mut input, kept), std::mem::take(&mut counts), line);
                (line, reply_start) = (record.line, 0);
            }
            _ => {}
        }
    }
    end(&body, input, counts, line);
    Ok(documents)
}
