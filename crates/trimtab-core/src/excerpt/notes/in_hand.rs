//! What the agent has in hand: the files and outputs that its current task has used, each whole.
//!
//! Nothing is added to fill the room. An agent reads again what it needs in one step, and guesses at
//! that would only bring the next cut sooner.

use super::{Space, is_lost, log, oldest_quoted};
use crate::excerpt::{Block, lines};
use crate::history;
use crate::history::files::{self, Scope};
use crate::history::view::{Origin, View};
use crate::types::addition::{Piece, Style};
use crate::types::facts::{Kind, Outcome};
use crate::types::plan::Fate;
use crate::types::transcript::Role;

/// Ages are in steps. What is this fresh may take more than the usual space.
const FRESH: usize = 2;
/// A new task may build on what the last one had in hand for this long, unless it starts by looking elsewhere.
const HANDED_OVER: usize = 8;
/// A search has soon served its purpose.
const MAX_AGE_OF_SEARCH: usize = 7;
/// Files are followed through this many steps.
const FOLLOWED: usize = 120;
/// Of a file that does not fit, this many lines are kept on each side of those that were edited or read again.
const CONTEXT: usize = 15;
/// No text has more bytes to a token, so a longer one cannot fit.
const MAX_BYTES_PER_TOKEN: f64 = 12.0;

pub(super) fn pieces(block: &Block, fates: &[Fate], space: Space) -> Vec<Piece> {
    let (request, transcript) = (block.estimator.request, &block.estimator.request.transcript);
    let starts_step =
        |&at: &usize| transcript[at].role == Role::Assistant && transcript[at].step as usize == at;
    let newest_steps =
        Vec::from_iter((0..transcript.len()).rev().filter(starts_step).take(FOLLOWED));
    let age = |index: usize| newest_steps.partition_point(|&start| start > index);
    let from = newest_steps.last().copied().unwrap_or(0).max(oldest_quoted(request, fates));
    let views = files::views(
        request,
        &Scope { from, host: block.host, is_sent: &|at| !is_lost(fates[at]) },
    );

    let looks =
        |at: usize| history::facts(request, at).actions.iter().any(|it| it.kind.only_looks());
    let has_moved_on = (space.task.max(from)..transcript.len()).any(looks);
    let lingers = space.lingers + if has_moved_on { 0 } else { HANDED_OVER };
    let is_in_use = |view: &View, used: usize| {
        let for_its_kind = match view.origin {
            Origin::Output(action) if action.kind == Kind::Runs => {
                usize::from(action.outcome == Outcome::Failed) * (FRESH + 1)
            }
            Origin::Output(action) if action.kind == Kind::Searches => MAX_AGE_OF_SEARCH,
            Origin::Output(action) if action.kind == Kind::Other => {
                // The log has the first line.
                usize::from(view.lines.len() > 1) * (HANDED_OVER + space.lingers)
            }
            _ => FOLLOWED,
        };
        age(used) < for_its_kind && (used >= space.task || age(used) < lingers)
    };
    let bytes =
        |view: &View| view.lines.iter().flat_map(|it| &it.parts).map(|it| it.len()).sum::<usize>();
    let mut wanted = Vec::from_iter(views.iter().filter(|it| is_in_use(it, it.used)));
    wanted.sort_by_cached_key(|it| (age(it.used) > FRESH, bytes(it) * (1 + age(it.used))));

    let (mut taken, mut chosen) = (0.0, Vec::new());
    for view in wanted {
        let left =
            if age(view.used) <= FRESH { space.most } else { space.usual.min(space.most) } - taken;
        let is_near_use = |at: usize| {
            let near =
                &view.lines[at.saturating_sub(CONTEXT)..view.lines.len().min(at + CONTEXT + 1)];
            near.iter().any(|it| it.used.is_some_and(|used| is_in_use(view, used)))
        };
        let may_fit = bytes(view) as f64 <= MAX_BYTES_PER_TOKEN * left;
        let whole = may_fit.then(|| lines::pieces(view, |_| true));
        let parts = std::iter::once_with(|| lines::pieces(view, is_near_use));
        let choices = whole.into_iter().chain(parts).filter(|it| !it.is_empty());
        let mut choices = choices
            .map(|lines| [heading(block, view), lines].concat())
            .map(|it| (block.cost(&it), it));
        if let Some((cost, pieces)) = choices.find(|it| it.0 <= left) {
            taken += cost;
            chosen.push((view.used, pieces));
        }
    }
    chosen.sort_by_key(|it| it.0);
    chosen.into_iter().flat_map(|it| it.1).collect()
}

fn heading(block: &Block, view: &View) -> Vec<Piece> {
    match view.origin {
        Origin::File(file) => log::path(file, Style::File),
        Origin::Output(action) => {
            let subject = log::subject(block.estimator.request, action);
            [Piece::new(action.tool, Style::Output)].into_iter().chain(subject).collect()
        }
    }
}
