//! The log. A thread of its own writes it, so that no request waits for a reader.

use std::io::{self, Write};
use std::time::Duration;

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Lines that may wait for a reader that has stalled. Later ones are lost.
const MAX_QUEUED: usize = 8_192;
const MAX_BATCH: usize = 64 << 10;
/// Waking the writer costs more than fitting a request, so on a busy proxy it takes lines in batches.
const PAUSE_AFTER_WRITING: Duration = Duration::from_millis(10);

/// What is still queued is written when the result is dropped.
pub(crate) fn start(as_json: bool, level: Level, out: impl Write + Send + 'static) -> WorkerGuard {
    let queue = NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED).thread_name("log");
    let (writer, guard) = queue.finish(Batch(Vec::new(), Box::new(out)));
    // Only trimtab's own lines: its libraries' would show headers, and with them keys.
    let subscriber =
        tracing_subscriber::registry().with(Targets::new().with_target("trimtab", level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        // `without_controls` does this for a whole batch, and far faster.
        .with_ansi_sanitization(false)
        .with_target(false);
    if as_json {
        subscriber.with(lines.json().flatten_event(true)).init();
    } else {
        subscriber.with(lines).init();
    }
    guard
}

struct Batch(Vec<u8>, Box<dyn Write + Send>);

impl Batch {
    fn empty(&mut self) {
        // There is nowhere left to report that the log cannot be written.
        let _ = self.1.write_all(&without_controls(std::mem::take(&mut self.0)));
    }
}

impl Write for Batch {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.len() > MAX_BATCH {
            self.empty();
        }
        self.0.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.0.is_empty() {
            self.empty();
            std::thread::sleep(PAUSE_AFTER_WRITING);
        }
        Ok(())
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
