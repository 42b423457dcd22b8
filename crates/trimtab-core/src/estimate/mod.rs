//! What a prompt will cost: tokens measured for a prefix of it, plus the learned cost of the rest.

mod anchor;
mod calibration;
pub(crate) mod covariance;
mod estimator;

pub(crate) use anchor::{Anchor, Shortfall, Unexplained};
pub(crate) use calibration::{Calibration, ORDINARY_OVERHEAD, PRIOR, SURPRISE};
pub(crate) use estimator::{Basis, Estimator};

/// An estimate is rough if its deviation is above this share of it.
const ROUGH: f64 = 0.2;
/// The truth is seldom more than this many deviations below a rough estimate.
const MOST_BELOW: f64 = 2.5;
/// Nor is the truth often less than this share of a rough estimate.
const LEAST_SHARE: f64 = 0.2;

/// A prompt's estimated size in tokens, with its uncertainty.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    pub(crate) mean: f64,
    pub(crate) variance: f64,
}

impl Estimate {
    pub(crate) fn deviation(self) -> f64 {
        self.variance.max(0.0).sqrt()
    }

    /// The mean and a margin of this many standard deviations.
    pub(crate) fn upper(self, margin: f64) -> f64 {
        self.mean + margin * self.deviation()
    }

    /// Whether it is little more than a guess, as for a script that has not been measured on this model.
    pub(crate) fn is_rough(self) -> bool {
        self.deviation() > ROUGH * self.mean
    }

    /// The size that may be held against a request: the mean, or for a guess the least that is plausible.
    pub(crate) fn at_least(self) -> f64 {
        let lowest = self.upper(-MOST_BELOW).max(LEAST_SHARE * self.mean);
        if self.is_rough() { lowest } else { self.mean }
    }

    pub(crate) fn tokens(self) -> u32 {
        self.mean.round().max(1.0) as u32
    }
}

impl std::ops::Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { mean: self.mean + other.mean, variance: self.variance + other.variance }
    }
}
