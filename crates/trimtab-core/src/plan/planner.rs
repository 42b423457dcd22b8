//! What every stage of planning knows, and how a plan is priced.

use std::sync::Arc;

use super::depth;
use crate::base::rates::Vector;
use crate::base::text::Feature;
use crate::edit;
use crate::estimate::{Basis, Estimate, Estimator, PRIOR};
use crate::excerpt::{MIN_TOKENS, recall};
use crate::types::folding::Folding;
use crate::types::plan::{Fate, Plan, UNCUT};
use crate::types::policy::{Mode, Oversize, Policy};

/// A plan is tentative if its estimate's deviation is above this share of it.
const TENTATIVE: f64 = 0.12;
/// The furthest that a measurement may pull the costs of single messages.
const MAX_CORRECTION: f64 = 4.0;
/// A cap leaves no room to speak of below this share of it. The history then gets this many tokens.
const NO_ROOM: f64 = 0.05;
const WORKING_ROOM: f64 = 12_000.0;

#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub(crate) estimator: Estimator<'a>,
    pub(crate) policy: &'a Policy,
    /// The indexes of the items that are never cut.
    pub(crate) pins: &'a [usize],
    pub(crate) budget: u32,
    /// Looks up a plan that was made for another branch of the conversation.
    pub(crate) stored_plans: &'a dyn Fn(u64) -> Option<Arc<Plan>>,
    /// The budget that there would be without a cap.
    pub(crate) derived_budget: u32,
    pub(crate) user_text: UserText,
    /// The largest body that the upstream is believed to take, in bytes.
    pub(crate) max_size: Option<usize>,
    /// The most attachments that it is believed to take.
    pub(crate) max_media: Option<u32>,
    pub(crate) risk: Risk,
    /// The upstream has lately reported counts that were false.
    pub(crate) is_erratic: bool,
    /// The request asks for a summary, so it is given all that fits.
    pub(crate) is_summary: bool,
}

/// What happens to the user's newest message if it does not fit by itself.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UserText {
    Forward,
    Clip,
    /// It may take the reply's reserve too, and is clipped only if it is surely more than this.
    ClipBeyond(u32),
}

/// Which requests are tried whole although they might not fit, since a resend could recover from a refusal.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Risk {
    None,
    /// Those whose size is only a guess.
    Guesses,
    /// Those too that fit without their margin.
    Margin,
}

/// A plan with its estimates.
#[derive(Clone, Default)]
pub(crate) struct Candidate {
    pub(crate) plan: Arc<Plan>,
    /// The plan was made for this request.
    pub(crate) is_new: bool,
    /// For the request as the plan leaves it.
    pub(crate) basis: Basis,
    /// For the request as it came.
    pub(crate) original: Estimate,
}

