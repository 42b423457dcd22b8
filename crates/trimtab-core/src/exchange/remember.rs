//! Remembers a request that the upstream accepted, and finds the events that it causes.

use std::sync::Arc;

use super::attempt::Attempt;
use super::compaction;
use super::context::Context;
use super::receipt::Receipt;
use crate::base::hash::join;
use crate::plan::Candidate;
use crate::store::{Announcement, Conversation, Edits, Footprint};
use crate::types::event::Event;

/// What came of a request that the upstream accepted.
#[non_exhaustive]
pub struct Delivery {
    /// At most one about the budget and one about the cut.
    pub events: Vec<Event>,
    /// The budget changed, but too many like changes have been announced lately.
    pub has_unannounced_change: bool,
    /// Hand this to [`Fitter::learn`](crate::Fitter::learn) with the reply's usage.
    pub receipt: Receipt,
}

pub(super) fn delivery(context: &Context, attempt: &Attempt) -> Delivery {
    let (receipt, beliefs) = (Receipt::new(context, attempt), &attempt.beliefs);
    // The request went through, so the guesses about any earlier refusal were right.
    if let Some((refused, guess)) = beliefs.trial {
        let evidence = &mut receipt.account.lock().evidence;
        evidence.refresh(context.base_window(), context.now);
        evidence.note_bounds(refused, guess, context.expiry());
    }
    if let Some(bytes) = beliefs.size_trial {
        let evidence = &mut receipt.account.lock().evidence;
        evidence.refresh(context.base_window(), context.now);
        evidence.note_max_size(bytes, context.expiry());
    }
    receipt.model.lock().knowledge.quirks.confirm(context.quirks, beliefs.quirks);

    // One conversation's ceiling is no change for the caller's others.
    let is_usual = beliefs.ceiling.is_none();
    let callers =
        is_usual.then(|| receipt.account.lock().last_budget.replace(attempt.budget)).flatten();
    let conversations = context.earlier.as_ref().map(|(_, it)| it.budget);
    let (budget, allowance) = (attempt.budget, attempt.lowered_allowance);
    let starts_lowering = allowance.is_some() && !context.has_lowered_allowance();
    let news = receipt.model.lock().announcer.weigh(
        budget,
        conversations,
        callers,
        starts_lowering,
        context.now,
    );
    let mut events = Vec::new();
    if let Announcement::Event { previous_budget } = news {
        events.push(Event::Budget { budget, previous_budget, allowance });
    }
    events.extend(attempt.has_moved(context).then(|| trim_event(context, attempt)));
    remember(context, attempt);
    compaction::settle(context);
    Delivery { events, has_unannounced_change: news == Announcement::CountOnly, receipt }
}

pub(super) fn undelivered(context: &Context) {
    if context.earlier.is_none() {
        context.memory.undelivered.insert(context.conversation_key(), context.conversation_id);
    }
}

pub(super) fn footprint(context: &Context, attempt: &Attempt) -> Footprint {
    let (transcript, conversation) = (&context.request.transcript, context.conversation_key());
    let ends = [transcript.len(), transcript.settled()];
    let plan = attempt.sent_plan(context);
    Footprint {
        model: context.model_key,
        scope: context.scope,
        conversation,
        earlier: context.grown_from(),
        anchors: attempt.beliefs.with_estimator(context, |it| ends.map(|end| it.key(plan, end))),
        has_new_plan: attempt.chosen.is_new,
        resumable: attempt.is_returning(context).then_some(context.conversation_id),
    }
}

fn trim_event(context: &Context, attempt: &Attempt) -> Event {
    let Candidate { plan, basis, original, .. } = &attempt.chosen;
    Event::Trim {
        mode: context.policy.mode,
        effective_budget: attempt.budget.effective_budget,
        estimate_before: original.tokens(),
        estimate_after: basis.estimate.tokens(),
        dropped: plan.messages.dropped,
        cleared: plan.messages.cleared,
        clipped: plan.messages.clipped,
        folded: plan.messages.folded,
        folded_tokens: plan.tokens.folded,
        dropped_tokens: plan.tokens.dropped,
        cleared_tokens: plan.tokens.cleared,
        clipped_tokens: plan.tokens.clipped,
        notes: attempt.sent_plan(context).notes_tokens(),
        recalled: attempt.sent_plan(context).recalled_tokens(),
        allowance: attempt.lowered_allowance,
    }
}

fn remember(context: &Context, attempt: &Attempt) {
    let (memory, plan) = (&context.memory, &attempt.chosen.plan);
    if attempt.chosen.is_new && !context.is_summary {
        memory.plans.insert(join(context.scope, plan.identity()), Arc::clone(plan));
    }
    if context.request.format.wire().has_exact_retries() {
        let edits = Edits {
            plan: Arc::clone(attempt.sent_plan(context)),
            lowered_allowance: attempt.lowered_allowance,
        };
        memory.recent_edits.insert(context.retry_key(context.request.transcript.len()), edits);
    }
    // The entry moves along with its conversation, so another that opens alike does not find it.
    let key = context.conversation_key();
    memory.undelivered.remove(&key);
    let grown_from = context.grown_from();
    if let Some(earlier) = grown_from {
        memory.conversations.remove(earlier);
    }
    let conversation = Conversation {
        id: context.conversation_id,
        budget: attempt.budget,
        // If the client goes on without its summary, so does the cut from before.
        plan: match &context.earlier {
            _ if !context.is_summary => plan.is_cut().then(|| Arc::clone(plan)),
            earlier => earlier.as_ref().and_then(|(_, it)| it.plan.clone()),
        },
        offers_tools: context.request.offers_tools(),
        clipped_steps: attempt.clipped_steps(context),
        ceiling: attempt.beliefs.ceiling,
        reply_need: context.reply_need(),
        lowers_allowance: attempt.lowered_allowance.is_some() || context.has_lowered_allowance(),
        max_media: attempt.beliefs.max_media,
        is_sliding: context.request.is_sliding,
    };
    let has_grown = grown_from.is_some();
    memory.leave_trail(context.scope, &context.request.transcript, (key, &conversation), has_grown);
    memory.conversations.insert(key, conversation, attempt.is_returning(context));
}
