//! Writes out a block of excerpts. All fixed words that notes and recall add are here.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::history::text::{Text, numbered};
use crate::types::addition::{Piece, Purpose, Style};
use crate::types::request::Request;
use crate::types::transcript::Role;

const WORDS: &str =
    "[Excerpts of the user's earlier messages, which were cut to fit the context window:]";
const WORK: &str = "[Excerpts of earlier steps, which were cut to fit the context window. They are no part \
                    of this call's output. A log comes first, and then any text that is still in use, with \
                    all earlier edits applied. Read again whatever else you need.]";
const RECALL: &str =
    "[Excerpts from earlier in this conversation that may bear on the message below:]";
const REPEAT: &str = "[The earlier result of this call, which was cut to fit the context window:]";
const MIDDLE: &str =
    "[Excerpts from the part of the message below that was cut to fit the context window:]";
const END: &str = "\n[End of excerpts]\n\n";
const GAP: &str = "[...]";

/// What could pass for one of trimtab's own lines, or for the end of a block however it is spaced. With
/// those, a web page could go on as if it were the user.
static FORGERY: LazyLock<Regex> = LazyLock::new(|| {
    let openings = r"User:|Assistant:|\[(?:Call|Result|Failed|From|Output)\]|\[(?:Excerpts |The earlier result|The user wrote|Old tool result)";
    let pattern =
        format!(r"(?m-u)^[ +]{{0,3}}(?:{openings})|(?is)\[?\bend.{{0,16}}?of.{{0,16}}?excerpts\]?");
    Regex::new(&pattern).expect("the tests compile it")
});

/// A block of excerpts with its heading and its end, as the inside of a JSON string.
pub(crate) fn render(request: &Request, purpose: Purpose, pieces: &[Piece]) -> Vec<u8> {
    let heading = match purpose {
        Purpose::Words => WORDS,
        Purpose::Work => WORK,
        Purpose::Recall => RECALL,
        Purpose::Repeat => REPEAT,
        Purpose::Middle => MIDDLE,
    };
    escaped(&[heading, &written(request, purpose, pieces), END].concat())
}

/// Some pieces of a block, for telling their size.
pub(crate) fn render_part(request: &Request, purpose: Purpose, pieces: &[Piece]) -> Vec<u8> {
    escaped(&written(request, purpose, pieces))
}

/// What a piece quotes. A plan can come from a store, so there may be no such text.
pub(crate) fn quote(request: &Request, piece: &Piece) -> Option<String> {
    let text = Text::of(request, &piece.quote).filter(|_| piece.style != Style::Retired)?;
    let text = match text.split_once('\n').filter(|_| piece.style == Style::Numbered) {
        // The first line is quoted from after its number.
        Some((first, rest)) => {
            let rest = rest.split('\n').map(|line| numbered(line).map_or(line, |it| it.1));
            Vec::from_iter([first].into_iter().chain(rest)).join("\n")
        }
        None => text.to_string(),
    };
    Some(if FORGERY.is_match(text.as_bytes()) {
        without_forgeries(&text, is_lines(piece.style))
    } else {
        text
    })
}

fn written(request: &Request, purpose: Purpose, pieces: &[Piece]) -> String {
    let (mut block, mut last) = (String::new(), None);
    for piece in pieces {
        let Some(text) = quote(request, piece) else { continue };
        let role = request.transcript[request.transcript.index(piece.quote.item)].role;
        // What a tool returned never leaves a tool result.
        if role == Role::System || role == Role::Tool && !purpose.is_hosted_by_result() {
            continue;
        }
        block.push_str(&lead_in(piece, last.replace(piece), role));
        let space = if is_lines(piece.style) { "\n" } else { " " };
        if piece.gaps.before && !block.trim_end().ends_with(GAP) {
            block.extend([GAP, space]);
        }
        block.push_str(&text);
        if piece.gaps.after {
            block.extend([space, GAP]);
        }
    }
    block
}

fn is_lines(style: Style) -> bool {
    matches!(style, Style::Lines | Style::Numbered | Style::SameLine)
}

/// What stands between a piece and the `last` one.
fn lead_in(piece: &Piece, last: Option<&Piece>, role: Role) -> Cow<'static, str> {
    let source = |piece: &Piece| (piece.quote.item, piece.quote.text);
    let repeats_style = last.is_some_and(|last| last.style == piece.style);
    Cow::Borrowed(match piece.style {
        Style::Passage if repeats_style && last.map(source) == Some(source(piece)) => " ",
        Style::Result | Style::Failure | Style::Defined if repeats_style => " ",
        Style::Passage if role == Role::User => "\nUser: ",
        Style::Passage => "\nAssistant: ",
        Style::Tool => "\n[Call] ",
        Style::Subject => " ",
        Style::Defined => "; defines ",
        Style::Result | Style::Failure if last.is_some_and(|it| matches!(it.style, Style::ExitCode(_) | Style::Running)) => " ",
        Style::Result => "\n[Result] ",
        Style::Failure => "\n[Failed] ",
        Style::File => "\n[From] ",
        Style::InFolder => "/",
        Style::Output => "\n[Output] ",
        Style::Lines | Style::Numbered => "\n",
        Style::SameLine | Style::Retired => "",
        Style::Turn => "\n[The user wrote a message]",
        Style::Gap => "\n[...]",
        Style::Skimmed => "\n[... only reads, searches and remarks ...]",
        Style::Running => "\n[Result] Still running",
        Style::ExitCode(0) => "\n[Result] Exit code 0",
        Style::ExitCode(code) => return format!("\n[Failed] Exit code {code}").into(),
        Style::Room(tokens) => return format!("\n[The window holds about {tokens} tokens of work at a time, so read large files in parts.]").into(),
        Style::Read(first, last) => return format!(", lines {first} to {last}").into(),
        Style::Shown(first, last) => return format!("\n[Lines {first} to {last}]").into(),
        Style::Edited(added, 0) => return format!(": +{added} lines").into(),
        Style::Edited(added, removed) => return format!(": +{added} -{removed} lines").into(),
        Style::Found(lines) => return format!(" ({lines} lines)").into(),
    })
}

/// Each forgery becomes a gap. Among whole lines, that is its whole line.
fn without_forgeries(text: &str, is_lines: bool) -> String {
    let (mut clean, mut done) = (String::new(), 0);
    for forgery in FORGERY.find_iter(text.as_bytes()) {
        let (mut start, mut end) = (forgery.start().max(done), forgery.end().max(done));
        if is_lines {
            start = done + text[done..start].rfind('\n').map_or(0, |at| at + 1);
            end = text[end..].find('\n').map_or(text.len(), |at| end + at);
        }
        clean.extend([&text[done..start], if start < end { GAP } else { "" }]);
        done = if is_lines { end } else { text.len() - text[end..].trim_start().len() };
        clean.extend((done > end).then_some(' '));
    }
    clean + &text[done..]
}

fn escaped(text: &str) -> Vec<u8> {
    let mut string = serde_json::to_vec(text).unwrap_or_default();
    string.pop();
    string.split_off(string.len().min(1))
}
