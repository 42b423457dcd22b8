//! Cuts the middle out of an item's text.

use std::ops::Range;

use crate::base::escape;
use crate::base::json::Span;
use crate::base::patch::Patch;
use crate::content::source::Source;
use crate::types::plan::Fate;
use crate::types::request::Request;
use crate::types::transcript::{Item, Text, TextKind};

/// The least that is kept of a text, and the least that is worth a marker.
const MIN_BYTES: usize = 64;
/// Before and after the number of bytes.
const MARKER: (&str, &str) = ("\\n[... ", " bytes cut to fit the context window ...]\\n");

/// The patches that leave about `share` of each text. Parts that join count as one text.
pub(crate) fn patches(request: &Request, item: &Item, share: f32) -> impl Iterator<Item = Patch> {
    let runs = request.transcript.texts_of(item).chunk_by(|_, next| next.joins);
    let runs = runs.filter(|run| run[0].kind == TextKind::Prose);
    runs.filter_map(move |run| {
        let length: usize = run.iter().map(|text| text.place.len()).sum();
        let kept = ((length as f64 * f64::from(share)) as usize).max(MIN_BYTES);
        if kept + MIN_BYTES > length {
            return None;
        }
        let middle: Span = locate(request, run, kept / 2)..locate(request, run, length - kept / 2);
        let bytes = if run.len() == 1 { middle.len() } else { length - kept };
        Some(Patch::new(middle, [MARKER.0, itoa::Buffer::new().format(bytes), MARKER.1].concat()))
    })
}

/// The part of one of its texts that an item loses under this fate.
pub(crate) fn lost(request: &Request, source: &Source, fate: Fate) -> Range<usize> {
    let (start, end) = (source.offset, source.offset + source.bytes.len());
    match fate {
        Fate::Kept => 0..0,
        Fate::Dropped | Fate::Cleared => source.whole(),
        Fate::Clipped(share) => {
            let item = &request.transcript[request.transcript.lead() + source.item as usize];
            let within = |at: usize| at.clamp(start, end) - start;
            let patch = patches(request, item, share).find(|it| it.span.end > start);
            patch.map_or(0..0, |it| within(it.span.start)..within(it.span.end))
        }
    }
}

/// Where in the body the last character boundary at or before `offset` into a run of texts stands.
fn locate(request: &Request, run: &[Text], mut offset: usize) -> usize {
    let mut span = 0..0;
    for text in run {
        offset -= span.len();
        span = request.span(&text.place);
        if offset <= span.len() {
            break;
        }
    }
    span.start + escape::floor_boundary(&request.body[span], offset)
}
