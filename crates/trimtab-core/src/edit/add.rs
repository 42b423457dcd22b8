//! Writes out a block of excerpts, as the inside of a JSON string.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use crate::base::escape;
use crate::content::source::{self, Encoding, Source};
use crate::types::addition::{Gaps, Piece, Purpose, Style};
use crate::types::request::Request;
use crate::types::transcript::Role;

const WORDS: &str =
    "[Excerpts of the user's earlier messages, which were cut to fit the context window:]";
const WORK: &str = "[Excerpts of earlier steps, which were cut to fit the context window: a log, then \
                    lines as they were last seen. Read a file again for lines that are not here.]";
const RECALL: &str =
    "[Excerpts from earlier in this conversation that may bear on the message below:]";
const REPEAT: &str = "[The earlier result of this call, which was cut to fit the context window:]";
const MIDDLE: &str =
    "[Excerpts from the part of the message below that was cut to fit the context window:]";
const END: &str = "\\n[End of excerpts]\\n\\n";
const GAP: &str = "[...]";

const USER: &str = "User: ";
const ASSISTANT: &str = "Assistant: ";
const CALL: &str = "[Call] ";
const RESULT: &str = "[Result] ";
const FAILURE: &str = "[Failed] ";
const TURN: &str = "[The user wrote a message]";
const ORIGIN: &str = "[From] ";
const NAMES: &str = "[Names] ";

/// How the lines that trimtab writes begin. No quoted line may begin so.
const OPENINGS: [&str; 11] = [
    USER,
    ASSISTANT,
    CALL,
    RESULT,
    FAILURE,
    TURN,
    ORIGIN,
    NAMES,
    "[Excerpts ",
    "[The earlier result",
    "[Old tool result",
];
/// No quoted text may have these words within so many bytes, in any case and however they are spaced.
const ENDING: [&[u8]; 3] = [b"end", b"of", b"excerpts"];
const MAX_BETWEEN: usize = 24;
/// An opening still looks like one after so many spaces, or a patch's sign.
const MAX_INDENT: usize = 3;

/// What a piece says, as the inside of a JSON string. A plan can come from a store, so a piece may
/// split a character or an escape, and then says nothing.
pub(crate) fn quote<'a>(request: &'a Request, piece: &Piece) -> Option<Cow<'a, [u8]>> {
    let source = Source::of(request, piece)?;
    // Most pieces are names, which have no escape to split or to undo.
    if piece.style == Style::Name {
        let name = &source.bytes[piece.range()];
        let is_bare = |it: &u8| it.is_ascii_graphic() && !br#"\""#.contains(it);
        return name.iter().all(is_bare).then_some(name.into());
    }
    // The body has been validated, so a plain stretch of it needs only its ends checked.
    let has_whole_ends =
        || [piece.start, piece.end].iter().all(|&at| source.boundary(at as usize) == at as usize);
    let is_plain = source.encoding == Encoding::Plain;
    text(source, piece).filter(|text| if is_plain { has_whole_ends() } else { is_inside(text) })
}

/// Adds the parts of a piece that are left without what could pass for one of trimtab's own lines. A web
/// page could otherwise end the block, and go on as if it were the user.
pub(crate) fn push_without_forgeries(request: &Request, piece: Piece, parts: &mut Vec<Piece>) {
    let Some(source) = Source::of(request, &piece) else { return };
    let forgeries = if piece.style == Style::Name { Vec::new() } else { forgeries(source, &piece) };
    if forgeries.is_empty() {
        return parts.push(piece);
    }
    let (mut start, mut before) = (piece.start as usize, piece.gaps.before);
    let mut keep = |range: Range<usize>, gaps| {
        let range =
            if piece.style.is_lines() { whole_lines(source, range) } else { source.trimmed(range) };
        parts.extend((!range.is_empty()).then(|| source.piece(range, piece.style, gaps)));
    };
    for forgery in forgeries {
        keep(start..forgery.start.max(start), Gaps { before, after: true });
        (start, before) = (start.max(forgery.end), true);
    }
    keep(start..piece.end as usize, Gaps { before, ..piece.gaps });
}

/// In order. Among whole lines, each is its whole line.
fn forgeries(source: Source, piece: &Piece) -> Vec<Range<usize>> {
    let (lower, start) = (source[&piece.range()].to_ascii_lowercase(), piece.start as usize);
    let endings = endings(&lower).map(|it| start + it.start..start + it.end);
    let (mut found, mut endings) = (Vec::new(), endings.peekable());
    for line in source.lines(piece.range()) {
        let text = &source[&line];
        let indent = text.iter().take(MAX_INDENT).take_while(|it| b" +".contains(it)).count();
        let opening = OPENINGS
            .iter()
            .map(|it| it.as_bytes())
            .map(|it| if it.ends_with(b": ") { it.trim_ascii_end() } else { it })
            .find(|it| text.get(indent) == it.first() && text[indent..].starts_with(it));
        let opening = opening.map(|it| line.start..line.start + indent + it.len());
        let endings =
            std::iter::from_fn(|| endings.next_if(|it| it.start < line.end)).map(|words| {
                let open = source.bytes[line.start.min(words.start)..words.start].ends_with(b"[");
                let close = source.bytes[words.end..piece.end as usize].starts_with(b"]");
                words.start - usize::from(open)..words.end + usize::from(close)
            });
        let widen = |words| if piece.style.is_lines() { line.clone() } else { words };
        found.extend(opening.into_iter().chain(endings).map(widen));
    }
    found
}

