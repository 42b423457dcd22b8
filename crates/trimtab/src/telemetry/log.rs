//! The log, on standard error. A thread of its own writes it, so that no request waits for a reader.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;
use trimtab_core::Event;

use super::notice::Notice;

/// Bytes that may wait for a reader that has stalled. Later lines are lost.
const MAX_QUEUED: usize = 1 << 20;
const MAX_QUEUED_NOTICES: usize = 8_192;
/// Waking the writer costs more than fitting a request, so on a busy proxy it takes lines in batches.
const PAUSE_AFTER_WRITING: Duration = Duration::from_millis(10);
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { lines: Vec::new(), notices: Vec::new(), is_writing: false });
static FILLED: Condvar = Condvar::new();
static DRAINED: Condvar = Condvar::new();

thread_local! {
    /// The time of the next line, if that is not now.
    static BACKDATED: Cell<Option<SystemTime>> = const { Cell::new(None) };
}

struct Queue {
    lines: Vec<u8>,
    /// Cuts can come as often as requests do, so their lines are made in batches too.
    notices: Vec<Notice>,
    is_writing: bool,
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.notices.is_empty()
    }
}

/// Writes what is still queued when it is dropped.
pub(crate) struct Flush;

pub(crate) fn start(as_json: bool, level: Level) -> io::Result<Flush> {
    std::thread::Builder::new().name("log".into()).spawn(write_batches)?;
    // Only trimtab's own lines: its libraries' would show headers, and with them keys.
    let subscriber =
        tracing_subscriber::registry().with(Targets::new().with_target("trimtab", level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| Enqueue)
        .with_timer(now as fn(&mut Writer) -> fmt::Result)
        // `without_controls` does this for a whole batch, and far faster.
        .with_ansi_sanitization(false)
        .with_target(false);
    if as_json {
        subscriber.with(lines.json().flatten_event(true)).init();
    } else {
        subscriber.with(lines).init();
    }
    Ok(Flush)
}

pub(super) fn notice(notice: &Notice) {
    // Other events explain the lines around them, so they keep their place.
    if !matches!(notice.event, Event::Trim { .. }) {
        return notice.log();
    }
    if tracing::enabled!(Level::INFO)
        && let mut queue = QUEUE.lock()
        && queue.notices.len() < MAX_QUEUED_NOTICES
    {
        queue.notices.push(notice.clone());
        FILLED.notify_one();
    }
}

fn now(writer: &mut Writer) -> fmt::Result {
    write!(
        writer,
        "{}",
        humantime::format_rfc3339_micros(BACKDATED.take().unwrap_or_else(SystemTime::now))
    )
}

fn write_batches() {
    loop {
        let mut queue = QUEUE.lock();
        queue.is_writing = false;
        DRAINED.notify_all();
        FILLED.wait_while(&mut queue, |queue| queue.is_empty());
        queue.is_writing = true;
        let notices = std::mem::take(&mut queue.notices);
        drop(queue);
        for notice in notices {
            BACKDATED.set(Some(notice.time));
            notice.log();
        }
        let lines = std::mem::take(&mut QUEUE.lock().lines);
        // There is nowhere left to report that the log cannot be written.
        let _ = io::stderr().write_all(&without_controls(lines));
        std::thread::sleep(PAUSE_AFTER_WRITING);
    }
}

/// A message can quote other people's text, which must not be able to command a terminal.
fn without_controls(lines: Vec<u8>) -> Vec<u8> {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~' | b'\n');
    if lines.iter().fold(true, |all, byte| all & is_plain(byte)) {
        return lines;
    }
    let is_command = |it: char| it.is_control() && !matches!(it, '\n' | '\t');
    String::from_utf8_lossy(&lines).replace(is_command, "\u{FFFD}").into()
}

struct Enqueue;

impl Write for Enqueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.lines.len() < MAX_QUEUED {
            queue.lines.extend_from_slice(line);
            FILLED.notify_one();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.is_empty();
        DRAINED.wait_while_for(&mut QUEUE.lock(), is_busy, FLUSH_LIMIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_do_not_reach_the_terminal() {
        for (line, shown) in [
            ("plain\n", "plain\n"),
            ("Größe\t日本\n", "Größe\t日本\n"),
            ("\x1b[2J\x07\r\x7f\u{9b}\n", "\u{FFFD}[2J\u{FFFD}\u{FFFD}\u{FFFD}\u{FFFD}\n"),
        ] {
            assert_eq!(without_controls(line.into()), shown.as_bytes());
        }
    }
}
