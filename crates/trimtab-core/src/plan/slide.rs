//! Carries a plan over to a request whose client has left out its oldest messages.

use std::sync::Arc;

use super::planner::Planner;
use crate::excerpt;
use crate::types::plan::{Fate, Plan, UNCUT};
use crate::types::position::Position;

/// The plan that sends the same as `old` did, now that the first `by` items are gone. `old` must have
/// dropped those. `None` if its notes quote any of them.
pub(crate) fn slid(planner: &Planner, old: &Plan, by: usize) -> Option<Arc<Plan>> {
    let (estimator, transcript) = (&planner.estimator, &planner.estimator.request.transcript);
    if old.stripped_before() > Position::START {
        return None;
    }
    let lead = transcript.lead();
    let history = old.fates(lead, lead + by..transcript.len() + by).map(|(_, fate)| fate);
    let fates = Vec::from_iter(std::iter::repeat_n(Fate::Kept, lead).chain(history));
    let media_from = transcript.index(old.media_from().slid(by).unwrap_or_default());
    let mut plan = Plan::new(transcript, &fates, false, media_from, old.shared_folding());
    let notes: Vec<_> =
        old.notes().map(|it| excerpt::slid(estimator, it, by)).collect::<Option<_>>()?;
    plan.set_additions(
        notes.into_iter().chain(old.recalls().filter_map(|it| excerpt::slid(estimator, it, by))),
    );

    let dropped = (0..fates.len()).filter(|&at| fates[at] == Fate::Dropped);
    (plan.tokens, plan.revision) = (old.tokens, old.revision);
    plan.owes_instructions = old.owes_instructions;
    plan.tokens.dropped = dropped.map(|at| estimator.item_cost(at, Fate::Kept)).sum::<f64>() as u32;
    let for_old_budget = Planner { budget: old.budget, ..*planner };
    Some(for_old_budget.finish(&planner.under(&UNCUT), &estimator.whole(&UNCUT), plan).plan)
}
