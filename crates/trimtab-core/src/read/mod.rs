//! Reads a request body into a [`Request`], whatever its wire format.

mod fixed;
mod memo;

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::Bytes;

use self::memo::TranscriptMemo;
use crate::base::hash::{Hasher, join};
use crate::base::json::{Cursor, Result};
use crate::base::text::Feature;
use crate::base::unreadable::Unreadable;
use crate::types::request::{Caller, Format, Request, ToolList};
use crate::types::transcript::{Drafts, Landmark, MAX_ITEMS, Transcript};
use crate::wire::{Field, MessageBuilder, Wire, allowance};

/// No format has more fields that matter, so a request with more repeats some.
const MAX_FIELDS: u32 = 24;

pub(crate) struct Reader {
    pub(crate) hasher: Hasher,
    lists: TranscriptMemo,
    schemas: fixed::FixedMemo,
}

impl Reader {
    pub(crate) fn new(hasher: Hasher) -> Self {
        Self { hasher, lists: TranscriptMemo::new(), schemas: fixed::FixedMemo::new() }
    }

    pub(crate) fn read(&self, format: Format, caller: Caller, body: Bytes) -> Result<Request> {
        // Spans and counts are 32 bits wide.
        if i32::try_from(body.len()).is_err() {
            return Err(Unreadable::TooManyMessages);
        }
        let is_stream = format.wire().streams_by_default();
        let mut request = Request { format, caller, is_stream, ..Request::default() };
        let mut cursor = Cursor::new(&body);
        let mut fields = 0;
        cursor.object(|cursor, key| {
            let field = format.wire().field(&unescaped(key), cursor.clone())?;
            fields += u32::from(!matches!(field, Field::Other));
            if fields > MAX_FIELDS {
                return Err(Unreadable::RepeatedField);
            }
            match field {
                Field::Other => return allowance::find_bound(key, cursor, &mut request.bound),
                Field::Switch | Field::Thinking => {
                    allowance::find_bound(key, &mut cursor.clone(), &mut request.bound)?
                }
                _ => {}
            }
            self.field(&mut request, cursor, field)
        })?;
        request.end = cursor.position() - 1;
        cursor.finish()?;
        if request.transcript.len() == 0 {
            return Err(Unreadable::NoMessages);
        }
        let has_system = request.transcript.lead() > 0 || request.instructions.hash != 0;
        request.frame.counts[Feature::Requests] = 1;
        request.frame.counts[Feature::DefaultSystem] = u32::from(!has_system);
        request.searches |= request.model().is_some_and(|model| model.ends_with(":online"));
        let landmarks = request.transcript.landmarks();
        let last =
            request.transcript.messages().last().map(|it| Landmark::SummaryRequest(it.place.start));
        request.asks_summary |= landmarks.last() == last.as_ref();
        request.body = body;
        Ok(request)
    }

    fn field(&self, request: &mut Request, cursor: &mut Cursor, field: Field) -> Result<()> {
        let wire = request.format.wire();
        let scope = join(request.caller.0, request.format as u64);
        match field {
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
            Field::Stream => match cursor.raw()? {
                b"null" => {}
                flag => request.is_stream = flag == b"true",
            },
            Field::Window => request.window = cursor.count()?.and_then(NonZeroU32::new),
            Field::Group(classify) => {
                cursor.object(|cursor, key| self.field(request, cursor, classify(key)))?;
            }
            Field::Thinking => cursor.skip().map(|()| request.needs_first_thought = true)?,
            Field::Summary => cursor.skip().map(|()| request.asks_summary = true)?,
            Field::Retry => cursor.skip().map(|()| request.is_retry = true)?,
            Field::StreamOptions => request.stream_options = Some(cursor.span()?),
            Field::Truncate => request.truncate = Some(cursor.span()?),
            Field::Allowance => {
                let start = cursor.start();
                if let Some(tokens @ 1..) = cursor.count()?
                    && request.allowances.len() < MAX_FIELDS as usize
                {
                    request.allowances.push((tokens, start..cursor.position()));
                }
            }
            Field::Tools => {
                let start = cursor.start();
                let mut tools = self.schemas.read(&self.hasher, scope, cursor)?;
                if wire.marks_tools() && tools.hash != 0 {
                    tools.hash = tools.counts.0.iter().map(|&count| count.into()).fold(0, join);
                }
                request.frame.counts[Feature::Toolsets] |= u32::from(tools.hash != 0);
                request.frame.add(&tools);
                if tools.hash != 0 {
                    request.tools = Some(ToolList { start, hash: tools.hash });
                }
            }
            Field::ToolChoice => request.tool_choice = Some(cursor.span()?),
            Field::Schema => request.frame.add(&self.schemas.read(&self.hasher, scope, cursor)?),
            Field::Instructions => {
                request.instructions = self.schemas.read(&self.hasher, scope, cursor)?;
                request.instructions.counts[Feature::Messages] =
                    u32::from(request.instructions.hash != 0);
            }
            Field::Switch | Field::NoCalls => {
                request.forbids_calls |= matches!(field, Field::NoCalls);
                request.frame.hash =
                    request.frame.hash.wrapping_add(self.hasher.bytes(cursor.raw()?))
            }
            Field::Search => request.searches |= cursor.raw().map(|raw| raw != b"null")?,
            Field::Other => cursor.skip()?,
        }
        Ok(())
    }

