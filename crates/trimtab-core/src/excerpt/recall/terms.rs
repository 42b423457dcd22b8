//! The terms of a text: stems of words, and pairs of characters in scripts without spaces.

use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};

use super::letters;
use crate::base::escape;

/// Words of a question that say nothing of its subject, and are rare enough elsewhere to seem to.
const STOP_WORDS: &str = "a about all an and any are as at be been by can could did do does for from \
    had has have he her him his how i if in is it its me my of on or our s she should so some t \
    than that the their them there they this to was we were what when where which who why will \
    with would you your";
/// Only so many letters of a stem count, which serves other languages that inflect at the end too.
const STEM: usize = 6;
const FOREIGN_STEM: usize = 4;
const MAX_TERMS: usize = 64;

static ENGLISH: LazyLock<Stemmer> = LazyLock::new(|| Stemmer::create(Algorithm::English));
/// [`as_letter`] for the alphabets from Latin to the Indic ones, since searching Unicode's tables is slow.
static ALPHABETS: LazyLock<Vec<Option<char>>> =
    LazyLock::new(|| ('\0'..'\u{E00}').map(as_letter).collect());

/// ASCII letters side by side, or a mix of other characters.
type Term = u64;

/// A word as it stands in a text.
#[derive(Clone, Copy)]
enum Word {
    /// Stemming is slow, so it is left to whoever needs the term.
    Ascii(Spelling),
    Other(Term),
}

/// Up to 16 letters and digits in lower case, the first in the lowest byte. No later one changes a stem.
type Spelling = u128;

/// The terms of a question, each with its number.
pub(super) struct Query {
    terms: foldhash::HashMap<Term, u8>,
    /// By a word's first letters, whether it may have one of the terms. A stem keeps those.
    starts: Box<[bool; 1 << 15]>,
    /// A word can have a term only if it opens with one of these, each with a mask for its length.
    openings: Vec<(Spelling, Spelling)>,
    /// The number of the term, if any, of each word that has been looked up so far.
    known: foldhash::HashMap<Spelling, Option<u8>>,
}

impl Query {
    /// Of a long text, the words at its ends count, since that is where the question usually stands.
    pub(super) fn new<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut words = Vec::new();
        texts.for_each(|text| for_each(text, |word| words.push(word)));
        let mut query = Self {
            terms: Default::default(),
            starts: Box::new([false; _]),
            openings: Vec::new(),
            known: Default::default(),
        };
        let from_both_ends =
            words.iter().rev().zip(&words).flat_map(|(last, first)| [*last, *first]);
        for word in from_both_ends {
            let term = match word {
                _ if query.len() == MAX_TERMS => break,
                Word::Ascii(word) if is_stop_word(word) => continue,
                Word::Ascii(word) => {
                    let term = stem(word);
                    if query.terms.contains_key(&term) {
                        continue;
                    }
                    let letters = &term.to_be_bytes()[term.leading_zeros() as usize / 8..];
                    // Any letters may follow a short stem, and "try" is the word of the stem "tri".
                    let known = if letters.len() > 3 { 3 } else { letters.len().min(2) };
                    let first = start_of(&letters[..known]);
                    query.starts[first..first + (1 << (5 * (3 - known)))].fill(true);
                    // Stemming may have changed the last letter.
                    let kept = known.max(letters.len() - 1);
                    query.openings.push((spelling(letters, kept), (1 << (8 * kept)) - 1));
                    term
                }
                Word::Other(term) => term,
            };
            let number = query.len() as u8;
            query.terms.entry(term).or_insert(number);
        }
        query
    }

    pub(super) fn len(&self) -> usize {
        self.terms.len()
    }

    /// Calls `found` with the number of each of its terms in `text`, and returns how many words that has.
    pub(super) fn find(&mut self, text: &[u8], mut found: impl FnMut(usize)) -> u32 {
        let mut words = 0;
        let Some(letters) = letters::of(text) else {
            for_each(text, |word| {
                words += 1;
                self.number_of(word).into_iter().for_each(&mut found);
            });
            return words;
        };
        for (at, block) in (0..text.len()).step_by(64).enumerate() {
            let follows_letter = at.checked_sub(1).map_or(0, |before| letters[before] >> 63);
            let mut starts = letters[at] & !(letters[at] << 1 | follows_letter);
            let with_next = u128::from(letters[at + 1]) << 64 | u128::from(letters[at]);
            words += starts.count_ones();
            // Sifted without a branch, since no processor could guess which words pass.
            let mut passed = 0_u64;
            while starts != 0 {
                let bit = starts.trailing_zeros();
                passed |= u64::from(self.starts[start_of(&text[block + bit as usize..])]) << bit;
                starts &= starts - 1;
            }
            while passed != 0 {
                let bit = passed.trailing_zeros() as usize;
                let word =
                    spelling(&text[block + bit..], (with_next >> bit).trailing_ones() as usize);
                self.number_of(Word::Ascii(word)).into_iter().for_each(&mut found);
                passed &= passed - 1;
            }
        }
        words
    }

    fn number_of(&mut self, word: Word) -> Option<usize> {
        let number = match word {
            Word::Other(term) => self.terms.get(&term).copied(),
            Word::Ascii(word) if !self.starts[start_of(&word.to_le_bytes())] => None,
            Word::Ascii(word) => *self.known.entry(word).or_insert_with(|| {
                let may_match = self.openings.iter().any(|&(opening, mask)| word & mask == opening);
                may_match.then(|| self.terms.get(&stem(word)).copied())?
            }),
        };
        number.map(usize::from)
    }
}