/// Where a text in lower case has the words of the [`ENDING`].
fn endings(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    static LAST: LazyLock<Finder> = LazyLock::new(|| Finder::new(ENDING[2]));
    let starts_word = |at: usize| match text[..at] {
        [.., b'\\', _] | [.., b'\\', b'u', _, _, _, _] | [] => true,
        [.., before] => !before.is_ascii_alphanumeric(),
    };
    LAST.find_iter(text).filter_map(move |last| {
        let from = last.saturating_sub(MAX_BETWEEN);
        let of = from + memmem::rfind(&text[from..last], ENDING[1])?;
        let first = from + memmem::rfind(&text[from..of], ENDING[0])?;
        starts_word(first).then_some(first..last + ENDING[2].len())
    })
}

/// The range without the blank lines at its ends.
fn whole_lines(source: Source, range: Range<usize>) -> Range<usize> {
    let mut lines = source.lines(range).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    first.start..lines.last().map_or(first.end, |last| last.end)
}

/// A block of excerpts, with its heading and its end.
pub(crate) fn render(request: &Request, purpose: Purpose, pieces: &[Piece]) -> Vec<u8> {
    let heading = match purpose {
        Purpose::Words => WORDS,
        Purpose::Work => WORK,
        Purpose::Recall => RECALL,
        Purpose::Repeat => REPEAT,
        Purpose::Middle => MIDDLE,
    };
    let (mut block, mut last) = (heading.as_bytes().to_vec(), None::<&Piece>);
    block.reserve(
        pieces.iter().map(|it| it.len() + ASSISTANT.len()).sum::<usize>().min(request.body.len()),
    );
    for piece in pieces {
        let Some(text) = quote(request, piece) else { continue };
        let role = request.transcript[request.transcript.lead() + piece.item as usize].role;
        // What a tool returned never leaves a tool result.
        if role == Role::System || role == Role::Tool && !purpose.rides_in_result() {
            continue;
        }
        let continues = last.replace(piece).is_some_and(|last| continues(last, piece));
        if !continues {
            write(&mut block, lead_in(piece.style, role));
        }
        let space = if piece.style.is_lines() { "\\n" } else { " " };
        if continues {
            block.extend_from_slice(space.as_bytes());
        }
        let is_marked =
            || block.strip_suffix(space.as_bytes()).is_some_and(|it| it.ends_with(GAP.as_bytes()));
        if piece.gaps.before && !is_marked() {
            write(&mut block, [GAP, space]);
        }
        block.extend_from_slice(&text);
        if piece.gaps.after {
            write(&mut block, [space, GAP]);
        }
        block.extend((piece.style == Style::NamesOrigin).then_some(b':'));
    }
    block.extend_from_slice(END.as_bytes());
    block
}

fn write(block: &mut Vec<u8>, texts: [&str; 2]) {
    texts.iter().for_each(|it| block.extend_from_slice(it.as_bytes()));
}

/// Whether a piece stands under the same label as the `last` one.
fn continues(last: &Piece, piece: &Piece) -> bool {
    match piece.style {
        Style::Name => matches!(last.style, Style::Name | Style::NamesOrigin),
        Style::Subject | Style::Arguments => true,
        Style::Turn | Style::Gap | Style::NamesOrigin => false,
        style => (last.style, last.item, last.text) == (style, piece.item, piece.text),
    }
}

fn lead_in(style: Style, role: Role) -> [&'static str; 2] {
    let label = match style {
        Style::Passage if role == Role::User => USER,
        Style::Passage => ASSISTANT,
        Style::Tool => CALL,
        Style::Result => RESULT,
        Style::Failure => FAILURE,
        Style::Turn => TURN,
        Style::Gap => GAP,
        Style::Origin => ORIGIN,
        Style::NamesOrigin | Style::Name => NAMES,
        Style::Lines | Style::Patched | Style::Subject | Style::Arguments => "",
    };
    ["\\n", label]
}

fn text<'a>(source: Source<'a>, piece: &Piece) -> Option<Cow<'a, [u8]>> {
    Some(match (piece.style, source.encoding) {
        // The start of an object has quotes that are not escaped yet, unlike a line from one of its strings.
        (Style::Arguments, Encoding::Object) => {
            let string = serde_json::to_vec(str::from_utf8(&source[&piece.range()]).ok()?).ok()?;
            string[1..string.len() - 1].to_vec().into()
        }
        (Style::Arguments, _) => source.bytes[piece.range()].into(),
        (Style::Patched, _) => {
            let patch = source.unwrapped(piece.range());
            let lines = source::lines(&patch, 0..patch.len(), Encoding::Plain);
            let left = lines.filter_map(|line| match &patch[line] {
                [b'-', ..] => None,
                [b'+' | b' ', rest @ ..] | rest => Some(rest),
            });
            left.collect::<Vec<_>>().join(&b"\\n"[..]).into()
        }
        _ => source.unwrapped(piece.range()),
    })
}

fn is_inside(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(escape::is_inside)
}
