//! Finds what a request would be with no new cut: whole, or under a plan that was made earlier.

use std::sync::Arc;

use super::planner::{Candidate, Planner, Risk};
use crate::base::hash::join;
use crate::estimate::{Basis, Estimate};
use crate::types::plan::{Plan, UNCUT};
use crate::types::position::Position;

/// A plan is given up once the budget is this many times the one it was made for.
const OUTGROWN: f64 = 1.25;

/// It need not fit.
pub(super) fn candidate(planner: &Planner, last: Option<&Arc<Plan>>) -> Candidate {
    let candidate = planner.under(last.filter(|plan| may_reuse(planner, plan)).unwrap_or(&UNCUT));
    let limits_media = planner.max_size.is_some() || planner.max_media.is_some();
    if candidate.plan.media_from() > Position::START && limits_media {
        return candidate;
    }
    if candidate.plan.is_cut() {
        return whole_again(planner, candidate.original).unwrap_or(candidate);
    }
    if planner.fits(candidate.original) {
        return candidate;
    }
    if planner.risk == Risk::Margin {
        let original = planner.without_doubts(&candidate);
        let basis = Basis { estimate: original, ..candidate.basis.clone() };
        let hoped = Candidate { original, basis, ..candidate.clone() };
        if planner.fits_as_it_is(&hoped) {
            return hoped;
        }
    }
    stored_plan(planner).map_or(candidate, |plan| planner.under(&plan))
}

/// The whole request, if by `estimate` it fits again and no measurement of it says otherwise.
fn whole_again(planner: &Planner, estimate: Estimate) -> Option<Candidate> {
    let mut whole = planner.fits(estimate).then(|| planner.under(&UNCUT))?;
    if whole.basis.anchor.is_some() && whole.original.mean > f64::from(planner.budget) {
        return None;
    }
    if estimate.variance < whole.original.variance {
        (whole.basis.estimate, whole.original) = (estimate, estimate);
    }
    planner.fits(whole.original).then_some(whole)
}

/// The plan with the latest cut among those that were made for a prefix of this request.
fn stored_plan(planner: &Planner) -> Option<Arc<Plan>> {
    let transcript = &planner.estimator.request.transcript;
    let lengths = (transcript.lead() + 1..=transcript.len()).rev();
    lengths.take_while(|_| !planner.is_summary).find_map(|length| {
        let key = join(planner.estimator.scope, transcript.identity(length));
        (planner.stored_plans)(key).filter(|plan| may_reuse(planner, plan))
    })
}

fn may_reuse(planner: &Planner, plan: &Plan) -> bool {
    f64::from(planner.budget) <= OUTGROWN * f64::from(plan.budget)
        && (planner.policy.notes > 0.0 || plan.notes().next().is_none())
        && (planner.policy.recall > 0.0 || plan.recalls().next().is_none())
        && planner.applies(plan)
}
