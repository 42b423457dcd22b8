//! Counts of what a tokenizer charges for, taken from JSON strings without decoding them first.

mod feature;
mod packed;
mod plain;
mod script;
mod tally;
mod vector;

pub(crate) use feature::{Counts, FEATURES, Feature, TEXT_FEATURES};
pub(crate) use packed::Packed;

/// Adds the inside of a JSON string to `counts`, up to its closing quote or the end of `bytes`.
/// Returns the length counted, or `None` if that part is not valid.
pub(crate) fn count(bytes: &[u8], counts: &mut Counts) -> Option<usize> {
    vector::count(bytes, counts).or_else(|| plain::count(bytes, counts))
}

/// The counts of a piece of a string that is known to be valid.
pub(crate) fn counts_of(inside: &[u8]) -> Counts {
    let mut counts = Counts::default();
    count(inside, &mut counts);
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECES: &[&str] = &[
        "the",
        " ",
        "  ",
        "Quick",
        "HTTP",
        "camelCase",
        "strengths",
        "aaaaaaa",
        "0",
        "2026",
        "_",
        "-----",
        ".",
        "(",
        "{}",
        "/",
        r"\n",
        r"\t",
        r"\r",
        r#"\""#,
        r"\\",
        r#"\\\\\""#,
        r"\\n",
        r"\/",
        "é",
        "日本語",
        "😀",
        r"\u00e9",
        r"\ud83d\ude00",
        r"\ud83d",
        r"\u003d",
        r"\u003c",
        r"\u001b",
        "привет",
        "\x7f",
        "internationalization",
    ];

    fn random_text(random: &mut fastrand::Rng) -> String {
        (0..random.usize(..90)).map(|_| *random.choice(PIECES).unwrap()).collect()
    }

    fn by(way: fn(&[u8], &mut Counts) -> Option<usize>, bytes: &[u8]) -> Option<(Counts, usize)> {
        let mut counts = Counts::default();
        let length = way(bytes, &mut counts);
        assert!(length.is_some() || counts == Counts::default(), "a failure has added counts");
        length.map(|length| (counts, length))
    }

    #[test]
    fn the_vector_path_gives_exactly_the_plain_result() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let mut text = random_text(&mut random);
            if random.bool() {
                text = format!("{text}\",\n\"next\\q{}", random_text(&mut random));
            }
            let plain = by(plain::count, text.as_bytes());
            assert!(plain.is_some());
            assert_eq!(by(vector::count, text.as_bytes()), plain, "{text}");
        }
    }

    #[test]
    fn the_vector_path_accepts_nothing_that_the_plain_one_refuses() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..20_000 {
            let mut bytes = (random_text(&mut random) + "x").into_bytes();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            if let Some(result) = by(vector::count, &bytes) {
                assert_eq!(Some(result), by(plain::count, &bytes));
            }
        }
    }

    #[test]
    fn escaped_and_raw_text_count_alike() {
        let raw = "Größe == 日本語 😀 <b>привет</b> strengths  42";
        let escaped: String = raw.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        assert_eq!(counts_of(escaped.as_bytes()), counts_of(raw.as_bytes()));
    }

    #[test]
    fn characters_fall_into_their_kinds() {
        use Feature::*;
        for (text, feature, expected) in [
            ("one two three", Words, 2),
            ("parseHttpUrl", CaseChanges, 2),
            ("HTTP", Capitals, 3),
            ("in 2026", Digits, 3),
            ("-----", Rules, 4),
            (r"a\n        b", Indents, 1),
            (r"a\n        b", Spaces, 6),
            ("aaaaaa", Repeats, 4),
            ("日本語です", Han, 3),
            ("日本語です", Kana, 2),
            ("<|endoftext|>", Punctuation, 2),
        ] {
            assert_eq!(counts_of(text.as_bytes())[feature], expected, "{feature:?} in {text}");
        }
    }
}
