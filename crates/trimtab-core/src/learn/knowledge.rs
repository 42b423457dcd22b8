//! What has been learned about one model on one upstream.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::trust::Trust;
use crate::estimate::{Calibration, PRIOR};
use crate::types::request::Caller;

/// How long an agreeing sample vouches for the calibration, in seconds.
const VOUCHES_FOR: u64 = 600;
/// How many samples in a row one caller may teach while others use the model too.
const MAX_RUN: u32 = 32;

/// What is known of a model. It is saved across a restart and shared between replicas.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Knowledge {
    pub(crate) calibration: Arc<Calibration>,
    /// How many replies have been learned from. Of two copies, the one with more is used.
    pub(crate) lessons: u64,
    /// The caller whose count taught the calibration last.
    #[serde(default)]
    pub(super) teacher: Option<u64>,
    #[serde(flatten)]
    pub(crate) quirks: Quirks,
    #[serde(flatten)]
    pub(crate) trust: Trust,
    #[serde(skip)]
    pub(super) votes: CallerVotes,
}

/// How a model's server differs from others.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Quirks {
    /// The model that replies name.
    pub(crate) served: u64,
    /// Until when a stream is not asked for usage, since that was refused.
    pub(crate) refuses_usage_until: u64,
    /// The last reply gave its counts unasked.
    pub(crate) has_timings: bool,
    /// The server refuses signed reasoning once the history before that has been edited.
    pub(crate) binds_reasoning: bool,
    /// Replies show the server to be of a kind that cuts long prompts silently.
    pub(crate) may_truncate: bool,
    /// The server has refused a prompt for its output allowance, which it was not expected to.
    pub(crate) checks_allowance: bool,
}

impl Default for Knowledge {
    fn default() -> Self {
        Self {
            calibration: Arc::clone(&PRIOR),
            lessons: 0,
            teacher: None,
            quirks: Quirks::default(),
            trust: Trust::default(),
            votes: CallerVotes::default(),
        }
    }
}

impl Knowledge {
    /// Whether `caller` can go by it. Unusual costs may come from what one caller sends, and so
    /// hold for that caller alone.
    pub(crate) fn serves(&self, caller: Caller) -> bool {
        self.teacher == Some(caller.0) || self.calibration.is_ordinary()
    }

    /// Takes over a stored copy, and keeps the notes on recent traffic that no copy holds.
    pub(crate) fn adopt(&mut self, stored: Self) {
        (self.calibration, self.lessons, self.quirks) =
            (stored.calibration, stored.lessons, stored.quirks);
        self.teacher = stored.teacher;
        self.trust.adopt(stored.trust);
    }
}

impl Quirks {
    /// Takes over the guesses that a successful resend has proved: those in which `tried` differs
    /// from what was known `before`. Other requests may have learned the rest in the meantime.
    pub(crate) fn confirm(&mut self, before: Self, tried: Self) {
        if tried.binds_reasoning != before.binds_reasoning {
            self.binds_reasoning = tried.binds_reasoning;
        }
        self.refuses_usage_until = self.refuses_usage_until.max(tried.refuses_usage_until);
        self.checks_allowance |= tried.checks_allowance;
    }
}

/// Keeps one caller from dragging a calibration away from what serves the others.
#[derive(Clone, Debug, Default)]
pub(super) struct CallerVotes {
    /// The last two callers whose samples agreed with the calibration, and when.
    agreed: [Option<(Caller, u64)>; 2],
    run: u32,
    dissenter: Option<Caller>,
}

impl CallerVotes {
    /// Whether a sample may teach. A surprise may not while another caller's samples agree, unless
    /// a second caller is surprised too.
    pub(super) fn admit(&mut self, caller: Caller, is_surprise: bool, now: u64) -> bool {
        let is_other = |&(other, at): &(Caller, u64)| other != caller && now < at + VOUCHES_FOR;
        let is_shared = self.agreed.iter().flatten().any(is_other);
        if is_surprise {
            if self.dissenter.replace(caller).is_some_and(|other| other != caller) {
                self.agreed = [None; 2];
                return true;
            }
            return !is_shared;
        }
        if self.agreed[0].is_none_or(|(last, _)| last != caller) {
            (self.agreed[1], self.run) = (self.agreed[0], 0);
        }
        (self.agreed[0], self.dissenter) = (Some((caller, now)), None);
        self.run = self.run.saturating_add(1);
        !is_shared || self.run <= MAX_RUN
    }
}
