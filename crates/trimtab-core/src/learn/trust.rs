//! How far an upstream's counts can be believed.
//!
//! Servers miscount in several ways, and a wrong count that is believed cuts a conversation for
//! nothing. [`Trust::observe`] finds the [`Explanation`] of each count, and updates the trust.

use serde::{Deserialize, Serialize};

use super::explanation::{Count, Explanation};
use super::observation::Observation;
use crate::estimate::SURPRISE;

/// After a false count, this many true ones restore the trust.
const COUNTS_IN_DOUBT: u8 = 12;
/// A fall by more than this share of a count makes it, or the one before it, plainly false.
const CLEAR_FALL: f64 = 0.04;
/// However wrong the rates are, a count grows by this share of what they say was added.
pub(super) const LEAST_GROWTH: f64 = 0.6;

/// How far counts are assumed to stray at first, and at most, in tokens.
const ASSUMED_WANDER: f64 = 800.0;
const MAX_WANDER: f64 = 2_000.0;
/// What is left of that, and of the size of a dip, after each count that agrees.
const WANDER_DECAY: f64 = 0.85;
const DIP_DECAY: f64 = 0.95;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Trust {
    /// The upstream reports one count whatever it is sent.
    #[serde(rename = "is_stuck")]
    is_constant: bool,
    /// Until then a low count is no sign of a truncation, since low counts have proved meaningless.
    distrusted_until: u64,
    /// A count was false, so what has been learned is in doubt for this many more.
    erratic_for: u8,
    #[serde(skip)]
    recent: RecentCounts,
}

/// How the latest counts have behaved.
#[derive(Clone, Copy, Debug, Default)]
struct RecentCounts {
    counts: CountVariety,
    /// The last count was far too high.
    was_spike: bool,
    /// Counts in a row that were as expected.
    agreements: i32,
    /// How far the latest counts have been too high, and too low, in tokens.
    rise: f64,
    dip: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum CountVariety {
    #[default]
    None,
    Always(u32),
    Varied,
}

impl Trust {
    /// Explains a count and updates the trust. Explanations are tried from the most specific to the
    /// most general.
    pub(super) fn observe(&mut self, seen: &Observation) -> Explanation {
        let explanation = if self.explains_as_constant(seen) {
            Explanation::Constant
        } else {
            self.explain(seen)
        };
        let (sent, error) = (seen.sent, seen.sent.error(seen.count));
        match explanation {
            Explanation::Constant => self.is_constant = true,
            Explanation::CacheLeftOut { is_habit: true } => self.distrusted_until = sent.expiry,
            Explanation::Dip => {
                let least = sent.basis.measured.mean + LEAST_GROWTH * sent.basis.added.mean;
                self.recent.dip =
                    self.recent.dip.max(least - f64::from(seen.count)).min(MAX_WANDER / 2.0);
            }
            _ => {}
        }
        let is_false = match explanation {
            Explanation::Dip | Explanation::SpikeEnded => {
                error < -CLEAR_FALL * f64::from(seen.count)
            }
            Explanation::Constant
            | Explanation::Spike
            | Explanation::CacheApart
            | Explanation::CacheLeftOut { .. } => true,
            _ => false,
        };
        self.tally(is_false);
        explanation
    }

    /// Notes a reply whose count cannot be judged at all, such as 0 or none.
    pub(super) fn tally(&mut self, is_false: bool) {
        self.erratic_for =
            if is_false { COUNTS_IN_DOUBT } else { self.erratic_for.saturating_sub(1) };
    }

    /// Notes how far an honest count was off. Only one that is too high shows noise, because one
    /// that is too low may be a truncation.
    pub(super) fn note_error(&mut self, error: f64, is_surprise: bool) {
        let recent = &mut self.recent;
        recent.dip *= DIP_DECAY;
        if !is_surprise {
            recent.agreements = recent.agreements.saturating_add(1);
            recent.rise *= WANDER_DECAY;
        } else if error > 0.0 {
            recent.agreements = 0;
            recent.rise = recent.rise.max(3.0 * error).min(MAX_WANDER);
        }
    }

    /// Whether an earlier count may stand for the prefix that it measured.
    pub(crate) fn has_usable_counts(&self) -> bool {
        !self.is_constant
    }

    pub(crate) fn is_erratic(&self) -> bool {
        self.erratic_for > 0
    }

    pub(super) fn ignores_low_counts(&self, now: u64) -> bool {
        now < self.distrusted_until
    }

    /// The size of the latest dips, which no error in the rates explains.
    pub(super) fn noise(&self) -> f64 {
        self.recent.dip
    }

    pub(super) fn adopt(&mut self, stored: Self) {
        *self = Self { recent: self.recent, ..stored };
    }

    /// Whether this is the only count that the model has ever given, though the prompt has changed.
    fn explains_as_constant(&mut self, seen: &Observation) -> bool {
        let (before, same) = (self.recent.counts, CountVariety::Always(seen.count));
        self.recent.counts =
            if [CountVariety::None, same].contains(&before) { same } else { CountVariety::Varied };
        self.is_constant &= self.recent.counts != CountVariety::Varied;
        let (basis, error) = (&seen.sent.basis, seen.sent.error(seen.count));
        // A server that cuts every prompt down to its window gives one count too.
        let may_be_truncated = (seen.sent.is_window_guessed() || seen.may_truncate)
            && error < 0.0
            && basis.anchor.is_none_or(|anchor| anchor.unexplained.surplus == 0.0);
        let is_far_off = error.abs() > SURPRISE * basis.expected().deviation();
        before == same && (self.is_constant || is_far_off && !may_be_truncated)
    }

    fn explain(&mut self, seen: &Observation) -> Explanation {
        let sent = seen.sent;
        let by_size =
            Count::new(seen, self.wander(seen)).explain(self.ignores_low_counts(sent.now));
        let was_spike =
            std::mem::replace(&mut self.recent.was_spike, by_size == Explanation::Spike);
        let is_short =
            matches!(by_size, Explanation::Truncated { .. } | Explanation::CacheLeftOut { .. });
        let is_low = is_short || by_size == Explanation::Dip;
        let was_undercount =
            sent.basis.anchor.and_then(|it| it.shortfall).is_some_and(|it| it.is_undercount);
        match by_size {
            _ if (seen.usage.has_separate_cache || is_low) && seen.adds_up_with_cache() => {
                Explanation::CacheApart
            }
            _ if is_short && !sent.was_accepted => Explanation::Truncated { sightings: 0 },
            _ if is_short && seen.stays_low_after_cut() => {
                Explanation::CacheLeftOut { is_habit: true }
            }
            Explanation::CacheLeftOut { .. } => {
                Explanation::CacheLeftOut { is_habit: was_undercount && !sent.is_window_guessed() }
            }
            _ if is_short => by_size,
            _ if seen.is_impossible() => Explanation::Spike,
            // Twice in a row, it is simply what this model counts.
            Explanation::Spike if was_spike => Explanation::Honest,
            _ => by_size,
        }
    }

    /// By how many tokens an honest count may stray. Where nothing suggests a truncation, counts
    /// have the benefit of the doubt at first.
    fn wander(&self, seen: &Observation) -> f64 {
        let RecentCounts { agreements, rise, dip, .. } = self.recent;
        let assumed = (ASSUMED_WANDER * WANDER_DECAY.powi(agreements)).max(3.0 * dip);
        rise.max(if seen.sent.is_window_guessed() || seen.may_truncate { 0.0 } else { assumed })
    }
}
