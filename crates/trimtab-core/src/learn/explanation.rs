//! The ways in which a reported count can come about, and which of them its size points to.

use super::observation::Observation;
use crate::base::text::Feature;
use crate::estimate::{Basis, Estimate, Shortfall, Unexplained};

/// A count is short, or inflated, only beyond this many deviations.
const SHORT_DEVIATIONS: f64 = 4.0;
const INFLATED_DEVIATIONS: f64 = 6.0;

/// No change of tokenizer takes a count below this share of what it was.
const FAR_UNDER: f64 = 0.5;

/// With fewer new tokens than this, their count says nothing.
const MIN_ADDED: f64 = 8.0;
/// Honest counts wander by up to this share of the prompt.
const WANDER_SHARE: f64 = 0.02;
/// No truncation leaves less than this share of a prompt that the window has held.
const LEAST_LEFT: f64 = 0.4;
/// About the smallest window that any server runs with.
const LEAST_WINDOW: f64 = 480.0;
/// Caches hold whole blocks, so what is left uncounted may stop this far short of the prefix.
const CACHE_BLOCK: f64 = 256.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Explanation {
    /// The count is the size of the prompt.
    Honest,
    /// The count is honest, and a little lower than the messages explain. This upstream's counts
    /// are noisy.
    Dip,
    /// The count is low, for the largest prompt yet: a cheap tokenizer or a truncation. The next
    /// count tells.
    Undecided,
    /// The count is honest, and shows that an earlier one which looked short was honest too.
    ShortfallDisproved { is_rescaled: bool },
    /// The count holds more than the prompt could, as when the server ran a search.
    Spike,
    /// The count is honest, and the surplus that earlier counts held is gone.
    SpikeEnded,
    /// The count is the same whatever is sent.
    Constant,
    /// The count leaves out the cached tokens, which the reply lists apart.
    CacheApart,
    /// The count is only the part that was not cached. `is_habit` once that has clearly happened
    /// twice.
    CacheLeftOut { is_habit: bool },
    /// The upstream may have cut the prompt. Two sightings make that certain enough to act on.
    Truncated { sightings: u32 },
}

const CACHE_LEFT_OUT: Explanation = Explanation::CacheLeftOut { is_habit: false };

/// A count beside what was expected of it.
pub(super) struct Count<'a> {
    seen: &'a Observation<'a>,
    basis: &'a Basis,
    expected: Estimate,
    /// The estimate of the part that no anchor covers.
    added: Estimate,
    /// The count, plus all that a template may rightly have left out of it.
    reported: f64,
    /// How far an honest count may be too low.
    tolerance: f64,
}

fn is_inflated(expected: Estimate, reported: f64, is_young: bool) -> bool {
    // A new model may have a dearer tokenizer, and a hidden system prompt.
    let (factor, overhead) = if is_young { (4.0, 2_500.0) } else { (2.5, 200.0) };
    reported > (factor * expected.mean + overhead).max(expected.upper(INFLATED_DEVIATIONS))
}

/// How far a count of the new messages alone may be from their estimate.
fn stray(added: f64) -> f64 {
    0.2 * added + 40.0
}

impl<'a> Count<'a> {
    /// `wander` is by how many tokens this upstream's honest counts may stray.
    pub(super) fn new(seen: &'a Observation, wander: f64) -> Self {
        let (basis, rest) = (&seen.sent.basis, &seen.sent.basis.rest);
        // Templates leave reasoning out, and media may cost next to nothing.
        let reasoning = rest[Feature::OpenReasoning].max(0.0) + rest[Feature::PastReasoning];
        let media = rest[Feature::Images] + rest[Feature::Opaque];
        let tools = if basis.anchor.is_none() { seen.sent.tools_cost } else { 0.0 };
        let reported = f64::from(seen.count) + 1.3 * reasoning + 1.3 * media + tools;
        let usual = WANDER_SHARE * basis.expected().mean;
        let tolerance = match (seen.may_truncate, seen.sent.is_window_guessed()) {
            // Such servers count exactly, so only noise that has been seen excuses a low count.
            (true, _) => wander.min(usual),
            (_, true) => usual + wander.min(usual),
            _ => usual + wander,
        };
        Self { seen, basis, expected: basis.expected(), added: basis.added, reported, tolerance }
    }

    /// With `ignores_low`, no count is taken for a truncation.
    pub(super) fn explain(&self, ignores_low: bool) -> Explanation {
        let (count, rest) = (f64::from(self.seen.count), &self.basis.rest);
        if !self.seen.sent.has_new_media() && is_inflated(self.expected, count, self.seen.is_young)
        {
            return Explanation::Spike;
        }
        // Encrypted reasoning can be of any size, and a new turn may make the server drop it.
        if rest[Feature::Opaque] > 0.0 && rest[Feature::PastReasoning] > 0.0 {
            return Explanation::Honest;
        }
        let earlier = self.basis.anchor.and_then(|anchor| anchor.shortfall);
        if ignores_low {
            let has_grown =
                earlier.is_some_and(|it| count - f64::from(it.counted) > 0.5 * self.added.mean);
            let tracks_prompt = has_grown && count > 2.2 * self.added.mean + CACHE_BLOCK;
            let is_low = self.reported < 0.75 * self.expected.mean && !tracks_prompt;
            return if is_low { CACHE_LEFT_OUT } else { Explanation::Honest };
        }
        let Some(anchor) = self.basis.anchor else { return self.judge_alone(self.seen.is_young) };
        let explanation = match earlier {
            None => self.judge_against_prefix(self.basis.measured, anchor.unexplained),
            Some(earlier) => self.judge_after_shortfall(self.basis.measured, earlier),
        };
        let stays_low = earlier.is_some_and(|it| it.is_undercount) && self.is_unlikely_low();
        let is_low =
            stays_low || matches!(explanation, Explanation::Truncated { .. } | Explanation::Dip);
        let is_only_new = is_low && self.counts_only_what_is_new(count, anchor.completion.into());
        if is_only_new { CACHE_LEFT_OUT } else { explanation }
    }

