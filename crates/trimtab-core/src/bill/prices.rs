//! What a model charges for input.

use serde::{Deserialize, Serialize};

/// One model's prices.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prices {
    /// The full price of a million tokens, if that is known.
    pub per_million: Option<f64>,
    /// For a prompt of the usual size.
    pub rates: Rates,
    /// A prompt of more than so many tokens pays these rates, for all of its tokens.
    pub long_context: Option<(u32, Rates)>,
}

/// The price of a token, as a multiple of the full price.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    /// It is neither read from the cache nor written to it.
    pub input: f64,
    /// It is read from the cache.
    pub cached: f64,
    /// It is written to the cache for minutes.
    pub written: f64,
    /// It is written to the cache for an hour.
    pub written_for_an_hour: f64,
}

/// How long a cache keeps what is written to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Retention {
    /// Five minutes from its last use.
    #[default]
    Minutes,
    /// An hour from its last use.
    Hour,
}

/// Those of an unknown model.
impl Default for Rates {
    fn default() -> Self {
        Self { input: 1.0, cached: 0.1, written: 1.25, written_for_an_hour: 2.0 }
    }
}

impl Prices {
    pub(super) fn rates_for(&self, prompt_tokens: f64) -> Rates {
        let long = self.long_context.filter(|&(above, _)| prompt_tokens > above.into());
        long.map_or(self.rates, |(_, rates)| rates)
    }
}

impl Retention {
    /// How long that is.
    pub fn seconds(self) -> f64 {
        match self {
            Self::Minutes => 300.0,
            Self::Hour => 3_600.0,
        }
    }
}
