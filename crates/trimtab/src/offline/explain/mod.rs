//! Shows what would become of a request, for `trimtab explain` and `POST /explain`.

pub(crate) mod text;

use std::num::NonZeroU32;
use std::time::SystemTime;

use bytes::Bytes;
use serde::Serialize;
use trimtab_core::{
    Breakdown, Budget, Cuts, Exchange, Fitter, Mode, Policy, Request, Source, Target, Window,
};

#[derive(Serialize)]
pub(crate) struct Explanation {
    pub(crate) upstream: String,
    pub(crate) model: String,
    pub(crate) budget: Budget,
    pub(crate) mode: Mode,
    pub(crate) original_estimate: u32,
    pub(crate) estimate: u32,
    pub(crate) lowered_allowance: Option<u32>,
    pub(crate) rejected: bool,
    #[serde(flatten)]
    pub(crate) cuts: Cuts,
    #[serde(flatten)]
    pub(crate) breakdown: Breakdown,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) budgets: Vec<Trial>,
    /// The body as it would be sent.
    #[serde(skip)]
    pub(crate) sent: Vec<Bytes>,
}

/// What one of several budgets would do.
#[derive(Serialize)]
pub(crate) struct Trial {
    pub(crate) budget: u32,
    pub(crate) estimate: u32,
    pub(crate) sent: usize,
    #[serde(flatten)]
    pub(crate) cuts: Cuts,
}

pub(crate) struct Subject<'a> {
    pub(crate) fitter: &'a Fitter,
    pub(crate) request: &'a Request,
    pub(crate) upstream: &'a str,
    pub(crate) target: Target<'a>,
    pub(crate) policy: &'a Policy,
}

impl Subject<'_> {
    pub(crate) fn explain(&self, budgets: &[NonZeroU32]) -> Explanation {
        // The request for usage is the proxy's own business, and no part of the trimmed body.
        let mut policy = self.policy.clone();
        policy.ask_usage = false;
        let exchange = self.fit(self.target, &policy);
        let breakdown = exchange.breakdown();
        Explanation {
            upstream: self.upstream.to_owned(),
            model: self.target.model.to_owned(),
            budget: *exchange.budget(),
            mode: exchange.mode(),
            original_estimate: exchange.original_estimate(),
            estimate: exchange.estimate(),
            lowered_allowance: exchange.lowered_allowance(),
            rejected: exchange.is_rejected(),
            cuts: exchange.cuts(),
            budgets: budgets
                .iter()
                .map(|&budget| self.trial(budget, breakdown.messages.len()))
                .collect(),
            breakdown,
            sent: exchange.body().pieces,
        }
    }

    fn trial(&self, budget: NonZeroU32, messages: usize) -> Trial {
        let (mut target, mut policy) = (self.target, self.policy.clone());
        target.profile.window = Some(Window::new(u32::MAX, Source::Explicit));
        (policy.max_prompt_tokens, policy.mode) = (Some(budget), Mode::Trim);
        let exchange = self.fit(target, &policy);
        let cuts = exchange.cuts();
        Trial {
            budget: budget.get(),
            estimate: exchange.estimate(),
            sent: messages - cuts.dropped as usize,
            cuts,
        }
    }

    fn fit(&self, target: Target, policy: &Policy) -> Exchange {
        self.fitter.fit(self.request, target, policy, SystemTime::now())
    }
}
