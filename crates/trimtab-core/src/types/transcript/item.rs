//! The blocks that a transcript is made of.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::base::hash;
use crate::base::text::{Counts, Packed};
use crate::types::facts::{Facts, Index};

/// Bytes of a body, counted from the start of its list of messages.
pub(crate) type Place = Range<u32>;

/// Who wrote a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A system or developer message, or an item that is not known to be history.
    System,
    /// A user's message. It opens a turn.
    User,
    /// What the model wrote: text, reasoning or tool calls.
    #[default]
    Assistant,
    /// A tool's result.
    Tool,
}

/// What its format says that an item is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Nature {
    /// Text, reasoning, media, calls or a result.
    #[default]
    Plain,
    /// It is part of the history, and holds something that is not understood.
    Unknown,
    /// It sets something that holds from then on: it loads a tool, changes a setting, or stands for
    /// all that came before. An item that is no message and is not understood is taken for one.
    Setting,
}

/// One element of the list.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Message {
    pub(crate) place: Place,
    pub(crate) items: Range<u32>,
    /// Of the bytes from the end of the message before to the end of this one.
    pub(crate) bytes_hash: u64,
}

/// What can have a fate of its own: a message, a result inside one, or the blocks beside that.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Item {
    pub(crate) role: Role,
    pub(crate) message: u32,
    /// Its blocks, if it shares its message with other items.
    pub(crate) blocks: Place,
    /// The value that holds its content. Empty unless any string may stand there.
    pub(crate) value: Place,
    /// Stands for this item alone, whatever clients vary in it.
    pub(super) own_identity: u64,
    /// The chain of [`Transcript::identity`](super::Transcript::identity) up to here.
    pub(crate) identity: u64,
    /// The chain of [`Transcript::content`](super::Transcript::content) up to here.
    pub(crate) content: u64,
    /// The first item of its step, which is a run of items that stay or go together.
    pub(crate) step: u32,
    /// The user message that opened this item's turn.
    pub(crate) turn: Option<u32>,
    /// For a result, where its call stands among the transcript's.
    pub(super) answers: Option<u32>,
    pub(crate) needs_next: bool,
    pub(crate) is_signed: bool,
    /// It is a result that leaves its call open for more.
    pub(crate) is_running: bool,
    /// It is a result that the client has marked as an error.
    pub(crate) is_error: bool,
    /// It is a system message that may stand only between a user's turn and a reply.
    pub(crate) is_before_reply: bool,
    pub(crate) nature: Nature,
    /// Where its calls and its texts stand among the transcript's.
    pub(super) calls: Range<u32>,
    pub(super) texts: Range<u32>,
    pub(crate) counts: Packed,
    /// What it means. `history/` fills this in when it is first needed.
    pub(crate) facts: OnceLock<Arc<Facts>>,
    /// Its terms. Recall fills this in when it first searches the item.
    pub(crate) index: OnceLock<Arc<Index>>,
}

impl Item {
    pub(super) fn is_settled(&self) -> bool {
        matches!(self.role, Role::Assistant | Role::Tool)
    }
}

/// A piece of text that the model sees.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Text {
    pub(crate) place: Place,
    pub(crate) kind: TextKind,
    /// All between this text and the one before may be cut out, which makes one part of the two.
    pub(crate) joins: bool,
    /// How many of its item's texts before it are no reasoning, which clients leave out of later requests.
    pub(crate) ordinal: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TextKind {
    /// The inside of a string that may be edited. The others are only ever quoted.
    Prose,
    /// The name of a tool that is called.
    Name,
    /// The inside of a string that holds a call's arguments, so that their own strings are escaped twice.
    Arguments,
    /// A call's arguments as a JSON object.
    Object,
    /// The inside of a string of reasoning. It is neither edited nor quoted, but may be taken out.
    Thought,
}

/// What a wire finds in one message, before that has a place in a transcript.
#[derive(Default)]
pub(crate) struct Drafts {
    pub(crate) items: Vec<Draft>,
    pub(crate) calls: Vec<Call>,
    pub(crate) texts: Vec<Text>,
    pub(crate) landmarks: Vec<Landmark>,
}

/// Something that few messages have.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Landmark {
    /// The value of a mark that asks for all before it to be cached, and the mark's key.
    CacheMark(Place, &'static str),
    /// A part that holds an image or another attachment, and the JSON that could take its place.
    Media(Place, &'static str),
    /// A document or search result at this offset, which replies cite by its position among all.
    Source(u32),
    /// A list of such citations.
    Citations(Place),
    /// A block at this offset loads the tool with this name.
    ToolReference(u32, u32),
    /// A block at this offset stands for all before it, which the server does not read.
    Summary(u32),
    /// An item at this offset asks for a summary.
    SummaryRequest(u32),
    /// A system message at this offset is shown only until the next message in the user's role.
    Lapsing(u32),
}

impl Landmark {
    pub(crate) fn start(&self) -> u32 {
        match self {
            Self::CacheMark(place, _) | Self::Media(place, _) | Self::Citations(place) => {
                place.start
            }
            Self::Source(start)
            | Self::ToolReference(start, _)
            | Self::Summary(start)
            | Self::Lapsing(start)
            | Self::SummaryRequest(start) => *start,
        }
    }
}

#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) role: Role,
    pub(crate) blocks: Place,
    pub(crate) value: Place,
    /// Of what clients resend unchanged.
    pub(crate) text_hash: u64,
    /// Of what the model may see but clients drop later, such as reasoning.
    pub(crate) aside_hash: u64,
    pub(crate) tie: Tie,
    /// The item is invalid without the one after it.
    pub(crate) needs_next: bool,
    pub(crate) is_signed: bool,
    pub(crate) nature: Nature,
    pub(crate) is_running: bool,
    pub(crate) is_error: bool,
    /// Ids in what is not understood. It goes with any call that has one of them.
    pub(crate) mentions: Vec<u32>,
    /// How many of the message's calls and texts have been found by the end of this item.
    pub(crate) ends: (usize, usize),
    pub(crate) counts: Counts,
}

/// What binds an item to earlier ones.
#[derive(Clone, Copy, Default)]
pub(crate) enum Tie {
    #[default]
    None,
    /// It answers the call with this id, or 0 if it names none.
    Answers(u32),
    /// It is one of several items that can make up a single reply.
    Reply,
    /// It may stand only between a user's turn and a reply.
    BeforeReply,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Call {
    pub(crate) id: u32,
    pub(crate) tool: u32,
    pub(crate) item: u32,
    /// Which of that item's texts its tool's name and its arguments are.
    pub(crate) name: Option<u16>,
    pub(crate) arguments: Option<u16>,
}

impl Call {
    /// Stands for a call's id or a tool's name; 0 for an empty one.
    pub(crate) fn short_hash(name: &[u8]) -> u32 {
        if name.is_empty() { 0 } else { hash::name(name) as u32 | 1 }
    }
}
