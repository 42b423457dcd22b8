//! The blocks that a transcript is made of.

use std::ops::Range;

use serde::Serialize;

use crate::base::hash;
use crate::base::text::{Counts, Packed};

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

/// How hard an item is to part with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Worth {
    #[default]
    Ordinary,
    /// It holds something that is not understood, so its step outlasts ordinary ones.
    Held,
    /// The request means something else without it, so its step is the last to go.
    Needed,
    /// It is not history: it defines tools, changes settings or is unknown. It stays by itself.
    Lasting,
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
    /// The chain of [`Transcript::identity`](super::Transcript::identity) up to here.
    pub(crate) identity: u64,
    /// The chain of [`Transcript::content`](super::Transcript::content) up to here.
    pub(crate) content: u64,
    /// The earliest item that this one cannot be parted from, or its own index.
    pub(crate) step: u32,
    /// The user message that opened this item's turn.
    pub(crate) turn: Option<u32>,
    /// For a result, where its call stands among the transcript's.
    pub(super) answers: Option<u32>,
    pub(crate) needs_next: bool,
    pub(crate) is_signed: bool,
    pub(crate) worth: Worth,
    /// Where its calls and its texts stand among the transcript's.
    pub(super) calls: Range<u32>,
    pub(super) texts: Range<u32>,
    pub(crate) counts: Packed,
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
    /// The value of a mark that asks for all before it to be cached.
    CacheMark(Place),
    /// A block at this offset stands for all before it, which the server does not read.
    Summary(u32),
    /// An item at this offset asks for a summary.
    SummaryRequest(u32),
}

impl Landmark {
    pub(super) fn start(&self) -> u32 {
        match self {
            Self::CacheMark(place) => place.start,
            Self::Summary(start) | Self::SummaryRequest(start) => *start,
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
    pub(crate) worth: Worth,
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
    /// It may stand only where it does, after the item before it.
    Previous,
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
