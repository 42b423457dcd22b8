//! Qwen Code's session log: a tree of messages in Gemini's shape.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::chat_log::{self, ChatLog, Reply, list, text_of};
use super::records::JsonRecord;
use super::{Count, Document, id_of, tokens};

pub(super) fn is_its(records: &[&JsonRecord]) -> bool {
    // Claude Code's long logs have these fields too, so only a message's keys are read.
    let has_parts = |message: &&RawValue| {
        serde_json::from_str::<HashMap<String, &RawValue>>(message.get())
            .is_ok_and(|it| it.get("parts").is_some_and(|it| it.get().starts_with('[')))
    };
    records.iter().any(|it| it.has("parentUuid") && it.fields.get("message").is_some_and(has_parts))
}

pub(super) fn documents(records: &[&JsonRecord]) -> Vec<Document> {
    let mut log = ChatLog::new("qwen", 1);
    for record in chat_log::newest_branch(records, ["uuid", "parentUuid"]) {
        let field = |name| record.get::<Value>(name).unwrap_or_default();
        if let Some(kept) = field("systemPayload")["compressedHistory"].as_array() {
            log.compact(record.line, |log| {
                kept.iter().for_each(|it| add(log, it, Value::Null, None))
            });
            continue;
        }
        let usage = field("usageMetadata");
        let prompt_tokens = tokens(&usage["promptTokenCount"]).filter(|&it| it > 0);
        let count = prompt_tokens.map(|prompt_tokens| Count {
            prompt_tokens,
            cached_tokens: tokens(&usage["cachedContentTokenCount"]),
            seconds: record.seconds(),
            id: Some(id_of((field("uuid"), field("timestamp")))),
            ..Count::default()
        });
        add(&mut log, &field("message"), field("model"), count);
    }
    log.documents()
}

fn add(log: &mut ChatLog, message: &Value, model: Value, count: Option<Count>) {
    let parts = |kind: &'static str| list(&message["parts"]).filter_map(move |it| it.get(kind));
    let text = text_of(list(&message["parts"]).filter(|it| it["thought"] != true));
    if message["role"] == "model" {
        let calls =
            parts("functionCall").map(|it| chat_log::call(&it["id"], &it["name"], &it["args"]));
        return log.reply(Reply { model, text, calls: calls.collect(), count });
    }
    for result in parts("functionResponse") {
        let response = &result["response"];
        let output = response["output"].as_str().or(response["error"].as_str());
        log.result(&result["id"], &output.map_or_else(|| response.to_string(), str::to_owned));
    }
    log.user(&text);
}
