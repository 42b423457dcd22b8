//! Some clients answer a second read of a file with a line that says it is unchanged. That is of no
//! use once the first read has been cut, so what is known of the file is brought back.

use std::sync::Arc;

use super::{Block, lines, spend};
use crate::estimate::Estimator;
use crate::history;
use crate::history::files::{self, Scope};
use crate::history::view::Origin;
use crate::types::addition::{Addition, Purpose};
use crate::types::facts::Output;
use crate::types::plan::{Fate, Plan};

/// For the first unread result that needs it, in this many tokens at most.
pub(crate) fn take(estimator: &Estimator, plan: &Plan, tokens: f64) -> Option<Arc<Addition>> {
    let (request, transcript) = (estimator.request, &estimator.request.transcript);
    let is_served = |at: &usize| super::is_served(request, plan, *at);
    let is_sent = |at| plan.fate(transcript.lead(), at) == Fate::Kept;
    (transcript.ending()..transcript.len()).filter(|at| !is_served(at)).find_map(|host| {
        let file =
            history::facts(request, host).actions.iter().find_map(|it| match &it.output {
                Output::Unchanged(file) => Some(file),
                _ => None,
            })?;
        let views = files::views(request, &Scope { from: 0, host, is_sent: &is_sent });
        let view = views
            .iter()
            .rfind(|it| matches!(it.origin, Origin::File(own) if own.is(file, None)))?;
        let all = lines::pieces(view, |_| true);
        if plan.additions().iter().any(|it| all.iter().all(|own| it.pieces.contains(own))) {
            return None;
        }
        Block { estimator, purpose: Purpose::Repeat, host, tokens }.fill(|mut left| {
            let sizes =
                view.lines.iter().map(|line| line.parts.iter().map(|it| it.len() + 2).sum());
            let fitting = sizes.take_while(|&size| spend(&mut left, size)).count();
            lines::pieces(view, |at| at < fitting)
        })
    })
}
