//! One chat of Open WebUI's export. Its history is a tree, of which the branch on show is taken.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use trimtab_core::Format;

use super::records::JsonRecord;
use super::{Count, Document, tokens};

pub(super) fn document(record: &JsonRecord) -> Result<Option<Document>> {
    let chat = Value::Object(record.require("chat")?);
    let (tree, newest) = (chat["history"]["messages"].as_object(), &chat["history"]["currentId"]);
    let node = |id: &Value| tree?.get(id.as_str()?);
    let ancestors = std::iter::successors(node(newest), |it| node(&it["parentId"]));
    let mut branch: Vec<&Value> = ancestors.take(tree.map_or(0, |tree| tree.len())).collect();
    branch.reverse();
    if branch.is_empty() && chat.get("messages").is_some() {
        branch.extend(
            chat["messages"]
                .as_array()
                .with_context(|| format!("line {}: its \"chat\" has no messages", record.line))?,
        );
    }
    let system = chat["params"]["system"].as_str().filter(|it| !it.is_empty());
    let mut messages =
        Vec::from_iter(system.map(|text| json!({"role": "system", "content": text})));
    let (mut counts, mut times) = (Vec::new(), BTreeMap::new());
    for message in &branch {
        let reported = [
            &message["usage"]["prompt_tokens"],
            &message["usage"]["prompt_eval_count"],
            &message["info"]["prompt_eval_count"],
        ];
        let (first, said) = (messages.len(), messages_of(message));
        // A reply that used tools took several requests, and its count may be their sum.
        let prompt_tokens = reported.into_iter().find_map(tokens).filter(|_| said.len() == 1);
        // A request is made when its last message is written, or when its reply begins.
        if let Some(seconds) = message["timestamp"].as_f64() {
            times.extend([(first, seconds), (first + said.len(), seconds)]);
        }
        counts.extend(prompt_tokens.map(|prompt_tokens| Count {
            messages: first,
            prompt_tokens,
            cached_tokens: tokens(&message["usage"]["prompt_tokens_details"]["cached_tokens"]),
            ..Count::default()
        }));
        messages.extend(said);
    }
    let body = json!({"model": chat["models"][0], "messages": messages}).to_string();
    let document =
        Document { seconds: times, ..Document::new(Format::Chat, body, record.line, counts) };
    Ok((!branch.is_empty()).then_some(document))
}

/// A reply keeps its calls and their results in `output`, as items of the Responses API.
fn messages_of(message: &Value) -> Vec<Value> {
    let text = |parts: &Value| match parts {
        Value::Array(parts) => {
            json!(parts.iter().filter_map(|part| part["text"].as_str()).collect::<String>())
        }
        text => text.clone(),
    };
    let mut messages = Vec::<Value>::new();
    for item in message["output"].as_array().into_iter().flatten() {
        match item["type"].as_str() {
            Some("message") => messages.push(json!({"role": "assistant", "content": text(&item["content"])})),
            Some("function_call_output") => messages.push(json!({"role": "tool", "tool_call_id": item["call_id"], "content": text(&item["output"])})),
            Some("function_call") => {
                let mut reply = messages.pop_if(|last| last["role"] == "assistant").unwrap_or(json!({"role": "assistant", "content": ""}));
                let mut calls = reply["tool_calls"].as_array().cloned().unwrap_or_default();
                calls.push(json!({"id": item["call_id"], "type": "function", "function": {"name": item["name"], "arguments": item["arguments"]}}));
                reply["tool_calls"] = calls.into();
                messages.push(reply);
            }
            _ => {}
        }
    }
    if messages.last().is_none_or(|last| last["role"] == "tool") {
        messages.push(json!({"role": message["role"], "content": message["content"]}));
    }
    messages
}
