//! The inside of a JSON string: escapes, validity and character boundaries.

const REPLACEMENT: u32 = char::REPLACEMENT_CHARACTER as u32;

/// Decodes the escape that `bytes` starts with, to its code point and its length in bytes.
#[inline(always)]
pub(crate) fn decode(bytes: &[u8]) -> Option<(u32, usize)> {
    let simple = match *bytes.get(1)? {
        byte @ (b'"' | b'\\' | b'/') => byte,
        b'n' => b'\n',
        b't' => b'\t',
        b'r' => b'\r',
        b'b' => 0x08,
        b'f' => 0x0C,
        b'u' => return decode_unicode(bytes),
        _ => return None,
    };
    Some((simple.into(), 2))
}

/// The characters of the inside of a valid string.
pub(crate) fn characters(mut inside: &[u8]) -> impl Iterator<Item = char> {
    std::iter::from_fn(move || {
        let (character, length) = first_character(inside)?;
        inside = &inside[length..];
        Some(character)
    })
}

/// The inside of a valid string without its escapes. It is quicker than [`characters`].
pub(crate) fn unescaped(mut inside: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(inside.len());
    while let Some(at) = memchr::memchr(b'\\', inside) {
        text.extend_from_slice(&inside[..at]);
        let Some((character, length)) = first_character(&inside[at..]) else { return text };
        text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        inside = &inside[at + length..];
    }
    text.extend_from_slice(inside);
    text
}

/// The character that the inside of a valid string starts with, and its length in bytes.
#[inline]
pub(crate) fn first_character(inside: &[u8]) -> Option<(char, usize)> {
    let (code, length) = match *inside.first()? {
        b'\\' => decode(inside)?,
        byte @ ..0x80 => (byte.into(), 1),
        lead => {
            let length = lead.leading_ones() as usize;
            let first = u32::from(lead) & 0xFF >> length;
            (
                inside
                    .get(1..length)?
                    .iter()
                    .fold(first, |code, byte| code << 6 | u32::from(byte & 0x3F)),
                length,
            )
        }
    };
    Some((char::from_u32(code)?, length))
}

fn decode_unicode(bytes: &[u8]) -> Option<(u32, usize)> {
    Some(match code_unit(bytes)? {
        high @ 0xD800..0xDC00 => match code_unit(&bytes[6..]) {
            Some(low @ 0xDC00..0xE000) => (0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00), 12),
            _ => (REPLACEMENT, 6),
        },
        0xDC00..0xE000 => (REPLACEMENT, 6),
        unit => (unit, 6),
    })
}

fn code_unit(bytes: &[u8]) -> Option<u32> {
    let digits = bytes.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

/// Like [`string_length`] for keys, ids and the like: short, ASCII and without escapes.
#[inline]
pub(super) fn short_plain_length(bytes: &[u8]) -> Option<usize> {
    const MAX_WORDS: usize = 8;
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    for (index, word) in bytes.as_chunks::<8>().0.iter().take(MAX_WORDS).enumerate() {
        // Each term sets the top bit of the first byte that it looks for, and of none before that.
        let bits = u64::from_le_bytes(*word);
        let equal_to = |byte: u8| (bits ^ (EACH * u64::from(byte))).wrapping_sub(EACH);
        let special = (bits | bits.wrapping_sub(EACH * 0x20) | equal_to(b'"') | equal_to(b'\\'))
            & (EACH << 7);
        if special != 0 {
            let at = special.trailing_zeros() as usize / 8;
            return ((bits >> (8 * at)) as u8 == b'"').then_some(8 * index + at);
        }
    }
    None
}

/// The offset of the quote that closes the string, if all before it is valid.
#[inline(never)]
pub(crate) fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut length = 0;
    loop {
        length += memchr::memchr2(b'"', b'\\', &bytes[length..])?;
        if bytes[length] == b'"' {
            break;
        }
        length += decode(&bytes[length..])?.1;
    }
    let inside = &bytes[..length];
    let lowest = inside.iter().fold(u8::MAX, |lowest, &byte| lowest.min(byte));
    (lowest >= 0x20 && str::from_utf8(inside).is_ok()).then_some(length)
}

/// The last character boundary at or before `offset` in the inside of a valid string.
pub(crate) fn floor_boundary(inside: &[u8], offset: usize) -> usize {
    const LONGEST_ESCAPE: usize = 12;
    if offset >= inside.len() {
        return inside.len();
    }
    let nearby = &inside[offset.saturating_sub(LONGEST_ESCAPE - 1)..=offset];
    if nearby.iter().fold(true, |is_plain, &byte| is_plain & (byte < 0x80) & (byte != b'\\')) {
        return offset;
    }
    // The earliest escape that covers the offset, so that a surrogate pair stays together.
    for start in offset.saturating_sub(LONGEST_ESCAPE - 1)..offset {
        let covers = || decode(&inside[start..]).is_some_and(|(_, length)| start + length > offset);
        if opens_escape(inside, start) && covers() {
            return start;
        }
    }
    (0..=offset).rfind(|&at| inside[at] & 0xC0 != 0x80).unwrap_or(0)
}

fn opens_escape(inside: &[u8], at: usize) -> bool {
    inside[..=at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_offset_floors_to_a_whole_character() {
        let characters = ["a", r"\\", "u", r"\n", "é", r"\u00e9", "😀", r"\ud83d\ude00", r#"\""#];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let (mut inside, mut expected) = (String::new(), Vec::new());
            for _ in 0..12 {
                let character = random.choice(characters).unwrap();
                expected.extend(std::iter::repeat_n(inside.len(), character.len()));
                inside.push_str(character);
            }
            for (offset, &boundary) in expected.iter().enumerate() {
                assert_eq!(floor_boundary(inside.as_bytes(), offset), boundary, "{inside}");
            }
        }
    }
}
