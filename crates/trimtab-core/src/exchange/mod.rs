//! One request's way through planning, sending and learning.
//!
//! An exchange is a [`Context`], which never changes, and an [`Attempt`], which a resend replaces.

mod attempt;
mod compaction;
mod context;
mod receipt;
mod recover;
mod remember;
mod strict;

use std::sync::Arc;

use bytes::Bytes;

pub use receipt::Receipt;
pub use recover::Recovery;
pub use remember::Delivery;

use self::attempt::{Attempt, Beliefs};
use self::context::Context;
use crate::base::patch;
use crate::edit;
use crate::overflow::Refusal;
use crate::plan;
use crate::report::stretches::{self, Stretch};
use crate::report::{Breakdown, ConversationView, Fitted, Overlap, warnings};
use crate::store::{Footprint, Memory};
use crate::types::budget::Budget;
use crate::types::plan::Cuts;
use crate::types::policy::{Mode, Policy};
use crate::types::request::Request;
use crate::types::target::Profile;
use crate::types::warning::Warning;

/// A fitted request. Send its [`body`](Self::body), then report [`refused`](Self::refused) or
/// [`delivered`](Self::delivered). Dropping it leaves no trace of the request.
#[derive(Clone)]
pub struct Exchange {
    context: Context,
    attempt: Attempt,
}

/// A body to send.
#[derive(Clone)]
#[non_exhaustive]
pub struct Outgoing {
    /// The body's pieces, in order. Long ones are slices of the body that was received.
    pub pieces: Vec<Bytes>,
    /// Whether it differs from that body.
    pub is_edited: bool,
    /// Whether it asks a stream for usage that the client does not expect.
    pub asks_usage: bool,
}

impl Exchange {
    pub(crate) fn new(
        memory: Arc<Memory>,
        request: Request,
        model_key: u64,
        profile: Profile,
        policy: Policy,
        now: u64,
    ) -> Self {
        let mut context = Context::new(memory, request, model_key, profile, policy, now);
        let beliefs = Beliefs::remembered(&context);
        if let Some((old, by)) = context.slid_plan.take() {
            let plan = beliefs
                .with_planner(&context, &beliefs.budget(&context), |it| plan::slid(it, &old, by));
            context.earlier.iter_mut().for_each(|(_, it)| it.plan = plan.clone());
        }
        Self { attempt: Attempt::new(&context, beliefs, None), context }
    }

    /// Splices the body to send.
    pub fn body(&self) -> Outgoing {
        let (request, attempt) = (&self.context.request, &self.attempt);
        let mut patches = edit::patches(request, attempt.sent_plan(&self.context));
        if let Some(tokens) = attempt.lowered_allowance {
            patches.extend(edit::allowance::lower(request, tokens));
        }
        patches.extend(attempt.refusal_request(&self.context));
        let ask = attempt.usage_request(&self.context);
        let asks_usage = ask.is_some();
        patches.extend(ask);
        let is_edited = !patches.is_empty();
        Outgoing { pieces: patch::apply(&request.body, patches), is_edited, asks_usage }
    }

    /// Records that the upstream refused the body, and fits the request again if that can help.
    pub fn refused(&mut self, refusal: &Refusal) -> Recovery {
        let (next, recovery) = recover::after(&self.context, &self.attempt, refusal);
        if let Some(next) = next {
            self.attempt = next;
        }
        recovery
    }

    /// Records that the upstream accepted the body.
    pub fn delivered(&self) -> Delivery {
        remember::delivery(&self.context, &self.attempt)
    }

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
        self.attempt.chosen.original.tokens()
    }

    /// How many messages are cut, or would be in [`Mode::Observe`].
    pub fn cuts(&self) -> Cuts {
        self.attempt.chosen.plan.messages
    }

    /// How often the request has been resent.
    pub fn resends(&self) -> u32 {
        self.attempt.beliefs.resends
    }

    fn report<T>(&self, make: impl FnOnce(&Fitted) -> T) -> T {
        let Self { context, attempt } = self;
        attempt.beliefs.with_estimator(context, |estimator| {
            make(&Fitted {
                estimator,
                policy: &context.policy,
                budget: &attempt.budget,
                chosen: &attempt.chosen,
                sent_plan: attempt.sent_plan(context),
                sent: attempt.sent,
                body_size: context.body_size,
            })
        })
    }
}

/// What only the proxy needs.
#[doc(hidden)]
impl Exchange {
    /// The request as it came.
    pub fn request(&self) -> &Request {
        &self.context.request
    }

    /// Frees the request's body. After this the exchange can only be reported on.
    pub fn release_body(&mut self) {
        self.context.request.body = Bytes::new();
    }

    /// Whether this is no refusal at all, but a reply that filled the window after using its reserve.
    pub fn is_reply(&self, refusal: &Refusal) -> bool {
        recover::is_reply(&self.attempt, refusal)
    }

    /// Whether cuts are made.
    pub fn mode(&self) -> Mode {
        self.context.policy.mode
    }

    /// Stays the same from one request of a conversation to the next.
    pub fn conversation(&self) -> u64 {
        self.context.conversation_id
    }

    /// How many tokens the cuts save.
    pub fn tokens_cut(&self) -> Cuts {
        self.attempt.chosen.plan.tokens
    }

    /// The tokens of notes in the prompt as it is sent.
    pub fn notes_tokens(&self) -> u32 {
        self.attempt.sent_plan(&self.context).notes_tokens()
    }

    /// The tokens of recalled passages in it, for this message and earlier ones.
    pub fn recalled_tokens(&self) -> u32 {
        self.attempt.sent_plan(&self.context).recalled_tokens()
    }

    /// The output allowance that is sent in place of one that the window cannot hold.
    pub fn lowered_allowance(&self) -> Option<u32> {
        self.attempt.lowered_allowance
    }

    /// Whether the request is cut, and in another place than its conversation's last.
    pub fn has_moved(&self) -> bool {
        self.attempt.has_moved(&self.context)
    }

    /// Whether to refuse the request as an overflow, so that its client compacts the history before
    /// that passes `max_body_size` bytes.
    pub fn calls_for_compaction(&self, max_body_size: usize) -> bool {
        !self.cuts().is_empty() && compaction::call(&self.context, max_body_size)
    }

    /// Records that the request was not delivered, so that a retry counts as the same conversation.
    pub fn undelivered(&self) {
        remember::undelivered(&self.context);
    }

    /// The entries that other replicas need once the request is delivered.
    pub fn footprint(&self) -> Footprint {
        remember::footprint(&self.context, &self.attempt)
    }

    /// Prices every message. Unlike fitting, this takes time in proportion to the whole request.
    pub fn breakdown(&self) -> Breakdown {
        self.report(Breakdown::of)
    }

    /// The messages that are cut.
    pub fn stretches(&self) -> Vec<Stretch> {
        stretches::of(&self.context.request.transcript, &self.attempt.chosen.plan)
    }

    /// Moves `view` on to this request, and returns what it shares with the last.
    pub fn update_view(&self, view: &mut ConversationView) -> Overlap {
        self.report(|fitted| view.update(fitted))
    }

    /// What this request suffers that its operator could prevent. Say each once.
    pub fn warnings(&self) -> Vec<Warning> {
        self.report(|fitted| warnings::of(fitted, self.attempt.clipped_steps(&self.context)))
    }
}
