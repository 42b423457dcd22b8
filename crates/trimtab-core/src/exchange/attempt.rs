//! One way to send a request. A resend is a new attempt, made on other beliefs.

use std::sync::Arc;

use super::context::Context;
use crate::base::patch::Patch;
use crate::edit::allowance;
use crate::estimate::{Estimate, Estimator};
use crate::learn::{Evidence, Quirks};
use crate::plan::{self, Candidate, Planner, Risk, UserText};
use crate::store::Ceiling;
use crate::types::budget::{Budget, Source, Window};
use crate::types::plan::{Plan, UNCUT};
use crate::types::policy::Oversize;
use crate::types::transcript::Role;

pub(super) const MAX_RESENDS: u32 = 3;
/// A margin that takes less than this share of the room for the reply is not worth risking a refusal.
const SLIGHT_LOSS: f64 = 0.05;
/// An estimate that rests on the upstream's counts has a deviation below this share of it.
const MEASURED: f64 = 0.05;

/// What an attempt takes to be true of the upstream.
#[derive(Clone, Copy)]
pub(super) struct Beliefs {
    pub(super) quirks: Quirks,
    pub(super) evidence: Evidence,
    /// A lower window for this conversation alone.
    pub(super) ceiling: Option<Ceiling>,
    /// A refused size and the window tried below it. Only a delivery makes them evidence.
    pub(super) trial: Option<(u32, u32)>,
    /// A limit on the body's bytes that is being tried. Only a delivery makes it evidence.
    pub(super) size_trial: Option<usize>,
    /// How many attachments the conversation's requests may have, and a number that is only being tried.
    pub(super) max_media: Option<u32>,
    pub(super) media_trial: Option<u32>,
    /// The upstream has refused this request as too long, and dropping history may not be enough.
    pub(super) has_overflowed: bool,
    pub(super) resends: u32,
}

#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) beliefs: Beliefs,
    pub(super) budget: Budget,
    pub(super) chosen: Candidate,
    /// The size of what is sent, which is the whole request if cuts are only observed.
    pub(super) sent: Estimate,
    pub(super) lowered_allowance: Option<u32>,
    /// The output allowance that is sent; 0 for none.
    pub(super) allowance: u32,
}

impl Beliefs {
    pub(super) fn remembered(context: &Context) -> Self {
        let mut evidence =
            context.account.as_ref().map(|it| it.lock().evidence).unwrap_or_default();
        evidence.refresh(context.base_window(), context.now);
        let ceiling = context.earlier.as_ref().and_then(|(_, it)| it.ceiling);
        Self {
            quirks: context.quirks,
            evidence,
            ceiling: ceiling.filter(|it| context.now < it.expires),
            trial: None,
            size_trial: None,
            max_media: context.earlier.as_ref().and_then(|(_, it)| it.max_media),
            media_trial: None,
            has_overflowed: false,
            resends: 0,
        }
    }

    pub(super) fn window(&self, context: &Context) -> Window {
        let window = self.evidence.window(context.base_window());
        let trial = self.trial.map(|(_, guess)| guess);
        match trial.into_iter().chain(self.ceiling.map(|it| it.tokens)).min() {
            Some(tokens) if tokens < window.tokens => {
                Window { tokens, source: Source::OverflowError, ..window }
            }
            _ if window.tokens == u32::MAX && window.source == Source::Fallback => {
                Window::new(self.stretched_fallback(context), Source::Fallback)
            }
            _ => window,
        }
    }

    /// The fallback window, doubled until the whole request fits it.
    fn stretched_fallback(&self, context: &Context) -> u32 {
        let policy = &context.policy;
        let size =
            self.with_estimator(context, |it| it.estimate(&UNCUT).estimate.upper(policy.margin));
        let holds = |&tokens: &u32| {
            let window = Window::new(tokens, Source::Fallback);
            let budget = Budget::new(window, context.request.allowance(), policy);
            budget.capped || size <= f64::from(budget.effective_budget)
        };
        let first = policy.fallback_window.max(1);
        std::iter::successors(Some(first), |tokens| tokens.checked_mul(2))
            .find(holds)
            .unwrap_or(u32::MAX)
    }

    pub(super) fn takes_any_allowance(&self, context: &Context) -> bool {
        context.profile.takes_any_allowance && !self.quirks.checks_allowance
    }

    fn may_truncate(&self, context: &Context) -> bool {
        context.profile.may_truncate
            || self.quirks.may_truncate
            || self.evidence.has_seen_truncation()
    }

