//! The metrics of the whole process.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter, IntCounterVec, IntGauge, Registry, TextEncoder};
use trimtab_core::bill::Bill;
use trimtab_core::{Format, Usage};

use super::families::Families;
use super::{Ending, Names, Record, Series};

/// Models with a label of their own. A model gets one when its upstream first accepts it.
const MAX_MODELS: usize = 64;
/// The label of all others.
pub(super) const OTHER: &str = "other";
/// The label of requests that are not fitted, or name no model, and of clients without a name.
pub(super) const NONE: &str = "none";

const NO_LABELS: &[&str] = &[];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Untouched,
    Trimmed,
    Observed,
    Rejected,
    UpstreamError,
    Failed,
    Cancelled,
    Unread,
    Passed,
}

impl Outcome {
    pub(super) const LABELS: [&str; 9] = [
        "untouched",
        "trimmed",
        "observed",
        "rejected",
        "upstream_error",
        "failed",
        "cancelled",
        "unread",
        "passed",
    ];
}

pub(crate) struct Metrics {
    pub(crate) requests_in_flight: IntGauge,
    pub(crate) open_streams: IntGauge,
    pub(crate) buffered_bytes: IntGauge,
    pub(crate) events_dropped: IntCounter,
    pub(crate) store_errors: IntCounter,
    overhead: Histogram,
    registry: Registry,
    families: Arc<Families>,
    /// The series by model, which few upstreams share.
    directory: DashMap<String, Vec<Arc<Series>>>,
    /// Held while a series is added.
    labelled_models: Mutex<usize>,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let families = Families::register(&registry)?;
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::new(
            std::process::id() as i32,
            "trimtab",
        )))?;
        families.build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        for (family, labels) in [
            (&families.errors, &["upstream_unreachable", "overloaded"][..]),
            (&families.formats, &Vec::from_iter(Format::all().map(Format::label))),
            (&families.unread, &["malformed"]),
            (&families.probes, &["found", "nothing", "failed"]),
            (&families.reloads, &["ok", "failed"]),
        ] {
            labels.iter().for_each(|label| family.with_label_values(&[label]).reset());
        }
        Ok(Self {
            requests_in_flight: families.in_flight.with_label_values(NO_LABELS),
            open_streams: families.streams.with_label_values(NO_LABELS),
            buffered_bytes: families.buffered.with_label_values(NO_LABELS),
            events_dropped: families.events_dropped.with_label_values(NO_LABELS),
            store_errors: families.store_errors.with_label_values(NO_LABELS),
            overhead: families.overhead.with_label_values(NO_LABELS),
            registry,
            families: Arc::new(families),
            directory: DashMap::new(),
            labelled_models: Mutex::new(0),
        })
    }

    pub(crate) fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    pub(crate) fn open_connections(&self, port: &str) -> IntGauge {
        self.families.connections.with_label_values(&[port])
    }

    pub(crate) fn probes(&self) -> IntCounterVec {
        self.families.probes.clone()
    }

    pub(crate) fn error(&self, code: &'static str) {
        self.families.errors.with_label_values(&[code]).inc();
    }

    pub(crate) fn unread(&self, reason: &'static str) {
        self.families.unread.with_label_values(&[reason]).inc();
    }

    pub(crate) fn fitted(&self, format: Format, overhead: Duration) {
        self.families.formats.with_label_values(&[format.label()]).inc();
        self.overhead.observe(overhead.as_secs_f64());
    }

    pub(crate) fn reloaded(&self, is_ok: bool) {
        self.families.reloads.with_label_values(&[if is_ok { "ok" } else { "failed" }]).inc();
    }

    pub(crate) fn tally<'a>(
        &'a self,
        upstream: &'a str,
        model: Option<&'a str>,
        client: Option<&'a str>,
    ) -> Tally<'a> {
        let model = model.unwrap_or_default();
        Tally { metrics: Some(self), upstream, model, client, outcome: Outcome::Cancelled }
    }

    /// Counts what a request that was not fitted has cost.
    pub(crate) fn unfitted_usage(&self, upstream: &str, client: Option<&str>, usage: &Usage) {
        self.series(upstream, "", false).spending.count_tokens(client, usage);
    }

    pub(crate) fn record(&self, record: &Record, bill: &Bill) {
        let Names { upstream, model } = &*record.origin.names;
        // An upstream that has measured the prompt knows the model, so the name is no typo.
        let is_real = record.accepted.is_some() || record.overflow.is_some();
        self.series(upstream, model, is_real).record(record, bill);
        if let Ending::Failed(code) = record.ending {
            self.error(code);
        }
    }

    /// Only a model that `is_real` gets a label of its own.
    fn series(&self, upstream: &str, model: &str, is_real: bool) -> Arc<Series> {
        let label = match model {
            "" => NONE,
            _ if is_real => model,
            _ => OTHER,
        };
        let known = self.find(upstream, model).or_else(|| self.find(upstream, label));
        known.unwrap_or_else(|| self.admit(upstream, label))
    }

    pub(crate) fn all_series(&self) -> Vec<Arc<Series>> {
        self.directory.iter().flat_map(|entry| entry.value().clone()).collect()
    }

    fn find(&self, upstream: &str, model: &str) -> Option<Arc<Series>> {
        self.directory.get(model)?.iter().find(|series| series.names.upstream == upstream).cloned()
    }

    /// The model's own series while there is room for one, and the shared one after that.
    fn admit(&self, upstream: &str, model: &str) -> Arc<Series> {
        let mut labelled = self.labelled_models.lock();
        let mut names = Names::new(upstream, model);
        let is_shared = [OTHER, NONE].contains(&model);
        if !is_shared && *labelled >= MAX_MODELS && self.find(upstream, &names.model).is_none() {
            names.model = OTHER.to_owned();
        }
        self.find(upstream, &names.model).unwrap_or_else(|| {
            *labelled += usize::from(!is_shared);
            let label = names.model.clone();
            let series = Arc::new(Series::new(&self.families, names));
            self.directory.entry(label).or_default().push(Arc::clone(&series));
            series
        })
    }
}

/// Counts a request that has no [`Record`] when it is dropped: as cancelled, unless it is told otherwise.
pub(crate) struct Tally<'a> {
    /// `None` once it has been handed over.
    metrics: Option<&'a Metrics>,
    upstream: &'a str,
    model: &'a str,
    client: Option<&'a str>,
    outcome: Outcome,
}

impl Tally<'_> {
    pub(crate) fn count(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    /// Leaves the counting to a [`Record`], and returns the names for that.
    pub(crate) fn hand_over(mut self) -> Arc<Names> {
        self.metrics = None;
        Arc::new(Names::new(self.upstream, self.model))
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        if let Some(metrics) = self.metrics {
            metrics
                .series(self.upstream, self.model, false)
                .spending
                .count_request(self.client, self.outcome);
        }
    }
}
