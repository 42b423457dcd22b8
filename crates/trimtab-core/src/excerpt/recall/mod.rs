//! Recall: the dropped passages that bear on the user's newest message, ranked by BM25.

mod rank;
mod terms;

use std::sync::Arc;

use self::rank::{Hit, Passage};
use self::terms::Query;
use super::{Block, MIN_TOKENS, Source, join_neighbours, scan};
use crate::base::escape;
use crate::estimate::Prompt;
use crate::model::addition::{Addition, Piece, Purpose, Style};
use crate::model::plan::{Fate, Plan};
use crate::model::request::Request;
use crate::model::transcript::{Role, TextKind, Transcript};

/// However large the window, a question is answered by less than this.
pub(crate) const MAX_TOKENS: f64 = 8_000.0;
/// These bound the time and the memory that a recall takes. What is older goes unread.
const MAX_READ_BYTES: usize = 4 << 20;
const MAX_PASSAGES: usize = 50_000;
const MAX_QUESTION_TEXTS: usize = 4;
const MAX_QUESTION_BYTES: usize = 2_048;
/// The best dropped passage must score this share of the best that is sent, and have this share
/// of the weight of the question's terms.
const MIN_SCORE: f32 = 0.55;
const MIN_WEIGHT: f32 = 0.27;
/// It must also score this many times the mean, or it matches only by chance.
const MIN_CONTRAST: f32 = 3.0;
/// What the marker before a piece takes.
const MARKER_BYTES: usize = 10;

/// The passages worth recalling, the best first.
pub(crate) struct Candidates {
    carrier: usize,
    pieces: Vec<Piece>,
}

impl Candidates {
    /// `None` unless the request ends with a user's message that something dropped answers about as
    /// well as anything sent. What is recalled takes room until the next cut, so it must earn that.
    pub(crate) fn find(request: &Request, plan: &Plan) -> Option<Self> {
        let carrier = question(&request.transcript).filter(|_| plan.messages.dropped > 0)?;
        if plan.recalls().any(|recall| recall.carrier as usize == carrier) {
            return None;
        }
        let typed = Source::all(request, carrier).rev().filter(|it| !scan::is_markup(it.bytes));
        let query = Query::new(typed.take(MAX_QUESTION_TEXTS).flat_map(|it| ends(it.bytes)));
        let (mut passages, hits) = read(request, plan, carrier, &query);
        let whole_weight = rank::score(&mut passages, &hits, query.len());
        let best = |is_sent| {
            passages
                .iter()
                .filter(|it| it.is_sent == is_sent)
                .max_by(|a, b| a.score.total_cmp(&b.score))
        };
        let mean = passages.iter().map(|it| it.score).sum::<f32>() / passages.len() as f32;
        let best_dropped = best(false).filter(|it| it.score > MIN_CONTRAST * mean)?;
        let beats_sent = best(true).is_none_or(|sent| best_dropped.score > MIN_SCORE * sent.score);
        (beats_sent && best_dropped.weight >= MIN_WEIGHT * whole_weight)
            .then(|| Self { carrier, pieces: rank::best_first(&passages) })
    }

    /// The best of them in their original order, in so many tokens at most.
    pub(crate) fn take(&self, prompt: &Prompt, tokens: f64) -> Option<Arc<Addition>> {
        let block = (tokens >= MIN_TOKENS).then_some(Block {
            prompt,
            purpose: Purpose::Recall,
            carrier: self.carrier,
            tokens,
        })?;
        block.fill(|mut left| {
            let fits = |piece: &&Piece| {
                left.checked_sub(piece.len() + MARKER_BYTES).map(|rest| left = rest).is_some()
            };
            let mut chosen: Vec<Piece> = self.pieces.iter().filter(fits).copied().collect();
            chosen.sort_unstable();
            let trim = |piece: Piece| {
                let source =
                    Source::all(prompt.request, piece.item as usize).nth(piece.text.into())?;
                Some(source.piece(
                    scan::trimmed(source.bytes, piece.start as usize..piece.end as usize),
                    piece.style,
                ))
            };
            join_neighbours(chosen).into_iter().filter_map(trim).collect()
        })
    }
}

