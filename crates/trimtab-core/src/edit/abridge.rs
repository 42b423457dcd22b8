//! Chooses what is kept of a long description: its start, its lists of valid values and its warnings.
//!
//! All positions are in the inside of a JSON string, where a line ends with the two bytes `\n`.

use memchr::memmem;

use crate::base::escape;
use crate::base::json::Span;

/// A description of up to this many bytes stays whole, and so does a warning.
const SHORT: usize = 200;
/// The name that opens an entry of a list has at most this many words, and bytes.
const NAME_WORDS: usize = 3;
const NAME_BYTES: usize = 80;

const WARNINGS: [&str; 5] =
    ["irreversibl", "be undone", "permanently", "destructive", "ask the user"];
/// After one of these, two words with a comma or an "or" between them are a list of values.
const INTRODUCTIONS: [&str; 6] = ["one of", "either", "values", "options", "must be", ":"];

/// The parts of `text` to keep, in order. They may overlap. It keeps `most` bytes of the start, and
/// `per_entry` bytes of what a list says about each name.
pub(super) fn kept(text: &[u8], most: usize, per_entry: usize) -> Vec<Span> {
    let mut kept = Vec::new();
    if text.len() <= most.max(SHORT) {
        kept.push(0..text.len());
        return kept;
    }
    kept.push(0..start(text, most));
    let (mut heading, mut is_in_name) = (None, false);
    for line in lines(text).filter(|line| !text[line.clone()].trim_ascii().is_empty()) {
        let (before, plain) = (kept.len(), escape::unescaped(&text[line.clone()]));
        let plain = plain.trim_ascii();
        // Some tools list their values as XML, with the name on the line of its tag or on the next.
        if plain.len() <= NAME_BYTES && (is_in_name || plain.starts_with(b"<name>")) {
            kept.push(line.clone());
            is_in_name = !plain.ends_with(b"</name>");
        } else if let Some(name) = entry_name(&text[line.clone()]) {
            let about = start(&text[line.start + name..line.end], per_entry);
            kept.push(line.start..line.start + name + about);
        }
        kept.extend(sentences(text, line.clone()).filter(|it| is_needed(&text[it.clone()])));
        if kept.len() > before {
            kept.extend(heading.take());
        }
        heading = (plain.ends_with(b":") && plain.len() <= SHORT).then_some(line);
    }
    kept.sort_by_key(|it| it.start);
    kept
}

/// The length of a text's start: its whole sentences within `most` bytes, or else its whole words.
fn start(text: &[u8], most: usize) -> usize {
    if text.len() <= most {
        return text.len();
    }
    let is_break = |&at: &usize| {
        (text[at] == b' ' || text[at..].starts_with(b"\\n"))
            && escape::floor_boundary(text, at) == at
    };
    let mut breaks = (most / 4..=most).rev().filter(is_break);
    let ends_sentence = |&at: &usize| text[at] != b' ' || text[..at].ends_with(b".");
    let end = breaks.clone().find(ends_sentence).or_else(|| breaks.next());
    end.unwrap_or_else(|| escape::floor_boundary(text, most))
}

/// Each line with the break before it, so that what is kept still starts a line.
fn lines(text: &[u8]) -> impl Iterator<Item = Span> {
    let breaks =
        memmem::find_iter(text, b"\\n").filter(|&at| escape::floor_boundary(text, at) == at);
    split(0..text.len(), breaks).filter(|line| &text[line.clone()] != b"\\n")
}

/// Each sentence with the space before it.
fn sentences(text: &[u8], line: Span) -> impl Iterator<Item = Span> {
    let start = line.start;
    split(line.clone(), memmem::find_iter(&text[line], b". ").map(move |at| start + at + 1))
}

fn split(whole: Span, at: impl Iterator<Item = usize>) -> impl Iterator<Item = Span> {
    at.chain([whole.end]).scan(whole.start, |start, end| Some(std::mem::replace(start, end)..end))
}

/// Where the name ends, if the line is an entry such as `- explore: Finds files` or `* fast`.
fn entry_name(line: &[u8]) -> Option<usize> {
    let entry = line.strip_prefix(b"\\n").unwrap_or(line).trim_ascii_start();
    let numbered = &entry[entry.iter().take_while(|it| it.is_ascii_digit()).count()..];
    let bullets = ["- ", "* ", "• ", "\\u2022 ", ". ", ") "];
    let is_quoted = ["\\\"", "'", "`"].iter().any(|it| entry.starts_with(it.as_bytes()));
    let after_bullet = bullets.iter().find_map(|it| numbered.strip_prefix(it.as_bytes()));
    let rest = after_bullet.or(is_quoted.then_some(entry))?;
    let ends_name = |&at: &usize| {
        let ends = [": ", ":*", " - ", " (", " = ", " —", " –", " \\u201"];
        at == rest.len() || ends.iter().any(|it| rest[at..].starts_with(it.as_bytes()))
    };
    let length = (1..=rest.len().min(NAME_BYTES)).find(ends_name)?;
    (words(&rest[..length]) <= NAME_WORDS).then_some(line.len() - rest.len() + length)
}

fn is_needed(sentence: &[u8]) -> bool {
    let sentence = String::from_utf8_lossy(sentence).to_ascii_lowercase();
    sentence.len() <= SHORT && WARNINGS.iter().any(|it| sentence.contains(it))
        || lists_values(&sentence)
}

/// Whether single words follow each other as in `low, medium or high`.
fn lists_values(sentence: &str) -> bool {
    let later = sentence.split([',', '|']).flat_map(|it| it.split(" or ")).skip(1);
    let values = later.map(|it| it.trim_start_matches(" and ").split(" (").next().unwrap_or(it));
    let is_quoted = |it: &str| it.trim_start().starts_with(['\\', '\'', '`']);
    let mut values = values.filter(|it| is_quoted(it) || words(it.as_bytes()) == 1);
    values.next().is_some_and(|first| {
        is_quoted(first)
            || values.next().is_some()
            || INTRODUCTIONS.iter().any(|it| sentence.contains(it))
    })
}

fn words(text: &[u8]) -> usize {
    text.split(|&it| it == b' ').filter(|it| !it.is_empty()).count()
}
