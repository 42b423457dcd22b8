//! Writes out a block of excerpts, as the inside of a JSON string.

use crate::base::{escape, hash};
use crate::model::addition::{Addition, Layout, Marker, Piece, Purpose, Quote, Style};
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

/// A block with the text `before` it, and how to write it again.
pub(crate) fn render(
    before: &str,
    request: &Request,
    purpose: Purpose,
    pieces: &[Piece],
) -> (Vec<u8>, Layout) {
    let history = history(request);
    let written = |is_wanted: &dyn Fn(&Quote) -> bool| {
        let quotes = quotes(request, purpose, pieces, is_wanted);
        let text = write(before, history, purpose, &quotes);
        let hash = hash::name(&text[before.len()..]);
        (text, Layout { quotes, hash })
    };
    // A plan can come from a store, so nothing that it says is taken on trust. A block is far
    // quicker to check whole than piece by piece.
    let (text, layout) = written(&|_| true);
    if is_inside(&text[before.len()..]) {
        return (text, layout);
    }
    written(&|quote| text_of(history, quote).is_some())
}

/// A plan's block, with the text `before` it.
pub(crate) fn render_again(before: &str, request: &Request, addition: &Addition) -> Vec<u8> {
    let as_before = addition.layout.as_ref().and_then(|Layout { quotes, hash }| {
        let text = write(before, history(request), addition.purpose, quotes);
        (hash::name(&text[before.len()..]) == *hash).then_some(text)
    });
    as_before.unwrap_or_else(|| render(before, request, addition.purpose, &addition.pieces).0)
}

/// What a piece says, as the inside of a JSON string.
pub(crate) fn quote(request: &Request, piece: &Piece) -> Option<Vec<u8>> {
    text_of(history(request), &find(request, piece, None)?.0)
}

fn history_start(request: &Request) -> u32 {
    let transcript = &request.transcript;
    let first = transcript.range(transcript.lead()..transcript.len()).next();
    first.map_or(0, |item| transcript.message_of(item).place.start)
}

/// The body from the first message that is no instruction.
fn history(request: &Request) -> &[u8] {
    &request.body[request.list_start + history_start(request) as usize..]
}

fn quotes(
    request: &Request,
    purpose: Purpose,
    pieces: &[Piece],
    is_wanted: &dyn Fn(&Quote) -> bool,
) -> Box<[Quote]> {
    let (mut quotes, mut last) = (Vec::with_capacity(pieces.len()), None);
    for piece in pieces {
        let Some((quote, role)) = find(request, piece, last) else { continue };
        // What a tool returned never leaves a tool result.
        let may_ride = role != Role::System && (role != Role::Tool || purpose.rides_in_result());
        if may_ride && is_wanted(&quote) {
            quotes.push(quote);
            last = Some(piece);
        }
    }
    quotes.into()
}

/// With who said it. `last` is the piece that it follows.
fn find(request: &Request, piece: &Piece, last: Option<&Piece>) -> Option<(Quote, Role)> {
    let (transcript, index) =
        (&request.transcript, request.transcript.lead() + piece.item as usize);
    let item = (index < transcript.len()).then(|| &transcript[index])?;
    let text = transcript.texts_of(item).get(usize::from(piece.text))?;
    if piece.start > piece.end || piece.end as usize > text.place.len() {
        return None;
    }
    let start = text.place.start - history_start(request);
    let marker = match piece.style {
        Style::Passage if last.is_some_and(|last| last.item == piece.item) => Marker::Gap,
        Style::Passage if item.role == Role::User => Marker::User,
        Style::Passage => Marker::Assistant,
        Style::Tool => Marker::Tool,
        Style::Messages => Marker::Messages,
        Style::Line => Marker::Line,
        Style::Name if last.is_none_or(|last| last.style != Style::Name) => Marker::Names,
        Style::Name | Style::Arguments => Marker::Space,
    };
    let is_raw = text.kind == TextKind::Object && piece.style == Style::Arguments;
    Some((Quote { place: start + piece.start..start + piece.end, marker, is_raw }, item.role))
}

fn write(before: &str, history: &[u8], purpose: Purpose, quotes: &[Quote]) -> Vec<u8> {
    let size = 512 + quotes.iter().map(|it| it.place.len() + 12).sum::<usize>();
    let mut block = Vec::with_capacity(size);
    let opening = match purpose {
        Purpose::Words => WORDS,
        Purpose::Work => WORK,
        Purpose::Recall => RECALL,
        Purpose::Repeat => REPEAT,
    };
    block.extend_from_slice(before.as_bytes());
    block.extend_from_slice(opening.as_bytes());
    for quote in quotes {
        let marker = match quote.marker {
            Marker::Gap => "\\n[...]\\n",
            Marker::User => "\\nUser: ",
            Marker::Assistant => "\\nAssistant: ",
            Marker::Tool => "\\n> ",
            Marker::Messages => "\\n> (messages)",
            Marker::Line => "\\n",
            Marker::Names => "\\nNames: ",
            Marker::Space => " ",
        };
        block.extend_from_slice(marker.as_bytes());
        append(history, quote, &mut block);
    }
    block.extend_from_slice(END.as_bytes());
    block
}

#[inline]
fn append(history: &[u8], quote: &Quote, inside: &mut Vec<u8>) {
    let text =
        history.get(quote.place.start as usize..quote.place.end as usize).unwrap_or_default();
    if !quote.is_raw {
        return inside.extend_from_slice(text);
    }
    let (opening_quote, text) = (inside.len(), str::from_utf8(text).unwrap_or_default());
    serde_json::to_writer(&mut *inside, text).expect("a vector takes any text");
    inside.pop();
    inside.remove(opening_quote);
}

/// `None` unless it may stand inside a string.
fn text_of(history: &[u8], quote: &Quote) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    append(history, quote, &mut text);
    is_inside(&text).then_some(text)
}

fn is_inside(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(escape::is_inside)
}
