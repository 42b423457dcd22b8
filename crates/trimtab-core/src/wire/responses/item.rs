//! Reads one entry of `input`.

use super::usage::SERVER_TOOLS;
use crate::base::json::{Cursor, Result};
use crate::base::rates::nominal;
use crate::base::text::Feature;
use crate::base::unreadable::Unreadable;
use crate::types::transcript::{Call, Landmark, Nature, Role, Tie};
use crate::wire::{MessageBuilder, vocabulary};

pub(super) fn read(cursor: &mut Cursor, mut item: MessageBuilder) -> Result<()> {
    let (mut kind, mut role): (&[u8], &[u8]) = (b"", b"");
    let (mut id, mut call_id, mut tool) = (0, None, 0);
    let (start, mut references) = (cursor.start(), Vec::new());
    cursor.object(|cursor, key| match key {
        b"type" => cursor.word().map(|name| kind = name),
        b"role" => cursor.word().map(|name| role = name),
        b"id" => cursor.word().map(|word| id = Call::short_hash(word)),
        b"call_id" | b"approval_request_id" => {
            cursor.word().map(|word| call_id = Some(Call::short_hash(word)))
        }
        b"name" => item.tool_name(cursor).map(|name| tool = name),
        b"content" | b"output" if !item.draft.value.is_empty() => Err(Unreadable::RepeatedField),
        b"content" | b"output" => item.content(cursor),
        b"arguments" | b"input" => item.arguments(cursor),
        b"summary" => item.reasoning(cursor),
        b"encrypted_content" => item.encrypted_reasoning(cursor),
        b"status" | b"phase" => cursor.skip(),
        b"tools" => item.tools(cursor),
        _ if vocabulary::is_id(key) && cursor.peek() == b'"' => {
            cursor.string().map(|id| references.push((key, id)))
        }
        _ => item.loose(cursor),
    })?;
    let has_call_id = call_id.is_some();
    if kind == b"compaction_trigger" {
        item.landmark(Landmark::SummaryRequest(item.place(start..start).start));
    }

    let call_id = call_id.unwrap_or(id);
    let (role, tie) = match kind {
        b"message" | b""
            if !role.is_empty()
                && let Some(role) = vocabulary::role(role) =>
        {
            item.draft.mentions.extend(has_call_id.then_some(call_id));
            item.draft.counts[Feature::Messages] = 1;
            (role, if role == Role::Assistant { Tie::Reply } else { Tie::None })
        }
        b"item_reference" | b"" if id != 0 && role.is_empty() => {
            return Err(Unreadable::OnServer("item_reference"));
        }
        b"reasoning" => {
            item.charge_reasoning();
            let counts = &mut item.draft.counts;
            counts[Feature::OpenReasoning] =
                (nominal(counts) as u32).saturating_add(counts[Feature::Opaque]);
            item.draft.needs_next = true;
            (Role::Assistant, Tie::Reply)
        }
        _ if kind.ends_with(b"_output") && has_call_id
            || kind == b"local_shell_call_output"
            || kind == b"mcp_approval_response" =>
        {
            item.draft.counts[Feature::Messages] = 1;
            item.draft.counts[Feature::Results] = 1;
            (Role::Tool, Tie::Answers(call_id))
        }
        _ if kind.ends_with(b"_call") && (has_call_id || SERVER_TOOLS.contains(&kind))
            || kind == b"mcp_approval_request" =>
        {
            item.protect_since((0, 0));
            item.call(Call { id: call_id, tool, ..Call::default() });
            (Role::Assistant, Tie::Reply)
        }
        _ if has_call_id || references.iter().any(|(key, _)| vocabulary::names_call(key)) => {
            // It is a call, a result or a note about one.
            item.draft.nature = Nature::Unknown;
            item.mention_call(Call { id: call_id, ..Call::default() });
            (if role.is_empty() && tool != 0 { Role::Assistant } else { Role::Tool }, Tie::None)
        }
        // Such as tools, settings, and a compaction that stands for all the history before it.
        _ => {
            item.draft.nature = Nature::Setting;
            item.draft.mentions.extend((id != 0).then_some(id));
            (Role::System, Tie::None)
        }
    };
    if item.draft.nature != Nature::Plain {
        references.into_iter().for_each(|(key, id)| _ = item.mention(key, id));
    }
    // Only these take any text as their content. The others have a shape of their own.
    let is_message = matches!(kind, b"message" | b"");
    if !is_message && !matches!(kind, b"function_call_output" | b"custom_tool_call_output") {
        item.draft.value = 0..0;
        // The definitions that a search for tools returns are no text to cut.
        if role != Role::Tool || item.draft.nature == Nature::Setting {
            item.protect_since((0, 0));
        }
    }
    item.finish(role, tie);
    Ok(())
}
