//! Divides the room between the history with its notes, and what is recalled.
//!
//! A recall stays with its message until the next cut, so that each request still extends the last.

use std::sync::Arc;

use super::planner::{Candidate, Planner};
use super::{cut, fold};
use crate::estimate::Basis;
use crate::excerpt::recall::Matches;
use crate::excerpt::repeat;
use crate::types::addition::Addition;
use crate::types::plan::UNCUT;

/// Taking out old recalls serves as a cut if it frees this share of what a cut would.
const ENOUGH: f64 = 0.4;
/// A recall makes do with this share of what it wants, rather than move the cut.
const SQUEEZE: f64 = 0.35;
/// What is recalled has a margin of its own, as a share of it.
const MARGIN: f64 = 0.12;
/// The share of the room that an earlier result may take when it is brought back.
const REPEAT: f64 = 0.25;
/// The share of what is free that goes to passages of a newest message that had to be clipped.
const MIDDLE: f64 = 0.95;
/// A tentative plan is made anew if it turns out to send less than this share of what it could.
const SPARSE: f64 = 0.7;

/// What the end of a request would like to have brought back.
#[derive(Default)]
struct PendingRecall {
    /// An earlier result, for one that says only that nothing has changed.
    repeat: Option<Arc<Addition>>,
    /// Passages that bear on the user's newest message, and the best of them if room were no object.
    recall: Option<(Matches, Arc<Addition>)>,
}

/// Cuts `reused` further if it must, and then adds what there is room to recall.
pub(super) fn divide(planner: &Planner, reused: Candidate) -> Candidate {
    let misses_tool =
        reused.plan.folding().is_some_and(|it| fold::is_missed(planner.estimator.request, it));
    let fitting = match planner.fits(reused.basis.estimate) {
        _ if reused.plan.owes_instructions => restore_instructions(planner, reused),
        _ if misses_tool => cut::further(planner, reused),
        true => reconsider(planner, reused),
        false => make_room(planner, reused),
    };
    if fitting.is_new
        && planner.most_recalled(&fitting.plan).is_some()
        && let Some(middle) = Matches::within_newest(planner.estimator.request, &fitting.plan)
    {
        let passages = middle.take(&planner.estimator, MIDDLE * free(planner, &fitting));
        return adding(planner, fitting, passages);
    }
    let pending = PendingRecall::of(planner, &fitting);
    let is_short_of = |share: f64, wanted: &Addition| {
        !fitting.is_new && free(planner, &fitting) < share * f64::from(wanted.tokens)
    };
    let roomier = match (&pending.repeat, &pending.recall) {
        (Some(repeat), _) if is_short_of(1.0, repeat) => cut::further(planner, fitting),
        (_, Some((_, recall))) if is_short_of(SQUEEZE, recall) => make_room(planner, fitting),
        _ => return pending.apply(planner, fitting),
    };
    // More has been cut, so more may be worth recalling.
    let PendingRecall { repeat, recall } = PendingRecall::of(planner, &roomier);
    PendingRecall { repeat, recall: recall.or(pending.recall) }.apply(planner, roomier)
}

/// Starts over, so that an instruction which had to make way is back as soon as it fits.
fn restore_instructions(planner: &Planner, reused: Candidate) -> Candidate {
    let fresh = cut::further(planner, planner.under(&UNCUT));
    let is_no_better = fresh.plan.owes_instructions && planner.fits(reused.basis.estimate);
    if is_no_better { reused } else { fresh }
}

/// Starts over if a measurement shows that a tentative plan leaves most of the budget unused.
fn reconsider(planner: &Planner, reused: Candidate) -> Candidate {
    let used = reused.basis.estimate.mean;
    let is_sparse =
        used < SPARSE * planner.share_kept(planner.room(&reused.plan)) * f64::from(planner.budget);
    if !(reused.plan.is_tentative && is_sparse && reused.basis.anchor.is_some()) {
        return reused;
    }
    let fresh = cut::further(planner, planner.under(&UNCUT));
    let is_better = SPARSE * fresh.basis.estimate.mean > used && planner.fits(fresh.basis.estimate);
    if is_better { fresh } else { reused }
}

/// Old recalls go first: they stand late in the prompt, so most of it stays cached.
fn make_room(planner: &Planner, candidate: Candidate) -> Candidate {
    let recalled = candidate.plan.recalled_tokens();
    let room = planner.room(&candidate.plan);
    let enough = ENOUGH * (1.0 - planner.share_kept(room)) * room;
    if recalled > 0 && free(planner, &candidate) + f64::from(recalled) >= enough {
        let lighter = planner.without_recalls(&candidate);
        if planner.fits(lighter.basis.estimate) {
            return lighter;
        }
    }
    cut::further(planner, candidate)
}

/// The tokens that may still be recalled.
fn free(planner: &Planner, candidate: &Candidate) -> f64 {
    let used = candidate.basis.estimate.upper(planner.policy.margin);
    (f64::from(planner.budget) - used) / (1.0 + MARGIN)
}

impl PendingRecall {
    fn of(planner: &Planner, Candidate { plan, .. }: &Candidate) -> Self {
        let Some(most) = planner.most_recalled(plan).filter(|_| plan.is_cut()) else {
            return Self::default();
        };
        let (estimator, matches) =
            (&planner.estimator, Matches::find(planner.estimator.request, plan));
        Self {
            repeat: repeat::take(estimator, plan, REPEAT * planner.room(plan)),
            recall: matches
                .and_then(|matches| matches.take(estimator, most).map(|best| (matches, best))),
        }
    }

    /// Adds each of them, or as much of it as there is room for.
    fn apply(self, planner: &Planner, mut candidate: Candidate) -> Candidate {
        let estimator = &planner.estimator;
        if let Some(best) = self.repeat {
            let repeat = best_within(free(planner, &candidate), best, |tokens| {
                repeat::take(estimator, &candidate.plan, tokens)
            });
            candidate = adding(planner, candidate, repeat);
        }
        let Some((matches, best)) = self.recall else { return candidate };
        let recall =
            best_within(free(planner, &candidate), best, |tokens| matches.take(estimator, tokens));
        adding(planner, candidate, recall)
    }
}

fn best_within(
    tokens: f64,
    best: Arc<Addition>,
    smaller: impl FnOnce(f64) -> Option<Arc<Addition>>,
) -> Option<Arc<Addition>> {
    if tokens >= f64::from(best.tokens) { Some(best) } else { smaller(tokens) }
}

fn adding(planner: &Planner, candidate: Candidate, recall: Option<Arc<Addition>>) -> Candidate {
    let Some(recall) = recall else { return candidate };
    let added = planner.estimator.calibration.estimate(&recall.counts.clone().into());
    let estimate = candidate.basis.estimate + added;
    if !planner.fits(estimate) {
        return candidate;
    }
    let mut plan = (*candidate.plan).clone();
    plan.set_additions(candidate.plan.additions().iter().cloned().chain([recall]));
    let basis = Basis { estimate, ..planner.estimator.estimate(&plan) };
    Candidate { plan: Arc::new(plan), basis, ..candidate }
}
