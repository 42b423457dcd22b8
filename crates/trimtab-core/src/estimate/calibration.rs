//! An online Bayesian linear fit (a Kalman filter) of counts to the tokens that an upstream reports.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::Estimate;
use super::covariance::Covariance;
use crate::base::rates::{PRIORS, Vector};
use crate::base::text::{Counts, Feature};

/// How far all text rates differ together between models, as a standard deviation.
const SHARED_SPREAD: f64 = 0.07;

// What the counts cannot tell about a text of T tokens has a variance of
// FLOOR + PER_TOKEN * T + (SHARE * T)^2: words differ one by one, and texts differ as a whole.
const NOISE_FLOOR: f64 = 2.0;
const NOISE_PER_TOKEN: f64 = 0.5;
const NOISE_SHARE: f64 = 0.03;

/// A sample that is further off than this many deviations pulls less, the further off it is.
const MAX_PULL: f64 = 2.0;
/// A sample this many deviations off is a surprise.
pub(crate) const SURPRISE: f64 = 3.0;

/// With fewer samples, a surprise is blamed on the prior and not on the sample.
const YOUTH: u32 = 3;

/// Surprises that keep their direction mean that the model has changed.
const DRIFT_WEIGHT: f64 = 0.25;
const DRIFT_CLAMP: f64 = 5.0;
const DRIFT_LIMIT: f64 = 2.1;

/// Process noise: each time that this many samples have come in, this share of the prior's
/// uncertainty comes back.
const FORGET_EVERY: u32 = 16;
const FORGET_SHARE: f64 = 0.01;
/// No model has a hidden prompt of more tokens than this, or prices prose outside this range.
const MAX_RATE: f64 = 1e5;
const SOUND_SCALES: std::ops::Range<f64> = 0.1..12.0;

/// What a server adds to a prompt, whatever is in it.
const OVERHEAD: [Feature; 3] = [Feature::Requests, Feature::DefaultSystem, Feature::Toolsets];
/// A template's preamble has up to this many tokens.
pub(crate) const ORDINARY_OVERHEAD: f64 = 600.0;
/// An ordinary rate is within this factor of the prior, plus this many of the prior's spreads.
const ORDINARY_FACTOR: f64 = 1.5;
const ORDINARY_SPREADS: f64 = 4.0;

/// The calibration of a model that nothing is known about.
pub(crate) static PRIOR: LazyLock<Arc<Calibration>> = LazyLock::new(Arc::default);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Calibration {
    rates: Vector,
    covariance: Covariance,
    samples: u32,
    drift: f64,
}

impl Default for Calibration {
    fn default() -> Self {
        let covariance = Covariance::zero();
        let mut calibration =
            Self { rates: PRIORS.rates.clone(), covariance, samples: 0, drift: 0.0 };
        calibration.add_prior(1.0);
        calibration
    }
}

impl Calibration {
    pub(crate) fn cost(&self, counts: &Vector) -> f64 {
        self.rates.dot(counts)
    }

    pub(crate) fn cost_of(&self, counts: &Counts) -> f64 {
        self.rates.dot_counts(counts)
    }

    pub(crate) fn estimate(&self, counts: &Vector) -> Estimate {
        let variance = self.covariance.variance_along(counts) + self.noise(counts);
        Estimate { mean: self.cost(counts), variance }
    }

    pub(crate) fn rate(&self, feature: Feature) -> f64 {
        self.rates[feature]
    }

    pub(crate) fn with_dearer(&self, feature: Feature, by: f64) -> Self {
        let mut dearer = self.clone();
        dearer.rates[feature] += by;
        dearer
    }

    /// Whether it holds only what could have been learned.
    pub(crate) fn is_sound(&self) -> bool {
        let mut rates = self.rates.0.iter().zip(&PRIORS.bounds);
        rates.all(|(&rate, &(lowest, highest))| (lowest..=highest.min(MAX_RATE)).contains(&rate))
            && SOUND_SCALES.contains(&self.scale())
            && self.drift.abs() <= DRIFT_CLAMP
            && self.covariance.is_sound(MAX_RATE * MAX_RATE)
    }

    /// Whether a usual tokenizer and template could have taught every rate, and the doubt about it.
    pub(crate) fn is_ordinary(&self) -> bool {
        Feature::ALL.iter().all(|&feature| {
            let most = if OVERHEAD.contains(&feature) {
                ORDINARY_OVERHEAD
            } else {
                ORDINARY_FACTOR * PRIORS.rates[feature] + ORDINARY_SPREADS * PRIORS.spreads[feature]
            };
            self.rates[feature] + self.covariance.variance(feature).max(0.0).sqrt() <= most
        })
    }

    /// The part of the cost of `counts` that the server adds to every such prompt.
    pub(crate) fn overhead(&self, counts: &Vector) -> f64 {
        OVERHEAD.iter().map(|&feature| self.rates[feature] * counts[feature]).sum()
    }

    pub(crate) fn is_young(&self) -> bool {
        self.samples < YOUTH
    }

    pub(crate) fn samples(&self) -> u32 {
        self.samples
    }

