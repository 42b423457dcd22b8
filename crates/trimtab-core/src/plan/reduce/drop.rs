//! Drops whole steps, oldest first.

use super::reducer::Reducer;
use crate::plan::entry::Priority;
use crate::types::plan::Fate;
use crate::types::transcript::Role;

/// A reply that stays only so that roles alternate is clipped, if it takes more than the first share
/// of the room, to the second.
const LONG_FILLER: f64 = 0.125;
const SHORT_FILLER: f64 = 0.0625;

impl Reducer<'_> {
    /// Drops steps of up to this priority until the total is down to `goal`.
    pub(super) fn drop(&mut self, limit: Priority, goal: f64) {
        for at in 0..self.steps.all.len() {
            if self.total <= goal {
                return;
            }
            if !self.steps.is_kept(at) {
                continue;
            }
            let Some(gone) = self.steps.remove(at, limit) else {
                self.thin(at, limit);
                continue;
            };
            for step in gone {
                self.steps.all[step]
                    .entries
                    .clone()
                    .for_each(|index| self.set(index, Fate::Dropped, 0.0));
            }
        }
    }

    /// What would be left if all steps of up to this priority were dropped.
    pub(super) fn cost_without(&self, limit: Priority) -> f64 {
        let mut entries = self.entries.to_vec();
        let mut trial = Reducer::new(&mut entries, self.steps.clone(), self.limits, self.price);
        trial.drop(limit, f64::NEG_INFINITY);
        trial.total
    }

    /// Makes a step that has to stay cheaper, by those of its entries that could have gone.
    fn thin(&mut self, step: usize, limit: Priority) {
        for index in self.steps.all[step].entries.clone() {
            let entry = &self.entries[index];
            if entry.priority > limit {
                continue;
            }
            if entry.role == Role::Assistant && entry.cost > LONG_FILLER * self.limits.room {
                self.clip(index, SHORT_FILLER * self.limits.room.max(0.0));
            } else if let Some(cleared) = self.cleared_cost(index) {
                self.set(index, Fate::Cleared, cleared);
            }
        }
    }
}
