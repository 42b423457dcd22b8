//! The shape of a history, and which of its steps can be taken out without breaking it.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::plan::entry::{Entry, Priority};
use crate::types::plan::Fate;
use crate::types::transcript::Role;

/// Consecutive entries that stay or go together: a message, or calls with their results.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) entries: Range<usize>,
    /// The highest among its entries.
    pub(super) priority: Priority,
    /// Who speaks first and last in it. `None` for a system message.
    speakers: Option<(Role, Role)>,
    shares_message: bool,
    is_before_reply: bool,
    /// The steps from the user's message that this one follows, up to their next.
    turn: Option<Range<usize>>,
    /// The steps that hold its calls' late results, or its late results' calls.
    linked: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Steps {
    pub(super) all: Vec<Step>,
    /// The indexes of those that are not dropped: all of them, and those that are no system messages.
    kept: BTreeSet<usize>,
    speaking: BTreeSet<usize>,
}

impl Steps {
    pub(super) fn of(entries: &[Entry]) -> Self {
        let (mut all, mut end, mut reach) = (Vec::new(), entries.len(), usize::MAX);
        for (index, entry) in entries.iter().enumerate().rev() {
            reach = reach.min(entry.step);
            if reach >= index {
                all.push(Step::of(entries, index..std::mem::replace(&mut end, index)));
            }
        }
        all.reverse();

        let opens_turn = |&at: &usize| entries[all[at].entries.start].standing.opens_turn;
        let starts: Vec<usize> = (0..all.len()).filter(opens_turn).chain([all.len()]).collect();
        for turn in starts.windows(2).map(|pair| pair[0]..pair[1]) {
            all[turn.clone()].iter_mut().for_each(|step| step.turn = Some(turn.clone()));
        }
        for at in 0..all.len() {
            let own = all[at].entries.clone();
            for call in
                entries[own.clone()].iter().filter_map(|it| it.call).filter(|&it| it < own.start)
            {
                let other = all.partition_point(|step| step.entries.end <= call);
                all[at].linked.push(other);
                all[other].linked.push(at);
            }
        }
        let is_kept = |&at: &usize| {
            entries[all[at].entries.clone()].iter().any(|it| it.fate != Fate::Dropped)
        };
        let kept: BTreeSet<usize> = (0..all.len()).filter(is_kept).collect();
        let speaking = kept.iter().copied().filter(|&at| all[at].speakers.is_some()).collect();
        Self { all, kept, speaking }
    }

    pub(super) fn is_kept(&self, at: usize) -> bool {
        self.kept.contains(&at)
    }

    /// Takes out a step, with the fewest others that leave the history valid, and returns them all.
    /// `None` if it has to stay, because that would take one above `limit` along.
    pub(super) fn remove(&mut self, at: usize, limit: Priority) -> Option<Vec<usize>> {
        let next = self.speaking.range(at + 1..).next().copied();
        let groups = [Some(vec![at]), next.map(|next| vec![at, next])];
        groups.into_iter().flatten().find_map(|group| self.try_remove(group, limit))
    }

    fn try_remove(&mut self, mut group: Vec<usize>, limit: Priority) -> Option<Vec<usize>> {
        let (newest, mut done) = (group[group.len() - 1], 0);
        let is_valid = loop {
            let Some(&at) = group.get(done) else {
                break group.iter().all(|&at| self.may_be_gone(at));
            };
            // Of linked steps, the newest decides how old they are.
            if self.all[at].priority > limit
                || self.all[at].linked.iter().any(|&other| other > newest)
            {
                break false;
            }
            self.kept.remove(&at);
            self.speaking.remove(&at);
            done += 1;
            // A question without any of its answer would look unanswered, so it goes too.
            let bare_opener = self.all[at]
                .turn
                .as_ref()
                .filter(|turn| self.all[at].speakers.is_some() && !self.has_answer(turn));
            for other in
                self.all[at].linked.iter().copied().chain(bare_opener.map(|turn| turn.start))
            {
                if self.is_kept(other) && !group.contains(&other) {
                    group.push(other);
                }
            }
        };
        if !is_valid {
            self.kept.extend(&group[..done]);
            self.speaking
                .extend(group[..done].iter().filter(|&&at| self.all[at].speakers.is_some()));
        }
        is_valid.then_some(group)
    }

