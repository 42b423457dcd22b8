//! What stays the same for a request, however often it is sent.

use std::sync::Arc;

use super::{Fitter, Target};
use crate::base::hash::join;
use crate::estimate::{Calibration, Prompt};
use crate::memory::{Account, Conversation, Habits, Model, PRIOR, Shared};
use crate::model::budget::{Source, Window};
use crate::model::policy::{Mode, Policy};
use crate::model::request::Request;

/// No smaller body is ever told to compact, which spares most requests the look-up.
pub(super) const MIN_OUTGROWN: usize = 16 << 10;

pub(super) struct Context<'a> {
    pub(super) fitter: &'a Fitter,
    pub(super) request: &'a Request,
    pub(super) target: Target<'a>,
    pub(super) policy: &'a Policy,
    pub(super) now: u64,
    pub(super) model_key: u64,
    /// Stands for the caller, the upstream and the model.
    pub(super) scope: u64,
    /// Like `account`, `None` until the upstream has answered once, so a wrong name leaves nothing.
    pub(super) model: Option<Shared<Model>>,
    pub(super) account: Option<Shared<Account>>,
    /// The conversation that this request continues, and the key it is filed under.
    pub(super) earlier: Option<(u64, Conversation)>,
    /// Its shape shows that it asks for a summary of its history.
    pub(super) is_summary: bool,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        fitter: &'a Fitter,
        request: &'a Request,
        target: Target<'a>,
        policy: &'a Policy,
        now: u64,
    ) -> Self {
        let (memory, model_key) = (&fitter.memory, fitter.model_key(&target));
        let scope = request.scope(model_key);
        let earlier = request.transcript.earlier_settled_ends().find_map(|length| {
            let key = join(scope, request.transcript.identity(length));
            Some((key, memory.conversations.get(key)?))
        });
        let (model, account) = (memory.models.get(&model_key), memory.accounts.get(&scope));
        let mut context = Self {
            fitter,
            request,
            target,
            policy,
            now,
            model_key,
            scope,
            model,
            account,
            earlier,
            is_summary: false,
        };
        context.is_summary =
            request.asks_summary || context.takes_tools_away() || context.follows_call_to_compact();
        context
    }

    /// An agent that asks for a summary wants no call in reply. That voids the cached prefix too.
    fn takes_tools_away(&self) -> bool {
        let transcript = &self.request.transcript;
        self.earlier.as_ref().is_some_and(|(_, conversation)| conversation.offers_tools)
            && !self.request.offers_tools()
            && transcript.newest_user() >= Some(transcript.settled())
    }

    fn follows_call_to_compact(&self) -> bool {
        let size = self.request.body.len();
        size >= MIN_OUTGROWN
            && self.fitter.memory.outgrown.peek(&self.origin_key()).is_some_and(|it| it.is_due)
    }

    /// Stays the same for a conversation even where no request of it has been remembered.
    pub(super) fn origin_key(&self) -> u64 {
        let transcript = &self.request.transcript;
        join(self.scope, transcript.identity(transcript.len().min(transcript.lead() + 2)))
    }

    /// Not kept while the upstream thinks, or every lesson meanwhile would have to copy it.
    pub(super) fn calibration(&self) -> Arc<Calibration> {
        let read = |model: &Shared<Model>| Arc::clone(&model.lock().knowledge.calibration);
        let made_since = || self.fitter.memory.models.get(&self.model_key).as_ref().map(read);
        self.model.as_ref().map(read).or_else(made_since).unwrap_or_else(|| Arc::clone(&PRIOR))
    }

    pub(super) fn prompt<'b>(
        &'b self,
        calibration: &'b Calibration,
        habits: &Habits,
    ) -> Prompt<'b> {
        Prompt {
            request: self.request,
            calibration,
            scope: self.scope,
            served: habits.served,
            trusts_anchors: !habits.is_stuck,
            unsigns: habits.binds_reasoning,
            recounts: None,
        }
    }

    /// The window before any evidence.
    pub(super) fn base_window(&self) -> Window {
        let assumed =
            if self.target.distrusts_fallback { u32::MAX } else { self.policy.fallback_window };
        self.target.window.unwrap_or(Window::new(assumed, Source::Fallback))
    }

    pub(super) fn conversation_key(&self) -> u64 {
        let transcript = &self.request.transcript;
        join(self.scope, transcript.identity(transcript.settled()))
    }

    /// When what is learned now stops being believed.
    pub(super) fn expiry(&self) -> u64 {
        self.now.saturating_add(self.policy.evidence_ttl.as_secs().max(1))
    }

    pub(super) fn is_trimming(&self) -> bool {
        self.policy.mode == Mode::Trim
    }
}
