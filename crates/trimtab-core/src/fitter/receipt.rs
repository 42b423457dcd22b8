//! What outlives a request, so that its reply can be learned from.

use std::sync::Arc;

use parking_lot::Mutex;

use super::model::{Account, Model};
use super::{Exchange, Sample, entry};
use crate::estimate::{Anchor, Basis, Estimate};
use crate::{Caller, Usage, Window};

/// All that is needed to learn from a reply, once the request itself is gone.
pub struct Receipt {
    pub(super) model: Arc<Mutex<Model>>,
    pub(super) account: Arc<Mutex<Account>>,
    pub(super) caller: Caller,
    pub(super) basis: Basis,
    pub(super) tools_cost: f64,
    pub(super) allowance: u32,
    pub(super) window: Window,
    pub(super) now: u64,
    pub(super) expiry: u64,
    pub(super) searches: bool,
    pub(super) was_accepted: bool,
    pub(super) is_returning: bool,
    pub(super) anchor_key: u64,
    pub(super) blank_anchor: Anchor,
    /// A second anchor, before the messages that this client may rewrite, and what those cost.
    pub(super) settled: Option<(u64, Estimate)>,
}

impl Receipt {
    pub(super) fn new(exchange: &Exchange) -> Self {
        let calibration = exchange.calibration();
        let (fitter, prompt) = (exchange.fitter, exchange.prompt(&calibration));
        let transcript = &exchange.request.transcript;
        let plan = exchange.sent_plan();
        let basis = if exchange.is_trimming() {
            exchange.choice.basis.clone()
        } else {
            prompt.estimate(plan, &fitter.anchors)
        };
        let settled = transcript.settled();
        let may_be_rewritten = basis.anchor.is_none_or(|anchor| anchor.variance > 0.0)
            && (transcript.lead() + plan.cut()..transcript.len()).contains(&settled);
        let tail = || prompt.calibration.estimate(&prompt.after(plan, settled));
        Self {
            model: exchange
                .model
                .clone()
                .unwrap_or_else(|| entry(&fitter.models, exchange.model_key)),
            account: exchange
                .account
                .clone()
                .unwrap_or_else(|| entry(&fitter.accounts, exchange.scope)),
            caller: exchange.request.caller,
            basis,
            tools_cost: prompt.calibration.cost_of(&exchange.request.frame.counts),
            allowance: exchange.sent_allowance(),
            window: exchange.base_window(),
            now: exchange.now,
            expiry: exchange.expiry(),
            searches: exchange.request.searches,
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
            Some(0) => Err(Sample::Zero),
            Some(_) if usage.searched || self.searches => Err(Sample::Searched),
            Some(count) if usage.cache_traffic() > count => Err(Sample::CachedAboveTotal),
            Some(count) => Ok(count),
        }
    }
}
