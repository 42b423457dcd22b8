//! Recall: the dropped passages that bear on the user's newest message, ranked by BM25.

mod earlier;
mod rank;
mod starts;
mod terms;

use std::sync::Arc;

use self::earlier::Earlier;
use self::terms::Query;
use super::{Block, MIN_TOKENS, Source, join_neighbours, scan};
use crate::base::escape;
use crate::estimate::Estimator;
use crate::types::addition::{Addition, Piece, Purpose};
use crate::types::plan::Plan;
use crate::types::request::Request;
use crate::types::transcript::{Role, Transcript};

/// However large the window, a question is answered by less than this.
pub(crate) const MAX_TOKENS: f64 = 8_000.0;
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
pub(crate) struct Matches {
    carrier: usize,
    pieces: Vec<Piece>,
}

impl Matches {
    /// `None` unless the request ends with a user's message that something dropped answers about as
    /// well as anything sent. What is recalled takes room until the next cut, so it must earn that.
    pub(crate) fn find(request: &Request, plan: &Plan) -> Option<Self> {
        let may_have_any = plan.messages.dropped > 0 && !plan.has_nothing_to_recall;
        let carrier = question(&request.transcript).filter(|_| may_have_any)?;
        if plan.recalls().any(|recall| recall.carrier as usize == carrier) {
            return None;
        }
        let earlier = Earlier::new(request, plan, carrier);
        if !earlier.has_news() {
            return None;
        }
        let typed = Source::all(request, carrier).rev().filter(|it| !scan::is_markup(it.bytes));
        let mut query = Query::new(typed.take(MAX_QUESTION_TEXTS).flat_map(|it| ends(it.bytes)));
        let (mut passages, hits) = earlier.read(&mut query);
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
    pub(crate) fn take(&self, estimator: &Estimator, tokens: f64) -> Option<Arc<Addition>> {
        let block = (tokens >= MIN_TOKENS).then_some(Block {
            estimator,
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
                    Source::all(estimator.request, piece.item as usize).nth(piece.text.into())?;
                Some(source.piece(
                    scan::trimmed(source.bytes, piece.start as usize..piece.end as usize),
                    piece.style,
                ))
            };
            join_neighbours(chosen).into_iter().filter_map(trim).collect()
        })
    }
}

/// Whether any question could recall something under a new plan.
pub(crate) fn is_possible(request: &Request, plan: &Plan) -> bool {
    Earlier::new(request, plan, request.transcript.len() - request.transcript.lead()).has_news()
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
