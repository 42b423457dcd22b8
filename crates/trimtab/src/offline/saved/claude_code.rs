//! Claude Code's session log. It has a line for each block of a reply, and lacks the system prompt and tools.
//!
//! Its lines form trees. Each compaction and each subagent starts a new one, and a rewind starts a branch.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_core::Format;

use super::records::JsonRecord;
use super::{Count, Document, chat_log, id_of, shortened, tokens};

#[derive(Deserialize)]
struct Message {
    id: Option<String>,
    role: String,
    content: Value,
    model: Option<String>,
    #[serde(default)]
    usage: Value,
}

struct Node<'a> {
    record: &'a JsonRecord<'a>,
    parent: Option<usize>,
    message: Option<Message>,
}

/// A log of a session in which nothing was said has only the client's own notes.
pub(super) fn is_its(records: &[&JsonRecord]) -> bool {
    let is_note = |record: &&JsonRecord| {
        record.has("type") && ["sessionId", "leafUuid", "messageId"].iter().any(|it| record.has(it))
    };
    let mut said = records.iter().filter(|record| is_said(record)).peekable();
    match said.peek() {
        Some(_) => said.any(|record| record.get::<Message>("message").is_some()),
        None => {
            records.iter().any(is_note)
                && !records.iter().any(|it| {
                    it.has("role") || it.has("message") || it.has("content") && !is_note(it)
                })
        }
    }
}

fn is_said(record: &JsonRecord) -> bool {
    matches!(&*record.kind(), "user" | "assistant") && !record.has("role")
}

pub(super) fn documents(records: &[&JsonRecord]) -> Result<Vec<Document>> {
    let (mut nodes, mut trees) = (Vec::new(), BTreeMap::<usize, Vec<usize>>::new());
    // A subagent's lines can stand among those of the main conversation.
    let (mut by_uuid, mut roots, mut newest) = (HashMap::new(), Vec::new(), [None; 2]);
    for &record in records {
        let (at, uuid) = (nodes.len(), record.get::<String>("uuid"));
        let is_boundary =
            record.get::<String>("subtype").is_some_and(|it| it == "compact_boundary");
        let is_node = uuid
            .as_ref()
            .map_or(is_said(record) || is_boundary, |uuid| !by_uuid.contains_key(uuid));
        if !is_node {
            continue;
        }
        let before = newest[usize::from(record.get("isSidechain") == Some(true))].replace(at);
        let named = record.get::<String>("parentUuid").and_then(|it| by_uuid.get(&it).copied());
        let is_root = is_boundary || record.get::<()>("parentUuid").is_some();
        let parent = named.or(before).filter(|_| !is_root);
        let message: Option<Message> =
            is_said(record).then(|| record.require("message")).transpose()?;
        roots.push(parent.map_or(at, |parent| roots[parent]));
        // The client's own notices, which no model wrote or read.
        let message = message.filter(|it| it.model.as_deref() != Some("<synthetic>"));
        trees.entry(roots[at]).or_default().extend(message.is_some().then_some(at));
        by_uuid.extend(uuid.map(|uuid| (uuid, at)));
        nodes.push(Node { record, parent, message });
    }
    // A forked subagent has its parent's history, which its log only refers to.
    let is_fork = records.iter().any(|it| it.kind() == "fork-context-ref");
    let documents = trees.iter().filter_map(|(&root, tree)| {
        let starts_midway =
            is_fork && root == 0 || nodes[root].record.get::<String>("parentUuid").is_some();
        document(&newest_branch(&nodes, tree), starts_midway)
    });
    let has_cleared = records
        .iter()
        .any(|it| it.get::<String>("subtype").is_some_and(|it| it == "microcompact_boundary"));
    Ok(if has_cleared {
        documents.flat_map(shortened::split).collect()
    } else {
        documents.collect()
    })
}

/// The calls of one reply and their results stand on twigs of their own, so those count as part of the branch.
fn newest_branch<'a>(nodes: &'a [Node], tree: &[usize]) -> Vec<(&'a JsonRecord<'a>, &'a Message)> {
    let ancestors: HashSet<usize> =
        std::iter::successors(tree.last().copied(), |&at| nodes[at].parent).collect();
    let replies: HashSet<&String> =
        ancestors.iter().filter_map(|&at| nodes[at].message.as_ref()?.id.as_ref()).collect();
    let (mut open_calls, mut branch) = (HashSet::new(), Vec::new());
    for (at, message) in tree.iter().filter_map(|&at| Some((at, nodes[at].message.as_ref()?))) {
        let ids = |key| {
            message
                .content
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(move |block| block[key].as_str())
        };
        let answers = ids("tool_use_id").filter(|id| open_calls.remove(id)).count();
        if answers > 0
            || ancestors.contains(&at)
            || message.id.as_ref().is_some_and(|id| replies.contains(id))
        {
            open_calls.extend(ids("id"));
            branch.push((nodes[at].record, message));
        }
    }
    branch
}

fn document(branch: &[(&JsonRecord, &Message)], starts_midway: bool) -> Option<Document> {
    let (mut messages, mut counts) = (Vec::<(&str, Vec<Value>)>::new(), Vec::new());
    // The id of the newest reply, and its place.
    let mut reply: Option<(&String, usize)> = None;
    for &(record, message) in branch {
        let blocks = match &message.content {
            Value::Array(blocks) => blocks.clone(),
            text => vec![json!({"type": "text", "text": text})],
        };
        let same_reply = reply.filter(|(id, _)| message.id.as_ref() == Some(id)).map(|(_, at)| at);
        let same_role =
            messages.len().checked_sub(1).filter(|&last| messages[last].0 == message.role);
        let at = same_reply.or(same_role).unwrap_or_else(|| {
            messages.push((&message.role, Vec::new()));
            messages.len() - 1
        });
        messages[at].1.extend(blocks);
        reply = message.id.as_ref().map(|id| (id, at)).or(reply);
        if counts.last().is_none_or(|last: &Count| last.messages < at) {
            counts.extend(count(&message.usage).map(|it| Count {
                messages: at,
                seconds: record.seconds(),
                id: line_id(record),
                ..it
            }));
        }
    }
    let model = branch.iter().rev().find_map(|(_, message)| message.model.as_ref());
    let messages = Vec::from_iter(
        messages.iter().map(|(role, content)| json!({"role": role, "content": content})),
    );
    let body = json!({"model": model, "messages": messages}).to_string();
    let document = Document::new(Format::Messages, body, branch.first()?.0.line, counts);
    Some(Document { agent: Some("claude"), starts_midway, ..document })
}

fn line_id(record: &JsonRecord) -> Option<u64> {
    Some(id_of((record.get::<String>("uuid")?, record.get::<String>("timestamp")?)))
}

fn count(usage: &Value) -> Option<Count> {
    let (read, written) =
        (&usage["cache_read_input_tokens"], &usage["cache_creation_input_tokens"]);
    let count = chat_log::count(&usage["input_tokens"], read, written)?;
    let for_an_hour = tokens(&usage["cache_creation"]["ephemeral_1h_input_tokens"]).unwrap_or(0);
    let written = count.written.map(|[all, _]| [all.saturating_sub(for_an_hour), for_an_hour]);
    Some(Count { written, ..count })
}
