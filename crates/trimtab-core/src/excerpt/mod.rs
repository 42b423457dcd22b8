//! Chooses word-for-word excerpts of what is cut: notes at a cut, and recall for a question.
//!
//! Clients resend the whole history, so all that was cut is still in every request.

mod lines;
pub(crate) mod notes;
pub(crate) mod recall;
pub(crate) mod repeat;

use std::sync::Arc;

use crate::base::hash::{self, join};
use crate::base::rates::Vector;
use crate::base::text;
use crate::edit::add;
use crate::estimate::Estimator;
use crate::types::addition::{Addition, Piece, Purpose};
use crate::types::plan::Plan;
use crate::types::position::{Position, Quote};
use crate::types::request::Request;

/// In fewer tokens, the markers would be most of a block.
pub(crate) const MIN_TOKENS: f64 = 96.0;
/// A choice is made in bytes, so it is measured and made again up to this many times.
const MAX_ATTEMPTS: usize = 4;
const USUAL_BYTES_PER_TOKEN: f64 = 3.6;
/// A block that fills this share of its room is not worth another attempt.
const FULL_ENOUGH: f64 = 0.92;

/// About what the label and the marks around a piece take, in bytes.
const MARKER_BYTES: usize = 12;

/// Where a block goes, and how large it may be.
struct Block<'a> {
    estimator: &'a Estimator<'a>,
    purpose: Purpose,
    /// The index of the item that it is inserted in.
    host: usize,
    tokens: f64,
}

impl Block<'_> {
    /// `choose` gives the best pieces that this many bytes can hold.
    fn fill(&self, choose: impl Fn(usize) -> Vec<Piece>) -> Option<Arc<Addition>> {
        let (mut bytes, mut best) = (self.tokens * USUAL_BYTES_PER_TOKEN, None::<Addition>);
        for _ in 0..MAX_ATTEMPTS {
            let pieces = choose(bytes as usize);
            if pieces.is_empty() || best.as_ref().is_some_and(|best| best.pieces == pieces) {
                break;
            }
            let addition = self.of(pieces);
            let used = f64::from(addition.tokens) / self.tokens;
            if used <= 1.0 {
                best = Some(addition);
            }
            if (FULL_ENOUGH..=1.0).contains(&used) {
                break;
            }
            bytes *= (0.96 / used).min(3.0);
        }
        best.map(Arc::new)
    }

    /// The tokens that these pieces add to a block.
    fn cost(&self, pieces: &[Piece]) -> f64 {
        let part = add::render_part(self.estimator.request, self.purpose, pieces);
        self.estimator.calibration.cost_of(&text::counts_of(&part))
    }

    fn of(&self, mut pieces: Vec<Piece>) -> Addition {
        let Estimator { request, calibration, .. } = self.estimator;
        let block = add::render(request, self.purpose, &pieces);
        let (counts, transcript) = (text::counts_of(&block), &request.transcript);
        pieces.shrink_to_fit();
        Addition {
            purpose: self.purpose,
            host: transcript.position(self.host),
            identity: transcript.identity(self.host + 1),
            pieces,
            digest: digest(self.estimator, transcript.position(self.host), &block),
            counts: Vector::from(&counts).into(),
            tokens: calibration.cost_of(&counts).ceil() as u32,
        }
    }
}

/// The same block, in a request that lacks this many of the first items. `None` unless it reads the same there.
pub(crate) fn slid(estimator: &Estimator, old: &Addition, by: usize) -> Option<Arc<Addition>> {
    let (request, purpose) = (estimator.request, old.purpose);
    let slide = |it: &Piece| {
        Some(Piece { quote: Quote { item: it.quote.item.slid(by)?, ..it.quote }, ..*it })
    };
    let pieces: Vec<Piece> = old.pieces.iter().map(slide).collect::<Option<_>>()?;
    let host = Some(request.transcript.index(old.host.slid(by)?))
        .filter(|&at| at < request.transcript.len())?;
    let is_same =
        digest(estimator, old.host, &add::render(request, purpose, &pieces)) == old.digest;
    is_same.then(|| Arc::new(Block { estimator, purpose, host, tokens: f64::INFINITY }.of(pieces)))
}

fn digest(estimator: &Estimator, host: Position, block: &[u8]) -> u64 {
    join(estimator.scope ^ host.bits(), hash::name(block))
}

/// About the bytes that these pieces take in a block.
fn size(pieces: &[Piece]) -> usize {
    pieces.iter().map(|it| it.len() + MARKER_BYTES).sum()
}

/// Takes `bytes` from what is `left`, if there are that many.
fn spend(left: &mut usize, bytes: usize) -> bool {
    left.checked_sub(bytes).map(|rest| *left = rest).is_some()
}

/// Whether the plan already recalls something in this item.
fn is_served(request: &Request, plan: &Plan, host: usize) -> bool {
    plan.recalls().any(|recall| request.transcript.index(recall.host) == host)
}