fn is_stop_word(word: Spelling) -> bool {
    static ALL: LazyLock<foldhash::HashSet<Spelling>> = LazyLock::new(|| {
        STOP_WORDS.split(' ').map(|it| spelling(it.as_bytes(), it.len())).collect()
    });
    ALL.contains(&word)
}

/// Five bits of each of the first three letters, which is enough to tell letters apart in either case.
fn start_of(word: &[u8]) -> usize {
    (0..3).fold(0, |bits, at| bits << 5 | usize::from(word.get(at).map_or(0, |letter| letter & 31)))
}

/// Of the word of so many letters that a text starts with.
fn spelling(text: &[u8], letters: usize) -> Spelling {
    let start = text
        .first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)));
    let lower = Spelling::from_le_bytes(start) | Spelling::from_le_bytes([0x20; _]);
    lower & !Spelling::MAX.unbounded_shl(8 * letters.min(size_of::<Spelling>()) as u32)
}

fn for_each(text: &[u8], mut found: impl FnMut(Word)) {
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        let start = at;
        at += text[at..].iter().take_while(|it| it.is_ascii_alphanumeric()).count();
        match text[at..] {
            [0x80..=0xFF, ..] | [b'\\', b'u', ..] => {
                at = start + foreign(&text[start..], &mut found)
            }
            _ if at > start => found(Word::Ascii(spelling(&text[start..], at - start))),
            _ => at += if byte == b'\\' { 2 } else { 1 },
        }
    }
}

fn stem(word: Spelling) -> Term {
    let letters = word.to_le_bytes();
    let word = str::from_utf8(&letters).unwrap_or_default().trim_end_matches('\0');
    ENGLISH.stem(word).bytes().take(STEM).fold(0, |term, letter| term << 8 | u64::from(letter))
}

/// Reads a word with a character beyond ASCII, or what follows one without, and returns its length.
fn foreign(text: &[u8], found: &mut impl FnMut(Word)) -> usize {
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
            before
                .into_iter()
                .for_each(|before| found(Word::Other(mix(mix(0, before), character))));
            before = Some(character);
        } else if letters < FOREIGN_STEM {
            (term, letters) = (mix(term, letter), letters + 1);
        }
    }
    if at > 0 && text[..at].iter().all(u8::is_ascii_alphanumeric) {
        found(Word::Ascii(spelling(text, at)));
    } else if letters > 0 {
        found(Word::Other(term));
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
            ("Which theme did Andy like?", "Andy's themes, and them", 2),
            ("What is it?", "what it is", 0),
        ] {
            let mut found = 0;
            Query::new([question.as_bytes()].into_iter()).find(text.as_bytes(), |_| found += 1);
            assert_eq!(found, expected, "{question}");
        }
    }
}
