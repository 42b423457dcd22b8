//! Reads one entry of `messages`.

use crate::Unreadable;
use crate::hash::Hasher;
use crate::json::{Cursor, Result};
use crate::text::Feature;
use crate::transcript::{Call, Draft, Role, Tie};
use crate::wire::content::{self, Gather};

pub(super) fn read(cursor: &mut Cursor, hasher: &Hasher) -> Result<Draft> {
    let mut message = Gather::new(cursor, hasher);
    let (mut role, mut answers): (&[u8], u32) = (b"", 0);
    cursor.object(|cursor, key| match key {
        b"role" => cursor.word().map(|name| role = name),
        b"content" if message.draft.text.is_some() => Err(Unreadable::RepeatedField),
        b"content" => message.content(cursor),
        b"name" | b"refusal" => message.text(cursor).map(drop),
        b"tool_call_id" => cursor.word().map(|id| answers = Call::short_hash(id)),
        b"tool_calls" => cursor.elements(|cursor| call(&mut message, cursor)),
        b"function_call" if cursor.peek() == b'{' => call(&mut message, cursor),
        b"reasoning_content" | b"reasoning" | b"reasoning_details" | b"thinking_blocks" => {
            message.reasoning(cursor)
        }
        b"images" => message.unknown(cursor),
        _ => cursor.skip(),
    })?;

    let mut draft = message.finish();
    draft.role = content::role(role);
    draft.counts[Feature::Messages] = 1;
    if draft.role == Role::Tool {
        draft.tie = Tie::Answers(answers);
        draft.counts[Feature::Results] = 1;
    }
    Ok(draft)
}

fn call(message: &mut Gather, cursor: &mut Cursor) -> Result<()> {
    let mut call = Call::default();
    call_fields(message, cursor, &mut call)?;
    message.draft.counts[Feature::Calls] += 1;
    message.draft.calls.push(call);
    Ok(())
}

fn call_fields(message: &mut Gather, cursor: &mut Cursor, call: &mut Call) -> Result<()> {
    cursor.members(|cursor, key| match key {
        b"id" => cursor.word().map(|id| call.id = Call::short_hash(id)),
        b"name" => message.text(cursor).map(|name| call.tool = Call::short_hash(name)),
        b"arguments" | b"input" => message.text(cursor).map(drop),
        b"thought_signature" => message.encrypted_reasoning(cursor),
        b"function" | b"custom" | b"extra_content" | b"google" => {
            call_fields(message, cursor, call)
        }
        _ => cursor.skip(),
    })
}
