//! Message content: a string or a list of parts. Formats and vendors mix each other's part types,
//! so parts are told apart by their keys and one vocabulary serves all.

use super::gather::Gather;
use super::media::{self, Detail};
use crate::base::json::{Cursor, Result};
use crate::base::text::Feature;
use crate::model::transcript::{Call, Draft, Place, Role, Tie};

/// What a part's keys have shown it to be.
#[derive(Default)]
struct Part<'a> {
    kind: &'a [u8],
    call: Call,
    answers: Option<u32>,
    value: Place,
    image_url: &'a [u8],
    detail: Detail,
}

impl Gather<'_> {
    /// Reads the value that holds a message's own content.
    pub(super) fn content(&mut self, cursor: &mut Cursor) -> Result<()> {
        let start = cursor.start();
        match cursor.peek() {
            b'[' => cursor.array(|cursor| self.block(cursor))?,
            b'"' => self.prose(cursor).map(|text| self.inline_reasoning(text))?,
            _ => return self.unknown(cursor),
        }
        self.draft.value = self.place(start..cursor.position());
        Ok(())
    }

    /// Reads a value of unknown shape: its strings are text, unless they look like encoded media.
    pub(super) fn unknown(&mut self, cursor: &mut Cursor) -> Result<()> {
        match cursor.peek() {
            b'{' => {
                let mark = self.mark();
                self.part(cursor).map(|_| self.protect_since(mark))
            }
            b'[' => cursor.array(|cursor| self.unknown(cursor)),
            b'"' if media::looks_encoded(&cursor.bytes()[cursor.position() + 1..]) => {
                let encoded = cursor.string()?;
                self.identify(encoded);
                let (feature, tokens) = media::unknown(encoded);
                self.draft.counts.charge(feature, tokens);
                Ok(())
            }
            b'"' => self.text(cursor).map(drop),
            _ => cursor.skip(),
        }
    }

    /// Reads one part of a message. A result becomes an item of its own.
    fn block(&mut self, cursor: &mut Cursor) -> Result<()> {
        let (start, mark, before) = (cursor.start(), self.mark(), self.draft.counts.clone());
        let part = self.part(cursor)?;
        let blocks = self.place(start..cursor.position());
        if let Some(id) = part.answers.filter(|_| part.kind == b"tool_result") {
            let tie = Tie::Answers(id);
            let result =
                Draft { role: Role::Tool, tie, blocks, value: part.value, ..Draft::default() };
            self.split_off(result, mark, before);
            return Ok(());
        }
        if part.kind == b"tool_use" {
            self.call(part.call);
        }
        if !part.value.is_empty() {
            self.protect_since(mark);
        }
        let earlier = &self.draft.blocks;
        self.draft.blocks = if earlier.is_empty() { blocks } else { earlier.start..blocks.end };
        Ok(())
    }

    fn part<'a>(&mut self, cursor: &mut Cursor<'a>) -> Result<Part<'a>> {
        let mut part = Part::default();
        if cursor.peek() != b'{' {
            return self.unknown(cursor).map(|()| part);
        }
        cursor.object(|cursor, key| match key {
            b"type" => cursor.word().map(|kind| part.kind = kind),
            b"text" => self.prose(cursor).map(drop),
            b"refusal" => self.text(cursor).map(drop),
            b"id" => cursor.word().map(|id| part.call.id = Call::short_hash(id)),
            b"name" => self.text(cursor).map(|name| part.call.tool = Call::short_hash(name)),
            b"input" => self.arguments(cursor),
            b"tool_use_id" => cursor.word().map(|id| part.answers = Some(Call::short_hash(id))),
            b"content" => self.inner_content(cursor).map(|value| part.value = value),
            b"image_url" | b"detail" => part.read_image(cursor, key),
            b"thinking" | b"reasoning" => self.reasoning(cursor),
            b"signature" => self.signature(cursor),
            b"input_audio" | b"audio_url" => self.opaque(cursor, media::AUDIO),
            b"video_url" | b"input_video" => self.opaque(cursor, media::VIDEO),
            b"file" | b"file_data" | b"file_id" | b"file_url" | b"document_url" => {
                self.opaque(cursor, media::FILE)
            }
            b"cache_control" | b"prompt_cache_breakpoint" | b"annotations" | b"logprobs" => {
                cursor.skip()
            }
            _ => self.unknown(cursor),
        })?;
        if !part.image_url.is_empty() {
            self.identify(part.image_url);
            self.draft.aside_hash ^= part.detail as u64;
            let (feature, tokens) = media::image(part.image_url, part.detail);
            self.draft.counts.charge(feature, tokens);
        }
        Ok(part)
    }

    fn inner_content(&mut self, cursor: &mut Cursor) -> Result<Place> {
        let start = cursor.start();
        match cursor.peek() {
            b'[' => cursor.array(|cursor| self.part(cursor).map(drop))?,
            b'"' => drop(self.prose(cursor)?),
            _ => self.unknown(cursor)?,
        }
        Ok(self.place(start..cursor.position()))
    }

    fn opaque(&mut self, cursor: &mut Cursor, tokens: u32) -> Result<()> {
        let value = cursor.raw()?;
        if value != b"null" {
            self.identify(value);
            self.draft.counts.charge(Feature::Opaque, tokens);
        }
        Ok(())
    }
}

impl<'a> Part<'a> {
    fn read_image(&mut self, cursor: &mut Cursor<'a>, key: &[u8]) -> Result<()> {
        match key {
            b"image_url" if cursor.peek() == b'{' => {
                cursor.object(|cursor, key| self.read_image(cursor, key))?;
            }
            b"image_url" | b"url" => self.image_url = cursor.word()?,
            b"detail" => self.detail = Detail::named(cursor.word()?),
            _ => cursor.skip()?,
        }
        Ok(())
    }
}

pub(super) fn role(name: &[u8]) -> Role {
    let roles = [
        ("user", Role::User),
        ("tool", Role::Tool),
        ("system", Role::System),
        ("developer", Role::System),
        ("function", Role::Tool),
    ];
    let known = roles.into_iter().find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()));
    known.map_or(Role::Assistant, |(_, role)| role)
}
