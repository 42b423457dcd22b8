//! Describes a fitted request for people: `explain`, the status page, and warnings.

mod breakdown;
mod fitted;
pub(crate) mod stretches;
mod view;
pub(crate) mod warnings;

pub use breakdown::{Breakdown, Excerpt, MessageCost};
pub(crate) use fitted::Fitted;
pub use view::{ConversationView, MessageView, Overlap};
