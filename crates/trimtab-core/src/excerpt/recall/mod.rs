//! Recall: the passages that are cut and bear on the user's newest message, ranked by BM25.

mod earlier;
mod exchanges;
mod index;
mod passages;
mod rank;
mod terms;

use std::ops::Range;
use std::sync::Arc;

use self::earlier::Earlier;
use self::exchanges::Exchanges;
use self::rank::{Passage, Visibility};
use self::terms::Query;
use super::{Block, MIN_TOKENS, is_served, size, spend};
use crate::estimate::Estimator;
use crate::history::{self, source::Source};
use crate::types::addition::{Addition, Piece, Purpose, Style};
use crate::types::plan::{Fate, Plan};
use crate::types::position::Quote;
use crate::types::request::Request;
use crate::types::transcript::{Role, Transcript};

/// However large the window, a question is answered by less than this.
pub(crate) const MAX_TOKENS: f64 = 8_000.0;
/// Recalled tokens are never in the cache, so more than this would cost what a cap saves.
pub(crate) const MAX_TOKENS_UNDER_CAP: f64 = 1_000.0;
const MAX_QUESTION_TEXTS: usize = 4;
const MAX_QUESTION_BYTES: usize = 2_048;
/// Beside a pasted text, the question is taken to be within so many bytes and lines of one of its ends.
const BESIDE_PASTE: usize = 400;
const OUTER_LINES: usize = 3;
/// The best match must score this share of the best that is sent, and have this share of the weight
/// of the question's terms.
const MIN_SCORE: f32 = 0.55;
const MIN_WEIGHT: f32 = 0.27;
/// It must also score this many times the mean, or it matches only by chance.
const MIN_CONTRAST: f32 = 3.0;
/// No recall has room for more matches than this.
const MAX_MATCHES: usize = 256;
/// A whole reply may take so many bytes, or half of the room.
const SHORT_REPLY: usize = 1_800;

/// The passages worth recalling.
pub(crate) struct Matches {
    purpose: Purpose,
    host: usize,
    passages: Vec<Quote>,
    /// The best first.
    groups: Vec<Group>,
}

/// Indexes of passages that are quoted together or not at all.
struct Group {
    passages: Vec<usize>,
    /// A reply is quoted only if it is as short as a draft or a list, or would not crowd out the other matches.
    is_reply: bool,
}

impl Group {
    fn of(passages: Vec<usize>) -> Self {
        Self { passages, is_reply: false }
    }
}

impl Matches {
    /// `None` unless the request ends with a user's message that something cut answers about as
    /// well as anything sent. What is recalled takes room until the next cut, so it must earn that.
    pub(crate) fn find(request: &Request, plan: &Plan) -> Option<Self> {
        let may_have_any =
            plan.messages.dropped + plan.messages.clipped > 0 && !plan.has_nothing_to_recall;
        let host = question(&request.transcript)
            .filter(|&at| may_have_any && !is_served(request, plan, at))?;
        let earlier = Some(Earlier::new(request, plan, host)).filter(Earlier::has_news)?;
        let query = Some(query(request, host, ends)).filter(|it| it.len() > 0)?;
        let (mut passages, hits) = earlier.search(&query);
        let whole_weight = rank::score(&mut passages, &hits, query.len());
        let exchanges = Exchanges::of(&passages);
        let leads = exchanges.leads();
        let best = &passages[*leads.first()?];
        let best_sent = passages
            .iter()
            .filter(|it| it.visibility != Visibility::Lost)
            .map(|it| it.score)
            .fold(0.0, f32::max);
        let mean = passages.iter().map(|it| it.score).sum::<f32>() / passages.len() as f32;
        if best.score <= (MIN_CONTRAST * mean).max(MIN_SCORE * best_sent)
            || best.weight < MIN_WEIGHT * whole_weight
        {
            return None;
        }
        // The best match brings its exchange, and the user's words bring what may correct them.
        let reply = Group { passages: exchanges.reply(leads[0]), is_reply: true };
        let group = |at: usize| {
            let is_lead = passages[at].is_users && leads.contains(&at);
            Group::of(if is_lead { exchanges.around(at) } else { vec![at] })
        };
        let groups = [Group::of(exchanges.around(leads[0])), reply]
            .into_iter()
            .chain(exchanges.sequel(leads[0]).map(|at| Group::of(vec![at])))
            .chain(rank::best_first(&passages, MAX_MATCHES).into_iter().map(group))
            .map(|it| Group { passages: exchanges.with_retractions(it.passages), ..it });
        Some(Self::new(Purpose::Recall, host, &passages, groups.collect()))
    }

    fn new(purpose: Purpose, host: usize, passages: &[Passage], groups: Vec<Group>) -> Self {
        Self {
            purpose,
            host,
            passages: passages.iter().map(|it| it.indexed.quote).collect(),
            groups,
        }
    }

    /// If the user's newest message is itself clipped, what is lost of it. The passages that bear on
    /// its own question come first, and then others from all over it.
    pub(crate) fn within_newest(request: &Request, plan: &Plan) -> Option<Self> {
        let host = request.transcript.newest_user().filter(|&at| !is_served(request, plan, at))?;
        let fate = Some(plan.fate(request.transcript.lead(), host))
            .filter(|it| matches!(it, Fate::Clipped(_)))?;
        let query = query(request, host, outer_lines);
        let (mut passages, hits) = Earlier::within(request, host, fate).search(&query);
        rank::score(&mut passages, &hits, query.len());
        // The question matches itself best.
        passages
            .iter_mut()
            .filter(|it| it.visibility != Visibility::Lost)
            .for_each(|it| it.score = 0.0);
        let mut spread: Vec<usize> =
            (0..passages.len()).filter(|&at| passages[at].visibility == Visibility::Lost).collect();
        spread.sort_unstable_by_key(|at| at.reverse_bits());
        let mut singles = rank::best_first(&passages, usize::MAX);
        singles
            .retain(|&at| passages[at].score > 0.0 || passages[at.saturating_sub(1)].score > 0.0);
        let groups = singles.into_iter().chain(spread).map(|at| Group::of(vec![at])).collect();
        Some(Self::new(Purpose::Middle, host, &passages, groups))
    }