impl Planner<'_> {
    /// Whether the estimate and its margin are within the budget.
    pub(super) fn fits(&self, estimate: Estimate) -> bool {
        estimate.upper(self.policy.margin) <= f64::from(self.budget)
    }

    /// Whether an uncut request may be sent.
    pub(super) fn fits_as_it_is(&self, uncut: &Candidate) -> bool {
        let size = uncut.original;
        let may_risk = self.risk == Risk::Margin || self.risk == Risk::Guesses && size.is_rough();
        self.fits(size) || may_risk && size.at_least() <= f64::from(self.budget)
    }

    /// An uncut request's size if the counts that are in doubt turn out to be false. One unusually
    /// high count must not start the trimming.
    pub(super) fn without_doubts(&self, uncut: &Candidate) -> Estimate {
        let in_doubt = uncut.basis.anchor.map_or(0.0, |anchor| anchor.unexplained.in_doubt());
        let mut mean = uncut.original.mean - in_doubt;
        if self.is_erratic {
            mean = mean.min(PRIOR.cost(&self.estimator.whole(&UNCUT)));
        }
        Estimate { mean, ..uncut.original }
    }

    pub(super) fn applies(&self, plan: &Plan) -> bool {
        let request = self.estimator.request;
        let is_for_these_tools =
            |it: &Folding| self.policy.fold_tools && request.tools_hash() == it.list;
        let is_kept = |&at: &usize| plan.fate(request.transcript.lead(), at) == Fate::Kept;
        plan.folding().is_none_or(is_for_these_tools)
            && self.pins.iter().all(is_kept)
            && plan.applies_to(&request.transcript, self.user_text != UserText::Forward)
    }

    /// The budget less tools and the system prompt.
    pub(super) fn room(&self, plan: &Plan) -> f64 {
        f64::from(self.budget) - self.estimator.fixed_cost(plan.folding())
    }

    /// This planner, or one with room to work in if the system prompt and tools leave none under a
    /// cap. Cutting all history would not meet that cap either.
    pub(super) fn with_working_room(
        &self,
        known: impl FnOnce() -> Candidate,
        folding: impl FnOnce(&Plan) -> Option<Arc<Folding>>,
    ) -> Self {
        let fills_cap = |fixed: f64| fixed > (1.0 - NO_ROOM) * f64::from(self.budget);
        let gives_way = self.is_capped() && self.policy.oversize != Some(Oversize::Reject);
        if !gives_way || !fills_cap(self.estimator.fixed_cost(None)) {
            return *self;
        }
        // Rates that other text has taught can overprice them, which this conversation's counts show.
        let known = known();
        let correction = self.correction(&known, &self.estimator.whole(&known.plan)).min(1.0);
        let fixed = correction * self.estimator.fixed_cost(folding(&known.plan).as_deref());
        let lifted = ((fixed + WORKING_ROOM) as u32).min(self.derived_budget);
        Self { budget: if fills_cap(fixed) { lifted } else { self.budget }, ..*self }
    }

    /// Whether the budget is a cap, which says that tokens cost money.
    pub(super) fn is_capped(&self) -> bool {
        self.budget < self.derived_budget
    }

    /// The share of this much room that a cut leaves.
    pub(super) fn share_kept(&self, room: f64) -> f64 {
        self.policy.trim_to.unwrap_or_else(|| depth::share_kept(room, self.is_capped()))
    }

    /// The tokens that one recall may take, if there are to be any.
    pub(super) fn most_recalled(&self, plan: &Plan) -> Option<f64> {
        let is_wanted = self.policy.mode == Mode::Trim && !self.is_summary;
        let most = if self.is_capped() { recall::MAX_TOKENS_UNDER_CAP } else { recall::MAX_TOKENS };
        Some((self.policy.recall * self.room(plan)).min(most))
            .filter(|&tokens| is_wanted && tokens >= MIN_TOKENS)
    }

    /// Prices a plan that was made earlier.
    pub(crate) fn under(&self, plan: &Arc<Plan>) -> Candidate {
        let plan = &plan.for_branch(&self.estimator.request.transcript);
        let (calibration, counts) = (self.estimator.calibration, plan.removed.clone().into());
        let recalled = plan.recalled_tokens();
        let mut removed =
            Estimate { mean: calibration.cost(&counts) - f64::from(recalled), variance: 0.0 };
        let (basis, original);
        if self.policy.mode == Mode::Observe {
            // It is the uncut request that gets sent, and so measured.
            let mut uncut = self.estimator.estimate(&UNCUT);
            original = uncut.estimate;
            uncut.estimate.mean -= removed.mean;
            basis = uncut;
        } else {
            basis = self.estimator.estimate(plan);
            // The variance matters only if the whole request might fit.
            if plan.is_cut() && self.fits(basis.estimate + removed) {
                removed.variance = calibration.estimate(&counts).variance;
            }
            original = basis.estimate + removed;
        }
        Candidate { plan: Arc::clone(plan), is_new: false, basis, original }
    }

    /// Whatever an anchor knows beyond the rates is spread over all messages.
    pub(super) fn correction(&self, from: &Candidate, before: &Vector) -> f64 {
        let modelled = self.estimator.calibration.cost(before).max(1.0);
        (from.basis.estimate.mean / modelled).clamp(1.0 / MAX_CORRECTION, MAX_CORRECTION)
    }

    /// The same cuts and notes, with no recalls, and no signed reasoning if the upstream binds that.
    pub(super) fn without_recalls(&self, candidate: &Candidate) -> Candidate {
        let media_from = self.estimator.request.transcript.index(candidate.plan.media_from());
        self.with_media_from(candidate, media_from)
    }

    /// Like [`Self::without_recalls`], and without the attachments before this index.
    pub(super) fn with_media_from(&self, candidate: &Candidate, media_from: usize) -> Candidate {
        let (transcript, old) = (&self.estimator.request.transcript, &candidate.plan);
        let fates = old.all_fates(transcript);
        let mut plan = Plan::new(
            transcript,
            &fates,
            self.estimator.strips_reasoning,
            media_from,
            old.shared_folding(),
        );
        plan.set_additions(old.notes().cloned());
        (plan.tokens, plan.revision) = (old.tokens, old.next_revision());
        plan.owes_instructions = old.owes_instructions;
        self.finish(candidate, &self.estimator.whole(old), plan)
    }

    /// Prices a new plan that cuts further than `from`. `before` holds the counts of all that `from` sends.
    pub(super) fn finish(&self, from: &Candidate, before: &Vector, mut plan: Plan) -> Candidate {
        let (estimator, calibration) = (&self.estimator, self.estimator.calibration);
        let (transcript, correction) =
            (&estimator.request.transcript, self.correction(from, before));
        (plan.budget, plan.digest) = (self.budget, edit::digest(estimator.request, &plan));
        plan.has_nothing_to_recall =
            self.most_recalled(&plan).is_some() && !recall::is_possible(estimator.request, &plan);
        let kept = estimator.whole(&plan);
        let mut removed = estimator.whole(&UNCUT);
        removed.add_scaled(&kept, -1.0);
        removed[Feature::Opaque] *= calibration.rate(Feature::Opaque);
        plan.removed = removed.into();

        // A plan that had to be made is unlikely to have an anchor, unless this request is a retry.
        let basis = estimator.anchored(&plan, transcript.len());
        let basis = basis.unwrap_or_else(|| {
            // Either the sum of what stays or the difference from what was; whichever is surer.
            let mut change = before.clone();
            change.add_scaled(&kept, -1.0);
            let by_difference = from.basis.estimate + calibration.estimate(&change);
            let mut basis = estimator.unanchored(kept);
            basis.estimate.mean *= correction;
            basis.estimate.variance = basis.estimate.variance.min(by_difference.variance);
            basis
        });
        plan.is_tentative = basis.estimate.deviation() > TENTATIVE * basis.estimate.mean;
        Candidate { plan: Arc::new(plan), is_new: true, basis, original: from.original }
    }
}
