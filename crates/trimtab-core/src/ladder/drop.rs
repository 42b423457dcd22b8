//! The last rung: whole steps and turns go, oldest first, and those that are held last.

use std::collections::VecDeque;
use std::ops::Range;

use super::Ladder;
use super::turns::{self, Hold, Step, Turn};
use crate::model::plan::Fate;
use crate::model::transcript::{Role, Worth};

/// The task is looked for in so many turns from the start.
const MAX_OPENING_TURNS: usize = 4;
/// A first message this many times shorter than the second is a greeting.
const GREETING: f64 = 4.0;

impl Ladder<'_> {
    pub(super) fn drop(&mut self, steps: &mut [Step]) {
        let super::Limits { budget, room, ceiling, .. } = self.limits;
        self.hold(steps);
        self.drop_oldest(steps, (budget / 10.0).min(room / 4.0));
        for hold in [Hold::Held, Hold::Needed] {
            if self.total > ceiling {
                steps.iter_mut().filter(|it| it.hold == hold).for_each(|it| it.hold = Hold::None);
                self.target = self.target.min(ceiling);
                self.drop_oldest(steps, 0.0);
            }
        }
        self.drop_lasting(steps);
        self.drop_stranded_systems(steps);
    }

    /// Marks the opening, and then the newest steps that are not understood, within half the room.
    fn hold(&self, steps: &mut [Step]) {
        let (mut left, mut held) = (self.limits.room / 2.0, Vec::new());
        let mut take = |step: &Step, cost: f64| {
            if cost < left && self.entries[step.range.start].fate != Fate::Dropped {
                left -= cost;
                held.push(step.range.start);
            }
        };
        for (turn, opener) in
            self.opening(steps).into_iter().filter_map(|it| Some((it, it.opener()?)))
        {
            let cost = self.cost_of_ends(turn);
            if cost < self.limits.budget / 4.0 {
                take(opener, cost);
            }
        }
        for turn in turns::turns(steps).collect::<Vec<_>>().into_iter().rev() {
            let mut ends = self.cost_of_ends(turn);
            for step in turn.0.iter().rev().filter(|step| self.is_held_for_its_worth(step)) {
                take(step, self.cost_of(step.range.clone()) + std::mem::take(&mut ends));
            }
        }
        held.sort_unstable();
        for step in steps.iter_mut().filter(|step| step.hold == Hold::None) {
            step.hold = held.binary_search(&step.range.start).map_or(Hold::None, |_| Hold::Held);
        }
    }

    fn is_held_for_its_worth(&self, step: &Step) -> bool {
        !step.is_pinned && self.entries[step.range.clone()].iter().any(|it| it.worth == Worth::Held)
    }

    /// The turns up to the one with the task, that one first. It is the first to call a tool.
    fn opening<'a>(&self, steps: &'a [Step]) -> Vec<Turn<'a>> {
        let turns =
            turns::turns(steps).filter(|turn| turn.opener().is_some() && self.policy.keep_first);
        let mut opening: Vec<Turn> = turns.take(MAX_OPENING_TURNS).collect();
        let works = |turn: &Turn| {
            turn.0
                .iter()
                .any(|step| self.entries[step.range.clone()].iter().any(|it| it.role == Role::Tool))
        };
        let asks = |turn: &Turn| self.cost_of(turn.0[0].range.clone());
        let is_greeted =
            matches!(&opening[..], [first, second, ..] if GREETING * asks(first) < asks(second));
        let task = opening.iter().position(works).unwrap_or(is_greeted.into());
        opening.truncate(task + 1);
        opening.rotate_right(usize::from(task > 0));
        opening
    }

    /// What a turn costs once it is down to its opener and its closer, without results.
    fn cost_of_ends(&self, turn: Turn) -> f64 {
        let ends =
            turn.opener().into_iter().chain(turn.closer()).flat_map(|step| step.range.clone());
        self.cost_of(ends.filter(|&index| !self.entries[index].may_clear))
    }

    /// A step that stays only so that roles alternate does not need its results.
    fn clear_closer(&mut self, closer: &Step) {
        for index in closer.range.clone() {
            let entry = &self.entries[index];
            if entry.may_clear && entry.fate != Fate::Dropped {
                let cleared = (self.price)(index, Fate::Cleared);
                if cleared < entry.cost {
                    self.set(index, Fate::Cleared, cleared);
                }
            }
        }
    }

    /// Of the system messages that the cut passes, the newest stay, up to `system_allowance`.
    fn drop_oldest(&mut self, steps: &[Step], system_allowance: f64) {
        let (mut passed_systems, mut carried) = (VecDeque::new(), 0.0);
        let has_user = steps.iter().any(|step| step.role == Role::User);
        for turn in turns::turns(steps) {
            // Replies before the first user message go all at once, or the history opens mid-reply.
            let goes_whole = has_user && turn.opener().is_none();
            let (stays, closer) = (turn.stays(), turn.closer().or(turn.opener()));
            for (position, step) in turn.0.iter().enumerate() {
                if step.is_pinned
                    || step.hold > Hold::None
                    || self.entries[step.range.start].worth == Worth::Lasting
                {
                    continue;
                }
                if self.is_done() && step.role != Role::System && !(goes_whole && position > 0) {
                    return;
                }
                let is_closer = closer.is_some_and(|closer| std::ptr::eq(closer, step));
                if step.role == Role::System {
                    carried += self.cost_of(step.range.clone());
                    passed_systems.push_back(step.range.clone());
                    while carried > system_allowance
                        && let Some(oldest) = passed_systems.pop_front()
                    {
                        carried -= self.cost_of(oldest.clone());
                        self.drop_all(oldest);
                    }
                } else if is_closer && !stays {
                    self.drop_all(turn.opener().map_or(0..0, |opener| opener.range.clone()));
                    self.drop_all(step.range.clone());
                } else if is_closer {
                    self.clear_closer(step);
                } else if !is_closer && step.role != Role::User {
                    self.drop_all(step.range.clone());
                }
            }
        }
    }

    /// Only when they are what overflows. Then the oldest go, down to half the room that is left.
    fn drop_lasting(&mut self, steps: &[Step]) {
        let lasting = self.lasting(steps);
        let others = self.total - self.cost_of(lasting.iter().copied());
        if self.total > self.limits.ceiling && others <= self.limits.ceiling {
            for index in lasting {
                if self.total > others.midpoint(self.limits.ceiling) {
                    self.set(index, Fate::Dropped, 0.0);
                }
            }
        }
    }

    /// Some templates refuse a system message after a reply, so a cut must not put one there.
    fn drop_stranded_systems(&mut self, steps: &[Step]) {
        let (mut follows, mut followed) = (Role::System, Role::System);
        for step in steps {
            let is_stranded =
                matches!(follows, Role::Assistant | Role::Tool) && follows != followed;
            if step.role == Role::System && !step.is_pinned && is_stranded {
                self.drop_all(step.range.clone());
            }
            let last = &self.entries[step.range.end - 1];
            followed = last.role;
            if last.fate != Fate::Dropped {
                follows = last.role;
            }
        }
    }

    fn drop_all(&mut self, range: Range<usize>) {
        for index in range {
            if self.entries[index].worth != Worth::Lasting {
                self.set(index, Fate::Dropped, 0.0);
            }
        }
    }
}
