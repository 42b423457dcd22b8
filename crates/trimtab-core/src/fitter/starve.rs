//! Tells when fitting costs a model what it needs.

use super::Exchange;
use crate::model::plan::Fate;
use crate::model::transcript::Worth;
use crate::model::warning::Warning;

/// One huge result is clipped in any window. So many in a row are a sign of too small a one.
const CLIPPED_STEPS: u8 = 3;

impl Exchange<'_> {
    /// What this request suffers that its operator could prevent. Say each once.
    pub fn warnings(&self) -> Vec<Warning> {
        let (context, attempt) = (&self.context, &self.attempt);
        let (transcript, plan) = (&context.request.transcript, &attempt.choice.plan);
        let budget = f64::from(attempt.budget.effective_budget);
        let has_no_room = attempt.sent.mean > budget
            && context.prompt(&context.calibration(), &attempt.beliefs.habits).fixed_cost()
                > budget;
        let is_new = attempt.choice.is_new && context.is_trimming() && !has_no_room;
        let (lead, cut) = (transcript.lead(), if is_new { plan.cut() } else { 0 });
        let is_lost = |(at, fate): (usize, Fate)| {
            fate == Fate::Dropped && matches!(transcript[at].worth, Worth::Lasting | Worth::Needed)
        };
        let warnings = [
            (Warning::NoRoom, has_no_room),
            (Warning::LastingDropped, plan.fates(lead, lead..lead + cut).any(is_lost)),
            (Warning::OpeningCut, is_new && plan.has_cut_opening),
            (Warning::ResultsClipped, is_new && self.clipped_steps() >= CLIPPED_STEPS),
        ];
        warnings.into_iter().filter_map(|(warning, holds)| holds.then_some(warning)).collect()
    }

    pub(super) fn clipped_steps(&self) -> u8 {
        let before = self.context.earlier.as_ref().map_or(0, |(_, it)| it.clipped_steps);
        let clips = self.attempt.choice.plan.clips_unread(&self.context.request.transcript);
        if clips { before.saturating_add(1) } else { 0 }
    }
}
