//! Splits a text into passages, as it stands in the body with its escapes.

use std::ops::Range;

use crate::base::escape;

/// A passage ends at the first end of a sentence in this range, or else at a space.
const PASSAGE_BYTES: Range<usize> = 120..480;

/// Whole sentences where there are any, of about 200 bytes together.
pub(super) fn of(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_cover_a_text_and_split_no_character() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let all = ["word", r"\\", "n", "日本", r"\ud83d\ude00", r"\n", ". ", " ", "。"];
            let pieces = &all[..random.usize(1..=all.len())];
            let text: String = (0..400).map(|_| *random.choice(pieces).unwrap()).collect();
            let decode =
                |text: &str| serde_json::from_str::<String>(&format!("\"{text}\"")).unwrap();
            let parts = of(text.as_bytes());
            assert_eq!(parts.map(|it| decode(&text[it])).collect::<String>(), decode(&text));
        }
    }
}
