//! Finds what a request holds that its estimate does not cover, for a cap that must hold.
//!
//! The reader counts the fields that it knows to be shown to the model. This takes the opposite view:
//! all text may be shown, unless it is known not to be. The difference is what the estimate misses.

use super::{Field, media, vocabulary};
use crate::base::json::{Cursor, Result};
use crate::base::rates::nominal;
use crate::base::text::{self, Counts};
use crate::types::request::Request;
use crate::types::transcript::Message;

/// A key, an id or the name of a type is no longer than this, in bytes.
const MAX_LABEL: usize = 128;

#[derive(Default)]
pub(crate) struct Uncounted {
    /// The nominal tokens of text in fields that the reader passes over.
    pub(crate) tokens: f64,
    /// The kind of an attachment whose cost cannot be told from the request.
    pub(crate) attachment: Option<&'static str>,
}

/// The kind of an attachment in any JSON whose cost cannot be told from it, such as a file.
pub fn unbounded_attachment(json: &[u8]) -> Option<&'static str> {
    let mut found = Uncounted::default();
    found.content(&mut Cursor::new(json), b"").ok().and(found.attachment)
}

impl Uncounted {
    /// Looks at these messages of a request, and at all that stands outside its messages.
    pub(crate) fn of<'a>(
        request: &Request,
        messages: impl Iterator<Item = &'a Message>,
    ) -> Result<Self> {
        let counted = nominal(&request.frame.counts) + nominal(&request.instructions.counts);
        let mut found = Self::default();
        found.tokens = (found.fields(request)? - counted).max(0.0);
        for message in messages {
            let items = message.items.start as usize..message.items.end as usize;
            let mut counted = Counts::default();
            request.transcript.range(items).for_each(|item| counted += &item.counts);
            let mut cursor = Cursor::at(&request.body, request.span(&message.place).start);
            found.tokens += (found.content(&mut cursor, b"")? - nominal(&counted)).max(0.0);
        }
        Ok(found)
    }

    /// The tokens of all text outside the messages.
    fn fields(&mut self, request: &Request) -> Result<f64> {
        let mut tokens = 0.0;
        Cursor::new(&request.body).object(|cursor, key| {
            match request.format.wire().field(key, cursor.clone())? {
                Field::Items | Field::Prompt => cursor.skip()?,
                Field::Tools => tokens += data(cursor, true)?,
                Field::Other if is_for_the_server(key) => cursor.skip()?,
                Field::Instructions => tokens += self.content(cursor, key)?,
                _ => tokens += data(cursor, false)?,
            }
            Ok(())
        })?;
        Ok(tokens)
    }

    /// The tokens of a message or a part of one, which stands under `key`. It notes attachments.
    fn content(&mut self, cursor: &mut Cursor, key: &[u8]) -> Result<f64> {
        let mut tokens = 0.0;
        match cursor.peek() {
            b'{' => return self.part(cursor),
            b'[' => cursor.array(|it| self.content(it, key).map(|own| tokens += own))?,
            b'"' => tokens = self.string(cursor.string()?, key),
            _ => cursor.skip()?,
        }
        Ok(tokens)
    }

    fn string(&mut self, text: &[u8], key: &[u8]) -> f64 {
        let is_unbroken = || text.iter().all(u8::is_ascii_graphic);
        let is_free = match key {
            b"image_url" | b"url" | b"image" | b"images" | b"result" if is_unbroken() => {
                let is_image = text.starts_with(b"data:image") || media::is_image(text);
                if text.starts_with(b"data:") && !is_image {
                    self.attachment = Some("file");
                }
                is_image || text.starts_with(b"http")
            }
            b"signature" | b"thought_signature" | b"encrypted_content" | b"encrypted_index" => {
                is_unbroken()
            }
            b"type" | b"role" | b"id" | b"status" | b"phase" | b"format" | b"detail" => {
                text.len() <= MAX_LABEL
            }
            _ => vocabulary::is_id(key) && is_unbroken(),
        };
        if is_free { 0.0 } else { tokens_of(text) }
    }

    fn part(&mut self, cursor: &mut Cursor) -> Result<f64> {
        let (mut kind, mut media_type): (&[u8], &[u8]) = (b"", b"");
        let (mut tokens, mut reasoning, mut payload) = (0.0, 0.0_f64, 0.0);
        cursor.object(|cursor, key| {
            if key.len() > MAX_LABEL {
                tokens += tokens_of(key);
            }
            match key {
                b"type" => kind = cursor.clone().word()?,
                b"media_type" | b"mime_type" | b"mimeType" => {
                    return cursor.word().map(|name| media_type = name);
                }
                // A source that is not in the request is known only by its address.
                b"source" if is_remote(cursor) => media_type = b"remote",
                b"file" if cursor.peek() != b'{' => {}
                _ => {
                    if let Some(attachment) = attachment(key)
                        && cursor.clone().is_set()?
                    {
                        self.attachment = Some(attachment);
                    }
                }
            }
            match key {
                b"input" | b"arguments" | b"tools" => tokens += data(cursor, false)?,
                b"format" | b"response_format" | b"json_schema" if cursor.peek() == b'{' => {
                    tokens += data(cursor, false)?;
                }
                b"annotations" | b"citations" | b"logprobs" | b"cache_control" => cursor.skip()?,
                // Gateways repeat the same reasoning under several keys.
                b"reasoning" | b"reasoning_content" | b"reasoning_details" | b"thinking_blocks" => {
                    reasoning = reasoning.max(self.content(cursor, key)?);
                }
                b"data" => payload += self.content(cursor, key)?,
                b"source" if media_type == b"remote" => cursor.skip()?,
                _ => tokens += self.content(cursor, key)?,
            }
            Ok(())
        })?;
        let is_image = kind == b"image" || media_type.starts_with(b"image");
        let is_text =
            kind != b"base64" && (media_type.is_empty() || media_type.starts_with(b"text"));
        let is_file = !is_image && !is_text;
        self.attachment = attachment(kind).or(is_file.then_some("file")).or(self.attachment);
        let is_encrypted = matches!(kind, b"redacted_thinking" | b"reasoning.encrypted");
        Ok(tokens + reasoning + if is_image || is_encrypted { 0.0 } else { payload })
    }
}

