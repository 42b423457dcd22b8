//! What has lately happened, for the status page and for `run`. All of it is bounded, and holds no prompt.

mod billing;
mod conversation;
mod conversations;
mod failures;
mod windows;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use trimtab_core::Event;
use trimtab_core::bill::Bill;

pub(crate) use billing::Statement;
pub(crate) use conversation::{Detail, Tally};
pub(crate) use conversations::Listing;
pub(crate) use windows::KnownWindow;

use self::conversation::{Brief, Change};
use self::conversations::{Conversations, SearchResults};
use self::failures::{FailedRequest, Failures, ListedFailure};
use self::windows::{UsedWindow, Windows};
use super::{Ending, Names, Origin, Record, RequestId, Tags, now_ms};
use crate::settings::{MAX_NAMED_CLIENTS, Models};

/// How many requests in flight are tracked, and how many of those are listed.
const MAX_IN_FLIGHT: usize = 1_024;
const MAX_LISTED_IN_FLIGHT: usize = 20;
const MAX_WARNINGS: usize = 64;
/// How many resends are remembered: as many as there are events to explain.
const MAX_RESENDS: usize = 1_024;

#[derive(Default)]
pub(crate) struct Journal(Mutex<JournalState>);

#[derive(Default)]
struct JournalState {
    totals: Totals,
    clients: BTreeMap<Arc<str>, Totals>,
    conversations: Conversations,
    in_flight: HashMap<RequestId, OpenRequest>,
    windows: Windows,
    failures: Failures,
    /// How the requests that met an overflow have ended.
    resends: VecDeque<(RequestId, Ending)>,
    warnings: Vec<Warning>,
    tell_of_little_room: Option<fn(&str)>,
    /// Requests that were not fitted, counted by the reason.
    unfitted: BTreeMap<&'static str, u64>,
}

/// Totals of fitted requests since the start.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Totals {
    pub(crate) requests: u64,
    pub(crate) cuts: u64,
    failures: u64,
    /// Requests that would have overflowed, and were accepted at once.
    avoided: u64,
    pub(crate) recovered: u64,
    #[serde(serialize_with = "billing::of_all")]
    pub(crate) bill: Bill,
    reported_tokens: u64,
    reported_cached: u64,
}

#[derive(Clone, Serialize)]
struct OpenRequest {
    #[serde(flatten)]
    origin: Origin,
    since_ms: u64,
}

#[derive(Clone, Serialize)]
pub(crate) struct Warning {
    #[serde(flatten)]
    names: Arc<Names>,
    pub(crate) text: String,
    #[serde(skip)]
    pub(crate) is_about_room: bool,
}

