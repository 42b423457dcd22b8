//! Decides what to cut from a request, and what to quote of that. It takes no lock and stores nothing.
//!
//! [`plan`] goes through three stages, and none of them calls an earlier one:
//!
//! 1. [`reuse`] finds what would be sent with no new cut: the whole request, or its last plan.
//! 2. [`room`] decides whether that leaves enough room, and if not has [`cut`] make a new plan:
//!    [`fold`] shortens unused tools, [`classify`] gives each item a priority, and [`reduce`] takes
//!    out the lowest.
//! 3. [`room`] spends what is free on recall.

mod classify;
mod cut;
mod depth;
mod entry;
mod fold;
mod lean;
mod media;
mod pins;
mod planner;
mod reduce;
mod reuse;
mod room;
mod slide;

use std::sync::Arc;

pub(crate) use self::media::sent as media_sent;
pub(crate) use self::pins::pinned;
pub(crate) use self::planner::{Candidate, Planner, Risk, UserText};
pub(crate) use self::slide::slid;
use crate::types::plan::{Plan, UNCUT};

/// `last` is the plan of the conversation's previous request.
pub(crate) fn plan(planner: &Planner, last: Option<&Arc<Plan>>) -> Candidate {
    let applies = |plan: &&Arc<Plan>| planner.applies(plan);
    let planner =
        &with_working_room(planner, || planner.under(last.filter(applies).unwrap_or(&UNCUT)));
    let reused = reuse::candidate(planner, last.filter(|_| !planner.is_summary));
    let is_whole = !reused.plan.is_cut() && planner.fits_as_it_is(&reused);
    let chosen = if is_whole { reused } else { room::divide(planner, reused) };
    let chosen = media::shed(planner, &chosen).unwrap_or(chosen);
    let needs_care = planner.estimator.strips_reasoning && !chosen.plan.is_cut();
    match last.filter(|last| needs_care && planner.applies(last)) {
        Some(last) if last.messages.is_empty() && !planner.is_summary => planner.under(last),
        // Reasoning that was signed over a cut history is void once the history is whole again.
        Some(_) => {
            Some(planner.without_recalls(&chosen)).filter(|it| it.plan.is_cut()).unwrap_or(chosen)
        }
        None => chosen,
    }
}

/// The cuts of `refused` again, after the planner's view of signed reasoning has changed.
pub(crate) fn replan(planner: &Planner, refused: &Candidate) -> Candidate {
    let planner = &with_working_room(planner, || refused.clone());
    room::divide(planner, planner.without_recalls(refused))
}

fn with_working_room<'a>(planner: &Planner<'a>, known: impl FnOnce() -> Candidate) -> Planner<'a> {
    planner.with_working_room(known, |plan| {
        let choose = || fold::choose(planner.estimator.request, planner.policy, planner.budget);
        plan.shared_folding().or_else(|| choose().map(Arc::new))
    })
}
