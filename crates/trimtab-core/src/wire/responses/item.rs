//! Reads one entry of `input`.

use crate::Unreadable;
use crate::estimate;
use crate::hash::Hasher;
use crate::json::{Cursor, Result};
use crate::text::Feature;
use crate::transcript::{Call, Draft, Role, Tie};
use crate::wire::content::{self, Gather};

pub(super) fn read(cursor: &mut Cursor, hasher: &Hasher) -> Result<Draft> {
    let mut item = Gather::new(cursor, hasher);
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
        b"content" | b"output" if item.draft.text.is_some() => Err(Unreadable::RepeatedField),
        b"content" | b"output" => item.content(cursor),
        b"arguments" | b"input" => item.text(cursor).map(drop),
        b"summary" => item.reasoning(cursor),
        b"encrypted_content" => item.encrypted_reasoning(cursor),
        b"status" | b"phase" => cursor.skip(),
        _ => item.unknown(cursor),
    })?;

    let mut draft = item.finish();
    let call_id = call_id.unwrap_or(id);
    match kind {
        b"message" | b"" if !role.is_empty() => {
            draft.role = content::role(role);
            draft.tie = if draft.role == Role::Assistant { Tie::Reply } else { Tie::None };
            draft.counts[Feature::Messages] = 1;
        }
        b"item_reference" | b"" if id != 0 => return Err(Unreadable::OnServer("item_reference")),
        // It stands for all the history before it, so it is kept as a system message is.
        b"compaction" => draft.role = Role::System,
        b"reasoning" => {
            (draft.tie, draft.needs_next) = (Tie::Reply, true);
            let nominal = estimate::nominal(&draft.counts) as u32;
            draft.counts[Feature::OpenReasoning] =
                nominal.saturating_add(draft.counts[Feature::Opaque]);
        }
        _ if kind.ends_with(b"_output") || kind == b"mcp_approval_response" => {
            (draft.role, draft.tie) = (Role::Tool, Tie::Answers(call_id));
            draft.counts[Feature::Messages] = 1;
            draft.counts[Feature::Results] = 1;
        }
        _ if kind.ends_with(b"_call") || kind == b"mcp_approval_request" => {
            draft.tie = Tie::Reply;
            draft.calls.push(Call { id: call_id, tool });
            draft.counts[Feature::Calls] = 1;
        }
        _ => draft.tie = Tie::Previous,
    }
    // Only these take any text as their content. The others have a shape of their own.
    if !matches!(kind, b"message" | b"" | b"function_call_output" | b"custom_tool_call_output") {
        draft.text = None;
    }
    Ok(draft)
}
