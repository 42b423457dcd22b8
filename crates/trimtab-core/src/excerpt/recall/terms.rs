//! The terms of a text: stems of words, and pairs of characters in scripts without spaces.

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

/// ASCII letters side by side, or a mix of other characters.
type Term = u64;

/// The terms of a question, in the order of their values.
pub(super) struct Query {
    terms: Vec<Term>,
    /// A bit for each term, by its hash, to turn most others away at once.
    sieve: [bool; 1_024],
}

impl Query {
    /// Of a long text, the last terms count, since that is where the question usually stands.
    pub(super) fn new<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut stop_words = Vec::new();
        for_each(STOP_WORDS.as_bytes(), |term| stop_words.push(term));
        let mut all = Vec::new();
        texts.for_each(|text| for_each(text, |term| all.push(term)));
        let mut query = Self { terms: Vec::new(), sieve: [false; 1_024] };
        let from_both_ends = all.iter().rev().zip(&all).flat_map(|(last, first)| [*last, *first]);
        for term in from_both_ends.filter(|term| !stop_words.contains(term)) {
            if query.terms.len() < MAX_TERMS && !query.terms.contains(&term) {
                query.terms.push(term);
                query.sieve[slot(term)] = true;
            }
        }
        query.terms.sort_unstable();
        query
    }

    pub(super) fn len(&self) -> usize {
        self.terms.len()
    }

    /// Calls `found` with the number of each of its terms in `text`, and returns how many terms that has in all.
    pub(super) fn find(&self, text: &[u8], mut found: impl FnMut(usize)) -> u32 {
        let mut length = 0;
        for_each(text, |term| {
            length += 1;
            if self.sieve[slot(term)]
                && let Ok(number) = self.terms.binary_search(&term)
            {
                found(number);
            }
        });
        length
    }
}

fn slot(term: Term) -> usize {
    (term.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 54) as usize
}

fn for_each(text: &[u8], mut found: impl FnMut(Term)) {
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        let start = at;
        at += text[at..].iter().take_while(|it| it.is_ascii_alphanumeric()).count();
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
    while let Some((character, length)) = escape::first_character(&text[at..]) {
        let is_unspaced = is_unspaced(character);
        let is_letter = character.is_alphanumeric() || is_mark(character);
        if at > 0 && (!is_letter || is_unspaced != before.is_some()) {
            break;
        }
        at += length;
        if is_unspaced {
            before.into_iter().for_each(|before| found(mix(mix(0, before), character)));
            before = Some(character);
        } else if !is_letter {
            return at;
        } else if letters < FOREIGN_STEM {
            (term, letters) =
                (mix(term, character.to_lowercase().next().unwrap_or(character)), letters + 1);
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
            ("What is it?", "what it is", 0),
        ] {
            let mut found = 0;
            Query::new([question.as_bytes()].into_iter()).find(text.as_bytes(), |_| found += 1);
            assert_eq!(found, expected, "{question}");
        }
    }
}
