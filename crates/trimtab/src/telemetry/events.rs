//! Sends each event to the log, to the events file and to the admin port's subscribers.

use std::collections::VecDeque;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use prometheus::IntCounter;
use serde::Serialize;
use tokio::sync::watch;
use trimtab_core::{Event, Mode, OverflowKind};

use super::sink::Sink;
use super::{Names, RequestId};

/// How many events are kept for replay.
const MAX_RECENT: usize = 1_024;

/// The request that an event is about.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) request_id: RequestId,
    pub(crate) conversation: u64,
    pub(crate) names: Arc<Names>,
}

pub(crate) struct Events {
    recent: watch::Sender<Recent>,
    sink: Option<Sink>,
}

/// Subscribers read from here at their own pace, so a stalled one costs nothing.
pub(crate) struct Recent {
    notices: VecDeque<Notice>,
    /// Ids start from the clock, so that they go on rising across a restart.
    next_id: u64,
}

impl Recent {
    /// The oldest event that is later than `id`.
    pub(crate) fn after(&self, id: u64) -> Option<(u64, Notice)> {
        let oldest = self.next_id - self.notices.len() as u64;
        let id = if id < self.next_id { (id + 1).max(oldest) } else { oldest };
        Some((id, self.notices.get((id - oldest) as usize)?.clone()))
    }
}

/// An event with its circumstances. It becomes a line of JSON only for someone who reads it.
#[derive(Clone)]
pub(crate) struct Notice {
    event: Event,
    time: SystemTime,
    origin: Origin,
}

impl fmt::Display for Notice {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            event: &'a Event,
            time: String,
            request_id: RequestId,
            conversation: String,
            #[serde(flatten)]
            names: &'a Names,
        }
        let line = Line {
            event: &self.event,
            time: humantime::format_rfc3339_millis(self.time).to_string(),
            request_id: self.origin.request_id,
            conversation: format!("{:016x}", self.origin.conversation),
            names: &self.origin.names,
        };
        formatter.write_str(&serde_json::to_string(&line).expect("an event is a plain object"))
    }
}

impl Events {
    pub(crate) fn new(path: Option<&Path>, dropped: IntCounter) -> Result<Self> {
        let next_id = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64 + 1;
        let recent = watch::Sender::new(Recent { notices: VecDeque::new(), next_id });
        Ok(Self { recent, sink: path.map(|path| Sink::open(path, dropped)).transpose()? })
    }

    pub(crate) fn emit(&self, origin: &Origin, event: &Event) {
        log(origin, event);
        let notice =
            Notice { event: event.clone(), time: SystemTime::now(), origin: origin.clone() };
        self.sink.iter().for_each(|sink| sink.send(notice.clone()));
        self.recent.send_modify(|recent| {
            if recent.notices.len() == MAX_RECENT {
                recent.notices.pop_front();
            }
            recent.notices.push_back(notice);
            recent.next_id += 1;
        });
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Recent> {
        self.recent.subscribe()
    }

    pub(crate) fn flush(&self) {
        if self.sink.as_ref().is_some_and(|sink| !sink.flush()) {
            tracing::warn!("some events were not written before shutdown");
        }
    }
}

fn log(origin: &Origin, event: &Event) {
    let (request_id, Names { upstream, model }) =
        (tracing::field::display(origin.request_id), &*origin.names);
    macro_rules! line {
        ($level:ident, $name:literal, $($message:tt)*) => {
            tracing::$level!(event = %$name, request_id, upstream, model, $($message)*)
        };
    }
    match event {
        Event::Budget { budget, .. } => line!(
            info,
            "context:budget",
            "the budget is {} tokens: a window of {} ({}) less {} for the reply{}",
            budget.effective_budget,
            budget.window,
            budget.source.label(),
            budget.reserve,
            if budget.capped { ", capped" } else { "" },
        ),
        Event::Trim {
            mode,
            effective_budget,
            estimate_before,
            estimate_after,
            dropped,
            cleared,
            clipped,
            ..
        } => line!(
            info,
            "context:trim",
            "{} {estimate_before} tokens to {estimate_after} for a budget of {effective_budget}: \
             {dropped} messages dropped, {cleared} cleared, {clipped} clipped",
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
