//! Reads one entry of `messages`. Clients drop the ids of calls, so results pair by position.

use crate::base::json::{Cursor, Result};
use crate::base::text::Feature;
use crate::base::unreadable::Unreadable;
use crate::types::transcript::{Call, Landmark, Nature, Role, Tie};
use crate::wire::{MessageBuilder, media, vocabulary};

pub(super) fn read(cursor: &mut Cursor, mut message: MessageBuilder) -> Result<()> {
    let mut role: &[u8] = b"";
    cursor.object(|cursor, key| match key {
        b"role" => cursor.word().map(|name| role = name),
        b"content" if !message.draft.value.is_empty() => Err(Unreadable::RepeatedField),
        b"content" => message.content(cursor),
        b"thinking" => message.reasoning(cursor),
        b"tool_name" => message.text(cursor).map(drop),
        b"images" if cursor.clone().is_set()? => {
            let start = cursor.start();
            cursor.elements(|cursor| cursor.word().map(|it| image(&mut message, it)))?;
            message.landmark(Landmark::Media(message.place(start..cursor.position()), "[]"));
            Ok(())
        }
        b"tool_calls" => cursor.elements(|cursor| {
            let mut call = Call::default();
            function(&mut message, cursor, &mut call).map(|()| message.call(call))
        }),
        _ => cursor.skip(),
    })?;
    let role = vocabulary::role(role).unwrap_or_else(|| {
        message.draft.nature = Nature::Setting;
        Role::System
    });
    message.draft.counts[Feature::Messages] = 1;
    message.draft.counts[Feature::Results] = (role == Role::Tool).into();
    message.finish(role, if role == Role::Tool { Tie::Answers(0) } else { Tie::None });
    Ok(())
}

fn image(message: &mut MessageBuilder, encoded: &[u8]) {
    let (feature, tokens) = media::image(encoded, media::Detail::High);
    message.identify(encoded);
    message.draft.counts.charge(feature, tokens);
}

fn function(message: &mut MessageBuilder, cursor: &mut Cursor, call: &mut Call) -> Result<()> {
    cursor.members(|cursor, key| match key {
        b"function" => function(message, cursor, call),
        b"name" => message.tool_name(cursor).map(|tool| call.tool = tool),
        b"arguments" => message.arguments(cursor),
        _ => cursor.skip(),
    })
}
