//! Counts of clipped items. Making a plan asks for each several times, and each time would read its text.

use std::cell::RefCell;

use crate::base::text::Counts;

const MAX_ENTRIES: usize = 64;

/// For one request, by an item's index and the share that is left of it.
#[derive(Default)]
pub(crate) struct Recounts(RefCell<Vec<((usize, f32), Counts)>>);

impl Recounts {
    pub(super) fn get_or(
        &self,
        index: usize,
        share: f32,
        count: impl FnOnce() -> Counts,
    ) -> Counts {
        let mut known = self.0.borrow_mut();
        if let Some((_, counts)) = known.iter().find(|(key, _)| *key == (index, share)) {
            return counts.clone();
        }
        let counts = count();
        if known.len() < MAX_ENTRIES {
            known.push(((index, share), counts.clone()));
        }
        counts
    }
}
