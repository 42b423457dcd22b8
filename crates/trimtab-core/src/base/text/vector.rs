//! Classifies 64 bytes at a time, finding the string's end and checking it in the same pass.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::tally::{Classes, RULE_CHARACTERS, Tally, VOWELS};
use super::{Counts, Feature, script};
use crate::base::escape;

const BLOCK: usize = 64;

/// Adds nothing and returns `None` for invalid text, and for text that writes a letter, digit or
/// space as an escape, where runs cannot be measured in bytes.
pub(super) fn count(bytes: &[u8], counts: &mut Counts) -> Option<usize> {
    dispatch!(Level::new(), simd => count_with(simd, bytes, counts))
}

#[inline(always)]
fn count_with<S: Simd>(simd: S, bytes: &[u8], counts: &mut Counts) -> Option<usize> {
    let mut tally = Tally::default();
    let (mut offset, mut has_raw_foreign, mut repeats_last) = (0, false, 0);
    loop {
        // The block and the byte after it. Quotes pad the end of the text.
        let rest = &bytes[offset..];
        let mut padded;
        let window = if let Some(window) = rest.first_chunk() {
            window
        } else {
            padded = [b'"'; BLOCK + 1];
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        };
        let raw = Raw::classify(simd, window);

        let Extent { length, is_last, escaped, escapes } =
            match raw.simple_extent(rest.len(), &mut tally) {
                Some(extent) => extent,
                None => raw.extent(rest, &mut tally)?,
            };

        if length > 0 {
            let literal = u64::MAX >> (BLOCK - length) & !escaped;
            if raw.control & literal != 0 {
                return None;
            }
            let mut leads = raw.lead & literal;
            has_raw_foreign |= raw.high & literal != 0;
            while leads != 0 {
                let (code_point, _) = script::decode(&rest[leads.trailing_zeros() as usize..])?;
                tally.counts[script::of(code_point)] += 1;
                leads &= leads - 1;
            }
            tally.add(&raw.merge(literal, &escapes, repeats_last), length as u32);
            repeats_last = raw.same_as_next >> (length - 1) & 1;
            offset += length;
        }
        if is_last {
            let is_valid = !has_raw_foreign || str::from_utf8(&bytes[..offset]).is_ok();
            if is_valid {
                *counts += &tally.counts;
            }
            return is_valid.then_some(offset);
        }
    }
}

/// How much of a block is counted now, and the escapes in that part.
struct Extent {
    length: usize,
    /// The string ends after `length`.
    is_last: bool,
    escaped: u64,
    /// Escapes take on the class of what they stand for.
    escapes: Classes,
}

/// Classes of a block's bytes, before escapes are taken into account.
struct Raw {
    lower: u64,
    upper: u64,
    vowel: u64,
    same_as_next: u64,
    digit: u64,
    space: u64,
    rule: u64,
    letter_n: u64,
    letter_t: u64,
    quote: u64,
    backslash: u64,
    control: u64,
    high: u64,
    lead: u64,
}

impl Raw {
    #[inline(always)]
    fn classify<S: Simd>(simd: S, window: &[u8; BLOCK + 1]) -> Self {
        let block = u8x64::from_slice(simd, &window[..BLOCK]);
        Self {
            lower: (block - b'a').simd_lt(26).to_bitmask(),
            upper: (block - b'A').simd_lt(26).to_bitmask(),
            vowel: any_of(block | 0x20, VOWELS),
            same_as_next: block.simd_eq(u8x64::from_slice(simd, &window[1..])).to_bitmask(),
            digit: (block - b'0').simd_lt(10).to_bitmask(),
            space: block.simd_eq(b' ').to_bitmask(),
            rule: any_of(block, RULE_CHARACTERS),
            letter_n: block.simd_eq(b'n').to_bitmask(),
            letter_t: block.simd_eq(b't').to_bitmask(),
            quote: block.simd_eq(b'"').to_bitmask(),
            backslash: block.simd_eq(b'\\').to_bitmask(),
            control: block.simd_lt(0x20).to_bitmask(),
            high: block.simd_ge(0x80).to_bitmask(),
            lead: block.simd_ge(0xC0).to_bitmask(),
        }
    }