    /// The patch that makes a server refuse what it would truncate. An old one ignores that.
    fn ask_for_refusal(&self, context: &Context) -> Option<Patch> {
        let asks = self.may_truncate(context) && !self.evidence.has_seen_truncation();
        asks.then(|| context.request.format.wire().ask_for_refusal(&context.request)).flatten()
    }

    /// Too bold a guess costs one refusal, if the upstream does refuse.
    fn risk(&self, context: &Context, budget: &Budget) -> Risk {
        let may_truncate = self.may_truncate(context);
        let refuses = !may_truncate || self.ask_for_refusal(context).is_some();
        if !refuses || budget.capped || self.resends > 0 || self.ceiling.is_some() {
            Risk::None
        } else if may_truncate || self.evidence.has_findings() {
            Risk::Guesses
        } else {
            Risk::Margin
        }
    }

    pub(super) fn budget(&self, context: &Context) -> Budget {
        let need = context.reply_need();
        let budget =
            |allowance| Budget::for_replies(self.window(context), allowance, need, &context.policy);
        let asked = budget(context.request.allowance());
        let usual = (self.takes_any_allowance(context) && need == 0).then(|| budget(None));
        usual.filter(|usual| usual.reserve < asked.reserve).unwrap_or(asked)
    }

    pub(super) fn with_estimator<T>(
        &self,
        context: &Context,
        work: impl FnOnce(Estimator) -> T,
    ) -> T {
        work(Estimator {
            request: &context.request,
            calibration: &context.calibration(),
            scope: context.scope,
            served: self.quirks.served,
            anchors: &|key| context.memory.anchors.get(key),
            trusts_anchors: context.trust.has_usable_counts(),
            strips_reasoning: self.quirks.binds_reasoning,
            recounts: None,
        })
    }

    pub(super) fn with_planner<T>(
        &self,
        context: &Context,
        budget: &Budget,
        work: impl FnOnce(&Planner) -> T,
    ) -> T {
        // A client that resends its history would fail on every later turn too, and so would one that
        // needs a summary to go on. For any other request, an error is the honest answer.
        let transcript = &context.request.transcript;
        let would_be_stuck = || {
            context.is_summary
                || transcript.range(0..transcript.len()).any(|it| it.role == Role::Assistant)
        };
        let may_truncate = self.may_truncate(context);
        let user_text = match context.policy.oversize {
            Some(Oversize::Clip) => UserText::Clip,
            None if may_truncate && !budget.capped && self.resends <= 1 => {
                // After a refusal there is no doubt left that the window cannot hold it.
                UserText::ClipBeyond(if self.resends == 0 { budget.window } else { 0 })
            }
            None if may_truncate || self.has_overflowed && would_be_stuck() => UserText::Clip,
            _ => UserText::Forward,
        };
        self.with_estimator(context, |estimator| {
            work(&Planner {
                estimator,
                policy: &context.policy,
                pins: &context.pins,
                budget: budget.effective_budget,
                stored_plans: &|key| context.memory.plans.get(&key),
                derived_budget: budget.derived_budget,
                user_text,
                max_size: self.size_trial.or(self.evidence.max_size()),
                max_media: self.media_trial.or(self.max_media),
                risk: self.risk(context, budget),
                is_erratic: context.trust.is_erratic(),
                is_summary: context.is_summary,
            })
        })
    }
}

impl Attempt {
    /// Starts from the plan of the attempt `before`, or else from the conversation's last.
    pub(super) fn new(context: &Context, beliefs: Beliefs, before: Option<&Candidate>) -> Self {
        let budget = beliefs.budget(context);
        if let Some(first) = context.retried().filter(|_| beliefs.resends == 0) {
            let chosen =
                beliefs.with_planner(context, &budget, |planner| planner.under(&first.plan));
            let attempt = Self::of(context, beliefs, budget, chosen);
            let allowance = first.lowered_allowance.or(context.request.allowance()).unwrap_or(0);
            return Self { lowered_allowance: first.lowered_allowance, allowance, ..attempt };
        }
        let last = context.earlier.as_ref().and_then(|(_, it)| it.plan.as_ref());
        let start = before.map(|it| &it.plan).filter(|plan| plan.is_cut()).or(last);
        let mut chosen =
            beliefs.with_planner(context, &budget, |planner| plan::plan(planner, start));
        chosen.is_new |= before.is_some_and(|it| it.is_new) && chosen.plan.is_cut();
        Self::of(context, beliefs, budget, chosen)
    }