    /// The best of them in their original order, in so many tokens at most.
    pub(crate) fn take(&self, estimator: &Estimator, tokens: f64) -> Option<Arc<Addition>> {
        let block = Block { estimator, purpose: self.purpose, host: self.host, tokens };
        (tokens >= MIN_TOKENS).then(|| block.fill(|bytes| self.choose(estimator.request, bytes)))?
    }

    fn choose(&self, request: &Request, bytes: usize) -> Vec<Piece> {
        let (mut is_taken, mut chosen) = (vec![false; self.passages.len()], Vec::new());
        let mut left = bytes;
        let piece = |at: usize| Piece::new(self.passages[at], Style::Passage);
        for Group { passages: group, is_reply } in &self.groups {
            let most = if *is_reply { SHORT_REPLY.max(bytes / 2) } else { bytes };
            let new = group.iter().filter(|&&at| !is_taken[at]);
            let cost = new.map(|&at| size(&[piece(at)])).sum();
            if cost <= most && spend(&mut left, cost) {
                for &at in group {
                    chosen
                        .extend((!std::mem::replace(&mut is_taken[at], true)).then_some(piece(at)));
                }
            }
        }
        chosen.sort_unstable();
        let runs = chosen
            .chunk_by(|a, b| Quote { start: a.quote.end, end: b.quote.end, ..a.quote } == b.quote);
        let quote = |run: &[Piece]| {
            let (first, last) = (run[0].quote, run[run.len() - 1].quote);
            let source = Source::of(request, &first)?;
            Some(source.part(first.range().start..last.range().end, source.whole()))
                .filter(|it| it.len() > 0)
        };
        let mut pieces: Vec<Piece> = runs.filter_map(quote).collect();
        // Messages that are left out are a gap too, or the last that is quoted would seem the last word.
        let index = |piece: &Piece| request.transcript.index(piece.quote.item);
        for at in 0..pieces.len() {
            let next =
                pieces.get(at + 1).map_or((self.host, false), |it| (index(it), it.gaps.before));
            pieces[at].gaps.after |= next.0 > index(&pieces[at]) + 1 && !next.1;
        }
        pieces
    }
}

/// Whether any question could recall something under a new plan.
pub(crate) fn is_possible(request: &Request, plan: &Plan) -> bool {
    Earlier::new(request, plan, request.transcript.len()).has_news()
}

/// The index of the user's message that the request ends with.
fn question(transcript: &Transcript) -> Option<usize> {
    let last =
        (transcript.lead()..transcript.len()).rfind(|&at| transcript[at].role != Role::System)?;
    let item = &transcript[last];
    (item.role == Role::User && transcript.prose_of(item).next().is_some()).then_some(last)
}

/// `asking` picks the parts of a text that the question may be in.
fn query<'a>(request: &'a Request, index: usize, asking: fn(Source<'a>) -> Vec<&'a [u8]>) -> Query {
    let typed =
        history::facts(request, index).typed.iter().filter_map(|it| Source::of(request, it));
    Query::new(index::key(request), typed.rev().take(MAX_QUESTION_TEXTS).flat_map(asking))
}

fn ends(source: Source<'_>) -> Vec<&[u8]> {
    let (text, half) = (source.bytes, MAX_QUESTION_BYTES / 2);
    let (start, end) = (source.boundary(half), source.boundary(text.len().saturating_sub(half)));
    if end > start { vec![&text[..start], &text[end..]] } else { vec![text] }
}

/// The lines at its ends that ask something, with its last line. If none does, the short lines there.
fn outer_lines(source: Source<'_>) -> Vec<&[u8]> {
    let whole = source.trimmed(source.whole());
    let head = source.start_of(whole.clone(), BESIDE_PASTE);
    let tail = source.end_of(whole, BESIDE_PASTE);
    let words = |range: &Range<usize>| {
        let is_words = |line: &Range<usize>| {
            !matches!(source[line], [] | [b'<', .., b'>']) || source[line].contains(&b' ')
        };
        Vec::from_iter(source.lines(range.clone()).filter(is_words))
    };
    let first = words(&head).into_iter().take(OUTER_LINES).map(|it| (it.end < head.end, it));
    let last =
        words(&tail).into_iter().rev().take(OUTER_LINES).map(|it| (it.start > tail.start, it));
    let lines =
        Vec::from_iter(last.chain(first).map(|(is_short, line)| (is_short, &source.bytes[line])));
    // Of a long line, only the sentence that asks is the user's.
    let asking = lines.iter().filter_map(|&(is_short, line)| {
        let end = memchr::memrchr(b'?', line)?;
        let start = memchr::memmem::rfind(&line[..end], b". ").filter(|_| !is_short);
        Some(&line[start.unwrap_or(0)..end])
    });
    let short = || lines.iter().filter(|it| it.0).map(|it| it.1);
    match Vec::from_iter(asking) {
        asking if !asking.is_empty() => asking.into_iter().chain(short().take(1)).collect(),
        _ if short().next().is_some() => short().collect(),
        _ => lines.iter().map(|it| it.1).collect(),
    }
}
