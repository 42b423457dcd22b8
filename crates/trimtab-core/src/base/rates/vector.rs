//! One real number for each feature.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::base::simd::vectorized;
use crate::base::text::{Counts, FEATURES, Feature, TEXT_FEATURES};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<f64>", into = "Vec<f64>")]
pub(crate) struct Vector(pub(crate) [f64; FEATURES]);

impl Vector {
    pub(crate) fn from_fn(mut value: impl FnMut(Feature) -> f64) -> Self {
        Self(std::array::from_fn(|index| value(Feature::ALL[index])))
    }

    pub(crate) fn text_only(mut self) -> Self {
        self.0[TEXT_FEATURES..].fill(0.0);
        self
    }

    #[inline(always)]
    pub(crate) fn dot(&self, other: &Self) -> f64 {
        sum(FEATURES, |at| self.0[at] * other.0[at])
    }

    pub(crate) fn dot_counts(&self, counts: &Counts) -> f64 {
        vectorized!(sum(FEATURES, |at| self.0[at] * f64::from(counts.0[at])))
    }

    /// Like [`Self::dot`] over the text features, with every product taken as positive.
    pub(crate) fn gross_text(&self, other: &Self) -> f64 {
        sum(TEXT_FEATURES, |at| (self.0[at] * other.0[at]).abs())
    }

    #[inline(always)]
    pub(crate) fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.0.iter_mut().zip(&other.0).for_each(|(value, other)| *value += factor * other);
    }

    /// The features that are not zero. They are found with a mask, since a branch for each feature
    /// would often be mispredicted.
    #[inline(always)]
    pub(crate) fn nonzero(&self) -> impl Iterator<Item = (usize, f64)> {
        const { assert!(FEATURES <= u64::BITS as usize) };
        let mut mask = (0..FEATURES).fold(0, |mask, at| mask | u64::from(self.0[at] != 0.0) << at);
        std::iter::from_fn(move || {
            let at = mask.trailing_zeros() as usize;
            mask &= mask.wrapping_sub(1);
            Some((at, *self.0.get(at)?))
        })
    }

    /// Moves this much reasoning from open to past, as a new user message does.
    pub(crate) fn close_reasoning(&mut self, tokens: f64) {
        self[Feature::OpenReasoning] -= tokens;
        self[Feature::PastReasoning] += tokens;
    }
}

/// Separate sums let the compiler use vector instructions.
#[inline(always)]
fn sum(terms: usize, term: impl Fn(usize) -> f64) -> f64 {
    const LANES: usize = 4;
    let mut sums = [0.0; LANES];
    for group in 0..terms / LANES {
        (0..LANES).for_each(|lane| sums[lane] += term(group * LANES + lane));
    }
    sums.into_iter().chain((terms - terms % LANES..terms).map(term)).sum()
}

impl Default for Vector {
    fn default() -> Self {
        Self([0.0; FEATURES])
    }
}

impl From<&Counts> for Vector {
    fn from(counts: &Counts) -> Self {
        Self(std::array::from_fn(|at| counts.0[at].into()))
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

/// A vector of whole counts at half the size, for keeping. Counts up to 16 million stay exact.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vector", into = "Vector")]
pub(crate) struct Compact([f32; FEATURES]);

impl Compact {
    pub(crate) fn add_to(&self, counts: &mut Counts) {
        *counts += &Counts(self.0.map(|count| count as u32));
    }
}

impl Default for Compact {
    fn default() -> Self {
        Self([0.0; FEATURES])
    }
}

impl From<Vector> for Compact {
    fn from(vector: Vector) -> Self {
        Self(std::array::from_fn(|at| vector.0[at] as f32))
    }
}

impl From<Compact> for Vector {
    fn from(compact: Compact) -> Self {
        Self(std::array::from_fn(|at| compact.0[at].into()))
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
