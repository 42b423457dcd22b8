//! Wire formats. Only the code in this folder knows their paths, fields, framing and errors.

pub(crate) mod allowance;
mod builder;
mod chat;
mod content;
mod marks;
mod media;
mod messages;
mod ollama;
mod openai;
mod responses;
mod sse;
mod stored;
mod thinking;
pub(crate) mod tools;
mod uncounted;
mod vocabulary;

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

pub(crate) use builder::MessageBuilder;
pub use stored::stored_references;
pub(crate) use uncounted::Uncounted;
pub use uncounted::unbounded_attachment;

use crate::base::json::{Cursor, Result, Span};
use crate::base::patch::{self, Patch};
use crate::types::request::{Format, Request};
use crate::types::usage::Usage;

/// In the order of [`Format`]'s variants.
const WIRES: &[(Format, &dyn Wire)] = &[
    (Format::Chat, &chat::Chat),
    (Format::Responses, &responses::Responses),
    (Format::Messages, &messages::Messages),
    (Format::Ollama, &ollama::Ollama),
];

static ALARMS: LazyLock<[Finder; 2]> =
    LazyLock::new(|| [Finder::new(b"\"error\""), Finder::new(b"_exceeded\"")]);

impl Format {
    /// Every format.
    #[doc(hidden)]
    pub fn all() -> impl Iterator<Item = Self> {
        WIRES.iter().map(|&(format, _)| format)
    }

    /// Whether whatever is posted to `path` asks for a summary of its history.
    #[doc(hidden)]
    pub fn is_summary_path(path: &str) -> bool {
        path.trim_end_matches('/').ends_with("/compact")
    }

    /// The format that is posted to `path`, if it is one that can be fitted.
    pub fn of_path(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        WIRES.iter().find(|(_, wire)| wire.serves(path)).map(|&(format, _)| format)
    }

    /// The format of a saved request body, and that body. A bare list of messages is made into one.
    #[doc(hidden)]
    pub fn of_saved(json: &str) -> Option<(Self, String)> {
        let is_list = json.trim_start().starts_with('[');
        // Later formats are told by what is peculiar to them, and Chat takes the rest.
        WIRES.iter().rev().find_map(|&(format, wire)| {
            let body =
                if is_list { format!("{{\"{}\":{json}}}", wire.list()) } else { json.into() };
            wire.recognises(Cursor::new(body.as_bytes()), is_list).then_some((format, body))
        })
    }

    /// The field of a request that holds its messages.
    #[doc(hidden)]
    pub fn list(self) -> &'static str {
        self.wire().list()
    }

    /// A stable name, for metrics.
    #[doc(hidden)]
    pub fn label(self) -> &'static str {
        self.wire().label()
    }

    /// An error in this API's envelope. `code` is `context_length_exceeded` for an overflow.
    #[doc(hidden)]
    pub fn error_body(self, status: u16, code: &str, message: &str) -> String {
        self.wire().error_body(status, code, message)
    }

    /// For an API whose clients heed an overflow only inside a stream, the events that tell of one.
    #[doc(hidden)]
    pub fn overflow_stream(self, message: &str) -> Option<String> {
        self.wire().overflow_stream(message)
    }

    pub(crate) fn wire(self) -> &'static dyn Wire {
        WIRES[self as usize].1
    }
}

/// What a top-level field of a request means to the reader.
pub(crate) enum Field {
    Model,
    /// The list of messages.
    Items,
    /// A string in place of that list.
    Prompt,
    /// A system prompt outside that list.
    Instructions,
    Tools,
    /// The field may name the tools that the reply has to call.
    ToolChoice,
    /// Anything else that the model sees on every request.
    Schema,
    /// The field changes how the template renders the rest.
    Switch,
    Allowance,
    Stream,
    StreamOptions,
    /// The field turns on a search whose results the server adds to the prompt.
    Search,
    /// The field has the model think, in a way that a turn must open with.
    Thinking,
    /// The field asks for a summary that will stand for the history.
    Summary,
    /// The field repeats a request to another model, and must reach the upstream just as that one
    /// did.
    Retry,
    /// The field forbids calls, which also changes how the template renders tools.
    NoCalls,
    /// The window that the server is to run with.
    Window,
    /// Whether the server may truncate the prompt.
    Truncate,
    /// An object whose members mean what this function says.
    Group(fn(&[u8]) -> Field),
    Other,
}

