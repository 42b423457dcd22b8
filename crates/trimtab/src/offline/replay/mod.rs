//! What trimtab would have done with saved conversations, and which settings to recommend for them.

pub(crate) mod advice;
mod chains;
mod hour;
mod play;
mod prices;
mod script;
mod sent;
pub(crate) mod text;

pub(crate) use play::Replay;
pub(crate) use prices::GivenPrices;
pub(crate) use script::Script;
