//! What has lately happened, for the status page and for `run`. All of it is bounded, and holds no prompt.

mod conversation;
mod conversations;
mod windows;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use trimtab_core::Event;

pub(crate) use conversation::Detail;
pub(crate) use conversations::Listing;
pub(crate) use windows::KnownWindow;

use self::conversation::{Brief, Change};
use self::conversations::{Conversations, Found};
use self::windows::{Sighting, Windows};
use super::{Ending, Names, Origin, Record, RequestId, Tags, now_ms};
use crate::settings::Models;

const MAX_FAILURES: usize = 50;
/// Of the requests in flight, so many are known, and so many are listed.
const MAX_IN_FLIGHT: usize = 1_024;
const MAX_LISTED_IN_FLIGHT: usize = 20;
const MAX_WARNINGS: usize = 64;
/// As many as there are events to explain.
const MAX_RESENDS: usize = 1_024;

#[derive(Default)]
pub(crate) struct Journal(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    totals: Totals,
    conversations: Conversations,
    in_flight: HashMap<RequestId, Open>,
    windows: Windows,
    /// Newest first.
    failures: VecDeque<Failure>,
    /// How the requests that met an overflow have ended.
    resends: VecDeque<(RequestId, Ending)>,
    warnings: Vec<Warning>,
    tell_of_little_room: Option<fn(&str)>,
    /// By the reason.
    unfitted: BTreeMap<&'static str, u64>,
}

/// Of fitted requests since the start. Tokens are estimates, unless they are the upstreams' reports.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Totals {
    pub(crate) requests: u64,
    pub(crate) cuts: u64,
    /// Requests that would have overflowed, and were accepted at once.
    avoided: u64,
    pub(crate) mended: u64,
    pub(crate) tokens_saved: u64,
    pub(crate) tokens_sent: u64,
    pub(crate) tokens_reused: u64,
    reported_tokens: u64,
    reported_cached: u64,
}

#[derive(Clone, Serialize)]
pub(crate) struct Failure {
    time_ms: u64,
    pub(crate) cause: String,
    /// The last that failed so.
    #[serde(flatten)]
    request: Failed,
    times: u64,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Failed {
    Fitted(Origin),
    Unfitted(Tags),
}

impl Failed {
    fn sender(&self) -> (Option<&Names>, Option<&str>) {
        match self {
            Self::Fitted(origin) => (Some(&origin.names), origin.tags.client.as_deref()),
            Self::Unfitted(tags) => (None, tags.client.as_deref()),
        }
    }
}

#[derive(Clone, Serialize)]
struct Open {
    #[serde(flatten)]
    origin: Origin,
    since_ms: u64,
}

#[derive(Clone, Serialize)]
pub(crate) struct Warning {
    #[serde(flatten)]
    names: Arc<Names>,
    pub(crate) text: String,
}

#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) totals: Totals,
    conversations: Found,
    one_shots: Found,
    /// The oldest.
    in_flight: Vec<Open>,
    windows: Vec<KnownWindow>,
    pub(crate) failures: Vec<Failure>,
    resends: Vec<(RequestId, Ending)>,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) unfitted: BTreeMap<&'static str, u64>,
}

impl Totals {
    fn add(&mut self, record: &Record, change: &Change) {
        let (exchange, is_served) = (&record.exchange, record.ending == Ending::Served);
        let was_oversized = exchange.original_estimate() > exchange.budget().derived_budget;
        self.requests += 1;
        self.avoided += u64::from(
            is_served && record.is_trimmed() && was_oversized && record.overflow.is_none(),
        );
        self.mended += u64::from(is_served && record.overflow.is_some());
        // A prompt that the upstream began to answer is paid for, however the reply ends.
        if record.accepted.is_some() {
            self.cuts += u64::from(record.is_trimmed() && change.has_moved);
            self.tokens_saved += u64::from(change.saved);
            self.tokens_sent += u64::from(exchange.estimate());
            self.tokens_reused += u64::from(change.reused);
        }
        if let Some(usage) = &record.usage {
            let prompt = usage.prompt_tokens().unwrap_or(0);
            self.reported_tokens += u64::from(prompt);
            self.reported_cached += u64::from(usage.cached_tokens().unwrap_or(0).min(prompt));
        }
    }
}

impl Journal {
    pub(crate) fn begin(&self, origin: &Origin) {
        let in_flight = &mut self.0.lock().in_flight;
        if in_flight.len() < MAX_IN_FLIGHT {
            in_flight
                .insert(origin.request_id, Open { origin: origin.clone(), since_ms: now_ms() });
        }
    }

