//! Learns from an upstream's answers: what text costs, how far its counts can be trusted, and its window.
//!
//! Counts come in through [`from_usage`] and refusals through [`from_refusal`], whether they arrive
//! before the reply or in the middle of it. Both change only what they are handed.

mod evidence;
mod explanation;
mod knowledge;
mod observation;
mod refusal;
mod sample;
mod sent;
mod trust;
mod usage;

pub(crate) use evidence::Evidence;
pub(crate) use knowledge::{Knowledge, Quirks};
pub(crate) use refusal::{from_late_refusal, from_refusal};
pub use sample::Sample;
pub(crate) use sent::Sent;
pub(crate) use trust::Trust;
pub use usage::Lesson;
pub(crate) use usage::from_usage;
