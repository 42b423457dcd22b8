//! Excerpts that are inserted in a kept message. They are held as offsets, never as text.

use serde::{Deserialize, Serialize};

use crate::base::rates::Compact;
use crate::types::position::{Position, Quote};
use crate::types::transcript::{Role, Transcript};

/// Why a block of excerpts is added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// Notes of what the user said in turns that were dropped. They are inserted in a user message.
    Words,
    /// Notes of old calls and results. They are inserted in a tool result.
    Work,
    /// Dropped passages that bear on the user message that they are inserted in.
    Recall,
    /// An earlier result that was cut, in a result which says only that nothing has changed since.
    Repeat,
    /// Passages from the clipped middle of the user's newest message, which they are inserted in.
    Middle,
}

impl Purpose {
    /// Whether it is added between cuts, for the item that it is inserted in.
    pub(crate) fn is_recall(self) -> bool {
        matches!(self, Self::Recall | Self::Repeat | Self::Middle)
    }

    pub(crate) fn is_hosted_by_result(self) -> bool {
        matches!(self, Self::Work | Self::Repeat)
    }
}

/// One block of excerpts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Addition {
    pub(crate) purpose: Purpose,
    /// The item that it is inserted in.
    #[serde(rename = "carrier")]
    pub(crate) host: Position,
    /// For a recall, the conversation's identity up to the host, whose words chose it.
    pub(crate) identity: u64,
    pub(crate) pieces: Vec<Piece>,
    /// Of the text as it is sent, markers included.
    pub(crate) digest: u64,
    pub(crate) counts: Compact,
    pub(crate) tokens: u32,
}

/// One part of a block: a quote, and how it is set apart from the part before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct Piece {
    pub(crate) quote: Quote,
    pub(crate) style: Style,
    pub(crate) gaps: Gaps,
}

/// On which sides of a piece text is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gaps {
    pub(crate) before: bool,
    pub(crate) after: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Style {
    /// Part of what the user or the assistant said.
    #[serde(rename = "p")]
    Passage,
    /// The name of a tool that was called, and that call's main arguments.
    #[serde(rename = "t")]
    Tool,
    #[serde(rename = "s", alias = "a")]
    Subject,
    /// A name that the call defined.
    #[serde(rename = "e")]
    Defined,
    /// Part of a result, which shows how the call ended.
    #[serde(rename = "r")]
    Result,
    /// The same for a call that failed or was refused.
    #[serde(rename = "f")]
    Failure,
    /// The file that the next lines are from, and the rest of a path after its folder.
    #[serde(rename = "o")]
    File,
    #[serde(rename = "/")]
    InFolder,
    /// The tool whose output the next lines are.
    #[serde(rename = "c")]
    Output,
    /// Whole lines. Those of `Numbered` are quoted without the numbers before them.
    #[serde(rename = "l")]
    Lines,
    #[serde(rename = "#")]
    Numbered,
    /// More of a line that an edit has put together.
    #[serde(rename = "+")]
    SameLine,

    // These quote nothing. They are markers and counts.
    /// A message of the user's, and steps that are left out.
    #[serde(rename = "u")]
    Turn,
    #[serde(rename = "g")]
    Gap,
    /// Steps that are left out, in which nothing was changed, run or failed.
    Skimmed,
    /// The tokens that the history may take.
    Room(u32),
    /// The first and the last line that a call read, and the same for the lines that follow.
    Read(u32, u32),
    Shown(u32, u32),
    /// Lines that an edit added and removed, and lines that a search found.
    Edited(u32, u32),
    Found(u32),
    ExitCode(i32),
    Running,
    /// A piece of a kind that stored plans may hold and that is no longer sent.
    #[serde(rename = "n", alias = "h", alias = "d")]
    Retired,
}

/// Plans hold hundreds of pieces, so they are stored without field names, and the gaps as bits.
#[derive(Serialize, Deserialize)]
struct Stored(Position, u16, u32, u32, Style, #[serde(default)] u8, #[serde(default = "once")] u8);

fn once() -> u8 {
    1
}

impl From<Stored> for Piece {
    fn from(Stored(item, text, start, end, style, gaps, escapes): Stored) -> Self {
        let gaps = Gaps { before: gaps & 1 != 0, after: gaps & 2 != 0 };
        Self { quote: Quote { item, text, start, end, escapes }, style, gaps }
    }
}

impl From<Piece> for Stored {
    fn from(Piece { quote, style, gaps }: Piece) -> Self {
        let gaps = u8::from(gaps.before) | u8::from(gaps.after) << 1;
        Self(quote.item, quote.text, quote.start, quote.end, style, gaps, quote.escapes)
    }
}

impl Piece {
    pub(crate) fn new(quote: Quote, style: Style) -> Self {
        Self { quote, style, gaps: Gaps::default() }
    }

    /// A marker or a count, which is about the item that `about` is from.
    pub(crate) fn marker(about: Quote, style: Style) -> Self {
        Self::new(Quote { end: about.start, ..about }, style)
    }

    pub(crate) fn len(&self) -> usize {
        self.quote.len()
    }
}

impl Addition {
    /// About the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.pieces[..])
    }

    /// Whether this request still has an item to insert it in.
    pub(crate) fn has_host(&self, transcript: &Transcript) -> bool {
        let index = transcript.index(self.host);
        let role = if self.purpose.is_hosted_by_result() { Role::Tool } else { Role::User };
        index < transcript.len()
            && transcript[index].role == role
            && transcript.prose_of(&transcript[index]).next().is_some()
            && (!self.purpose.is_recall() || transcript.identity(index + 1) == self.identity)
    }
}
