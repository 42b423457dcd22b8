//! Adds up how well requests were fitted.

use crate::quantile;
use crate::replay::{Played, Share, bill};
use crate::upstream::{Kind, Prompt, structure};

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

    pub(super) fn add(&mut self, played: &Played, budget: u32) {
        let (original, sent) = (&played.original, &played.sent.prompt);
        let (size, tokens) = (original.tokens(), sent.tokens());
        self.broken += u32::from(!structure::damage(original, sent).is_empty());
        if 10 * size < 9 * budget {
            self.needless.count(tokens != size);
        }
        if played.is_served {
            self.errors.push((played.estimate / f64::from(tokens) - 1.0).abs());
        }
        if size <= budget {
            return;
        }
        if played.can_fit(budget) {
            let first = |prompt: &Prompt| {
                prompt.messages.iter().find(|it| it.kind == Kind::User).map(|it| it.hash)
            };
            self.accepted.count(played.is_served);
            self.first_time.count(played.is_served && played.attempts == 1);
            self.first_kept.count(first(original) == first(sent));
        }
        if played.is_served {
            self.budget_used.add(f64::from(tokens) / f64::from(budget), 1);
            self.prefix_reused.add(played.reused(), tokens);
            self.cost.add(bill::price(sent.tokens(), played.reused(), 1.0), budget);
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
