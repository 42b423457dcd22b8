//! What is known of a prompt that was sent, which its count or its refusal is compared with.

use super::sample::Sample;
use crate::base::text::Feature;
use crate::estimate::{Anchor, Basis, Estimate, SURPRISE};
use crate::types::budget::{Source, Window};
use crate::types::request::Caller;
use crate::types::usage::Usage;

pub(crate) struct Sent {
    pub(crate) caller: Caller,
    pub(crate) basis: Basis,
    /// The part of the estimate that is tools, which some templates leave out.
    pub(crate) tools_cost: f64,
    /// The output allowance that the upstream checks together with the prompt.
    pub(crate) allowance: u32,
    pub(crate) reserve: u32,
    /// The window before any evidence.
    pub(crate) window: Window,
    pub(crate) now: u64,
    /// When what is learned now stops being believed.
    pub(crate) expiry: u64,
    /// The server adds search results to the prompt, so its count is not the request's.
    pub(crate) searches: bool,
    /// The server is of a kind that cuts long prompts silently.
    pub(crate) may_truncate: bool,
    pub(crate) was_accepted: bool,
    /// Where this prompt's count is filed, and the anchor to put it in.
    pub(crate) anchor_key: u64,
    pub(crate) blank_anchor: Anchor,
    /// The key of a second anchor, before the messages that this client may rewrite, and what those cost.
    pub(crate) settled: Option<(u64, Estimate)>,
}

impl Sent {
    pub(super) fn is_window_guessed(&self) -> bool {
        self.window.source == Source::Fallback
    }

    /// Whether the part that no anchor covers holds images or files, whose cost is a guess.
    pub(super) fn has_new_media(&self) -> bool {
        self.basis.rest[Feature::Opaque] + self.basis.rest[Feature::Images] != 0.0
    }

    /// By how much `count` is above what was expected.
    pub(super) fn error(&self, count: u32) -> f64 {
        f64::from(count) - self.basis.expected().mean
    }

    /// The count, unless it is plainly of no use.
    pub(super) fn count(&self, usage: &Usage) -> Result<u32, Sample> {
        match usage.prompt {
            None => Err(Sample::Absent),
            Some(_) if usage.is_provisional => Err(Sample::Absent),
            Some(0) => Err(Sample::Zero),
            Some(_) if usage.searched || self.searches => Err(Sample::Searched),
            Some(count) if usage.cache_traffic() > count => Err(Sample::CachedAboveTotal),
            Some(count) => Ok(self.without_double_count(count, usage).unwrap_or(count)),
        }
    }

    /// Some servers report cached tokens apart, and leave them in the rest as well.
    fn without_double_count(&self, sum: u32, usage: &Usage) -> Option<u32> {
        let (once, expected) = (sum - usage.cache_traffic(), self.basis.estimate);
        let is_plausible =
            |count: u32| (f64::from(count) - expected.mean).abs() < SURPRISE * expected.deviation();
        let is_double = usage.is_summed
            && once >= usage.cache_traffic()
            && is_plausible(once)
            && !is_plausible(sum);
        is_double.then_some(once)
    }
}
