//! What the user said in the turns that are dropped: typed text whole, and the ends of what was pasted.

use std::ops::Range;

use foldhash::HashSet;

use super::oldest_quoted;
use crate::base::escape;
use crate::excerpt::{MARKER_BYTES, size, spend};
use crate::history::{self, source::Source};
use crate::types::addition::Piece;
use crate::types::plan::Fate;
use crate::types::request::Request;
use crate::types::transcript::Role;

/// A text of up to this many characters is taken for typed. So is one of up to the second number, if
/// this share of its message reads like prose.
const SURELY_TYPED: usize = 1_200;
const MAX_TYPED: usize = 8_000;
const MOSTLY_PROSE: f64 = 0.7;
/// What the user has to say about a pasted text stands before or after it.
const PASTED_START: usize = 360;
const PASTED_END: usize = 160;
/// A shorter text, such as "No, cancel that.", means something else each time that it is typed.
const SELF_CONTAINED: usize = 200;
/// So much of a message that is still sent shows its place among those that are quoted.
const REMINDER: usize = 60;
const MAX_TEXTS: usize = 4_096;

/// Newest first.
pub(super) struct Said<'a>(Vec<(Typed<'a>, Vec<Piece>)>);

#[derive(Clone)]
struct Typed<'a> {
    source: Source<'a>,
    range: Range<usize>,
    is_dropped: bool,
    is_prose: bool,
}

impl<'a> Said<'a> {
    /// Of the messages before the `host`, each with what is worth quoting of it.
    pub(super) fn of(request: &'a Request, fates: &[Fate], host: usize) -> Self {
        let newest_first = |at: usize| {
            let (facts, is_dropped) = (history::facts(request, at), fates[at] == Fate::Dropped);
            facts.typed.iter().rev().filter_map(move |quote| {
                let source = Source::of(request, quote)?;
                let is_prose = facts.prose == 0 && facts.has_markup
                    || facts.prose as f64 >= MOSTLY_PROSE * quote.len() as f64;
                Some(Typed { source, range: source.trimmed(quote.range()), is_dropped, is_prose })
            })
        };
        let repeats = HashSet::from_iter(history::repeats(request));
        let is_users =
            |at: &usize| request.transcript[*at].role == Role::User && !repeats.contains(at);
        let messages = (oldest_quoted(request, fates)..host).rev().filter(is_users);
        let mut texts = Vec::from_iter(messages.flat_map(newest_first).take(MAX_TEXTS));
        let mut said_later = HashSet::default();
        texts.retain(|it| {
            !(SELF_CONTAINED..=SURELY_TYPED).contains(&it.range.len())
                || said_later.insert(it.bytes())
        });
        texts.dedup_by_key(|it| it.bytes());
        texts.truncate(texts.iter().rposition(|it| it.is_dropped).map_or(0, |oldest| oldest + 1));
        let quoted = |it: Typed<'a>| {
            // An older order is quoted after such a message, and would otherwise seem to have the last word.
            let pieces = match it.is_dropped {
                false => vec![
                    it.source
                        .part(it.source.start_of(it.range.clone(), REMINDER), it.range.clone()),
                ],
                true if it.is_whole() => it.ends(it.range.len()),
                true => it.ends(PASTED_START + PASTED_END),
            };
            (it, pieces)
        };
        Self(texts.into_iter().map(quoted).collect())
    }

    /// About the bytes that all of it takes.
    pub(super) fn size(&self) -> usize {
        self.0.iter().map(|(_, pieces)| size(pieces)).sum()
    }

    /// The newest that fit, in order. Nothing is quoted from before a text that does not fit, since
    /// that one may take it back.
    pub(super) fn choose(&self, mut left: usize) -> Vec<Piece> {
        let mut chosen = Vec::new();
        for (typed, pieces) in &self.0 {
            if !spend(&mut left, size(pieces)) {
                let bytes = left.saturating_sub(2 * MARKER_BYTES);
                chosen
                    .extend((bytes >= PASTED_END).then(|| typed.ends(bytes)).into_iter().flatten());
                break;
            }
            chosen.extend(pieces);
        }
        chosen.sort_unstable();
        chosen
    }
}

impl<'a> Typed<'a> {
    fn bytes(&self) -> &'a [u8] {
        &self.source.bytes[self.range.clone()]
    }

    /// Whether it is quoted whole, as typed text is and pasted text is not.
    fn is_whole(&self) -> bool {
        let most = if self.is_prose { MAX_TYPED } else { SURELY_TYPED };
        self.range.len() <= most || escape::characters(self.bytes()).nth(most).is_none()
    }

    /// As much of both its ends as this many bytes hold.
    fn ends(&self, bytes: usize) -> Vec<Piece> {
        let (source, whole) = (self.source, self.range.clone());
        let parts = if whole.len() <= bytes {
            [whole.clone(), 0..0]
        } else {
            let tail = bytes * PASTED_END / (PASTED_START + PASTED_END);
            let from = source.boundary(whole.end - tail);
            let word = memchr::memchr(b' ', &source.bytes[from..from + tail / 2]).unwrap_or(0);
            [source.start_of(whole.clone(), bytes - tail), from + word..whole.end]
        };
        parts
            .into_iter()
            .map(|part| source.part(part, whole.clone()))
            .filter(|it| it.len() > 0)
            .collect()
    }
}
