//! Sorts characters beyond ASCII into groups that tokenizers price alike.

use super::Feature;

#[inline]
pub(super) fn of(code_point: u32) -> Feature {
    match code_point {
        0x00A0..0x0250 | 0x1E00..0x1F00 => Feature::Accented,
        0x0370..0x0400 => Feature::Greek,
        0x0400..0x0500 => Feature::Cyrillic,
        0x0590..0x0600 => Feature::Hebrew,
        0x0600..0x0700 => Feature::Arabic,
        0x0900..0x0980 => Feature::Devanagari,
        0x0980..0x0B00 | 0x0B80..0x0D80 => Feature::Indic,
        0x0E00..0x0E80 => Feature::Thai,
        0x2010..0x2028 | 0x3000..0x3020 | 0xFF01..0xFF21 => Feature::Typographic,
        0x2028..0x2C00 | 0xFE00..0xFE10 | 0x200B..0x2010 => Feature::Symbols,
        0x3040..0x3100 => Feature::Kana,
        0x4E00..0xA000 => Feature::Han,
        0xAC00..0xD7B0 => Feature::Hangul,
        0x1F000..0x1FB00 => Feature::Emoji,
        _ if code_point < 0x0800 => Feature::RareTwoByte,
        _ if code_point < 0x10000 => Feature::RareThreeByte,
        _ => Feature::RareFourByte,
    }
}

/// Decodes the multi-byte character that `bytes` starts with, to its code point and length.
/// The caller checks that the text is UTF-8.
#[inline]
pub(super) fn decode(bytes: &[u8]) -> Option<(u32, usize)> {
    let tail = |byte: u8| u32::from(byte & 0x3F);
    match *bytes {
        [a @ 0xC0..0xE0, b, ..] => Some((u32::from(a & 0x1F) << 6 | tail(b), 2)),
        [a @ 0xE0..0xF0, b, c, ..] => Some((u32::from(a & 0x0F) << 12 | tail(b) << 6 | tail(c), 3)),
        [a @ 0xF0..=0xFF, b, c, d, ..] => {
            Some((u32::from(a & 0x07) << 18 | tail(b) << 12 | tail(c) << 6 | tail(d), 4))
        }
        _ => None,
    }
}
