//! Finds room for what is recalled. It stays with its message until the next cut, so that each
//! request still extends the last.

use std::sync::Arc;

use super::choose::{Choice, Chooser};
use crate::estimate::Basis;
use crate::excerpt::recall::{self, Candidates};
use crate::excerpt::{MIN_TOKENS, repeat};
use crate::model::addition::Addition;
use crate::model::policy::Mode;

/// Taking out old recalls serves as a cut if it frees this share of what a cut would.
const ENOUGH: f64 = 0.4;
/// A recall makes do with this share of what it wants, rather than move the cut.
const SQUEEZE: f64 = 0.35;
/// What is recalled has a margin of its own, as a share of it.
const MARGIN: f64 = 0.12;

/// The share of the room that an earlier result may take when it is brought back.
const REPEAT: f64 = 0.25;

impl Chooser<'_> {
    pub(super) fn with_recall(&self, mut choice: Choice) -> Choice {
        let Some(most) = self.most_recalled().filter(|_| choice.plan.is_cut()) else {
            return choice;
        };
        let repeat = |choice: &Choice, tokens| repeat::take(&self.prompt, &choice.plan, tokens);
        if let Some(wanted) = repeat(&choice, REPEAT * self.room()) {
            if !choice.is_new && self.free(&choice) < f64::from(wanted.tokens) {
                choice = self.cut_further(choice);
            }
            if let Some(repeat) = repeat(&choice, self.free(&choice).min(REPEAT * self.room())) {
                choice = self.adding(choice, repeat);
            }
        }
        let find = |choice: &Choice| Candidates::find(self.prompt.request, &choice.plan);
        let Some(mut candidates) = find(&choice) else { return choice };
        let Some(wanted) = candidates.take(&self.prompt, most) else { return choice };
        if self.free(&choice) >= f64::from(wanted.tokens) {
            return self.adding(choice, wanted);
        }
        if !choice.is_new && self.free(&choice) < SQUEEZE * f64::from(wanted.tokens) {
            choice = self.make_room(choice);
            candidates = find(&choice).unwrap_or(candidates);
        }
        match candidates.take(&self.prompt, most.min(self.free(&choice))) {
            Some(recall) => self.adding(choice, recall),
            None => choice,
        }
    }

    /// Old recalls go first: they stand late in the prompt, so most of it stays cached.
    pub(super) fn make_room(&self, choice: Choice) -> Choice {
        let recalled: u32 = choice.plan.recalls().map(|recall| recall.tokens).sum();
        let enough = ENOUGH * (1.0 - self.policy.trim_to) * self.room();
        if recalled > 0 && self.free(&choice) + f64::from(recalled) >= enough {
            let revised = self.revised(&choice);
            if self.fits(revised.basis.estimate) {
                return revised;
            }
        }
        self.cut_further(choice)
    }

    /// The tokens that one recall may take, if there are to be any.
    pub(super) fn most_recalled(&self) -> Option<f64> {
        let of = |room: f64| {
            Some((self.policy.recall * room).min(recall::MAX_TOKENS)).filter(|&it| it >= MIN_TOKENS)
        };
        let is_wanted = self.policy.mode == Mode::Trim && !self.is_summary;
        // The budget is at hand, and the room is no larger.
        of(self.budget.into()).filter(|_| is_wanted).and_then(|_| of(self.room()))
    }

    fn room(&self) -> f64 {
        f64::from(self.budget) - self.prompt.fixed_cost()
    }

    fn free(&self, choice: &Choice) -> f64 {
        (f64::from(self.budget) - choice.basis.estimate.upper(self.policy.margin)) / (1.0 + MARGIN)
    }

    fn adding(&self, choice: Choice, recall: Arc<Addition>) -> Choice {
        let estimate =
            choice.basis.estimate + self.prompt.calibration.estimate(&recall.counts.clone().into());
        if !self.fits(estimate) {
            return choice;
        }
        let mut plan = (*choice.plan).clone();
        plan.set_additions(choice.plan.additions().iter().cloned().chain([recall]));
        let basis = Basis { estimate, ..self.prompt.estimate(&plan, &self.memory.anchors) };
        Choice { plan: Arc::new(plan), basis, ..choice }
    }
}
