//! The terms of a text: stems of words, and pairs of characters in scripts without spaces.

use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};

use crate::base::escape;
use crate::base::hash::join;

/// Words of a question that say nothing of its subject, and are rare enough elsewhere to seem to.
const STOP_WORDS: &str = "a about all an and any are as at be been by can could did do does for from \
    had has have he her him his how i if in is it its me my of on or our s she should so some t \
    than that the their them there they this to was we were what when where which who why will \
    with would you your";
/// Only so many letters of a stem count, which serves other languages that inflect at the end too.
const STEM: usize = 6;
const FOREIGN_STEM: usize = 4;
const MAX_TERMS: usize = 64;
const SIEVE: usize = 4_096;

static ENGLISH: LazyLock<Stemmer> = LazyLock::new(|| Stemmer::create(Algorithm::English));

/// ASCII letters side by side, or a mix of other characters.
type Term = u64;

/// A word as it stands in a text.
#[derive(Clone, Copy)]
enum Word {
    Ascii(Spelling),
    Other(Term),
}

/// Up to 16 letters and digits in lower case, the first in the lowest byte. No later one changes a stem.
type Spelling = u128;

/// Turns words into keyed hashes of their terms.
pub(super) struct Terms {
    key: u64,
    /// Stemming is slow. `None` for a stop word.
    known: foldhash::HashMap<Spelling, Option<Term>>,
}

impl Terms {
    pub(super) fn new(key: u64) -> Self {
        Self { key, known: Default::default() }
    }

    /// Adds the terms of a text, and returns how many words that has.
    pub(super) fn add(&mut self, text: &[u8], terms: &mut Vec<u32>) -> u32 {
        let mut words = 0;
        for_each(text, |word| {
            let term = match word {
                Word::Ascii(word) => *self
                    .known
                    .entry(word)
                    .or_insert_with(|| (!is_stop_word(word)).then(|| stem(word))),
                Word::Other(term) => Some(term),
            };
            words += 1;
            terms.extend(term.map(|it| join(self.key, it) as u32));
        });
        words
    }
}

/// The terms of a question, each with its number.
pub(super) struct Query {
    terms: Vec<u32>,
    /// By the low bits of a term, the first number that it may have. Most have none.
    sieve: Box<[u8; SIEVE]>,
}

impl Query {
    /// Of a long text, the words at its ends count, since that is where the question usually stands.
    pub(super) fn new<'a>(key: u64, texts: impl Iterator<Item = &'a [u8]>) -> Self {
        let (mut reader, mut all) = (Terms::new(key), Vec::new());
        texts.for_each(|text| _ = reader.add(text, &mut all));
        let mut query = Self { terms: Vec::new(), sieve: Box::new([u8::MAX; _]) };
        for term in all.iter().rev().zip(&all).flat_map(|(last, first)| [*last, *first]) {
            if query.len() < MAX_TERMS && query.number_of(term).is_none() {
                let first = &mut query.sieve[term as usize % SIEVE];
                *first = (*first).min(query.terms.len() as u8);
                query.terms.push(term);
            }
        }
        query
    }

    pub(super) fn len(&self) -> usize {
        self.terms.len()
    }

    pub(super) fn number_of(&self, term: u32) -> Option<usize> {
        let first = usize::from(self.sieve[term as usize % SIEVE]);
        Some(first + self.terms.get(first..)?.iter().position(|&it| it == term)?)
    }
}

fn is_stop_word(word: Spelling) -> bool {
    static ALL: LazyLock<foldhash::HashSet<Spelling>> = LazyLock::new(|| {
        STOP_WORDS.split(' ').map(|it| spelling(it.as_bytes(), it.len())).collect()
    });
    ALL.contains(&word)
}

/// Of the word of this many letters that a text starts with.
fn spelling(text: &[u8], letters: usize) -> Spelling {
    let word = &text[..letters.min(size_of::<Spelling>())];
    word.iter().rfold(0, |word, letter| word << 8 | Spelling::from(letter.to_ascii_lowercase()))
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
    while let Some((character, length)) = escape::first_character(&text[at..]) {
        let is_unspaced = is_unspaced(character);
        let letter = if is_unspaced { Some(character) } else { as_letter(character) };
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
            let (query, mut terms) = (Query::new(1, [question.as_bytes()].into_iter()), Vec::new());
            Terms::new(1).add(text.as_bytes(), &mut terms);
            let found = terms.iter().filter_map(|&it| query.number_of(it)).count();
            assert_eq!(found, expected, "{question}");
        }
    }
}
