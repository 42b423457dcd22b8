//! Shortens an item's texts. A message loses its middle. A result becomes a page: its start, unbroken,
//! and then how many lines are missing.

use std::ops::Range;

use memchr::memmem;

use crate::base::escape;
use crate::base::json::Span;
use crate::base::patch::Patch;
use crate::history::{self, source::Source};
use crate::types::facts::Kind;
use crate::types::plan::Fate;
use crate::types::request::Request;
use crate::types::transcript::{Role, Text, TextKind};

/// The least that is kept of a text, and the least that is worth a marker.
const MIN_BYTES: usize = 64;
/// A line break, as it ends in a JSON string at any depth of escaping.
const BREAK: &[u8] = br"\n";

/// The patches that leave about `share` of an item's text. Parts that join count as one text, and
/// the longest texts are shortened first.
pub(crate) fn patches(request: &Request, index: usize, share: f32) -> Vec<Patch> {
    let item = &request.transcript[index];
    let runs = request.transcript.texts_of(item).chunk_by(|_, next| next.joins);
    let runs = Vec::from_iter(runs.filter(|run| run[0].kind == TextKind::Prose));
    let length = |run: &[Text]| run.iter().map(|text| text.place.len()).sum::<usize>();
    let kept = level(runs.iter().map(|run| length(run)).collect(), share).max(MIN_BYTES);
    let end = kept_end(request, index, kept);
    let patch = |run: &[Text]| {
        let (start, length) = (request.span(&run[0].place).start, length(run));
        let middle = locate(request, run, kept - end)..locate(request, run, length - end);
        let page = (item.role == Role::Tool && run.len() == 1).then(|| {
            page(&request.body[start..start + length], middle.start - start..middle.end - start)
        });
        match page.flatten() {
            Some((cut, marker)) => Patch::new(start + cut.start..start + cut.end, marker),
            None => {
                let bytes = if run.len() == 1 { middle.len() } else { length - kept };
                Patch::new(
                    middle,
                    format!("\\n[... {bytes} bytes cut to fit the context window ...]\\n"),
                )
            }
        }
    };
    runs.into_iter().filter(|run| length(run) >= kept + MIN_BYTES).map(patch).collect()
}

/// The length to which the longest texts are cut, so that all together keep `share`.
fn level(mut lengths: Vec<usize>, share: f32) -> usize {
    lengths.sort_unstable();
    let mut left = (lengths.iter().sum::<usize>() as f64 * f64::from(share)) as usize;
    for (done, &length) in lengths.iter().enumerate() {
        let each = left / (lengths.len() - done);
        if length > each {
            return each;
        }
        left -= length;
    }
    lengths.last().copied().unwrap_or(0)
}

/// How many of the `kept` bytes are from the end. A command's verdict is there, and so is what the user
/// typed during a call. The end of a file or of a search is worth no more than any other part.
fn kept_end(request: &Request, index: usize, kept: usize) -> usize {
    if request.transcript[index].role != Role::Tool {
        return kept / 2;
    }
    let facts = history::facts(request, index);
    let only_looks =
        !facts.actions.is_empty() && facts.actions.iter().all(|it| it.kind.only_looks());
    let has_verdict = facts.actions.iter().any(|it| it.kind == Kind::Runs);
    match (facts.typed.is_empty() && !has_verdict, only_looks) {
        (false, _) => kept / 2,
        (true, false) => kept / 4,
        (true, true) => 0,
    }
}

/// Widens the `middle` of a result to whole lines, and gives its marker. `None` if it has few lines.
fn page(text: &[u8], middle: Span) -> Option<(Span, String)> {
    let last_break =
        memmem::rfind(&text[..middle.start], BREAK).filter(|&at| 2 * at > middle.start)?;
    let start = escape::floor_boundary(text, last_break);
    let next_break =
        memmem::find(&text[middle.end..], BREAK).map(|at| middle.end + at + BREAK.len());
    let end = next_break
        .filter(|&at| 2 * (at - middle.end) < text.len() - middle.end)
        .unwrap_or(middle.end);
    let lines = |part: &[u8]| memmem::find_iter(part, BREAK).count();
    let (shown, missing) = (lines(&text[..start]) + 1, lines(&text[start..end]));
    let missing = missing.checked_sub(usize::from(end < text.len())).filter(|&it| it > 1)?;
    let marker = format!(
        "\\n[... {missing} lines cut to fit the context window, which had room for the {shown} above. \
         To see more, ask for a smaller part ...]\\n"
    );
    Some((start..escape::floor_boundary(text, end), marker))
}

/// The part of one of its texts that an item loses under this fate.
pub(crate) fn lost(request: &Request, source: &Source, fate: Fate) -> Range<usize> {
    let (start, end) = (source.offset, source.offset + source.bytes.len());
    match fate {
        Fate::Kept => 0..0,
        Fate::Dropped | Fate::Cleared => source.whole(),
        Fate::Clipped(share) => {
            let within = |at: usize| at.clamp(start, end) - start;
            let patches = patches(request, request.transcript.index(source.item), share);
            let patch = patches.into_iter().find(|it| it.span.end > start);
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
