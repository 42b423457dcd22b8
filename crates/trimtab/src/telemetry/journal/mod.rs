//! What has lately happened, for the status page and for `run`. All of it is bounded, and holds no prompt.

mod conversations;
mod windows;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use trimtab_core::Event;

pub(crate) use conversations::Detail;
pub(crate) use windows::KnownWindow;

use self::conversations::{Change, Conversations, Listed};
use self::windows::Windows;
use super::{Ending, Names, Record, RequestId, now_ms};

const MAX_FAILURES: usize = 50;
const MAX_WARNINGS: usize = 64;
/// As many as there are events to explain.
const MAX_RESENDS: usize = 1_024;

#[derive(Default)]
pub(crate) struct Journal(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    totals: Totals,
    conversations: Conversations,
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
    request_id: Option<RequestId>,
    times: u64,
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
    conversations: Vec<Listed>,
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
            self.tokens_saved +=
                u64::from(exchange.original_estimate().saturating_sub(exchange.estimate()));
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
    pub(crate) fn record(&self, record: &Record) {
        let Record { origin, exchange, ending, .. } = record;
        for warning in exchange.warnings() {
            let is_new = self.warn(&origin.names, warning.to_string());
            let tell = self.0.lock().tell_of_little_room;
            if let (Some(tell), true, trimtab_core::Warning::LittleRoom { .. }) =
                (tell, is_new, warning)
            {
                tell(&warning.to_string());
            }
        }
        if let Some(cause) = &record.cause {
            self.failed(Some(origin.request_id), cause.clone());
        }
        let (pages, budget) = (&mut *self.0.lock(), exchange.budget());
        let change = pages.conversations.record(record);
        let mut note_window = |window, source| {
            let caller = exchange.request().caller();
            pages.windows.note(&origin.names, caller, window, source, budget.input_limit);
        };
        if record.accepted.is_some() && change.has_new_budget {
            note_window(budget.window, budget.source);
        }
        let truncation = record.lesson.as_ref().and_then(|lesson| lesson.event.as_ref());
        if let Some(&Event::Overflow { window, source, .. }) =
            truncation.or(record.overflow.as_ref())
        {
            note_window(window, source);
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

    pub(crate) fn failed(&self, request_id: Option<RequestId>, cause: String) {
        let failures = &mut self.0.lock().failures;
        let earlier =
            failures.iter().position(|it| it.cause == cause).and_then(|at| failures.remove(at));
        failures.truncate(MAX_FAILURES - 1);
        failures.push_front(Failure {
            time_ms: now_ms(),
            cause,
            request_id,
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

    /// It lists the conversations whose id, or that of a recent request, starts with `search`.
    pub(crate) fn report(&self, search: &str) -> Report {
        let pages = self.0.lock();
        Report {
            totals: pages.totals,
            conversations: pages.conversations.list(search),
            windows: pages.windows.all(),
            failures: pages.failures.iter().cloned().collect(),
            resends: pages.resends.iter().copied().collect(),
            warnings: pages.warnings.clone(),
            unfitted: pages.unfitted.clone(),
        }
    }

    pub(crate) fn conversation(&self, id: u64) -> Option<Detail> {
        let conversation = self.0.lock().conversations.get(id)?.clone();
        Some(conversation.into_detail(id))
    }

    pub(crate) fn windows(&self) -> Vec<KnownWindow> {
        self.0.lock().windows.all()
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
        let kept: Vec<String> = journal.report("").warnings.into_iter().map(|it| it.text).collect();
        assert_eq!(kept, (1..=MAX_WARNINGS).map(|it| it.to_string()).collect::<Vec<_>>());
    }
}
