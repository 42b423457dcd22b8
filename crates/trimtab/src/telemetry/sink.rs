//! Writes events to a file or to standard output, on a thread of its own.

use std::fs::OpenOptions;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prometheus::IntCounter;

use super::notice::Notice;

/// Events that may wait for a slow disk or reader. Later ones are dropped and counted.
const MAX_QUEUED: usize = 8_192;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct Sink {
    queue: SyncSender<Job>,
    dropped: IntCounter,
}

enum Job {
    Write(Box<Notice>),
    Acknowledge(SyncSender<()>),
}

impl Sink {
    pub(super) fn open(path: &Path, dropped: IntCounter) -> Result<Self> {
        ensure!(!path.is_dir(), "--events: {} is a directory", path.display());
        // What exists may be a pipe, which would not open until it has a reader.
        if !path.exists() {
            append(path, b"")
                .with_context(|| format!("--events: cannot create {}", path.display()))?;
        }
        let (queue, jobs) = sync_channel(MAX_QUEUED);
        let (path, counter) = (path.to_owned(), dropped.clone());
        std::thread::Builder::new()
            .name("events".into())
            .spawn(move || work(&jobs, path, &counter))?;
        Ok(Self { queue, dropped })
    }

    pub(super) fn send(&self, notice: Notice) {
        if self.queue.try_send(Job::Write(Box::new(notice))).is_err() {
            self.dropped.inc();
        }
    }

    /// Whether all that is queued was written in time.
    pub(super) fn flush(&self) -> bool {
        let (done, wait) = sync_channel(1);
        self.queue.try_send(Job::Acknowledge(done)).is_ok()
            && wait.recv_timeout(FLUSH_LIMIT).is_ok()
    }
}

fn work(jobs: &Receiver<Job>, path: PathBuf, dropped: &IntCounter) {
    let (mut is_failing, mut may_be_torn) = (false, true);
    let mut pipe = None;
    for job in jobs {
        let line = match job {
            Job::Write(notice) => format!("{notice}\n"),
            Job::Acknowledge(done) => {
                let _ = done.send(());
                continue;
            }
        };
        let line = if may_be_torn && is_torn(&path) { format!("\n{line}") } else { line };
        let written = append(&path, line.as_bytes());
        if let Err(error) = &written {
            dropped.inc();
            if !is_failing {
                tracing::warn!("cannot write events to {}: {error}", path.display());
            }
        }
        (is_failing, may_be_torn) = (written.is_err(), written.is_err());
        // A pipe's reader would take its last writer closing for the end.
        drop(std::mem::replace(&mut pipe, written.ok().flatten()));
    }
}

/// Whether the file ends in mid-line, as a full disk or a crash leaves it.
fn is_torn(path: &Path) -> bool {
    let last_byte = || {
        let (mut file, mut byte) = (std::fs::File::open(path)?, [0]);
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut byte).map(|()| byte)
    };
    path.is_file() && last_byte().is_ok_and(|byte| byte != *b"\n")
}

/// Opens the file anew each time, so that it can be rotated.
fn append(path: &Path, bytes: &[u8]) -> io::Result<Option<std::fs::File>> {
    if path == "-" {
        return io::stdout().write_all(bytes).map(|()| None);
    }
    let mut file = OpenOptions::new().append(true).create(true).open(path)?;
    file.write_all(bytes).map(|()| Some(file))
}
