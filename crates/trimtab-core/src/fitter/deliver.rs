//! Remembers a request that the upstream accepted, and says what is news about it.

use std::sync::Arc;

use super::choose::Choice;
use super::{Exchange, Receipt};
use crate::base::hash::join;
use crate::memory::{Conversation, News};
use crate::model::event::Event;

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
    pub fn delivered(self) -> Delivery {
        let receipt = Receipt::new(&self);
        if let Some((refused, guess)) = self.attempt.beliefs.trial {
            let evidence = &mut receipt.account.lock().evidence;
            evidence.refresh(receipt.window, receipt.now);
            evidence.note_bounds(refused, guess, receipt.expiry);
        }
        // One conversation's ceiling is no change for the caller's others.
        let is_usual = self.attempt.beliefs.ceiling.is_none();
        let callers = is_usual
            .then(|| receipt.account.lock().last_budget.replace(self.attempt.budget))
            .flatten();
        let conversations = self.context.earlier.as_ref().map(|(_, it)| it.budget);
        let news = {
            let mut model = receipt.model.lock();
            // A resend that went through shows that the guess about its refusal was right.
            if self.attempt.beliefs.resends > 0 {
                let (known, tried) = (&mut model.knowledge.habits, self.attempt.beliefs.habits);
                known.refuses_usage_until = tried.refuses_usage_until;
                known.binds_reasoning = tried.binds_reasoning;
                known.checks_allowance |= tried.checks_allowance;
            }
            model.announcer.weigh(self.attempt.budget, conversations, callers, self.context.now)
        };
        let mut events = Vec::new();
        if let News::Announce { previous_budget } = news {
            events.push(Event::Budget { budget: self.attempt.budget, previous_budget });
        }
        events.extend(self.trim_event());
        self.remember();
        self.note_summary();
        Delivery { events, has_unannounced_change: news == News::CountOnly, receipt }
    }

    /// Whether the request is cut, and in another place than its conversation's last.
    pub fn has_moved(&self) -> bool {
        let Choice { plan, is_new, .. } = &self.attempt.choice;
        let last =
            self.context.earlier.as_ref().map(|(_, it)| it.plan.as_ref().map(|plan| plan.digest));
        plan.is_cut() && last.map_or(*is_new, |last| last != Some(plan.digest))
    }

    fn trim_event(&self) -> Option<Event> {
        let Choice { plan, basis, original, .. } = &self.attempt.choice;
        self.has_moved().then(|| Event::Trim {
            mode: self.context.policy.mode,
            effective_budget: self.attempt.budget.effective_budget,
            estimate_before: original.tokens(),
            estimate_after: basis.estimate.tokens(),
            dropped: plan.messages.dropped,
            cleared: plan.messages.cleared,
            clipped: plan.messages.clipped,
            dropped_tokens: plan.tokens.dropped,
            cleared_tokens: plan.tokens.cleared,
            clipped_tokens: plan.tokens.clipped,
            notes: self.notes_tokens(),
            recalled: self.recalled_tokens(),
        })
    }

    fn remember(&self) {
        let (memory, plan) = (&self.context.fitter.memory, &self.attempt.choice.plan);
        if self.attempt.choice.is_new && !self.context.is_summary {
            memory.plans.insert(join(self.context.scope, plan.identity()), Arc::clone(plan));
        }
        // The entry moves along with its conversation, so another that opens alike does not find it.
        let key = self.context.conversation_key();
        if let Some((earlier, _)) =
            self.context.earlier.as_ref().filter(|(earlier, _)| *earlier != key)
        {
            memory.conversations.remove(*earlier);
        }
        let conversation = Conversation {
            id: self.conversation(),
            budget: self.attempt.budget,
            // If the client goes on without its summary, so does the cut from before.
            plan: match &self.context.earlier {
                _ if !self.context.is_summary => plan.is_cut().then(|| Arc::clone(plan)),
                earlier => earlier.as_ref().and_then(|(_, it)| it.plan.clone()),
            },
            offers_tools: self.context.request.offers_tools(),
            clipped_steps: self.clipped_steps(),
            ceiling: self.attempt.beliefs.ceiling,
        };
        memory.conversations.insert(key, conversation, self.is_returning());
    }

    /// Whether this is more than a one-shot request. Those that share worked examples look like
    /// one conversation whose last message keeps changing, so only growth counts.
    pub(super) fn is_returning(&self) -> bool {
        let has_grown = |(key, _): &(u64, _)| *key != self.context.conversation_key();
        self.context.earlier.as_ref().is_some_and(has_grown) || self.attempt.choice.plan.is_cut()
    }
}
