//! Anthropic's Messages API.

mod citations;
mod reply;

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::json;

use super::{Field, MessageBuilder, Sign, Wire, marks, thinking, vocabulary};
use crate::base::json::{Cursor, Result, Span};
use crate::base::patch::Patch;
use crate::base::text::Feature;
use crate::base::unreadable::Unreadable;
use crate::types::request::Request;
use crate::types::transcript::{Nature, Role, Tie};
use crate::types::usage::Usage;

static ENDINGS: LazyLock<[Finder; 2]> =
    LazyLock::new(|| ["message_stop", "message_delta"].map(Finder::new));
static REPORT_KEYS: LazyLock<[Finder; 2]> =
    LazyLock::new(|| [Finder::new(b"\"usage\""), Finder::new(b"\"content_block\"")]);

pub(super) struct Messages;

impl Wire for Messages {
    fn label(&self) -> &'static str {
        "messages"
    }

    fn serves(&self, path: &str) -> bool {
        path.ends_with("/v1/messages")
    }

    fn list(&self) -> &'static str {
        "messages"
    }

    fn recognises(&self, body: Cursor, _: bool) -> bool {
        let any = |list, holds: &dyn Fn(&Cursor) -> bool| {
            body.member(list).is_some_and(|list| list.any(holds))
        };
        let is_own_block = |block: &Cursor| {
            matches!(
                kind_of(block),
                b"tool_use" | b"tool_result" | b"thinking" | b"redacted_thinking"
            ) || block.member("source").is_some()
        };
        let is_own = ["system", "anthropic_version"].iter().any(|key| body.member(key).is_some())
            || any("tools", &|tool| tool.member("input_schema").is_some())
            || any("messages", &|it| it.member("content").is_some_and(|it| it.any(is_own_block)));
        is_own
            && body.member("messages").is_some()
            && !any("messages", &|it| it.member("tool_calls").is_some())
    }

    fn field(&self, key: &[u8], mut value: Cursor) -> Result<Field> {
        Ok(match key {
            b"model" => Field::Model,
            b"messages" => Field::Items,
            b"system" => Field::Instructions,
            b"tools" => Field::Tools,
            b"output_config" | b"output_format" => Field::Schema,
            b"max_tokens" => Field::Allowance,
            b"stream" => Field::Stream,
            b"tool_choice" if kind_of(&value) == b"none" => Field::NoCalls,
            b"tool_choice" => Field::ToolChoice,
            b"thinking" if kind_of(&value) == b"enabled" => Field::Thinking,
            b"compaction" if !matches!(value.raw()?, b"null" | b"false") => Field::Summary,
            b"fallback_credit_token" if value.is_set()? => Field::Retry,
            b"mcp_servers" if value.is_set()? => Field::Search,
            b"thread" if kind_of(&value) == b"continue" => {
                return Err(Unreadable::OnServer("thread"));
            }
            _ => Field::Other,
        })
    }

    fn message(&self, cursor: &mut Cursor, mut message: MessageBuilder) -> Result<()> {
        let (mut role, mut has_content): (&[u8], bool) = (b"", false);
        let (start, mut lapses) = (cursor.start(), false);
        cursor.object(|cursor, key| match key {
            b"role" => cursor.word().map(|name| role = name),
            b"content" if std::mem::replace(&mut has_content, true) => {
                Err(Unreadable::RepeatedField)
            }
            b"content" => message.content(cursor),
            b"clear_at" => cursor.word().map(|when| lapses = when == b"next_user_message"),
            b"output_config" if cursor.clone().is_set()? => {
                message.draft.nature = Nature::Setting;
                cursor.raw().map(|setting| message.identify(setting))
            }
            _ => cursor.skip(),
        })?;
        let role = vocabulary::role(role).unwrap_or(Role::System);
        if lapses && role == Role::System {
            message.lapses(start);
        }
        message.draft.counts[Feature::Messages] = 1;
        message.finish(role, if role == Role::System { Tie::BeforeReply } else { Tie::None });
        Ok(())
    }

    fn strip_reasoning(&self, body: &[u8], span: Span) -> Result<Vec<Patch>> {
        thinking::remove(body, span)
    }

    fn amends(&self, request: &Request, patches: &[Patch]) -> Vec<Patch> {
        let mut amends = marks::restore(request, patches, "text");
        amends.extend(citations::remove_stale(request, patches));
        amends
    }

    fn has_exact_retries(&self) -> bool {
        true
    }

    fn marks_tools(&self) -> bool {
        true
    }

    fn endings(&self) -> &'static [Finder<'static>] {
        &*ENDINGS
    }

    fn report_keys(&self) -> &'static [Finder<'static>] {
        &*REPORT_KEYS
    }

    fn usage(&self, json: &[u8]) -> Result<Option<Usage>> {
        reply::usage(json)
    }

    fn merge(&self, earlier: Usage, later: Usage) -> Usage {
        reply::merge(earlier, later)
    }

    fn sign(&self, json: &[u8]) -> Sign {
        reply::sign(json)
    }

    fn error_body(&self, status: u16, code: &str, message: &str) -> String {
        let kind = match status {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            503 => "overloaded_error",
            504 => "timeout_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        // Clients compact their history on these very words.
        let opening = if code == "context_length_exceeded" { "prompt is too long: " } else { "" };
        json!({"type": "error", "error": {"type": kind, "message": format!("{opening}{message}")}})
            .to_string()
    }
}

fn kind_of<'a>(object: &Cursor<'a>) -> &'a [u8] {
    object.member("type").and_then(|mut kind| kind.word().ok()).unwrap_or_default()
}
