//! Builds the body to send out of the one that was received. What no patch covers keeps its bytes.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

use crate::base::json::Span;

/// Shorter pieces are copied together: each costs a slot in a vectored write.
const MIN_SLICE: usize = 16 << 10;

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
    patches.push(Patch::new(body.len()..body.len(), ""));
    patches.dedup_by(|next, applied| next.span.start < applied.span.end);
    let kept_and_added = patches.iter().scan(0, |position, Patch { span, text }| {
        Some((std::mem::replace(position, span.end)..span.start, text.as_bytes()))
    });
    let copied_of = |kept: Span| if kept.len() < MIN_SLICE { kept.len() } else { 0 };
    let size = kept_and_added.clone().map(|(kept, text)| copied_of(kept) + text.len()).sum();
    let (mut pieces, mut copied) = (Vec::new(), BytesMut::with_capacity(size));
    for (kept, text) in kept_and_added {
        if kept.len() < MIN_SLICE {
            copied.extend_from_slice(&body[kept]);
        } else {
            pieces.extend((!copied.is_empty()).then(|| copied.split().freeze()));
            pieces.push(body.slice(kept));
        }
        copied.extend_from_slice(text);
    }
    pieces.extend((!copied.is_empty()).then(|| copied.freeze()));
    pieces
}
