//! Reads a request body into a [`Request`], whatever its wire format.

mod fixed;

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;

pub(crate) use fixed::Fixed;

use crate::hash::{Hasher, join};
use crate::json::{Cursor, Result, Span};
use crate::text::{Counts, Feature};
use crate::transcript::memo::Memo;
use crate::transcript::{Draft, Item, MAX_ITEMS, Role, Transcript};
use crate::wire::{Field, Format, Wire};

/// No format has more fields that matter, so a request with more repeats some.
const MAX_FIELDS: u32 = 24;

/// Why a body cannot be fitted. A proxy forwards such a body as it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unreadable {
    /// The body is not a JSON object in UTF-8.
    #[error("the body is not a valid JSON object")]
    Malformed,
    /// The body nests more than 128 levels deep.
    #[error("the body nests more than 128 levels deep")]
    TooDeep,
    /// The body holds more than 100,000 messages.
    #[error("the body holds more than 100,000 messages")]
    TooManyMessages,
    /// The list of messages is missing or empty, or holds something other than objects.
    #[error("the body has no list of message objects")]
    NoMessages,
    /// A field that matters appears twice, and servers differ on which one counts.
    #[error("the body repeats a field")]
    RepeatedField,
    /// By this field, the server holds part of the history or has been asked to manage it.
    #[error("the server holds or manages the history ({0})")]
    OnServer(&'static str),
}

impl Unreadable {
    /// A stable name, for metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::TooDeep => "too_deep",
            Self::TooManyMessages => "too_many_messages",
            Self::NoMessages => "no_messages",
            Self::RepeatedField => "repeated_field",
            Self::OnServer(field) => field,
        }
    }
}

/// Stands for a credential. What is learned about conversations and windows stays with its caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Caller(pub(crate) u64);

/// A request body that has been read.
#[derive(Clone, Default, PartialEq)]
pub struct Request {
    pub(crate) body: Bytes,
    pub(crate) format: Format,
    pub(crate) caller: Caller,
    pub(crate) transcript: Arc<Transcript>,
    /// Where the transcript's spans are counted from.
    pub(crate) list_start: usize,
    /// Where the body's closing brace stands.
    pub(crate) end: usize,
    /// Tools, output schemas and the request's own overhead.
    pub(crate) frame: Fixed,
    /// A system prompt that is given outside the list.
    pub(crate) instructions: Fixed,
    pub(crate) allowances: Vec<(u32, Span)>,
    pub(crate) stream_options: Option<Span>,
    /// The server is asked to add search results to the prompt.
    pub(crate) searches: bool,
    model: Option<String>,
    is_stream: bool,
    fields: u32,
}

impl Request {
    /// The model that the body names.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The API that it is written for.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Who sent it.
    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// Whether the reply is asked for as a stream of events.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// The most output that the request allows.
    pub(crate) fn allowance(&self) -> Option<u32> {
        self.allowances.iter().map(|&(tokens, _)| tokens).max()
    }

    pub(crate) fn span(&self, item: &Item) -> Span {
        self.list_start + item.span.start as usize..self.list_start + item.span.end as usize
    }

    pub(crate) fn text_span(&self, item: &Item) -> Option<Span> {
        let start = self.span(item).start;
        item.text.as_ref().map(|text| start + text.start as usize..start + text.end as usize)
    }

    /// Identifies the system prompt, wherever it is given.
    pub(crate) fn system_hash(&self) -> u64 {
        join(self.instructions.hash, self.transcript.lead_content())
    }

    pub(crate) fn system_counts(&self) -> Counts {
        let mut counts = self.instructions.counts.clone();
        self.transcript.range(0..self.transcript.lead()).for_each(|item| counts += &item.counts);
        counts
    }
}

impl std::fmt::Debug for Request {
    // Written out so that no prompt text reaches a log.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Request")
            .field("format", &self.format)
            .field("model", &self.model)
            .field("messages", &self.transcript.len())
            .finish_non_exhaustive()
    }
}

pub(crate) struct Reader {
    pub(crate) hasher: Hasher,
    lists: Memo,
    schemas: fixed::Memo,
}

impl Reader {
    pub(crate) fn new(hasher: Hasher) -> Self {
        Self { hasher, lists: Memo::new(), schemas: fixed::Memo::new() }
    }

    pub(crate) fn read(&self, format: Format, caller: Caller, body: Bytes) -> Result<Request> {
        // Spans and counts are 32 bits wide.
        if i32::try_from(body.len()).is_err() {
            return Err(Unreadable::TooManyMessages);
        }
        let mut request = Request { format, caller, ..Request::default() };
        let mut cursor = Cursor::new(&body);
        cursor.object(|cursor, key| self.field(&mut request, cursor, &unescaped(key)))?;
        request.end = cursor.position() - 1;
        cursor.finish()?;
        if request.transcript.len() == 0 {
            return Err(Unreadable::NoMessages);
        }
        let has_system = request.transcript.lead() > 0 || request.instructions.hash != 0;
        request.frame.counts[Feature::Requests] = 1;
        request.frame.counts[Feature::DefaultSystem] = u32::from(!has_system);
        request.searches |= request.model().is_some_and(|model| model.ends_with(":online"));
        request.body = body;
        Ok(request)
    }

