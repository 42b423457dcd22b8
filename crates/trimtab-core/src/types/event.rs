//! What is worth telling an operator. Events hold figures, never text.

use serde::Serialize;

use crate::types::budget::{Budget, Source};
use crate::types::policy::Mode;

/// Serialises as a flat object with its name under `event`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event")]
#[non_exhaustive]
pub enum Event {
    /// A request was delivered under a budget that differs from the last, or is the first of its
    /// conversation whose output allowance is lowered.
    #[serde(rename = "context:budget")]
    #[non_exhaustive]
    Budget {
        /// The new budget.
        #[serde(flatten)]
        budget: Budget,
        /// The effective budget before, if there was one.
        previous_budget: Option<u32>,
        /// The output allowance that was sent, if the request's own had to be lowered.
        allowance: Option<u32>,
    },
    /// A request was delivered with its cut in a new place.
    #[serde(rename = "context:trim")]
    #[non_exhaustive]
    Trim {
        /// Whether the cut was made or only worked out.
        mode: Mode,
        /// The budget that the request was cut to fit.
        effective_budget: u32,
        /// Tokens in the request as it came.
        estimate_before: u32,
        /// Tokens in the request once cut.
        estimate_after: u32,
        /// Messages left out.
        dropped: u32,
        /// Tool results replaced by a placeholder.
        cleared: u32,
        /// Messages without the middle of their text.
        clipped: u32,
        /// Tools whose descriptions are shortened.
        folded: u32,
        /// Tokens saved by folding.
        folded_tokens: u32,
        /// Tokens saved by dropping.
        dropped_tokens: u32,
        /// Tokens saved by clearing.
        cleared_tokens: u32,
        /// Tokens saved by clipping.
        clipped_tokens: u32,
        /// Tokens of notes in the request as it is sent.
        notes: u32,
        /// Tokens of recalled passages in it.
        recalled: u32,
        /// The output allowance that was sent, if the request's own had to be lowered.
        allowance: Option<u32>,
    },
    /// The upstream refused a prompt as too long, or cut it silently.
    #[serde(rename = "context:overflow")]
    #[non_exhaustive]
    Overflow {
        /// Which of the two.
        kind: OverflowKind,
        /// Tokens that the prompt was thought to hold.
        estimate: u32,
        /// The upstream's own count, if it gave one.
        reported_tokens: Option<u32>,
        /// The limit that the refusal states.
        stated_limit: Option<u32>,
        /// The window believed in from now on.
        window: u32,
        /// Where that window comes from.
        source: Source,
        /// Whether a smaller request was sent in its place.
        resent: bool,
    },
}

/// How an overflow showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OverflowKind {
    /// As an error.
    Refused,
    /// As a count far below the prompt's size.
    Truncated,
}
