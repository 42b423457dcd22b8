//! One request as it is fitted: its budget, its plan and the body to send.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::choose::{Choice, Chooser, UNCUT};
use super::model::{Account, Habits, Model, PRIOR};
use super::{Ceiling, Conversation, Fitter, Target, entry};
use crate::estimate::{Calibration, Estimate, Prompt};
use crate::hash::join;
use crate::overflow::Evidence;
use crate::plan::Plan;
use crate::{Budget, Cuts, Mode, Oversize, Policy, Request, Source, Window, splice};

/// A fitted request. Send its [`body`](Self::body), then report [`refused`](Self::refused) or
/// [`delivered`](Self::delivered). Dropping it leaves no trace of the request.
pub struct Exchange<'a> {
    pub(super) fitter: &'a Fitter,
    pub(super) request: &'a Request,
    pub(super) target: Target<'a>,
    pub(super) policy: &'a Policy,
    pub(super) now: u64,
    pub(super) model_key: u64,
    pub(super) scope: u64,
    /// Like `account`, `None` until the upstream has answered once, so a wrong name leaves nothing.
    pub(super) model: Option<Arc<Mutex<Model>>>,
    pub(super) account: Option<Arc<Mutex<Account>>>,
    pub(super) habits: Habits,
    pub(super) evidence: Evidence,
    /// The conversation that this request continues, and the key it is filed under.
    pub(super) earlier: Option<(u64, Conversation)>,
    pub(super) ceiling: Option<Ceiling>,
    /// A refused size and the window tried below it. Only a delivery makes them evidence.
    pub(super) trial: Option<(u32, u32)>,
    pub(super) resends: u32,
    pub(super) budget: Budget,
    pub(super) choice: Choice,
}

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

impl<'a> Exchange<'a> {
    pub(super) fn new(
        fitter: &'a Fitter,
        request: &'a Request,
        target: Target<'a>,
        policy: &'a Policy,
        now: u64,
    ) -> Self {
        let model_key = fitter.model_key(&target);
        let scope = join(model_key, request.caller.0);
        let earlier = request.transcript.earlier_settled_ends().find_map(|length| {
            let key = join(scope, request.transcript.identity(length));
            Some((key, fitter.conversations.get(key)?))
        });
        let base = base_window(&target, policy);
        let (model, account) = (fitter.models.get(&model_key), fitter.accounts.get(&scope));
        let mut evidence = account.as_ref().map(|it| it.lock().evidence).unwrap_or_default();
        evidence.refresh(base, now);
        let mut exchange = Self {
            fitter,
            request,
            target,
            policy,
            now,
            model_key,
            scope,
            habits: model.as_ref().map(|it| it.lock().knowledge.habits).unwrap_or_default(),
            model,
            account,
            evidence,
            ceiling: earlier.as_ref().and_then(|(_, it)| it.ceiling).filter(|it| now < it.expires),
            earlier,
            trial: None,
            resends: 0,
            budget: Budget::new(base, None, policy),
            choice: Choice {
                plan: Arc::clone(&UNCUT),
                is_new: false,
                basis: Default::default(),
                original: Estimate::default(),
            },
        };
        exchange.refit();
        exchange
    }

    /// The budget that the request runs on.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// The best guess at the prompt as it is sent, without margin.
    pub fn estimate(&self) -> u32 {
        self.sent().tokens()
    }

    /// The best guess at the prompt as it came.
    pub fn original_estimate(&self) -> u32 {
        self.choice.original.tokens()
    }

    /// How many messages are cut, or would be in [`Mode::Observe`].
    pub fn cuts(&self) -> Cuts {
        self.choice.plan.messages
    }

    /// How many tokens those cuts save.
    pub fn tokens_cut(&self) -> Cuts {
        self.choice.plan.tokens
    }

    /// Whether those cuts are made.
    pub fn mode(&self) -> Mode {
        self.policy.mode
    }

    /// How often the request has been resent.
    pub fn resends(&self) -> u32 {
        self.resends
    }

    /// Stays the same from one request of a conversation to the next.
    pub fn conversation(&self) -> u64 {
        let transcript = &self.request.transcript;
        let fresh = || join(self.scope, transcript.identity(transcript.len()));
        self.earlier.as_ref().map_or_else(fresh, |(_, conversation)| conversation.id)
    }

    /// Whether the request is too large even when cut, under [`Oversize::Reject`].
    pub fn is_rejected(&self) -> bool {
        self.policy.oversize == Some(Oversize::Reject)
            && self.is_trimming()
            && self.estimate() > self.budget.effective_budget
    }

