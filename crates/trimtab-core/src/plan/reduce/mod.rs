//! Reduces a history by clipping, clearing and dropping. It sees roles and costs, and nothing of any wire format.

mod clear;
mod drop;
mod hold;
#[cfg(test)]
mod tests;
mod turns;

use self::turns::{Hold, Step};
use crate::types::plan::Fate;
use crate::types::policy::Policy;
use crate::types::transcript::{Role, Worth};

/// Of an anchored estimate, as a share of the room.
const USUAL_DEVIATION: f64 = 0.005;
/// The share of the room that may be sent without a margin, where that is risked.
const RISKED: f64 = 0.95;
/// Notes take at most this share of what the pinned steps leave of the target.
const NOTES_OF_SPARE: f64 = 0.7;
/// Text is uneven, so a clip is measured and tightened up to this many times.
const CLIP_ATTEMPTS: usize = 4;

/// One item of the history.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) role: Role,
    /// The earliest entry that this one cannot be parted from.
    pub(crate) step: usize,
    pub(crate) fate: Fate,
    /// Under its present fate.
    pub(crate) cost: f64,
    pub(crate) may_clear: bool,
    pub(crate) worth: Worth,
}

/// In tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) budget: f64,
    /// The share of the room that the history is cut to.
    pub(crate) trim_to: f64,
    /// The budget less tools and leading system messages.
    pub(crate) room: f64,
    /// The room less the estimate's margin: the most that the history may take.
    pub(crate) ceiling: f64,
    /// What notes would like of the target.
    pub(crate) notes: f64,
    pub(crate) may_clip_user: bool,
    /// The margin is all guess, and a refusal could be mended.
    pub(crate) may_risk: bool,
}

pub(crate) struct Outcome {
    /// The room that is left for notes.
    pub(crate) for_notes: f64,
    pub(crate) has_cut_opening: bool,
}

/// Cuts further until the history is down to its target, or nothing more may go.
/// `price` tells what an entry would cost under another fate.
pub(crate) fn extend(
    entries: &mut [Entry],
    limits: Limits,
    policy: &Policy,
    price: &dyn Fn(usize, Fate) -> f64,
) -> Outcome {
    let mut steps = turns::steps(entries);
    let total = entries.iter().map(|entry| entry.cost).sum();
    // Later requests need their margin too, which would otherwise come out of the space to grow in.
    let target =
        (limits.room * (limits.trim_to - policy.margin * USUAL_DEVIATION)).min(limits.ceiling);
    let mut ladder = Ladder { entries, limits, policy, price, total, target };
    let pinned = ladder.clip_pinned(&steps);
    let opening = ladder.hold(&mut steps, pinned);
    let staying = pinned + ladder.cost_of(opening.iter().copied());
    // A target that cannot be reached would take all history along, and for good.
    if staying > ladder.target {
        ladder.target =
            staying.midpoint(ladder.limits.ceiling).min(ladder.limits.ceiling).max(ladder.target);
    }
    let (target, spare) = (ladder.target, (ladder.target - staying).max(0.0));
    ladder.target -= limits.notes.min(NOTES_OF_SPARE * spare);
    ladder.clip_old(&steps);
    ladder.clear(&steps);
    ladder.drop(&mut steps, &opening);
    let is_cut = |&at: &usize| {
        ladder.entries[at].role == Role::User && ladder.entries[at].fate != Fate::Kept
    };
    Outcome {
        // Where what is held overshoots the target, notes share what is left with the turns to come.
        for_notes: (target - ladder.total)
            .max(limits.notes.min((limits.ceiling - ladder.total) / 2.0)),
        has_cut_opening: opening.iter().any(is_cut),
    }
}

struct Ladder<'a> {
    entries: &'a mut [Entry],
    limits: Limits,
    policy: &'a Policy,
    price: &'a dyn Fn(usize, Fate) -> f64,
    total: f64,
    target: f64,
}

