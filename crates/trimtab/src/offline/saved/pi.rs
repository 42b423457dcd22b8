//! pi's session log: a heading, and then a tree of entries.

use serde_json::Value;

use super::chat_log::{self, ChatLog, Reply, list, text_of};
use super::records::JsonRecord;
use super::{Count, Document, id_of};

pub(super) fn is_its(records: &[&JsonRecord]) -> bool {
    records.first().is_some_and(|it| it.kind() == "session" && it.has("id") && it.has("cwd"))
}

pub(super) fn documents(records: &[&JsonRecord]) -> Vec<Document> {
    let mut log = ChatLog::new("pi", 1);
    let branch = chat_log::newest_branch(records, ["id", "parentId"]);
    for (at, record) in branch.iter().enumerate() {
        if record.kind() != "compaction" {
            add(&mut log, record);
            continue;
        }
        let first_kept = record.get::<String>("firstKeptEntryId");
        let kept = branch[..at].iter().skip_while(|it| it.get("id") != first_kept);
        log.compact(record.line, |log| {
            log.user(&record.get::<String>("summary").unwrap_or_default());
            kept.for_each(|it| add(log, it));
        });
    }
    log.documents()
}

fn add(log: &mut ChatLog, record: &JsonRecord) {
    let field = |name| record.get::<Value>(name).unwrap_or_default();
    let text =
        |content: &Value| content.as_str().map_or_else(|| text_of(list(content)), Into::into);
    let message = field("message");
    let (content, usage) = (&message["content"], &message["usage"]);
    match (&*record.kind(), message["role"].as_str().unwrap_or_default()) {
        ("branch_summary", _) => log.user(&text(&field("summary"))),
        ("custom_message", _) => log.user(&text(&field("content"))),
        (_, "user" | "custom") => log.user(&text(content)),
        (_, "bashExecution") if message["excludeFromContext"] != true => {
            log.user(&[text(&message["command"]), text(&message["output"])].join("\n"));
        }
        (_, "toolResult") => log.result(&message["toolCallId"], &text(content)),
        // pi does not send a reply again that broke off.
        (_, "assistant")
            if !matches!(message["stopReason"].as_str(), Some("error" | "aborted")) =>
        {
            let calls = list(content).filter(|it| it["type"] == "toolCall");
            let count = chat_log::count(&usage["input"], &usage["cacheRead"], &usage["cacheWrite"]);
            let id = Some(id_of((field("id"), field("timestamp"))));
            log.reply(Reply {
                model: message["model"].clone(),
                text: text(content),
                calls: calls
                    .map(|it| chat_log::call(&it["id"], &it["name"], &it["arguments"]))
                    .collect(),
                count: count.map(|it| Count { seconds: record.seconds(), id, ..it }),
            });
        }
        _ => {}
    }
}
