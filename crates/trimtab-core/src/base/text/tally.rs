//! Turns character classes, as bit masks over up to 64 positions, into counts.

use super::{Counts, Feature, script};

pub(super) const RULE_CHARACTERS: [u8; 6] = *b"-=*_#.";
pub(super) const VOWELS: [u8; 6] = *b"aeiouy";

/// One bit a position. A character may take several positions; only its first is in `first`.
#[derive(Clone, Copy, Default)]
pub(super) struct Classes {
    pub(super) first: u64,
    pub(super) lower: u64,
    pub(super) upper: u64,
    pub(super) vowel: u64,
    /// Equal to the position before. Read for letters only.
    pub(super) same: u64,
    pub(super) digit: u64,
    pub(super) space: u64,
    pub(super) punctuation: u64,
    pub(super) rule: u64,
    pub(super) line_break: u64,
    pub(super) foreign: u64,
}

/// What came before the current block, with the latest position in the top bit.
#[derive(Default)]
struct Before {
    letter: u64,
    upper: u64,
    consonant: u64,
    doubled: u64,
    alphanumeric: u64,
    space: u64,
    punctuation: u64,
    rule: u64,
    line_break: u64,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) counts: Counts,
    before: Before,
}

impl Tally {
    /// Marks `positions` with the class of a character that is no letter, digit or space.
    #[inline(always)]
    pub(super) fn mark(&mut self, classes: &mut Classes, positions: u64, code_point: u32) {
        match code_point {
            0x0A => classes.line_break |= positions,
            0x09 => self.counts[Feature::Tabs] += 1,
            ..0x20 => self.counts[Feature::Controls] += 1,
            0x20..0x80 => {
                classes.punctuation |= positions;
                if RULE_CHARACTERS.contains(&(code_point as u8)) {
                    classes.rule |= positions;
                }
            }
            _ => {
                classes.foreign |= positions;
                self.counts[script::of(code_point)] += 1;
            }
        }
    }

    /// Counts a block of 1 to 64 positions. No mask has a bit beyond `length`.
    #[inline(always)]
    pub(super) fn add(&mut self, block: &Classes, length: u32) {
        use Feature::*;
        let Self { counts, before } = self;
        let mut add = |feature, positions: u64| counts[feature] += positions.count_ones();

        let letter = block.lower | block.upper;
        let consonant = letter & !block.vowel;
        let alphanumeric = letter | block.digit;
        let after_letter = after(letter, before.letter);
        let after_upper = after(block.upper, before.upper);
        let after_digit = after(alphanumeric, before.alphanumeric) & !after_letter;
        let after_space = after(block.space, before.space);
        let after_punctuation = after(block.punctuation, before.punctuation);
        let after_rule = after(block.rule, before.rule);
        let after_break = after(block.line_break, before.line_break);
        let doubled = letter & after_letter & block.same;

        let mut rest = letter & !after_letter;
        add(Capitalized, rest & block.upper);
        add(Words, take(&mut rest, after_space));
        add(JoinedWords, take(&mut rest, after_rule));
        add(GluedWords, take(&mut rest, after_punctuation));
        add(Mixed, take(&mut rest, after_digit) | block.digit & after_letter);
        add(BareWords, rest);

        rest = letter & after_letter;
        add(Repeats, take(&mut rest, doubled & after(doubled, before.doubled)));
        add(Capitals, take(&mut rest, block.upper & after_upper));
        add(CaseChanges, take(&mut rest, block.upper));
        add(Clusters, take(&mut rest, run_of(4, consonant, before.consonant)));
        add(Unbroken, take(&mut rest, run_of(17, alphanumeric, before.alphanumeric)));
        add(LateLetters, take(&mut rest, run_of(7, letter, before.letter)));
        add(Letters, rest);

        rest = block.digit & !after_letter;
        add(Digits, take(&mut rest, after_digit));
        add(SpacedNumbers, take(&mut rest, after_space));
        add(Numbers, rest);

        rest = block.punctuation & block.first;
        add(Rules, take(&mut rest, block.rule & after_rule));
        add(MorePunctuation, take(&mut rest, after_punctuation));
        add(SpacedPunctuation, take(&mut rest, after_space));
        add(Punctuation, rest);

        rest = block.line_break & block.first;
        add(BlankLines, take(&mut rest, after_break));
        add(ClosingBreaks, take(&mut rest, after_punctuation));
        add(Breaks, rest);

        rest = block.space & after_space;
        add(Spaces, take(&mut rest, run_of(3, block.space, before.space)));
        add(Indents, rest);
        add(ForeignWords, block.foreign & after_space);

        // Of most classes only the latest position is read, so they need no earlier ones.
        let latest = |now: u64| now << (u64::BITS - length);
        let shift = |now: u64, before: u64| latest(now) | before >> (length - 1) >> 1;
        *before = Before {
            letter: shift(letter, before.letter),
            upper: latest(block.upper),
            consonant: shift(consonant, before.consonant),
            doubled: latest(doubled),
            alphanumeric: shift(alphanumeric, before.alphanumeric),
            space: shift(block.space, before.space),
            punctuation: latest(block.punctuation),
            rule: latest(block.rule),
            line_break: latest(block.line_break),
        };
    }
}

/// Removes the positions in `wanted` from `rest` and returns them.
#[inline(always)]
fn take(rest: &mut u64, wanted: u64) -> u64 {
    let taken = *rest & wanted;
    *rest &= !wanted;
    taken
}

/// The positions that follow one of the class.
#[inline(always)]
fn after(now: u64, before: u64) -> u64 {
    now << 1 | before >> 63
}

/// The positions that end a run of at least `length` of the class.
#[inline(always)]
fn run_of(length: u32, now: u64, before: u64) -> u64 {
    let (mut run, mut earlier, mut covered) = (now, before, 1);
    while covered < length {
        let step = covered.min(length - covered);
        run &= run << step | earlier >> (u64::BITS - step);
        earlier &= earlier << step;
        covered += step;
    }
    run
}
