//! Reads one entry of `input`.

use crate::base::json::{Cursor, Result};
use crate::base::rates::nominal;
use crate::base::text::Feature;
use crate::base::unreadable::Unreadable;
use crate::model::transcript::{Call, Role, Tie};
use crate::wire::{Gather, content};

pub(super) fn read(cursor: &mut Cursor, mut item: Gather) -> Result<()> {
    let (mut kind, mut role): (&[u8], &[u8]) = (b"", b"");
    let (mut id, mut call_id, mut tool) = (0, None, 0);
    cursor.object(|cursor, key| match key {
        b"type" => cursor.word().map(|name| kind = name),
        b"role" => cursor.word().map(|name| role = name),
        b"id" => cursor.word().map(|word| id = Call::short_hash(word)),
        b"call_id" | b"approval_request_id" => {
            cursor.word().map(|word| call_id = Some(Call::short_hash(word)))
        }
        b"name" => item.text(cursor).map(|name| tool = Call::short_hash(name)),
        b"content" | b"output" if !item.draft.value.is_empty() => Err(Unreadable::RepeatedField),
        b"content" | b"output" => item.content(cursor),
        b"arguments" | b"input" => item.arguments(cursor),
        b"summary" => item.reasoning(cursor),
        b"encrypted_content" => item.encrypted_reasoning(cursor),
        b"status" | b"phase" => cursor.skip(),
        _ => item.unknown(cursor),
    })?;

    let call_id = call_id.unwrap_or(id);
    let (role, tie) = match kind {
        b"message" | b"" if !role.is_empty() => {
            let role = content::role(role);
            item.draft.counts[Feature::Messages] = 1;
            (role, if role == Role::Assistant { Tie::Reply } else { Tie::None })
        }
        b"item_reference" | b"" if id != 0 => return Err(Unreadable::OnServer("item_reference")),
        // It stands for all the history before it, so it is kept as a system message is.
        b"compaction" => (Role::System, Tie::None),
        b"reasoning" => {
            item.charge_reasoning();
            let counts = &mut item.draft.counts;
            counts[Feature::OpenReasoning] =
                (nominal(counts) as u32).saturating_add(counts[Feature::Opaque]);
            item.draft.needs_next = true;
            (Role::Assistant, Tie::Reply)
        }
        _ if kind.ends_with(b"_output") || kind == b"mcp_approval_response" => {
            item.draft.counts[Feature::Messages] = 1;
            item.draft.counts[Feature::Results] = 1;
            (Role::Tool, Tie::Answers(call_id))
        }
        _ if kind.ends_with(b"_call") || kind == b"mcp_approval_request" => {
            item.call(Call { id: call_id, tool });
            (Role::Assistant, Tie::Reply)
        }
        _ => (Role::Assistant, Tie::Previous),
    };
    // Only these take any text as their content. The others have a shape of their own.
    if !matches!(kind, b"message" | b"" | b"function_call_output" | b"custom_tool_call_output") {
        item.draft.value = 0..0;
        item.protect_since((0, 0));
    }
    item.finish(role, tie);
    Ok(())
}
