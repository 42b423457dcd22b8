//! What trimtab would have done with saved conversations, and which settings to recommend for them.

pub(crate) mod advice;
mod bill;
mod chains;
mod play;
mod script;
mod sent;
pub(crate) mod text;

pub(crate) use bill::Prices;
pub(crate) use play::Replay;
pub(crate) use script::Script;
