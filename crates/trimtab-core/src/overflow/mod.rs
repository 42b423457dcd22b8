//! What refusals and truncations say about a window.

mod evidence;
mod refusal;
mod wordings;

pub(crate) use evidence::Evidence;
pub use refusal::Refusal;
pub(crate) use refusal::{Cause, Overflow};