    /// Explains the count of a prompt of which nothing has been measured before.
    fn judge_alone(&self, is_young: bool) -> Explanation {
        let share = if is_young { 0.45 } else { 0.7 };
        if self.is_unlikely_low() && self.reported < share * self.expected.mean {
            // Against a known window, an estimate that nothing measured is no evidence.
            let is_sighting = self.is_largest_yet() && !self.needs_proof();
            return Explanation::Truncated { sightings: is_sighting.into() };
        }
        let deviations = if self.seen.may_truncate { -1.0 } else { -1.5 };
        let is_low = (LEAST_WINDOW..self.expected.upper(deviations)).contains(&self.reported);
        // In a script that tokenizers price far apart, a low count is no news.
        let is_telling = self.expected.deviation() < 0.15 * self.expected.mean;
        if is_low && is_telling && self.is_largest_yet() {
            Explanation::Undecided
        } else {
            Explanation::Honest
        }
    }

    /// Explains the count of a prompt whose prefix was counted honestly.
    fn judge_against_prefix(&self, prefix: Estimate, unexplained: Unexplained) -> Explanation {
        let has_grown = self.added.upper(-2.0) > 0.0;
        let has_fallen = has_grown && self.reported <= prefix.upper(-SHORT_DEVIATIONS);
        let lags = self.is_unlikely_low() && self.reported - prefix.mean < 0.65 * self.added.mean;
        if !has_fallen && !lags {
            return Explanation::Honest;
        }
        let (fall, surplus) = (self.expected.mean - self.reported, f64::from(unexplained.surplus));
        let is_surplus = self.reported + self.tolerance >= prefix.mean - surplus
            && fall > self.tolerance
            && (self.needs_proof() || fall > surplus / 2.0);
        if surplus > 0.0 && is_surplus {
            return Explanation::SpikeEnded;
        }
        if fall + f64::from(unexplained.deficit) <= self.tolerance {
            return Explanation::Dip;
        }
        let is_far_under = self.reported < FAR_UNDER * self.expected.mean;
        Explanation::Truncated {
            sightings: (has_fallen && (self.is_largest_yet() || is_far_under)).into(),
        }
    }

    /// How the new messages were counted tells a truncating server from a cheaper tokenizer.
    fn judge_after_shortfall(&self, prefix: Estimate, earlier: Shortfall) -> Explanation {
        let (counted, added) = (f64::from(earlier.counted), self.added.mean);
        let share = counted / prefix.mean.max(1.0);
        let growth = self.reported - counted;
        if self.reported + self.tolerance >= self.expected.upper(-SHORT_DEVIATIONS) {
            return Explanation::ShortfallDisproved { is_rescaled: false };
        }
        if self.needs_proof() && self.reported + 1.5 * self.tolerance >= self.expected.mean {
            return Explanation::Truncated { sightings: 0 };
        }
        // That count was not of the whole prefix, so it tells nothing of the tokenizer.
        if earlier.is_undercount && self.reported < FAR_UNDER * self.expected.mean {
            let has_same_gap = (growth - added).abs() <= stray(added);
            return if has_same_gap || self.needs_proof() {
                CACHE_LEFT_OUT
            } else {
                Explanation::Truncated { sightings: 1 }
            };
        }
        if added >= MIN_ADDED {
            let off_scale = (growth - share * added).abs();
            if off_scale < (growth - added).abs() && off_scale < 0.25 * share * added + 2.0 {
                return Explanation::ShortfallDisproved { is_rescaled: true };
            }
            if growth < 0.25 * added && (self.is_largest_yet() || growth <= 0.0) {
                return Explanation::Truncated { sightings: 2 };
            }
        }
        if earlier.is_sighting && (self.seen.sent.is_window_guessed() || share < FAR_UNDER) {
            return Explanation::Truncated { sightings: 1 };
        }
        Explanation::ShortfallDisproved { is_rescaled: earlier.is_sighting || share < 0.7 }
    }

    /// A cache may also hold the `reply` to the prefix, but nothing that came after it.
    fn counts_only_what_is_new(&self, reported: f64, reply: f64) -> bool {
        let added = self.added.mean;
        let is_below_any_window =
            reported < LEAST_LEFT * f64::from(self.seen.evidence.largest_whole());
        if self.needs_proof() {
            // A cache may also lag a turn behind.
            is_below_any_window || reported <= 2.2 * added + CACHE_BLOCK
        } else {
            let possible = (added - reply) / 2.0 - stray(0.0)..=1.2 * added + CACHE_BLOCK;
            let matches = (reported - added).abs() <= stray(added)
                || is_below_any_window && possible.contains(&reported);
            // Where the newest messages would fill most of a window, a truncation gives the same count.
            matches && (!self.seen.may_truncate || is_below_any_window || reported < LEAST_WINDOW)
        }
    }

    /// The window is known, and nothing suggests that the server would cut below it.
    fn needs_proof(&self) -> bool {
        !self.seen.sent.is_window_guessed() && !self.seen.may_truncate
    }

    fn is_unlikely_low(&self) -> bool {
        self.reported < self.expected.upper(-SHORT_DEVIATIONS)
    }

    fn is_largest_yet(&self) -> bool {
        self.expected.mean > f64::from(self.seen.evidence.largest_whole())
    }
}
