//! Decides what is refused: under [`Oversize::Reject`], and where pins cannot be kept.

use std::num::NonZeroU32;

use super::Exchange;
use crate::types::plan::Fate;
use crate::types::policy::Oversize;
use crate::types::transcript::Message;
use crate::wire::Uncounted;

/// Every request has some text that is not counted, such as its model's name and its options.
const USUAL_UNCOUNTED: f64 = 256.0;

impl Exchange {
    /// Whether the request is to be refused under [`Oversize::Reject`]: it is too large even when cut,
    /// or it has a cap and holds something whose cost cannot be told.
    pub fn is_rejected(&self) -> bool {
        self.is_strict() && (self.is_too_large() || self.uncappable().is_some())
    }

    /// If the request is too large with its pinned messages, their tokens. It is then to be refused,
    /// since sending it would break either a pin or the budget.
    pub fn excess_pins(&self) -> Option<u32> {
        let Self { context, attempt } = self;
        // A window is not given up on a guess, since the upstream will tell. Nobody else guards a cap.
        let is_guess = attempt.sent.is_rough() && !attempt.budget.capped;
        let size = if is_guess { attempt.sent.at_least() } else { attempt.sent.mean };
        let is_over = size > f64::from(attempt.budget.effective_budget);
        (is_over && context.is_trimming() && !context.pins.is_empty()).then(|| {
            attempt.beliefs.with_estimator(context, |estimator| {
                context.pins.iter().map(|&at| estimator.item_cost(at, Fate::Kept)).sum::<f64>()
                    as u32
            })
        })
    }

    /// The strict cap that the request cannot be held to, and a stable name for the reason.
    #[doc(hidden)]
    pub fn uncappable(&self) -> Option<(NonZeroU32, &'static str)> {
        let cap = self.context.policy.max_prompt_tokens.filter(|_| self.is_strict())?;
        let (request, plan) = (&self.context.request, &self.attempt.chosen.plan);
        let fates = plan.all_fates(&request.transcript);
        let is_sent =
            |it: &&Message| it.items.clone().any(|at| fates[at as usize] != Fate::Dropped);
        let Uncounted { tokens, attachment } =
            Uncounted::of(request, request.transcript.messages().iter().filter(is_sent)).ok()?;
        let may_pass_cap =
            tokens > USUAL_UNCOUNTED && self.attempt.sent.mean + tokens > f64::from(cap.get());
        attachment.or(may_pass_cap.then_some("uncounted_text")).map(|reason| (cap, reason))
    }

    fn is_strict(&self) -> bool {
        self.context.policy.oversize == Some(Oversize::Reject) && self.context.is_trimming()
    }

    fn is_too_large(&self) -> bool {
        let budget = f64::from(self.attempt.budget.effective_budget);
        // A refused request brings no count. So if what the server added to earlier prompts ruled
        // out most requests, nothing could ever show that it has stopped.
        let overhead = self.context.calibration().overhead(&self.attempt.chosen.basis.rest);
        let excused = if overhead > budget / 2.0 { overhead } else { 0.0 };
        f64::from(self.estimate()) - excused > budget
    }
}
