//! An online Bayesian linear fit (a Kalman filter) of counts to the tokens that an upstream reports.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::priors::PRIORS;
use super::{Estimate, Vector};
use crate::text::{FEATURES, Feature};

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

/// Process noise: every so many samples, this share of the prior's uncertainty comes back.
const FORGET_EVERY: u32 = 16;
const FORGET_SHARE: f64 = 0.01;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Calibration {
    rates: Vector,
    /// One row for each feature.
    #[serde(deserialize_with = "square")]
    covariance: Vec<Vector>,
    samples: u32,
    drift: f64,
}

impl Default for Calibration {
    fn default() -> Self {
        let covariance = vec![Vector::default(); FEATURES];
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

    pub(crate) fn estimate(&self, counts: &Vector) -> Estimate {
        self.estimate_with(counts, &self.spread_along(counts))
    }

    fn estimate_with(&self, counts: &Vector, spread: &Vector) -> Estimate {
        let unknown_rates = spread.dot(counts).max(0.0);
        Estimate { mean: self.cost(counts), variance: unknown_rates + self.noise(counts) }
    }

    pub(crate) fn is_young(&self) -> bool {
        self.samples < YOUTH
    }

    pub(crate) fn samples(&self) -> u32 {
        self.samples
    }

    /// What English prose costs this model, against a typical one.
    pub(crate) fn scale(&self) -> f64 {
        let mut prose = Vector::default();
        for (feature, share) in [
            (Feature::Words, 1.0),
            (Feature::Letters, 3.0),
            (Feature::LateLetters, 0.6),
            (Feature::Punctuation, 0.15),
        ] {
            prose[feature] = share;
        }
        self.cost(&prose) / PRIORS.rates.dot(&prose)
    }

    /// Learns that `counts` cost `observed`, whose variance is that of the measurement alone.
    pub(crate) fn learn(&mut self, counts: &Vector, observed: Estimate) {
        let mut gain = self.spread_along(counts);
        let mut expected = self.estimate_with(counts, &gain);
        let error = observed.mean - expected.mean;
        let deviations = |expected: Estimate| error / (expected + observed).deviation();
        let surprise = deviations(expected);
        self.drift += DRIFT_WEIGHT * (surprise.clamp(-DRIFT_CLAMP, DRIFT_CLAMP) - self.drift);
        if self.is_young() && surprise.abs() > MAX_PULL || self.drift.abs() > DRIFT_LIMIT {
            self.make_room_for(error, counts);
            gain = self.spread_along(counts);
            expected = self.estimate_with(counts, &gain);
        }

        let variance = (expected + observed).variance.max((error / MAX_PULL).powi(2));
        self.rates.add_scaled(&gain, error / variance);
        self.add_outer(&gain, -1.0 / variance);
        self.keep_in_bounds();
        self.samples = self.samples.saturating_add(1);
        if self.samples.is_multiple_of(FORGET_EVERY) {
            self.keep_share_of_doubt(1.0 - FORGET_SHARE);
            self.add_prior(FORGET_SHARE);
        }
    }

    /// Learns from a sample with images, which says nothing reliable about its text.
    pub(crate) fn learn_images(&mut self, counts: &Vector, observed: Estimate) {
        let (expected, index) = (self.estimate(counts), Feature::Images as usize);
        let error = observed.mean - expected.mean;
        let variance = (expected + observed).variance;
        let own = &mut self.covariance[index].0[index];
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
        self.keep_share_of_doubt(0.5);
        self.add_prior(1.0);
        (self.samples, self.drift) = (0, 0.0);
    }

    /// The prior is narrow to keep a new model's margin small, so a large error needs new room.
    /// Up to a doubling is put down to the rates and the rest to hidden overhead; later samples
    /// can shift the blame either way.
    fn make_room_for(&mut self, error: f64, counts: &Vector) {
        const OVERHEAD_SHARE: f64 = 0.3;
        const MAX_OVERHEAD_DOUBT: f64 = 300.0;
        let text = Vector::from_fn(|it| if it.is_text() { self.rates[it] } else { 0.0 });
        let share = (error / text.dot(counts).abs().max(1.0)).abs().min(1.0);
        if !self.is_young() {
            self.add_prior(0.5);
        }
        self.add_outer(&text, share * share);
        let beyond_doubling = error - self.cost(counts);
        let overhead = beyond_doubling.max((OVERHEAD_SHARE * error.abs()).min(MAX_OVERHEAD_DOUBT));
        for feature in [Feature::Requests, Feature::Toolsets] {
            if counts[feature] != 0.0 {
                self.covariance[feature as usize][feature] += overhead * overhead;
            }
        }
        self.drift = 0.0;
    }

    fn noise(&self, counts: &Vector) -> f64 {
        let priors = &*PRIORS;
        let tokens: f64 =
            (0..Feature::Requests as usize).map(|at| (counts.0[at] * self.rates.0[at]).abs()).sum();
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

    /// The covariance times `counts`.
    fn spread_along(&self, counts: &Vector) -> Vector {
        let mut product = Vector::default();
        counts.nonzero().for_each(|(row, count)| product.add_scaled(&self.covariance[row], count));
        product
    }

    fn add_outer(&mut self, vector: &Vector, factor: f64) {
        for (row, value) in vector.nonzero() {
            self.covariance[row].add_scaled(vector, factor * value);
        }
    }

    fn keep_share_of_doubt(&mut self, share: f64) {
        self.covariance.iter_mut().flat_map(|row| &mut row.0).for_each(|it| *it *= share);
    }

    fn add_prior(&mut self, share: f64) {
        self.add_outer(&PRIORS.text_rates, share * SHARED_SPREAD.powi(2));
        for (index, spread) in PRIORS.spreads.nonzero() {
            self.covariance[index].0[index] += share * spread * spread;
        }
    }

    fn keep_in_bounds(&mut self) {
        for (rate, &(lowest, highest)) in self.rates.0.iter_mut().zip(&PRIORS.bounds) {
            *rate = rate.max(lowest).min(highest);
        }
    }
}

fn square<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Vector>, D::Error> {
    let rows = Vec::deserialize(deserializer)?;
    if rows.len() == FEATURES {
        Ok(rows)
    } else {
        Err(D::Error::custom("the covariance is not square"))
    }
}
