//! Signs that a model is being starved, which its operator can do something about.

/// It displays as the cause and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// Items that are not history had to be dropped.
    #[error(
        "items that define tools, change settings or are unknown fill the budget by themselves, so \
         the oldest of them are dropped; use a larger window or start a new conversation"
    )]
    LastingDropped,
}
