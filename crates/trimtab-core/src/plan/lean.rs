//! A lean cut, for an agent's work. It drops nearly all steps, and leaves the room to the notes.
//!
//! What stays after a cut has to be computed again, and whatever stays beyond need brings the next cut
//! sooner. So only the user's words, each turn's last reply and the newest steps stay in place.

use std::ops::Range;

use super::depth;
use super::entry::{Entry, Priority};
use super::planner::Planner;
use super::reduce::Limits;
use crate::types::plan::Fate;
use crate::types::transcript::Role;

/// A history is an agent's work if steps with results make up this share of it.
const WORK: f64 = 0.5;
/// The share of the room for the user's words and each turn's last reply. Notes quote the older ones.
const DIALOGUE: f64 = 0.1;
/// A step stays without its results to hold the notes, if it then takes no more than this share of the room.
const HOST: f64 = 0.04;
/// What the newest steps have used may fill this share of the room.
const FRESH: f64 = 0.85;
/// The log gets this share of the room even where the rest is fuller than that.
const LOG: f64 = 0.1;

pub(super) struct Lean {
    room: f64,
    /// The tokens that the history and its notes usually take after the cut.
    fill: f64,
}

impl Lean {
    /// `None` for a chat, and where the settings say how much history is to stay.
    pub(super) fn of(planner: &Planner, entries: &[Entry], room: f64) -> Option<Self> {
        let is_ordinary = |it: &&Entry| matches!(it.priority, Priority::History | Priority::Needed);
        let cost = |steps: &mut dyn Iterator<Item = &[Entry]>| {
            steps.flatten().filter(is_ordinary).map(|it| it.cost).sum::<f64>()
        };
        let steps = || entries.chunk_by(|a, b| a.step == b.step);
        let is_work = cost(&mut steps().filter(|it| has_results(it))) > WORK * cost(&mut steps());
        let is_free =
            planner.policy.trim_to.is_none() && planner.policy.notes > 0.0 && !planner.is_summary;
        (is_work && is_free && room > 0.0)
            .then(|| Self { room, fill: room * depth::share_filled(room, planner.is_capped()) })
    }

    /// Raises what is to stay in place above ordinary history. The notes can take `most_notes`.
    pub(super) fn mark(
        &self,
        entries: &mut [Entry],
        most_notes: f64,
        may_clear: bool,
        price: &dyn Fn(usize, Fate) -> f64,
    ) {
        let steps = kept_steps(entries);
        let cost = |entries: &[Entry], step: &Range<usize>| {
            let is_ordinary =
                entries[step.clone()].iter().all(|it| it.priority <= Priority::History);
            entries[step.clone()].iter().filter(|_| is_ordinary).map(|it| it.cost).sum::<f64>()
        };
        let raise = |entries: &mut [Entry], step: &Range<usize>| {
            entries[step.clone()]
                .iter_mut()
                .for_each(|it| it.priority = it.priority.max(Priority::Recent))
        };
        let is_above = |step: &&Range<usize>| {
            entries[(*step).clone()].iter().any(|it| it.priority > Priority::History)
        };
        let mut left = self.fill
            - steps
                .iter()
                .filter(is_above)
                .flat_map(|it| &entries[it.clone()])
                .map(|it| it.cost)
                .sum::<f64>();

        let (mut for_dialogue, mut ends_turn) = ((DIALOGUE * self.room).min(left.max(0.0)), false);
        for step in steps.iter().rev() {
            let (own, cost) = (&entries[step.clone()], cost(entries, step));
            let opens_turn = own[0].standing.opens_turn;
            let is_last_reply = ends_turn && own[0].role == Role::Assistant && !has_results(own);
            ends_turn = opens_turn || ends_turn && matches!(own[0].role, Role::User | Role::System);
            if (opens_turn || is_last_reply) && own[0].priority != Priority::Repeat {
                for_dialogue -= cost;
                if for_dialogue < 0.0 {
                    break;
                }
                left -= cost;
                raise(entries, step);
            }
        }

        // Room that the notes may not use goes to the newest steps too.
        let mut for_steps = depth::newest_steps(self.room)
            .min(left - LOG * self.room)
            .max(left - most_notes)
            .max(0.0);
        let fits = |step: &&Range<usize>| {
            for_steps -= cost(entries, step);
            for_steps >= 0.0
        };
        let (older, newest) =
            steps.split_at(steps.len() - steps.iter().rev().take_while(fits).count());
        newest.iter().for_each(|step| raise(entries, step));

        // In the result of another call, notes would look like that call's output.
        let has_other_host = newest.iter().any(|it| has_results(&entries[it.clone()]));
        let Some(host) = older.iter().rfind(|it| has_results(&entries[(*it).clone()])) else {
            return;
        };
        let emptied = |at: usize| {
            (entries[at].may_clear && may_clear && entries[at].priority == Priority::History)
                .then(|| price(at, Fate::Cleared))
        };
        let costs = Vec::from_iter(host.clone().map(|at| (at, emptied(at))));
        if !has_other_host
            || costs.iter().map(|&(at, cost)| cost.unwrap_or(entries[at].cost)).sum::<f64>()
                <= HOST * self.room
        {
            for (at, cost) in costs.into_iter().filter_map(|(at, cost)| Some((at, cost?))) {
                (entries[at].fate, entries[at].cost) = (Fate::Cleared, cost);
            }
            raise(entries, host);
        }
    }

    /// The most that notes may take beside a history of this many tokens, and what they usually may.
    pub(super) fn for_notes(&self, history: f64, limits: Limits) -> (f64, f64) {
        let for_log = (LOG * self.room).min((limits.ceiling - history) / 2.0);
        let fresh = (FRESH * self.room).min(limits.ceiling);
        ((fresh - history).max(for_log), (self.fill - history).max(for_log))
    }
}

fn has_results(step: &[Entry]) -> bool {
    step.iter().any(|it| it.role == Role::Tool)
}

fn kept_steps(entries: &[Entry]) -> Vec<Range<usize>> {
    let lengths = entries.chunk_by(|a, b| a.step == b.step).map(<[_]>::len);
    let steps = lengths.scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end));
    steps.filter(|step| entries[step.start].fate != Fate::Dropped).collect()
}