/// What a part of this type, or with this key, attaches. Images are left out, since servers scale
/// them down to a bounded cost.
fn attachment(name: &[u8]) -> Option<&'static str> {
    match name.strip_prefix(b"input_").unwrap_or(name) {
        b"file" | b"file_data" | b"fileData" | b"file_url" | b"document_url" => Some("file"),
        b"audio" | b"audio_url" => Some("audio"),
        b"video" | b"video_url" => Some("video"),
        _ => None,
    }
}

fn is_remote(source: &Cursor) -> bool {
    source.member("type").is_some_and(|mut it| matches!(it.word(), Ok(b"url" | b"file")))
}

/// Whether a top-level field can be long, and is known to be no part of the prompt.
fn is_for_the_server(key: &[u8]) -> bool {
    matches!(
        key,
        b"metadata"
            | b"client_metadata"
            | b"logit_bias"
            | b"prediction"
            | b"grammar"
            | b"mcp_servers"
            | b"fallback_credit_token"
    )
}

/// The tokens of a value in which keys are text too. With `defers`, deferred tools are left out.
fn data(cursor: &mut Cursor, defers: bool) -> Result<f64> {
    let (mut tokens, mut is_deferred) = (0.0, false);
    match cursor.peek() {
        b'{' => cursor.object(|cursor, key| {
            is_deferred |= defers && key == b"defer_loading" && cursor.clone().raw()? == b"true";
            data(cursor, defers).map(|value| tokens += tokens_of(key) + value)
        })?,
        b'[' => cursor.array(|it| data(it, defers).map(|element| tokens += element))?,
        b'"' => tokens = tokens_of(cursor.string()?),
        _ => tokens = tokens_of(cursor.raw()?),
    }
    Ok(if is_deferred { 0.0 } else { tokens })
}

fn tokens_of(text: &[u8]) -> f64 {
    let mut counts = Counts::default();
    text::count(text, &mut counts);
    nominal(&counts)
}
