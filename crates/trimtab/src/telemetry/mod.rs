//! How the proxy is seen from outside: metrics, events and the log.

mod events;
mod families;
mod journal;
pub(crate) mod log;
mod metrics;
mod notice;
mod record;
mod series;
mod sink;
mod spending;
mod tags;

use std::fmt;

use prometheus::IntGauge;
use serde::{Deserialize, Serialize, Serializer};

pub(crate) use events::Events;
pub(crate) use journal::{Detail, Journal, KnownWindow, Listing, Report, Statement, Tally, Totals};
pub(crate) use metrics::{Metrics, Outcome};
pub(crate) use notice::{Notice, Origin};
pub(crate) use record::{Accepted, Ending, Record};
pub(crate) use series::Series;
pub(crate) use tags::{Tags, log_tagged};

/// Ties a response's header to its log lines and events.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RequestId(u64);

impl RequestId {
    pub(crate) fn new() -> Self {
        Self(fastrand::u64(..))
    }

    pub(crate) fn digits(self) -> [u8; 16] {
        hex_digits(self.0)
    }
}

pub(crate) fn hex_digits(id: u64) -> [u8; 16] {
    std::array::from_fn(|at| b"0123456789abcdef"[(id >> (60 - 4 * at) & 0xF) as usize])
}

impl fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// For a field that holds a conversation's id.
fn as_hex<S: Serializer>(id: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{id:016x}"))
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Names {
    pub(crate) upstream: String,
    pub(crate) model: String,
}

impl Names {
    /// A client chooses the model's name, so only this many bytes of it are shown anywhere.
    const MAX_MODEL: usize = 128;

    pub(crate) fn new(upstream: &str, model: &str) -> Self {
        let model = model[..model.floor_char_boundary(Self::MAX_MODEL)]
            .replace(char::is_control, "\u{FFFD}");
        Self { upstream: upstream.to_owned(), model }
    }
}

fn now_ms() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Counts as one on a gauge for as long as it lives.
pub(crate) struct Held(IntGauge);

impl Held {
    pub(crate) fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.dec();
    }
}
