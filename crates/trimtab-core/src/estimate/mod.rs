//! What a prompt will cost: tokens measured for a prefix of it, plus the learned cost of the rest.

mod anchor;
mod calibration;
pub(crate) mod covariance;
mod estimator;

pub(crate) use anchor::{Anchor, Shortfall, Unexplained};
pub(crate) use calibration::{Calibration, PRIOR, SURPRISE};
pub(crate) use estimator::{Basis, Estimator};

/// In tokens.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    pub(crate) mean: f64,
    pub(crate) variance: f64,
}

impl Estimate {
    pub(crate) fn deviation(self) -> f64 {
        self.variance.max(0.0).sqrt()
    }

    /// The mean and a margin of so many standard deviations.
    pub(crate) fn upper(self, margin: f64) -> f64 {
        self.mean + margin * self.deviation()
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
