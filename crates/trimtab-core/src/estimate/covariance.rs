//! How unsure a calibration is of its rates, and of how they move together.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::base::rates::Vector;
use crate::base::simd::vectorized;
use crate::base::text::{FEATURES, Feature};

/// A symmetric matrix with one row for each feature.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Covariance(Box<[Vector]>);

impl Covariance {
    pub(super) fn zero() -> Self {
        Self(vec![Vector::default(); FEATURES].into())
    }

    /// The variance of what `counts` cost.
    pub(super) fn variance_along(&self, counts: &Vector) -> f64 {
        vectorized!(self.product(counts).dot(counts).max(0.0))
    }

    pub(super) fn times(&self, counts: &Vector) -> Vector {
        vectorized!(self.product(counts))
    }

    pub(super) fn variance(&self, feature: Feature) -> f64 {
        self.0[feature as usize][feature]
    }

    pub(super) fn variance_mut(&mut self, feature: Feature) -> &mut f64 {
        &mut self.0[feature as usize][feature]
    }

    /// Adds doubt about each rate by itself, given as a standard deviation.
    pub(super) fn add_diagonal(&mut self, spreads: &Vector, factor: f64) {
        spreads.nonzero().for_each(|(at, spread)| self.0[at].0[at] += factor * spread * spread);
    }

    pub(super) fn add_outer(&mut self, vector: &Vector, factor: f64) {
        vectorized!(for (row, value) in vector.nonzero() {
            self.0[row].add_scaled(vector, factor * value);
        });
    }

    pub(super) fn is_sound(&self, limit: f64) -> bool {
        let is_sound = |(at, row): (usize, &Vector)| {
            row.0[at] > -1e-6 && row.0.iter().all(|value| value.abs() <= limit)
        };
        self.0.iter().enumerate().all(is_sound)
    }

    pub(super) fn scale(&mut self, factor: f64) {
        self.0.iter_mut().flat_map(|row| &mut row.0).for_each(|it| *it *= factor);
    }

    fn unpack(text: &str) -> Option<Self> {
        let (bytes, mut covariance) = (STANDARD.decode(text).ok()?, Self::zero());
        let mut values = bytes.as_chunks().0.iter().map(|&it| f64::from(f32::from_le_bytes(it)));
        for (row, column) in
            (0..FEATURES).flat_map(|row| (0..=row).map(move |column| (row, column)))
        {
            let value = values.next()?;
            (covariance.0[row].0[column], covariance.0[column].0[row]) = (value, value);
        }
        Some(covariance)
    }

    /// A text has few of the features, and only their rows are read.
    #[inline(always)]
    fn product(&self, counts: &Vector) -> Vector {
        let mut product = Vector::default();
        for (row, count) in counts.nonzero() {
            product.add_scaled(&self.0[row], count);
        }
        product
    }
}

/// The stored form of a symmetric matrix: its lower triangle row by row, as little-endian `f32` in base64.
pub(crate) fn pack(rows: &[Vector]) -> String {
    let triangle = rows.iter().enumerate().flat_map(|(at, row)| row.0.iter().take(at + 1));
    STANDARD.encode(triangle.flat_map(|&it| (it as f32).to_le_bytes()).collect::<Vec<u8>>())
}

impl From<Covariance> for String {
    fn from(covariance: Covariance) -> Self {
        pack(&covariance.0)
    }
}

impl TryFrom<String> for Covariance {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::unpack(&text).ok_or("the covariance is not square")
    }
}
