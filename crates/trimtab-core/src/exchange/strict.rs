//! Decides what is refused under [`Oversize::Reject`].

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
