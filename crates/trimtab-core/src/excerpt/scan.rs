//! Splits text into lines, names and passages, as it stands in the body with its escapes.

use std::ops::Range;

use crate::base::escape;
use crate::types::transcript::TextKind;

const NAME_BYTES: Range<usize> = 6..160;
/// A passage ends at the first end of a sentence in this range, or else at a space.
const PASSAGE_BYTES: Range<usize> = 120..480;

/// In a call's arguments, each string is a line or several.
pub(super) fn lines(text: &[u8], kind: TextKind) -> impl Iterator<Item = Range<usize>> {
    let (mut start, is_nested) = (0, kind == TextKind::Arguments);
    std::iter::from_fn(move || {
        let mut at = start;
        let (end, next) = loop {
            let Some(found) = memchr::memchr2(b'\\', b'"', text.get(at..)?) else {
                break (text.len(), text.len() + 1);
            };
            at += found;
            match text[at..] {
                [b'"', ..] => break (at, at + 1),
                [_, b'n', ..] => break (at, at + 2),
                [_, b'"', ..] if is_nested => break (at, at + 2),
                [_, b'\\', b'n', ..] if is_nested => break (at, at + 3),
                [_, b'\\', b'\\', _, ..] if is_nested => at += 4,
                _ => at += 2,
            }
        };
        Some(std::mem::replace(&mut start, next)..end)
    })
}

/// A line without its indent, its ending and the number that tools put before it.
pub(super) fn core_of(mut line: &[u8]) -> &[u8] {
    line = line.trim_ascii();
    let digits = line.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let marks: [&[u8]; 6] = ["→".as_bytes(), br"\u2192", br"\t", b":", b"-", b"|"];
    if digits > 0
        && let Some(rest) = marks.iter().find_map(|mark| line[digits..].strip_prefix(*mark))
    {
        line = rest;
    }
    while let [b' ', rest @ ..] | [b'\\', b't', rest @ ..] | [b'\\', b'\\', b't', rest @ ..] = line
    {
        line = rest;
    }
    line.strip_suffix(br"\r").filter(|rest| !rest.ends_with(b"\\")).unwrap_or(line)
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
pub(super) fn names(line: &[u8], kind: TextKind, mut found: impl FnMut(Range<usize>)) {
    let class = |byte: u8| CLASSES[usize::from(byte)];
    let mut at = 0;
    while at < line.len() {
        if class(line[at]) == 0 {
            at += match line[at..] {
                [b'\\', b'u', ..] => 6,
                [b'\\', b'\\', b'u', ..] if kind == TextKind::Arguments => 7,
                [b'\\', b'\\', b't' | b'r', ..] if kind == TextKind::Arguments => 3,
                [b'\\', ..] => 2,
                _ => 1,
            };
            continue;
        }
        let mut word = at..at + line[at..].iter().take_while(|&&byte| class(byte) != 0).count();
        at = word.end;
        if word.len() < NAME_BYTES.start {
            continue;
        }
        word.start += line[word.clone()].iter().take_while(|&&byte| byte == b'-').count();
        word.end -= line[word.clone()]
            .iter()
            .rev()
            .take_while(|&&it| class(it) & (JOINT | DASH) != 0)
            .count();
        let is_mark = |pair: &[u8]| match (class(pair[0]), class(pair[1])) {
            (LOWER, UPPER) | (LOWER | UPPER, DIGIT) | (UNDERSCORE, _) | (_, UNDERSCORE) => true,
            (before, after) => after == JOINT && before != JOINT,
        };
        let bytes = &line[word.clone()];
        if NAME_BYTES.contains(&bytes.len())
            && bytes.windows(2).any(is_mark)
            && bytes.iter().any(u8::is_ascii_alphabetic)
        {
            found(word);
        }
    }
}

/// Whole sentences where there are any, of about 200 bytes together.
pub(super) fn passages(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let length = match passage_length(rest) {
            // A scrap goes with the passage before it.
            length if rest.len() - length < PASSAGE_BYTES.start / 3 => rest.len(),
            length => length,
        };
        start += length;
        Some(start - length..start)
    })
}

