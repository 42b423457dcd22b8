//! Reads one entry of `messages`.

use crate::base::json::{Cursor, Result};
use crate::base::text::Feature;
use crate::base::unreadable::Unreadable;
use crate::types::transcript::{Call, Nature, Role, Tie};
use crate::wire::{MessageBuilder, vocabulary};

pub(super) fn read(cursor: &mut Cursor, mut message: MessageBuilder) -> Result<()> {
    let (mut role, mut answers): (&[u8], u32) = (b"", 0);
    cursor.object(|cursor, key| match key {
        b"role" => cursor.word().map(|name| role = name),
        b"content" if !message.draft.value.is_empty() => Err(Unreadable::RepeatedField),
        b"content" => message.content(cursor),
        b"name" | b"refusal" => message.text(cursor).map(drop),
        b"tool_calls" => cursor.elements(|cursor| call(&mut message, cursor)),
        b"function_call" if cursor.peek() == b'{' => call(&mut message, cursor),
        b"reasoning_content" | b"reasoning" | b"reasoning_details" | b"thinking_blocks" => {
            message.reasoning(cursor)
        }
        b"tools" => message.tools(cursor),
        b"images" => message.unknown(cursor),
        _ if vocabulary::is_id(key) && vocabulary::names_call(key) => {
            cursor.word().map(|id| answers = Call::short_hash(id))
        }
        _ => cursor.skip(),
    })?;

    let role = vocabulary::role(role).unwrap_or_else(|| match () {
        () if answers != 0 => Role::Tool,
        () if message.draft.counts[Feature::Calls] > 0 => Role::Assistant,
        () => {
            message.draft.nature = Nature::Setting;
            Role::System
        }
    });
    if role != Role::Tool && answers != 0 {
        message.draft.mentions.push(answers);
    }
    message.draft.counts[Feature::Messages] = 1;
    message.draft.counts[Feature::Results] = (role == Role::Tool).into();
    message.finish(role, if role == Role::Tool { Tie::Answers(answers) } else { Tie::None });
    Ok(())
}

fn call(message: &mut MessageBuilder, cursor: &mut Cursor) -> Result<()> {
    let mut call = Call::default();
    call_fields(message, cursor, &mut call).map(|()| message.call(call))
}

fn call_fields(message: &mut MessageBuilder, cursor: &mut Cursor, call: &mut Call) -> Result<()> {
    cursor.members(|cursor, key| match key {
        b"id" => cursor.word().map(|id| call.id = Call::short_hash(id)),
        b"name" => message.tool_name(cursor).map(|tool| call.tool = tool),
        b"arguments" | b"input" => message.arguments(cursor),
        b"thought_signature" => message.encrypted_reasoning(cursor),
        b"function" | b"custom" | b"extra_content" | b"google" => {
            call_fields(message, cursor, call)
        }
        _ => cursor.skip(),
    })
}
