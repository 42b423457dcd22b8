//! Writes out a block of excerpts, as the inside of a JSON string.

use crate::base::{escape, hash};
use crate::model::addition::{Addition, Piece, Purpose, Style};
use crate::model::request::Request;
use crate::model::transcript::{Role, TextKind};

const WORDS: &str =
    "[Excerpts of the user's earlier messages, which were cut to fit the context window:]";
const WORK: &str = "[Incomplete excerpts of earlier steps, which were cut to fit the context window. \
                    Read a file again before you edit it.]";
const RECALL: &str =
    "[Excerpts from earlier in this conversation that may bear on the message below:]";
const REPEAT: &str = "[The earlier result of this call, which was cut to fit the context window:]";
const END: &str = "\\n[End of excerpts]\\n\\n";

/// What a piece says.
enum Quote<'a> {
    Escaped(&'a [u8]),
    /// An object's own quotes, unlike a line from inside one of its strings, are not escaped yet.
    Raw(&'a str),
}

impl<'a> Quote<'a> {
    /// With who said it.
    #[inline]
    fn of(request: &'a Request, piece: &Piece) -> Option<(Self, Role)> {
        let (transcript, index) =
            (&request.transcript, request.transcript.lead() + piece.item as usize);
        let item = (index < transcript.len()).then(|| &transcript[index])?;
        let text = transcript.texts_of(item).get(usize::from(piece.text))?;
        let whole = &request.body[request.span(&text.place)];
        let quoted = whole.get(piece.start as usize..piece.end as usize)?;
        let quote = match (text.kind, piece.style) {
            (TextKind::Object, Style::Arguments) => Self::Raw(str::from_utf8(quoted).ok()?),
            _ => Self::Escaped(quoted),
        };
        Some((quote, item.role))
    }

    /// A plan can come from a store, so nothing that it says is taken on trust.
    fn is_valid(&self) -> bool {
        match self {
            Self::Escaped(text) => str::from_utf8(text).is_ok_and(escape::is_inside),
            Self::Raw(_) => true,
        }
    }

    #[inline]
    fn append_to(&self, inside: &mut Vec<u8>) {
        match self {
            Self::Escaped(text) => inside.extend_from_slice(text),
            Self::Raw(text) => {
                let opening_quote = inside.len();
                serde_json::to_writer(&mut *inside, text).expect("a vector takes any text");
                inside.pop();
                inside.remove(opening_quote);
            }
        }
    }
}

/// What a piece says, as the inside of a JSON string.
pub(crate) fn quote(request: &Request, piece: &Piece) -> Option<Vec<u8>> {
    let mut inside = Vec::new();
    Quote::of(request, piece).filter(|(quote, _)| quote.is_valid())?.0.append_to(&mut inside);
    Some(inside)
}

/// A block, as it is written for the first time.
pub(crate) fn render(request: &Request, purpose: Purpose, pieces: &[Piece]) -> String {
    checked("", request, purpose, pieces, None)
}

/// A plan's block, as it is written for every request, with the text `before` it.
pub(crate) fn render_again(before: &str, request: &Request, addition: &Addition) -> String {
    checked(before, request, addition.purpose, &addition.pieces, addition.checked)
}

/// Recognising a block by its hash is far quicker than checking it, and that than checking each piece.
fn checked(before: &str, request: &Request, purpose: Purpose, pieces: &[Piece], known: Option<u64>) -> String {
    let written = |is_wanted: fn(&Quote) -> bool| {
        let quotes = pieces.iter().filter_map(|piece| Some((piece, Quote::of(request, piece)?)));
        let mut text = Vec::with_capacity(512 + pieces.iter().map(|it| it.len() + 12).sum::<usize>());
        text.extend_from_slice(before.as_bytes());
        write(&mut text, purpose, quotes.filter(|(_, (quote, _))| is_wanted(quote)));
        String::from_utf8(text).ok().filter(|text| {
            let block = &text[before.len()..];
            known == Some(hash::name(block.as_bytes())) || escape::is_inside(block)
        })
    };
    written(|_| true).or_else(|| written(|quote| quote.is_valid())).unwrap_or_else(|| before.to_owned())
}

fn write<'a>(
    block: &mut Vec<u8>,
    purpose: Purpose,
    quotes: impl Iterator<Item = (&'a Piece, (Quote<'a>, Role))>,
) {
    let opening = match purpose {
        Purpose::Words => WORDS,
        Purpose::Work => WORK,
        Purpose::Recall => RECALL,
        Purpose::Repeat => REPEAT,
    };
    block.extend_from_slice(opening.as_bytes());
    let mut last: Option<&Piece> = None;
    for (piece, (text, role)) in quotes {
        // What a tool returned never leaves a tool result.
        if role == Role::System || role == Role::Tool && !purpose.rides_in_result() {
            continue;
        }
        let follows = |style| last.is_some_and(|last| last.style == style);
        let marker = match piece.style {
            Style::Passage if last.is_some_and(|last| last.item == piece.item) => "\\n[...]\\n",
            Style::Passage if role == Role::User => "\\nUser: ",
            Style::Passage => "\\nAssistant: ",
            Style::Tool => "\\n> ",
            Style::Messages => "\\n> (messages)",
            Style::Line => "\\n",
            Style::Name if !follows(Style::Name) => "\\nNames: ",
            Style::Name | Style::Arguments => " ",
        };
        block.extend_from_slice(marker.as_bytes());
        text.append_to(block);
        last = Some(piece);
    }
    block.extend_from_slice(END.as_bytes());
}
