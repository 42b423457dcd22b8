//! Makes a new plan: folds tools, reduces the history at its measured costs, and takes notes of what goes.

use std::sync::Arc;

use super::classify::History;
use super::entry::{Entry, Priority};
use super::fold;
use super::planner::{Candidate, Planner, Risk, UserText};
use super::reduce::{Limits, reduce};
use crate::base::rates::Vector;
use crate::base::text::Feature;
use crate::edit::{self, Recounts};
use crate::estimate::{Estimator, SURPRISE};
use crate::excerpt::{self, notes};
use crate::types::plan::{Fate, Plan};
use crate::types::transcript::Role;

/// A plan's margin is known only once it is made, so it is remade up to this many times.
const MAX_ROUNDS: usize = 5;
/// A plan is also remade if its notes leave this share of the room unused.
const UNUSED: f64 = 0.1;
/// A user's text that is too long is clipped to this share of what there is for it.
const CLIPPED: f64 = 0.97;
/// It gets this share if passages of its middle can be recalled into the rest.
const BESIDE_PASSAGES: f64 = 0.55;
/// What an earlier cut had to take of the higher priorities comes back once they need no more than
/// this share of the room, as when one huge step has passed.
const RESTORED: f64 = 0.6;
/// A part of the task that is left with fewer tokens says too little, so it comes back sooner.
const STUB: f64 = 250.0;

pub(super) fn further(planner: &Planner, from: Candidate) -> Candidate {
    let recounts = Recounts::default();
    let estimator = Estimator { recounts: Some(&recounts), ..planner.estimator };
    let (calibration, before) = (estimator.calibration, estimator.whole(&from.plan));
    let excess = from.basis.estimate.mean - calibration.cost(&before);
    let text = || calibration.estimate(&before.clone().text_only());
    // Attachments have a nominal cost, so what a measurement holds beyond the rates is theirs.
    let dearer = (before[Feature::Opaque] != 0.0 && excess >= SURPRISE * text().deviation())
        .then(|| calibration.with_dearer(Feature::Opaque, excess / before[Feature::Opaque]));
    let calibration = dearer.as_ref().unwrap_or(calibration);
    reduce_and_note(
        &Planner { estimator: Estimator { calibration, ..estimator }, ..*planner },
        from,
        &before,
    )
}

/// `before` holds the counts of all that `from` sends.
fn reduce_and_note(planner: &Planner, from: Candidate, before: &Vector) -> Candidate {
    let (estimator, estimate) = (&planner.estimator, from.basis.estimate);
    let correction = planner.correction(&from, before);
    let budget = f64::from(planner.budget);
    let folding = fold::choose(estimator.request, planner.policy, planner.budget).map(Arc::new);
    let is_refolded =
        folding.as_deref().map(edit::fold::digest) != from.plan.folding().map(edit::fold::digest);
    let fixed = correction * estimator.fixed_cost(folding.as_deref());
    let (room, ceiling) =
        (budget - fixed, budget * estimate.mean / estimate.upper(planner.policy.margin) - fixed);
    let clipped =
        if planner.most_recalled(&from.plan).is_some() { BESIDE_PASSAGES } else { CLIPPED };
    let mut limits = Limits {
        budget,
        trim_to: if planner.is_summary { 1.0 } else { planner.share_kept(room) },
        room,
        ceiling,
        beyond_cap: planner.is_capped().then(|| f64::from(planner.derived_budget) - fixed),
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
        may_risk: planner.risk == Risk::Margin && estimator.calibration.is_young(),
    };
    let lead = estimator.request.transcript.lead();
    let first_shown = estimator.request.transcript.first_shown();
    let price = |at, fate| {
        if lead + at < first_shown {
            0.0
        } else {
            correction * estimator.item_cost(lead + at, fate)
        }
    };
    let classes = History::new(
        estimator.request,
        planner.policy,
        &from.plan,
        &price,
        room,
        estimator.strips_reasoning,
    );
    let start = starting_point(&classes, &price, room);

    let most_notes = (planner.policy.notes * limits.room).min(notes::MAX_TOKENS);
    if most_notes >= excerpt::MIN_TOKENS {
        // What a cut without notes would lose tells how much room they can use.
        let mut entries = start.clone();
        reduce(&mut entries, limits, planner.policy, &price);
        limits.notes = most_notes
            .min(correction * notes::demand(estimator, &fates(&entries), room / correction));
    }
    let (mut further, mut may_relax) = (None, true);
    for _ in 0..MAX_ROUNDS {
        let mut entries = start.clone();
        let for_notes = reduce(&mut entries, limits, planner.policy, &price).min(most_notes);
        let mut history: f64 = entries.iter().map(|entry| entry.cost).sum();
        let has_moved = is_refolded
            || !from
                .plan
                .fates(lead, lead..lead + entries.len())
                .map(|(_, fate)| fate)
                .eq(fates(&entries));
        if has_moved || !from.plan.additions().is_empty() {
            let fates = fates(&entries);
            let mut plan = Plan::new(
                &estimator.request.transcript,
                &fates,
                planner.estimator.strips_reasoning,
                from.plan.media_from(),
                folding.clone(),
            );
            plan.tokens.folded = (correction * estimator.saved_by(plan.folding())).round() as u32;
            plan.set_additions(notes::take(
                estimator,
                &fates,
                for_notes / correction,
                room / correction,
            ));
            plan.has_cut_opening = entries.iter().any(|it| {
                it.role == Role::User
                    && it.fate != Fate::Kept
                    && matches!(it.priority, Priority::Opening | Priority::Task)
            });
            plan.has_lost_instructions = classes.loses_instruction(&entries);
            plan.owes_instructions = from.plan.owes_instructions
                || entries.iter().any(|it| {
                    it.role == Role::System
                        && it.priority >= Priority::InForce
                        && it.fate == Fate::Dropped
                });
            plan.revision = if has_moved { 0 } else { from.plan.next_revision() };
            for (at, entry) in entries.iter().enumerate().filter(|(_, it)| it.fate != Fate::Kept) {
                plan.tokens.add(entry.fate, (price(at, Fate::Kept) - entry.cost).round() as u32);
            }
            let noted = correction * plan.notes().map(|it| f64::from(it.tokens)).sum::<f64>();
            // What is lost can be mostly repeats. Room that notes have no use for goes back.
            if std::mem::take(&mut may_relax)
                && limits.notes.min(for_notes) - noted > UNUSED * limits.room
            {
                limits.notes = noted + excerpt::MIN_TOKENS;
                continue;
            }
            history += noted;
            further = Some(planner.finish(&from, before, plan));
        }
        let estimate = further.as_ref().unwrap_or(&from).basis.estimate;
        let excess = estimate.upper(planner.policy.margin) - budget;
        if excess <= 0.0 || history > limits.ceiling {
            break;
        }
        limits.ceiling = history - excess;
    }
    further.unwrap_or(from)
}

/// The entries to cut further from: as the last plan left them, or else all whole again.
fn starting_point(history: &History, price: &dyn Fn(usize, Fate) -> f64, room: f64) -> Vec<Entry> {
    let mut entries = history.entries();
    let from = |lowest| entries.iter().enumerate().filter(move |(_, it)| it.priority >= lowest);
    let whole_cost = |lowest| from(lowest).map(|(at, _)| price(at, Fate::Kept)).sum::<f64>();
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
            (entry.fate, entry.cost) = (Fate::Kept, price(at, Fate::Kept));
        }
    }
    entries
}

fn fates(entries: &[Entry]) -> Vec<Fate> {
    entries.iter().map(|entry| entry.fate).collect()
}
