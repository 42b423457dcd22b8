//! What can become of a count that an upstream reports.

/// What became of a reported count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sample {
    /// The count taught the calibration.
    Taken,
    /// The count includes media or other hidden content, so it taught nothing about text.
    Media,
    /// The count is the first from another model, or it clears up an earlier doubt.
    Changed,
    /// Other callers' samples outweigh the count.
    Outvoted,
    /// The reply had no count.
    Absent,
    /// The count was zero.
    Zero,
    /// The count is far too low for the prompt.
    Truncated,
    /// The count is far too high for the prompt.
    Inflated,
    /// The count includes what the server's own tools fetched.
    Searched,
    /// The count is below the number of cached tokens.
    CachedAboveTotal,
    /// The count came in an error, as a guess or a lower bound.
    InexactError,
    /// The count leaves cached tokens out, or is the same whatever is sent.
    Undercounted,
    /// The count is low enough for a truncation, so it teaches nothing until the next one is in.
    Unconfirmed,
}

impl Sample {
    /// A stable name, for metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Taken => "taken",
            Self::Media => "media",
            Self::Changed => "changed",
            Self::Outvoted => "outvoted",
            Self::Absent => "absent",
            Self::Zero => "zero",
            Self::Truncated => "truncated",
            Self::Inflated => "inflated",
            Self::Searched => "searched",
            Self::CachedAboveTotal => "cached_above_total",
            Self::InexactError => "inexact_error",
            Self::Undercounted => "undercounted",
            Self::Unconfirmed => "unconfirmed",
        }
    }

    /// Whether the count was accepted as the prompt's size.
    pub fn is_believed(self) -> bool {
        matches!(
            self,
            Self::Taken | Self::Media | Self::Changed | Self::Outvoted | Self::Unconfirmed
        )
    }
}
