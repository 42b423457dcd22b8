//! What outlives a request, so that its reply can be learned from.

use super::{Exchange, Sample};
use crate::estimate::{Anchor, Basis, Estimate, SURPRISE};
use crate::memory::{Account, Model, Shared, entry};
use crate::model::budget::Window;
use crate::model::request::Caller;
use crate::model::usage::Usage;

/// All that is needed to learn from a reply, once the request itself is gone.
pub struct Receipt {
    pub(super) model: Shared<Model>,
    pub(super) account: Shared<Account>,
    pub(super) caller: Caller,
    pub(super) basis: Basis,
    pub(super) tools_cost: f64,
    pub(super) allowance: u32,
    pub(super) reserve: u32,
    pub(super) window: Window,
    pub(super) now: u64,
    pub(super) expiry: u64,
    pub(super) searches: bool,
    pub(super) may_truncate: bool,
    pub(super) was_accepted: bool,
    pub(super) is_returning: bool,
    pub(super) anchor_key: u64,
    pub(super) blank_anchor: Anchor,
    /// A second anchor, before the messages that this client may rewrite, and what those cost.
    pub(super) settled: Option<(u64, Estimate)>,
}

impl Receipt {
    pub(super) fn new(exchange: &Exchange) -> Self {
        let Exchange { context, attempt } = exchange;
        let (memory, request, calibration) =
            (&context.fitter.memory, context.request, context.calibration());
        let prompt = context.prompt(&calibration, &attempt.beliefs.habits);
        let (transcript, plan) = (&request.transcript, attempt.sent_plan(context));
        let basis = if context.is_trimming() {
            attempt.choice.basis.clone()
        } else {
            prompt.estimate(plan, &memory.anchors)
        };
        let (settled, is_lenient) =
            (transcript.settled(), attempt.beliefs.takes_any_allowance(context));
        let may_be_rewritten = basis.anchor.is_none_or(|anchor| anchor.variance > 0.0)
            && (transcript.lead() + plan.cut()..transcript.len()).contains(&settled);
        let tail = || prompt.calibration.estimate(&prompt.after(plan, settled));
        Self {
            model: context
                .model
                .clone()
                .unwrap_or_else(|| entry(&memory.models, context.model_key)),
            account: context
                .account
                .clone()
                .unwrap_or_else(|| entry(&memory.accounts, context.scope)),
            caller: request.caller,
            basis,
            tools_cost: prompt.calibration.cost_of(&request.frame.counts),
            allowance: if is_lenient {
                attempt.allowance.min(attempt.budget.reserve)
            } else {
                attempt.allowance
            },
            reserve: attempt.budget.reserve,
            window: context.base_window(),
            now: context.now,
            expiry: context.expiry(),
            searches: request.searches,
            may_truncate: context.target.may_truncate,
            was_accepted: true,
            is_returning: exchange.is_returning(),
            anchor_key: prompt.key(plan, transcript.len()),
            blank_anchor: prompt.blank_anchor(),
            settled: may_be_rewritten.then(|| (prompt.key(plan, settled), tail())),
        }
    }

    pub(super) fn refused(self) -> Self {
        Self { was_accepted: false, ..self }
    }

    /// The count, unless it is plainly of no use.
    pub(super) fn count(&self, usage: &Usage) -> Result<u32, Sample> {
        match usage.prompt {
            None => Err(Sample::Absent),
            Some(_) if usage.is_provisional => Err(Sample::Absent),
            Some(0) => Err(Sample::Zero),
            Some(_) if usage.searched || self.searches => Err(Sample::Searched),
            Some(count) if usage.cache_traffic() > count => Err(Sample::CachedAboveTotal),
            Some(count) => Ok(self.without_double_count(count, usage).unwrap_or(count)),
        }
    }

    /// Some servers report cached tokens apart, and leave them in the rest as well.
    fn without_double_count(&self, sum: u32, usage: &Usage) -> Option<u32> {
        let (once, expected) = (sum - usage.cache_traffic(), self.basis.estimate);
        let is_plausible =
            |count: u32| (f64::from(count) - expected.mean).abs() < SURPRISE * expected.deviation();
        let is_double = usage.is_summed
            && once >= usage.cache_traffic()
            && is_plausible(once)
            && !is_plausible(sum);
        is_double.then_some(once)
    }
}
