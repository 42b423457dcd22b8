//! Message content: a string or a list of parts. Formats and vendors mix each other's part types,
//! so parts are told apart by their keys and one vocabulary serves all.

use super::builder::MessageBuilder;
use super::media::{self, Detail};
use super::vocabulary::{is_id, is_known, names_call};
use crate::base::json::{Cursor, Result, Span};
use crate::base::text::Feature;
use crate::types::transcript::{Call, Draft, Landmark, Nature, Place, Role, TextKind, Tie};

/// A shorter string in a field of unknown meaning is a name or a setting, and no prose.
const MIN_LOOSE_TEXT: usize = 128;

/// What takes the place of an attachment that is taken out. A screenshot has to stay one, so it is a single pixel.
const NO_IMAGE: &str =
    r#"{"type":"text","text":"[Old image removed to fit the size limit of requests]"}"#;
const NO_INPUT_IMAGE: &str =
    r#"{"type":"input_text","text":"[Old image removed to fit the size limit of requests]"}"#;
const NO_FILE: &str =
    r#"{"type":"text","text":"[Old attachment removed to fit the size limit of requests]"}"#;
const NO_INPUT_FILE: &str =
    r#"{"type":"input_text","text":"[Old attachment removed to fit the size limit of requests]"}"#;
const NO_SCREENSHOT: &str = r#"{"type":"computer_screenshot","image_url":"data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="}"#;

/// What a part's keys have shown it to be.
#[derive(Default)]
struct Part<'a> {
    kind: &'a [u8],
    call: Call,
    /// The first key other than `id` that holds an id, and that id.
    reference: Option<(&'a [u8], &'a [u8])>,
    value: Place,
    text: Span,
    keys: u32,
    is_type_first: bool,
    image_url: &'a [u8],
    detail: Detail,
    is_running: bool,
    is_error: bool,
}

