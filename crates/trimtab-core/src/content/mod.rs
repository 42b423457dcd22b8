//! Reads what the texts of a history say: who wrote them, what a call does, and how it ended.
//!
//! Formats do not state these things, so they are known by the conventions that agents share.

pub(crate) mod call;
mod command;
pub(crate) mod markup;
pub(crate) mod outcome;
pub(crate) mod source;
pub(crate) mod summary;
