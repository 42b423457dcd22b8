//! Cuts the middle out of a message's text.

use crate::json::{Span, escape};
use crate::splice::Patch;
use crate::text::{self, Counts};
use crate::wire::content;

/// The least that is kept of a text, and the least that is worth a marker.
const MIN_BYTES: usize = 64;

/// The patches that leave about `share` of each text in the content value at `span`.
pub(crate) fn patches(body: &[u8], span: Span, share: f32) -> impl Iterator<Item = Patch> {
    content::texts(body, span).into_iter().filter_map(move |text| {
        let inside = &body[text.clone()];
        let kept = ((inside.len() as f64 * f64::from(share)) as usize).max(MIN_BYTES);
        if kept + MIN_BYTES > inside.len() {
            return None;
        }
        let start = escape::floor_boundary(inside, kept / 2);
        let end = escape::floor_boundary(inside, inside.len() - kept / 2);
        let marker = format!("\\n[... {} bytes cut to fit the context window ...]\\n", end - start);
        Some(Patch::new(text.start + start..text.start + end, marker))
    })
}

/// What is left of an item's counts once its text is clipped.
pub(crate) fn counts(body: &[u8], span: Span, share: f32, mut counts: Counts) -> Counts {
    for patch in patches(body, span, share) {
        counts -= &text::counts_of(&body[patch.span]);
        counts += &text::counts_of(patch.text.as_bytes());
    }
    counts
}
