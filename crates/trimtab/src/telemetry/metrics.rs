//! The metrics of the whole process, and the tally that each request keeps.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter, IntCounterVec, IntGauge, Registry, TextEncoder};
use trimtab_core::{Exchange, Format, Mode, Sample};

use super::families::Families;
use super::{Names, RequestId, Series};

/// Models with a label of their own. A model gets one when its upstream first accepts it.
const MAX_MODELS: usize = 64;
/// The label of all others.
const OTHER: &str = "other";
/// The label of requests that are not fitted, or name no model.
const NONE: &str = "none";

/// In the order of the variants.
const FORMATS: [Format; 4] = [Format::Chat, Format::Responses, Format::Messages, Format::Ollama];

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
    formats: [IntCounter; FORMATS.len()],
    registry: Registry,
    families: Arc<Families>,
    /// By model, which few upstreams share.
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
            formats: FORMATS.map(|format| families.formats.with_label_values(&[format.label()])),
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

    pub(crate) fn fitted(&self, format: Format) {
        self.formats.get(format as usize).into_iter().for_each(IntCounter::inc);
    }

    pub(crate) fn reloaded(&self, is_ok: bool) {
        self.families.reloads.with_label_values(&[if is_ok { "ok" } else { "failed" }]).inc();
    }

    pub(crate) fn overhead(&self, time: Duration) {
        self.overhead.observe(time.as_secs_f64());
    }

    pub(crate) fn tally<'a>(&'a self, upstream: &'a str, model: Option<&'a str>) -> Tally<'a> {
        let model = model.filter(|model| !model.is_empty());
        let series = model.and_then(|model| self.find(upstream, model));
        Tally {
            metrics: self,
            upstream,
            model,
            series,
            outcome: Outcome::Cancelled,
            refusal_sample: None,
        }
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

/// Counts its request when it is dropped: as cancelled, unless it has been told otherwise.
pub(crate) struct Tally<'a> {
    metrics: &'a Metrics,
    upstream: &'a str,
    model: Option<&'a str>,
    series: Option<Arc<Series>>,
    pub(crate) outcome: Outcome,
    pub(crate) refusal_sample: Option<Sample>,
}

impl Tally<'_> {
    pub(crate) fn names(&self) -> Arc<Names> {
        let own = || Arc::new(Names::new(self.upstream, self.model.unwrap_or_default()));
        self.series.as_ref().map_or_else(own, |series| Arc::clone(&series.names))
    }

    pub(crate) fn delivered(
        &mut self,
        exchange: &Exchange,
        id: RequestId,
        first_byte: Duration,
        has_overflowed: bool,
    ) -> Arc<Series> {
        self.outcome = match (exchange.cuts().is_empty(), exchange.mode()) {
            (true, _) => Outcome::Untouched,
            (false, Mode::Trim) => Outcome::Trimmed,
            (false, _) => Outcome::Observed,
        };
        let series = self.own_series();
        series.delivered(exchange, id, first_byte, has_overflowed);
        Arc::clone(series)
    }

    pub(crate) fn failed(&mut self, outcome: Outcome, has_overflowed: bool) {
        self.outcome = outcome;
        // An upstream that measured the prompt knows the model, so the name is no typo.
        if has_overflowed {
            self.own_series().count_unrecovered();
        }
    }

    fn own_series(&mut self) -> &Arc<Series> {
        self.series
            .get_or_insert_with(|| self.metrics.admit(self.upstream, self.model.unwrap_or(NONE)))
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        let label = if self.model.is_some() { OTHER } else { NONE };
        let shared = || {
            self.metrics
                .find(self.upstream, label)
                .unwrap_or_else(|| self.metrics.admit(self.upstream, label))
        };
        let series = self.series.take().unwrap_or_else(shared);
        series.count_request(self.outcome);
        self.refusal_sample.into_iter().for_each(|sample| series.count_sample(sample));
    }
}
