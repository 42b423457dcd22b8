//! Cuts the middle out of an item's text.

use crate::base::escape;
use crate::base::patch::Patch;
use crate::model::request::Request;
use crate::model::transcript::Item;

/// The least that is kept of a text, and the least that is worth a marker.
const MIN_BYTES: usize = 64;

/// The patches that leave about `share` of each text.
pub(super) fn patches(request: &Request, item: &Item, share: f32) -> Vec<Patch> {
    let texts = request.transcript.texts_of(item).iter().map(|text| request.span(&text.place));
    let patches = texts.filter_map(|text| {
        let inside = &request.body[text.clone()];
        let kept = ((inside.len() as f64 * f64::from(share)) as usize).max(MIN_BYTES);
        if kept + MIN_BYTES > inside.len() {
            return None;
        }
        let start = escape::floor_boundary(inside, kept / 2);
        let end = escape::floor_boundary(inside, inside.len() - kept / 2);
        let marker = format!("\\n[... {} bytes cut to fit the context window ...]\\n", end - start);
        Some(Patch::new(text.start + start..text.start + end, marker))
    });
    patches.collect()
}
