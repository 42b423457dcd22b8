//! Builds the body to send out of the one that was received. What no patch covers keeps its bytes.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

use crate::base::json::Span;

/// Shorter pieces are copied together: each costs a slot in a vectored write.
const MIN_SLICE: usize = 16 << 10;
/// Only blocks of excerpts are longer, and they are few.
const MIN_OWN_PIECE: usize = 2 << 10;

/// Replaces a span of the body.
pub(crate) struct Patch {
    pub(crate) span: Span,
    pub(crate) text: Cow<'static, [u8]>,
}

impl Patch {
    pub(crate) fn new(span: Span, text: impl Into<Cow<'static, str>>) -> Self {
        let text = match text.into() {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        };
        Self { span, text }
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
    let is_copied = |kept: &Span| kept.len() < MIN_SLICE;
    let (mut size, mut position) = (0, 0);
    for Patch { span, text } in &patches {
        let kept = std::mem::replace(&mut position, span.end)..span.start;
        size += if is_copied(&kept) { kept.len() } else { 0 };
        size += if text.len() < MIN_OWN_PIECE { text.len() } else { 0 };
    }
    let (mut pieces, mut copied) = (Vec::new(), BytesMut::with_capacity(size));
    let mut push = |copied: &mut BytesMut, piece: Bytes| {
        pieces.extend((!copied.is_empty()).then(|| copied.split().freeze()));
        pieces.push(piece);
    };
    position = 0;
    for Patch { span, text } in patches {
        let kept = std::mem::replace(&mut position, span.end)..span.start;
        if is_copied(&kept) {
            copied.extend_from_slice(&body[kept]);
        } else {
            push(&mut copied, body.slice(kept));
        }
        if text.len() < MIN_OWN_PIECE {
            copied.extend_from_slice(&text);
        } else {
            push(&mut copied, text.into_owned().into());
        }
    }
    pieces.extend((!copied.is_empty()).then(|| copied.freeze()));
    pieces
}