    fn field(&self, request: &mut Request, cursor: &mut Cursor, key: &[u8]) -> Result<()> {
        let wire = request.format.wire();
        let scope = join(request.caller.0, request.format as u64);
        let field = wire.field(key, cursor.clone())?;
        request.fields += u32::from(!matches!(field, Field::Other));
        match field {
            _ if request.fields > MAX_FIELDS => return Err(Unreadable::RepeatedField),
            Field::Items | Field::Prompt if request.list_start != 0 => {
                return Err(Unreadable::RepeatedField);
            }
            Field::Items => {
                request.list_start = cursor.start();
                request.transcript = self.list(wire, scope, cursor)?;
            }
            Field::Prompt => {
                request.list_start = cursor.start();
                request.transcript = self.prompt(cursor)?;
            }
            Field::Model if request.model.is_some() => return Err(Unreadable::RepeatedField),
            Field::Model => {
                let name = unescaped(cursor.word()?);
                request.model = (!name.is_empty()).then(|| String::from_utf8_lossy(&name).into());
            }
            Field::Stream => request.is_stream = cursor.raw()? == b"true",
            Field::StreamOptions => request.stream_options = Some(cursor.span()?),
            Field::Allowance => {
                let start = cursor.start();
                if let Some(tokens @ 1..) = cursor.count()? {
                    request.allowances.push((tokens, start..cursor.position()));
                }
            }
            Field::Tools => {
                let tools = self.schemas.read(&self.hasher, scope, cursor)?;
                request.frame.counts[Feature::Toolsets] |= u32::from(tools.hash != 0);
                request.frame.add(&tools);
            }
            Field::Schema => request.frame.add(&self.schemas.read(&self.hasher, scope, cursor)?),
            Field::Instructions => {
                request.instructions = self.schemas.read(&self.hasher, scope, cursor)?;
                request.instructions.counts[Feature::Messages] =
                    u32::from(request.instructions.hash != 0);
            }
            Field::Switch => {
                request.frame.hash =
                    request.frame.hash.wrapping_add(self.hasher.bytes(cursor.raw()?))
            }
            Field::Search => request.searches |= cursor.raw().map(|raw| raw != b"null")?,
            Field::Other => cursor.skip()?,
        }
        Ok(())
    }

    fn list(&self, wire: &dyn Wire, scope: u64, cursor: &mut Cursor) -> Result<Arc<Transcript>> {
        let start = cursor.position();
        let list = &cursor.bytes()[start..];
        let mut recall = self.lists.recall(&self.hasher, scope, list);
        let transcript = &mut recall.transcript;
        let mut end = transcript.last().map_or(0, |last| last.span.end as usize);
        cursor.seek(start + end);
        while cursor.eat(if end == 0 { b'[' } else { b',' }) {
            if cursor.peek() != b'{' {
                return Err(Unreadable::NoMessages);
            }
            if transcript.len() == MAX_ITEMS {
                return Err(Unreadable::TooManyMessages);
            }
            let item_start = cursor.position() - start;
            let draft = wire.item(cursor, &self.hasher)?;
            let item_end = cursor.position() - start;
            let bytes_hash = self.hasher.bytes(&list[end..item_end]);
            let per_item = item_end / (transcript.len() + 1);
            transcript.make_room((list.len() - item_end) / per_item);
            transcript.push(&draft, item_start as u32..item_end as u32, bytes_hash);
            end = item_end;
        }
        if end == 0 {
            return Err(Unreadable::NoMessages);
        }
        cursor.expect(b']')?;
        Ok(self.lists.remember(&self.hasher, list, recall))
    }

    /// A bare string that stands for one user message.
    fn prompt(&self, cursor: &mut Cursor) -> Result<Arc<Transcript>> {
        let mut draft = Draft { role: Role::User, ..Draft::default() };
        let text = cursor.text(&mut draft.counts)?;
        let span = 0..text.len() as u32 + 2;
        draft.counts[Feature::Messages] = 1;
        draft.text_hash = self.hasher.extend(0, text);
        draft.text = Some(span.clone());
        let mut transcript = Transcript::default();
        transcript.push(&draft, span, 0);
        Ok(Arc::new(transcript))
    }
}

fn unescaped(inside: &[u8]) -> Cow<'_, [u8]> {
    if !inside.contains(&b'\\') {
        return inside.into();
    }
    let decoded = serde_json::from_slice::<String>(&[b"\"", inside, b"\""].concat());
    decoded.map_or(inside.into(), |text| text.into_bytes().into())
}
