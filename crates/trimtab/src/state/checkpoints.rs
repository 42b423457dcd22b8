//! A folder with a small file for each live conversation, from which it resumes after a restart.
//!
//! Each file is replaced whole, so any number of processes can share the folder with no lock. It is
//! read at the start and written in the background, so no request waits for the disk.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, mem};

use parking_lot::Mutex;
use prometheus::IntCounter;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use trimtab_core::{Checkpoint, Fitter, Footprint};

use crate::telemetry::{Journal, Tally};

/// The newest files are kept, within all three of these bounds.
const MAX_FILES: usize = 512;
const MAX_BYTES: u64 = 32 << 20;
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3_600);

#[derive(Serialize, Deserialize)]
struct Saved {
    id: u64,
    checkpoint: Checkpoint,
    tally: Option<Tally>,
}

pub(super) struct Checkpoints {
    journal: Arc<Journal>,
    folder: PathBuf,
    /// The latest request of each conversation that has changed since the last save, by its id.
    unsaved: Mutex<HashMap<u64, Footprint>>,
    /// Held for a whole save, so that an older checkpoint cannot replace a newer one.
    is_failing: Mutex<bool>,
    errors: IntCounter,
}

impl Checkpoints {
    /// Hands all that is saved to `fitter` and `journal`. A file that cannot be read costs its
    /// conversation one cut.
    pub(super) fn open(
        folder: PathBuf,
        fitter: &Fitter,
        journal: &Arc<Journal>,
        errors: IntCounter,
    ) -> Self {
        let (unsaved, is_failing) = Default::default();
        let checkpoints =
            Self { journal: Arc::clone(journal), folder, unsaved, is_failing, errors };
        let files = checkpoints.prune().into_iter().rev().filter_map(|path| fs::read(path).ok());
        for Saved { id, checkpoint, tally } in
            files.filter_map(|it| serde_json::from_slice(&it).ok())
        {
            fitter.resume(checkpoint);
            journal.resume(id, tally.unwrap_or_default());
        }
        checkpoints
    }

    pub(super) fn note(&self, footprint: &Footprint) {
        let Some(id) = footprint.resumable() else { return };
        let mut unsaved = self.unsaved.lock();
        if unsaved.len() < MAX_FILES || unsaved.contains_key(&id) {
            unsaved.insert(id, footprint.clone());
        }
    }

    /// Returns how many bytes were written. Counts every failure, and logs the first of a row.
    pub(super) fn save(&self, fitter: &Fitter) -> u64 {
        let mut is_failing = self.is_failing.lock();
        let unsaved = mem::take(&mut *self.unsaved.lock());
        if unsaved.is_empty() {
            return 0;
        }
        let outcome: io::Result<u64> =
            unsaved.iter().map(|(&id, footprint)| self.write(id, footprint, fitter)).sum();
        self.prune();
        let was_failing = mem::replace(&mut *is_failing, outcome.is_err());
        outcome.unwrap_or_else(|error| {
            self.errors.inc();
            if !was_failing {
                tracing::warn!(
                    "cannot save conversations to {}, so their cuts will move after a restart: {error}",
                    self.folder.display()
                );
            }
            0
        })
    }

    fn write(&self, id: u64, footprint: &Footprint, fitter: &Fitter) -> io::Result<u64> {
        let Some(checkpoint) = fitter.checkpoint(footprint) else { return Ok(0) };
        let bytes = serde_json::to_vec(&Saved { id, checkpoint, tally: self.journal.tally(id) })?;
        fs::create_dir_all(&self.folder)?;
        let mut draft = NamedTempFile::new_in(&self.folder)?;
        draft.write_all(&bytes)?;
        draft.persist(self.folder.join(format!("{id:016x}.json")))?;
        Ok(bytes.len() as u64)
    }

    /// Deletes the files that are past the bounds, and returns the others, newest first.
    fn prune(&self) -> Vec<PathBuf> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<(SystemTime, u64, PathBuf)> = entries.filter_map(describe).collect();
        files.sort_unstable_by_key(|&(modified, ..)| Reverse(modified));
        let (mut kept, mut bytes) = (Vec::new(), 0);
        for (modified, size, path) in files {
            let is_recent = modified.elapsed().unwrap_or_default() < MAX_AGE;
            if is_recent && kept.len() < MAX_FILES && bytes + size <= MAX_BYTES {
                bytes += size;
                kept.push(path);
            } else {
                // Another process may have deleted it already.
                let _ = fs::remove_file(path);
            }
        }
        kept
    }
}
