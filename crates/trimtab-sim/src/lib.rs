//! Development tools for trimtab. Nothing here is part of the product, or stable.

pub mod agents;
pub mod api;
pub mod bench;
pub mod chats;
pub mod corpus;
pub mod demo;
pub mod http;
pub mod live;
pub mod priors;
pub mod proxy;
pub mod replay;
pub mod scoreboard;
pub mod soak;
pub mod upstream;

/// The value below which this share of `values` lies; NaN if there are none.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len().saturating_sub(1);
    sorted.get((last as f64 * share).round() as usize).copied().unwrap_or(f64::NAN)
}
