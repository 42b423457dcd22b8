//! Finds paths and identifiers in a text, and what a line says apart from its number and indent.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use foldhash::fast::FixedState;

use crate::content::source::{Encoding, Source};

const NAME_BYTES: Range<usize> = 6..160;
/// What tools put between a line's number and its text.
const AFTER_NUMBER: [&str; 6] = ["→", r"\u2192", r"\t", ":", "-", "|"];

/// The number that a tool has put before a line, and the rest of it.
pub(super) fn numbered(line: &[u8]) -> (Option<u32>, &[u8]) {
    let line = line.trim_ascii_start();
    let (digits, rest) = line.split_at(line.iter().take_while(|it| it.is_ascii_digit()).count());
    let rest = AFTER_NUMBER.iter().find_map(|mark| rest.strip_prefix(mark.as_bytes()));
    number(digits).zip(rest).map_or((None, line), |(number, rest)| (Some(number), rest))
}

/// The number that a text starts with.
pub(super) fn number(text: &[u8]) -> Option<u32> {
    let digits = text.iter().take_while(|it| it.is_ascii_digit()).count();
    str::from_utf8(&text[..digits]).ok()?.parse().ok()
}

/// Stands for a line's text at either depth of escaping, whatever its indent. `None` if it is blank.
pub(super) fn fingerprint(mut line: &[u8]) -> Option<u64> {
    while let [b' ', rest @ ..]
    | [b'\\', b't' | b'r', rest @ ..]
    | [b'\\', b'\\', b't' | b'r', rest @ ..] = line
    {
        line = rest;
    }
    let (mut hasher, mut start, mut is_blank) = (FixedState::default().build_hasher(), 0, true);
    for end in memchr::memchr_iter(b'\\', line).chain([line.len()]) {
        let part = &line[std::mem::replace(&mut start, end + 1)..end];
        if !matches!(part, b"" | b"r") {
            hasher.write(part);
            is_blank = false;
        }
    }
    (!is_blank).then(|| hasher.finish())
}

const LOWER: u8 = 1;
const UPPER: u8 = 2;
const DIGIT: u8 = 4;
const UNDERSCORE: u8 = 8;
const JOINT: u8 = 16;
const DASH: u8 = 32;

static CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 128 {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' => LOWER,
            b'A'..=b'Z' => UPPER,
            b'0'..=b'9' => DIGIT,
            b'_' => UNDERSCORE,
            b'.' | b'/' => JOINT,
            b'-' => DASH,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// Calls `found` with each path and identifier: a long word that plain language would not have.
pub(super) fn names(source: Source, range: Range<usize>, mut found: impl FnMut(Range<usize>)) {
    let (text, is_nested) = (&source.bytes[..range.end], source.encoding == Encoding::Nested);
    // Most words are passed over without a branch, since no processor could guess where they end.
    let (mut at, mut length, mut classes) = (range.start, 0, 0);
    while at <= text.len() {
        let byte = text.get(at).copied().unwrap_or(b' ');
        let is_in_word = class(byte) != 0;
        if !is_in_word & (length >= NAME_BYTES.start) & (classes != LOWER) {
            name_in(text, at - length..at).into_iter().for_each(&mut found);
        }
        length = (length + 1) * usize::from(is_in_word);
        classes = (classes | class(byte)) * u8::from(is_in_word);
        at += if byte == b'\\' { escape_length(&text[at..], is_nested) } else { 1 };
    }
}

fn escape_length(text: &[u8], is_nested: bool) -> usize {
    match text {
        [_, b'u', ..] => 6,
        [_, b'\\', b'u', ..] if is_nested => 7,
        [_, b'\\', b'n' | b't' | b'r', ..] if is_nested => 3,
        _ => 2,
    }
}

/// The word without the punctuation at its ends, if that is a name and no key of JSON.
fn name_in(text: &[u8], mut word: Range<usize>) -> Option<Range<usize>> {
    let is_key = matches!(text[word.end..], [b'"', b':', ..] | [b'\\', b'"', b':', ..]);
    word.start += text[word.clone()].iter().take_while(|&&byte| byte == b'-').count();
    word.end -=
        text[word.clone()].iter().rev().take_while(|&&it| class(it) & (JOINT | DASH) != 0).count();
    (!is_key && is_name(&text[word.clone()])).then_some(word)
}

fn is_name(word: &[u8]) -> bool {
    let is_mark = |pair: &[u8]| match (class(pair[0]), class(pair[1])) {
        (LOWER, UPPER) | (LOWER | UPPER, DIGIT) | (UNDERSCORE, _) | (_, UNDERSCORE) => true,
        (before, after) => after == JOINT && before != JOINT,
    };
    let is_hash =
        || word.iter().all(|&it| it.is_ascii_hexdigit() || class(it) & (JOINT | DASH) != 0);
    // Such as 3.319s and 2026-01-11T12, but not a booking's code or a path.
    let is_amount = || {
        word[0].is_ascii_digit()
            && word.iter().filter(|it| it.is_ascii_alphabetic()).count() <= 2
            && !word.iter().all(|&it| class(it) & (UPPER | DIGIT) != 0)
    };
    NAME_BYTES.contains(&word.len()) && word.windows(2).any(is_mark) && !is_hash() && !is_amount()
}

fn class(byte: u8) -> u8 {
    CLASSES[usize::from(byte)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::transcript::TextKind;

    #[test]
    fn names_are_what_plain_language_would_not_have_and_no_noise() {
        let text = r#"See src/lib.rs. Then\tparseUrl, max_size, 4WQ150 or sha256; not a_b, well-known, 10.0.0.1, Something..., 3.319s, 06ec4a, 2026-01-11T12 or {\"some_key\": 1}"#;
        let (kind, encoding, mut found) = (TextKind::Prose, Encoding::Plain, Vec::new());
        let source = Source { item: 0, text: 0, kind, encoding, offset: 0, bytes: text.as_bytes() };
        names(source, source.whole(), |name| found.push(&text[name]));
        assert_eq!(found, ["src/lib.rs", "parseUrl", "max_size", "4WQ150", "sha256"]);
    }
}
