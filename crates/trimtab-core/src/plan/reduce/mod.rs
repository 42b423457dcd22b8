//! Makes a history smaller: clips, then clears, then drops, from the lowest priority up.
//!
//! Ordinary history is cut down to a target below the budget, so that the next cut is far off. All
//! else is touched only if the request would not fit otherwise.

mod clear;
mod clip;
mod drop;
mod reducer;
mod steps;
#[cfg(test)]
mod tests;

pub(super) use self::reducer::Limits;
use self::reducer::Reducer;
use self::steps::Steps;
use super::entry::{Entry, Priority};
use crate::types::plan::Fate;
use crate::types::policy::Policy;

/// The deviation of an anchored estimate, as a share of the room.
const USUAL_DEVIATION: f64 = 0.005;
/// The share of the room that may be sent without a margin, where that is risked.
const RISKED: f64 = 0.95;
/// Notes take at most this share of what the higher priorities leave of the target.
const NOTES_OF_SPARE: f64 = 0.7;
/// Only this much of the room beyond the target counts as left for them, or they would undo a deep cut.
const OVERSHOOT: f64 = 0.25;
/// A priority that does not fit is reduced to this share of what there is for it.
const SHRUNK: f64 = 0.8;
/// An opening is clipped to this share of the room, or an agent would have none for its own steps.
const MAX_OPENING: f64 = 0.75;

/// Cuts further until the history is down to its target, or nothing more may go. Returns the room
/// that is left for notes. `price` tells what an entry would cost under another fate.
pub(super) fn reduce(
    entries: &mut [Entry],
    limits: Limits,
    policy: &Policy,
    price: &dyn Fn(usize, Fate) -> f64,
) -> f64 {
    let steps = Steps::of(entries);
    let mut reducer = Reducer::new(entries, steps, limits, price);
    // Later requests need their margin too, which would otherwise come out of the space to grow in.
    let mut target =
        (limits.room * (limits.trim_to - policy.margin * USUAL_DEVIATION)).min(limits.ceiling);

    if let Some(window) = limits.beyond_cap.filter(|_| reducer.unclippable_cost() > limits.room) {
        // No cut can meet the cap, so only the window is a reason to cut more than history.
        (reducer.limits.room, reducer.limits.ceiling) = (window, RISKED * window);
    }
    let mut floor = reducer.cost_without(Priority::History);
    if limits.may_risk && (reducer.limits.ceiling..RISKED * limits.room).contains(&floor) {
        reducer.limits.ceiling = floor.midpoint(limits.room);
    }
    let ceiling = reducer.limits.ceiling;
    if floor > ceiling - reducer.for_log() {
        reducer.clip_needed();
    }
    if reducer.total > ceiling || limits.is_lean {
        reducer.clip_to(Priority::Opening, MAX_OPENING * reducer.limits.room);
        floor = reducer.cost_without(Priority::History);
    }
    // A target that cannot be reached would take all history along, and for good.
    if floor > target {
        target = floor.midpoint(limits.ceiling.max(floor.min(ceiling))).min(ceiling).max(target);
    }

    let goal = target - limits.notes.min(NOTES_OF_SPARE * (target - floor).max(0.0));
    if limits.is_lean {
        reducer.drop(Priority::History, f64::NEG_INFINITY);
    } else {
        reducer.drop(Priority::Repeat, goal);
        reducer.clip_oversized(goal);
        reducer.clear(goal, policy.clear_after_turns);
        reducer.drop(Priority::History, goal);
    }
    for priority in [
        Priority::Recent,
        Priority::Unknown,
        Priority::Opening,
        Priority::Decision,
        Priority::Task,
        Priority::InForce,
    ] {
        if reducer.total <= ceiling {
            break;
        }
        let others = reducer.total - reducer.cost_at(priority);
        let available = SHRUNK * (ceiling - others);
        if available > 0.0 && matches!(priority, Priority::Opening | Priority::Task) {
            reducer.clip_to(priority, available);
        }
        if reducer.total > ceiling {
            reducer.drop(priority, ceiling.min(others + available));
        }
    }
    // Where what stays overshoots the target, notes share what is left with the turns to come.
    let left = limits.ceiling.min(target + OVERSHOOT * limits.room) - reducer.total;
    (target - reducer.total).max(limits.notes.min(left / 2.0))
}
