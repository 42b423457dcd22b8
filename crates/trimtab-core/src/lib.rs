#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod budget;
mod cache;
mod estimate;
mod event;
mod fitter;
mod hash;
mod json;
mod overflow;
mod plan;
mod policy;
mod read;
mod reply;
mod simd;
mod splice;
mod text;
mod transcript;
mod wire;

pub use budget::{Budget, Source, Window};
pub use event::{Event, OverflowKind};
pub use fitter::{
    Breakdown, Delivery, Exchange, Fitter, Footprint, Lesson, MessageCost, Outgoing, Receipt,
    Record, RecordKey, Recovery, Sample, Snapshot, Target,
};
pub use overflow::Refusal;
pub use plan::Cuts;
pub use policy::{Mode, Oversize, Policy};
pub use read::{Caller, Request, Unreadable};
pub use reply::{Opening, StreamReader, Usage};
pub use transcript::Role;
pub use wire::Format;

/// The named counts that estimates are built on, for fitting their priors. The names and their
/// meanings may change in any release.
#[cfg(feature = "unstable-counts")]
pub fn text_counts(text: &str) -> Vec<(String, u32)> {
    let quoted = serde_json::Value::from(text).to_string();
    let counts = text::counts_of(&quoted.as_bytes()[1..]);
    let features = text::Feature::ALL[..text::TEXT_FEATURES].iter();
    features.map(|&feature| (format!("{feature:?}"), counts[feature])).collect()
}
