//! What requests have cost, against going direct.

use serde::{Deserialize, Serialize, Serializer};
use trimtab_core::bill::{Bill, Meter, Metered, Prompt, Route, Traffic};
use trimtab_core::{Overlap, Source, Usage};

use crate::telemetry::Record;

/// A bill as it is shown. Tokens are the upstream's counts where it gave any.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Statement {
    /// The input bill as a share of going direct. There is none if going direct was not possible.
    pub(crate) bill_ratio: Option<f64>,
    /// In tokens at the full input price, and at list prices.
    bill_tokens: u64,
    direct_bill_tokens: Option<u64>,
    pub(crate) bill_dollars: Option<f64>,
    direct_bill_dollars: Option<f64>,
    prompt_tokens: u64,
    /// The prompt tokens that did not come from the cache.
    pub(crate) prefill_tokens: u64,
}

impl Statement {
    /// One conversation's. If a part of it could not have gone direct, then none of it could.
    pub(super) fn of_conversation(bill: &Bill) -> Self {
        Self::new(bill, bill.without.overflows == 0)
    }

    /// That of several conversations. Where only the window has caused cuts, nothing can be compared.
    pub(crate) fn of_all(bill: &Bill) -> Self {
        Self::new(bill, bill.without.overflows == 0 || bill.with.cost != bill.without.cost)
    }

    fn new(bill: &Bill, has_direct: bool) -> Self {
        let direct = has_direct.then_some(bill.without);
        Self {
            bill_ratio: direct.and(bill.ratio()),
            bill_tokens: bill.with.cost.round() as u64,
            direct_bill_tokens: direct.map(|it| it.cost.round() as u64),
            bill_dollars: bill.with.money(),
            direct_bill_dollars: direct.and_then(|it| it.money()),
            prompt_tokens: bill.with.tokens as u64,
            prefill_tokens: bill.with.prefill() as u64,
        }
    }
}

pub(super) fn of_conversation<S: Serializer>(bill: &Bill, to: S) -> Result<S::Ok, S::Error> {
    Statement::of_conversation(bill).serialize(to)
}

pub(super) fn of_all<S: Serializer>(bill: &Bill, to: S) -> Result<S::Ok, S::Error> {
    Statement::of_all(bill).serialize(to)
}

/// Prices one conversation's requests, as the upstream accepts them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    meter: Meter,
    /// The last request's size as it came, and as it was sent.
    last: Option<(f64, f64)>,
}

impl Ledger {
    pub(super) fn charge(&mut self, record: &Record, overlap: Overlap) -> Bill {
        let (exchange, usage) = (&record.exchange, record.usage.as_ref());
        let reported = usage.and_then(Usage::prompt_tokens).filter(|&it| it > 0);
        // A count can hold what a server's search added. That is paid for, but is no part of the history.
        let is_believed = record.lesson.as_ref().is_some_and(|it| it.sample.is_believed());
        let [billed, sent] = [reported, reported.filter(|_| is_believed)]
            .map(|it| f64::from(it.unwrap_or(exchange.estimate())));
        let whole = self.whole(record, sent, overlap);
        // A conversation that is first seen under an old cut has all that was cut in the direct cache.
        let overlap = match self.last.is_none() && !overlap.has_new_cut {
            true => Overlap { original: Some((whole - sent) as u32), sent: Some(0), ..overlap },
            false => overlap,
        };
        self.last = Some((whole, sent));

        let budget = exchange.budget();
        let overflows = match budget.capped {
            true => budget.source != Source::Fallback && whole > budget.derived_budget.into(),
            false => record.is_trimmed(),
        };
        let counted = usage.filter(|_| reported.is_some()).map(Usage::counted).unwrap_or_default();
        // Providers pass over some changes, such as in a line of Claude Code's, so their word decides.
        let is_void = overlap.has_new_start && counted.cached.is_none();
        let shared = |tokens: Option<u32>| if is_void { Some(0.0) } else { tokens.map(f64::from) };
        let direct = (whole + billed - sent).max(0.0);
        let request = Metered {
            direct: Prompt { tokens: direct, shared: shared(overlap.original), overflows },
            fitted: Prompt { tokens: billed, shared: shared(overlap.sent), overflows: false },
            has_new_cut: overlap.has_new_cut,
            fixed_tokens: overlap.fixed_tokens.into(),
            route: Route::Fitted,
            counted,
            seconds: Some(record.started_ms as f64 / 1e3),
        };
        let Bill { with, without } = self.meter.add(&request, &record.prices);
        // A request that could not have gone direct saves nothing.
        Bill { with, without: if overflows { Traffic { overflows: 1, ..with } } else { without } }
    }

    /// The request's size as it came. Its growth is known far better than the size of all that was cut.
    fn whole(&self, record: &Record, sent: f64, overlap: Overlap) -> f64 {
        let exchange = &record.exchange;
        match (self.last, overlap.has_new_cut, overlap.original) {
            _ if !record.is_trimmed() => sent,
            (Some((whole, before)), false, _) => {
                whole + sent - before - f64::from(overlap.recalled)
            }
            (Some((whole, _)), true, None) if overlap.added > 0 => whole + f64::from(overlap.added),
            _ => sent + f64::from(exchange.original_estimate()) - f64::from(exchange.estimate()),
        }
    }
}
