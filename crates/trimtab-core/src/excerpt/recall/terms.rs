//! The terms of a text: stems of words, and pairs of characters in scripts without spaces.

use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use crate::base::escape;

/// Words of a question that say nothing of its subject, and are rare enough elsewhere to seem to.
const STOP_WORDS: &str = "a about all an and any are as at be been by can could did do does for from \
    had has have he her him his how i if in is it its me my of on or our s she should so some t \
    than that the their them there they this to was we were what when where which who why will \
    with would you your";
/// A stem is the start of a word, which serves most languages that inflect at the end.
const STEM: usize = 6;
const FOREIGN_STEM: usize = 4;
const MAX_TERMS: usize = 64;
const TRIPLES: usize = 1 << 15;
/// Of 64 bytes each, enough for any passage.
const BLOCKS: usize = 9;

static STOP_TERMS: LazyLock<foldhash::HashSet<Term>> =
    LazyLock::new(|| STOP_WORDS.split(' ').map(|word| stem(word.as_bytes())).collect());
/// [`as_letter`] for the alphabets from Latin to the Indic ones, since searching Unicode's tables is slow.
static ALPHABETS: LazyLock<Vec<Option<char>>> =
    LazyLock::new(|| ('\0'..'\u{E00}').map(as_letter).collect());

/// ASCII letters side by side, or a mix of other characters.
type Term = u64;

/// The terms of a question, each with its number.
pub(super) struct Query {
    terms: foldhash::HashMap<Term, u8>,
    /// By a word's first three bytes, whether it can have one of them as its stem.
    sieve: Box<[bool; TRIPLES]>,
}

impl Query {
    /// Of a long text, the last terms count, since that is where the question usually stands.
    pub(super) fn new<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut all = Vec::new();
        texts.for_each(|text| for_each(text, |term| all.push(term)));
        let mut query =
            Self { terms: foldhash::HashMap::default(), sieve: Box::new([false; TRIPLES]) };
        let from_both_ends = all.iter().rev().zip(&all).flat_map(|(last, first)| [*last, *first]);
        for term in from_both_ends.filter(|term| !STOP_TERMS.contains(term)) {
            if query.len() < MAX_TERMS && !query.terms.contains_key(&term) {
                query.terms.insert(term, query.len() as u8);
                // Any bytes may follow a short stem.
                let letters = &term.to_be_bytes()[term.leading_zeros() as usize / 8..];
                let (first, free) = (triple(letters), 3_usize.saturating_sub(letters.len()));
                query.sieve[first..first + (1 << (5 * free))].fill(true);
            }
        }
        query
    }

    pub(super) fn len(&self) -> usize {
        self.terms.len()
    }

    /// Calls `found` with the number of each of its terms in `text`, and returns how many terms that has in all.
    pub(super) fn find(&self, text: &[u8], mut found: impl FnMut(usize)) -> u32 {
        let mut look_up = |term| self.terms.get(&term).into_iter().for_each(|&it| found(it.into()));
        let (mut length, mut starts) = (0, [0; BLOCKS]);
        if !dispatch!(Level::new(), simd => find_starts(simd, text, &mut starts)) {
            for_each(text, |term| {
                length += 1;
                look_up(term);
            });
            return length;
        }
        for (block, mut starts) in (0..text.len()).step_by(64).zip(starts) {
            // Sifted without a branch, since no processor could guess which words pass.
            let mut passed = 0_u64;
            while starts != 0 {
                let bit = starts.trailing_zeros();
                passed |= u64::from(self.sieve[triple(&text[block + bit as usize..])]) << bit;
                (starts, length) = (starts & (starts - 1), length + 1);
            }
            while passed != 0 {
                let word = &text[block + passed.trailing_zeros() as usize..];
                look_up(stem(&word[..word_length(word)]));
                passed &= passed - 1;
            }
        }
        length
    }
}

/// Sets a bit where each word starts. It fails unless the text is short and all ASCII, and every
/// backslash escapes one letter or sign.
#[inline(always)]
fn find_starts<S: Simd>(simd: S, text: &[u8], starts: &mut [u64; BLOCKS]) -> bool {
    let ((blocks, rest), mut last) = (text.as_chunks::<64>(), [0; 64]);
    last[..rest.len()].copy_from_slice(rest);
    let (mut follows_backslash, mut follows_letter, mut odd) = (0, 0, 0);
    for (block, starts) in blocks.iter().chain([&last]).zip(starts) {
        let block = u8x64::from_slice(simd, block);
        let backslashes = block.simd_eq(b'\\').to_bitmask();
        let escaped = backslashes << 1 | follows_backslash;
        let letters = ((block | 0x20) - b'a').simd_lt(26).to_bitmask()
            | (block - b'0').simd_lt(10).to_bitmask();
        let letters = letters & !escaped;
        *starts = letters & !(letters << 1 | follows_letter);
        odd |= block.simd_gt(0x7F).to_bitmask()
            | escaped & (backslashes | block.simd_eq(b'u').to_bitmask());
        (follows_backslash, follows_letter) = (backslashes >> 63, letters >> 63);
    }
    odd == 0 && blocks.len() < BLOCKS
}

fn word_length(text: &[u8]) -> usize {
    text.iter().take_while(|it| it.is_ascii_alphanumeric()).count()
}

