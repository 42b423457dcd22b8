//! A cache mark that a cut removes moves on to the next message that can take it. Marks so keep
//! their order and do not grow in number.

use super::kind_of;
use crate::base::json::{Cursor, Span};
use crate::base::patch::Patch;
use crate::types::request::Request;
use crate::types::transcript::Landmark;

/// The API takes no more, so a request that has more is refused in any case.
const MAX_MARKS: usize = 4;

pub(super) fn restore(request: &Request, patches: &[Patch]) -> Vec<Patch> {
    let is_cut = |at: usize| patches.iter().any(|patch| patch.span.contains(&at));
    let marks = request.transcript.landmarks().iter().filter_map(|landmark| match landmark {
        Landmark::CacheMark(place) => Some(request.span(place)),
        _ => None,
    });
    let (lost, mut kept): (Vec<Span>, Vec<Span>) =
        marks.take(MAX_MARKS).partition(|it| is_cut(it.start));
    let (messages, mut restored) = (request.transcript.messages(), Vec::new());
    for mark in lost {
        let first = messages.partition_point(|it| request.span(&it.place).end < mark.start);
        let later = messages[first..].iter().map(|message| request.span(&message.place));
        let mark = String::from_utf8_lossy(&request.body[mark]);
        for message in later.filter(|message| !is_cut(message.start)) {
            if kept.iter().any(|mark| message.contains(&mark.start)) {
                break;
            }
            let marking = marking(&request.body, &message, &mark);
            if let Some(marking) = marking.filter(|it| it.iter().all(|it| !is_cut(it.span.start))) {
                restored.extend(marking);
                kept.push(message);
                break;
            }
        }
    }
    restored
}

/// The patches that put a mark on a message's last block, unless that is thinking.
fn marking(body: &[u8], message: &Span, mark: &str) -> Option<Vec<Patch>> {
    let mut content = Cursor::at(body, message.start).member("content")?;
    let insert = |at: usize, text: String| Patch::new(at..at, text);
    if content.peek() == b'"' {
        let text = content.span().ok()?;
        let opening = insert(text.start, r#"[{"type":"text","text":"#.into());
        return Some(vec![opening, insert(text.end, format!(r#","cache_control":{mark}}}]"#))]);
    }
    let mut last = None;
    content.array(|block| block.span().map(|span| last = Some(span))).ok()?;
    let (last, kind) = last.map(|last| (last.end - 1, kind_of(&Cursor::at(body, last.start))))?;
    let can_take = !kind.is_empty() && !kind.ends_with(b"thinking");
    can_take.then(|| vec![insert(last, format!(r#","cache_control":{mark}"#))])
}
