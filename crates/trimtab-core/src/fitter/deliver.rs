//! Remembers a request that the upstream accepted, and says what is news about it.

use std::sync::Arc;

use super::announce::News;
use super::choose::Choice;
use super::{Conversation, Exchange, Receipt};
use crate::Event;
use crate::hash::join;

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

impl Exchange<'_> {
    /// Records that the upstream accepted the body.
    pub fn delivered(mut self) -> Delivery {
        let receipt = Receipt::new(&self);
        if let Some((refused, guess)) = self.trial.take() {
            self.update_evidence(|evidence, expires| evidence.note_bounds(refused, guess, expires));
        }
        // One conversation's ceiling is no change for the caller's others.
        let is_usual = self.ceiling.is_none();
        let callers =
            is_usual.then(|| receipt.account.lock().last_budget.replace(self.budget)).flatten();
        let conversations = self.earlier.as_ref().map(|(_, it)| it.budget);
        let news = {
            let mut model = receipt.model.lock();
            // A resend that went through shows that the guess about its refusal was right.
            if self.resends > 0 {
                model.knowledge.habits.refuses_usage_until = self.habits.refuses_usage_until;
                model.knowledge.habits.binds_reasoning |= self.habits.binds_reasoning;
            }
            model.announcer.weigh(self.budget, conversations, callers, self.now)
        };
        let mut events = Vec::new();
        if let News::Announce { previous_budget } = news {
            events.push(Event::Budget { budget: self.budget, previous_budget });
        }
        events.extend(self.trim_event());
        self.remember();
        Delivery { events, has_unannounced_change: news == News::CountOnly, receipt }
    }

    fn trim_event(&self) -> Option<Event> {
        let Choice { plan, is_new, basis, original } = &self.choice;
        let last = self.earlier.as_ref().map(|(_, it)| it.plan.as_ref().map(|plan| plan.digest));
        let has_moved = last.map_or(*is_new, |last| last != Some(plan.digest));
        (plan.is_cut() && has_moved).then(|| Event::Trim {
            mode: self.policy.mode,
            effective_budget: self.budget.effective_budget,
            estimate_before: original.tokens(),
            estimate_after: basis.estimate.tokens(),
            dropped: plan.messages.dropped,
            cleared: plan.messages.cleared,
            clipped: plan.messages.clipped,
            dropped_tokens: plan.tokens.dropped,
            cleared_tokens: plan.tokens.cleared,
            clipped_tokens: plan.tokens.clipped,
        })
    }

    fn remember(&self) {
        let (fitter, plan) = (self.fitter, &self.choice.plan);
        if self.choice.is_new {
            fitter.plans.insert(join(self.scope, plan.identity()), Arc::clone(plan));
        }
        // The entry moves along with its conversation, so another that opens alike does not find it.
        let key = self.conversation_key();
        if let Some((earlier, _)) = self.earlier.as_ref().filter(|(earlier, _)| *earlier != key) {
            fitter.conversations.remove(*earlier);
        }
        let conversation = Conversation {
            id: self.conversation(),
            budget: self.budget,
            plan: plan.is_cut().then(|| Arc::clone(plan)),
            ceiling: self.ceiling,
        };
        fitter.conversations.insert(key, conversation, self.is_returning());
    }

    pub(super) fn conversation_key(&self) -> u64 {
        let transcript = &self.request.transcript;
        join(self.scope, transcript.identity(transcript.settled()))
    }

    /// Whether this is more than a one-shot request. Those that share worked examples look like
    /// one conversation whose last message keeps changing, so only growth counts.
    pub(super) fn is_returning(&self) -> bool {
        let has_grown = |(key, _): &(u64, _)| *key != self.conversation_key();
        self.earlier.as_ref().is_some_and(has_grown) || self.choice.plan.is_cut()
    }
}
