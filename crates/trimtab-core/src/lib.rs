#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod base;
#[doc(hidden)]
pub mod bill;
mod edit;
mod estimate;
mod excerpt;
mod exchange;
mod fitter;
mod history;
mod learn;
#[cfg(feature = "unstable-loss")]
#[doc(hidden)]
pub mod loss;
mod overflow;
mod plan;
mod read;
mod reply;
mod report;
mod store;
mod types;
mod wire;

pub use base::unreadable::Unreadable;
pub use exchange::{Delivery, Exchange, Outgoing, Receipt, Recovery};
pub use fitter::Fitter;
pub use learn::{Lesson, Sample};
pub use overflow::Refusal;
pub use reply::StreamReader;
pub use types::budget::{Budget, Source, Window};
pub use types::event::{Event, OverflowKind};
pub use types::plan::Cuts;
pub use types::policy::{Mode, Oversize, Policy};
pub use types::request::{Caller, Format, Request};
pub use types::target::{Profile, Target};
pub use types::usage::Usage;

// What only the proxy needs. It may change in any release.
#[doc(hidden)]
pub use self::{
    reply::ReplyStart,
    report::{Breakdown, ConversationView, Excerpt, MessageCost, MessageView},
    report::{Overlap, stretches::Stretch},
    store::migrate::{record as migrate_record, snapshot as migrate_snapshot},
    store::{Checkpoint, Footprint, Record, RecordKey, Snapshot},
    types::{addition::Purpose, plan::MessageFate, transcript::Role, warning::Warning},
    wire::{stored_references, unbounded_attachment},
};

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