impl Ladder<'_> {
    /// Returns what stays in any case.
    fn clip_pinned(&mut self, steps: &[Step]) -> f64 {
        let pinned: Vec<usize> = indexes(steps, true).collect();
        self.risk(self.cost_of(pinned.iter().copied()));
        self.clip_to_half(&pinned, |role| role == Role::Tool);
        // The user's own words are clipped when they are too long, not when they merely might be.
        if self.limits.may_clip_user && self.cost_of(pinned.iter().copied()) > self.limits.room {
            self.clip_to_half(&pinned, |role| matches!(role, Role::Tool | Role::User));
        }
        self.cost_of(pinned) + self.cost_of(self.lasting(steps))
    }

    /// What the model has not read yet is tried whole, if the best guess is that it fits.
    fn risk(&mut self, cost: f64) {
        let Limits { room, ceiling, may_risk, .. } = self.limits;
        if may_risk && (ceiling..RISKED * room).contains(&cost) {
            self.limits.ceiling = cost.midpoint(room);
        }
    }

    /// If the pinned entries do not fit, levels the largest that may be clipped.
    fn clip_to_half(&mut self, pinned: &[usize], may_clip: impl Fn(Role) -> bool) {
        let Limits { budget, room, ceiling, .. } = self.limits;
        if self.cost_of(pinned.iter().copied()) <= ceiling {
            return;
        }
        let (clippable, others): (Vec<usize>, Vec<usize>) =
            pinned.iter().partition(|&&index| may_clip(self.entries[index].role));
        let fixed = self.cost_of(others);
        // A long task may take half the room by itself; its results still need some.
        let half = (room / 2.0 - fixed).max((ceiling - fixed) / 2.0);
        // With no room at all, clipping to nothing would not make the request fit, only useless.
        let is_hopeless = fixed >= ceiling;
        self.level(clippable, if is_hopeless { budget / 8.0 } else { half.min(ceiling - fixed) });
    }

    /// Clips the largest of these entries to one size, so that all take what is `available`.
    fn level(&mut self, mut clippable: Vec<usize>, mut available: f64) {
        clippable.sort_by(|&a, &b| self.entries[a].cost.total_cmp(&self.entries[b].cost));
        for (done, &index) in clippable.iter().enumerate() {
            self.clip(index, available / (clippable.len() - done) as f64);
            available = (available - self.entries[index].cost).max(0.0);
        }
    }

    fn clip_old(&mut self, steps: &[Step]) {
        let room = self.limits.room;
        let ordinary = steps.iter().filter(|step| !step.is_pinned && step.hold != Hold::Opening);
        for index in ordinary.flat_map(|step| step.range.clone()) {
            let Entry { role, cost, .. } = self.entries[index];
            if role != Role::System && cost > room / 2.0 && !self.is_done() {
                let enough = cost - (self.total - self.target);
                self.clip(index, enough.min(room / 2.0).max(room / 4.0));
            }
        }
    }

    fn clip(&mut self, index: usize, goal: f64) {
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

    fn set(&mut self, index: usize, fate: Fate, cost: f64) {
        let entry = &mut self.entries[index];
        self.total += cost - entry.cost;
        (entry.fate, entry.cost) = (fate, cost);
    }

    /// The entries that are no history, unless they are pinned or already gone.
    fn lasting(&self, steps: &[Step]) -> Vec<usize> {
        let is_lasting =
            |entry: &Entry| entry.worth == Worth::Lasting && entry.fate != Fate::Dropped;
        if !self.entries.iter().any(is_lasting) {
            return Vec::new();
        }
        indexes(steps, false).filter(|&index| is_lasting(&self.entries[index])).collect()
    }

    fn cost_of(&self, indexes: impl IntoIterator<Item = usize>) -> f64 {
        indexes.into_iter().map(|index| self.entries[index].cost).sum()
    }

    fn is_done(&self) -> bool {
        self.total <= self.target
    }
}

fn indexes(steps: &[Step], pinned: bool) -> impl Iterator<Item = usize> {
    steps.iter().filter(move |step| step.is_pinned == pinned).flat_map(|step| step.range.clone())
}
