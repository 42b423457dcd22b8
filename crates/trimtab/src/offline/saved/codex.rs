//! Codex's session log: the items of the Responses API, among events. It lacks the tools.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_core::Format;
use walkdir::WalkDir;

use super::records::{self, JsonRecord};
use super::{Count, Document, id_of, tokens};
use crate::offline::is_reply;

/// How many logs a fork of a fork may lead through.
const MAX_BASES: usize = 64;
/// Logs lie in `FOLDER/YEAR/MONTH/DAY`, or directly in one of these.
const FOLDERS: [&str; 2] = ["sessions", "archived_sessions"];
const MAX_DEPTH: usize = 4;

/// The start of another log, which this one continues.
#[derive(Deserialize)]
struct Base {
    thread_id: String,
    end_byte_offset: Option<usize>,
    end_ordinal_exclusive: Option<u64>,
}

#[derive(Default)]
struct Session {
    /// The request without its input.
    body: Value,
    input: Vec<Value>,
    counts: Vec<Count>,
    /// Of the newest reply: where it starts in the input, and when.
    reply: (usize, Option<f64>),
    line: usize,
    inherited: usize,
    starts_midway: bool,
    /// Each ends with one of the client's own compactions.
    ended: Vec<Document>,
}

/// Early versions wrote a heading, and then the items as they are.
pub(super) fn is_its(records: &[&JsonRecord]) -> bool {
    let is_heading = |it: &&JsonRecord| {
        it.has("id") && it.has("timestamp") && it.has("instructions") && !it.has("input")
    };
    let is_wrapped = |it: &&JsonRecord| {
        it.has("payload") && matches!(&*it.kind(), "session_meta" | "response_item" | "event_msg")
    };
    records.first().is_some_and(is_heading)
        || records.iter().any(|it| is_wrapped(it) || it.has("record_type"))
}

pub(super) fn documents(records: &[&JsonRecord], path: Option<&Path>) -> Result<Vec<Document>> {
    let mut session = Session { line: 1, ..Session::default() };
    session.read(records, path, 0)?;
    session.end();
    Ok(session.ended)
}

