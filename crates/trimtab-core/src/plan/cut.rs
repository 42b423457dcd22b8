//! Makes a new plan: folds tools, reduces the history at its measured costs, and takes notes of what goes.

use std::sync::Arc;

use super::classify::History;
use super::entry::{Entry, Priority};
use super::lean::Lean;
use super::planner::{Candidate, Planner, Risk, UserText};
use super::reduce::{Limits, reduce};
use super::{depth, fold};
use crate::base::rates::Vector;
use crate::base::text::Feature;
use crate::edit::{self, Recounts};
use crate::estimate::{Estimator, SURPRISE};
use crate::excerpt;
use crate::excerpt::notes::{self, Space};
use crate::types::folding::Folding;
use crate::types::plan::{Fate, Plan};
use crate::types::transcript::Role;

/// A plan's margin is known only once it is made, so it is remade up to this many times.
const MAX_ROUNDS: usize = 5;
/// A plan is also remade if its notes leave this share of the room unused.
const UNUSED: f64 = 0.1;
/// A user's text that is too long is clipped to this share of what there is for it.
const CLIPPED: f64 = 0.97;
/// A clipped user message gets this share when recall can fill the rest of the room.
const BESIDE_PASSAGES: f64 = 0.55;
/// What an earlier cut had to take of the higher priorities comes back once they need no more than
/// this share of the room, as when one huge step has passed.
const RESTORED: f64 = 0.6;
/// A part of the task that is left with fewer tokens says too little, so it comes back sooner.
const STUB: f64 = 250.0;

/// What stays the same while one plan is made.
struct Cut<'a> {
    planner: &'a Planner<'a>,
    /// The plan to cut further from, and the counts of all that it sends.
    from: &'a Candidate,
    before: &'a Vector,
    /// Turns what the rates say into what was measured.
    correction: f64,
    folding: Option<Arc<Folding>>,
    /// The tokens of the system prompt and of the tools once they are folded.
    fixed: f64,
    first_shown: usize,
}

pub(super) fn further(planner: &Planner, from: Candidate) -> Candidate {
    let recounts = Recounts::default();
    let estimator = Estimator { recounts: Some(&recounts), ..planner.estimator };
    let (calibration, before) = (estimator.calibration, estimator.whole(&from.plan));
    let excess = from.basis.estimate.mean - calibration.cost(&before);
    let text = || calibration.estimate(&before.clone().text_only());
    // Attachments have a nominal cost, so what a measurement holds beyond the rates is theirs.
    let dearer = (before[Feature::Opaque] != 0.0 && excess >= SURPRISE * text().deviation())
        .then(|| calibration.with_dearer(Feature::Opaque, excess / before[Feature::Opaque]));
    let estimator = Estimator { calibration: dearer.as_ref().unwrap_or(calibration), ..estimator };
    let planner = &Planner { estimator, ..*planner };

    let correction = planner.correction(&from, &before);
    let folding = fold::choose(estimator.request, planner.policy, planner.budget).map(Arc::new);
    let fixed = correction * estimator.fixed_cost(folding.as_deref());
    let first_shown = estimator.request.transcript.first_shown();
    let cut =
        Cut { planner, from: &from, before: &before, correction, folding, fixed, first_shown };
    cut.make().unwrap_or(from)
}

