//! A history in the course of being reduced.

use super::steps::Steps;
use crate::plan::entry::{Entry, Priority};
use crate::types::plan::Fate;

/// In tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) budget: f64,
    /// The share of the room that the history is cut to.
    pub(crate) trim_to: f64,
    /// The budget less tools and leading system messages.
    pub(crate) room: f64,
    /// The room less the estimate's margin: the most that the history may take.
    pub(crate) ceiling: f64,
    /// Under a cap, the room that there would be without it.
    pub(crate) beyond_cap: Option<f64>,
    /// All ordinary history goes, whatever `trim_to` says.
    pub(crate) is_lean: bool,
    /// What notes would like of the target.
    pub(crate) notes: f64,
    /// If the user's newest text may be clipped: above what size of all that is needed, and to what.
    pub(crate) user_clip: Option<(f64, f64)>,
    /// The model is not calibrated yet and a refusal could be mended, so the margin may be skipped.
    pub(crate) may_risk: bool,
}

pub(super) struct Reducer<'a> {
    pub(super) entries: &'a mut [Entry],
    pub(super) steps: Steps,
    pub(super) limits: Limits,
    pub(super) price: &'a dyn Fn(usize, Fate) -> f64,
    /// What all entries cost now.
    pub(super) total: f64,
}

impl<'a> Reducer<'a> {
    pub(super) fn new(
        entries: &'a mut [Entry],
        steps: Steps,
        limits: Limits,
        price: &'a dyn Fn(usize, Fate) -> f64,
    ) -> Self {
        Self { total: entries.iter().map(|entry| entry.cost).sum(), entries, steps, limits, price }
    }

    pub(super) fn set(&mut self, index: usize, fate: Fate, cost: f64) {
        let entry = &mut self.entries[index];
        self.total += cost - entry.cost;
        (entry.fate, entry.cost) = (fate, cost);
    }

    pub(super) fn matching(&self, holds: impl Fn(&Entry) -> bool) -> Vec<usize> {
        (0..self.entries.len()).filter(|&index| holds(&self.entries[index])).collect()
    }

    pub(super) fn cost_of(&self, indexes: impl IntoIterator<Item = usize>) -> f64 {
        indexes.into_iter().map(|index| self.entries[index].cost).sum()
    }

    pub(super) fn cost_at(&self, priority: Priority) -> f64 {
        self.cost_of(self.matching(|entry| entry.priority == priority))
    }
}
