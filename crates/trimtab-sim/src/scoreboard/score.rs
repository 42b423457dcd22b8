//! Adds up how well requests were fitted.

use trimtab_core::loss::Share;

use super::case::{self, Case};
use crate::quantile;
use crate::upstream::{Kind, Prompt, structure};

const CACHED_PRICE: f64 = 0.1;

/// What came of one request.
pub(super) struct Outcome {
    /// The last thing that was sent for it.
    pub(super) sent: Prompt,
    pub(super) is_accepted: bool,
    pub(super) attempts: usize,
    pub(super) estimate: f64,
}

#[derive(Clone, Default)]
pub struct Score {
    /// These three are of oversized requests that can fit.
    pub accepted: Share,
    pub first_time: Share,
    pub first_kept: Share,
    /// Of all requests.
    pub broken: u32,
    /// Of requests under 90% of the budget.
    pub needless: Share,
    /// These three are of accepted oversized requests.
    pub budget_used: Share,
    pub prefix_reused: Share,
    pub cost: Share,
    pub errors: Vec<f64>,
}

impl Score {
    pub(super) const HEADER: &str = "oversized | accepted | first time | broken | needless | budget used | prefix reused | first kept | input cost | error p50 | error p99";

    pub(super) fn add(
        &mut self,
        case: &Case,
        original: &Prompt,
        outcome: &Outcome,
        previous: Option<&Prompt>,
    ) {
        let (sent, budget) = (&outcome.sent, case.budget());
        let (size, tokens) = (original.tokens(), sent.tokens());
        let is_under = |tokens: u32| f64::from(tokens) < 0.9 * f64::from(budget);
        self.broken += u32::from(!structure::damage(original, sent).is_empty());
        if is_under(size) {
            self.needless.count(tokens != size);
        }
        if outcome.is_accepted {
            self.errors.push((outcome.estimate / f64::from(tokens) - 1.0).abs());
        }
        if size <= budget {
            return;
        }
        if is_under(case::indispensable(original)) {
            let first = |prompt: &Prompt| {
                prompt.messages.iter().find(|it| it.kind == Kind::User).map(|it| it.hash)
            };
            self.accepted.count(outcome.is_accepted);
            self.first_time.count(outcome.is_accepted && outcome.attempts == 1);
            self.first_kept.count(first(original) == first(sent));
        }
        if outcome.is_accepted {
            let reused = previous.map_or(0, |previous| sent.tokens_shared_with(previous));
            self.budget_used.add(f64::from(tokens) / f64::from(budget), 1);
            self.prefix_reused.add(reused, tokens);
            self.cost.add(f64::from(tokens - reused) + CACHED_PRICE * f64::from(reused), budget);
        }
    }

    pub(super) fn row(&self) -> String {
        let percent = |value: f64, decimals: usize| {
            if value.is_nan() { "-".to_owned() } else { format!("{value:.decimals$}%") }
        };
        let error = |share| percent(100.0 * quantile(&self.errors, share), 2);
        let cells = [
            self.accepted.whole.to_string(),
            percent(self.accepted.percent(), 2),
            percent(self.first_time.percent(), 2),
            self.broken.to_string(),
            percent(self.needless.percent(), 2),
            percent(self.budget_used.percent(), 1),
            percent(self.prefix_reused.percent(), 1),
            percent(self.first_kept.percent(), 1),
            percent(self.cost.percent(), 1),
            error(0.5),
            error(0.99),
        ];
        let widths = Self::HEADER.split(" | ").map(str::len);
        cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:>width$}"))
            .collect::<Vec<_>>()
            .join(" | ")
    }
}
