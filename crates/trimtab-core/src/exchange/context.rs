//! What stays the same for a request, however often it is sent.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::base::hash::join;
use crate::estimate::{Calibration, PRIOR};
use crate::history::summary;
use crate::learn::{Quirks, Trust};
use crate::plan;
use crate::store::{Account, Conversation, Edits, Memory, Model, Relation, Shared, entry};
use crate::types::budget::{Source, Window};
use crate::types::plan::Plan;
use crate::types::policy::{Mode, Policy};
use crate::types::request::Request;
use crate::types::target::Profile;
use crate::types::transcript::Role;

#[derive(Clone)]
pub(super) struct Context {
    pub(super) memory: Arc<Memory>,
    pub(super) request: Request,
    /// The size of the body in bytes, which is still known after the body is freed.
    pub(super) body_size: usize,
    pub(super) profile: Profile,
    pub(super) policy: Policy,
    pub(super) now: u64,
    pub(super) model_key: u64,
    /// Stands for the caller, the upstream and the model.
    pub(super) scope: u64,
    /// Like `account`, `None` until the upstream has answered once, so a wrong name leaves nothing.
    model: Option<Shared<Model>>,
    pub(super) account: Option<Shared<Account>>,
    /// What was known of the model when the request came.
    pub(super) quirks: Quirks,
    pub(super) trust: Trust,
    /// The conversation that this request continues, and the key it is filed under.
    pub(super) earlier: Option<(u64, Conversation)>,
    /// If its client has left out old items: the last plan, and how many. The plan has yet to be carried over.
    pub(super) slid_plan: Option<(Arc<Plan>, usize)>,
    pub(super) conversation_id: u64,
    /// The indexes of the items that are never cut.
    pub(super) pins: Arc<[usize]>,
    /// The request's shape shows that it asks for a summary of its history.
    pub(super) is_summary: bool,
}

impl Context {
    pub(super) fn new(
        memory: Arc<Memory>,
        mut request: Request,
        model_key: u64,
        profile: Profile,
        policy: Policy,
        now: u64,
    ) -> Self {
        request.load_deferred_tools(profile.shows_all_tools);
        let scope = request.scope(model_key);
        let mut earlier = request.earlier_identities().find_map(|identity| {
            let key = join(scope, identity);
            Some((key, memory.conversations.get(key)?))
        });
        let (mut parent, mut slid_plan) = (None, None);
        match earlier.is_none().then(|| memory.follow_trail(scope, &request.transcript)).flatten() {
            Some(Relation::Branch { conversation_id }) => parent = Some(conversation_id),
            Some(Relation::Slid { key, mut conversation, by, has_all_that_was_sent }) => {
                slid_plan =
                    conversation.plan.take().filter(|_| has_all_that_was_sent).map(|it| (it, by));
                earlier = Some((key, Conversation { is_sliding: true, ..conversation }));
            }
            None => {}
        }
        request.is_sliding = earlier.as_ref().is_some_and(|(_, it)| it.is_sliding);
        let begin = || {
            let number = memory.beginnings.fetch_add(1, Ordering::Relaxed);
            [request.identity(), now, number].into_iter().fold(scope, join)
        };
        let retried = || memory.undelivered.peek(&join(scope, request.identity()));
        let conversation_id =
            earlier.as_ref().map(|(_, it)| it.id).or(parent).or_else(retried).unwrap_or_else(begin);
        let model_key = memory.model_key_for(model_key, request.caller, &policy);
        let (model, account) = (memory.models.get(&model_key), memory.accounts.get(&scope));
        let known = |model: &Shared<Model>| {
            let knowledge = &model.lock().knowledge;
            (knowledge.quirks, knowledge.trust)
        };
        let (quirks, trust) = model.as_ref().map(known).unwrap_or_default();
        let mut context = Self {
            memory,
            body_size: request.body.len(),
            pins: plan::pinned(&request, &policy).into(),
            slid_plan,
            request,
            quirks,
            trust,
            profile,
            policy,
            now,
            model_key,
            scope,
            model,
            account,
            earlier,
            conversation_id,
            is_summary: false,
        };
        context.is_summary = profile.summarises
            || context.request.asks_summary
            || context.takes_tools_away()
            || summary::is_asked_for(&context.request)
            || context.follows_call_to_compact();
        context
    }

