//! One text of the history as it stands in the body, with its escapes, and the ways to divide it.

use std::borrow::Cow;
use std::ops::{Index, Range};

use super::markup;
use crate::base::escape;
use crate::types::addition::{Gaps, Piece, Style};
use crate::types::request::Request;
use crate::types::transcript::{Role, TextKind};

/// Codex wraps some results in JSON that opens like this.
const WRAPPED_OUTPUT: &[u8] = br#"{\"output\":"#;

#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    /// The item's position in the history, and which of its texts this is.
    pub(crate) item: u32,
    pub(crate) text: u16,
    pub(crate) kind: TextKind,
    pub(crate) encoding: Encoding,
    /// Where it starts in the body.
    pub(crate) offset: usize,
    pub(crate) bytes: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    /// The inside of a string.
    Plain,
    /// JSON.
    Object,
    /// JSON inside a string, so that its own strings are escaped twice.
    Nested,
}

impl<'a> Source<'a> {
    /// The texts of the item at this position in the history. Reasoning is not counted among them,
    /// because clients leave it out of later requests.
    pub(crate) fn all(request: &'a Request, position: usize) -> impl Iterator<Item = Self> {
        let item = &request.transcript[request.transcript.lead() + position];
        let texts = request.transcript.texts_of(item).iter();
        let texts = texts.filter(|text| text.kind != TextKind::Thought);
        (0..u16::MAX).zip(texts).map(move |(ordinal, text)| {
            let span = request.span(&text.place);
            let (offset, bytes) = (span.start, &request.body[span]);
            let encoding = match text.kind {
                TextKind::Object => Encoding::Object,
                TextKind::Arguments if bytes.starts_with(b"{") => Encoding::Nested,
                _ if item.role == Role::Tool && bytes.starts_with(WRAPPED_OUTPUT) => {
                    Encoding::Nested
                }
                _ => Encoding::Plain,
            };
            Self { item: position as u32, text: ordinal, kind: text.kind, encoding, offset, bytes }
        })
    }

    /// Those that are neither a call's name nor its arguments.
    pub(crate) fn prose(request: &'a Request, position: usize) -> impl Iterator<Item = Self> {
        Self::all(request, position).filter(|it| it.kind == TextKind::Prose)
    }

    /// Whether the item is a tool's result, in whichever role the client sends those.
    pub(crate) fn is_result(request: &'a Request, position: usize) -> bool {
        match request.transcript[request.transcript.lead() + position].role {
            Role::User => Self::prose(request, position)
                .next()
                .is_some_and(|it| markup::result_heading(it.bytes) > 0),
            role => role == Role::Tool,
        }
    }

    /// The texts of a message in the user's role that hold the user's own words.
    pub(crate) fn typed(request: &'a Request, position: usize) -> impl Iterator<Item = Self> {
        let is_result = Self::is_result(request, position);
        Self::prose(request, position).enumerate().filter_map(move |(at, it)| {
            // A result's heading can be a text of its own.
            let is_typed = if is_result {
                at < 2 && markup::relays_user(it.bytes)
            } else {
                !markup::is_only_markup(it.bytes)
            };
            is_typed.then_some(it)
        })
    }

    /// The text that a piece is from. A plan can come from a store, so there may be none.
    pub(crate) fn of(request: &'a Request, piece: &Piece) -> Option<Self> {
        let (position, transcript) = (piece.item as usize, &request.transcript);
        let texts =
            (transcript.lead() + position < transcript.len()).then(|| Self::all(request, position));
        texts?.nth(piece.text.into()).filter(|it| it.bytes.get(piece.range()).is_some())
    }

    pub(crate) fn whole(&self) -> Range<usize> {
        0..self.bytes.len()
    }

    pub(crate) fn piece(&self, range: Range<usize>, style: Style, gaps: Gaps) -> Piece {
        let (start, end) = (range.start as u32, range.end as u32);
        Piece { item: self.item, text: self.text, start, end, style, gaps }
    }

    /// A `part` of `whole`, with a gap on each side where more of that stands.
    pub(crate) fn part(&self, part: Range<usize>, whole: Range<usize>, style: Style) -> Piece {
        let (part, whole) = (self.trimmed(part), self.trimmed(whole));
        let gaps = Gaps { before: whole.start < part.start, after: part.end < whole.end };
        self.piece(part, style, gaps)
    }

