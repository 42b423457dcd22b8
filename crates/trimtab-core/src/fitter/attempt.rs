//! One way to send a request. A resend is a new attempt, made on other beliefs.

use std::sync::Arc;

use super::choose::{Choice, Chooser, UNCUT};
use super::context::Context;
use crate::base::patch::Patch;
use crate::edit::allowance;
use crate::estimate::{Calibration, Estimate};
use crate::memory::{Ceiling, Habits};
use crate::model::budget::{Budget, Source, Window};
use crate::model::plan::Plan;
use crate::model::policy::Oversize;
use crate::overflow::Evidence;

/// What an attempt takes to be true of the upstream.
#[derive(Clone, Copy)]
pub(super) struct Beliefs {
    pub(super) habits: Habits,
    pub(super) evidence: Evidence,
    pub(super) ceiling: Option<Ceiling>,
    /// A refused size and the window tried below it. Only a delivery makes them evidence.
    pub(super) trial: Option<(u32, u32)>,
    pub(super) resends: u32,
}

#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) beliefs: Beliefs,
    pub(super) budget: Budget,
    pub(super) choice: Choice,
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
            habits: context.model.as_ref().map(|it| it.lock().knowledge.habits).unwrap_or_default(),
            evidence,
            ceiling: ceiling.filter(|it| context.now < it.expires),
            trial: None,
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
        let (calibration, policy) = (context.calibration(), context.policy);
        let prompt = context.prompt(&calibration, &self.habits);
        let size =
            prompt.estimate(&UNCUT, &context.fitter.memory.anchors).estimate.upper(policy.margin);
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
        context.target.takes_any_allowance && !self.habits.checks_allowance
    }

    fn budget(&self, context: &Context) -> Budget {
        let budget = |allowance| Budget::new(self.window(context), allowance, context.policy);
        let asked = budget(context.request.allowance());
        let usual = self.takes_any_allowance(context).then(|| budget(None));
        usual.filter(|usual| usual.reserve < asked.reserve).unwrap_or(asked)
    }

    pub(super) fn chooser<'a>(
        &self,
        context: &'a Context,
        calibration: &'a Calibration,
        budget: &Budget,
    ) -> Chooser<'a> {
        let may_truncate = context.target.may_truncate
            || self.habits.may_truncate
            || self.evidence.has_seen_truncation();
        // Too bold a guess costs one refusal, if the upstream does refuse and never has yet.
        let may_risk = !may_truncate
            && !budget.capped
            && self.resends == 0
            && self.ceiling.is_none()
            && !self.evidence.has_findings();
        Chooser {
            may_risk,
            is_summary: context.is_summary,
            is_erratic: self.habits.erratic_for > 0,
            memory: &context.fitter.memory,
            prompt: context.prompt(calibration, &self.habits),
            policy: context.policy,
            budget: budget.effective_budget,
            may_clip_user: context.policy.oversize.map_or(may_truncate, |it| it == Oversize::Clip),
        }
    }
}

impl Attempt {
    /// Starts from the plan of the attempt `before`, or else from the conversation's last.
    pub(super) fn new(context: &Context, beliefs: Beliefs, before: Option<&Choice>) -> Self {
        let budget = beliefs.budget(context);
        let last = context.earlier.as_ref().and_then(|(_, it)| it.plan.as_ref());
        let start = before.map(|it| &it.plan).filter(|plan| plan.is_cut()).or(last);
        let mut choice = beliefs.chooser(context, &context.calibration(), &budget).choose(start);
        choice.is_new |= before.is_some_and(|it| it.is_new) && choice.plan.is_cut();
        Self::of(context, beliefs, budget, choice)
    }

    pub(super) fn of(context: &Context, beliefs: Beliefs, budget: Budget, choice: Choice) -> Self {
        let (request, is_trimming) = (context.request, context.is_trimming());
        let sent = if is_trimming { choice.basis.estimate } else { choice.original };
        let left = (f64::from(budget.window) - sent.upper(context.policy.margin)) as u32;
        let asked = request.allowance().unwrap_or(0);
        let may_lower = is_trimming
            && budget.source != Source::Fallback
            && !beliefs.takes_any_allowance(context);
        let lowered_allowance = Some(left)
            .filter(|left| may_lower && (allowance::least(request)..asked).contains(left));
        let allowance = lowered_allowance.unwrap_or(asked);
        Self { beliefs, budget, choice, sent, lowered_allowance, allowance }
    }

    pub(super) fn sent_plan(&self, context: &Context) -> &Arc<Plan> {
        if context.is_trimming() { &self.choice.plan } else { &UNCUT }
    }

    pub(super) fn usage_request(&self, context: &Context) -> Option<Patch> {
        let (request, habits) = (context.request, &self.beliefs.habits);
        let is_needless = context.target.reports_usage || habits.has_timings;
        let is_refused = context.now < habits.refuses_usage_until;
        let asks = request.is_stream() && context.policy.ask_usage && !is_needless && !is_refused;
        asks.then(|| request.format.wire().ask_for_usage(request)).flatten()
    }
}
