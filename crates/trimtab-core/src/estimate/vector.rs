//! One real number for each feature.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::text::{Counts, FEATURES, Feature};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<f64>", into = "Vec<f64>")]
pub(crate) struct Vector(pub(super) [f64; FEATURES]);

impl Vector {
    pub(crate) fn from_fn(mut value: impl FnMut(Feature) -> f64) -> Self {
        Self(std::array::from_fn(|index| value(Feature::ALL[index])))
    }

    pub(crate) fn dot(&self, other: &Self) -> f64 {
        // Separate sums let the compiler use vector instructions.
        let (ours, theirs) = (self.0.as_chunks::<4>(), other.0.as_chunks::<4>());
        let mut sums = [0.0; 4];
        for (a, b) in ours.0.iter().zip(theirs.0) {
            (0..4).for_each(|lane| sums[lane] += a[lane] * b[lane]);
        }
        let rest = ours.1.iter().zip(theirs.1).map(|(a, b)| a * b);
        sums.into_iter().chain(rest).sum()
    }

    pub(crate) fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.0.iter_mut().zip(&other.0).for_each(|(value, other)| *value += factor * other);
    }

    pub(super) fn nonzero(&self) -> impl Iterator<Item = (usize, f64)> {
        self.0.iter().copied().enumerate().filter(|&(_, value)| value != 0.0)
    }

    /// A new user message has made this much reasoning a thing of the past.
    pub(crate) fn close_reasoning(&mut self, tokens: f64) {
        self[Feature::OpenReasoning] -= tokens;
        self[Feature::PastReasoning] += tokens;
    }
}

impl Default for Vector {
    fn default() -> Self {
        Self([0.0; FEATURES])
    }
}

impl From<&Counts> for Vector {
    fn from(counts: &Counts) -> Self {
        Self(counts.0.map(f64::from))
    }
}

impl From<Vector> for Vec<f64> {
    fn from(vector: Vector) -> Self {
        vector.0.into()
    }
}

impl TryFrom<Vec<f64>> for Vector {
    type Error = String;

    fn try_from(values: Vec<f64>) -> Result<Self, String> {
        let wrong =
            |values: Vec<f64>| format!("expected {FEATURES} numbers, found {}", values.len());
        values.try_into().map(Self).map_err(wrong)
    }
}

impl Index<Feature> for Vector {
    type Output = f64;

    fn index(&self, feature: Feature) -> &f64 {
        &self.0[feature as usize]
    }
}

impl IndexMut<Feature> for Vector {
    fn index_mut(&mut self, feature: Feature) -> &mut f64 {
        &mut self.0[feature as usize]
    }
}
