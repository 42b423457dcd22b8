//! What a conversation's prompts cost, with trimtab and without. The proxy and replay both ask here.
//!
//! Each request has really gone only one of the two ways. Its counts price that way, and show the
//! state that the cache would have been in on the other.

mod meter;
mod prices;

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

pub use meter::{Counted, Meter, Metered, Prompt, Route};
pub use prices::{Prices, Rates, Retention};

/// The input of some requests, with trimtab and going direct.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Bill {
    /// Going direct.
    pub without: Traffic,
    /// Through trimtab.
    pub with: Traffic,
}

/// The prompts of some requests, on one of the two ways.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// How many there are.
    pub requests: u64,
    /// Those that the window could not hold beside the reply's reserve, or that a strict cap refuses.
    pub overflows: u64,
    /// Their size.
    pub tokens: f64,
    /// The tokens that are read from the cache.
    pub reused_tokens: f64,
    /// In tokens at the full input price.
    pub cost: f64,
    /// The cost of the requests whose model's price is known.
    pub dollars: f64,
    /// How many requests those are.
    pub priced: u64,
}

impl Traffic {
    /// The tokens that the server has to compute.
    pub fn prefill(&self) -> f64 {
        self.tokens - self.reused_tokens
    }

    /// The cost in dollars, if every request's price is known.
    pub fn money(&self) -> Option<f64> {
        (self.priced == self.requests && self.requests > 0).then_some(self.dollars)
    }

    /// The cost in the best unit that there is. Only money weighs several models rightly.
    pub fn amount(&self) -> f64 {
        self.money().unwrap_or(self.cost)
    }
}

impl Bill {
    /// The bill as a share of going direct, if there is any.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.with.amount() / self.without.amount()).filter(|it| it.is_finite())
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.overflows += other.overflows;
        self.tokens += other.tokens;
        self.reused_tokens += other.reused_tokens;
        self.cost += other.cost;
        self.dollars += other.dollars;
        self.priced += other.priced;
    }
}

impl AddAssign for Bill {
    fn add_assign(&mut self, other: Self) {
        self.without += other.without;
        self.with += other.with;
    }
}