#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) totals: Totals,
    clients: BTreeMap<Arc<str>, Totals>,
    conversations: SearchResults,
    one_shots: SearchResults,
    /// The oldest requests in flight.
    in_flight: Vec<OpenRequest>,
    windows: Vec<KnownWindow>,
    pub(crate) failures: Vec<ListedFailure>,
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
        self.recovered += u64::from(is_served && record.overflow.is_some());
        self.failures += u64::from(!is_served);
        self.cuts += u64::from(record.is_trimmed() && change.is_new_cut && exchange.has_moved());
        self.bill += change.bill;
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
            in_flight.insert(
                origin.request_id,
                OpenRequest { origin: origin.clone(), since_ms: now_ms() },
            );
        }
    }

    /// Returns the request's bill, which depends on its conversation's earlier requests.
    pub(crate) fn record(&self, record: &Record, models: &Models) -> Bill {
        let Record { origin, exchange, ending, .. } = record;
        for warning in exchange.warnings() {
            let is_about_room = matches!(warning, trimtab_core::Warning::LittleRoom { .. });
            self.add_warning(&origin.names, warning.to_string(), is_about_room);
            if is_about_room {
                let tell = self.0.lock().tell_of_little_room.take();
                tell.inspect(|tell| tell(&warning.to_string()));
            }
        }
        let (state, budget) = (&mut *self.0.lock(), exchange.budget());
        if let Some(cause) = record.failure() {
            let is_clients_doing = *ending == Ending::Abandoned;
            state.failures.add(FailedRequest::Fitted(origin.clone()), cause, is_clients_doing);
        }
        let change = state.conversations.record(record);
        state.in_flight.remove(&origin.request_id);
        let used = |window, source, is_fresh| {
            let (caller, input_limit) = (exchange.request().caller(), budget.input_limit);
            let (names, client) = (&origin.names, origin.tags.client.as_ref());
            UsedWindow { names, client, caller, window, source, input_limit, is_fresh }
        };
        if record.accepted.is_some() && change.has_new_budget {
            state.windows.note(used(budget.window, budget.source, false), models);
        }
        if let Some(&Event::Overflow { window, source, .. }) = record.last_overflow() {
            state.windows.note(used(window, source, true), models);
        }
        if record.overflow.is_some() {
            state.resends.truncate(MAX_RESENDS - 1);
            state.resends.push_front((origin.request_id, *ending));
        }
        state.totals.add(record, &change);
        // Reloads can bring ever more names.
        if let Some(client) = &origin.tags.client
            && (state.clients.len() < MAX_NAMED_CLIENTS || state.clients.contains_key(client))
        {
            state.clients.entry(Arc::clone(client)).or_default().add(record, &change);
        }
        change.bill
    }

    /// A session that lacks room is not worth going on with, so its user should hear of that at once.
    /// `tell` is called only once, since later estimates would give slightly different figures.
    pub(crate) fn tell_of_little_room(&self, tell: fn(&str)) {
        self.0.lock().tell_of_little_room = Some(tell);
    }

    pub(crate) fn failed_unfitted(&self, tags: &Tags, cause: String) {
        self.0.lock().failures.add(FailedRequest::Unfitted(tags.clone()), &cause, false);
    }

    pub(crate) fn unfitted(&self, reason: &'static str) {
        *self.0.lock().unfitted.entry(reason).or_default() += 1;
    }

    /// Logs a warning, unless it has lately been logged for this model.
    pub(crate) fn warn(&self, names: &Arc<Names>, text: String) {
        self.add_warning(names, text, false);
    }

    fn add_warning(&self, names: &Arc<Names>, text: String, is_about_room: bool) {
        let warnings = &mut self.0.lock().warnings;
        let is_new = !warnings.iter().any(|it| it.names == *names && it.text == text);
        if is_new {
            tracing::warn!(upstream = names.upstream, model = names.model, "{text}");
            warnings.drain(..warnings.len().saturating_sub(MAX_WARNINGS - 1));
            warnings.push(Warning { names: Arc::clone(names), text, is_about_room });
        }
    }

    pub(crate) fn report(&self, listing: &Listing, models: &Models) -> Report {
        let state = self.0.lock();
        let [conversations, one_shots] = state.conversations.list(listing);
        let mut in_flight: Vec<&OpenRequest> = state.in_flight.values().collect();
        in_flight.sort_unstable_by_key(|it| it.since_ms);
        Report {
            totals: state.totals,
            clients: state.clients.clone(),
            conversations,
            one_shots,
            in_flight: in_flight.into_iter().take(MAX_LISTED_IN_FLIGHT).cloned().collect(),
            windows: state.windows.all(|it| it.is_in_force(models)),
            failures: state.failures.all(),
            resends: state.resends.iter().copied().collect(),
            warnings: state.warnings.clone(),
            unfitted: state.unfitted.clone(),
        }
    }

    pub(crate) fn conversation(&self, id: u64, listing: &Listing) -> Option<Detail> {
        let conversation = self.0.lock().conversations.get(id)?.clone();
        let is_found = listing.includes(&conversation);
        Some(conversation.into_detail(is_found))
    }

    pub(crate) fn tally(&self, id: u64) -> Option<Tally> {
        Some(self.0.lock().conversations.get(id)?.tally())
    }

    pub(crate) fn resume(&self, id: u64, tally: Tally) {
        self.0.lock().conversations.resumable.insert(id, tally);
    }

    /// The newest conversation of all, or of one agent's `session`.
    pub(crate) fn newest(&self, session: Option<&str>) -> Option<Brief> {
        self.0.lock().conversations.newest(session)
    }

    pub(crate) fn newest_session(&self) -> Option<Arc<str>> {
        self.0.lock().conversations.newest_session()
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
