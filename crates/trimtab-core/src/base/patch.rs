//! Builds the body to send out of the one that was received. What no patch covers keeps its bytes.

use std::borrow::Cow;

use bytes::Bytes;

use crate::base::json::Span;

/// Unless patches are few, shorter pieces are copied together: each costs a slot in a vectored write.
const MIN_SLICE: usize = 16 << 10;
const FEW_PATCHES: usize = 3;

/// Replaces a span of the body.
pub(crate) struct Patch {
    pub(crate) span: Span,
    pub(crate) text: Cow<'static, str>,
}

impl Patch {
    pub(crate) fn new(span: Span, text: impl Into<Cow<'static, str>>) -> Self {
        Self { span, text: text.into() }
    }
}

/// The patches that remove the flagged entries of an array or object, with their commas.
pub(crate) fn remove_entries(entries: &[(Span, bool)]) -> Vec<Patch> {
    let last_kept = entries.iter().rposition(|&(_, is_removed)| !is_removed);
    let removed = entries.iter().enumerate().filter(|(_, (_, is_removed))| *is_removed);
    let spans = removed.map(|(index, (span, _))| match index.checked_sub(1) {
        _ if Some(index) < last_kept => span.start..entries[index + 1].0.start,
        Some(previous) => entries[previous].0.end..span.end,
        None => span.clone(),
    });
    spans.map(|span| Patch::new(span, "")).collect()
}

/// Of two patches that overlap, only the earlier is applied.
pub(crate) fn apply(body: &Bytes, mut patches: Vec<Patch>) -> Vec<Bytes> {
    if patches.is_empty() {
        return vec![body.clone()];
    }
    patches.sort_by_key(|patch| patch.span.start);
    let min_slice = if patches.len() <= FEW_PATCHES { 0 } else { MIN_SLICE };
    patches.push(Patch::new(body.len()..body.len(), ""));
    let mut copied = Vec::with_capacity(body.len().min(min_slice));
    let (mut pieces, mut position) = (Vec::new(), 0);
    for Patch { span, text } in patches {
        if span.start < position {
            continue;
        }
        let kept = position..span.start;
        if kept.len() < min_slice {
            copied.extend_from_slice(&body[kept]);
        } else {
            pieces.extend((!copied.is_empty()).then(|| std::mem::take(&mut copied).into()));
            pieces.push(body.slice(kept));
        }
        copied.extend_from_slice(text.as_bytes());
        position = span.end;
    }
    pieces.push(copied.into());
    pieces.retain(|piece| !piece.is_empty());
    pieces
}