/// The position in the history of the user's message that the request ends with.
fn question(transcript: &Transcript) -> Option<usize> {
    let last =
        (transcript.lead()..transcript.len()).rfind(|&at| transcript[at].role != Role::System)?;
    let item = &transcript[last];
    (item.role == Role::User && transcript.prose_of(item).next().is_some())
        .then(|| last - transcript.lead())
}

fn ends(text: &[u8]) -> [&[u8]; 2] {
    let start = escape::floor_boundary(text, MAX_QUESTION_BYTES / 2);
    let end = escape::floor_boundary(text, text.len().saturating_sub(MAX_QUESTION_BYTES / 2));
    if end > start { [&text[..start], &text[end..]] } else { [text, &[]] }
}

/// The passages before the question that may be quoted, newest message first.
fn read(
    request: &Request,
    plan: &Plan,
    question: usize,
    query: &Query,
) -> (Vec<Passage>, Vec<Hit>) {
    let (transcript, lead) = (&request.transcript, request.transcript.lead());
    let fates: Vec<Fate> = plan.fates(lead, lead..lead + question).map(|(_, fate)| fate).collect();
    let mut quoted: Vec<Piece> = plan
        .additions()
        .iter()
        .filter(|it| !it.purpose.rides_in_result())
        .flat_map(|it| it.pieces.clone())
        .collect();
    quoted.sort_unstable();
    let is_quoted = |piece: &Piece| {
        let middle = (piece.item, piece.text, piece.start.midpoint(piece.end));
        let next = quoted.get(quoted.partition_point(|it| (it.item, it.text, it.end) <= middle));
        next.is_some_and(|it| (it.item, it.text, it.start) <= middle)
    };
    // A reply can echo what a tool returned, which must never reach a user's message.
    let results = transcript.range(lead..lead + question).filter(|item| item.role == Role::Tool);
    let mut turns_with_results: Vec<Option<u32>> = results.map(|item| item.turn).collect();
    turns_with_results.dedup();
    let (mut passages, mut hits, mut left) = (Vec::new(), Vec::<Hit>::new(), MAX_READ_BYTES);
    // A match that was said again later, or is the question itself, tells nothing new.
    let mut matches: foldhash::HashSet<&[u8]> = Source::all(request, question)
        .map(|it| it.bytes)
        .filter(|it| it.len() <= MAX_QUESTION_BYTES)
        .collect();
    for (position, &fate) in fates.iter().enumerate().rev().filter(|_| query.len() > 0) {
        let (item, is_sent) = (&transcript[lead + position], fate != Fate::Dropped);
        let may_quote = match item.role {
            Role::Assistant => is_sent || turns_with_results.binary_search(&item.turn).is_err(),
            role => role == Role::User,
        };
        for source in Source::all(request, position)
            .rev()
            .filter(|it| may_quote && it.kind == TextKind::Prose)
        {
            let text = &source.bytes[..escape::floor_boundary(source.bytes, left)];
            left -= text.len();
            let first = passages.len();
            let prior = rank::prior(item.role, text.len());
            for range in scan::passages(text).take(MAX_PASSAGES - first) {
                let (passage, own) = (passages.len() as u32, hits.len());
                let terms = query.find(&text[range.clone()], |term| {
                    match hits[own..].iter_mut().find(|hit| usize::from(hit.term) == term) {
                        Some(hit) => hit.times = hit.times.saturating_add(1),
                        None => hits.push(Hit { passage, term: term as u8, times: 1 }),
                    }
                });
                let is_repeated = hits.len() > own && !matches.insert(&text[range.clone()]);
                let piece = source.piece(range, Style::Passage);
                passages.push(Passage {
                    piece,
                    prior,
                    is_sent: is_sent || is_repeated || is_quoted(&piece),
                    terms,
                    score: 0.0,
                    weight: 0.0,
                });
            }
        }
    }
    (passages, hits)
}
