//! The log. A thread of its own writes it, so that no request waits for a reader.

use std::io::{self, Write};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Lines that may wait for a reader that has stalled. Later ones are lost.
const MAX_QUEUED: usize = 8_192;

/// What is still queued is written when the result is dropped.
pub(crate) fn start(as_json: bool, level: Level, out: impl Write + Send + 'static) -> WorkerGuard {
    let queue = NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED).thread_name("log");
    let (writer, guard) = queue.finish(Sanitised(out));
    // Only trimtab's own lines: its libraries' would show headers, and with them keys.
    let subscriber =
        tracing_subscriber::registry().with(Targets::new().with_target("trimtab", level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        // `Sanitised` does this, and for fields too.
        .with_ansi_sanitization(false)
        .with_target(false);
    if as_json {
        subscriber.with(lines.json().flatten_event(true)).init();
    } else {
        subscriber.with(lines).init();
    }
    guard
}

/// Passes whole lines on, without control characters.
struct Sanitised<W>(W);

impl<W: Write> Write for Sanitised<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // There is nowhere left to report that the log cannot be written.
        let _ = self.0.write_all(without_controls(line).as_bytes());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A message can quote other people's text, which must not be able to command a terminal.
fn without_controls(line: &[u8]) -> String {
    let is_command = |it: char| it.is_control() && !matches!(it, '\n' | '\t');
    String::from_utf8_lossy(line).replace(is_command, "\u{FFFD}")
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
            assert_eq!(without_controls(line.as_bytes()), shown);
        }
    }
}
