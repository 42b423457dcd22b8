//! Excerpts that ride in a kept message. They are held as offsets, never as text.

use serde::{Deserialize, Serialize};

use crate::base::rates::Compact;
use crate::types::transcript::{Role, Transcript};

/// Why a block of excerpts is added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// Notes of what the user said in turns that were dropped. They ride in a user message.
    Words,
    /// Notes of old calls and results. They ride in a tool result.
    Work,
    /// Dropped passages that bear on the user message that they ride in.
    Recall,
    /// An earlier result that was cut, in a result which says only that nothing has changed since.
    Repeat,
}

impl Purpose {
    /// Whether it is added between cuts, for the item that it rides in.
    pub(crate) fn is_recall(self) -> bool {
        matches!(self, Self::Recall | Self::Repeat)
    }

    pub(crate) fn rides_in_result(self) -> bool {
        matches!(self, Self::Work | Self::Repeat)
    }
}

/// One block of excerpts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Addition {
    pub(crate) purpose: Purpose,
    /// The position in the history of the item that it rides in.
    pub(crate) carrier: u32,
    /// For a recall, the conversation's identity up to the carrier, whose words chose it.
    pub(crate) identity: u64,
    pub(crate) pieces: Vec<Piece>,
    /// Of the text as it is sent, markers included.
    pub(crate) digest: u64,
    pub(crate) counts: Compact,
    pub(crate) tokens: u32,
}

/// A stretch of one of an item's texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct Piece {
    /// The item's position in the history, and which of its texts.
    pub(crate) item: u32,
    pub(crate) text: u16,
    pub(crate) start: u32,
    pub(crate) end: u32,
    pub(crate) style: Style,
}

/// What a piece is, which decides how it is set apart from the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Style {
    /// Part of what the user or the assistant said.
    #[serde(rename = "p")]
    Passage,
    /// A tool's name, which opens what is noted of its call.
    #[serde(rename = "t")]
    Tool,
    /// The start of that call's arguments.
    #[serde(rename = "a")]
    Arguments,
    /// An empty piece, which opens what is noted of messages that are no calls.
    #[serde(rename = "m")]
    Messages,
    #[serde(rename = "l")]
    Line,
    /// A path or an identifier.
    #[serde(rename = "n")]
    Name,
}

/// Plans hold hundreds of pieces, so they are stored without field names.
type Stored = (u32, u16, u32, u32, Style);

impl From<Stored> for Piece {
    fn from((item, text, start, end, style): Stored) -> Self {
        Self { item, text, start, end, style }
    }
}

impl From<Piece> for Stored {
    fn from(Piece { item, text, start, end, style }: Piece) -> Self {
        (item, text, start, end, style)
    }
}

impl Piece {
    pub(crate) fn len(&self) -> usize {
        (self.end - self.start) as usize
    }
}

impl Addition {
    /// About the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.pieces[..])
    }

    /// Whether this request still has an item for it to ride in.
    pub(crate) fn has_carrier(&self, transcript: &Transcript) -> bool {
        let index = transcript.lead() + self.carrier as usize;
        let role = if self.purpose.rides_in_result() { Role::Tool } else { Role::User };
        index < transcript.len()
            && transcript[index].role == role
            && transcript.prose_of(&transcript[index]).next().is_some()
            && (!self.purpose.is_recall() || transcript.identity(index + 1) == self.identity)
    }
}
