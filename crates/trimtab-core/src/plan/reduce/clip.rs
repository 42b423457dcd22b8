//! Cuts the middle out of texts that are too large.

use super::reducer::{Limits, Reducer};
use crate::plan::entry::{Entry, Priority};
use crate::types::plan::Fate;
use crate::types::transcript::Role;

/// Text is uneven, so a clip is measured and tightened up to this many times.
const CLIP_ATTEMPTS: usize = 4;
/// A page fills the room up to this share, so that a small step can follow it without another cut.
const PAGE: f64 = 0.88;
/// Fresh results leave this share of the room for the log of a lean cut.
const LOG: f64 = 0.04;
/// They make way for an opening that takes, with all above it, no more than this share of the room.
const OPENING: f64 = 0.5;

impl Reducer<'_> {
    /// What is needed now, apart from the results, and what is pinned.
    pub(super) fn unclippable_cost(&self) -> f64 {
        self.cost_of(self.matching(|it| it.priority == Priority::Needed && it.role != Role::Tool))
            + self.cost_at(Priority::Pinned)
    }

    pub(super) fn for_log(&self) -> f64 {
        if self.limits.is_lean { LOG * self.limits.room } else { 0.0 }
    }

    /// Clips fresh results, which can be read again in parts, so that they do not push out the task,
    /// the decisions or the instructions. The user's newest text is clipped last, if that is allowed.
    pub(super) fn clip_needed(&mut self) {
        let Limits { budget, room, ceiling, user_clip, .. } = self.limits;
        let results = self.matching(|it| it.priority == Priority::Needed && it.role == Role::Tool);
        let own = self.cost_of(results.iter().copied());
        let with_opening =
            Some(self.cost_without(Priority::Unknown) - own).filter(|&it| it <= OPENING * room);
        let others = with_opening.unwrap_or_else(|| self.cost_without(Priority::Opening) - own)
            + self.for_log();
        if own + others > ceiling {
            let page =
                ((PAGE * room).min(ceiling) - others).max((ceiling - others) / 2.0).max(room / 4.0);
            let left = ceiling - self.unclippable_cost();
            // With no room at all, clipping to nothing would not make the request fit, only useless.
            self.level(results, if left > 0.0 { page.min(left) } else { budget / 8.0 });
        }
        let needed = self.cost_at(Priority::Needed) + self.cost_at(Priority::Pinned);
        let Some((_, goal)) = user_clip.filter(|&(above, _)| needed > above) else { return };
        let texts = self.matching(|it| {
            it.priority == Priority::Needed && matches!(it.role, Role::Tool | Role::User)
        });
        let others = needed - self.cost_of(texts.iter().copied());
        let wanted = (self.cost_without(Priority::Opening) - needed).min(goal / 2.0);
        self.level(
            texts,
            if others < goal {
                (goal - others - wanted).max((goal - others) / 2.0)
            } else {
                budget / 8.0
            },
        );
    }

    /// Clips the messages of one priority, so that together they take no more than is `available`.
    pub(super) fn clip_to(&mut self, priority: Priority, available: f64) {
        if self.cost_at(priority) > available && available > 0.0 {
            self.level(
                self.matching(|it| it.priority == priority && it.fate != Fate::Dropped),
                available,
            );
        }
    }

    /// One old message of over half the room would take all that is older along when it is dropped.
    pub(super) fn clip_oversized(&mut self, goal: f64) {
        let room = self.limits.room;
        for index in self.matching(|it| it.priority <= Priority::Unknown && it.role != Role::System)
        {
            let cost = self.entries[index].cost;
            if cost > room / 2.0 && self.total > goal && room > 0.0 {
                self.clip(index, (cost - (self.total - goal)).clamp(room / 4.0, room / 2.0));
            }
        }
    }

    /// Clips the largest of these entries to one size, so that all take what is `available`.
    fn level(&mut self, mut clippable: Vec<usize>, mut available: f64) {
        clippable.sort_by(|&a, &b| self.entries[a].cost.total_cmp(&self.entries[b].cost));
        for (done, &index) in clippable.iter().enumerate() {
            self.clip(index, available / (clippable.len() - done) as f64);
            available = (available - self.entries[index].cost).max(0.0);
        }
    }

    pub(super) fn clip(&mut self, index: usize, goal: f64) {
        let Entry { fate, cost, .. } = self.entries[index];
        let mut share = match fate {
            Fate::Kept if cost > goal => 1.0,
            Fate::Clipped(share) if cost > goal => share,
            _ => return,
        };
        let mut clipped = cost;
        for _ in 0..CLIP_ATTEMPTS {
            share *= (0.98 * goal / clipped).max(0.0) as f32;
            clipped = (self.price)(index, Fate::Clipped(share));
            if clipped <= goal {
                break;
            }
        }
        if clipped < cost {
            self.set(index, Fate::Clipped(share), clipped);
        }
    }
}
