//! Signs that a model is being starved, which its operator can do something about.

use crate::types::budget::{self, Budget};

/// A history needs so many tokens, or half as many as precede it if that is fewer.
const MIN_ROOM: u32 = 4_096;
const ROUNDING: u32 = 500;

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
    /// What precedes the history leaves too little for it, even with unused tools folded.
    #[error(
        "the system prompt and tools take about {fixed} of {size} tokens, which leaves too little \
         for the work and the reply; allow at least {needed}, or use fewer tools"
    )]
    LittleRoom {
        /// Their tokens, rounded so that the same prompt gives the same warning.
        fixed: u32,
        /// The window, or the cap if that binds.
        size: u32,
        /// A window that would do.
        needed: u32,
    },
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

impl Warning {
    /// [`Self::LittleRoom`], if that holds for a system prompt and tools of `fixed` tokens.
    #[doc(hidden)]
    pub fn of_room(fixed: u32, allowance: Option<u32>, budget: &Budget) -> Option<Self> {
        let fixed = fixed.saturating_add(ROUNDING / 2) / ROUNDING * ROUNDING;
        let prompt = fixed.saturating_add(MIN_ROOM.min(fixed / 2));
        // The reply is given a small allowance in full, and otherwise up to a quarter of a window.
        let reserve = allowance.filter(|_| !budget::is_constant(allowance)).unwrap_or(prompt / 3);
        let needed = prompt.saturating_add(reserve).checked_next_multiple_of(MIN_ROOM)?;
        let size = if budget.capped { budget.effective_budget } else { budget.window };
        (prompt > budget.effective_budget && needed > size).then_some(Self::LittleRoom {
            fixed,
            size,
            needed,
        })
    }
}
