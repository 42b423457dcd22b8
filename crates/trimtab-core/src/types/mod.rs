//! The types that every format and every stage shares.

pub(crate) mod addition;
pub(crate) mod budget;
pub(crate) mod event;
pub(crate) mod facts;
pub(crate) mod folding;
pub(crate) mod plan;
pub(crate) mod policy;
pub(crate) mod position;
pub(crate) mod request;
pub(crate) mod target;
pub(crate) mod transcript;
pub(crate) mod usage;
pub(crate) mod warning;
