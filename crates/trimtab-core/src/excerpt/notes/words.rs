//! What the user said in the turns that are dropped: typed text whole, and the ends of what was pasted.

use foldhash::HashSet;
use memchr::memmem;

use crate::base::escape;
use crate::content::markup;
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
const MAX_TEXTS: usize = 4_096;

/// Each text with what is worth quoting of it, newest first.
pub(super) struct Said<'a>(Vec<(Source<'a>, Vec<Piece>)>);

impl<'a> Said<'a> {
    pub(super) fn of(request: &'a Request, fates: &[Fate]) -> Self {
        let transcript = &request.transcript;
        let is_users = |&at: &usize| transcript[transcript.lead() + at].role == Role::User;
        let texts = (0..fates.len())
            .rev()
            .filter(is_users)
            .flat_map(|at| Vec::from_iter(Source::prose(request, at)).into_iter().rev());
        let mut said_later = HashSet::default();
        let is_news = |it: &Source<'a>| {
            (it.bytes.len() > SURELY_TYPED || said_later.insert(it.bytes))
                && fates[it.item as usize] == Fate::Dropped
                && !markup::is_only_markup(it.bytes)
                && (!markup::heads_result(it.bytes) || markup::relays_user(it.bytes))
        };
        let quoted = |it: Source<'a>| {
            (it, ends(it, if is_typed(it) { it.bytes.len() } else { PASTED_START + PASTED_END }))
        };
        Self(texts.take(MAX_TEXTS).filter(is_news).map(quoted).collect())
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
