//! Ollama's own chat API.

mod lines;
mod message;

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::json;

use super::{Field, Framing, MessageBuilder, Sign, Wire};
use crate::base::json::{Cursor, Result};
use crate::base::patch::Patch;
use crate::types::request::Request;
use crate::types::usage::Usage;

static ENDINGS: LazyLock<[Finder; 2]> =
    LazyLock::new(|| [r#""done":true"#, r#""done": true"#].map(Finder::new));
static REPORT_KEYS: LazyLock<[Finder; 1]> =
    LazyLock::new(|| [Finder::new(b"\"prompt_eval_count\"")]);

pub(super) struct Ollama;

impl Wire for Ollama {
    fn label(&self) -> &'static str {
        "ollama"
    }

    fn serves(&self, path: &str) -> bool {
        path.ends_with("/api/chat")
    }

    fn list(&self) -> &'static str {
        "messages"
    }

    fn recognises(&self, body: Cursor, _: bool) -> bool {
        let has =
            |object: &Cursor, keys: [&str; 3]| keys.iter().any(|it| object.member(it).is_some());
        body.member("messages").is_some_and(|messages| {
            has(&body, ["options", "keep_alive", "think"])
                || messages.any(|message| has(message, ["images", "thinking", "tool_name"]))
        })
    }

    fn field(&self, key: &[u8], mut value: Cursor) -> Result<Field> {
        Ok(match key {
            b"model" => Field::Model,
            b"messages" => Field::Items,
            b"tools" => Field::Tools,
            b"stream" => Field::Stream,
            b"truncate" => Field::Truncate,
            b"think" => Field::Switch,
            b"options" if value.peek() == b'{' => Field::Group(|key| match key {
                b"num_ctx" => Field::Window,
                b"num_predict" => Field::Allowance,
                _ => Field::Other,
            }),
            _ => Field::Other,
        })
    }

    fn message(&self, cursor: &mut Cursor, message: MessageBuilder) -> Result<()> {
        message::read(cursor, message)
    }

    fn ask_for_refusal(&self, request: &Request) -> Option<Patch> {
        Some(match request.truncate.clone() {
            Some(flag) => Patch::new(flag, "false"),
            None => Patch::new(request.end..request.end, r#","truncate":false"#),
        })
    }

    fn streams_by_default(&self) -> bool {
        true
    }

    /// A reply may run past the window, which the server then shifts, so no allowance is lowered.
    fn min_allowance(&self) -> u32 {
        u32::MAX
    }

    fn framing(&self) -> &'static dyn Framing {
        &lines::Lines
    }

    fn endings(&self) -> &'static [Finder<'static>] {
        &*ENDINGS
    }

    fn report_keys(&self) -> &'static [Finder<'static>] {
        &*REPORT_KEYS
    }

    fn usage(&self, json: &[u8]) -> Result<Option<Usage>> {
        let mut usage = Usage { may_truncate: true, ..Usage::default() };
        Cursor::new(json).object(|cursor, key| match key {
            b"model" => cursor.word().map(|name| usage.served_by(name)),
            b"done" => cursor.is_set().map(|is_done| usage.is_final = is_done),
            b"prompt_eval_count" => cursor.count().map(|count| usage.prompt = count),
            b"eval_count" => cursor.count().map(|count| usage.completion = count),
            _ => cursor.skip(),
        })?;
        Ok(usage.prompt.is_some().then_some(usage))
    }

    fn sign(&self, json: &[u8]) -> Sign {
        let error = Cursor::new(json).member("error");
        if error.is_some_and(|mut it| it.is_set() == Ok(true)) { Sign::Error } else { Sign::Reply }
    }

    fn error_body(&self, _: u16, _: &str, message: &str) -> String {
        json!({ "error": message }).to_string()
    }
}