fn passage_length(text: &[u8]) -> usize {
    let (start, limit) = (text.len().min(PASSAGE_BYTES.start), text.len().min(PASSAGE_BYTES.end));
    // Only from the first of a run of backslashes can one tell which of them escape what.
    let start = start - text[..start].iter().rev().take_while(|&&byte| byte == b'\\').count();
    let (mut at, may_end) = (start, |&byte: &u8| STOPS[usize::from(byte)]);
    while let Some(next) = text.get(at..limit).and_then(|rest| rest.iter().position(may_end)) {
        at += next;
        at += match text[at..] {
            [b'.' | b'!' | b'?', b' ', ..] | [b'\\', b'n', ..] => return at + 2,
            // The ideographic full stop, raw and escaped.
            [0xE3, 0x80, 0x82, ..] => return at + 3,
            [b'\\', b'u', b'3', b'0', b'0', b'2', ..] => return at + 6,
            [b'\\', ..] => 2,
            _ => 1,
        };
    }
    let space = memchr::memrchr(b' ', &text[start..limit]).filter(|_| limit < text.len());
    space.map_or_else(|| escape::floor_boundary(text, limit), |space| start + space + 1)
}

/// The bytes that the end of a sentence can start with.
static STOPS: [bool; 256] = {
    let (mut stops, mut byte) = ([false; 256], 0);
    while byte < 256 {
        stops[byte] = matches!(byte as u8, b'.' | b'!' | b'?' | b'\\' | 0xE3);
        byte += 1;
    }
    stops
};

/// Clients wrap what they add to a user's message in tags.
pub(super) fn is_markup(text: &[u8]) -> bool {
    matches!(text[trimmed(text, 0..text.len())], [b'<', .., b'>'])
}

/// The range without the spaces and line breaks at its ends.
pub(super) fn trimmed(text: &[u8], mut range: Range<usize>) -> Range<usize> {
    while let [b' ', rest @ ..] | [b'\\', b'n' | b'r' | b't', rest @ ..] = &text[range.clone()] {
        range.start = range.end - rest.len();
    }
    while let [rest @ .., b' '] | [rest @ .., b'\\', b'n' | b'r'] = &text[range.clone()]
        && !rest.ends_with(b"\\")
    {
        range.end = range.start + rest.len();
    }
    range
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_found_at_either_depth_of_escaping() {
        for (text, kind, expected) in [
            (r#"a\n\"b\"\\n\nc"#, TextKind::Prose, &["a", r#"\"b\"\\n"#, "c"][..]),
            (r#"{"k":"a\n\"b\""}"#, TextKind::Object, &["{", "k", ":", "a", r#"\"b\""#, "}"]),
            (
                r#"{\"k\":\"a\\n\\\"b\\\\n\"}"#,
                TextKind::Arguments,
                &["{", "k", ":", "a", r#"\\\"b\\\\n"#, "}"],
            ),
        ] {
            assert_eq!(
                lines(text.as_bytes(), kind).map(|it| &text[it]).collect::<Vec<_>>(),
                expected
            );
        }
    }

    #[test]
    fn names_are_what_plain_language_would_not_have() {
        let text = r"See src/lib.rs. Then\tparseUrl, max_size or sha256; not a_b, well-known, 10.0.0.1 or Something...";
        let mut found = Vec::new();
        names(text.as_bytes(), TextKind::Prose, |name| found.push(&text[name]));
        assert_eq!(found, ["src/lib.rs", "parseUrl", "max_size", "sha256"]);
    }

    #[test]
    fn passages_cover_a_text_and_split_no_character() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let all = ["word", r"\\", "n", "日本", r"\ud83d\ude00", r"\n", ". ", " ", "。"];
            let pieces = &all[..random.usize(1..=all.len())];
            let text: String = (0..400).map(|_| *random.choice(pieces).unwrap()).collect();
            let decode =
                |text: &str| serde_json::from_str::<String>(&format!("\"{text}\"")).unwrap();
            let parts = passages(text.as_bytes())
                .inspect(|it| drop(decode(&text[trimmed(text.as_bytes(), it.clone())])));
            assert_eq!(parts.map(|it| decode(&text[it])).collect::<String>(), decode(&text));
        }
    }
}
