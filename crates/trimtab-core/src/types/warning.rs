//! Signs that a model is being starved, which its operator can do something about.

/// It displays as the cause and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// System messages or settings had to be dropped.
    #[error(
        "system messages, settings and unknown items nearly fill the budget by themselves, so \
         the oldest of them are dropped; use a larger window or start a new conversation"
    )]
    InstructionsDropped,
    /// No history fits at all.
    #[error(
        "the system prompt and tools alone leave no room in the window, whatever is cut; use a \
         larger window, or fewer tools"
    )]
    NoRoom,
    /// The model keeps getting only the ends of what it asked for.
    #[error(
        "fresh tool results are clipped step after step, so the model does not see all that it \
         reads; use a larger window, a smaller reserve or fewer tools"
    )]
    ResultsClipped,
    /// The rules, files or task that a conversation opened with are not sent whole.
    #[error(
        "part of the conversation's opening (its rules, files or task) had to be cut; use a larger \
         window or a shorter opening"
    )]
    OpeningCut,
}