impl Session {
    fn read(&mut self, records: &[&JsonRecord], path: Option<&Path>, depth: usize) -> Result<()> {
        // A subagent's log opens with a copy of its parent's.
        let heading = records.first().and_then(|it| it.get::<Value>("payload"));
        let mut own_from = heading.and_then(|it| it["subagent_history_start_ordinal"].as_u64());
        for record in records {
            if own_from.take_if(|first| record.get::<u64>("ordinal") >= Some(*first)).is_some() {
                self.disown();
            }
            let (kind, mut payload) = match record.kind() {
                kind if record.has("payload") => (kind, record.require("payload")?),
                kind => {
                    let whole: Value = records::parse(record.json).unwrap_or_default();
                    (if kind.is_empty() { "heading" } else { "response_item" }.to_owned(), whole)
                }
            };
            let inner = payload["type"].as_str().unwrap_or_default().to_owned();
            match (&*kind, &*inner) {
                ("session_meta", _) => {
                    if let Ok(base) = Base::deserialize(&payload["history_base"]) {
                        self.inherit(&base, path, depth)?;
                    }
                    self.body["instructions"] =
                        json!(payload["base_instructions"]["text"].as_str());
                }
                ("turn_context", _) => self.body["model"] = payload["model"].clone(),
                // Snapshots of the working tree are logged as items, and never sent.
                ("response_item", "ghost_snapshot") => {}
                ("response_item", _) if payload.is_object() => {
                    if is_reply(&payload) && !self.input.last().is_some_and(is_reply) {
                        self.reply = (self.input.len(), record.seconds());
                    }
                    self.input.push(payload);
                }
                ("event_msg", "thread_rolled_back") => {
                    self.roll_back(tokens(&payload["num_turns"]).unwrap_or(0))
                }
                ("event_msg", _) => self.count(&payload["info"]),
                ("compacted", _) => {
                    self.end();
                    let summary = json!({"role": "user", "content": payload["message"]});
                    let kept = payload.get_mut("replacement_history").and_then(Value::as_array_mut);
                    self.input = kept.map_or(vec![summary], std::mem::take);
                    (self.line, self.inherited) = (record.line, self.input.len());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The base's own requests are replayed from its own file.
    fn inherit(&mut self, base: &Base, path: Option<&Path>, depth: usize) -> Result<()> {
        ensure!(depth < MAX_BASES, "it continues more than {MAX_BASES} other logs");
        let Some(path) = path.and_then(|path| find(path, &base.thread_id)) else {
            self.starts_midway = true;
            return Ok(());
        };
        let place = || format!("it continues {}", path.display());
        let bytes = super::unpack(&path).with_context(place)?;
        let text =
            super::decode(base.end_byte_offset.and_then(|end| bytes.get(..end)).unwrap_or(&bytes))
                .with_context(place)?;
        let (groups, _) = records::split(&text);
        let is_before_end = |it: &&JsonRecord| {
            it.get::<u64>("ordinal")
                .zip(base.end_ordinal_exclusive)
                .is_none_or(|(at, end)| at < end)
        };
        let records: Vec<_> =
            groups.iter().flat_map(|it| &it.records).take_while(is_before_end).collect();
        self.read(&records, Some(&path), depth + 1)?;
        self.disown();
        Ok(())
    }

    /// All that has been read so far is another log's.
    fn disown(&mut self) {
        self.ended.clear();
        (self.line, self.inherited) = (1, self.input.len());
    }

    fn count(&mut self, info: &Value) {
        let ((messages, seconds), usage) = (self.reply, &info["last_token_usage"]);
        if self.counts.last().map_or(0, |last| last.messages) < messages
            && let Some(prompt_tokens @ 1..) = tokens(&usage["input_tokens"])
        {
            let written = Some([tokens(&usage["cache_write_input_tokens"]).unwrap_or(0), 0]);
            self.counts.push(Count {
                messages,
                prompt_tokens,
                cached_tokens: tokens(&usage["cached_input_tokens"]),
                written,
                seconds,
                // A fork can copy these lines, under new times.
                id: Some(id_of((info, self.input.get(messages)))),
            });
        }
    }

    fn roll_back(&mut self, turns: u32) {
        let starts_turn = |item: &Value| {
            let text = item["content"][0]["text"].as_str().unwrap_or_default();
            item["role"] == "user" && !text.starts_with('<') && !text.starts_with("# AGENTS.md")
        };
        let starts = (0..self.input.len()).rev().filter(|&at| starts_turn(&self.input[at]));
        let end = starts.take(turns as usize).last().unwrap_or(self.input.len());
        self.input.truncate(end);
        self.counts.retain(|count| count.messages <= end);
        (self.reply, self.inherited) = ((0, None), self.inherited.min(end));
    }

    fn end(&mut self) {
        let (mut body, counts) = (self.body.clone(), std::mem::take(&mut self.counts));
        if !self.input.is_empty() {
            // New logs have the instructions as an item too, and that is how they are sent.
            let mut texts = self.input.iter().filter_map(|it| it["content"][0]["text"].as_str());
            if texts.any(|text| body["instructions"] == text) {
                body["instructions"] = Value::Null;
            }
            body["input"] = std::mem::take(&mut self.input).into();
            let document = Document::new(Format::Responses, body.to_string(), self.line, counts);
            self.ended.push(Document {
                agent: Some("codex"),
                inherited: self.inherited,
                starts_midway: self.starts_midway,
                ..document
            });
        }
        (self.reply, self.starts_midway) = ((0, None), false);
    }
}

/// The log whose name ends with this id, among those that `path` is kept with.
fn find(path: &Path, id: &str) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let top = path
        .ancestors()
        .take(MAX_DEPTH + 1)
        .find(|it| FOLDERS.iter().any(|name| it.ends_with(name)));
    let folders = match top {
        Some(top) => FOLDERS.map(|name| top.with_file_name(name)).to_vec(),
        None => vec![path.parent()?.to_owned()],
    };
    let files = folders.into_iter().flat_map(|it| WalkDir::new(it).max_depth(MAX_DEPTH)).flatten();
    let ending = format!("{id}.jsonl");
    files.map(walkdir::DirEntry::into_path).find(|it| {
        *it != path && it.file_name().is_some_and(|name| name.to_string_lossy().contains(&ending))
    })
}