    /// The key of the conversation's previous request, unless this one only repeats it.
    pub(super) fn grown_from(&self) -> Option<u64> {
        self.earlier.as_ref().map(|&(key, _)| key).filter(|&key| key != self.conversation_key())
    }

    /// An agent that asks for a summary wants no call in reply. That voids the cached prefix too.
    fn takes_tools_away(&self) -> bool {
        let transcript = &self.request.transcript;
        self.earlier.as_ref().is_some_and(|(_, conversation)| conversation.offers_tools)
            && !self.request.offers_tools()
            && transcript.newest_user() >= Some(transcript.settled())
    }

    /// How the request that this one retries was changed. The retry may add the start of a reply.
    pub(super) fn retried(&self) -> Option<Edits> {
        let transcript = &self.request.transcript;
        let has_prefill = transcript.last().is_some_and(|it| it.role == Role::Assistant);
        let lengths = [transcript.len(), transcript.len() - usize::from(has_prefill)];
        let mut lengths = lengths.into_iter().filter(|_| self.request.is_retry);
        lengths.find_map(|length| self.memory.recent_edits.get(&self.retry_key(length)))
    }

    /// Stands for the caller and the first `length` items, on any model.
    pub(super) fn retry_key(&self, length: usize) -> u64 {
        join(self.request.caller.0, self.request.transcript.content(length))
    }

    fn follows_call_to_compact(&self) -> bool {
        self.memory
            .compaction_calls
            .peek(&self.origin_key())
            .is_some_and(|call| call.is_due && 2 * self.body_size > call.size)
    }

    /// Stays the same for a conversation even where no request of it has been remembered.
    pub(super) fn origin_key(&self) -> u64 {
        let transcript = &self.request.transcript;
        join(self.scope, transcript.identity(transcript.len().min(transcript.lead() + 2)))
    }

    /// The calibration, looked up each time. If the context held it, every lesson learned meanwhile
    /// would have to copy it.
    pub(super) fn calibration(&self) -> Arc<Calibration> {
        let read = |model: &Shared<Model>| Arc::clone(&model.lock().knowledge.calibration);
        let made_since = || self.memory.models.get(&self.model_key).as_ref().map(read);
        self.model.as_ref().map(read).or_else(made_since).unwrap_or_else(|| Arc::clone(&PRIOR))
    }

    /// The model's entry, which is made now if the upstream had never answered.
    pub(super) fn model_entry(&self) -> Shared<Model> {
        self.model.clone().unwrap_or_else(|| entry(&self.memory.models, self.model_key))
    }

    pub(super) fn account_entry(&self) -> Shared<Account> {
        self.account.clone().unwrap_or_else(|| entry(&self.memory.accounts, self.scope))
    }

    pub(super) fn reply_need(&self) -> u32 {
        self.earlier.as_ref().map_or(0, |(_, conversation)| conversation.reply_need)
    }

    pub(super) fn has_lowered_allowance(&self) -> bool {
        self.earlier.as_ref().is_some_and(|(_, conversation)| conversation.lowers_allowance)
    }

    /// The window before any evidence.
    pub(super) fn base_window(&self) -> Window {
        let assumed =
            if self.profile.distrusts_fallback { u32::MAX } else { self.policy.fallback_window };
        self.profile.window.unwrap_or(Window::new(assumed, Source::Fallback))
    }

    /// Where this request leaves its conversation filed.
    pub(super) fn conversation_key(&self) -> u64 {
        join(self.scope, self.request.identity())
    }

    /// When what is learned now stops being believed.
    pub(super) fn expiry(&self) -> u64 {
        self.now.saturating_add(self.policy.evidence_ttl.as_secs().max(1))
    }

    pub(super) fn is_trimming(&self) -> bool {
        self.policy.mode == Mode::Trim
    }
}
