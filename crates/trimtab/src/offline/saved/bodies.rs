//! Request bodies and lists of messages, in any of the APIs.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use trimtab_core::Format;

use super::records::{JsonRecord, RecordGroup};
use super::{Document, open_webui};

const ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "function"];

#[derive(Deserialize)]
struct Typed {
    role: Option<IgnoredAny>,
    r#type: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Chat {
    history: Option<IgnoredAny>,
    messages: Option<IgnoredAny>,
}

/// Other data has roles too, such as a list of a team's members.
pub(super) fn is_its(record: &JsonRecord) -> bool {
    let has_role =
        record.get::<String>("role").is_some_and(|role| ROLES.contains(&&*role.to_lowercase()));
    has_role && (record.has("content") || record.has("tool_calls"))
        || record.has("type") && record.has("call_id")
        || record.get::<Chat>("chat").is_some_and(|it| it.history.or(it.messages).is_some())
        || Format::all().any(|format| has_list(record, format.list()))
}

/// Whether there is a list of messages. Texts to embed in an `input` do not count, nor do the
/// `messages` of a team's chat room.
fn has_list(record: &JsonRecord, key: &str) -> bool {
    let Some(list) =
        record.fields.get(key).and_then(|it| serde_json::from_str::<Vec<&RawValue>>(it.get()).ok())
    else {
        return record.has(key);
    };
    let is_message = |it: Typed| it.role.is_some() || it.r#type.is_some() && key == "input";
    list.is_empty() || list.iter().any(|it| serde_json::from_str(it.get()).is_ok_and(is_message))
}

/// Items of the Responses API have no role, but one of these beside their type.
fn is_message(record: &JsonRecord) -> bool {
    record.has("role")
        || record.has("type")
            && ["call_id", "summary", "id", "encrypted_content", "tools"]
                .iter()
                .any(|it| record.has(it))
}

pub(super) fn documents(groups: &[RecordGroup]) -> Result<Vec<Document>> {
    let all: Vec<&JsonRecord> = groups.iter().flat_map(|group| &group.records).collect();
    if groups.iter().all(|group| !group.is_array) && all.first().is_some_and(|it| is_message(it)) {
        return Ok(vec![of_messages(&all)?]);
    }
    let mut documents = Vec::new();
    for RecordGroup { is_array, records } in groups {
        if *is_array && records.first().is_some_and(is_message) {
            documents.push(of_messages(&Vec::from_iter(records))?);
            continue;
        }
        // A gateway logs requests to other endpoints too.
        for record in
            records.iter().filter(|it| is_its(it) || !it.has("model") || it.has("messages"))
        {
            documents.extend(if record.has("chat") {
                open_webui::document(record)?
            } else {
                Some(of_body(record)?)
            });
        }
    }
    Ok(documents)
}

fn of_messages(records: &[&JsonRecord]) -> Result<Document> {
    for record in records {
        ensure!(is_message(record), "line {}: expected a message with a \"role\"", record.line);
    }
    let (list, line) =
        (Vec::from_iter(records.iter().map(|it| it.json)).join(","), records[0].line);
    let (format, body) = Format::of_saved(&format!("[{list}]"))
        .with_context(|| format!("line {line}: expected messages"))?;
    Ok(Document { is_request: true, ..Document::new(format, body, line, Vec::new()) })
}

fn of_body(record: &JsonRecord) -> Result<Document> {
    let line = record.line;
    let (format, body) = Format::of_saved(record.json).with_context(|| {
        format!("line {line}: expected a request with \"messages\" or \"input\", or only messages with a \"role\"")
    })?;
    let list = record.fields.get(format.list()).map_or("", |list| list.get());
    if list.starts_with('[') {
        let messages: Vec<Typed> = serde_json::from_str(list).ok().with_context(|| {
            format!("line {line}: its list holds something other than messages")
        })?;
        if let Some(at) = messages.iter().position(|it| it.role.is_none() && it.r#type.is_none()) {
            bail!("line {line}: message {at} has no \"role\"");
        }
    }
    let document = Document::new(format, body, line, record.get("measured").unwrap_or_default());
    Ok(Document { is_request: document.counts.is_empty(), ..document })
}
