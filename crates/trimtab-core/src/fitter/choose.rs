//! Chooses a request's plan: none, the conversation's last, or that one cut further.

use std::sync::{Arc, LazyLock};

use crate::base::hash::join;
use crate::base::rates::Vector;
use crate::base::text::Feature;
use crate::edit;
use crate::estimate::{Basis, Estimate, Prompt, SURPRISE};
use crate::ladder::{self, Entry, Limits};
use crate::memory::{Memory, PRIOR};
use crate::model::plan::{Fate, Plan};
use crate::model::policy::{Mode, Policy};
use crate::model::transcript::{Call, Role};

/// A plan is given up once the budget is this many times the one it was made for.
const OUTGROWN: f64 = 1.25;
/// A plan is tentative if its estimate's deviation is above this share of it. It is made anew if
/// it turns out to send less than this other share of what it could.
const TENTATIVE: f64 = 0.12;
const SPARSE: f64 = 0.7;
/// A plan's margin is known only once it is made, so it is remade up to this many times.
const MAX_ROUNDS: usize = 4;
/// The furthest that a measurement may pull the costs of single messages.
const MAX_CORRECTION: f64 = 4.0;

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
    pub(super) unsigns: bool,
    /// A request that only might not fit can be tried whole.
    pub(super) may_risk: bool,
    /// The upstream has lately reported counts that were false.
    pub(super) is_erratic: bool,
}

