//! The choices that an operator makes.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Serialize;

/// How requests to one model are fitted. Start from [`Policy::default`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// Whether cuts are made or only reported.
    pub mode: Mode,
    /// Tokens kept free for the reply when a request names no allowance, or one of over 8,192 or
    /// half the window. Unset, it depends on the window and on what replies have needed.
    pub reserve: Option<u32>,
    /// A cap on the prompt, whatever the window.
    pub max_prompt_tokens: Option<NonZeroU32>,
    /// The window assumed when none is known.
    pub fallback_window: u32,
    /// The share of its room that the history takes after a cut, above 0 and at most 1.
    /// Unset, a chat keeps from 0.75 to 0.35 as the room grows, and an agent what it has in hand.
    pub trim_to: Option<f64>,
    /// The most of its room that may go to excerpts of what a cut takes out; 0 for none.
    pub notes: f64,
    /// The share of that room that may go to dropped passages that bear on the user's newest
    /// message; 0 for none.
    pub recall: f64,
    /// What to do when the messages that are always kept do not fit. Unset, they are forwarded, or
    /// clipped after a refusal or for an upstream that would truncate them silently.
    pub oversize: Option<Oversize>,
    /// Whether the opening, and large messages that were only acknowledged, outlive later turns.
    pub keep_first: bool,
    /// Tools that are never folded, whose results are never cleared, and whose newest step outlives
    /// others. That of the usual tools for todo lists and plans always does.
    pub keep_tools: Vec<String>,
    /// Messages that are never cut, with their calls or results, by their index in the request.
    pub keep_messages: Vec<RangeInclusive<u32>>,
    /// A message in which the user has typed one of these texts is never cut.
    pub keep_text: Vec<String>,
    /// Whether a request that has to be cut gets shorter descriptions of the tools that it has not used.
    pub fold_tools: bool,
    /// The number of user turns a conversation needs before results are cleared.
    pub clear_after_turns: u32,
    /// Standard deviations that an estimate must stay under the budget by.
    pub margin: f64,
    /// Whether a stream is asked for usage when the client did not ask.
    pub ask_usage: bool,
    /// How long a window that was learned from a refusal or a truncation is believed.
    pub evidence_ttl: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: Mode::Trim,
            reserve: None,
            max_prompt_tokens: None,
            fallback_window: 200_000,
            trim_to: None,
            notes: 0.85,
            recall: 0.2,
            oversize: None,
            keep_first: true,
            keep_tools: Vec::new(),
            keep_messages: Vec::new(),
            keep_text: Vec::new(),
            fold_tools: true,
            clear_after_turns: 1,
            margin: 3.0,
            ask_usage: true,
            evidence_ttl: Duration::from_secs(3_600),
        }
    }
}

/// Whether cuts are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Cut what does not fit.
    Trim,
    /// Report what would be cut, and cut nothing.
    Observe,
}

/// What to do with a request whose indispensable messages do not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Oversize {
    /// Send them and let the upstream judge.
    Forward,
    /// Cut the middle out of the user's text too.
    Clip,
    /// Send nothing.
    Reject,
}
