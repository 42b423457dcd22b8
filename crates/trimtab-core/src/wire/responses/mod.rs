//! The Responses API.

mod item;
mod usage;

use super::{Field, Wire};
use crate::Unreadable::OnServer;
use crate::hash::Hasher;
use crate::json::{Cursor, Result};
use crate::reply::Usage;
use crate::transcript::Draft;

pub(super) struct Responses;

impl Wire for Responses {
    fn path(&self) -> &'static str {
        "/responses"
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
            b"tool_choice" if value.word()? == b"none" => Field::Switch,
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

    fn item(&self, cursor: &mut Cursor, hasher: &Hasher) -> Result<Draft> {
        item::read(cursor, hasher)
    }

    fn min_allowance(&self) -> u32 {
        16
    }

    fn usage(&self, json: &[u8]) -> Result<Option<Usage>> {
        usage::read(json)
    }

    fn is_preamble(&self, json: &[u8]) -> bool {
        let mut kind: &[u8] = b"";
        let read = Cursor::new(json).object(|cursor, key| match key {
            b"type" => cursor.word().map(|word| kind = word),
            _ => cursor.skip(),
        });
        read.is_ok()
            && matches!(kind, b"response.created" | b"response.queued" | b"response.in_progress")
    }
}