    fn list(&self, wire: &dyn Wire, scope: u64, cursor: &mut Cursor) -> Result<Arc<Transcript>> {
        let (start, mut empty) = (cursor.position(), cursor.clone());
        // A later field may say that the server holds the history.
        if empty.eat(b'[') && empty.eat(b']') {
            *cursor = empty;
            return Ok(Arc::default());
        }
        let list = &cursor.bytes()[start..];
        let (mut known, mut drafts) =
            (self.lists.recognise(&self.hasher, scope, list), Drafts::default());
        let transcript = &mut known.transcript;
        let mut end = transcript.messages().last().map_or(0, |last| last.place.end as usize);
        cursor.seek(start + end);
        while cursor.eat(if end == 0 { b'[' } else { b',' }) {
            if cursor.peek() != b'{' {
                return Err(Unreadable::NoMessages);
            }
            let message_start = cursor.position() - start;
            wire.message(cursor, MessageBuilder::new(&mut drafts, &self.hasher, start))?;
            if transcript.len() + drafts.items.len() > MAX_ITEMS {
                return Err(Unreadable::TooManyMessages);
            }
            let message_end = cursor.position() - start;
            let bytes_hash = self.hasher.bytes(&list[end..message_end]);
            let per_item = message_end / (transcript.len() + 1);
            transcript.make_room((list.len() - message_end) / per_item);
            transcript.push(&mut drafts, message_start as u32..message_end as u32, bytes_hash);
            end = message_end;
        }
        if end == 0 {
            return Err(Unreadable::NoMessages);
        }
        cursor.expect(b']')?;
        Ok(self.lists.remember(&self.hasher, list, known))
    }

    /// A bare string that stands for one user message.
    fn prompt(&self, cursor: &mut Cursor) -> Result<Arc<Transcript>> {
        let (start, mut drafts) = (cursor.position(), Drafts::default());
        MessageBuilder::new(&mut drafts, &self.hasher, start).prompt(cursor)?;
        let mut transcript = Transcript::default();
        transcript.push(&mut drafts, 0..(cursor.position() - start) as u32, 0);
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

#[cfg(test)]
mod tests {
    use super::*;

    const BEFORE_LIST: &str = r#"{"messages":"#;

    fn chat(messages: usize) -> Bytes {
        let list = vec![r#"{"role":"user","content":"hi"}"#; messages].join(",");
        format!("{BEFORE_LIST}[{list}]}}").into()
    }

    fn known_messages(reader: &Reader, caller: u64, chat: &[u8]) -> usize {
        let (scope, list) = (join(caller, Format::Chat as u64), &chat[BEFORE_LIST.len()..]);
        reader.lists.recognise(&reader.hasher, scope, list).transcript.len()
    }

    #[test]
    fn finished_conversations_leave_the_whole_memo_to_live_ones() {
        let (reader, body) = (Reader::new(Hasher::new(1)), chat(5_000));
        let read = |caller| reader.read(Format::Chat, Caller(caller), body.clone()).unwrap();
        let memoful = memo::MAX_BYTES / read(0).heap_size() as u64;
        let converse = |caller| drop([read(caller), read(caller)]);
        (1..memoful).for_each(converse);
        let live = memoful..memoful + memoful * 3 / 4;
        live.clone().for_each(converse);
        let is_known = |&caller: &u64| known_messages(&reader, caller, &body) > 0;
        assert_eq!(live.clone().filter(is_known).count(), live.count());
    }

    #[test]
    fn a_very_long_conversation_is_recognised() {
        const MESSAGES: usize = 80_000;
        let (reader, body) = (Reader::new(Hasher::new(1)), chat(MESSAGES));
        reader.read(Format::Chat, Caller(0), body.clone()).unwrap();
        assert_eq!(known_messages(&reader, 0, &body), MESSAGES);
    }
}
