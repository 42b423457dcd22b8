//! Works on requests that people have saved, and calls no upstream.

pub(crate) mod explain;
pub(crate) mod saved;
