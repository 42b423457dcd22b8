//! What is believed about a model before its first reply.

use std::sync::LazyLock;

use super::Vector;
use super::text_priors::FITTED;
use crate::base::text::{Counts, Feature};

pub(crate) static PRIORS: LazyLock<Priors> = LazyLock::new(|| Priors {
    rates: Vector::from_fn(|feature| prior(feature).0),
    spreads: Vector::from_fn(|feature| prior(feature).1),
    volatile: Feature::ALL.iter().filter_map(|&it| Some((it, volatility(it)?))).collect(),
    bounds: Feature::ALL.iter().copied().map(bounds).collect(),
    text_rates: Vector::from_fn(|feature| prior(feature).0).text_only(),
});

pub(crate) struct Priors {
    pub(crate) rates: Vector,
    /// How far a rate differs between models, as a standard deviation.
    pub(crate) spreads: Vector,
    /// How far a rate differs between texts for one model, beyond what ordinary text does.
    pub(crate) volatile: Vec<(Feature, f64)>,
    pub(crate) bounds: Vec<(f64, f64)>,
    pub(crate) text_rates: Vector,
}

/// The cost of text for a typical tokenizer. It does not move with any calibration.
pub(crate) fn nominal(counts: &Counts) -> f64 {
    PRIORS.text_rates.dot_counts(counts)
}

/// The range that a rate is kept in. Those that correct another count can be negative.
fn bounds(feature: Feature) -> (f64, f64) {
    use Feature::*;
    match feature {
        OpenReasoning | PastReasoning => (-3.0, 1.0),
        SchemaNodes | Toolsets | DefaultSystem | Capitalized | ForeignWords => (-50.0, f64::MAX),
        Images => (0.1, 50.0),
        _ => (0.0, f64::MAX),
    }
}

/// A rate and its spread.
fn prior(feature: Feature) -> (f64, f64) {
    use Feature::*;
    if let Some(&(_, rate, spread)) = FITTED.iter().find(|(fitted, ..)| *fitted == feature) {
        return (rate, spread);
    }
    match feature {
        // Scripts that the corpus lacks. Three standard deviations above the rate reach a token for
        // each byte.
        Greek | Hebrew => (0.9, 0.4),
        Indic | Thai => (1.2, 0.6),
        Emoji => (2.2, 0.6),
        Symbols => (1.5, 0.5),
        RareTwoByte => (1.4, 0.3),
        RareThreeByte => (2.4, 0.4),
        RareFourByte => (3.7, 0.3),
        Accented => (0.9, 0.4),
        Repeats => (0.25, 0.08),
        Tabs => (0.6, 0.3),
        Controls => (0.8, 0.3),
        // Templates: OpenAI's framing at the low end, ChatML with a tools preamble at the high end.
        Requests => (4.0, 8.0),
        DefaultSystem => (0.0, 8.0),
        Toolsets => (30.0, 40.0),
        SchemaNodes => (0.7, 0.4),
        Messages => (4.0, 1.2),
        Calls => (10.0, 8.0),
        Results => (3.0, 5.0),
        OpenReasoning | PastReasoning => (0.0, 0.3),
        Images => (1.0, 0.3),
        Opaque => (1.0, 0.0),
        _ => (0.3, 0.1),
    }
}

fn volatility(feature: Feature) -> Option<f64> {
    use Feature::*;
    Some(match feature {
        // These pool scripts or characters that one tokenizer prices very differently.
        Indic | RareTwoByte => 0.2,
        Emoji | Symbols | RareThreeByte => 0.35,
        Han | Hangul => 0.08,
        Accented => 0.15,
        Unbroken | Clusters => 0.13,
        Repeats => 0.06,
        Rules | Spaces | BlankLines | Tabs => 0.03,
        Images => 0.15,
        Opaque => 0.4,
        _ => return None,
    })
}