    fn has_answer(&self, turn: &Range<usize>) -> bool {
        self.speaking.range(turn.start + 1..turn.end).next().is_some()
    }

    /// Whether the steps on either side of one that has been taken out can do without it.
    fn may_be_gone(&self, at: usize) -> bool {
        let is_question = self.all[at]
            .turn
            .as_ref()
            .is_some_and(|turn| turn.start == at && self.has_answer(turn));
        let around = |steps: &BTreeSet<usize>| {
            (steps.range(..at).next_back().copied(), steps.range(at..).next().copied())
        };
        let ((before, after), (last, next)) = (around(&self.kept), around(&self.speaking));
        let is_in_place = |system: Option<usize>| {
            system
                .filter(|&it| self.all[it].speakers.is_none())
                .is_none_or(|it| self.may_stand(it, last, next))
        };
        // Taking out a system message changes nothing for the others.
        self.all[at].speakers.is_none()
            || !is_question
                && is_in_place(before)
                && is_in_place(after)
                && next.is_none_or(|next| self.may_follow(last, next))
    }

    /// Whether roles alternate between two steps, or did no better where the client had either.
    fn may_follow(&self, last: Option<usize>, next: usize) -> bool {
        let pair = |last: Option<usize>, next: usize| {
            (last.map(|it| self.last_role(it)), self.first_role(next))
        };
        let is_speaking = |at: &usize| self.all[*at].speakers.is_some();
        let alternates = matches!(
            pair(last, next),
            (None | Some(Role::Assistant), Role::User)
                | (Some(Role::User | Role::Tool), Role::Assistant)
        );
        // Text beside results is no message of its own, so it shows nothing about what may follow them.
        let was_so = |earlier: Option<usize>, later: usize| {
            (earlier, later) == (last, next)
                || !self.all[later].shares_message && pair(earlier, later) == pair(last, next)
        };
        alternates
            || was_so((0..next).rfind(is_speaking), next)
            || (last.map_or(0, |it| it + 1)..next)
                .find(is_speaking)
                .is_some_and(|later| was_so(last, later))
    }

    /// Whether a system message may stand between two steps. Some templates refuse one after a reply.
    fn may_stand(&self, system: usize, last: Option<usize>, next: Option<usize>) -> bool {
        let role = last.map(|it| self.last_role(it));
        if self.all[system].is_before_reply {
            let precedes_reply = next.is_none_or(|it| self.first_role(it) == Role::Assistant);
            return matches!(role, Some(Role::User | Role::Tool)) && precedes_reply;
        }
        let is_reply = |role| matches!(role, Some(Role::Assistant | Role::Tool));
        let at_first = (0..system).rfind(|&at| self.all[at].speakers.is_some());
        !is_reply(role) || is_reply(at_first.map(|it| self.last_role(it)))
    }

    fn first_role(&self, at: usize) -> Role {
        self.all[at].speakers.map_or(Role::System, |(first, _)| first)
    }

    fn last_role(&self, at: usize) -> Role {
        self.all[at].speakers.map_or(Role::System, |(_, last)| last)
    }
}

impl Step {
    fn of(entries: &[Entry], range: Range<usize>) -> Self {
        let own = &entries[range.clone()];
        let mut roles = own.iter().map(|entry| entry.role).filter(|&role| role != Role::System);
        Self {
            entries: range,
            priority: own.iter().map(|entry| entry.priority).max().unwrap_or_default(),
            speakers: roles.clone().next().zip(roles.next_back()),
            shares_message: own[0].standing.shares_message,
            is_before_reply: own[0].standing.is_before_reply,
            turn: None,
            linked: Vec::new(),
        }
    }
}
