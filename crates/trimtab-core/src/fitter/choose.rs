//! Chooses a request's plan: none, the conversation's last, or that one cut further.

use std::sync::{Arc, LazyLock};

use crate::base::hash::join;
use crate::estimate::{Basis, Estimate, Prompt};
use crate::memory::{Memory, PRIOR};
use crate::model::plan::Plan;
use crate::model::policy::{Mode, Policy};

/// A plan is given up once the budget is this many times the one it was made for.
const OUTGROWN: f64 = 1.25;
/// A tentative plan is made anew if it turns out to send less than this share of what it could.
const SPARSE: f64 = 0.7;

pub(super) static UNCUT: LazyLock<Arc<Plan>> = LazyLock::new(Arc::default);

#[derive(Clone, Default)]
pub(super) struct Choice {
    pub(super) plan: Arc<Plan>,
    /// The plan was made for this request.
    pub(super) is_new: bool,
    /// For the request as the plan leaves it.
    pub(super) basis: Basis,
    /// For the request as it came.
    pub(super) original: Estimate,
}

#[derive(Clone, Copy)]
pub(super) struct Chooser<'a> {
    pub(super) memory: &'a Memory,
    pub(super) prompt: Prompt<'a>,
    pub(super) policy: &'a Policy,
    pub(super) budget: u32,
    pub(super) may_clip_user: bool,
    /// A request that only might not fit can be tried whole.
    pub(super) may_risk: bool,
    /// The upstream has lately reported counts that were false.
    pub(super) is_erratic: bool,
    /// The request asks for a summary, so it is given all that fits.
    pub(super) is_summary: bool,
}

impl Chooser<'_> {
    pub(super) fn choose(&self, last: Option<&Arc<Plan>>) -> Choice {
        let (choice, transcript) =
            (self.fitted(last.filter(|_| !self.is_summary)), &self.prompt.request.transcript);
        let is_bound = self.prompt.unsigns && !choice.plan.is_cut();
        match last.filter(|last| is_bound && last.applies_to(transcript, self.may_clip_user)) {
            Some(last) if last.messages.is_empty() && !self.is_summary => self.under(last),
            // What was signed over a history that was cut is void once that is whole again.
            Some(_) => Some(self.revised(&choice)).filter(|it| it.plan.is_cut()).unwrap_or(choice),
            None => choice,
        }
    }

    fn fitted(&self, last: Option<&Arc<Plan>>) -> Choice {
        let mut choice = self.under(last.filter(|plan| self.may_reuse(plan)).unwrap_or(&UNCUT));
        if !choice.plan.is_cut() && self.fits_whole(&mut choice) {
            return choice;
        }
        if self.fits(choice.original)
            && let Some(uncut) = self.uncut(choice.original)
        {
            return uncut;
        }
        if !choice.plan.is_cut()
            && !self.is_summary
            && let Some(plan) = self.stored_plan()
        {
            choice = self.under(&plan);
        }
        let fits = self.fits(choice.basis.estimate);
        self.with_recall(if fits { self.reconsider(choice) } else { self.make_room(choice) })
    }

    /// A first cut is not made on a surplus that may be a spike, or on counts that have proved false.
    fn fits_whole(&self, choice: &mut Choice) -> bool {
        if self.fits(choice.original) || !self.may_risk {
            return self.fits(choice.original);
        }
        let in_doubt = choice.basis.anchor.map_or(0.0, |anchor| anchor.unexplained.in_doubt());
        let mut hoped = Estimate { mean: choice.original.mean - in_doubt, ..choice.original };
        if self.is_erratic {
            hoped.mean = hoped.mean.min(PRIOR.cost(&self.prompt.whole(&UNCUT)));
        }
        let fits = self.fits(hoped) || self.is_erratic && hoped.mean <= f64::from(self.budget);
        if fits {
            (choice.original, choice.basis.estimate) = (hoped, hoped);
        }
        fits
    }

    /// Starts over if a measurement shows that a tentative plan leaves most of the budget unused.
    fn reconsider(&self, choice: Choice) -> Choice {
        let used = choice.basis.estimate.mean;
        let is_sparse = used < SPARSE * self.policy.trim_to * f64::from(self.budget);
        if !(choice.plan.is_tentative && is_sparse && choice.basis.anchor.is_some()) {
            return choice;
        }
        let fresh = self.cut_further(self.under(&UNCUT));
        let is_better =
            SPARSE * fresh.basis.estimate.mean > used && self.fits(fresh.basis.estimate);
        if is_better { fresh } else { choice }
    }

    pub(super) fn under(&self, plan: &Arc<Plan>) -> Choice {
        let plan = &plan.for_branch(&self.prompt.request.transcript);
        let (calibration, counts) = (self.prompt.calibration, plan.removed.clone().into());
        let recalled: u32 = plan.recalls().map(|recall| recall.tokens).sum();
        let mut removed =
            Estimate { mean: calibration.cost(&counts) - f64::from(recalled), variance: 0.0 };
        let (basis, original);
        if self.policy.mode == Mode::Observe {
            // It is the uncut request that gets sent, and so measured.
            let mut uncut = self.prompt.estimate(&UNCUT, &self.memory.anchors);
            original = uncut.estimate;
            uncut.estimate.mean -= removed.mean;
            basis = uncut;
        } else {
            basis = self.prompt.estimate(plan, &self.memory.anchors);
            // The variance matters only if the whole request might fit.
            if plan.is_cut() && self.fits(basis.estimate + removed) {
                removed.variance = calibration.estimate(&counts).variance;
            }
            original = basis.estimate + removed;
        }
        Choice { plan: Arc::clone(plan), is_new: false, basis, original }
    }

    /// The whole request, unless a measurement of it says more than `estimate` and does not fit.
    fn uncut(&self, estimate: Estimate) -> Option<Choice> {
        let mut choice = self.under(&UNCUT);
        if choice.basis.anchor.is_some() && choice.original.mean > f64::from(self.budget) {
            return None;
        }
        if estimate.variance < choice.original.variance {
            (choice.basis.estimate, choice.original) = (estimate, estimate);
        }
        self.fits(choice.original).then_some(choice)
    }

    fn stored_plan(&self) -> Option<Arc<Plan>> {
        let transcript = &self.prompt.request.transcript;
        (transcript.lead() + 1..=transcript.len()).rev().find_map(|length| {
            let key = join(self.prompt.scope, transcript.identity(length));
            self.memory.plans.get(&key).filter(|plan| self.may_reuse(plan))
        })
    }

    fn may_reuse(&self, plan: &Plan) -> bool {
        f64::from(self.budget) <= OUTGROWN * f64::from(plan.budget)
            && (self.policy.notes > 0.0 || plan.notes().next().is_none())
            && (self.policy.recall > 0.0 || plan.recalls().next().is_none())
            && plan.applies_to(&self.prompt.request.transcript, self.may_clip_user)
    }

    pub(super) fn fits(&self, estimate: Estimate) -> bool {
        estimate.upper(self.policy.margin) <= f64::from(self.budget)
    }
}
