//! The metrics of one upstream and model, looked up once, and what the status page shows of it.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use prometheus::{Gauge, Histogram, IntCounter, IntCounterVec};
use serde::Serialize;
use trimtab_core::bill::Bill;
use trimtab_core::{Budget, Cuts, Lesson, Sample, Source, Usage};

use super::families::Families;
use super::spending::Spending;
use super::{Accepted, Ending, Names, Record, RequestId};

/// Requests kept for the status page's chart.
const MAX_RECENT: usize = 120;
/// How much of the running estimate error the latest sample makes up.
const ERROR_WEIGHT: f64 = 0.1;

pub(crate) struct Series {
    pub(super) names: Arc<Names>,
    families: Arc<Families>,
    pub(super) spending: Spending,
    /// Made for the first request that is fitted, so that other traffic exports no empty histograms.
    fitting: OnceLock<Fitting>,
    status: Mutex<ModelStatus>,
}

struct Fitting {
    first_byte: Histogram,
    budget_used: Histogram,
    estimate_error: Histogram,
    scale: Gauge,
    budget_changes: IntCounter,
    samples_taken: IntCounter,
    cut_tokens: [IntCounter; 3],
    cut_messages: [IntCounter; 3],
    folded_tools: IntCounter,
    folded_tokens: IntCounter,
    notes_tokens: IntCounter,
    recalled_tokens: IntCounter,
    lowered_allowances: IntCounter,
    plans: [IntCounter; 2],
    overflows: [IntCounter; 2],
    truncations: IntCounter,
}

#[derive(Default)]
struct ModelStatus {
    budget: Option<Budget>,
    has_warned: bool,
    estimate_error: Option<f64>,
    recent: VecDeque<Sizes>,
}

/// One entry of `/models`.
#[derive(Serialize)]
pub(crate) struct Summary {
    #[serde(flatten)]
    pub(crate) names: Arc<Names>,
    #[serde(flatten)]
    budget: Budget,
    requests: u64,
    trimmed: u64,
    estimate_error: Option<f64>,
    scale: f64,
    recent: VecDeque<Sizes>,
}

#[derive(Clone, Serialize)]
struct Sizes {
    request_id: RequestId,
    time_ms: u64,
    original_estimate: u32,
    estimate: u32,
    effective_budget: u32,
}

impl Series {
    pub(super) fn new(families: &Arc<Families>, names: Names) -> Self {
        let names = Arc::new(names);
        Self {
            spending: Spending::new(families, &names),
            names,
            families: Arc::clone(families),
            fitting: OnceLock::new(),
            status: Mutex::default(),
        }
    }

    pub(super) fn record(&self, record: &Record, bill: &Bill) {
        let client = record.origin.tags.client.as_deref();
        self.spending.count_request(client, record.outcome());
        record.refusal_sample.into_iter().for_each(|sample| self.count_sample(sample));
        // Whether the resend of a client that left would have been served is not known.
        if record.overflow.is_some() && record.ending != Ending::Abandoned {
            self.fitting().overflows[usize::from(record.ending != Ending::Served)].inc();
        }
        if let Some(accepted) = record.accepted {
            self.delivered(record, accepted);
            self.spending.count_bill(client, bill);
        }
        record.usage.iter().for_each(|usage| self.spending.count_tokens(client, usage));
        if let Some(lesson) = &record.lesson {
            self.learned(record.exchange.estimate(), record.usage.as_ref(), lesson);
        }
    }

    fn count_sample(&self, sample: Sample) {
        match sample {
            Sample::Taken => self.fitting().samples_taken.inc(),
            _ => counters(&self.families.samples, &self.names, [sample.label()])[0].inc(),
        }
    }

    fn delivered(&self, record: &Record, Accepted { first_byte, has_new_budget }: Accepted) {
        let exchange = &record.exchange;
        let (fitting, budget) = (self.fitting(), *exchange.budget());
        fitting.first_byte.observe(first_byte.as_secs_f64());
        fitting
            .budget_used
            .observe(f64::from(exchange.estimate()) / f64::from(budget.effective_budget.max(1)));
        fitting.budget_changes.inc_by(has_new_budget.into());
        fitting.lowered_allowances.inc_by(exchange.lowered_allowance().is_some().into());
        if !exchange.cuts().is_empty() {
            fitting.plans[usize::from(exchange.has_moved())].inc();
        }
        if record.is_trimmed() {
            add_by_rung(&fitting.cut_messages, exchange.cuts());
            add_by_rung(&fitting.cut_tokens, exchange.tokens_cut());
            fitting.folded_tools.inc_by(exchange.cuts().folded.into());
            fitting.folded_tokens.inc_by(exchange.tokens_cut().folded.into());
            fitting.notes_tokens.inc_by(exchange.notes_tokens().into());
            fitting.recalled_tokens.inc_by(exchange.recalled_tokens().into());
        }

        let mut status = self.status.lock();
        let last = status.budget.replace(budget);
        if last != Some(budget) {
            self.set_gauges(&budget, last.map(|last| last.source));
        }
        if budget.source == Source::Fallback && !std::mem::replace(&mut status.has_warned, true) {
            let Names { upstream, model } = &*self.names;
            tracing::warn!(
                upstream,
                model,
                "the window is not known, so {} is assumed as a fallback; set it with --window",
                budget.window
            );
        }
        if status.recent.len() == MAX_RECENT {
            status.recent.pop_front();
        }
        status.recent.push_back(Sizes {
            request_id: record.origin.request_id,
            time_ms: super::now_ms(),
            original_estimate: exchange.original_estimate(),
            estimate: exchange.estimate(),
            effective_budget: budget.effective_budget,
        });
    }

