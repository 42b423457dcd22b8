//! What outlives a request, so that its reply can be learned from.

use bytes::Bytes;

use super::attempt::Attempt;
use super::context::Context;
use crate::estimate::Estimator;
use crate::learn::{self, Lesson, Sent};
use crate::overflow::{Cause, Refusal};
use crate::store::{Account, Conversation, Memory, Model, Shared};
use crate::types::budget::{self, Budget};
use crate::types::event::Event;
use crate::types::usage::Usage;

/// All that is needed to learn from a reply.
pub struct Receipt {
    pub(super) model: Shared<Model>,
    pub(super) account: Shared<Account>,
    pub(super) sent: Sent,
    is_returning: bool,
    /// Set if the reserve goes by what replies need: the key of the conversation, and the budget.
    reserving: Option<(u64, Budget)>,
    /// Shows whether an error late in the reply only quotes the request.
    body: Option<Bytes>,
}

impl Receipt {
    pub(super) fn new(context: &Context, attempt: &Attempt) -> Self {
        let allowance = context.request.allowance();
        Self {
            model: context.model_entry(),
            account: context.account_entry(),
            sent: attempt.beliefs.with_estimator(context, |it| sent(context, attempt, &it)),
            is_returning: attempt.is_returning(context),
            reserving: (allowance.is_none() || budget::is_constant(allowance))
                .then(|| (context.conversation_key(), attempt.budget)),
            body: Some(context.request.body.clone()),
        }
    }

    /// Frees the request's body. A limit that a late error states is then not believed.
    #[doc(hidden)]
    pub fn release_body(&mut self) {
        self.body = None;
    }

    pub(crate) fn learn(&self, memory: &Memory, usage: &Usage) -> Lesson {
        let (mut model, mut account) = (self.model.lock(), self.account.lock());
        let (lesson, anchors) =
            learn::from_usage(&self.sent, usage, &mut model.knowledge, &mut account.evidence);
        anchors
            .into_iter()
            .for_each(|(key, anchor)| memory.anchors.insert(key, anchor, self.is_returning));
        self.reserve_for(memory, usage);
        lesson
    }

    fn reserve_for(&self, memory: &Memory, usage: &Usage) {
        if let Some((key, budget)) = self.reserving
            && let Some(reply) = usage.completion
            && let prompt = usage.prompt.unwrap_or(0)
            && let Some(reply_need) = budget.need_after(prompt, reply, self.sent.allowance)
            && let Some(conversation) = memory.conversations.get(key)
        {
            memory.conversations.insert(
                key,
                Conversation { reply_need, ..conversation },
                self.is_returning,
            );
        }
    }

    pub(crate) fn learn_error(&self, refusal: &Refusal) -> Option<Event> {
        let Cause::Overflow(overflow) = &refusal.0 else { return None };
        learn::from_late_refusal(
            &self.sent,
            overflow,
            self.body.as_deref(),
            &mut self.account.lock().evidence,
        )
    }
}

fn sent(context: &Context, attempt: &Attempt, estimator: &Estimator) -> Sent {
    let (request, plan) = (&context.request, attempt.sent_plan(context));
    let (transcript, settled) = (&request.transcript, request.transcript.settled());
    let basis =
        if context.is_trimming() { attempt.chosen.basis.clone() } else { estimator.estimate(plan) };
    let may_be_rewritten = basis.anchor.is_none_or(|anchor| anchor.variance > 0.0)
        && (transcript.index(plan.cut())..transcript.len()).contains(&settled);
    let tail = || estimator.calibration.estimate(&estimator.after(plan, settled));
    let is_lenient = attempt.beliefs.takes_any_allowance(context);
    Sent {
        caller: request.caller,
        basis,
        tools_cost: estimator.calibration.cost_of(&request.frame.counts)
            - estimator.saved_by(plan.folding()),
        allowance: attempt.allowance.min(if is_lenient {
            attempt.budget.reserve
        } else {
            u32::MAX
        }),
        reserve: attempt.budget.reserve,
        window: context.base_window(),
        now: context.now,
        expiry: context.expiry(),
        searches: request.searches,
        may_truncate: context.profile.may_truncate,
        was_accepted: true,
        anchor_key: estimator.key(plan, transcript.len()),
        blank_anchor: estimator.blank_anchor(),
        settled: may_be_rewritten.then(|| (estimator.key(plan, settled), tail())),
    }
}
