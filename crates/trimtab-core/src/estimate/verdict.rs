//! Decides whether a reported count describes the prompt that was sent.

use super::{Basis, Calibration, Estimate, Shortfall};
use crate::base::text::Feature;

/// A count is short, or inflated, only beyond this many deviations.
const SHORT_DEVIATIONS: f64 = 4.0;
const INFLATED_DEVIATIONS: f64 = 6.0;

/// No change of tokenizer takes a count below this share of what it was.
const FAR_UNDER: f64 = 0.5;

/// With fewer new tokens than this, their count says nothing.
const MIN_ADDED: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Whole,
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
    let expected = basis.measured + added;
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
    let sample = Sample { expected, added, reported: reported + slack, history };
    match basis.anchor.map(|anchor| anchor.shortfall) {
        None => sample.judge_alone(calibration.is_young()),
        Some(None) => sample.judge_against_prefix(basis.measured),
        Some(Some(earlier)) => sample.judge_after_shortfall(basis.measured, earlier),
    }
}

fn is_inflated(expected: Estimate, reported: f64, is_young: bool) -> bool {
    // A new model may have a dearer tokenizer, and a hidden system prompt.
    let (factor, overhead) = if is_young { (4.0, 2_500.0) } else { (2.5, 200.0) };
    reported > (factor * expected.mean + overhead).max(expected.upper(INFLATED_DEVIATIONS))
}

struct Sample {
    expected: Estimate,
    added: Estimate,
    reported: f64,
    history: History,
}

impl Sample {
    fn judge_alone(&self, is_young: bool) -> Verdict {
        let share = if is_young { 0.45 } else { 0.7 };
        if self.is_unlikely_low() && self.reported < share * self.expected.mean {
            return Verdict::Short { sightings: self.is_largest_yet().into() };
        }
        Verdict::Whole
    }

    fn judge_against_prefix(&self, prefix: Estimate) -> Verdict {
        let has_grown = self.added.upper(-2.0) > 0.0;
        if has_grown && self.reported <= prefix.upper(-SHORT_DEVIATIONS) {
            let is_far_under = self.reported < FAR_UNDER * self.expected.mean;
            return Verdict::Short { sightings: (self.is_largest_yet() || is_far_under).into() };
        }
        if self.is_unlikely_low() && self.reported - prefix.mean < 0.65 * self.added.mean {
            return Verdict::Short { sightings: 0 };
        }
        Verdict::Whole
    }

    /// How the new messages were counted tells a truncating server from a cheaper tokenizer.
    fn judge_after_shortfall(&self, prefix: Estimate, earlier: Shortfall) -> Verdict {
        let (counted, added) = (f64::from(earlier.counted), self.added.mean);
        let share = counted / prefix.mean.max(1.0);
        let growth = self.reported - counted;
        if !self.is_unlikely_low() {
            return Verdict::Acquitted { is_rescaled: false };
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
        Verdict::Acquitted { is_rescaled: earlier.is_sighting }
    }

    fn is_unlikely_low(&self) -> bool {
        self.reported < self.expected.upper(-SHORT_DEVIATIONS)
    }

    fn is_largest_yet(&self) -> bool {
        self.expected.mean > f64::from(self.history.largest_whole)
    }
}
