//! Writes out a block of excerpts, as the inside of a JSON string.

use std::borrow::Cow;

use crate::base::escape;
use crate::model::addition::{Piece, Purpose, Style};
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

/// What a piece says, as the inside of a JSON string, and who said it. A plan can come from a
/// store, so nothing that it says is taken on trust.
pub(crate) fn quote<'a>(request: &'a Request, piece: &Piece) -> Option<(Cow<'a, [u8]>, Role)> {
    unchecked(request, piece).filter(|(text, _)| str::from_utf8(text).is_ok_and(escape::is_inside))
}

fn unchecked<'a>(request: &'a Request, piece: &Piece) -> Option<(Cow<'a, [u8]>, Role)> {
    let (transcript, index) =
        (&request.transcript, request.transcript.lead() + piece.item as usize);
    let item = (index < transcript.len()).then(|| &transcript[index])?;
    let text = transcript.texts_of(item).get(usize::from(piece.text))?;
    let whole = &request.body[request.span(&text.place)];
    let (start, end) = (piece.start as usize, piece.end as usize);
    let quoted = whole.get(start..end)?;
    // An object's own quotes, unlike a line from inside one of its strings, are not escaped yet.
    if text.kind == TextKind::Object && piece.style == Style::Arguments {
        let mut escaped = serde_json::to_vec(str::from_utf8(quoted).ok()?).ok()?;
        escaped.pop();
        escaped.remove(0);
        return Some((escaped.into(), item.role));
    }
    Some((quoted.into(), item.role))
}

/// A block is written for every request, and is far quicker to check whole than piece by piece.
pub(crate) fn render(request: &Request, purpose: Purpose, pieces: &[Piece]) -> String {
    let written = |quote: &dyn Fn(&Piece) -> _| {
        String::from_utf8(write(purpose, pieces, quote)).ok().filter(|it| escape::is_inside(it))
    };
    written(&|piece| unchecked(request, piece))
        .or_else(|| written(&|piece| quote(request, piece)))
        .unwrap_or_default()
}

fn write<'a>(
    purpose: Purpose,
    pieces: &[Piece],
    quote: impl Fn(&Piece) -> Option<(Cow<'a, [u8]>, Role)>,
) -> Vec<u8> {
    let mut block = Vec::with_capacity(256 + pieces.iter().map(|it| it.len() + 12).sum::<usize>());
    let opening = match purpose {
        Purpose::Words => WORDS,
        Purpose::Work => WORK,
        Purpose::Recall => RECALL,
        Purpose::Repeat => REPEAT,
    };
    block.extend_from_slice(opening.as_bytes());
    let mut last: Option<&Piece> = None;
    for piece in pieces {
        let Some((text, role)) = quote(piece) else { continue };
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
        block.extend_from_slice(&text);
        last = Some(piece);
    }
    block.extend_from_slice(END.as_bytes());
    block
}
