//! Finds usage in a response, or in the event that closes its stream.

use crate::base::json::{Cursor, Result};
use crate::types::usage::Usage;

/// Output of these types means that the server ran a tool and read its result.
pub(super) const SERVER_TOOLS: [&[u8]; 6] = [
    b"web_search_call",
    b"file_search_call",
    b"code_interpreter_call",
    b"image_generation_call",
    b"mcp_call",
    b"mcp_list_tools",
];

pub(super) fn read(json: &[u8]) -> Result<Option<Usage>> {
    let mut usage = Usage::default();
    response(&mut Cursor::new(json), &mut usage)?;
    Ok(usage.prompt.is_some().then_some(usage))
}

fn response(cursor: &mut Cursor, usage: &mut Usage) -> Result<()> {
    cursor.members(|cursor, key| match key {
        b"type" => cursor.word().map(|kind| {
            usage.is_final =
                matches!(kind, b"response.completed" | b"response.incomplete" | b"response.failed");
        }),
        b"response" | b"usage" | b"input_tokens_details" | b"output_tokens_details" => {
            response(cursor, usage)
        }
        b"model" => cursor.word().map(|name| usage.served_by(name)),
        b"input_tokens" => cursor.count().map(|count| usage.prompt = count),
        b"cached_tokens" => cursor.count().map(|count| usage.cached = count),
        b"output_tokens" => cursor.count().map(|count| usage.completion = count),
        b"reasoning_tokens" => cursor.count().map(|count| usage.reasoning = count),
        b"output" => cursor.elements(|cursor| {
            cursor.members(|cursor, key| {
                cursor
                    .word()
                    .map(|word| usage.searched |= key == b"type" && SERVER_TOOLS.contains(&word))
            })
        }),
        _ => cursor.skip(),
    })
}
