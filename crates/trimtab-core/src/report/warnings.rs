//! Tells when fitting costs a model what it needs.

use super::fitted::Fitted;
use crate::types::policy::Mode;
use crate::types::warning::Warning;

/// One huge result is clipped in any window. So many in a row are a sign of too small a one.
const CLIPPED_STEPS: u8 = 3;

/// `clipped_steps` counts the conversation's latest requests in a row whose fresh results were clipped.
pub(crate) fn of(fitted: &Fitted, clipped_steps: u8) -> Vec<Warning> {
    let plan = &fitted.chosen.plan;
    let budget = f64::from(fitted.budget.effective_budget);
    let has_no_room = fitted.sent.mean > budget && fitted.estimator.fixed_cost() > budget;
    let is_new = fitted.chosen.is_new && fitted.policy.mode == Mode::Trim && !has_no_room;
    let warnings = [
        (Warning::NoRoom, has_no_room),
        (Warning::InstructionsDropped, is_new && plan.has_lost_instructions),
        (Warning::OpeningCut, is_new && plan.has_cut_opening),
        (Warning::ResultsClipped, is_new && clipped_steps >= CLIPPED_STEPS),
    ];
    warnings.into_iter().filter_map(|(warning, holds)| holds.then_some(warning)).collect()
}
