//! An item, as reducing sees it: no text and no format, only shape, cost and priority.

use crate::types::plan::Fate;
use crate::types::transcript::Role;

/// What outlasts what. The lowest is reduced first, and within one the oldest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// An exchange that is one of many near-copies, as polls are, and not the newest.
    Repeat,
    #[default]
    History,
    /// The dialogue and the newest steps, which a lean cut leaves in place.
    Recent,
    /// History that holds something which is not understood.
    Unknown,
    /// The rules, environment and files that the conversation was set up with.
    Opening,
    /// What the user decided through a tool, loaded skills, and the agent's plan.
    Decision,
    /// What the user has asked for last.
    Task,
    /// Instructions and settings that hold until they are changed.
    InForce,
    /// The request means nothing without it. It is never dropped.
    Needed,
    /// It is never changed.
    Pinned,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) role: Role,
    pub(super) standing: Standing,
    /// The first entry of its step.
    pub(super) step: usize,
    /// For a result, the entry that holds its call. That may be many steps back.
    pub(super) call: Option<usize>,
    pub(super) priority: Priority,
    /// It is a result that a marker may stand for.
    pub(super) may_clear: bool,
    pub(super) fate: Fate,
    /// Under its present fate.
    pub(super) cost: f64,
}

/// How an entry stands among its neighbours.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Standing {
    /// The user typed it, so the replies up to their next message answer it.
    pub(super) opens_turn: bool,
    /// It is in the same message as the entry before it.
    pub(super) shares_message: bool,
    /// It is a system message that may stand only between a user's turn and a reply.
    pub(super) is_before_reply: bool,
}
