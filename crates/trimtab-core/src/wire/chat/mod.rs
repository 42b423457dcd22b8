//! The Chat Completions API.

mod edit;
mod message;
mod usage;

use memchr::memmem;

use super::{Field, Wire};
use crate::hash::Hasher;
use crate::json::{Cursor, Result, Span};
use crate::read::Request;
use crate::reply::Usage;
use crate::splice::Patch;
use crate::transcript::Draft;

pub(super) struct Chat;

impl Wire for Chat {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn field(&self, key: &[u8], mut value: Cursor) -> Result<Field> {
        Ok(match key {
            b"model" => Field::Model,
            b"messages" => Field::Items,
            b"tools" | b"functions" => Field::Tools,
            b"response_format" | b"documents" => Field::Schema,
            b"max_tokens" | b"max_completion_tokens" => Field::Allowance,
            b"chat_template_kwargs" => Field::Switch,
            b"tool_choice" if value.word()? == b"none" => Field::Switch,
            b"stream" => Field::Stream,
            b"stream_options" => Field::StreamOptions,
            b"web_search_options" | b"search_parameters" | b"data_sources" => Field::Search,
            b"enable_search" if value.is_set()? => Field::Search,
            b"plugins" if memmem::find(value.raw()?, b"\"web\"").is_some() => Field::Search,
            _ => Field::Other,
        })
    }

    fn item(&self, cursor: &mut Cursor, hasher: &Hasher) -> Result<Draft> {
        message::read(cursor, hasher)
    }

    fn unsign(&self, body: &[u8], span: Span) -> Result<Vec<Patch>> {
        edit::unsign(body, span)
    }

    fn ask_for_usage(&self, request: &Request) -> Option<Patch> {
        edit::ask_for_usage(request)
    }

    fn usage(&self, json: &[u8]) -> Result<Option<Usage>> {
        usage::read(json)
    }
}