/// What an event of a stream says about how the request went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sign {
    /// The event only announces a reply, so a refusal may still follow.
    Preamble,
    Reply,
    Error,
    /// The reply has stopped because the window is full.
    Full,
}

pub(crate) trait Wire: Sync {
    fn label(&self) -> &'static str;

    /// Whether its requests are posted to this path.
    fn serves(&self, path: &str) -> bool;

    /// The field that holds its messages.
    fn list(&self) -> &'static str;

    /// Whether a saved body is in this format. With `is_bare`, only its messages can tell.
    fn recognises(&self, body: Cursor, is_bare: bool) -> bool;

    /// Classifies a top-level field, or says why it makes the request unreadable.
    fn field(&self, key: &[u8], value: Cursor) -> Result<Field>;

    /// Reads one object of the list.
    fn message(&self, cursor: &mut Cursor, message: MessageBuilder) -> Result<()>;

    /// The patches that take the flagged blocks out of a message that keeps others.
    fn remove_blocks(&self, blocks: &[(Span, bool)]) -> Vec<Patch> {
        patch::remove_entries(blocks)
    }

    /// The patches that take signed reasoning out of the message at `span`.
    fn strip_reasoning(&self, _body: &[u8], _span: Span) -> Result<Vec<Patch>> {
        Ok(Vec::new())
    }

    /// The patches that make up for what `patches` take away besides content.
    fn amends(&self, request: &Request, patches: &[Patch]) -> Vec<Patch> {
        marks::restore(request, patches, "text")
    }

    /// Whether a request can be a [`Field::Retry`] of another.
    fn has_exact_retries(&self) -> bool {
        false
    }

    /// Whether clients move cache marks between tools, whose bytes then do not identify them.
    fn marks_tools(&self) -> bool {
        false
    }

    fn streams_by_default(&self) -> bool {
        false
    }

    /// The patch that makes a stream report usage, unless it would anyway.
    fn ask_for_usage(&self, _request: &Request) -> Option<Patch> {
        None
    }

    /// The patch that makes a server refuse a prompt which it would otherwise truncate in silence.
    fn ask_for_refusal(&self, _request: &Request) -> Option<Patch> {
        None
    }

    /// What a client gets in place of an event that [`Self::ask_for_usage`] caused.
    fn unasked(&self, _event: &[u8]) -> Vec<u8> {
        Vec::new()
    }

    /// The smallest output allowance that the API accepts.
    fn min_allowance(&self) -> u32 {
        1
    }

    fn framing(&self) -> &'static dyn Framing {
        &sse::ServerSentEvents
    }

    /// Only events with an object or a number under one of these keys are read for their usage.
    fn report_keys(&self) -> &'static [Finder<'static>];

    /// Only events that hold one of these are read for a [`Sign`] that the reply has failed.
    fn alarms(&self) -> &'static [Finder<'static>] {
        &*ALARMS
    }

    /// A stream that has none of these has stopped before its reply was over.
    fn endings(&self) -> &'static [Finder<'static>];

    /// Whether these bytes close with the event that follows all others.
    fn ends_stream(&self, _bytes: &[u8]) -> bool {
        false
    }

    /// Reads the usage in a whole reply or in one event of a stream.
    fn usage(&self, json: &[u8]) -> Result<Option<Usage>>;

    /// What two events of a stream say together.
    fn merge(&self, earlier: Usage, mut later: Usage) -> Usage {
        later.searched |= earlier.searched;
        if later.prompt.unwrap_or(0) == 0 { earlier } else { later }
    }

    fn sign(&self, json: &[u8]) -> Sign;

    fn error_body(&self, status: u16, code: &str, message: &str) -> String;

    fn overflow_stream(&self, _message: &str) -> Option<String> {
        None
    }
}

/// How a stream is divided into events.
pub(crate) trait Framing: Sync {
    /// The end of the first event that finishes in `bytes`, which follow the byte `before`.
    fn first_end(&self, before: u8, bytes: &[u8]) -> Option<usize>;

    /// The end of the last event that finishes in `bytes`, which open with an event.
    fn last_end(&self, bytes: &[u8]) -> Option<usize>;

    /// The JSON that an event carries.
    fn data<'a>(&self, event: &'a [u8]) -> Cow<'a, [u8]>;

    /// Whether the framing alone marks an event as an error.
    fn is_error(&self, _event: &[u8]) -> bool {
        false
    }
}