impl MessageBuilder<'_> {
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

    /// Reads a bare string that stands for a user's message.
    pub(crate) fn prompt(mut self, cursor: &mut Cursor) -> Result<()> {
        self.content(cursor)?;
        self.draft.counts[Feature::Messages] = 1;
        self.finish(Role::User, Tie::None);
        Ok(())
    }

    /// Reads a string as text and returns it. Any other value is read as [`Self::unknown`].
    pub(super) fn text<'b>(&mut self, cursor: &mut Cursor<'b>) -> Result<&'b [u8]> {
        if cursor.peek() != b'"' {
            return self.unknown(cursor).map(|()| &[][..]);
        }
        let text = cursor.text(&mut self.draft.counts)?;
        self.identify(text);
        Ok(text)
    }

    /// Like [`Self::text`], for text that a plan may edit.
    pub(super) fn prose<'b>(&mut self, cursor: &mut Cursor<'b>) -> Result<&'b [u8]> {
        let (start, text) = (cursor.start() + 1, self.text(cursor)?);
        if !text.is_empty() {
            self.keep_text(start..start + text.len(), false);
        }
        Ok(text)
    }

    /// Reads the name of a tool that is called, and returns its [`Call::short_hash`].
    pub(super) fn tool_name(&mut self, cursor: &mut Cursor) -> Result<u32> {
        let (start, name) = (cursor.start() + 1, self.text(cursor)?);
        self.keep_quotable(start..start + name.len(), TextKind::Name);
        Ok(Call::short_hash(name))
    }

    /// Reads a call's arguments, which are JSON or a string that holds it.
    pub(super) fn arguments(&mut self, cursor: &mut Cursor) -> Result<()> {
        let start = cursor.start();
        if cursor.peek() != b'{' {
            let length = self.text(cursor)?.len();
            self.keep_quotable(start + 1..start + 1 + length, TextKind::Arguments);
            return Ok(());
        }
        cursor.structure(&mut self.draft.counts)?;
        self.identify(&cursor.bytes()[start..cursor.position()]);
        self.keep_quotable(start..cursor.position(), TextKind::Object);
        Ok(())
    }

    /// Reads a value of unknown shape, which no edit may touch.
    pub(super) fn unknown(&mut self, cursor: &mut Cursor) -> Result<()> {
        let mark = self.mark();
        self.loose(cursor).map(|()| self.protect_since(mark))
    }

    /// Reads a value of unknown shape: its strings are text, unless they look like encoded media.
    pub(super) fn loose(&mut self, cursor: &mut Cursor) -> Result<()> {
        match cursor.peek() {
            b'{' => self.part(cursor).map(drop),
            b'[' => cursor.array(|cursor| self.loose(cursor)),
            b'"' if media::looks_encoded(&cursor.bytes()[cursor.position() + 1..]) => {
                let encoded = cursor.string()?;
                self.identify(encoded);
                let (feature, tokens) = media::unknown(encoded);
                self.draft.counts.charge(feature, tokens);
                Ok(())
            }
            b'"' => {
                let (start, text) = (cursor.position() + 1, self.text(cursor)?);
                if text.len() >= MIN_LOOSE_TEXT {
                    self.keep_text(start..start + text.len(), false);
                }
                Ok(())
            }
            _ => cursor.skip(),
        }
    }

    /// Reads one part of a message. A result becomes an item of its own.
    fn block(&mut self, cursor: &mut Cursor) -> Result<()> {
        let (start, mark, before) = (cursor.start(), self.mark(), self.draft.counts.clone());
        let part = self.part(cursor)?;
        let blocks = self.place(start..cursor.position());
        let last_plain = self.last_plain.take();
        if part.kind == b"tool_result" {
            let tie = Tie::Answers(part.reference.map_or(0, |(_, id)| Call::short_hash(id)));
            let mut result =
                Draft { role: Role::Tool, tie, blocks, value: part.value, ..Draft::default() };
            (result.is_running, result.is_error) = (part.is_running, part.is_error);
            if std::mem::take(&mut self.loads_tool) {
                (result.value, result.nature) = (0..0, Nature::Setting);
            }
            self.split_off(result, mark, before);
            return Ok(());
        }
        let is_unknown = !is_known(part.kind);
        let answers = is_unknown && part.reference.is_some_and(|(key, id)| self.mention(key, id));
        (self.has_answers, self.has_others) =
            (self.has_answers || answers, self.has_others || !answers);
        // What a server's own tool did is history like any other, but its text is signed or cited.
        let is_servers = part.kind.ends_with(b"_tool_use") || part.kind.ends_with(b"_tool_result");
        if std::mem::take(&mut self.loads_tool) {
            self.draft.nature = Nature::Setting;
        }
        if part.kind == b"compaction" {
            // One whose content is null has failed, and changes nothing.
            if part.value.len() > "null".len() {
                self.draft.nature = Nature::Setting;
                self.landmark(Landmark::Summary(blocks.start));
            }
        } else if is_unknown {
            if !is_servers && self.draft.nature == Nature::Plain {
                self.draft.nature = Nature::Unknown;
            }
            self.mention_call(part.call);
        }
        // Only what a tool returned is open to edits, and a part without a type, whose item decides.
        let is_open = answers && !is_servers && !part.kind.ends_with(b"call")
            || part.kind.is_empty() && part.text.is_empty();
        if !is_open {
            self.protect_since(mark);
            self.last_plain = (part.keys == 2 && !part.text.is_empty() && !is_unknown)
                .then_some(part.is_type_first);
            if !part.text.is_empty() && !is_unknown {
                self.keep_text(part.text, last_plain.is_some() && last_plain == self.last_plain);
            }
        }
        if part.kind == b"tool_use" {
            self.call(part.call);
        }
        let earlier = &self.draft.blocks;
        self.draft.blocks = if earlier.is_empty() { blocks } else { earlier.start..blocks.end };
        Ok(())
    }

    fn part<'a>(&mut self, cursor: &mut Cursor<'a>) -> Result<Part<'a>> {
        let mut part = Part::default();
        if cursor.peek() != b'{' {
            return self.loose(cursor).map(|()| part);
        }
        let (start, mark, opaque) =
            (cursor.position(), self.mark(), self.draft.counts[Feature::Opaque]);
        cursor.object(|cursor, key| {
            part.is_type_first |= part.keys == 0 && key == b"type";
            part.keys += 1;
            self.member(cursor, key, &mut part)
        })?;
        // Media can be too short to look encoded.
        if matches!(part.kind, b"base64" | b"image" | b"audio") {
            self.protect_since(mark);
        }
        let place = self.place(start..cursor.position());
        match part.kind {
            b"tool_reference" => {
                self.loads_tool = true;
                self.landmark(Landmark::ToolReference(place.start, part.call.tool));
            }
            b"document" | b"search_result" => self.landmark(Landmark::Source(place.start)),
            _ => {}
        }
        let is_opaque = self.draft.counts[Feature::Opaque] > opaque;
        let stand_in = match part.kind {
            b"image" | b"image_url" => Some(NO_IMAGE),
            b"input_image" => Some(NO_INPUT_IMAGE),
            b"computer_screenshot" => Some(NO_SCREENSHOT),
            b"document" | b"file" | b"audio_url" | b"video_url" if is_opaque => Some(NO_FILE),
            b"input_file" => Some(NO_INPUT_FILE),
            _ => None,
        };
        stand_in.into_iter().for_each(|it| self.landmark(Landmark::Media(place.clone(), it)));
        self.draft.is_signed |= part.kind == b"redacted_thinking";
        if !part.image_url.is_empty() {
            self.identify(part.image_url);
            self.draft.aside_hash ^= part.detail as u64;
            let (feature, tokens) = media::image(part.image_url, part.detail);
            self.draft.counts.charge(feature, tokens);
        }
        Ok(part)
    }

    fn member<'a>(
        &mut self,
        cursor: &mut Cursor<'a>,
        key: &'a [u8],
        part: &mut Part<'a>,
    ) -> Result<()> {
        match key {
            b"type" => cursor.word().map(|kind| part.kind = kind),
            b"text" => {
                let start = cursor.start() + 1;
                self.prose(cursor).map(|text| part.text = start..start + text.len())
            }
            b"refusal" => self.text(cursor).map(drop),
            b"id" => cursor.word().map(|id| part.call.id = Call::short_hash(id)),
            b"name" => self.tool_name(cursor).map(|tool| part.call.tool = tool),
            b"input" => self.arguments(cursor),
            b"content" => self.inner_content(cursor).map(|value| part.value = value),
            b"image_url" | b"detail" => part.read_image(cursor, key),
            b"thinking" => self.thought(cursor),
            b"reasoning" => self.reasoning(cursor),
            b"signature" => self.signature(cursor),
            b"data" if part.kind == b"redacted_thinking" => self.signature(cursor),
            // Media that is given by its address or id.
            b"source" if is_remote(cursor.clone()) => self.opaque(cursor, media::FILE),
            b"cache_control" if cursor.peek() == b'{' => self.cache_mark(cursor, "cache_control"),
            b"prompt_cache_breakpoint" if cursor.peek() == b'{' => {
                self.cache_mark(cursor, "prompt_cache_breakpoint")
            }
            // The model is not shown the text that its own citations repeat.
            b"citations" if cursor.peek() == b'[' => {
                cursor.span().map(|list| self.landmark(Landmark::Citations(self.place(list))))
            }
            b"tool_name" => self.text(cursor).map(|name| part.call.tool = Call::short_hash(name)),
            b"is_error" => cursor.raw().map(|flag| part.is_error |= flag == b"true"),
            b"status" => self.text(cursor).map(|status| {
                part.is_running = status == b"running";
                part.is_error |= status == b"failed";
            }),
            b"input_audio" | b"audio_url" => self.opaque(cursor, media::AUDIO),
            b"video_url" | b"input_video" => self.opaque(cursor, media::VIDEO),
            b"file" | b"file_data" | b"file_id" | b"file_url" | b"document_url" => {
                self.opaque(cursor, media::FILE)
            }
            b"cache_control" | b"prompt_cache_breakpoint" | b"annotations" | b"logprobs" => {
                cursor.skip()
            }
            _ if is_id(key) && cursor.peek() == b'"' => {
                let id = cursor.string()?;
                let is_better = part.reference.is_none() || names_call(key);
                part.reference = is_better.then_some((key, id)).or(part.reference);
                Ok(())
            }
            _ => self.loose(cursor),
        }
    }

    fn cache_mark(&mut self, cursor: &mut Cursor, key: &'static str) -> Result<()> {
        cursor.span().map(|mark| self.landmark(Landmark::CacheMark(self.place(mark), key)))
    }

    fn inner_content(&mut self, cursor: &mut Cursor) -> Result<Place> {
        let start = cursor.start();
        match cursor.peek() {
            b'"' => drop(self.prose(cursor)?),
            _ => self.loose(cursor)?,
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

/// Only the start is looked at, since a source that holds its data can be huge.
fn is_remote(mut source: Cursor) -> bool {
    let kind = source.eat(b'{').then(|| source.key().and_then(|key| Ok((key, source.word()?))));
    matches!(kind, Some(Ok((b"type", b"url" | b"file") | (b"url" | b"file_id", _))))
}