    /// The output allowance that is sent in place of one that the window cannot hold.
    pub fn lowered_allowance(&self) -> Option<u32> {
        let is_known = self.budget.source != Source::Fallback;
        let asked = self.request.allowance().filter(|_| is_known && self.is_trimming())?;
        let window = self.budget.window;
        let left = (f64::from(window) - self.sent().upper(self.policy.margin)) as u32;
        (self.request.format.wire().min_allowance()..asked).contains(&left).then_some(left)
    }

    /// Splices the body to send.
    pub fn body(&self) -> Outgoing {
        let request = self.request;
        let mut patches = splice::cuts(request, self.sent_plan());
        if let Some(tokens) = self.lowered_allowance() {
            patches.extend(splice::allowance(request, tokens));
        }
        let ask = self.usage_request();
        let asks_usage = ask.is_some();
        patches.extend(ask);
        let is_edited = !patches.is_empty();
        Outgoing { pieces: splice::apply(&request.body, patches), is_edited, asks_usage }
    }

    pub(super) fn refit(&mut self) {
        self.budget = Budget::new(self.window(), self.request.allowance(), self.policy);
        let last = self.earlier.as_ref().and_then(|(_, it)| it.plan.as_ref());
        let start = Some(&self.choice.plan).filter(|plan| plan.is_cut()).or(last);
        let was_new = self.choice.is_new;
        self.choice = self.chooser(&self.calibration()).choose(start);
        self.choice.is_new |= was_new && self.choice.plan.is_cut();
    }

    pub(super) fn chooser<'b>(&'b self, calibration: &'b Calibration) -> Chooser<'b> {
        let may_truncate = self.target.may_truncate
            || self.habits.may_truncate
            || self.evidence.has_seen_truncation();
        Chooser {
            fitter: self.fitter,
            prompt: self.prompt(calibration),
            policy: self.policy,
            budget: self.budget.effective_budget,
            may_clip_user: self.policy.oversize.map_or(may_truncate, |it| it == Oversize::Clip),
            unsigns: self.habits.binds_reasoning,
        }
    }

    pub(super) fn prompt<'b>(&'b self, calibration: &'b Calibration) -> Prompt<'b> {
        Prompt { request: self.request, calibration, scope: self.scope, served: self.habits.served }
    }

    /// Not kept while the upstream thinks, or every lesson meanwhile would have to copy it.
    pub(super) fn calibration(&self) -> Arc<Calibration> {
        let learned = self.model.as_ref().map(|it| Arc::clone(&it.lock().knowledge.calibration));
        learned.unwrap_or_else(|| Arc::clone(&PRIOR))
    }

    pub(super) fn base_window(&self) -> Window {
        base_window(&self.target, self.policy)
    }

    pub(super) fn window(&self) -> Window {
        let window = self.evidence.window(self.base_window());
        let bounds =
            self.trial.map(|(_, guess)| guess).into_iter().chain(self.ceiling.map(|it| it.tokens));
        match bounds.min() {
            Some(tokens) if tokens < window.tokens => {
                Window { tokens, source: Source::OverflowError, ..window }
            }
            _ => window,
        }
    }

    pub(super) fn update_evidence(&mut self, update: impl FnOnce(&mut Evidence, u64)) {
        let account = entry(&self.fitter.accounts, self.scope);
        let evidence = &mut account.lock().evidence;
        evidence.refresh(self.base_window(), self.now);
        update(evidence, self.expiry());
        self.evidence = *evidence;
    }

    pub(super) fn expiry(&self) -> u64 {
        self.now.saturating_add(self.policy.evidence_ttl.as_secs().max(1))
    }

    pub(super) fn usage_request(&self) -> Option<splice::Patch> {
        let is_needless = self.target.reports_usage || self.habits.has_timings;
        let is_refused = self.now < self.habits.refuses_usage_until;
        let asks = self.request.is_stream() && self.policy.ask_usage && !is_needless && !is_refused;
        asks.then(|| self.request.format.wire().ask_for_usage(self.request)).flatten()
    }

    pub(super) fn sent(&self) -> Estimate {
        if self.is_trimming() { self.choice.basis.estimate } else { self.choice.original }
    }

    pub(super) fn sent_plan(&self) -> &Plan {
        if self.is_trimming() { &self.choice.plan } else { &UNCUT }
    }

    pub(super) fn sent_allowance(&self) -> u32 {
        self.lowered_allowance().or(self.request.allowance()).unwrap_or(0)
    }

    pub(super) fn is_trimming(&self) -> bool {
        self.policy.mode == Mode::Trim
    }
}

fn base_window(target: &Target, policy: &Policy) -> Window {
    target.window.unwrap_or(Window::new(policy.fallback_window, Source::Fallback))
}
