//! Decides which budgets deserve an event, so that a client that keeps changing its allowance cannot flood the log.

use std::collections::VecDeque;

use crate::types::budget::Budget;

const MAX_REMEMBERED: usize = 64;
/// How long a budget that nobody uses still counts as lately announced, in seconds.
const LATELY: u64 = 3_600;

/// Changes of nothing but the allowance are announced this often a period, then only counted.
const MAX_ALLOWANCE_CHANGES: u32 = 48;
const PERIOD: u64 = 600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Announcement {
    None,
    Event { previous_budget: Option<u32> },
    CountOnly,
}

/// Decides which budgets to announce. There is one for each upstream and model.
#[derive(Default)]
pub(crate) struct Announcer {
    lately: VecDeque<(Budget, u64)>,
    period_start: u64,
    allowance_changes: u32,
}

impl Announcer {
    /// `conversations` and `callers` are the last budgets that each of those ran on. A request that
    /// `starts_lowering` its conversation's output allowance is news even under the same budget.
    pub(crate) fn weigh(
        &mut self,
        budget: Budget,
        conversations: Option<Budget>,
        callers: Option<Budget>,
        starts_lowering: bool,
        now: u64,
    ) -> Announcement {
        self.lately.retain(|&(_, used)| now < used + LATELY);
        let has_known_basis = self.lately.iter().any(|(known, _)| known.has_basis_of(&budget));
        let was_announced = self.remember(budget, now);
        let other_window =
            callers.filter(|it| (it.window, it.source) != (budget.window, budget.source));
        let (previous, is_allowance_only) = match (conversations, other_window) {
            (Some(last), _) if last == budget && !starts_lowering => return Announcement::None,
            (Some(last), _) => (Some(last), last.has_basis_of(&budget)),
            (None, Some(last)) => (Some(last), false),
            (None, None) if was_announced && !starts_lowering => return Announcement::None,
            (None, None) => (None, has_known_basis),
        };
        if is_allowance_only && !self.has_turn(now) {
            return Announcement::CountOnly;
        }
        Announcement::Event { previous_budget: previous.map(|it| it.effective_budget) }
    }

    fn remember(&mut self, budget: Budget, now: u64) -> bool {
        if let Some((_, used)) = self.lately.iter_mut().find(|(known, _)| *known == budget) {
            *used = now;
            return true;
        }
        self.lately.truncate(MAX_REMEMBERED - 1);
        self.lately.push_front((budget, now));
        false
    }

    fn has_turn(&mut self, now: u64) -> bool {
        if now >= self.period_start + PERIOD {
            (self.period_start, self.allowance_changes) = (now, 0);
        }
        self.allowance_changes = self.allowance_changes.saturating_add(1);
        self.allowance_changes <= MAX_ALLOWANCE_CHANGES
    }
}
