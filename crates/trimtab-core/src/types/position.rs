//! Places in a conversation that stay the same from one of its requests to the next.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// An item's place, counted from the start of the history, so that the system prompt is free to change.
///
/// Whatever outlives a request holds positions. All other code uses indexes into the transcript.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Position(u32);

impl Position {
    pub(crate) const START: Self = Self(0);
    pub(crate) const SECOND: Self = Self(1);

    /// `lead` is the number of system messages before the history.
    pub(crate) fn of(index: usize, lead: usize) -> Self {
        Self(index.saturating_sub(lead) as u32)
    }

    pub(crate) fn index(self, lead: usize) -> usize {
        lead + self.0 as usize
    }

    /// Where the same item stands once this many before it are gone. `None` if it is among them.
    pub(crate) fn slid(self, by: usize) -> Option<Self> {
        self.0.checked_sub(u32::try_from(by).ok()?).map(Self)
    }

    /// For a digest.
    pub(crate) fn bits(self) -> u64 {
        self.0.into()
    }
}

/// A stretch of one of an item's texts. It holds offsets, and never the text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Quote {
    pub(crate) item: Position,
    /// Which of the item's texts, not counting reasoning.
    pub(crate) text: u16,
    pub(crate) start: u32,
    pub(crate) end: u32,
    /// How often it is escaped: once in a message, and twice in the JSON or the script of a call.
    pub(crate) escapes: u8,
}

impl Quote {
    pub(crate) fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub(crate) fn len(&self) -> usize {
        self.range().len()
    }
}
