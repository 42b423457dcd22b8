//! How unsure a calibration is of its rates, and of how they move together.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Vector;
use crate::text::{FEATURES, Feature};

/// A symmetric matrix with one row for each feature. Copies share their rows until one changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Vec<Vector>")]
pub(super) struct Covariance(Arc<[Vector]>);

impl Covariance {
    pub(super) fn zero() -> Self {
        Self(vec![Vector::default(); FEATURES].into())
    }

    /// The variance of what `counts` cost. A text has few of the features, so only those are read.
    pub(super) fn variance_along(&self, counts: &Vector) -> f64 {
        let (mut terms, mut found) = ([(0, 0.0); FEATURES], 0);
        for (index, &count) in counts.0.iter().enumerate() {
            terms[found] = (index, count);
            found += usize::from(count != 0.0);
        }
        let mut variance = 0.0;
        for (position, &(index, count)) in terms[..found].iter().enumerate() {
            let row = &self.0[index].0;
            let earlier: f64 = terms[..position].iter().map(|&(at, other)| row[at] * other).sum();
            variance += count * (2.0 * earlier + row[index] * count);
        }
        variance.max(0.0)
    }

    pub(super) fn times(&self, counts: &Vector) -> Vector {
        let mut product = Vector::default();
        counts.nonzero().for_each(|(row, count)| product.add_scaled(&self.0[row], count));
        product
    }

    pub(super) fn variance_mut(&mut self, feature: Feature) -> &mut f64 {
        &mut self.rows_mut()[feature as usize][feature]
    }

    /// Adds doubt about each rate by itself, given as a standard deviation.
    pub(super) fn add_diagonal(&mut self, spreads: &Vector, factor: f64) {
        let rows = self.rows_mut();
        spreads.nonzero().for_each(|(at, spread)| rows[at].0[at] += factor * spread * spread);
    }

    pub(super) fn add_outer(&mut self, vector: &Vector, factor: f64) {
        let rows = self.rows_mut();
        vector.nonzero().for_each(|(row, value)| rows[row].add_scaled(vector, factor * value));
    }

    pub(super) fn scale(&mut self, factor: f64) {
        self.rows_mut().iter_mut().flat_map(|row| &mut row.0).for_each(|it| *it *= factor);
    }

    fn rows_mut(&mut self) -> &mut [Vector] {
        Arc::make_mut(&mut self.0)
    }
}

impl TryFrom<Vec<Vector>> for Covariance {
    type Error = &'static str;

    fn try_from(rows: Vec<Vector>) -> Result<Self, Self::Error> {
        (rows.len() == FEATURES).then(|| Self(rows.into())).ok_or("the covariance is not square")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_only_the_features_present_gives_the_whole_product() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut vector = |share: f64| {
            Vector::from_fn(|_| if random.f64() < share { random.f64() - 0.3 } else { 0.0 })
        };
        let mut covariance = Covariance::zero();
        (0..8).for_each(|_| covariance.add_outer(&vector(1.0), 0.5));
        for tenths in (0..=10).cycle().take(500) {
            let counts = vector(f64::from(tenths) / 10.0);
            let whole = covariance.times(&counts).dot(&counts);
            assert!((covariance.variance_along(&counts) - whole).abs() <= 1e-9 * whole);
        }
    }
}
