#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod base;
mod edit;
mod estimate;
mod excerpt;
mod fitter;
mod ladder;
#[cfg(feature = "unstable-loss")]
pub mod loss;
mod memory;
mod model;
mod overflow;
mod read;
mod reply;
mod wire;

pub use base::unreadable::Unreadable;
pub use fitter::{
    Breakdown, Delivery, Excerpt, Exchange, Fitter, Footprint, Lesson, MessageCost, Outgoing,
    Prepared, Receipt, Record, RecordKey, Recovery, Sample, Sketch, SketchedMessage, Snapshot,
    Target,
};
pub use model::addition::Purpose;
pub use model::budget::{Budget, Source, Window};
pub use model::event::{Event, OverflowKind};
pub use model::plan::Cuts;
pub use model::policy::{Mode, Oversize, Policy};
pub use model::request::{Caller, Format, Request};
pub use model::transcript::Role;
pub use model::usage::Usage;
pub use model::warning::Warning;
pub use overflow::Refusal;
pub use reply::{Opening, StreamReader};

/// The named counts that estimates are built on, for fitting their priors. The names and their
/// meanings may change in any release.
#[cfg(feature = "unstable-counts")]
pub fn text_counts(text: &str) -> Vec<(String, u32)> {
    use base::text;
    let quoted = serde_json::Value::from(text).to_string();
    let counts = text::counts_of(&quoted.as_bytes()[1..]);
    let features = text::Feature::ALL[..text::TEXT_FEATURES].iter();
    features.map(|&feature| (format!("{feature:?}"), counts[feature])).collect()
}
