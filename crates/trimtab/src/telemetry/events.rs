//! Sends each event to the log, to the events file and to the admin port's subscribers.

use std::collections::VecDeque;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use prometheus::IntCounter;
use tokio::sync::watch;
use trimtab_core::Event;

use super::notice::{Notice, Origin};
use super::sink::Sink;

/// How many events are kept for replay.
const MAX_RECENT: usize = 1_024;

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

impl Events {
    pub(crate) fn new(path: Option<&Path>, dropped: IntCounter) -> Result<Self> {
        let next_id = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64 + 1;
        let recent = watch::Sender::new(Recent { notices: VecDeque::new(), next_id });
        Ok(Self { recent, sink: path.map(|path| Sink::open(path, dropped)).transpose()? })
    }

    pub(crate) fn emit(&self, origin: &Origin, event: &Event) {
        let notice =
            Notice { event: event.clone(), time: SystemTime::now(), origin: origin.clone() };
        notice.log();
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
