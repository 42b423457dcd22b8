//! One reported count in its circumstances.

use super::evidence::Evidence;
use super::sent::Sent;
use crate::estimate::SURPRISE;
use crate::types::usage::Usage;

/// A count beyond the window, and this many times what was expected, was not this prompt's.
const IMPOSSIBLE: f64 = 2.0;

/// A reported count, and all that it is judged by.
pub(super) struct Observation<'a> {
    pub(super) count: u32,
    pub(super) usage: &'a Usage,
    pub(super) sent: &'a Sent,
    pub(super) evidence: &'a Evidence,
    /// The calibration has seen too few samples to say what is usual.
    pub(super) is_young: bool,
    pub(super) may_truncate: bool,
}

impl Observation<'_> {
    /// Whether the count is right once the cached tokens that the reply lists are added to it.
    pub(super) fn adds_up_with_cache(&self) -> bool {
        let (cached, estimate) = (self.usage.cache_traffic(), self.sent.basis.estimate);
        let error = |tokens: u32| (f64::from(tokens) - estimate.mean).abs();
        error(self.count.saturating_add(cached))
            < error(self.count).min(SURPRISE * estimate.deviation())
    }

    /// Whether a prompt that the supposed window has held is counted short too.
    pub(super) fn stays_low_after_cut(&self) -> bool {
        let basis = &self.sent.basis;
        self.evidence.would_hold(basis.estimate.upper(2.0) as u32)
            && basis.anchor.is_some()
            && f64::from(self.count) < 0.8 * basis.estimate.mean
    }

    pub(super) fn is_impossible(&self) -> bool {
        self.sent.was_accepted
            && !self.sent.has_new_media()
            && self.count > self.sent.window.tokens
            && f64::from(self.count) > IMPOSSIBLE * self.sent.basis.expected().upper(SURPRISE)
    }
}
