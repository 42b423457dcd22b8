//! The things that are counted. Each has a rate in tokens, which the calibration learns.

use std::ops::{AddAssign, Index, IndexMut, SubAssign};

macro_rules! features {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Feature {
            $($(#[$doc])* $name,)*
        }

        impl Feature {
            pub(crate) const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

// An ASCII character falls under one kind at most (`Capitalized` aside), so no rate has to be
// negative to make up for another. Stored calibrations list rates in this order.
features! {
    /// A word's first letter, after a space.
    Words,
    /// A word's first letter, after a character such as `_` or `.` that tokens often start with.
    JoinedWords,
    /// A word's first letter, after other punctuation.
    GluedWords,
    /// A word's first letter, anywhere else.
    BareWords,
    /// A word that starts with a capital.
    Capitalized,
    /// A letter after a digit, or a digit after a letter.
    Mixed,
    /// The third or later of one letter in a row.
    Repeats,
    CaseChanges,
    /// A capital after a capital.
    Capitals,
    /// The fourth or later consonant in a row.
    Clusters,
    /// A letter past the sixteenth of a run of letters and digits.
    Unbroken,
    /// A word's seventh or later letter.
    LateLetters,
    Letters,
    /// A number's first digit, after a space.
    SpacedNumbers,
    Numbers,
    Digits,
    /// The first of a run of punctuation, after a space.
    SpacedPunctuation,
    Punctuation,
    /// A later character of a run of punctuation.
    MorePunctuation,
    /// A later character of a run such as `-----`.
    Rules,
    /// A line break after punctuation.
    ClosingBreaks,
    Breaks,
    BlankLines,
    /// The second space in a row.
    Indents,
    /// The third or later space in a row.
    Spaces,
    Tabs,
    Controls,
    /// A character beyond ASCII, after a space.
    ForeignWords,
    Accented,
    Greek,
    Cyrillic,
    Hebrew,
    Arabic,
    Devanagari,
    Indic,
    Thai,
    Han,
    Kana,
    Hangul,
    /// Typographic and full-width punctuation.
    Typographic,
    Symbols,
    Emoji,
    RareTwoByte,
    RareThreeByte,
    RareFourByte,
    Requests,
    /// A request without a system message, for which many templates supply one.
    DefaultSystem,
    Toolsets,
    /// A key or a value in a schema.
    SchemaNodes,
    Messages,
    Calls,
    Results,
    /// Nominal tokens of reasoning since the newest user message. Its text is counted too, so the
    /// rate is 0 where a template renders it and near -1 where it does not.
    OpenReasoning,
    /// The same, for reasoning before the newest user message.
    PastReasoning,
    /// Nominal tokens of images whose size or detail is known.
    Images,
    /// Nominal tokens of all other media, and of encrypted content.
    Opaque,
}

pub(crate) const FEATURES: usize = Feature::ALL.len();
/// The features of text come first.
pub(crate) const TEXT_FEATURES: usize = Feature::Requests as usize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Counts(pub(crate) [u32; FEATURES]);

impl Default for Counts {
    fn default() -> Self {
        Self([0; FEATURES])
    }
}

impl Counts {
    /// Adds an amount that the size of the body does not bound.
    pub(crate) fn charge(&mut self, feature: Feature, amount: u32) {
        self[feature] = self[feature].saturating_add(amount);
    }
}

impl Index<Feature> for Counts {
    type Output = u32;

    fn index(&self, feature: Feature) -> &u32 {
        &self.0[feature as usize]
    }
}

impl IndexMut<Feature> for Counts {
    fn index_mut(&mut self, feature: Feature) -> &mut u32 {
        &mut self.0[feature as usize]
    }
}

impl AddAssign<&Counts> for Counts {
    #[inline(always)]
    fn add_assign(&mut self, other: &Counts) {
        for (count, other) in self.0.iter_mut().zip(&other.0) {
            *count = count.saturating_add(*other);
        }
    }
}

impl SubAssign<&Counts> for Counts {
    fn sub_assign(&mut self, other: &Counts) {
        for (count, other) in self.0.iter_mut().zip(&other.0) {
            *count = count.saturating_sub(*other);
        }
    }
}