impl Chooser<'_> {
    pub(super) fn choose(&self, last: Option<&Arc<Plan>>) -> Choice {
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
            && let Some(plan) = self.stored_plan()
        {
            choice = self.under(&plan);
        }
        if self.fits(choice.basis.estimate) {
            self.reconsider(choice)
        } else {
            self.cut_further(choice)
        }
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

    /// The same cuts, with signed reasoning taken out.
    pub(super) fn unsigned(&self, choice: &Choice) -> Choice {
        self.finish(choice, &self.prompt.whole(&choice.plan), &self.entries(&choice.plan, 1.0), 1.0)
    }

    fn under(&self, plan: &Arc<Plan>) -> Choice {
        let (calibration, counts) = (self.prompt.calibration, plan.removed.clone().into());
        let mut removed = Estimate { mean: calibration.cost(&counts), variance: 0.0 };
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
                removed = calibration.estimate(&counts);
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
            && plan.applies_to(&self.prompt.request.transcript, self.may_clip_user)
    }

    fn cut_further(&self, from: Choice) -> Choice {
        let (calibration, before) = (self.prompt.calibration, self.prompt.whole(&from.plan));
        let excess = from.basis.estimate.mean - calibration.cost(&before);
        let text = calibration.estimate(&before.clone().text_only());
        if before[Feature::Opaque] == 0.0 || excess < SURPRISE * text.deviation() {
            return self.climb(from, &before);
        }
        // Attachments have a nominal cost, so what a measurement holds beyond the rates is theirs.
        let dearer = calibration.with_dearer(Feature::Opaque, excess / before[Feature::Opaque]);
        Chooser { prompt: Prompt { calibration: &dearer, ..self.prompt }, ..*self }
            .climb(from, &before)
    }

    /// `before` holds the counts of all that `from` sends.
    fn climb(&self, from: Choice, before: &Vector) -> Choice {
        let (prompt, estimate) = (&self.prompt, from.basis.estimate);
        // Whatever an anchor knows beyond the rates is spread over all messages.
        let modelled = prompt.calibration.cost(before).max(1.0);
        let correction = (estimate.mean / modelled).clamp(1.0 / MAX_CORRECTION, MAX_CORRECTION);
        let budget = f64::from(self.budget);
        let fixed = correction * prompt.fixed_cost();
        let mut limits = Limits {
            budget,
            room: budget - fixed,
            ceiling: budget * estimate.mean / estimate.upper(self.policy.margin) - fixed,
            may_clip_user: self.may_clip_user,
            may_risk: self.may_risk && prompt.calibration.is_young(),
        };
        let lead = prompt.request.transcript.lead();
        let price = |at, fate| correction * prompt.item_cost(lead + at, fate);
        let start = self.entries(&from.plan, correction);

        let mut further = None;
        for _ in 0..MAX_ROUNDS {
            let mut entries = start.clone();
            ladder::extend(&mut entries, limits, self.policy, &price);
            if entries.iter().zip(&start).any(|(now, before)| now.fate != before.fate) {
                further = Some(self.finish(&from, before, &entries, correction));
            }
            let history: f64 = entries.iter().map(|entry| entry.cost).sum();
            let estimate = further.as_ref().unwrap_or(&from).basis.estimate;
            let excess = estimate.upper(self.policy.margin) - budget;
            if excess <= 0.0 || history > limits.ceiling {
                break;
            }
            limits.ceiling = history - excess;
        }
        further.unwrap_or(from)
    }

    fn entries(&self, plan: &Plan, correction: f64) -> Vec<Entry> {
        let transcript = &self.prompt.request.transcript;
        let lead = transcript.lead();
        let kept_tools: Vec<u32> =
            self.policy.keep_tools.iter().map(|name| Call::short_hash(name.as_bytes())).collect();
        let entry = |(index, fate): (usize, Fate)| {
            let item = &transcript[index];
            Entry {
                role: item.role,
                step: item.step as usize - lead,
                fate,
                cost: correction * self.prompt.item_cost(index, fate),
                worth: item.worth,
                may_clear: item.role == Role::Tool
                    && !(item.value.is_empty() && transcript.texts_of(item).is_empty())
                    && !kept_tools.contains(&item.tool),
            }
        };
        let mut entries = Vec::with_capacity(transcript.len() - lead);
        plan.fates(lead, lead..transcript.len()).for_each(|it| entries.push(entry(it)));
        entries
    }

    /// `before` holds the counts of all that `from` sends.
    fn finish(&self, from: &Choice, before: &Vector, entries: &[Entry], correction: f64) -> Choice {
        let (prompt, calibration) = (&self.prompt, self.prompt.calibration);
        let transcript = &prompt.request.transcript;
        let fates: Vec<Fate> = entries.iter().map(|entry| entry.fate).collect();
        let mut plan = Plan::new(transcript, &fates, self.unsigns);
        (plan.budget, plan.digest) = (self.budget, edit::digest(prompt.request, &plan));
        for (index, entry) in
            (transcript.lead()..).zip(entries).filter(|(_, it)| it.fate != Fate::Kept)
        {
            let saved = correction * prompt.item_cost(index, Fate::Kept) - entry.cost;
            plan.tokens.add(entry.fate, saved.round() as u32);
        }
        let kept = prompt.whole(&plan);
        let mut removed = prompt.whole(&UNCUT);
        removed.add_scaled(&kept, -1.0);
        removed[Feature::Opaque] *= calibration.rate(Feature::Opaque);
        plan.removed = removed.into();

        // A plan that had to be made is unlikely to have an anchor, unless this request is a retry.
        let basis = prompt.anchored(&plan, transcript.len(), &self.memory.anchors);
        let basis = basis.unwrap_or_else(|| {
            // Either the sum of what stays or the difference from what was; whichever is surer.
            let mut change = before.clone();
            change.add_scaled(&kept, -1.0);
            let by_difference = from.basis.estimate + calibration.estimate(&change);
            let mut basis = prompt.unanchored(kept);
            basis.estimate.mean *= correction;
            basis.estimate.variance = basis.estimate.variance.min(by_difference.variance);
            basis
        });
        plan.is_tentative = basis.estimate.deviation() > TENTATIVE * basis.estimate.mean;
        Choice { plan: Arc::new(plan), is_new: true, basis, original: from.original }
    }

    fn fits(&self, estimate: Estimate) -> bool {
        estimate.upper(self.policy.margin) <= f64::from(self.budget)
    }
}
