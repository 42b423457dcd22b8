//! What the user said in the turns that are dropped: typed text whole, and the ends of what was pasted.

use foldhash::HashSet;
use memchr::memmem;

use crate::base::escape;
use crate::content::source::Source;
use crate::excerpt::{MARKER_BYTES, size, spend};
use crate::types::addition::{Piece, Style};
use crate::types::plan::Fate;
use crate::types::request::Request;
use crate::types::transcript::Role;

/// A text of up to so many characters is taken for typed. So is one of up to the second number, if it
/// is paragraphs without code.
const SURELY_TYPED: usize = 1_200;
const MAX_TYPED: usize = 8_000;
/// The least mean length of the lines of such paragraphs, in bytes.
const PARAGRAPH: usize = 80;
/// What the user has to say about a pasted text stands before or after it.
const PASTED_START: usize = 360;
const PASTED_END: usize = 160;
/// A shorter text, such as "No, cancel that.", means something else each time that it is typed.
const SELF_CONTAINED: usize = 200;
/// So much of a message that is still sent shows its place among those that are quoted.
const REMINDER: usize = 60;
const MAX_TEXTS: usize = 4_096;

/// Each text with what is worth quoting of it, newest first.
pub(super) struct Said<'a>(Vec<(Source<'a>, Vec<Piece>)>);

impl<'a> Said<'a> {
    /// Of the messages before the `carrier`.
    pub(super) fn of(request: &'a Request, fates: &[Fate], carrier: usize) -> Self {
        let transcript = &request.transcript;
        let is_users = |&at: &usize| transcript[transcript.lead() + at].role == Role::User;
        let is_dropped = |it: &Source| fates[it.item as usize] == Fate::Dropped;
        let newest_first = |at| Vec::from_iter(Source::typed(request, at)).into_iter().rev();
        let mut texts = Vec::from_iter(
            (0..carrier).rev().filter(is_users).flat_map(newest_first).take(MAX_TEXTS),
        );
        let mut said_later = HashSet::default();
        texts.retain(|it| {
            !(SELF_CONTAINED..=SURELY_TYPED).contains(&it.bytes.len())
                || said_later.insert(it.bytes)
        });
        texts.dedup_by_key(|it| it.bytes);
        texts.truncate(texts.iter().rposition(is_dropped).map_or(0, |oldest| oldest + 1));
        let quoted = |it: Source<'a>| {
            let whole = it.trimmed(it.whole());
            // An older order is quoted after such a message, and would otherwise seem to have the last word.
            let pieces = match is_dropped(&it) {
                false => vec![it.part(it.start_of(whole.clone(), REMINDER), whole, Style::Passage)],
                true if is_typed(it) => ends(it, whole.len()),
                true => ends(it, PASTED_START + PASTED_END),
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
        for (source, pieces) in &self.0 {
            if !spend(&mut left, size(pieces)) {
                let bytes = left.saturating_sub(2 * MARKER_BYTES);
                chosen.extend(
                    (bytes >= PASTED_END).then(|| ends(*source, bytes)).into_iter().flatten(),
                );
                break;
            }
            chosen.extend(pieces);
        }
        chosen.sort_unstable();
        chosen
    }
}

fn is_typed(source: Source) -> bool {
    let is_within = |most: usize| {
        source.bytes.len() <= most || escape::characters(source.bytes).nth(most).is_none()
    };
    let lines = || source.lines(source.whole()).filter(|line| !line.is_empty()).count();
    is_within(SURELY_TYPED)
        || is_within(MAX_TYPED)
            && source.bytes.len() >= PARAGRAPH * lines()
            && memmem::find(source.bytes, b"```").is_none()
}

/// As much of both ends of a text as so many bytes hold.
fn ends(source: Source, bytes: usize) -> Vec<Piece> {
    let whole = source.trimmed(source.whole());
    let parts = if whole.len() <= bytes {
        [whole.clone(), 0..0]
    } else {
        let tail = bytes * PASTED_END / (PASTED_START + PASTED_END);
        let from = source.boundary(whole.end - tail);
        let word = memchr::memchr(b' ', &source.bytes[from..from + tail / 2]).unwrap_or(0);
        [source.start_of(whole.clone(), bytes - tail), from + word..whole.end]
    };
    let pieces = parts.into_iter().map(|part| source.part(part, whole.clone(), Style::Passage));
    pieces.filter(|it| it.len() > 0).collect()
}
