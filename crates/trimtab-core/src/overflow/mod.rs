//! Reads an upstream's error for a cause that a changed request can avoid.

mod refusal;
mod wordings;

pub use refusal::Refusal;
pub(crate) use refusal::{Cause, MIN_LIMIT, Overflow};
