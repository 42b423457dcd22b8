//! The Chat Completions API.

mod edit;
mod message;
mod usage;

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use super::{Field, MessageBuilder, Sign, Wire, openai, thinking};
use crate::base::json::{Cursor, Result, Span};
use crate::base::patch::Patch;
use crate::types::request::Request;
use crate::types::usage::Usage;

static ENDINGS: LazyLock<[Finder; 3]> =
    LazyLock::new(|| ["[DONE]", r#"finish_reason":""#, r#"finish_reason": ""#].map(Finder::new));
static REPORT_KEYS: LazyLock<[Finder; 2]> =
    LazyLock::new(|| [Finder::new(b"\"usage\""), Finder::new(b"\"timings\"")]);

pub(super) struct Chat;

impl Wire for Chat {
    fn label(&self) -> &'static str {
        "chat"
    }

    fn serves(&self, path: &str) -> bool {
        path.ends_with("/chat/completions")
    }

    fn list(&self) -> &'static str {
        "messages"
    }

    fn recognises(&self, body: Cursor, _: bool) -> bool {
        body.member("messages").is_some()
    }

    fn field(&self, key: &[u8], mut value: Cursor) -> Result<Field> {
        Ok(match key {
            b"model" => Field::Model,
            b"messages" => Field::Items,
            b"tools" | b"functions" => Field::Tools,
            b"response_format" | b"documents" => Field::Schema,
            b"max_tokens" | b"max_completion_tokens" => Field::Allowance,
            b"chat_template_kwargs" => Field::Switch,
            b"tool_choice" if value.word()? == b"none" => Field::NoCalls,
            b"tool_choice" | b"function_call" => Field::ToolChoice,
            b"stream" => Field::Stream,
            b"stream_options" => Field::StreamOptions,
            b"web_search_options" | b"search_parameters" | b"data_sources" => Field::Search,
            b"enable_search" if value.is_set()? => Field::Search,
            b"plugins" if memmem::find(value.raw()?, b"\"web\"").is_some() => Field::Search,
            _ => Field::Other,
        })
    }

    fn message(&self, cursor: &mut Cursor, message: MessageBuilder) -> Result<()> {
        message::read(cursor, message)
    }

    fn strip_reasoning(&self, body: &[u8], span: Span) -> Result<Vec<Patch>> {
        thinking::remove(body, span)
    }

    fn ask_for_usage(&self, request: &Request) -> Option<Patch> {
        edit::ask_for_usage(request)
    }

    fn unasked(&self, event: &[u8]) -> Vec<u8> {
        edit::timings_alone(&self.framing().data(event)).unwrap_or_default()
    }

    fn endings(&self) -> &'static [Finder<'static>] {
        &*ENDINGS
    }

    fn report_keys(&self) -> &'static [Finder<'static>] {
        &*REPORT_KEYS
    }

    fn ends_stream(&self, bytes: &[u8]) -> bool {
        bytes.trim_ascii_end().ends_with(b" [DONE]")
            && self.framing().last_end(bytes) == Some(bytes.len())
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
}
