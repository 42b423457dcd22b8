//! The requests, the tokens and the bill of each client, on one upstream and model.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::{Counter, IntCounter};
use trimtab_core::Usage;
use trimtab_core::bill::Bill;

use super::families::Families;
use super::metrics::{NONE, OTHER};
use super::{Names, Outcome};
use crate::settings::MAX_NAMED_CLIENTS;

pub(super) struct Spending {
    families: Arc<Families>,
    names: Arc<Names>,
    by_client: Mutex<HashMap<Box<str>, Counters>>,
}

struct Counters {
    requests: [IntCounter; Outcome::LABELS.len()],
    /// The counters of prompt tokens, cached tokens and output tokens.
    tokens: [IntCounter; 3],
    /// The bill and the direct bill in tokens, and both in dollars.
    bills: [Counter; 4],
}

impl Spending {
    pub(super) fn new(families: &Arc<Families>, names: &Arc<Names>) -> Self {
        Self {
            families: Arc::clone(families),
            names: Arc::clone(names),
            by_client: Mutex::default(),
        }
    }

    pub(super) fn count_request(&self, client: Option<&str>, outcome: Outcome) {
        self.with(client, |counters| counters.requests[outcome as usize].inc());
    }

    pub(super) fn count_tokens(&self, client: Option<&str>, usage: &Usage) {
        let prompt = usage.prompt_tokens().unwrap_or(0);
        let tokens = [
            prompt,
            usage.cached_tokens().unwrap_or(0).min(prompt),
            usage.output_tokens().unwrap_or(0),
        ];
        self.with(client, |counters| {
            counters.tokens.iter().zip(tokens).for_each(|(it, tokens)| it.inc_by(tokens.into()))
        });
    }

    pub(super) fn count_bill(&self, client: Option<&str>, Bill { with, without }: &Bill) {
        let amounts = [with.cost, without.cost, with.dollars, without.dollars];
        self.with(client, |counters| {
            counters.bills.iter().zip(amounts).for_each(|(it, amount)| it.inc_by(amount))
        });
    }

    /// The number of requests of all clients, and of those that were trimmed.
    pub(super) fn requests(&self) -> (u64, u64) {
        self.by_client.lock().values().fold((0, 0), |(all, trimmed), Counters { requests, .. }| {
            (
                all + requests.iter().map(IntCounter::get).sum::<u64>(),
                trimmed + requests[Outcome::Trimmed as usize].get(),
            )
        })
    }

    fn with(&self, client: Option<&str>, count: impl FnOnce(&Counters)) {
        let (mut by_client, client) = (self.by_client.lock(), client.unwrap_or(NONE));
        if let Some(counters) = by_client.get(client) {
            return count(counters);
        }
        // Reloads can bring ever more names.
        let client = if by_client.len() > MAX_NAMED_CLIENTS { OTHER } else { client };
        let (Self { families, .. }, Names { upstream, model }) = (self, &*self.names);
        let tokens = [&families.prompt_tokens, &families.cached_tokens, &families.output_tokens];
        let bills = [
            &families.billed_tokens,
            &families.direct_billed_tokens,
            &families.billed_dollars,
            &families.direct_billed_dollars,
        ];
        count(by_client.entry(client.into()).or_insert_with(|| Counters {
            requests: Outcome::LABELS.map(|outcome| {
                families.requests.with_label_values(&[upstream, model, client, outcome])
            }),
            tokens: tokens.map(|family| family.with_label_values(&[upstream, model, client])),
            bills: bills.map(|family| family.with_label_values(&[upstream, model, client])),
        }));
    }
}
