//! Classifies one character at a time. This is the definition that the vector path must match.

use super::tally::{Classes, Tally, VOWELS};
use super::{Counts, script};
use crate::base::escape;

#[cold]
pub(super) fn count(bytes: &[u8], counts: &mut Counts) -> Option<usize> {
    let mut tally = Tally::default();
    let mut classes = Classes::default();
    let (mut offset, mut filled, mut previous) = (0, 0, 0);
    loop {
        let (code_point, length) = match bytes.get(offset) {
            None | Some(b'"') => break,
            Some(..0x20) => return None,
            Some(b'\\') => escape::decode(&bytes[offset..])?,
            Some(0x80..) => script::decode(&bytes[offset..])?,
            Some(&byte) => (byte.into(), 1),
        };
        let position = 1 << filled;
        let only_if = |condition: bool| if condition { position } else { 0 };
        classes.first |= position;
        classes.same |= only_if(code_point == previous);
        match u8::try_from(code_point) {
            Ok(byte) if byte.is_ascii_alphanumeric() || byte == b' ' => {
                classes.lower |= only_if(byte.is_ascii_lowercase());
                classes.upper |= only_if(byte.is_ascii_uppercase());
                classes.vowel |= only_if(VOWELS.contains(&byte.to_ascii_lowercase()));
                classes.digit |= only_if(byte.is_ascii_digit());
                classes.space |= only_if(byte == b' ');
            }
            _ => tally.mark(&mut classes, position, code_point),
        }
        (offset, filled, previous) = (offset + length, filled + 1, code_point);
        if filled == u64::BITS {
            tally.add(&std::mem::take(&mut classes), std::mem::take(&mut filled));
        }
    }
    if filled > 0 {
        tally.add(&classes, filled);
    }
    str::from_utf8(&bytes[..offset]).ok()?;
    *counts += &tally.counts;
    Some(offset)
}