    pub(crate) fn record(&self, record: &Record, models: &Models) {
        let Record { origin, exchange, ending, .. } = record;
        for warning in exchange.warnings() {
            if self.warn(&origin.names, warning.to_string())
                && matches!(warning, trimtab_core::Warning::LittleRoom { .. })
            {
                let tell = self.0.lock().tell_of_little_room;
                tell.inspect(|tell| tell(&warning.to_string()));
            }
        }
        if let Some(cause) = &record.cause {
            self.failed(Failed::Fitted(origin.clone()), cause.clone());
        }
        let (pages, budget) = (&mut *self.0.lock(), exchange.budget());
        let change = pages.conversations.record(record);
        pages.in_flight.remove(&origin.request_id);
        let sighting = |window, source, is_fresh| {
            let (caller, input_limit) = (exchange.request().caller(), budget.input_limit);
            Sighting { names: &origin.names, caller, window, source, input_limit, is_fresh }
        };
        if record.accepted.is_some() && change.has_new_budget {
            pages.windows.note(sighting(budget.window, budget.source, false), models);
        }
        if let Some(&Event::Overflow { window, source, .. }) = record.last_overflow() {
            pages.windows.note(sighting(window, source, true), models);
        }
        if record.overflow.is_some() {
            pages.resends.truncate(MAX_RESENDS - 1);
            pages.resends.push_front((origin.request_id, *ending));
        }
        pages.totals.add(record, &change);
    }

    /// A session that lacks room is not worth going on with, so its user should hear of that at once.
    pub(crate) fn tell_of_little_room(&self, tell: fn(&str)) {
        self.0.lock().tell_of_little_room = Some(tell);
    }

    pub(crate) fn failed_unfitted(&self, tags: &Tags, cause: String) {
        self.failed(Failed::Unfitted(tags.clone()), cause);
    }

    fn failed(&self, request: Failed, cause: String) {
        let failures = &mut self.0.lock().failures;
        let is_same = |it: &Failure| it.cause == cause && it.request.sender() == request.sender();
        let earlier = failures.iter().position(is_same).and_then(|at| failures.remove(at));
        failures.truncate(MAX_FAILURES - 1);
        failures.push_front(Failure {
            time_ms: now_ms(),
            cause,
            request,
            times: 1 + earlier.map_or(0, |it| it.times),
        });
    }

    pub(crate) fn unfitted(&self, reason: &'static str) {
        *self.0.lock().unfitted.entry(reason).or_default() += 1;
    }

    /// Logs it, unless it has lately been said of this model. Returns whether it did.
    pub(crate) fn warn(&self, names: &Arc<Names>, text: String) -> bool {
        let warnings = &mut self.0.lock().warnings;
        let is_new = !warnings.iter().any(|it| it.names == *names && it.text == text);
        if is_new {
            tracing::warn!(upstream = names.upstream, model = names.model, "{text}");
            warnings.drain(..warnings.len().saturating_sub(MAX_WARNINGS - 1));
            warnings.push(Warning { names: Arc::clone(names), text });
        }
        is_new
    }

    pub(crate) fn report(&self, listing: &Listing, models: &Models) -> Report {
        let pages = self.0.lock();
        let [conversations, one_shots] = pages.conversations.list(listing);
        let mut in_flight: Vec<&Open> = pages.in_flight.values().collect();
        in_flight.sort_unstable_by_key(|it| it.since_ms);
        Report {
            totals: pages.totals,
            conversations,
            one_shots,
            in_flight: in_flight.into_iter().take(MAX_LISTED_IN_FLIGHT).cloned().collect(),
            windows: pages.windows.all(|it| it.is_in_force(models)),
            failures: pages.failures.iter().cloned().collect(),
            resends: pages.resends.iter().copied().collect(),
            warnings: pages.warnings.clone(),
            unfitted: pages.unfitted.clone(),
        }
    }

    pub(crate) fn conversation(&self, id: u64) -> Option<Detail> {
        let conversation = self.0.lock().conversations.get(id)?.clone();
        Some(conversation.into_detail())
    }

    pub(crate) fn newest(&self) -> Option<Brief> {
        self.0.lock().conversations.newest()
    }

    pub(crate) fn windows(&self) -> Vec<KnownWindow> {
        self.0.lock().windows.all(|_| true)
    }

    pub(crate) fn restore(&self, windows: Vec<KnownWindow>) {
        self.0.lock().windows.restore(windows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_warning_displaces_the_oldest() {
        let journal = Journal::default();
        let names = Arc::new(Names { upstream: "u".into(), model: "m".into() });
        for number in (0..=MAX_WARNINGS).chain([MAX_WARNINGS]) {
            journal.warn(&names, number.to_string());
        }
        let kept: Vec<String> =
            journal.0.lock().warnings.iter().map(|it| it.text.clone()).collect();
        assert_eq!(kept, (1..=MAX_WARNINGS).map(|it| it.to_string()).collect::<Vec<_>>());
    }
}
