//! Message content: a string or a list of parts. Formats and vendors mix each other's part types,
//! so parts are told apart by their keys and one vocabulary serves all.

use super::media::{self, Detail};
use crate::estimate;
use crate::hash::Hasher;
use crate::json::{Cursor, Result, Span};
use crate::text::{self, Counts, Feature};
use crate::transcript::{Draft, Role};

/// Gathers what the model may see of one item.
pub(super) struct Gather<'h> {
    pub(super) draft: Draft,
    hasher: &'h Hasher,
    item_start: usize,
    /// Gateways repeat the same reasoning under several keys; the longest stands for all.
    reasoning: Option<Box<Counts>>,
    has_encrypted_reasoning: bool,
}

impl<'h> Gather<'h> {
    pub(super) fn new(cursor: &Cursor, hasher: &'h Hasher) -> Self {
        Self {
            draft: Draft::default(),
            hasher,
            item_start: cursor.position(),
            reasoning: None,
            has_encrypted_reasoning: false,
        }
    }

    pub(super) fn finish(mut self) -> Draft {
        if let Some(reasoning) = self.reasoning.as_deref() {
            self.draft.counts += reasoning;
            self.draft.counts.charge(Feature::OpenReasoning, estimate::nominal(reasoning) as u32);
        }
        if self.has_encrypted_reasoning {
            self.draft.counts.charge(Feature::Opaque, media::ENCRYPTED_REASONING);
            self.draft.counts.charge(Feature::OpenReasoning, media::ENCRYPTED_REASONING);
        }
        self.draft
    }

    /// Reads the value that holds the item's own text, which a plan may clip or clear.
    pub(super) fn content(&mut self, cursor: &mut Cursor) -> Result<()> {
        let start = cursor.start() - self.item_start;
        match cursor.peek() {
            b'[' => cursor.array(|cursor| self.part(cursor))?,
            b'"' => self.text(cursor).map(|text| self.inline_reasoning(text))?,
            _ => return self.part(cursor),
        }
        self.draft.text = Some(start as u32..(cursor.position() - self.item_start) as u32);
        Ok(())
    }

    /// Reads a string as text and returns it. Any other value is read as [`Self::unknown`].
    pub(super) fn text<'a>(&mut self, cursor: &mut Cursor<'a>) -> Result<&'a [u8]> {
        if cursor.peek() != b'"' {
            return self.unknown(cursor).map(|()| &[][..]);
        }
        let text = cursor.text(&mut self.draft.counts)?;
        self.identify(text);
        Ok(text)
    }

    /// Reads a value of unknown shape: its strings are text, unless they look like encoded media.
    pub(super) fn unknown(&mut self, cursor: &mut Cursor) -> Result<()> {
        match cursor.peek() {
            b'{' => self.part(cursor),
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

    pub(super) fn reasoning(&mut self, cursor: &mut Cursor) -> Result<()> {
        let start = cursor.start();
        let mut counts = Counts::default();
        self.count_reasoning(cursor, &mut counts)?;
        let value = &cursor.bytes()[start..cursor.position()];
        self.draft.aside_hash = self.hasher.extend(self.draft.aside_hash, value);
        let longest = self.reasoning.as_deref().map_or(0.0, estimate::nominal);
        if estimate::nominal(&counts) > longest {
            self.reasoning = Some(Box::new(counts));
        }
        Ok(())
    }

    pub(super) fn encrypted_reasoning(&mut self, cursor: &mut Cursor) -> Result<()> {
        let encrypted = cursor.word()?;
        if !encrypted.is_empty() {
            self.draft.aside_hash = self.hasher.extend(self.draft.aside_hash, encrypted);
            self.has_encrypted_reasoning = true;
        }
        Ok(())
    }

    /// What is signed may be a summary, and the signature then carries the whole.
    fn signature(&mut self, cursor: &mut Cursor) -> Result<()> {
        self.encrypted_reasoning(cursor)?;
        self.draft.is_signed = self.has_encrypted_reasoning;
        Ok(())
    }

    /// Makes `bytes` part of the item's identity without counting them.
    pub(super) fn identify(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.draft.text_hash = self.hasher.extend(self.draft.text_hash, bytes);
        }
    }

    /// Some models write their reasoning into the content, and their templates take it out again.
    fn inline_reasoning(&mut self, text: &[u8]) {
        if text.starts_with(b"<think>")
            && let Some(end) = memchr::memmem::find(text, b"</think>")
        {
            let tokens = estimate::nominal(&text::counts_of(&text[..end]));
            self.draft.counts.charge(Feature::OpenReasoning, tokens as u32);
        }
    }

    fn count_reasoning(&mut self, cursor: &mut Cursor, counts: &mut Counts) -> Result<()> {
        match cursor.peek() {
            b'"' => cursor.text(counts).map(drop),
            b'[' => cursor.array(|cursor| self.count_reasoning(cursor, counts)),
            _ => cursor.members(|cursor, key| match key {
                b"text" | b"thinking" | b"summary" | b"content" => {
                    self.count_reasoning(cursor, counts)
                }
                b"signature" | b"data" => self.signature(cursor),
                _ => cursor.skip(),
            }),
        }
    }

    fn part(&mut self, cursor: &mut Cursor) -> Result<()> {
        if cursor.peek() != b'{' {
            return self.unknown(cursor);
        }
        let mut image = Image::default();
        cursor.object(|cursor, key| match key {
            b"text" | b"refusal" => self.text(cursor).map(drop),
            b"image_url" | b"detail" => image.read(cursor, key),
            b"thinking" | b"reasoning" => self.reasoning(cursor),
            b"signature" => self.signature(cursor),
            b"input_audio" | b"audio_url" => self.opaque(cursor, media::AUDIO),
            b"video_url" | b"input_video" => self.opaque(cursor, media::VIDEO),
            b"file" | b"file_data" | b"file_id" | b"file_url" | b"document_url" => {
                self.opaque(cursor, media::FILE)
            }
            b"type"
            | b"cache_control"
            | b"prompt_cache_breakpoint"
            | b"annotations"
            | b"logprobs"
            | b"id" => cursor.skip(),
            _ => self.unknown(cursor),
        })?;
        if !image.url.is_empty() {
            self.identify(image.url);
            self.draft.aside_hash ^= image.detail as u64;
            let (feature, tokens) = media::image(image.url, image.detail);
            self.draft.counts.charge(feature, tokens);
        }
        Ok(())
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

#[derive(Default)]
struct Image<'a> {
    url: &'a [u8],
    detail: Detail,
}

impl<'a> Image<'a> {
    fn read(&mut self, cursor: &mut Cursor<'a>, key: &[u8]) -> Result<()> {
        match key {
            b"image_url" if cursor.peek() == b'{' => {
                cursor.object(|cursor, key| self.read(cursor, key))?;
            }
            b"image_url" | b"url" => self.url = cursor.word()?,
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

/// Where the texts inside the content value at `span` stand, without their quotes.
pub(crate) fn texts(body: &[u8], span: Span) -> Vec<Span> {
    let inside = |span: Span| span.start + 1..span.end - 1;
    if body[span.start] == b'"' {
        return vec![inside(span)];
    }
    let mut texts = Vec::new();
    let found = Cursor::at(body, span.start).elements(|cursor| {
        cursor.members(|cursor, key| {
            let is_text = key == b"text" && cursor.peek() == b'"';
            cursor.span().map(|span| texts.extend(is_text.then(|| inside(span))))
        })
    });
    found.map_or_else(|_| Vec::new(), |()| texts)
}
