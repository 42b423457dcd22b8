//! Decoded text that knows where it came from.
//!
//! A line of a file can lie in a string, in a script, in a string of the body. Parsers work on plain
//! `&str`, and whatever part of it they find turns back into a [`Quote`] of the body's own bytes.

use std::ops::{Deref, Range};
use std::rc::Rc;

use super::source::Source;
use crate::base::escape;
use crate::types::position::Quote;
use crate::types::request::Request;

/// No text is escaped more often.
const MAX_ESCAPES: u8 = 4;

#[derive(Clone)]
pub(crate) struct Text {
    whole: Rc<Decoded>,
    range: Range<usize>,
}

struct Decoded {
    string: String,
    /// After each escape, the offset here and the offset in the origin.
    shifts: Vec<(u32, u32)>,
    origin: Origin,
}

enum Origin {
    Body(Quote),
    Escaped(Text),
}

impl Text {
    /// `None` unless the request has such a text, and the quote splits no character or escape of it.
    pub(crate) fn of(request: &Request, quote: &Quote) -> Option<Self> {
        Self::decode(&Source::of(request, quote)?, quote)
    }

    /// A stretch of a source. That may be the system prompt, which can be read but never quoted.
    pub(super) fn within(source: &Source, range: Range<usize>) -> Option<Self> {
        Self::decode(source, &source.quote(range))
    }

    /// An item's texts that are neither a call's name nor its arguments.
    pub(super) fn prose(request: &Request, index: usize) -> impl Iterator<Item = Self> {
        Source::prose(request, index).filter_map(|it| Self::within(&it, it.whole()))
    }

    fn decode(source: &Source, quote: &Quote) -> Option<Self> {
        let string = str::from_utf8(source.bytes.get(quote.range())?).ok()?;
        let raw =
            Self::new(string.into(), Vec::new(), Origin::Body(Quote { escapes: 0, ..*quote }));
        (0..quote.escapes.min(MAX_ESCAPES)).try_fold(raw, |text, _| text.unescaped())
    }

    fn new(string: String, shifts: Vec<(u32, u32)>, origin: Origin) -> Self {
        Self { range: 0..string.len(), whole: Rc::new(Decoded { string, shifts, origin }) }
    }

    /// What this inside of a string literal says, in JSON or JavaScript. `None` for a rare kind of escape.
    pub(super) fn unescaped(&self) -> Option<Self> {
        let (mut string, mut shifts, mut rest) =
            (String::with_capacity(self.len()), Vec::new(), &**self);
        while let Some(at) = memchr::memchr(b'\\', rest.as_bytes()) {
            let (code, length) = match *rest.as_bytes().get(at + 1)? {
                plain @ (b'\'' | b'`' | b'$') => (plain.into(), 2),
                _ => escape::decode(&rest.as_bytes()[at..])?,
            };
            string.push_str(&rest[..at]);
            string.push(char::from_u32(code)?);
            rest = &rest[at + length..];
            shifts.push((string.len() as u32, (self.len() - rest.len()) as u32));
        }
        string.push_str(rest);
        Some(Self::new(string, shifts, Origin::Escaped(self.clone())))
    }

    pub(crate) fn quote(&self) -> Quote {
        let Decoded { shifts, origin, .. } = &*self.whole;
        let before = |at: usize| {
            let last = shifts[..shifts.partition_point(|it| it.0 as usize <= at)].last();
            last.map_or(at, |&(here, there)| at - here as usize + there as usize)
        };
        let (start, end) = (before(self.range.start), before(self.range.end));
        match origin {
            Origin::Body(quote) => {
                Quote { start: quote.start + start as u32, end: quote.start + end as u32, ..*quote }
            }
            Origin::Escaped(outer) => {
                let quote = outer.slice(start..end).quote();
                Quote { escapes: quote.escapes + 1, ..quote }
            }
        }
    }

    /// The range is narrowed to whole characters within the text.
    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        let start = self.ceil_char_boundary(range.start.min(self.len()));
        let end = self.floor_char_boundary(range.end).max(start);
        Self {
            whole: Rc::clone(&self.whole),
            range: self.range.start + start..self.range.start + end,
        }
    }

    /// The text of a `part` that was sliced from this one.
    pub(crate) fn part(&self, part: &str) -> Self {
        let start = part.as_ptr().addr().wrapping_sub(self.as_ptr().addr());
        self.slice(start..start.saturating_add(part.len()))
    }

    pub(crate) fn trimmed(&self) -> Self {
        self.part(self.trim())
    }

    pub(crate) fn head(&self, bytes: usize) -> Self {
        self.slice(0..bytes)
    }

    pub(crate) fn tail(&self, bytes: usize) -> Self {
        self.slice(self.len().saturating_sub(bytes)..self.len())
    }

    /// Unlike [`str::lines`], it keeps carriage returns, and the empty line after a final break.
    pub(crate) fn split_lines(&self) -> impl DoubleEndedIterator<Item = Self> {
        self.split('\n').map(|line| self.part(line))
    }

    /// What stands between this and a `later` part of the same text.
    pub(crate) fn gap_to(&self, later: &Self) -> Option<&str> {
        let gap = self.whole.string.get(self.range.end..later.range.start);
        gap.filter(|_| Rc::ptr_eq(&self.whole, &later.whole))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.whole.string[self.range.clone()]
    }
}

/// The number that a tool has put before a line, and the line itself.
pub(crate) fn numbered(line: &str) -> Option<(u32, &str)> {
    let line = line.trim_start_matches(' ');
    let (digits, rest) = line.split_at(line.bytes().take_while(u8::is_ascii_digit).count());
    let marks = ["→", "\t", ": ", "| ", " | ", "|"];
    let is_blank = || matches!(rest.trim(), "" | ":" | "|").then(|| &rest[rest.len()..]);
    let text = marks.iter().find_map(|mark| rest.strip_prefix(mark)).or_else(is_blank);
    digits.parse().ok().zip(text)
}
