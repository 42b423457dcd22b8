//! Every metric family, with its help text.

use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry,
};

const WAITS: &[f64] = &[0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0];
const OVERHEADS: &[f64] =
    &[1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.05, 0.25];
const SHARES: &[f64] = &[0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0];
const ERRORS: &[f64] = &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5];

macro_rules! families {
    ($($field:ident: $kind:ident $(($buckets:ident))? = $name:literal $labels:tt $help:literal;)*) => {
        pub(super) struct Families {
            $(pub(super) $field: $kind,)*
        }

        impl Families {
            pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
                Ok(Self {$(
                    $field: {
                        let options = Opts::new(concat!("trimtab_", $name), $help);
                        $(let options = HistogramOpts::from(options).buckets($buckets.to_vec());)?
                        registered(registry, $kind::new(options, &$labels)?)?
                    },
                )*})
            }
        }
    };
}

families! {
    requests: IntCounterVec = "requests_total" ["upstream", "model", "client", "outcome"] "Requests, by what became of them.";
    formats: IntCounterVec = "fitted_requests_total" ["format"] "Requests that were read and fitted, by their API.";
    errors: IntCounterVec = "errors_total" ["code"] "Errors that trimtab itself answered with.";
    unread: IntCounterVec = "unread_requests_total" ["reason"] "Requests to a fitted endpoint that were forwarded unread.";
    first_byte: HistogramVec(WAITS) = "first_byte_seconds" ["upstream", "model"] "From sending an accepted request until its reply began.";
    overhead: HistogramVec(OVERHEADS) = "overhead_seconds" [] "Time spent reading, fitting and splicing a request.";
    in_flight: IntGaugeVec = "requests_in_flight" [] "Requests whose response has not ended.";
    streams: IntGaugeVec = "open_streams" [] "Streams being relayed.";
    connections: IntGaugeVec = "open_connections" ["port"] "Open client connections.";
    buffered: IntGaugeVec = "buffered_bytes" [] "Bodies held in memory.";
    window: IntGaugeVec = "window_tokens" ["upstream", "model", "source"] "The window that the latest request ran on.";
    budget: IntGaugeVec = "effective_budget_tokens" ["upstream", "model", "source"] "The budget that the latest request ran on.";
    budget_used: HistogramVec(SHARES) = "budget_used_ratio" ["upstream", "model"] "The prompt as sent, as a share of its budget.";
    budget_changes: IntCounterVec = "budget_changes_total" ["upstream", "model"] "Changes of budget, whether announced or not.";
    estimate_error: HistogramVec(ERRORS) = "estimate_error_ratio" ["upstream", "model"] "How far an estimate was off, as a share of the reported count.";
    scale: GaugeVec = "calibration_scale" ["upstream", "model"] "The learned cost of English prose, against a typical tokenizer's.";
    samples: IntCounterVec = "samples_total" ["upstream", "model", "result"] "Reported counts, by whether they taught and why not.";
    cut_tokens: IntCounterVec = "cut_tokens_total" ["upstream", "model", "rung"] "Estimated tokens left out of requests.";
    cut_messages: IntCounterVec = "cut_messages_total" ["upstream", "model", "rung"] "Messages cut, counted for each request that they were cut from.";
    folded_tools: IntCounterVec = "folded_tools_total" ["upstream", "model"] "Tools whose descriptions were shortened, counted for each request.";
    folded_tokens: IntCounterVec = "folded_tokens_total" ["upstream", "model"] "Estimated tokens that folding tools left out of requests.";
    notes_tokens: IntCounterVec = "notes_tokens_total" ["upstream", "model"] "Estimated tokens of notes in the requests that were sent.";
    recalled_tokens: IntCounterVec = "recalled_tokens_total" ["upstream", "model"] "Estimated tokens of recalled passages in the requests that were sent.";
    lowered_allowances: IntCounterVec = "lowered_allowances_total" ["upstream", "model"] "Requests that were sent with a lower output allowance than they asked for.";
    plans: IntCounterVec = "plans_total" ["upstream", "model", "cut"] "Trimmed requests, by whether the cut moved or was reused.";
    prompt_tokens: IntCounterVec = "prompt_tokens_total" ["upstream", "model", "client"] "Prompt tokens, as the upstream reports them.";
    cached_tokens: IntCounterVec = "cached_tokens_total" ["upstream", "model", "client"] "Prompt tokens that the upstream reports as cached.";
    output_tokens: IntCounterVec = "output_tokens_total" ["upstream", "model", "client"] "Output tokens, as the upstream reports them.";
    billed_tokens: CounterVec = "billed_tokens_total" ["upstream", "model", "client"] "The input bill with the cache priced in, in tokens at the full price.";
    direct_billed_tokens: CounterVec = "direct_billed_tokens_total" ["upstream", "model", "client"] "What that would have been without trimtab.";
    billed_dollars: CounterVec = "billed_dollars_total" ["upstream", "model", "client"] "The input bill at list prices, for models whose price is known.";
    direct_billed_dollars: CounterVec = "direct_billed_dollars_total" ["upstream", "model", "client"] "What that would have been without trimtab.";
    overflows: IntCounterVec = "overflows_total" ["upstream", "model", "outcome"] "Requests that the upstream refused as too long.";
    truncations: IntCounterVec = "truncations_total" ["upstream", "model"] "Prompts that the upstream seems to have cut silently.";
    probes: IntCounterVec = "probes_total" ["result"] "Times that an upstream was asked for a window.";
    events_dropped: IntCounterVec = "events_dropped_total" [] "Events that could not be written to the events file.";
    store_errors: IntCounterVec = "store_errors_total" [] "Failed or late reads and writes of the state file or Redis.";
    reloads: IntCounterVec = "config_reloads_total" ["result"] "Reloads of the configuration.";
    build: IntGaugeVec = "build_info" ["version"] "Always 1.";
}

fn registered<T: Collector + Clone + 'static>(
    registry: &Registry,
    family: T,
) -> prometheus::Result<T> {
    registry.register(Box::new(family.clone())).map(|()| family)
}
