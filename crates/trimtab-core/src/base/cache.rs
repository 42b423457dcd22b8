//! Bounded caches, set up for entries that are written once and read once, a while later.

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, UnitWeighter, Weighter};

/// The default leaves new entries 3% of the cache, where they would be gone before their one read.
const SHARE_FOR_REUSED_ENTRIES: f64 = 0.5;

pub(crate) fn weighted<V: Clone, W: Weighter<u64, V> + Clone>(
    typical_entries: usize,
    max_weight: u64,
    shards: Option<usize>,
    weighter: W,
) -> Cache<u64, V, W> {
    let mut options = OptionsBuilder::new();
    options
        .estimated_items_capacity(typical_entries)
        .weight_capacity(max_weight)
        .hot_allocation(SHARE_FOR_REUSED_ENTRIES);
    if let Some(shards) = shards {
        options.shards(shards);
    }
    let options = options.build().expect("both capacities are set");
    Cache::with_options(
        options,
        weighter,
        DefaultHashBuilder::default(),
        DefaultLifecycle::default(),
    )
}

pub(crate) fn bounded<V: Clone>(max_entries: usize) -> Cache<u64, V> {
    weighted(max_entries, max_entries as u64, None, UnitWeighter)
}

/// A value that may count as several entries.
pub(crate) trait Weigh: Clone {
    fn weight(&self) -> u64 {
        1
    }
}

#[derive(Clone)]
pub(crate) struct ByWeight;

impl<V: Weigh> Weighter<u64, V> for ByWeight {
    fn weight(&self, _: &u64, value: &V) -> u64 {
        value.weight()
    }
}

pub(crate) fn weighed<V: Weigh>(max_entries: usize) -> Cache<u64, V, ByWeight> {
    weighted(max_entries, max_entries as u64, None, ByWeight)
}

/// Keeps what belongs to conversations that have come back apart from what a first request left,
/// so that no amount of one-shot traffic pushes out the former.
pub(crate) struct Tiered<V> {
    returning: Cache<u64, V, ByWeight>,
    first: Cache<u64, V, ByWeight>,
}

impl<V: Weigh> Tiered<V> {
    pub(crate) fn new(max_returning: usize, max_first: usize) -> Self {
        Self { returning: weighed(max_returning), first: weighed(max_first) }
    }

    pub(crate) fn get(&self, key: u64) -> Option<V> {
        self.returning.peek(&key).or_else(|| self.first.peek(&key))
    }

    pub(crate) fn insert(&self, key: u64, value: V, is_returning: bool) {
        let stays = is_returning || self.returning.contains_key(&key);
        if stays { &self.returning } else { &self.first }.insert(key, value);
    }

    pub(crate) fn remove(&self, key: u64) {
        if self.returning.remove(&key).is_none() {
            self.first.remove(&key);
        }
    }
}