    pub(super) fn of(
        context: &Context,
        beliefs: Beliefs,
        budget: Budget,
        chosen: Candidate,
    ) -> Self {
        let (request, is_trimming) = (&context.request, context.is_trimming());
        let sent = if is_trimming { chosen.basis.estimate } else { chosen.original };
        let asked = request.allowance().unwrap_or(0);
        let left = left_for_reply(context, &beliefs, &budget, sent);
        let may_lower = is_trimming
            && budget.source != Source::Fallback
            && !beliefs.takes_any_allowance(context);
        let lowered_allowance = Some(left)
            .filter(|left| may_lower && (allowance::least(request)..asked).contains(left));
        let allowance = lowered_allowance.unwrap_or(asked);
        Self { beliefs, budget, chosen, sent, lowered_allowance, allowance }
    }

    pub(super) fn sent_plan(&self, context: &Context) -> &Arc<Plan> {
        if context.is_trimming() { &self.chosen.plan } else { &UNCUT }
    }

    /// Whether the request was sent in the hope that it fits, although its margin does not.
    pub(super) fn is_risked(&self, context: &Context) -> bool {
        let may_fit = self.sent.at_least()..self.sent.upper(context.policy.margin);
        !self.chosen.plan.is_cut() && may_fit.contains(&self.budget.effective_budget.into())
            || self.refusal_request(context).is_some()
    }

    /// For a prompt that might be too large, the patch that has the server say so and not truncate it.
    pub(super) fn refusal_request(&self, context: &Context) -> Option<Patch> {
        let might_overflow = self.sent.upper(context.policy.margin) > self.budget.window.into();
        let asks = might_overflow && context.is_trimming() && self.beliefs.resends < MAX_RESENDS;
        asks.then(|| self.beliefs.ask_for_refusal(context)).flatten()
    }

    pub(super) fn has_moved(&self, context: &Context) -> bool {
        let Candidate { plan, is_new, .. } = &self.chosen;
        let last = context.earlier.as_ref().map(|(_, it)| it.plan.as_ref().map(|plan| plan.digest));
        plan.is_cut() && last.map_or(*is_new, |last| last != Some(plan.digest))
    }

    /// The conversation's requests in a row, up to this one, whose fresh results were clipped.
    pub(super) fn clipped_steps(&self, context: &Context) -> u8 {
        let before = context.earlier.as_ref().map_or(0, |(_, it)| it.clipped_steps);
        let clips = self.chosen.plan.clips_unread(&context.request.transcript);
        if clips { before.saturating_add(1) } else { 0 }
    }

    /// Whether this is more than a one-shot request. Those that share worked examples look like
    /// one conversation whose last message keeps changing, so only growth counts.
    pub(super) fn is_returning(&self, context: &Context) -> bool {
        context.grown_from().is_some() || self.chosen.plan.is_cut()
    }

    pub(super) fn usage_request(&self, context: &Context) -> Option<Patch> {
        let (request, quirks) = (&context.request, &self.beliefs.quirks);
        let is_needless = context.profile.reports_usage || quirks.has_timings;
        let is_refused = context.now < quirks.refuses_usage_until;
        let asks = request.is_stream() && context.policy.ask_usage && !is_needless && !is_refused;
        asks.then(|| request.format.wire().ask_for_usage(request)).flatten()
    }
}

/// The tokens that the window has left beside a prompt.
///
/// A reply is not shortened on a guess. Where the prompt's size is one, the first attempts leave out
/// the margin. A server that checks the allowance may refuse those, and most then state the size.
fn left_for_reply(context: &Context, beliefs: &Beliefs, budget: &Budget, prompt: Estimate) -> u32 {
    let beside = |prompt: f64| (f64::from(budget.window) - prompt) as u32;
    // A request that is sent without its margin keeps its reserve.
    let is_within = prompt.at_least() <= f64::from(budget.derived_budget);
    let safe =
        beside(prompt.upper(context.policy.margin)).max(if is_within { budget.reserve } else { 0 });
    let hoped = match beliefs.resends {
        _ if prompt.deviation() < MEASURED * prompt.mean || beliefs.ceiling.is_some() => {
            return safe;
        }
        0 => beside(prompt.at_least()),
        1 if prompt.is_rough() => beside((prompt.at_least() * prompt.mean).sqrt()),
        _ => return safe,
    };
    let wanted = hoped.min(context.request.allowance().unwrap_or(0));
    if f64::from(safe) < (1.0 - SLIGHT_LOSS) * f64::from(wanted) { hoped } else { safe }
}