#[inline(always)]
fn triple(text: &[u8]) -> usize {
    let padded = || std::array::from_fn(|at| text.get(at).copied().unwrap_or(0));
    let bytes: [u8; 3] = text.first_chunk().copied().unwrap_or_else(padded);
    bytes.into_iter().fold(0, |bits, byte| bits << 5 | usize::from(byte & 31))
}

fn for_each(text: &[u8], mut found: impl FnMut(Term)) {
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        let start = at;
        at += word_length(&text[at..]);
        match text[at..] {
            [0x80..=0xFF, ..] | [b'\\', b'u', ..] => {
                at = start + foreign(&text[start..], &mut found)
            }
            _ if at > start => found(stem(&text[start..at])),
            _ => at += if byte == b'\\' { 2 } else { 1 },
        }
    }
}

fn stem(word: &[u8]) -> Term {
    let ending = match word {
        [_, _, _, .., b'i', b'n', b'g'] | [_, _, .., b'i', b'e', b's' | b'd'] => 3,
        [_, _, _, .., b'e', b'd' | b's'] => 2,
        [.., b's', b's'] => 0,
        [_, _, _, .., b's' | b'e' | b'y'] => 1,
        _ => 0,
    };
    let mut length = word.len() - ending;
    // "planned" and "plans" meet in "plan".
    length -= usize::from(
        length > 3 && word[length - 1] == word[length - 2] && !word[0].is_ascii_digit(),
    );
    word[..length.min(STEM)].iter().fold(0, |term, letter| term << 8 | u64::from(letter | 0x20))
}

/// Reads a word with a character beyond ASCII, or what follows one without, and returns its length.
fn foreign(text: &[u8], found: &mut impl FnMut(Term)) -> usize {
    let mix = |term: Term, character: char| term.rotate_left(21) ^ u64::from(character) | 1 << 63;
    let (mut at, mut term, mut letters, mut before) = (0, 0, 0, None);
    let alphabets = &*ALPHABETS;
    while let Some((character, length)) = escape::first_character(&text[at..]) {
        let is_unspaced = is_unspaced(character);
        let letter = match alphabets.get(character as usize) {
            Some(&letter) => letter,
            None if is_unspaced => Some(character),
            None => as_letter(character),
        };
        if at > 0 && (letter.is_none() || is_unspaced != before.is_some()) {
            break;
        }
        at += length;
        let Some(letter) = letter else { return at };
        if is_unspaced {
            before.into_iter().for_each(|before| found(mix(mix(0, before), character)));
            before = Some(character);
        } else if letters < FOREIGN_STEM {
            (term, letters) = (mix(term, letter), letters + 1);
        }
    }
    if at > 0 && text[..at].iter().all(u8::is_ascii_alphanumeric) {
        found(stem(&text[..at]));
    } else if letters > 0 {
        found(term);
    }
    at.max(1)
}

/// Chinese, Japanese, Thai, Lao and Khmer, and Korean, whose words carry their particles.
fn is_unspaced(character: char) -> bool {
    matches!(u32::from(character), 0xE00..=0xEFF | 0x1780..=0x17FF | 0x3040..=0x9FFF | 0xAC00..=0xD7AF)
}

/// In lower case, if it can be part of a word.
fn as_letter(character: char) -> Option<char> {
    let is_letter = is_mark(character) || character.is_alphanumeric();
    character.to_lowercase().next().filter(|_| is_letter)
}

/// Combining accents, and the signs of Indic scripts, are part of their word.
fn is_mark(character: char) -> bool {
    matches!(u32::from(character), 0x300..=0x36F | 0x900..=0x963 | 0x966..=0xDFF)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_way_finds_what_the_plain_one_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["x", "Plans", "ties", "42", " ", " ", r"\n", r#"\""#, "-", "dog"];
        let query = Query::new([&b"x planned tied 42 dogs"[..]].into_iter());
        for _ in 0..500 {
            let mut text: String =
                (0..random.usize(..300)).map(|_| random.choice(pieces).unwrap()).collect();
            text += random.choice(["", "", r"\\dog", r"\u0041x", "éx"]).unwrap();
            let (mut found, mut all) = (Vec::new(), Vec::new());
            let length = query.find(text.as_bytes(), |number| found.push(number as u8));
            for_each(text.as_bytes(), |term| all.push(term));
            assert_eq!(length as usize, all.len(), "{text}");
            let all: Vec<u8> =
                all.iter().filter_map(|term| query.terms.get(term).copied()).collect();
            assert_eq!(found, all, "{text}");
        }
    }

    #[test]
    fn forms_of_a_word_meet_in_any_script_and_spelling() {
        for (question, text, expected) in [
            ("Who planned the cities?", "Plans for a city", 2),
            ("baking", r"she\nbakes", 1),
            ("John’s dog", "john and his dogs", 2),
            ("Как зовут мою собаку?", "Собака спит", 1),
            ("我的护照号码", r"\u62a4\u7167在这里", 1),
            ("café", r"CAF\u00c9", 1),
            ("Việt Nam", "VIỆT—nam", 2),
            ("मेरी किताब", "किताबें। कलम", 1),
            ("What is it?", "what it is", 0),
        ] {
            let mut found = 0;
            Query::new([question.as_bytes()].into_iter()).find(text.as_bytes(), |_| found += 1);
            assert_eq!(found, expected, "{question}");
        }
    }
}
