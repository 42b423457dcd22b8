//! A cache mark that a cut removes moves on to the next message that can take it. Marks so keep
//! their order and do not grow in number.

use crate::base::json::{Cursor, Span};
use crate::base::patch::Patch;
use crate::types::request::Request;
use crate::types::transcript::Landmark;

/// Only this many of the newest marks are kept up. No API reads more.
const MAX_MARKS: usize = 80;

/// `text` is this API's type for a part of text.
pub(super) fn restore(request: &Request, patches: &[Patch], text: &str) -> Vec<Patch> {
    let is_cut = |at: usize| patches.iter().any(|patch| patch.span.contains(&at));
    let marks = request.transcript.landmarks().iter().filter_map(|landmark| match landmark {
        Landmark::CacheMark(place, key) => Some((request.span(place), *key)),
        _ => None,
    });
    let (lost, kept): (Vec<_>, Vec<_>) =
        marks.rev().take(MAX_MARKS).partition(|(it, _)| is_cut(it.start));
    let mut kept: Vec<Span> = kept.into_iter().map(|(mark, _)| mark).collect();
    let (messages, mut restored) = (request.transcript.messages(), Vec::new());
    for (mark, key) in lost.into_iter().rev() {
        let first = messages.partition_point(|it| request.span(&it.place).end < mark.start);
        let later = messages[first..].iter().map(|message| request.span(&message.place));
        let mark = format!(r#","{key}":{}"#, String::from_utf8_lossy(&request.body[mark]));
        for message in later.filter(|message| !is_cut(message.start)) {
            if kept.iter().any(|mark| message.contains(&mark.start)) {
                break;
            }
            let marking = marking(Cursor::at(&request.body, message.start), text, &mark);
            if let Some(marking) = marking.filter(|it| it.iter().all(|it| !is_cut(it.span.start))) {
                restored.extend(marking);
                kept.push(message);
                break;
            }
        }
    }
    restored
}

/// The patches that put a mark on a message's last part, unless that is of a kind which takes none.
fn marking(message: Cursor, text: &str, mark: &str) -> Option<Vec<Patch>> {
    let word = |object: &Cursor<'_>, key| Some(object.member(key)?.word().ok()?.to_vec());
    // In the Responses API only input takes a mark, and only some outputs take parts.
    let is_input = text == "input_text";
    let mut content = match word(&message, "type").as_deref() {
        Some(b"function_call_output" | b"custom_tool_call_output") => message.member("output")?,
        _ if is_input && word(&message, "role")? == b"assistant" => return None,
        _ => message.member("content")?,
    };
    let insert = |at: usize, text: String| Patch::new(at..at, text);
    if content.peek() == b'"' {
        let string = content.span().ok().filter(|it| it.len() > 2)?;
        let opening = insert(string.start, format!(r#"[{{"type":"{text}","text":"#));
        return Some(vec![opening, insert(string.end, format!("{mark}}}]"))]);
    }
    let mut last = None;
    content.array(|part| part.span().map(|span| last = Some(span))).ok()?;
    let kind = word(&Cursor::at(content.bytes(), last.as_ref()?.start), "type")?;
    let can_take = !kind.is_empty() && !kind.ends_with(b"thinking") && kind != b"refusal";
    Some(vec![insert(last?.end - 1, mark.to_owned())]).filter(|_| can_take)
}
