//! One text of the history as it stands in the body, with its escapes. Long texts are searched and
//! divided in this form, which takes no copy. To parse one, see [`Text`](super::text::Text).

use std::ops::{Index, Range};

use crate::base::escape;
use crate::types::addition::{Gaps, Piece, Style};
use crate::types::position::{Position, Quote};
use crate::types::request::Request;
use crate::types::transcript::{Text, TextKind};

/// An item's further texts are not read.
const MAX_TEXTS: u16 = 1_024;

#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    /// The item, and which of its texts this is.
    pub(crate) item: Position,
    pub(crate) text: u16,
    pub(crate) kind: TextKind,
    /// Where it starts in the body.
    pub(crate) offset: usize,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Source<'a> {
    /// The texts of an item. Reasoning is not among them, because clients leave it out of later requests.
    pub(crate) fn all(request: &'a Request, index: usize) -> impl Iterator<Item = Self> {
        let texts = request.transcript.texts_of(&request.transcript[index]);
        texts.iter().filter_map(move |text| Self::new(request, index, text))
    }

    pub(super) fn new(request: &'a Request, index: usize, text: &Text) -> Option<Self> {
        let span = request.span(&text.place);
        (text.kind != TextKind::Thought && text.ordinal < MAX_TEXTS).then(|| Self {
            item: request.transcript.position(index),
            text: text.ordinal,
            kind: text.kind,
            offset: span.start,
            bytes: &request.body[span],
        })
    }

    /// Those that are neither a call's name nor its arguments.
    pub(crate) fn prose(request: &'a Request, index: usize) -> impl Iterator<Item = Self> {
        Self::all(request, index).filter(|it| it.kind == TextKind::Prose)
    }

    /// The text that a quote is from. A plan can come from a store, so there may be none.
    pub(crate) fn of(request: &'a Request, quote: &Quote) -> Option<Self> {
        let index = Some(request.transcript.index(quote.item))
            .filter(|&it| it < request.transcript.len())?;
        let texts = request.transcript.texts_of(&request.transcript[index]);
        let text = texts[..texts.partition_point(|it| it.ordinal <= quote.text)].last()?;
        Self::new(request, index, text)
            .filter(|it| it.text == quote.text && it.bytes.get(quote.range()).is_some())
    }

    pub(crate) fn whole(&self) -> Range<usize> {
        0..self.bytes.len()
    }

    pub(crate) fn quote(&self, range: Range<usize>) -> Quote {
        let (start, end) = (range.start as u32, range.end as u32);
        let escapes = (self.kind != TextKind::Object).into();
        Quote { item: self.item, text: self.text, start, end, escapes }
    }

    /// A passage that is `part` of `whole`, with a gap on each side where more of that stands.
    pub(crate) fn part(&self, part: Range<usize>, whole: Range<usize>) -> Piece {
        let (part, whole) = (self.trimmed(part), self.trimmed(whole));
        let gaps = Gaps { before: whole.start < part.start, after: part.end < whole.end };
        Piece { quote: self.quote(part), style: Style::Passage, gaps }
    }

    pub(crate) fn lines(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let (text, mut next) = (&self.bytes[..range.end], Some(range.start));
        std::iter::from_fn(move || {
            let (start, mut at) = (next.take()?, 0);
            while let Some(escape) = text.get(start + at..).and_then(|it| memchr::memchr(b'\\', it))
            {
                at += escape + 2;
                if text.get(start + at - 1) == Some(&b'n') {
                    next = Some(start + at);
                    return Some(start..start + at - 2);
                }
            }
            Some(start..text.len())
        })
    }

    /// The range without the white space at its ends.
    pub(crate) fn trimmed(&self, mut range: Range<usize>) -> Range<usize> {
        loop {
            match &self.bytes[range.clone()] {
                [b' ', ..] => range.start += 1,
                [.., b' '] => range.end -= 1,
                [b'\\', b'n' | b'r' | b't', ..] => range.start += 2,
                [rest @ .., b'\\', b'n' | b'r' | b't'] if !rest.ends_with(br"\") => range.end -= 2,
                _ => return range,
            }
        }
    }

    /// The start of a range, in this many bytes at most. It ends with a word where it can.
    pub(crate) fn start_of(&self, range: Range<usize>, bytes: usize) -> Range<usize> {
        if range.len() <= bytes {
            return range;
        }
        let (middle, end) = (range.start + bytes / 2, range.start + bytes);
        let space = memchr::memrchr(b' ', &self.bytes[middle..end]);
        range.start..space.map_or_else(|| self.boundary(end).max(range.start), |at| middle + at)
    }

    /// The end of a range, in about this many bytes.
    pub(crate) fn end_of(&self, range: Range<usize>, bytes: usize) -> Range<usize> {
        self.boundary(range.end.saturating_sub(bytes)).max(range.start)..range.end
    }

    /// The last place at or before `offset` where no character or escape is split.
    pub(crate) fn boundary(&self, offset: usize) -> usize {
        escape::floor_boundary(self.bytes, offset)
    }
}

impl Index<&Range<usize>> for Source<'_> {
    type Output = [u8];

    fn index(&self, range: &Range<usize>) -> &[u8] {
        &self.bytes[range.clone()]
    }
}