    /// A stretch of one of its strings, as the inside of a JSON string.
    pub(crate) fn unwrapped(&self, range: Range<usize>) -> Cow<'a, [u8]> {
        let bytes = &self.bytes[range];
        if self.encoding == Encoding::Nested {
            escape::unescaped(bytes).into()
        } else {
            bytes.into()
        }
    }

    /// The lines of a stretch of one of its strings.
    pub(crate) fn lines(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + use<'a> {
        lines(self.bytes, range, self.encoding)
    }

    /// The last line of a stretch that `is_wanted`. Only the end of a long stretch is read.
    pub(crate) fn last_line(
        &self,
        range: Range<usize>,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Option<Range<usize>> {
        const END: usize = 512;
        let from = self.end_of(range.clone(), END).start;
        let last = |from, skipped| {
            self.lines(from..range.end).skip(skipped).filter(|it| is_wanted(&self[it])).last()
        };
        last(from, 1).or_else(|| last(range.start, 0))
    }

    /// If it is JSON, the inside of each string that is a value, with the last key before it.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&'a [u8], Range<usize>)> + use<'a> {
        let Self { bytes, encoding, .. } = *self;
        let quote = move |from: usize| next_break(bytes, from, encoding, b'"');
        let (mut at, mut key) =
            (if encoding == Encoding::Plain { bytes.len() } else { 0 }, &[][..]);
        std::iter::from_fn(move || {
            loop {
                let open = quote(at)?;
                let close = quote(open.end)?;
                at = close.end;
                if !bytes[at..].trim_ascii_start().starts_with(b":") {
                    return Some((key, open.end..close.start));
                }
                key = &bytes[open.end..close.start];
            }
        })
    }

    /// The range without the white space at its ends.
    pub(crate) fn trimmed(&self, mut range: Range<usize>) -> Range<usize> {
        let escape: &[u8] = if self.encoding == Encoding::Nested { br"\\" } else { br"\" };
        let is_blank = |letter: &u8| b"nrt".contains(letter);
        loop {
            let text = &self.bytes[range.clone()];
            let escapes_end =
                |rest: &[u8]| rest.strip_suffix(escape).is_some_and(|it| !it.ends_with(br"\"));
            match text {
                [b' ', ..] => range.start += 1,
                [.., b' '] => range.end -= 1,
                _ if text.strip_prefix(escape).and_then(<[u8]>::first).is_some_and(is_blank) => {
                    range.start += escape.len() + 1
                }
                [rest @ .., last] if is_blank(last) && escapes_end(rest) => {
                    range.end -= escape.len() + 1
                }
                _ => return range,
            }
        }
    }

    /// The start of a range, in so many bytes at most. It ends with a word where it can.
    pub(crate) fn start_of(&self, range: Range<usize>, bytes: usize) -> Range<usize> {
        if range.len() <= bytes {
            return range;
        }
        let (middle, end) = (range.start + bytes / 2, range.start + bytes);
        let space = memchr::memrchr(b' ', &self.bytes[middle..end]);
        range.start..space.map_or_else(|| self.boundary(end).max(range.start), |at| middle + at)
    }

    /// The end of a range, in about so many bytes.
    pub(crate) fn end_of(&self, range: Range<usize>, bytes: usize) -> Range<usize> {
        self.boundary(range.end.saturating_sub(bytes)).max(range.start)..range.end
    }

    /// The last place at or before `offset` where no character or escape is split.
    pub(crate) fn boundary(&self, offset: usize) -> usize {
        /// A surrogate pair that is escaped twice.
        const LONGEST_ESCAPE: usize = 14;
        let mut at = escape::floor_boundary(self.bytes, offset);
        while self.encoding == Encoding::Nested
            && let Some(back) =
                self.bytes[..at].iter().rev().take(LONGEST_ESCAPE).position(|&it| it == b'\\')
        {
            at -= back + 1;
        }
        at
    }
}

impl Index<&Range<usize>> for Source<'_> {
    type Output = [u8];

    fn index(&self, range: &Range<usize>) -> &[u8] {
        &self.bytes[range.clone()]
    }
}

pub(crate) fn lines(
    text: &[u8],
    range: Range<usize>,
    encoding: Encoding,
) -> impl Iterator<Item = Range<usize>> {
    let (text, mut start) = (&text[..range.end], Some(range.start));
    std::iter::from_fn(move || {
        let (from, newline) = (start?, next_break(text, start?, encoding, b'n'));
        start = newline.as_ref().map(|it| it.end);
        Some(from..newline.map_or(text.len(), |it| it.start))
    })
}

/// Where the next line break (`n`) or the next quote around a string (`"`) stands.
fn next_break(text: &[u8], mut at: usize, encoding: Encoding, wanted: u8) -> Option<Range<usize>> {
    let is_nested = encoding == Encoding::Nested;
    loop {
        at += memchr::memchr2(b'\\', b'"', text.get(at..)?)?;
        let (length, found) = match text[at..] {
            [b'"', ..] => (1, b'"'),
            [_, b'"', ..] if is_nested => (2, b'"'),
            [_, b'n', ..] if !is_nested => (2, b'n'),
            [_, b'\\', b'n', ..] if is_nested => (3, b'n'),
            [_, b'\\', b'\\', _, ..] if is_nested => (4, 0),
            _ => (2, 0),
        };
        if found == wanted {
            return Some(at..at + length);
        }
        at += length;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_and_their_lines_are_found_at_either_depth_of_escaping() {
        let object =
            serde_json::json!({"a": "one\n\"two\" \\n\n", "b": [1, "three\\"]}).to_string();
        let nested = serde_json::Value::from(object.as_str()).to_string();
        for (text, encoding) in
            [(&object[..], Encoding::Object), (&nested[1..nested.len() - 1], Encoding::Nested)]
        {
            let source = Source {
                item: 0,
                text: 0,
                kind: TextKind::Arguments,
                encoding,
                offset: 0,
                bytes: text.as_bytes(),
            };
            let decode = |line| escape::characters(&source.unwrapped(line)).collect::<String>();
            let lines = |(key, value)| {
                (key, Vec::from_iter(source.lines(source.trimmed(value)).map(decode)))
            };
            let expected = [
                (&b"a"[..], vec!["one".to_owned(), "\"two\" \\n".into()]),
                (b"b", vec!["three\\".into()]),
            ];
            assert_eq!(Vec::from_iter(source.fields().map(lines)), expected);
        }
    }
}
