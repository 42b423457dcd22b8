//! Writes out a block of excerpts, as the inside of a JSON string.

use std::borrow::Cow;

use crate::base::escape;
use crate::types::addition::{Piece, Purpose, Style};
use crate::types::request::Request;
use crate::types::transcript::{Role, TextKind};

const WORDS: &str =
    "[Excerpts of the user's earlier messages, which were cut to fit the context window:]";
const WORK: &str = "[Incomplete excerpts of earlier steps, which were cut to fit the context window. \
                    Read a file again before you edit it.]";
const RECALL: &str =
    "[Excerpts from earlier in this conversation that may bear on the message below:]";
const REPEAT: &str = "[The earlier result of this call, which was cut to fit the context window:]";
const END: &str = "\\n[End of excerpts]\\n\\n";

/// A piece as it is found in one request.
struct Quote<'a> {
    /// As it may stand inside a JSON string.
    text: Cow<'a, [u8]>,
    role: Role,
}

/// A block of excerpts, with its heading and its end.
pub(crate) fn render(request: &Request, purpose: Purpose, pieces: &[Piece]) -> Vec<u8> {
    // A plan can come from a store, so its offsets may split a character or an escape. Checking the
    // whole block is far quicker than checking each piece, and nearly always enough.
    let block = write(request, purpose, pieces, |_| true);
    if is_inside(&block) { block } else { write(request, purpose, pieces, is_inside) }
}

/// What a piece says, as the inside of a JSON string.
pub(crate) fn quote(request: &Request, piece: &Piece) -> Option<Vec<u8>> {
    Some(find(request, piece)?.text.into_owned()).filter(|text| is_inside(text))
}

fn write(
    request: &Request,
    purpose: Purpose,
    pieces: &[Piece],
    is_valid: impl Fn(&[u8]) -> bool,
) -> Vec<u8> {
    let heading = match purpose {
        Purpose::Words => WORDS,
        Purpose::Work => WORK,
        Purpose::Recall => RECALL,
        Purpose::Repeat => REPEAT,
    };
    let (mut block, mut last) = (heading.as_bytes().to_vec(), None);
    for piece in pieces {
        let Some(Quote { text, role }) = find(request, piece) else { continue };
        // What a tool returned never leaves a tool result.
        let may_ride = role != Role::System && (role != Role::Tool || purpose.rides_in_result());
        if may_ride && is_valid(&text) {
            block.extend_from_slice(separator(piece, role, last.replace(piece)).as_bytes());
            block.extend_from_slice(&text);
        }
    }
    block.extend_from_slice(END.as_bytes());
    block
}

fn find<'a>(request: &'a Request, piece: &Piece) -> Option<Quote<'a>> {
    let (transcript, index) =
        (&request.transcript, request.transcript.lead() + piece.item as usize);
    let item = (index < transcript.len()).then(|| &transcript[index])?;
    let source = transcript.texts_of(item).get(usize::from(piece.text))?;
    let bytes =
        request.body[request.span(&source.place)].get(piece.start as usize..piece.end as usize)?;
    // The start of an object has quotes that are not escaped yet, unlike a line from one of its strings.
    let text = if source.kind == TextKind::Object && piece.style == Style::Arguments {
        let string = serde_json::to_vec(str::from_utf8(bytes).unwrap_or_default()).ok()?;
        string[1..string.len() - 1].to_vec().into()
    } else {
        bytes.into()
    };
    Some(Quote { text, role: item.role })
}

/// What stands between a piece and the `last` one.
fn separator(piece: &Piece, role: Role, last: Option<&Piece>) -> &'static str {
    match piece.style {
        Style::Passage if last.is_some_and(|last| last.item == piece.item) => "\\n[...]\\n",
        Style::Passage if role == Role::User => "\\nUser: ",
        Style::Passage => "\\nAssistant: ",
        Style::Tool => "\\n> ",
        Style::Messages => "\\n> (messages)",
        Style::Line => "\\n",
        Style::Name if last.is_none_or(|last| last.style != Style::Name) => "\\nNames: ",
        Style::Name | Style::Arguments => " ",
    }
}

fn is_inside(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(escape::is_inside)
}
