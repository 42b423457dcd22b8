//! Decides whether a reported count describes the prompt that was sent.

use super::{Basis, Calibration, Estimate, Shortfall, Unexplained};
use crate::base::text::Feature;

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
pub(crate) enum Verdict {
    Whole,
    /// It is lower than the messages explain, but within what this upstream's counts wander by.
    Dip,
    /// A low count of the largest prompt yet: a cheap tokenizer or a truncation. The next one tells.
    Unconfirmed,
    /// A surplus that earlier counts held is gone.
    Deflated,
    /// It leaves out what the upstream had cached.
    Undercounted,
    /// An earlier count looked short, but was right.
    Acquitted {
        is_rescaled: bool,
    },
    /// The upstream may have cut the prompt. Two sightings make that certain enough to act on.
    Short {
        sightings: u32,
    },
    /// The count holds more than the prompt could, as when the server ran a search.
    Inflated,
}

/// What else is known about the model.
#[derive(Clone, Copy)]
pub(crate) struct History {
    /// The largest prompt that it has counted whole.
    pub(crate) largest_whole: u32,
    pub(crate) is_window_guessed: bool,
    /// The server is of a kind that cuts prompts silently and counts exactly.
    pub(crate) may_truncate: bool,
    /// Its low counts have proved to mean nothing.
    pub(crate) is_distrusted: bool,
    /// By how many tokens its counts may stray.
    pub(crate) wander: f64,
    /// The part of an estimate without an anchor that is tools, which some templates leave out.
    pub(crate) tools_cost: f64,
}

