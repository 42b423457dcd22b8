//! `--capture`: saves each conversation's newest request. Nothing else in trimtab stores a prompt.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::text_file;

/// The most files in one folder. The oldest are deleted first.
const MAX_FILES: usize = 256;
const MAX_BYTES: u64 = 256 << 20;
/// The most bytes that may wait to be written. Past this, a request is not saved.
const MAX_WAITING_BYTES: usize = 128 << 20;
const PAUSE: Duration = Duration::from_millis(100);
const PREFIX: &str = "conversation-";

#[derive(Default)]
pub(crate) struct Capture {
    waiting: Mutex<HashMap<PathBuf, Bytes>>,
    has_work: Notify,
    /// Held while writing, so that an older body cannot replace a newer one.
    is_failing: Mutex<bool>,
}

/// Makes a folder ready, and says what it will hold.
pub(crate) fn prepare(folder: &Path) -> Result<String> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
        .recursive(true)
        .create(folder)
        .with_context(|| format!("capture: cannot make {}", folder.display()))?;
    Ok(format!("capture is on, so prompts are stored in {}", folder.display()))
}

impl Capture {
    pub(crate) fn save(&self, folder: &Path, conversation: u64, body: &Bytes) {
        let (mut waiting, path) =
            (self.waiting.lock(), folder.join(format!("{PREFIX}{conversation:016x}.json")));
        waiting.remove(&path);
        if waiting.len() < MAX_FILES
            && waiting.values().map(Bytes::len).sum::<usize>() + body.len() <= MAX_WAITING_BYTES
        {
            waiting.insert(path, body.clone());
            self.has_work.notify_one();
        }
    }

    pub(crate) async fn write_regularly(self: &Arc<Self>) {
        loop {
            self.has_work.notified().await;
            let capture = Arc::clone(self);
            // The writer reports its own failures.
            let _ = tokio::task::spawn_blocking(move || capture.flush()).await;
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub(crate) fn flush(&self) {
        let mut is_failing = self.is_failing.lock();
        let waiting = std::mem::take(&mut *self.waiting.lock());
        for (path, body) in waiting {
            let written = write(&path, &body).and_then(|()| path.parent().map_or(Ok(()), prune));
            if let (false, Err(error)) =
                (std::mem::replace(&mut *is_failing, written.is_err()), written)
            {
                tracing::warn!("cannot capture a request as {}: {error}", path.display());
            }
        }
    }
}

fn write(path: &Path, body: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let _ = fs::remove_file(&draft);
    let written = text_file::private().create_new(true).open(&draft)?.write_all(body);
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn prune(folder: &Path) -> io::Result<()> {
    let is_ours = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('.'));
        // A draft is left behind if trimtab is killed while it writes.
        id.is_some_and(|(id, extension)| {
            ["json", "new"].contains(&extension)
                && id.len() == 16
                && u64::from_str_radix(id, 16).is_ok()
        })
    };
    let described = |entry: fs::DirEntry| {
        entry.metadata().and_then(|it| Ok((it.modified()?, it.len(), entry.path()))).ok()
    };
    let mut files: Vec<_> =
        fs::read_dir(folder)?.flatten().filter(is_ours).filter_map(described).collect();
    files.sort_unstable();
    let mut bytes = 0;
    for (newer, (_, size, path)) in files.iter().rev().enumerate() {
        bytes += size;
        if newer >= MAX_FILES || bytes > MAX_BYTES {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