    /// Most blocks have no escapes but `\n`, `\t`, `\"` and `\\`, and those need no loop.
    #[inline(always)]
    fn simple_extent(&self, available: usize, tally: &mut Tally) -> Option<Extent> {
        let openers = every_other_of_each_run(self.backslash);
        let closing = self.quote & !(openers << 1);
        let whole = BLOCK - (openers >> (BLOCK - 1)) as usize;
        let length = whole.min(closing.trailing_zeros() as usize);
        let first = openers & ((1_u128 << length) - 1) as u64;
        let (breaks, tabs) = (first & self.letter_n >> 1, first & self.letter_t >> 1);
        let marks = first & (self.quote | self.backslash) >> 1;
        // A backslash at the very end would escape the padding.
        if breaks | tabs | marks != first || length > available {
            return None;
        }
        tally.counts[Feature::Tabs] += tabs.count_ones();
        let both_bytes = |first: u64| first | first << 1;
        let escapes = Classes {
            first,
            line_break: both_bytes(breaks),
            punctuation: both_bytes(marks),
            ..Classes::default()
        };
        Some(Extent { length, is_last: closing != 0, escaped: both_bytes(first), escapes })
    }

    /// An escape that crosses the end of the block is left for the next.
    #[inline(always)]
    fn extent(&self, bytes: &[u8], tally: &mut Tally) -> Option<Extent> {
        let mut extent =
            Extent { length: BLOCK, is_last: false, escaped: 0, escapes: Classes::default() };
        let mut stops = self.quote | self.backslash;
        while stops != 0 {
            let at = stops.trailing_zeros() as usize;
            if self.quote >> at & 1 == 1 {
                return Some(Extent { length: at, is_last: true, ..extent });
            }
            let (code_point, width) = escape::decode(&bytes[at..])?;
            if at + width > BLOCK {
                return Some(Extent { length: at, ..extent });
            }
            if u8::try_from(code_point).is_ok_and(|it| it.is_ascii_alphanumeric() || it == b' ') {
                return None;
            }
            let positions = ((1 << width) - 1) << at;
            tally.mark(&mut extent.escapes, positions, code_point);
            extent.escapes.first |= 1 << at;
            extent.escaped |= positions;
            stops &= !positions;
        }
        Some(extent)
    }

    #[inline(always)]
    fn merge(&self, literal: u64, escapes: &Classes, repeats_last: u64) -> Classes {
        let other = self.lower | self.upper | self.digit | self.space | self.high;
        Classes {
            first: literal | escapes.first,
            lower: self.lower & literal,
            upper: self.upper & literal,
            vowel: self.vowel,
            same: self.same_as_next << 1 | repeats_last,
            digit: self.digit & literal,
            space: self.space & literal,
            punctuation: !other & literal | escapes.punctuation,
            rule: self.rule & literal | escapes.rule,
            line_break: escapes.line_break,
            foreign: self.high & literal | escapes.foreign,
        }
    }
}

/// The first, third, fifth bit and so on of each run of set bits.
#[inline(always)]
fn every_other_of_each_run(bits: u64) -> u64 {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    // Adding a run's first bit to it carries through the run and clears it.
    let even_starts = bits & !(bits << 1) & EVEN;
    let even_runs = bits & !bits.wrapping_add(even_starts);
    even_runs & EVEN | bits & !even_runs & !EVEN
}

#[inline(always)]
fn any_of<S: Simd>(block: u8x64<S>, set: [u8; 6]) -> u64 {
    let mut found = block.simd_eq(set[0]);
    for &byte in &set[1..] {
        found |= block.simd_eq(byte);
    }
    found.to_bitmask()
}
