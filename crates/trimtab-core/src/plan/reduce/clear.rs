//! The second rung: old results give way to a marker, and their calls stay.

use super::Ladder;
use super::turns::{Hold, Step};
use crate::types::plan::Fate;
use crate::types::transcript::Role;

const MAX_SPARED_RESULTS: f64 = 40_000.0;
const MAX_WORTH_CLEARING: f64 = 20_000.0;
/// Steps without their results take this share of the room at most, or a long run would be all stubs.
const SPENT: f64 = 0.15;

impl Ladder<'_> {
    pub(super) fn clear(&mut self, steps: &[Step]) {
        let user_turns = self.entries.iter().filter(|entry| entry.role == Role::User).count();
        if user_turns.max(1) < self.policy.clear_after_turns as usize {
            return;
        }
        let (room, mut candidates) = (self.limits.room, self.clearable(steps));
        let freed: f64 = candidates.iter().map(|&(at, left)| self.entries[at].cost - left).sum();
        if freed < MAX_WORTH_CLEARING.min(room / 10.0) {
            return;
        }
        // The next rung drops what is spent beyond its share, so that much need not be cleared.
        let mut spent = 0.0_f64;
        for step in steps {
            let is_enough =
                |ladder: &Self| ladder.total - (spent - SPENT * room).max(0.0) <= ladder.target;
            while !is_enough(self)
                && let Some((index, cleared)) = candidates.pop_if(|(at, _)| step.range.contains(at))
            {
                self.set(index, Fate::Cleared, cleared);
            }
            if is_enough(self) {
                return;
            }
            if !step.is_pinned && step.hold == Hold::None {
                spent += self.cost_of(step.range.clone());
            }
        }
    }

    /// The results that may be cleared, newest first, with what each would then cost.
    fn clearable(&self, steps: &[Step]) -> Vec<(usize, f64)> {
        let (mut spare, mut found) = (MAX_SPARED_RESULTS.min(self.limits.room / 4.0), Vec::new());
        for step in steps.iter().rev() {
            for index in step.range.clone().rev().filter(|&at| self.entries[at].role == Role::Tool)
            {
                spare -= self.entries[index].cost;
                found.extend(
                    (spare < 0.0 && !step.is_pinned)
                        .then(|| Some((index, self.cleared_cost(index)?)))
                        .flatten(),
                );
            }
        }
        found
    }

    /// `None` unless the entry can be cleared, and gains by it.
    fn cleared_cost(&self, index: usize) -> Option<f64> {
        let entry = &self.entries[index];
        let may_clear = entry.may_clear && matches!(entry.fate, Fate::Kept | Fate::Clipped(_));
        may_clear.then(|| (self.price)(index, Fate::Cleared)).filter(|&cost| cost < entry.cost)
    }

    /// A step that stays only for its place, or for its calls, does not need its results.
    pub(super) fn clear_step(&mut self, step: &Step) {
        for index in step.range.clone() {
            if let Some(cleared) = self.cleared_cost(index) {
                self.set(index, Fate::Cleared, cleared);
            }
        }
    }
}
