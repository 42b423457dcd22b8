//! Makes a new plan: reduces the history at its measured costs, and takes notes of what goes.

use super::planner::{Candidate, Planner};
use super::reduce::{self, Entry, Limits};
use crate::base::rates::Vector;
use crate::base::text::Feature;
use crate::edit::Recounts;
use crate::estimate::{Estimator, SURPRISE};
use crate::excerpt::{self, notes};
use crate::types::plan::{Fate, Plan};
use crate::types::transcript::{Call, Role, Worth};

/// A plan's margin is known only once it is made, so it is remade up to this many times.
const MAX_ROUNDS: usize = 5;
/// A plan is also remade if its notes leave this share of the room unused.
const UNUSED: f64 = 0.1;
/// Their newest step holds the agent's only copy of its plan.
const PLAN_TOOLS: [&str; 8] = [
    "TodoWrite",
    "todo_write",
    "todowrite",
    "write_todos",
    "update_todo_list",
    "todo",
    "update_plan",
    "ExitPlanMode",
];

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
    let fixed = correction * estimator.fixed_cost();
    let mut limits = Limits {
        budget,
        trim_to: if planner.is_summary { 1.0 } else { planner.policy.trim_to },
        room: budget - fixed,
        ceiling: budget * estimate.mean / estimate.upper(planner.policy.margin) - fixed,
        notes: 0.0,
        may_clip_user: planner.may_clip_user,
        may_risk: planner.may_risk && estimator.calibration.is_young(),
    };
    let lead = estimator.request.transcript.lead();
    let price = |at, fate| correction * estimator.item_cost(lead + at, fate);
    let start = entries(planner, &from.plan, correction);

    let most_notes = (planner.policy.notes * limits.room).min(notes::MAX_TOKENS);
    if most_notes >= excerpt::MIN_TOKENS {
        // What a cut without notes would lose tells how much room they can use.
        let mut entries = start.clone();
        reduce::extend(&mut entries, limits, planner.policy, &price);
        limits.notes = most_notes.min(correction * notes::demand(estimator, &fates(&entries)));
    }
    let (mut further, mut may_relax) = (None, true);
    for _ in 0..MAX_ROUNDS {
        let mut entries = start.clone();
        let outcome = reduce::extend(&mut entries, limits, planner.policy, &price);
        let for_notes = outcome.for_notes.min(most_notes);
        let mut history: f64 = entries.iter().map(|entry| entry.cost).sum();
        let has_moved = entries.iter().zip(&start).any(|(now, before)| now.fate != before.fate);
        if has_moved || !from.plan.additions().is_empty() {
            let fates = fates(&entries);
            let mut plan = Plan::new(
                &estimator.request.transcript,
                &fates,
                planner.estimator.strips_reasoning,
            );
            plan.set_additions(notes::take(estimator, &fates, for_notes / correction));
            plan.has_cut_opening = outcome.has_cut_opening;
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

fn entries(planner: &Planner, plan: &Plan, correction: f64) -> Vec<Entry> {
    let transcript = &planner.estimator.request.transcript;
    let lead = transcript.lead();
    let kept_tools: Vec<u32> =
        planner.policy.keep_tools.iter().map(|name| Call::short_hash(name.as_bytes())).collect();
    let needs_thought =
        planner.estimator.request.needs_first_thought && !planner.estimator.strips_reasoning;
    let first_reply = needs_thought.then(|| transcript.first_reply_of_turn()).flatten();
    let first_thought = first_reply.filter(|&at| transcript[at].is_signed);
    let entry = |(index, fate): (usize, Fate)| {
        let item = &transcript[index];
        Entry {
            role: item.role,
            step: item.step as usize - lead,
            fate,
            cost: correction * planner.estimator.item_cost(index, fate),
            worth: if Some(index) == first_thought { Worth::Needed } else { item.worth },
            may_clear: item.role == Role::Tool
                && !(item.value.is_empty() && transcript.prose_of(item).next().is_none())
                && !transcript.call_of(item).is_some_and(|call| kept_tools.contains(&call.tool)),
        }
    };
    let mut entries = Vec::with_capacity(transcript.len() - lead);
    plan.fates(lead, lead..transcript.len()).for_each(|it| entries.push(entry(it)));
    if !transcript.has_calls() {
        return entries;
    }
    let mut wanted =
        [kept_tools, PLAN_TOOLS.map(|name| Call::short_hash(name.as_bytes())).into()].concat();
    for (entry, item) in
        entries.iter_mut().rev().zip(transcript.range(lead..transcript.len()).rev())
    {
        if let Some(call) = transcript.call_of(item).filter(|call| wanted.contains(&call.tool)) {
            wanted.retain(|&tool| tool != call.tool);
            entry.may_clear = false;
            entry.worth = if entry.worth == Worth::Ordinary { Worth::Held } else { entry.worth };
        }
    }
    entries
}

fn fates(entries: &[Entry]) -> Vec<Fate> {
    entries.iter().map(|entry| entry.fate).collect()
}