    fn learned(&self, estimate: u32, usage: Option<&Usage>, lesson: &Lesson) {
        let fitting = self.fitting();
        self.count_sample(lesson.sample);
        fitting.scale.set(lesson.scale);
        if lesson.event.is_some() {
            fitting.truncations.inc();
        }
        if let Some(reported) =
            usage.and_then(Usage::prompt_tokens).filter(|_| lesson.sample.is_believed())
        {
            let error = f64::from(estimate.abs_diff(reported)) / f64::from(reported);
            fitting.estimate_error.observe(error);
            let running = &mut self.status.lock().estimate_error;
            *running = Some(running.map_or(error, |mean| mean + ERROR_WEIGHT * (error - mean)));
        }
    }

    /// `None` until a request has been delivered.
    pub(crate) fn summary(&self) -> Option<Summary> {
        let (status, (requests, trimmed)) = (self.status.lock(), self.spending.requests());
        Some(Summary {
            names: Arc::clone(&self.names),
            budget: status.budget?,
            requests,
            trimmed,
            estimate_error: status.estimate_error,
            scale: self.fitting().scale.get(),
            recent: status.recent.clone(),
        })
    }

    fn set_gauges(&self, budget: &Budget, last_source: Option<Source>) {
        let labels =
            |source: Source| [self.names.upstream.as_str(), &self.names.model, source.label()];
        for (family, value) in [
            (&self.families.window, budget.window),
            (&self.families.budget, budget.effective_budget),
        ] {
            family.with_label_values(&labels(budget.source)).set(value.into());
            if let Some(last) = last_source.filter(|&last| last != budget.source) {
                // It was set for that source, so there is something to remove.
                let _ = family.remove_label_values(&labels(last));
            }
        }
    }

    fn fitting(&self) -> &Fitting {
        self.fitting.get_or_init(|| {
            const RUNGS: [&str; 3] = ["clip", "clear", "drop"];
            let (families, names) = (&self.families, &*self.names);
            let labels = [names.upstream.as_str(), &names.model];
            // An alert on an increase needs the zero before it.
            let [samples_taken, ..] =
                counters(&families.samples, names, ["taken", "absent", "zero"]);
            let scale = families.scale.with_label_values(&labels);
            scale.set(1.0);
            Fitting {
                first_byte: families.first_byte.with_label_values(&labels),
                budget_used: families.budget_used.with_label_values(&labels),
                estimate_error: families.estimate_error.with_label_values(&labels),
                scale,
                budget_changes: families.budget_changes.with_label_values(&labels),
                samples_taken,
                cut_tokens: counters(&families.cut_tokens, names, RUNGS),
                cut_messages: counters(&families.cut_messages, names, RUNGS),
                folded_tools: families.folded_tools.with_label_values(&labels),
                folded_tokens: families.folded_tokens.with_label_values(&labels),
                notes_tokens: families.notes_tokens.with_label_values(&labels),
                lowered_allowances: families.lowered_allowances.with_label_values(&labels),
                recalled_tokens: families.recalled_tokens.with_label_values(&labels),
                plans: counters(&families.plans, names, ["reused", "moved"]),
                overflows: counters(&families.overflows, names, ["recovered", "unrecovered"]),
                truncations: families.truncations.with_label_values(&labels),
            }
        })
    }
}

fn counters<const N: usize>(
    family: &IntCounterVec,
    names: &Names,
    last_labels: [&str; N],
) -> [IntCounter; N] {
    last_labels.map(|last| family.with_label_values(&[names.upstream.as_str(), &names.model, last]))
}

fn add_by_rung([clip, clear, drop]: &[IntCounter; 3], cuts: Cuts) {
    clip.inc_by(cuts.clipped.into());
    clear.inc_by(cuts.cleared.into());
    drop.inc_by(cuts.dropped.into());
}
