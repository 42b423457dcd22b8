//! An event as it is told: a sentence for the log, and JSON for programs.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;
use trimtab_core::{Event, Mode, OverflowKind};

use super::{Names, RequestId, Tags, log_tagged};

/// The request that an event is about.
#[derive(Clone, Serialize)]
pub(crate) struct Origin {
    pub(crate) request_id: RequestId,
    #[serde(serialize_with = "super::as_hex")]
    pub(crate) conversation: u64,
    #[serde(flatten)]
    pub(crate) names: Arc<Names>,
    #[serde(flatten)]
    pub(crate) tags: Tags,
}

/// An event with its circumstances. It displays as a line of JSON, made only for a reader.
#[derive(Clone)]
pub(crate) struct Notice {
    pub(super) event: Event,
    pub(super) time: SystemTime,
    pub(super) origin: Origin,
}

impl Notice {
    pub(super) fn log(&self) {
        let Self { event, origin, .. } = self;
        let (request_id, Names { upstream, model }) =
            (tracing::field::display(origin.request_id), &*origin.names);
        macro_rules! line {
            ($level:ident, $name:literal, $($message:tt)*) => {
                log_tagged!($level, origin.tags, {event = %$name, request_id, upstream, model,}, $($message)*)
            };
        }
        match event {
            Event::Budget { budget, allowance, .. } => line!(
                info,
                "context:budget",
                "the budget is {} tokens: a window of {} ({}) less {} for the reply{}{}",
                budget.effective_budget,
                budget.window,
                budget.source.label(),
                budget.reserve,
                if budget.capped { ", capped" } else { "" },
                allowance
                    .map(|it| format!("; the output allowance is lowered to {it}"))
                    .unwrap_or_default(),
            ),
            Event::Trim {
                mode,
                effective_budget,
                estimate_before,
                estimate_after,
                dropped,
                cleared,
                clipped,
                folded,
                ..
            } => line!(
                info,
                "context:trim",
                "{} {estimate_before} tokens to {estimate_after} for a budget of {effective_budget}: \
                 {dropped} messages dropped, {cleared} cleared, {clipped} clipped, {folded} tools folded",
                if *mode == Mode::Trim { "cut" } else { "would cut" },
            ),
            Event::Overflow { kind, estimate, window, source, resent, .. } => line!(
                warn,
                "context:overflow",
                "the upstream {} a prompt of about {estimate} tokens; the window is taken to be {window} ({}){}",
                if *kind == OverflowKind::Refused { "refused" } else { "silently truncated" },
                source.label(),
                if *resent { "; resending a smaller one" } else { "" },
            ),
            _ => {}
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&serde_json::to_string(self).expect("an event is a plain object"))
    }
}

impl Serialize for Notice {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            event: &'a Event,
            time: String,
            #[serde(flatten)]
            origin: &'a Origin,
        }
        let line = Line {
            event: &self.event,
            time: humantime::format_rfc3339_millis(self.time).to_string(),
            origin: &self.origin,
        };
        line.serialize(serializer)
    }
}
