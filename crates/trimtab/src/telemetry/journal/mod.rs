//! What has lately happened, for the status page and for `run`. All of it is bounded, and holds no prompt.

mod talks;
mod windows;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use trimtab_core::{Caller, Event, Exchange, Mode, Request, Usage};

pub(crate) use talks::{Detail, Ending};
pub(crate) use windows::KnownWindow;

use self::talks::{Listed, Talks};
use self::windows::Windows;
use super::{Names, Origin, RequestId, now_ms};

const MAX_FAILURES: usize = 50;
const MAX_WARNINGS: usize = 64;
/// As many as there are events to explain.
const MAX_RESENDS: usize = 1_024;

#[derive(Default)]
pub(crate) struct Journal(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    totals: Totals,
    talks: Talks,
    windows: Windows,
    /// Newest first.
    failures: VecDeque<Failure>,
    /// How the requests that met an overflow have ended.
    resends: VecDeque<(RequestId, Ending)>,
    warnings: Vec<Warning>,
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

impl Journal {
    /// Notes how a fitted request has ended. `overflow` is the last that it met.
    pub(crate) fn record(
        &self,
        origin: &Origin,
        request: &Request,
        exchange: &Exchange,
        ending: Ending,
        overflow: Option<&Event>,
    ) {
        exchange
            .warnings()
            .iter()
            .for_each(|warning| self.warn(&origin.names, warning.to_string()));
        let (caller, format) = (request.caller(), request.format());
        let (pages, is_served) = (&mut *self.0.lock(), ending == Ending::Served);
        let change = pages.talks.record(origin, format, exchange, ending);
        if is_served && change.has_new_budget {
            pages.windows.note(
                &origin.names,
                caller,
                exchange.budget().window,
                exchange.budget().source,
                exchange.budget().input_limit,
            );
        }
        if let Some(&Event::Overflow { window, source, .. }) = overflow {
            pages.windows.note(
                &origin.names,
                caller,
                window,
                source,
                exchange.budget().input_limit,
            );
            pages.resends.truncate(MAX_RESENDS - 1);
            pages.resends.push_front((origin.request_id, ending));
        }
        let totals = &mut pages.totals;
        totals.requests += 1;
        if is_served {
            let is_cut = exchange.mode() == Mode::Trim && !exchange.cuts().is_empty();
            let was_oversized = exchange.original_estimate() > exchange.budget().derived_budget;
            totals.cuts += u64::from(is_cut && change.has_moved);
            totals.avoided += u64::from(is_cut && was_oversized && overflow.is_none());
            totals.mended += u64::from(overflow.is_some());
            totals.tokens_saved +=
                u64::from(exchange.original_estimate().saturating_sub(exchange.estimate()));
            totals.tokens_sent += u64::from(exchange.estimate());
            totals.tokens_reused += u64::from(change.reused);
        }
    }

    pub(crate) fn reported(&self, usage: &Usage) {
        let (totals, prompt) = (&mut self.0.lock().totals, usage.prompt_tokens().unwrap_or(0));
        totals.reported_tokens += u64::from(prompt);
        totals.reported_cached += u64::from(usage.cached_tokens().unwrap_or(0).min(prompt));
    }

    /// Takes note of an overflow that came to light after its request was taken for served.
    pub(crate) fn overflowed_late(&self, origin: &Origin, caller: Caller, event: &Event) {
        if let &Event::Overflow { window, source, .. } = event {
            self.0.lock().windows.note(&origin.names, caller, window, source, None);
        }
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

    /// Logs it, unless it has lately been said of this model.
    pub(crate) fn warn(&self, names: &Arc<Names>, text: String) {
        let warnings = &mut self.0.lock().warnings;
        if !warnings.iter().any(|it| it.names == *names && it.text == text) {
            tracing::warn!(upstream = names.upstream, model = names.model, "{text}");
            warnings.drain(..warnings.len().saturating_sub(MAX_WARNINGS - 1));
            warnings.push(Warning { names: Arc::clone(names), text });
        }
    }

    /// It lists the conversations whose id, or that of a recent request, starts with `search`.
    pub(crate) fn report(&self, search: &str) -> Report {
        let pages = self.0.lock();
        Report {
            totals: pages.totals,
            conversations: pages.talks.list(search),
            windows: pages.windows.all(),
            failures: pages.failures.iter().cloned().collect(),
            resends: pages.resends.iter().copied().collect(),
            warnings: pages.warnings.clone(),
            unfitted: pages.unfitted.clone(),
        }
    }

    pub(crate) fn conversation(&self, id: u64) -> Option<Detail> {
        let talk = self.0.lock().talks.get(id)?.clone();
        Some(talk.into_detail(id))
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