pub(crate) fn judge(
    basis: &Basis,
    calibration: &Calibration,
    history: History,
    reported: f64,
) -> Verdict {
    let (rest, added) = (&basis.rest, basis.added);
    let expected = basis.expected();
    let media = rest[Feature::Images] + rest[Feature::Opaque];
    if media == 0.0 && is_inflated(expected, reported, calibration.is_young()) {
        return Verdict::Inflated;
    }

    // Encrypted reasoning can be of any size, and a new turn may make the server drop it.
    if rest[Feature::Opaque] > 0.0 && rest[Feature::PastReasoning] > 0.0 {
        return Verdict::Whole;
    }
    // Templates leave reasoning out, and media may cost next to nothing.
    let reasoning = rest[Feature::OpenReasoning].max(0.0) + rest[Feature::PastReasoning];
    let tools = if basis.anchor.is_none() { history.tools_cost } else { 0.0 };
    let slack = 1.3 * reasoning + media * 1.3 + tools;
    let usual = WANDER_SHARE * expected.mean;
    let tolerance = match (history.may_truncate, history.is_window_guessed) {
        (true, _) => 0.0,
        (_, true) => usual + history.wander.min(usual),
        _ => usual + history.wander,
    };
    let sample = Sample { expected, added, reported: reported + slack, tolerance, history };
    if history.is_distrusted {
        let earlier = basis.anchor.and_then(|anchor| anchor.shortfall);
        let has_grown =
            earlier.is_some_and(|it| reported - f64::from(it.counted) > 0.5 * added.mean);
        let tracks = has_grown && reported > 2.2 * added.mean + CACHE_BLOCK;
        let is_low = sample.reported < 0.75 * expected.mean && !tracks;
        return if is_low { Verdict::Undercounted } else { Verdict::Whole };
    }
    let Some(anchor) = basis.anchor else { return sample.judge_alone(calibration.is_young()) };
    let verdict = match anchor.shortfall {
        None => sample.judge_against_prefix(basis.measured, anchor.unexplained),
        Some(earlier) => sample.judge_after_shortfall(basis.measured, earlier),
    };
    let stays_low = anchor.shortfall.is_some_and(|it| it.is_undercount) && sample.is_unlikely_low();
    let is_low = stays_low || matches!(verdict, Verdict::Short { .. } | Verdict::Dip);
    let is_only_new = || sample.counts_only_what_is_new(reported, anchor.completion.into());
    if is_low && is_only_new() { Verdict::Undercounted } else { verdict }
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

struct Sample {
    expected: Estimate,
    added: Estimate,
    reported: f64,
    tolerance: f64,
    history: History,
}

impl Sample {
    fn judge_alone(&self, is_young: bool) -> Verdict {
        let share = if is_young { 0.45 } else { 0.7 };
        if self.is_unlikely_low() && self.reported < share * self.expected.mean {
            // Against a known window, an estimate that nothing measured is no evidence.
            let is_sighting = self.is_largest_yet() && !self.needs_proof();
            return Verdict::Short { sightings: is_sighting.into() };
        }
        let deviations = if self.history.may_truncate { -1.0 } else { -1.5 };
        let is_low = (LEAST_WINDOW..self.expected.upper(deviations)).contains(&self.reported);
        // In a script that tokenizers price far apart, a low count is no news.
        let is_telling = self.expected.deviation() < 0.15 * self.expected.mean;
        if is_low && is_telling && self.is_largest_yet() {
            Verdict::Unconfirmed
        } else {
            Verdict::Whole
        }
    }

    fn judge_against_prefix(&self, prefix: Estimate, unexplained: Unexplained) -> Verdict {
        let has_grown = self.added.upper(-2.0) > 0.0;
        let has_fallen = has_grown && self.reported <= prefix.upper(-SHORT_DEVIATIONS);
        let lags = self.is_unlikely_low() && self.reported - prefix.mean < 0.65 * self.added.mean;
        if !has_fallen && !lags {
            return Verdict::Whole;
        }
        let (fall, surplus) = (self.expected.mean - self.reported, f64::from(unexplained.surplus));
        let is_surplus = self.reported + self.tolerance >= prefix.mean - surplus
            && fall > self.tolerance
            && (self.needs_proof() || fall > surplus / 2.0);
        if surplus > 0.0 && is_surplus && !self.history.may_truncate {
            return Verdict::Deflated;
        }
        if fall + f64::from(unexplained.deficit) <= self.tolerance {
            return Verdict::Dip;
        }
        let is_far_under = self.reported < FAR_UNDER * self.expected.mean;
        Verdict::Short { sightings: (has_fallen && (self.is_largest_yet() || is_far_under)).into() }
    }

    /// How the new messages were counted tells a truncating server from a cheaper tokenizer.
    fn judge_after_shortfall(&self, prefix: Estimate, earlier: Shortfall) -> Verdict {
        let (counted, added) = (f64::from(earlier.counted), self.added.mean);
        let share = counted / prefix.mean.max(1.0);
        let growth = self.reported - counted;
        if self.reported + self.tolerance >= self.expected.upper(-SHORT_DEVIATIONS) {
            return Verdict::Acquitted { is_rescaled: false };
        }
        if self.needs_proof() && self.reported + 1.5 * self.tolerance >= self.expected.mean {
            return Verdict::Short { sightings: 0 };
        }
        // That count was not of the whole prefix, so it tells nothing of the tokenizer.
        if earlier.is_undercount && self.reported < FAR_UNDER * self.expected.mean {
            let has_same_gap = (growth - added).abs() <= stray(added);
            return if has_same_gap || self.needs_proof() {
                Verdict::Undercounted
            } else {
                Verdict::Short { sightings: 1 }
            };
        }
        if added >= MIN_ADDED {
            let off_scale = (growth - share * added).abs();
            if off_scale < (growth - added).abs() && off_scale < 0.25 * share * added + 2.0 {
                return Verdict::Acquitted { is_rescaled: true };
            }
            if growth < 0.25 * added && (self.is_largest_yet() || growth <= 0.0) {
                return Verdict::Short { sightings: 2 };
            }
        }
        if earlier.is_sighting && (self.history.is_window_guessed || share < FAR_UNDER) {
            return Verdict::Short { sightings: 1 };
        }
        Verdict::Acquitted { is_rescaled: earlier.is_sighting || share < 0.7 }
    }

    /// A cache may also hold the `reply` to the prefix, but nothing that came after it.
    fn counts_only_what_is_new(&self, reported: f64, reply: f64) -> bool {
        let added = self.added.mean;
        let is_below_any_window = reported < LEAST_LEFT * f64::from(self.history.largest_whole);
        if self.needs_proof() {
            // A cache may also lag a turn behind.
            is_below_any_window || reported <= 2.2 * added + CACHE_BLOCK
        } else {
            let possible = (added - reply) / 2.0 - stray(0.0)..=1.2 * added + CACHE_BLOCK;
            let matches = (reported - added).abs() <= stray(added)
                || is_below_any_window && possible.contains(&reported);
            matches && !self.history.may_truncate
        }
    }

    /// The window is known, and nothing suggests that the server would cut below it.
    fn needs_proof(&self) -> bool {
        !self.history.is_window_guessed && !self.history.may_truncate
    }

    fn is_unlikely_low(&self) -> bool {
        self.reported < self.expected.upper(-SHORT_DEVIATIONS)
    }

    fn is_largest_yet(&self) -> bool {
        self.expected.mean > f64::from(self.history.largest_whole)
    }
}
