//! Takes signed reasoning out of a message, in each of the shapes that it is sent back in.

use crate::base::json::{Cursor, Result, Span};
use crate::base::patch::{self, Patch};

pub(super) fn remove(body: &[u8], message: Span) -> Result<Vec<Patch>> {
    let (mut members, mut patches) = (Vec::new(), Vec::new());
    Cursor::at(body, message.start).sequence(b'{', b'}', |cursor| {
        let start = cursor.start();
        let key = cursor.key()?;
        let value = cursor.span()?;
        if key == b"content" && body[value.start] == b'[' {
            patches = without_thinking_parts(body, value.clone())?;
        }
        members.push((start..value.end, matches!(key, b"reasoning_details" | b"thinking_blocks")));
        Ok(())
    })?;
    patches.extend(patch::remove_entries(&members));
    Ok(patches)
}

fn without_thinking_parts(body: &[u8], content: Span) -> Result<Vec<Patch>> {
    let mut parts = Vec::new();
    Cursor::at(body, content.start).array(|cursor| {
        let (start, mut is_thinking) = (cursor.start(), false);
        cursor.members(|cursor, key| {
            let value = cursor.word()?;
            is_thinking |= key == b"type" && matches!(value, b"thinking" | b"redacted_thinking");
            Ok(())
        })?;
        parts.push((start..cursor.position(), is_thinking));
        Ok(())
    })?;
    if !parts.is_empty() && parts.iter().all(|&(_, is_thinking)| is_thinking) {
        // Providers refuse a reply with nothing in it.
        return Ok(vec![Patch::new(content, r#""[Reasoning removed]""#)]);
    }
    Ok(patch::remove_entries(&parts))
}
