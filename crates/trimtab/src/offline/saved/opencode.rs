//! opencode's sessions, as `opencode export` writes them and as its database holds them.

use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, OpenFlags};
use serde_json::{Value, json};

use super::chat_log::{self, ChatLog, Reply, list, text_of};
use super::records::{self, JsonRecord};
use super::{Count, Document, UnknownFormat, id_of, shortened};

/// What opencode puts before the summary that replaces its history.
const BEFORE_SUMMARY: &str = "What did we do so far?";

pub(super) fn is_its(records: &[&JsonRecord]) -> bool {
    let is_export = |it: &&JsonRecord| {
        it.has("info") && it.get::<Value>("messages").is_some_and(|it| it[0]["parts"].is_array())
    };
    records.iter().any(is_export)
}

pub(super) fn documents(records: &[&JsonRecord]) -> Result<Vec<Document>> {
    let of_export = |record: &&JsonRecord| {
        Ok(of_session(&record.require::<Vec<Value>>("messages")?, record.line))
    };
    Ok(records.iter().map(of_export).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// A session's number, from the oldest, stands in for its line.
pub(super) fn of_database(path: &Path) -> Result<Vec<Document>> {
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let prepare = |query| {
        let unknown = |error| UnknownFormat(format!("it is no database of opencode's: {error}"));
        database.prepare(query).map_err(unknown)
    };
    let mut sessions = prepare("SELECT id FROM session ORDER BY time_created, id")?;
    let mut messages =
        prepare("SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id")?;
    let mut parts = prepare("SELECT data FROM part WHERE message_id = ? ORDER BY id")?;
    let read = |json: String| records::parse::<Value>(&json).unwrap_or_default();
    let mut documents = Vec::new();
    for (number, id) in (1..).zip(sessions.query_map([], |row| row.get::<_, String>(0))?) {
        let mut session = Vec::new();
        for row in messages.query_map([id?], |row| <(String, String)>::try_from(row))? {
            let (id, info) = row?;
            let own = parts.query_map([id], |row| row.get(0).map(read))?;
            session.push(json!({"info": read(info), "parts": own.collect::<Result<Vec<_>, _>>()?}));
        }
        documents.extend(of_session(&session, number));
    }
    Ok(documents)
}

fn of_session(messages: &[Value], line: usize) -> Vec<Document> {
    let (mut log, mut has_pruned) = (ChatLog::new("opencode", line), false);
    for message in messages {
        let info = &message["info"];
        let parts =
            |kind: &'static str| list(&message["parts"]).filter(move |it| it["type"] == kind);
        let text = text_of(parts("text").filter(|it| it["ignored"] != true));
        if info["role"] != "assistant" {
            log.user(&text);
            continue;
        }
        let (usage, created) = (&info["tokens"], &info["time"]["created"]);
        let count =
            chat_log::count(&usage["input"], &usage["cache"]["read"], &usage["cache"]["write"]);
        let reply = Reply {
            model: info["modelID"].clone(),
            text,
            calls: parts("tool")
                .map(|it| chat_log::call(&it["callID"], &it["tool"], &it["state"]["input"]))
                .collect(),
            count: count.map(|it| Count {
                seconds: created.as_f64().map(|ms| ms / 1e3),
                // A fork copies its messages with their times.
                id: created.is_number().then(|| id_of((created, usage))),
                ..it
            }),
        };
        if info["summary"] == true && !reply.text.is_empty() {
            log.compact(line, |log| {
                log.user(BEFORE_SUMMARY);
                log.reply(reply);
            });
            continue;
        }
        log.reply(reply);
        for part in parts("tool") {
            let state = &part["state"];
            let output = state["output"].as_str().or(state["error"].as_str());
            log.result(&part["callID"], output.unwrap_or_default());
            has_pruned |= state["time"]["compacted"].is_number();
        }
    }
    let documents = log.documents().into_iter().map(|it| Document { session: line, ..it });
    if has_pruned { documents.flat_map(shortened::split).collect() } else { documents.collect() }
}
