//! The shape of a history: steps that cannot be parted, grouped in turns.

use std::ops::Range;

use super::Entry;
use crate::types::plan::Fate;
use crate::types::transcript::{Role, Worth};

/// Consecutive entries that go or stay together: a message, or calls with their results.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) range: Range<usize>,
    pub(super) role: Role,
    /// The newest user message, unread results and the ending are always kept.
    pub(super) is_pinned: bool,
    pub(super) hold: Hold,
}

/// A step goes only when all with less of a hold are gone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    None,
    Held,
    Opening,
    Needed,
}

pub(super) fn steps(entries: &[Entry]) -> Vec<Step> {
    let newest_user = entries.iter().rposition(|entry| entry.role == Role::User);
    let ending = entries.iter().rposition(|entry| entry.role != Role::System).unwrap_or(0);
    let is_settled = |entry: &Entry| matches!(entry.role, Role::Assistant | Role::Tool);
    let unread = entries.iter().rposition(is_settled).filter(|&at| entries[at].role == Role::Tool);
    let ending = unread.unwrap_or(ending);
    let (mut steps, mut end, mut reach) =
        (Vec::with_capacity(entries.len()), entries.len(), usize::MAX);
    for (index, entry) in entries.iter().enumerate().rev() {
        reach = reach.min(entry.step);
        if reach >= index {
            let range = index..end;
            let is_pinned = end > ending || newest_user.is_some_and(|at| range.contains(&at));
            let is_needed = |it: &Entry| it.worth == Worth::Needed && it.fate != Fate::Dropped;
            let hold = if entries[range.clone()].iter().any(is_needed) {
                Hold::Needed
            } else {
                Hold::None
            };
            steps.push(Step { range, role: entry.role, is_pinned, hold });
            end = index;
        }
    }
    steps.reverse();
    steps
}

/// Splits steps into turns. What precedes the first user message is a turn without an opener.
pub(super) fn turns(steps: &[Step]) -> impl Iterator<Item = Turn<'_>> {
    steps.chunk_by(|_, next| next.role != Role::User).map(Turn)
}

#[derive(Clone, Copy)]
pub(super) struct Turn<'a>(pub(super) &'a [Step]);

impl<'a> Turn<'a> {
    pub(super) fn opener(self) -> Option<&'a Step> {
        self.0.first().filter(|step| step.role == Role::User)
    }

    /// The step that the next turn follows. It stays as long as the opener, so that roles alternate.
    pub(super) fn closer(self) -> Option<&'a Step> {
        self.0.iter().rfind(|step| !matches!(step.role, Role::System | Role::User))
    }

    /// Whether any of it stays, so that its opener and its closer must.
    pub(super) fn stays(self) -> bool {
        self.0
            .iter()
            .any(|step| (step.is_pinned || step.hold > Hold::None) && step.role != Role::System)
    }
}
