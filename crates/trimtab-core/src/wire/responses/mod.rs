//! The Responses API.

mod item;
mod usage;

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::json;

use super::{Field, MessageBuilder, Sign, Wire, marks, openai};
use crate::base::json::{Cursor, Result};
use crate::base::patch::Patch;
use crate::base::unreadable::Unreadable::OnServer;
use crate::types::request::Request;
use crate::types::usage::Usage;

static ENDINGS: LazyLock<[Finder; 3]> =
    LazyLock::new(|| ["response.completed", "response.incomplete", "[DONE]"].map(Finder::new));
static REPORT_KEYS: LazyLock<[Finder; 1]> = LazyLock::new(|| [Finder::new(b"\"usage\"")]);

pub(super) struct Responses;

impl Wire for Responses {
    fn label(&self) -> &'static str {
        "responses"
    }

    fn serves(&self, path: &str) -> bool {
        path.ends_with("/responses") || path.ends_with("/responses/compact")
    }

    fn list(&self) -> &'static str {
        "input"
    }

    fn recognises(&self, body: Cursor, is_bare: bool) -> bool {
        let is_item = |it: &Cursor| it.member("type").is_some() && it.member("role").is_none();
        let input = body.member("input").filter(|_| body.member("messages").is_none());
        input.is_some_and(|input| !is_bare || input.any(is_item))
    }

    fn field(&self, key: &[u8], mut value: Cursor) -> Result<Field> {
        Ok(match key {
            b"model" => Field::Model,
            b"input" if value.peek() == b'"' => Field::Prompt,
            b"input" => Field::Items,
            b"instructions" => Field::Instructions,
            b"tools" => Field::Tools,
            b"text" => Field::Schema,
            b"max_output_tokens" => Field::Allowance,
            b"tool_choice" if value.word()? == b"none" => Field::NoCalls,
            b"tool_choice" => Field::ToolChoice,
            b"stream" => Field::Stream,
            b"previous_response_id" if value.is_set()? => {
                return Err(OnServer("previous_response_id"));
            }
            b"conversation" if value.is_set()? => return Err(OnServer("conversation")),
            b"prompt" if value.is_set()? => return Err(OnServer("prompt")),
            b"context_management" if value.is_set()? => return Err(OnServer("context_management")),
            b"truncation" if value.word()? == b"auto" => return Err(OnServer("truncation")),
            _ => Field::Other,
        })
    }

    fn message(&self, cursor: &mut Cursor, message: MessageBuilder) -> Result<()> {
        item::read(cursor, message)
    }

    fn amends(&self, request: &Request, patches: &[Patch]) -> Vec<Patch> {
        marks::restore(request, patches, "input_text")
    }

    fn min_allowance(&self) -> u32 {
        16
    }

    fn endings(&self) -> &'static [Finder<'static>] {
        &*ENDINGS
    }

    fn report_keys(&self) -> &'static [Finder<'static>] {
        &*REPORT_KEYS
    }

    fn usage(&self, json: &[u8]) -> Result<Option<Usage>> {
        usage::read(json)
    }

    fn sign(&self, json: &[u8]) -> Sign {
        openai::sign(json)
    }

    fn error_body(&self, status: u16, code: &str, message: &str) -> String {
        openai::error_body(status, code, message)
    }

    fn overflow_stream(&self, message: &str) -> Option<String> {
        let error = json!({"code": "context_length_exceeded", "message": message});
        let response = json!({"id": "resp_trimtab", "object": "response", "status": "failed", "output": [], "error": error});
        let event = json!({"type": "response.failed", "sequence_number": 0, "response": response});
        Some(format!("event: response.failed\ndata: {event}\n\n"))
    }
}
