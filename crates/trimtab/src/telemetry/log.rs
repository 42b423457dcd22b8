//! The log, on standard error.

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Lines that may wait for a reader that has stalled. Later ones are lost, so that no request waits.
const MAX_QUEUED: usize = 4_096;

/// What is still queued is written when the guard is dropped.
pub(crate) fn start(as_json: bool, level: Level) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED).finish(std::io::stderr());
    // Only trimtab's own lines: its libraries' would show headers, and with them keys.
    let subscriber =
        tracing_subscriber::registry().with(Targets::new().with_target("trimtab", level));
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    if as_json {
        subscriber.with(lines.json().flatten_event(true)).init();
    } else {
        subscriber.with(lines).init();
    }
    guard
}
