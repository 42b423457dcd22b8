//! Excerpts that ride in a kept message. They are held as offsets, never as text.

use std::ops::Range;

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
    /// Passages from the clipped middle of the user's newest message, which they ride in.
    Middle,
}

impl Purpose {
    /// Whether it is added between cuts, for the item that it rides in.
    pub(crate) fn is_recall(self) -> bool {
        matches!(self, Self::Recall | Self::Repeat | Self::Middle)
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
    /// The item's position in the history, and which of its texts, not counting reasoning.
    pub(crate) item: u32,
    pub(crate) text: u16,
    pub(crate) start: u32,
    pub(crate) end: u32,
    pub(crate) style: Style,
    pub(crate) gaps: Gaps,
}

/// On which sides of a piece text is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gaps {
    pub(crate) before: bool,
    pub(crate) after: bool,
}

impl Gaps {
    pub(crate) const NONE: Self = Self { before: false, after: false };
    pub(crate) const BOTH: Self = Self { before: true, after: true };
}

/// What a piece is, which decides how it is set apart from the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Style {
    /// Part of what the user or the assistant said.
    #[serde(rename = "p")]
    Passage,
    /// The name of a tool that was called.
    #[serde(rename = "t")]
    Tool,
    /// That call's main argument.
    #[serde(rename = "s")]
    Subject,
    /// The start of its arguments as JSON, if none of them is a text.
    #[serde(rename = "a")]
    Arguments,
    /// Part of a result, which shows how the call ended.
    #[serde(rename = "r")]
    Result,
    /// The same for a call that failed or was refused.
    #[serde(rename = "f")]
    Failure,
    /// An empty piece that stands for a message of the user's.
    #[serde(rename = "u")]
    Turn,
    /// An empty piece that stands for steps which are left out.
    #[serde(rename = "g")]
    Gap,
    /// The file or the command that the next lines are from.
    #[serde(rename = "o")]
    Origin,
    /// Whole lines.
    #[serde(rename = "l")]
    Lines,
    /// Whole lines of a patch, which are quoted as it leaves them in the file.
    #[serde(rename = "d")]
    Patched,
    /// The file that the next names are from.
    #[serde(rename = "h")]
    NamesOrigin,
    /// A path or an identifier.
    #[serde(rename = "n")]
    Name,
}

impl Style {
    pub(crate) fn is_lines(self) -> bool {
        matches!(self, Self::Lines | Self::Patched)
    }
}

/// Plans hold hundreds of pieces, so they are stored without field names, and the gaps as bits.
#[derive(Serialize, Deserialize)]
struct Stored(u32, u16, u32, u32, Style, #[serde(default)] u8);

impl From<Stored> for Piece {
    fn from(Stored(item, text, start, end, style, gaps): Stored) -> Self {
        let gaps = Gaps { before: gaps & 1 != 0, after: gaps & 2 != 0 };
        Self { item, text, start, end, style, gaps }
    }
}

impl From<Piece> for Stored {
    fn from(Piece { item, text, start, end, style, gaps }: Piece) -> Self {
        Self(item, text, start, end, style, u8::from(gaps.before) | u8::from(gaps.after) << 1)
    }
}

impl Piece {
    pub(crate) fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub(crate) fn len(&self) -> usize {
        self.range().len()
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
