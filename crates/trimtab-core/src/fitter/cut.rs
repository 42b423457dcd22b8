//! Makes a new plan: runs the ladder on measured costs, and takes notes of what goes.

use std::sync::Arc;

use super::choose::{Choice, Chooser, UNCUT};
use crate::base::rates::Vector;
use crate::base::text::Feature;
use crate::edit::{self, Recounts};
use crate::estimate::{Prompt, SURPRISE};
use crate::excerpt::{self, notes, recall};
use crate::ladder::{self, Entry, Limits};
use crate::model::plan::{Fate, Plan};
use crate::model::transcript::{Call, Role, Worth};

/// A plan is tentative if its estimate's deviation is above this share of it.
const TENTATIVE: f64 = 0.12;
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
/// The furthest that a measurement may pull the costs of single messages.
const MAX_CORRECTION: f64 = 4.0;

impl Chooser<'_> {
    pub(super) fn cut_further(&self, from: Choice) -> Choice {
        let recounts = Recounts::default();
        let prompt = Prompt { recounts: Some(&recounts), ..self.prompt };
        let (calibration, before) = (prompt.calibration, prompt.whole(&from.plan));
        let excess = from.basis.estimate.mean - calibration.cost(&before);
        let text = || calibration.estimate(&before.clone().text_only());
        // Attachments have a nominal cost, so what a measurement holds beyond the rates is theirs.
        let dearer = (before[Feature::Opaque] != 0.0 && excess >= SURPRISE * text().deviation())
            .then(|| calibration.with_dearer(Feature::Opaque, excess / before[Feature::Opaque]));
        let calibration = dearer.as_ref().unwrap_or(calibration);
        Chooser { prompt: Prompt { calibration, ..prompt }, ..*self }.climb(from, &before)
    }

    /// `before` holds the counts of all that `from` sends.
    fn climb(&self, from: Choice, before: &Vector) -> Choice {
        let (prompt, estimate) = (&self.prompt, from.basis.estimate);
        let correction = self.correction(&from, before);
        let budget = f64::from(self.budget);
        let fixed = correction * prompt.fixed_cost();
        let mut limits = Limits {
            budget,
            trim_to: if self.is_summary { 1.0 } else { self.policy.trim_to },
            room: budget - fixed,
            ceiling: budget * estimate.mean / estimate.upper(self.policy.margin) - fixed,
            notes: 0.0,
            may_clip_user: self.may_clip_user,
            may_risk: self.may_risk && prompt.calibration.is_young(),
        };
        let lead = prompt.request.transcript.lead();
        let price = |at, fate| correction * prompt.item_cost(lead + at, fate);
        let start = self.entries(&from.plan, correction);

        let most_notes = (self.policy.notes * limits.room).min(notes::MAX_TOKENS);
        if most_notes >= excerpt::MIN_TOKENS {
            // What a cut without notes would lose tells how much room they can use.
            let mut entries = start.clone();
            ladder::extend(&mut entries, limits, self.policy, &price);
            limits.notes = most_notes.min(correction * notes::demand(prompt, &fates(&entries)));
        }
        let (mut further, mut may_relax) = (None, true);
        for _ in 0..MAX_ROUNDS {
            let mut entries = start.clone();
            let outcome = ladder::extend(&mut entries, limits, self.policy, &price);
            let for_notes = outcome.for_notes.min(most_notes);
            let mut history: f64 = entries.iter().map(|entry| entry.cost).sum();
            let has_moved = entries.iter().zip(&start).any(|(now, before)| now.fate != before.fate);
            if has_moved || !from.plan.additions().is_empty() {
                let fates = fates(&entries);
                let mut plan = Plan::new(&prompt.request.transcript, &fates, self.prompt.unsigns);
                plan.set_additions(notes::take(prompt, &fates, for_notes / correction));
                plan.has_cut_opening = outcome.has_cut_opening;
                plan.revision = if has_moved { 0 } else { from.plan.next_revision() };
                for (at, entry) in
                    entries.iter().enumerate().filter(|(_, it)| it.fate != Fate::Kept)
                {
                    plan.tokens
                        .add(entry.fate, (price(at, Fate::Kept) - entry.cost).round() as u32);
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
                further = Some(self.finish(&from, before, plan));
            }
            let estimate = further.as_ref().unwrap_or(&from).basis.estimate;
            let excess = estimate.upper(self.policy.margin) - budget;
            if excess <= 0.0 || history > limits.ceiling {
                break;
            }
            limits.ceiling = history - excess;
        }
        further.unwrap_or(from)
    }

    /// Whatever an anchor knows beyond the rates is spread over all messages.
    fn correction(&self, from: &Choice, before: &Vector) -> f64 {
        let modelled = self.prompt.calibration.cost(before).max(1.0);
        (from.basis.estimate.mean / modelled).clamp(1.0 / MAX_CORRECTION, MAX_CORRECTION)
    }

    /// The same cuts and notes, with no recalls, and no signed reasoning if the upstream binds that.
    pub(super) fn revised(&self, choice: &Choice) -> Choice {
        let (transcript, old) = (&self.prompt.request.transcript, &choice.plan);
        let lead = transcript.lead();
        let fates: Vec<Fate> =
            old.fates(lead, lead..transcript.len()).map(|(_, fate)| fate).collect();
        let mut plan = Plan::new(transcript, &fates, self.prompt.unsigns);
        plan.set_additions(old.notes().cloned());
        (plan.tokens, plan.revision) = (old.tokens, old.next_revision());
        self.finish(choice, &self.prompt.whole(old), plan)
    }

    fn entries(&self, plan: &Plan, correction: f64) -> Vec<Entry> {
        let transcript = &self.prompt.request.transcript;
        let lead = transcript.lead();
        let kept_tools: Vec<u32> =
            self.policy.keep_tools.iter().map(|name| Call::short_hash(name.as_bytes())).collect();
        let needs_thought = self.prompt.request.needs_first_thought && !self.prompt.unsigns;
        let first_reply = needs_thought.then(|| transcript.first_reply_of_turn()).flatten();
        let first_thought = first_reply.filter(|&at| transcript[at].is_signed);
        let entry = |(index, fate): (usize, Fate)| {
            let item = &transcript[index];
            Entry {
                role: item.role,
                step: item.step as usize - lead,
                fate,
                cost: correction * self.prompt.item_cost(index, fate),
                worth: if Some(index) == first_thought { Worth::Needed } else { item.worth },
                may_clear: item.role == Role::Tool
                    && !(item.value.is_empty() && transcript.prose_of(item).next().is_none())
                    && !transcript
                        .call_of(item)
                        .is_some_and(|call| kept_tools.contains(&call.tool)),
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
            if let Some(call) = transcript.call_of(item).filter(|call| wanted.contains(&call.tool))
            {
                wanted.retain(|&tool| tool != call.tool);
                entry.may_clear = false;
                entry.worth =
                    if entry.worth == Worth::Ordinary { Worth::Held } else { entry.worth };
            }
        }
        entries
    }

    /// `before` holds the counts of all that `from` sends.
    fn finish(&self, from: &Choice, before: &Vector, mut plan: Plan) -> Choice {
        let (prompt, calibration) = (&self.prompt, self.prompt.calibration);
        let (transcript, correction) = (&prompt.request.transcript, self.correction(from, before));
        (plan.budget, plan.digest) = (self.budget, edit::digest(prompt.request, &plan));
        plan.has_nothing_to_recall =
            self.most_recalled().is_some() && !recall::is_possible(prompt.request, &plan);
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
}

fn fates(entries: &[Entry]) -> Vec<Fate> {
    entries.iter().map(|entry| entry.fate).collect()
}