    /// What English prose costs this model, against a typical one.
    pub(crate) fn scale(&self) -> f64 {
        const PROSE: [(Feature, f64); 4] = [
            (Feature::Words, 1.0),
            (Feature::Letters, 3.0),
            (Feature::LateLetters, 0.6),
            (Feature::Punctuation, 0.15),
        ];
        let cost = |rates: &Vector| PROSE.iter().map(|&(it, share)| share * rates[it]).sum::<f64>();
        cost(&self.rates) / cost(&PRIORS.rates)
    }

    /// Learns that `counts` cost `observed`, whose variance is that of the measurement alone.
    pub(crate) fn learn(&mut self, counts: &Vector, observed: Estimate) {
        let error = observed.mean - self.cost(counts);
        let noise = self.noise(counts) + observed.variance;
        let variance = |gain: &Vector| gain.dot(counts).max(0.0) + noise;
        let mut gain = self.covariance.times(counts);
        let surprise = error / variance(&gain).sqrt();
        self.drift += DRIFT_WEIGHT * (surprise.clamp(-DRIFT_CLAMP, DRIFT_CLAMP) - self.drift);
        if self.is_young() && surprise.abs() > MAX_PULL || self.drift.abs() > DRIFT_LIMIT {
            self.make_room_for(error, counts);
            gain = self.covariance.times(counts);
        }

        let variance = variance(&gain).max((error / MAX_PULL).powi(2));
        self.rates.add_scaled(&gain, error / variance);
        self.covariance.add_outer(&gain, -1.0 / variance);
        self.keep_in_bounds();
        self.samples = self.samples.saturating_add(1);
        if self.samples.is_multiple_of(FORGET_EVERY) {
            self.covariance.scale(1.0 - FORGET_SHARE);
            self.add_prior(FORGET_SHARE);
        }
    }

    /// Learns from a sample with images, which says nothing reliable about its text.
    pub(crate) fn learn_images(&mut self, counts: &Vector, observed: Estimate) {
        let expected = self.estimate(counts);
        let error = observed.mean - expected.mean;
        let variance = (expected + observed).variance;
        let own = self.covariance.variance_mut(Feature::Images);
        let gain = *own * counts[Feature::Images] / variance;
        // Vendors price images many times apart, so doubt remains until a sample agrees.
        if error.abs() < SURPRISE * variance.sqrt() {
            *own *= (1.0 - gain * counts[Feature::Images]).clamp(0.0, 1.0);
        }
        let rate = self.rates[Feature::Images];
        self.rates[Feature::Images] += (gain * error).max(-rate / 2.0).min(2.0 * rate);
        self.keep_in_bounds();
    }

    /// Doubts all that was learned, as when another model starts to answer.
    pub(crate) fn reopen(&mut self) {
        // Halving keeps the doubt bounded where several models take turns under one name.
        self.covariance.scale(0.5);
        self.add_prior(1.0);
        (self.samples, self.drift) = (0, 0.0);
    }

    /// The prior is narrow to keep a new model's margin small, so a large error needs new room.
    /// Up to a doubling is put down to the rates and the rest to hidden overhead; later samples
    /// can shift the blame either way.
    fn make_room_for(&mut self, error: f64, counts: &Vector) {
        const OVERHEAD_SHARE: f64 = 0.3;
        const MAX_OVERHEAD_DOUBT: f64 = 300.0;
        let text = self.rates.clone().text_only();
        let share = (error / text.dot(counts).abs().max(1.0)).abs().min(1.0);
        if !self.is_young() {
            self.add_prior(0.5);
        }
        self.covariance.add_outer(&text, share * share);
        let beyond_doubling = error - self.cost(counts);
        let overhead = beyond_doubling.max((OVERHEAD_SHARE * error.abs()).min(MAX_OVERHEAD_DOUBT));
        for feature in [Feature::Requests, Feature::Toolsets] {
            if counts[feature] != 0.0 {
                *self.covariance.variance_mut(feature) += overhead * overhead;
            }
        }
        self.drift = 0.0;
    }

    fn noise(&self, counts: &Vector) -> f64 {
        let priors = &*PRIORS;
        let tokens = counts.gross_text(&self.rates);
        let volatile = priors.volatile.iter().filter(|&&(feature, _)| counts[feature] != 0.0).map(
            |&(feature, volatility)| {
                // What has proved cheap varies less.
                let cheapness =
                    (self.rates[feature] / priors.rates[feature].max(0.01)).clamp(0.3, 1.0);
                (counts[feature] * cheapness * volatility).powi(2)
            },
        );
        NOISE_FLOOR
            + NOISE_PER_TOKEN * tokens
            + (NOISE_SHARE * tokens).powi(2)
            + volatile.sum::<f64>()
    }

    fn add_prior(&mut self, share: f64) {
        self.covariance.add_outer(&PRIORS.text_rates, share * SHARED_SPREAD.powi(2));
        self.covariance.add_diagonal(&PRIORS.spreads, share);
    }

    fn keep_in_bounds(&mut self) {
        for (rate, &(lowest, highest)) in self.rates.0.iter_mut().zip(&PRIORS.bounds) {
            *rate = rate.max(lowest).min(highest);
        }
    }
}