impl Cut<'_> {
    /// `None` if nothing more can be cut.
    fn make(&self) -> Option<Candidate> {
        let (policy, price) = (self.planner.policy, |at, fate| self.price(at, fate));
        let mut limits = self.limits();
        let history = History::new(self.planner, &self.from.plan, &price, limits.room);
        let mut start = self.starting_point(&history, limits.room);
        let most_notes = (policy.notes * limits.room).min(notes::MAX_TOKENS);
        let lean = Lean::of(self.planner, &start, limits.room);
        if let Some(lean) = &lean {
            let turns = start.iter().filter(|it| it.role == Role::User).count();
            lean.mark(&mut start, most_notes, turns >= policy.clear_after_turns as usize, &price);
            limits.is_lean = true;
        } else if most_notes >= excerpt::MIN_TOKENS {
            limits.notes = most_notes.min(self.demand(&start, limits));
        }

        let (mut made, mut may_relax) = (None, true);
        for _ in 0..MAX_ROUNDS {
            let mut entries = start.clone();
            let left = reduce(&mut entries, limits, policy, &price);
            let kept: f64 = entries.iter().map(|entry| entry.cost).sum();
            let (most, usual) = lean.as_ref().map_or((left, left), |it| it.for_notes(kept, limits));
            let most = most.min(most_notes);
            let plan = self.plan(
                &history,
                &entries,
                Space {
                    room: limits.room,
                    most,
                    usual,
                    task: history.task(),
                    lingers: depth::lingering_steps(limits.room),
                },
            );
            let noted = self.correction * f64::from(plan.as_ref().map_or(0, Plan::notes_tokens));
            // What is lost can be mostly repeats. Room that notes have no use for goes back.
            if plan.is_some()
                && std::mem::take(&mut may_relax)
                && limits.notes.min(most) - noted > UNUSED * limits.room
            {
                limits.notes = noted + excerpt::MIN_TOKENS;
                continue;
            }
            made = plan.map(|it| self.planner.finish(self.from, self.before, it)).or(made);
            let sent = kept + noted;
            let excess = made.as_ref().unwrap_or(self.from).basis.estimate.upper(policy.margin)
                - limits.budget;
            if excess <= 0.0 || sent > limits.ceiling {
                break;
            }
            limits.ceiling = sent - excess;
        }
        made
    }

    fn price(&self, index: usize, fate: Fate) -> f64 {
        if index < self.first_shown {
            0.0
        } else {
            self.correction * self.planner.estimator.item_cost(index, fate)
        }
    }

    fn limits(&self) -> Limits {
        let (planner, estimate, fixed) = (self.planner, self.from.basis.estimate, self.fixed);
        let budget = f64::from(planner.budget);
        let (room, ceiling) = (
            budget - fixed,
            budget * estimate.mean / estimate.upper(planner.policy.margin) - fixed,
        );
        let clipped = if planner.most_recalled(&self.from.plan).is_some() {
            BESIDE_PASSAGES
        } else {
            CLIPPED
        };
        Limits {
            budget,
            trim_to: if planner.is_summary { 1.0 } else { planner.share_kept(room) },
            room,
            ceiling,
            beyond_cap: planner.is_capped().then(|| f64::from(planner.derived_budget) - fixed),
            is_lean: false,
            notes: 0.0,
            user_clip: match planner.user_text {
                UserText::Forward => None,
                // The user's own words are clipped when they are too long, not when they merely might be.
                UserText::Clip => Some((room, clipped * ceiling)),
                UserText::ClipBeyond(tokens) => {
                    let doubt = estimate.mean / estimate.at_least().max(1.0);
                    // A wide margin leaves no room for passages.
                    let share = if ceiling > BESIDE_PASSAGES * room { clipped } else { CLIPPED };
                    Some((doubt * f64::from(tokens) - fixed, share * room))
                }
            },
            may_risk: planner.risk == Risk::Margin && planner.estimator.calibration.is_young(),
        }
    }

    /// The entries to cut further from: as the last plan left them, or else all whole again.
    fn starting_point(&self, history: &History, room: f64) -> Vec<Entry> {
        let mut entries = history.entries();
        let from = |lowest| entries.iter().enumerate().filter(move |(_, it)| it.priority >= lowest);
        let whole_cost =
            |lowest| from(lowest).map(|(at, _)| self.price(at, Fate::Kept)).sum::<f64>();
        let cut_from = |lowest| {
            from(lowest)
                .map(|(_, it)| it)
                .filter(|it| it.fate != Fate::Kept && it.priority < Priority::Needed)
        };
        let can_be_whole = cut_from(Priority::Opening).next().is_some()
            && whole_cost(Priority::Opening) <= RESTORED * room;
        let task_can_return = cut_from(Priority::Task).any(|it| it.cost < STUB)
            && whole_cost(Priority::InForce) + 4.0 * STUB <= room;
        if can_be_whole || task_can_return {
            for (at, entry) in entries.iter_mut().enumerate() {
                (entry.fate, entry.cost) = (Fate::Kept, self.price(at, Fate::Kept));
            }
        }
        entries
    }

    /// What a cut without notes would lose tells how much room they can use.
    fn demand(&self, start: &[Entry], limits: Limits) -> f64 {
        let mut entries = start.to_vec();
        reduce(&mut entries, limits, self.planner.policy, &|at, fate| self.price(at, fate));
        self.correction
            * notes::demand(
                &self.planner.estimator,
                &fates(&entries),
                limits.room / self.correction,
            )
    }

    /// The plan for these entries, with its notes. `None` if it would be the last one again.
    fn plan(&self, history: &History, entries: &[Entry], space: Space) -> Option<Plan> {
        let (estimator, last, fates) = (&self.planner.estimator, &self.from.plan, fates(entries));
        let transcript = &estimator.request.transcript;
        let is_refolded = self.folding.as_deref().map(edit::fold::digest)
            != last.folding().map(edit::fold::digest);
        let has_moved = is_refolded || last.all_fates(transcript) != fates;
        if !has_moved && last.additions().is_empty() {
            return None;
        }
        let media_from = transcript.index(last.media_from());
        let mut plan = Plan::new(
            transcript,
            &fates,
            estimator.strips_reasoning,
            media_from,
            self.folding.clone(),
        );
        let [room, most, usual] =
            [space.room, space.most, space.usual].map(|it| it / self.correction);
        plan.set_additions(notes::take(estimator, &fates, Space { room, most, usual, ..space }));
        plan.revision = if has_moved { 0 } else { last.next_revision() };

        let cut = || entries.iter().enumerate().filter(|(_, it)| it.fate != Fate::Kept);
        for (at, entry) in cut() {
            plan.tokens.add(entry.fate, (self.price(at, Fate::Kept) - entry.cost).round() as u32);
        }
        plan.tokens.folded = (self.correction * estimator.saved_by(plan.folding())).round() as u32;
        plan.has_cut_opening = cut().any(|(_, it)| {
            it.role == Role::User && matches!(it.priority, Priority::Opening | Priority::Task)
        });
        plan.has_lost_instructions = history.loses_instruction(entries);
        plan.owes_instructions = last.owes_instructions
            || cut().any(|(_, it)| it.role == Role::System && it.priority >= Priority::InForce);
        Some(plan)
    }
}

fn fates(entries: &[Entry]) -> Vec<Fate> {
    entries.iter().map(|entry| entry.fate).collect()
}
