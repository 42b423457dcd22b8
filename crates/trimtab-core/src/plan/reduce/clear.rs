//! Replaces old results by a marker. Their calls stay, so the model still knows what it has done.

use super::reducer::Reducer;
use crate::plan::entry::Priority;
use crate::types::plan::Fate;
use crate::types::transcript::Role;

/// The newest results are spared, up to so many tokens.
const MAX_SPARED_RESULTS: f64 = 40_000.0;
/// Clearing is skipped if it would free less than this, or than a tenth of the room.
const MAX_WORTH_CLEARING: f64 = 20_000.0;
/// Steps without their results take this share of the room at most. The log in the notes tells of
/// older ones in fewer tokens.
const SPENT: f64 = 0.05;

impl Reducer<'_> {
    /// Does nothing in a conversation of fewer than `after_turns` user messages.
    pub(super) fn clear(&mut self, goal: f64, after_turns: u32) {
        let user_turns = self.entries.iter().filter(|entry| entry.role == Role::User).count();
        let (room, mut candidates) = (self.limits.room, self.clearable());
        let freed: f64 = candidates.iter().map(|&(at, left)| self.entries[at].cost - left).sum();
        if user_turns.max(1) < after_turns as usize || freed < MAX_WORTH_CLEARING.min(room / 10.0) {
            return;
        }
        // Cleared steps beyond their share are dropped next, so that much need not be cleared.
        let mut spent = 0.0_f64;
        for at in 0..self.steps.all.len() {
            let entries = self.steps.all[at].entries.clone();
            let is_enough =
                |reducer: &Self| reducer.total - (spent - SPENT * room).max(0.0) <= goal;
            while !is_enough(self)
                && let Some((index, cleared)) =
                    candidates.pop_if(|(index, _)| entries.contains(index))
            {
                self.set(index, Fate::Cleared, cleared);
            }
            if is_enough(self) {
                return;
            }
            if self.steps.all[at].priority == Priority::History {
                spent += self.cost_of(entries);
            }
        }
    }

    /// The results that may be cleared, newest first, with what each would then cost.
    fn clearable(&self) -> Vec<(usize, f64)> {
        let mut spare = MAX_SPARED_RESULTS.min(self.limits.room / 4.0);
        let results = self.matching(|entry| entry.role == Role::Tool).into_iter().rev();
        let old = results.filter(|&index| {
            spare -= self.entries[index].cost;
            spare < 0.0 && self.entries[index].priority <= Priority::Unknown
        });
        old.filter_map(|index| Some((index, self.cleared_cost(index)?))).collect()
    }

    /// `None` unless the entry can be cleared, and gains by it.
    pub(super) fn cleared_cost(&self, index: usize) -> Option<f64> {
        let entry = &self.entries[index];
        let may_clear = entry.may_clear && matches!(entry.fate, Fate::Kept | Fate::Clipped(_));
        may_clear.then(|| (self.price)(index, Fate::Cleared)).filter(|&cost| cost < entry.cost)
    }
}
