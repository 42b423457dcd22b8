//! One request as it is fitted: its budget, its plan and the body to send.

use bytes::Bytes;

use super::{Attempt, Context};
use crate::base::hash::join;
use crate::base::patch;
use crate::edit;
use crate::model::budget::Budget;
use crate::model::plan::Cuts;
use crate::model::policy::{Mode, Oversize};

/// A fitted request. Send its [`body`](Self::body), then report [`refused`](Self::refused) or
/// [`delivered`](Self::delivered). Dropping it leaves no trace of the request.
pub struct Exchange<'a> {
    pub(super) context: Context<'a>,
    pub(super) attempt: Attempt,
}

/// The work of fitting, apart from what it borrows. See [`Fitter::resume`](crate::Fitter::resume).
pub struct Prepared(pub(super) Attempt);

/// A body to send.
#[derive(Clone)]
#[non_exhaustive]
pub struct Outgoing {
    /// In order. Long ones are slices of the body that was received.
    pub pieces: Vec<Bytes>,
    /// Whether it differs from that body.
    pub is_edited: bool,
    /// Whether it asks a stream for usage that the client does not expect.
    pub asks_usage: bool,
}

impl Exchange<'_> {
    /// The budget that the request runs on.
    pub fn budget(&self) -> &Budget {
        &self.attempt.budget
    }

    /// The best guess at the prompt as it is sent, without margin.
    pub fn estimate(&self) -> u32 {
        self.attempt.sent.tokens()
    }

    /// The best guess at the prompt as it came.
    pub fn original_estimate(&self) -> u32 {
        self.attempt.choice.original.tokens()
    }

    /// How many messages are cut, or would be in [`Mode::Observe`].
    pub fn cuts(&self) -> Cuts {
        self.attempt.choice.plan.messages
    }

    /// How many tokens those cuts save.
    pub fn tokens_cut(&self) -> Cuts {
        self.attempt.choice.plan.tokens
    }

    /// The tokens of notes in the prompt as it is sent.
    pub fn notes_tokens(&self) -> u32 {
        self.attempt.sent_plan(&self.context).notes().map(|notes| notes.tokens).sum()
    }

    /// The tokens of recalled passages in it, for this message and earlier ones.
    pub fn recalled_tokens(&self) -> u32 {
        self.attempt.sent_plan(&self.context).recalls().map(|recall| recall.tokens).sum()
    }

    /// The work done so far, to take it up again elsewhere.
    pub fn to_prepared(&self) -> Prepared {
        Prepared(self.attempt.clone())
    }

    /// Whether cuts are made.
    pub fn mode(&self) -> Mode {
        self.context.policy.mode
    }

    /// How often the request has been resent.
    pub fn resends(&self) -> u32 {
        self.attempt.beliefs.resends
    }

    /// Stays the same from one request of a conversation to the next.
    pub fn conversation(&self) -> u64 {
        let transcript = &self.context.request.transcript;
        let fresh = || join(self.context.scope, transcript.identity(transcript.len()));
        self.context.earlier.as_ref().map_or_else(fresh, |(_, conversation)| conversation.id)
    }

    /// Whether the request is too large even when cut, under [`Oversize::Reject`].
    pub fn is_rejected(&self) -> bool {
        self.context.policy.oversize == Some(Oversize::Reject)
            && self.context.is_trimming()
            && self.estimate() > self.attempt.budget.effective_budget
    }

    /// The output allowance that is sent in place of one that the window cannot hold.
    pub fn lowered_allowance(&self) -> Option<u32> {
        self.attempt.lowered_allowance
    }

    /// Splices the body to send.
    pub fn body(&self) -> Outgoing {
        let (request, attempt) = (self.context.request, &self.attempt);
        let mut patches = edit::patches(request, attempt.sent_plan(&self.context));
        if let Some(tokens) = attempt.lowered_allowance {
            patches.extend(edit::allowance::lower(request, tokens, attempt.budget.reserve));
        }
        let ask = attempt.usage_request(&self.context);
        let asks_usage = ask.is_some();
        patches.extend(ask);
        let is_edited = !patches.is_empty();
        Outgoing { pieces: patch::apply(&request.body, patches), is_edited, asks_usage }
    }
}
