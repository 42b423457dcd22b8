//! What is remembered of a model, and of one caller's use of it.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::announce::Announcer;
use crate::estimate::Calibration;
use crate::model::budget::Budget;
use crate::model::request::Caller;
use crate::overflow::Evidence;

/// How long an agreeing sample vouches for the calibration, in seconds.
const VOUCHES_FOR: u64 = 600;
/// How many samples in a row one caller may teach while others use the model too.
const MAX_RUN: u32 = 32;
/// In tokens, and what is left of it after each count that agrees.
const ASSUMED_WANDER: f64 = 800.0;
const MAX_WANDER: f64 = 2_000.0;
const WANDER_DECAY: f64 = 0.85;
const NOISE_DECAY: f64 = 0.95;

pub(crate) static PRIOR: LazyLock<Arc<Calibration>> = LazyLock::new(Arc::default);

#[derive(Default)]
pub(crate) struct Model {
    pub(crate) knowledge: Knowledge,
    pub(crate) announcer: Announcer,
    pub(crate) witnesses: Witnesses,
    pub(crate) counting: Counting,
    /// When the knowledge was last exchanged with other replicas.
    pub(crate) fetched_at: u64,
    pub(crate) stored_at: u64,
}

/// The part of a model that fitting reads, and that outlasts the process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Knowledge {
    pub(crate) calibration: Arc<Calibration>,
    /// How many replies have been learned from, which tells the riper of two copies.
    pub(crate) lessons: u64,
    #[serde(flatten)]
    pub(crate) habits: Habits,
}

/// How a model's server behaves.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Habits {
    /// The model that replies name.
    pub(crate) served: u64,
    /// Until when a stream is not asked for usage, since that was refused.
    pub(crate) refuses_usage_until: u64,
    /// The last reply gave its counts unasked.
    pub(crate) has_timings: bool,
    pub(crate) binds_reasoning: bool,
    pub(crate) may_truncate: bool,
    /// Until when a low count is no sign of anything.
    #[serde(default)]
    pub(crate) distrusted_until: u64,
    /// It reports one count whatever it is sent.
    #[serde(default)]
    pub(crate) is_stuck: bool,
    /// A count was false, so what has been learned is in doubt for this many more.
    #[serde(default)]
    pub(crate) erratic_for: u8,
    /// It has refused a prompt for its output allowance, which it was not expected to.
    #[serde(default)]
    pub(crate) checks_allowance: bool,
}

/// How a model's latest counts have behaved.
#[derive(Default)]
pub(crate) struct Counting {
    pub(crate) last: Option<u32>,
    pub(crate) has_varied: bool,
    /// The last was far too high.
    pub(crate) was_inflated: bool,
    /// The last was well below what the one before it implied.
    pub(crate) has_fallen: bool,
    /// Counts in a row that were as expected.
    agreements: i32,
    strayed_by: f64,
    /// The size of the latest dips, which no error in the rates explains.
    pub(crate) noise: f64,
}

impl Counting {
    /// By how many tokens a count may stray. A known window has the benefit of the doubt at first.
    pub(crate) fn wander(&self, is_window_guessed: bool) -> f64 {
        let assumed = (ASSUMED_WANDER * WANDER_DECAY.powi(self.agreements)).max(3.0 * self.noise);
        self.strayed_by.max(if is_window_guessed { 0.0 } else { assumed })
    }

    pub(crate) fn note_dip(&mut self, fall: f64) {
        self.noise = self.noise.max(fall).min(MAX_WANDER / 2.0);
    }

    /// Only a count that is too high shows noise: one that is too low may be a truncation.
    pub(crate) fn note(&mut self, error: f64, is_surprise: bool) {
        self.noise *= NOISE_DECAY;
        if !is_surprise {
            self.agreements = self.agreements.saturating_add(1);
            self.strayed_by *= WANDER_DECAY;
        } else if error > 0.0 {
            self.agreements = 0;
            self.strayed_by = self.strayed_by.max(3.0 * error).min(MAX_WANDER);
        }
    }
}

impl Default for Knowledge {
    fn default() -> Self {
        Self { calibration: Arc::clone(&PRIOR), lessons: 0, habits: Habits::default() }
    }
}

/// One caller's use of one model.
#[derive(Default)]
pub(crate) struct Account {
    pub(crate) evidence: Evidence,
    pub(crate) last_budget: Option<Budget>,
    /// The evidence as other replicas know it, with its revision, and when it was last stored.
    pub(crate) shared: (u64, Evidence),
    pub(crate) stored_at: u64,
}

/// Keeps one caller from dragging a calibration away from what serves the others.
#[derive(Default)]
pub(crate) struct Witnesses {
    /// The last two callers whose samples agreed with the calibration, and when.
    agreed: [Option<(Caller, u64)>; 2],
    run: u32,
    dissenter: Option<Caller>,
}

impl Witnesses {
    /// Whether a sample may teach. A surprise may not while another caller's samples agree, unless
    /// a second caller is surprised too.
    pub(crate) fn admit(&mut self, caller: Caller, is_surprise: bool, now: u64) -> bool {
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
