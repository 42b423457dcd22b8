//! Tells when fitting costs a model what it needs.

use super::fitted::Fitted;
use crate::types::policy::Mode;
use crate::types::warning::Warning;

/// One huge result is clipped in any window. So many in a row are a sign of too small a one.
const CLIPPED_STEPS: u8 = 3;

/// `clipped_steps` counts the conversation's latest requests in a row whose fresh results were clipped.
pub(crate) fn of(fitted: &Fitted, clipped_steps: u8) -> Vec<Warning> {
    let plan = &fitted.chosen.plan;
    let is_new = fitted.chosen.is_new && fitted.policy.mode == Mode::Trim;
    if (is_new || fitted.sent.tokens() > fitted.budget.effective_budget)
        && let Some(cause) = Warning::of_room(
            fitted.estimator.fixed_cost(plan.folding()) as u32,
            fitted.estimator.request.allowance(),
            fitted.budget,
        )
    {
        // The other warnings would only be its effects.
        return vec![cause];
    }
    let warnings = [
        (Warning::InstructionsDropped, is_new && plan.has_lost_instructions),
        (Warning::OpeningCut, is_new && plan.has_cut_opening),
        (Warning::ResultsClipped, is_new && clipped_steps >= CLIPPED_STEPS),
    ];
    warnings.into_iter().filter_map(|(warning, holds)| holds.then_some(warning)).collect()
}
