//! What outlasts newer steps. A tool's output can be fetched again, and what a person or a client
//! set up cannot.

use super::Ladder;
use super::turns::{self, Hold, Step, Turn};
use crate::types::plan::Fate;
use crate::types::transcript::{Role, Worth};

/// The task is looked for in so many turns from the start.
const MAX_OPENING_TURNS: usize = 6;
/// A first message this many times shorter than the second is a greeting.
const GREETING: f64 = 4.0;
/// A reply is a bare acknowledgement if it costs no more than this, and the message many times that.
const ACKNOWLEDGEMENT: f64 = 48.0;
const ACKNOWLEDGED: f64 = 256.0;
/// Where more messages are answered so briefly, that is just how the conversation goes.
const MAX_ACKNOWLEDGED: usize = 4;
/// The opening is clipped only where it takes more than this share of the room, and leaves no step besides.
const OPENING: f64 = 0.75;

impl Ladder<'_> {
    /// Marks the steps that are held, and returns the entries that stay for the opening's sake.
    /// `pinned` is what stays in any case.
    pub(super) fn hold(&mut self, steps: &mut [Step], pinned: f64) -> Vec<usize> {
        let turns: Vec<Turn> = turns::turns(steps).collect();
        let (mut held, mut opening, room) = (Vec::new(), Vec::new(), self.limits.room);
        for turn in self.opening(&turns) {
            let Some(opener) = turn.opener().filter(|it| !it.is_pinned) else { continue };
            if self.entries[opener.range.start].fate != Fate::Dropped {
                held.push((opener.range.start, Hold::Opening));
                opening.extend(self.ends(turn));
                self.shorten_closer(turn);
            }
        }
        self.risk(pinned + self.cost_of(opening.iter().copied()));
        if self.cost_of(opening.iter().copied()) > OPENING * room
            && self.total > self.limits.ceiling
        {
            self.level(
                opening.clone(),
                (OPENING * room).min((self.limits.ceiling - pinned).max(room / 4.0)),
            );
        }
        let mut left = (room - self.cost_of(opening.iter().copied())) / 2.0;
        for &turn in turns.iter().rev() {
            let mut ends = None;
            for step in turn.0.iter().rev().filter(|step| self.is_held_for_its_worth(step)) {
                let ends = ends.get_or_insert_with(|| {
                    self.cost_of(self.ends(turn).filter(|at| !opening.contains(at)))
                });
                let cost = self.cost_of(step.range.clone()) + *ends;
                if cost < left {
                    (left, *ends) = (left - cost, 0.0);
                    held.push((step.range.start, Hold::Held));
                }
            }
        }
        for (start, hold) in held {
            let step = &mut steps[steps.partition_point(|step| step.range.start < start)];
            step.hold = step.hold.max(hold);
        }
        opening
    }

    fn is_held_for_its_worth(&self, step: &Step) -> bool {
        let is_held = |it: &super::Entry| it.worth == Worth::Held && it.fate != Fate::Dropped;
        !step.is_pinned && self.entries[step.range.clone()].iter().any(is_held)
    }

    /// The turns up to the task, which is the first to call a tool, and those that only hand over material.
    fn opening<'a>(&self, turns: &[Turn<'a>]) -> Vec<Turn<'a>> {
        let turns = || {
            turns.iter().copied().filter(|turn| turn.opener().is_some() && self.policy.keep_first)
        };
        let works = |turn: &Turn| {
            turn.0
                .iter()
                .any(|step| self.entries[step.range.clone()].iter().any(|it| it.role == Role::Tool))
        };
        let asks = |turn: &Turn| self.whole_cost(&turn.0[0]);
        let is_bare = |turn: &Turn| {
            turn.0[1..].iter().map(|step| self.whole_cost(step)).sum::<f64>() <= ACKNOWLEDGEMENT
        };
        let mut opening: Vec<Turn> = turns().take(MAX_OPENING_TURNS).collect();
        let is_greeted = matches!(&opening[..], [first, second, ..] if GREETING * asks(first) < asks(second) && asks(first) < ACKNOWLEDGEMENT);
        // In a chat, it is the first message that gets any reply.
        let answered = opening.iter().position(|turn| turn.closer().is_some()).unwrap_or(0);
        opening.truncate(
            1 + opening.iter().position(works).unwrap_or(answered.max(is_greeted.into())),
        );
        let is_material = |turn: &Turn| {
            asks(turn) >= ACKNOWLEDGED && turn.closer().is_some() && !works(turn) && is_bare(turn)
        };
        let material: Vec<Turn> =
            turns().skip(opening.len()).filter(is_material).take(MAX_ACKNOWLEDGED + 1).collect();
        opening
            .extend(Some(material).filter(|it| it.len() <= MAX_ACKNOWLEDGED).into_iter().flatten());
        opening
    }

    /// What a step cost as it came, so that earlier cuts do not change what it is taken for.
    fn whole_cost(&self, step: &Step) -> f64 {
        let cost = |at: usize| match self.entries[at].fate {
            Fate::Kept => self.entries[at].cost,
            _ => (self.price)(at, Fate::Kept),
        };
        step.range.clone().map(cost).sum()
    }

    /// What is left of a turn once it is down to its opener and its closer, without results.
    fn ends<'a>(&'a self, turn: Turn<'a>) -> impl Iterator<Item = usize> {
        let ends = turn.opener().into_iter().chain(turn.closer()).filter(|step| !step.is_pinned);
        ends.flat_map(|step| step.range.clone()).filter(|&index| !self.entries[index].may_clear)
    }

    /// The answer to the opening stays only so that roles alternate.
    fn shorten_closer(&mut self, turn: Turn) {
        let (room, closer) = (self.limits.room, turn.closer().filter(|step| !step.is_pinned));
        if let Some(closer) = closer.filter(|_| self.cost_of(self.ends(turn)) > room / 4.0) {
            self.clip(closer.range.start, room / 16.0);
        }
    }
}
