//! The state file. It is replaced whole, so it is either the old one or the new one.
//!
//! Several processes may share it. Each takes a lock to save, and first takes in what the others saved.

use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use parking_lot::Mutex;
use prometheus::IntCounter;
use serde::{Deserialize, Serialize};
use trimtab_core::{Fitter, Snapshot};

use super::migrate;
use crate::settings::StateLocation;
use crate::telemetry::{Journal, KnownWindow};
use crate::text_file;

const VERSION: u32 = 2;
/// How often the lock is tried, and the pause after each try.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    /// The hash key, without which the rest could not be looked up.
    key: String,
    learned: Snapshot,
    /// The known windows, for the status page, which could not tell the models by their hashes.
    #[serde(default)]
    windows: Vec<KnownWindow>,
}

pub(super) struct StateFile {
    path: PathBuf,
    key: u128,
    errors: IntCounter,
    journal: Arc<Journal>,
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Writer {
    /// The file could be neither read nor moved, so it must not be replaced.
    is_barred: bool,
    /// The hash of what this process last wrote.
    saved_hash: u64,
    is_failing: bool,
}

pub(super) fn path(location: &StateLocation) -> Option<PathBuf> {
    match location {
        StateLocation::File(path) if path.is_dir() => Some(path.join("state.json")),
        StateLocation::File(path) => Some(path.clone()),
        StateLocation::Default => Some(own_folder()?.join("state.json")),
        StateLocation::Redis(_) | StateLocation::Off => None,
    }
}

/// trimtab's folder in the user's state directory.
pub(crate) fn own_folder() -> Option<PathBuf> {
    let directories = etcetera::choose_base_strategy().ok()?;
    Some(directories.state_dir().unwrap_or_else(|| directories.data_dir()).join("trimtab"))
}

/// The key and a fitter with all that was saved, or `None` if nothing was.
pub(super) fn read(path: &Path, journal: &Journal) -> Result<Option<(u128, Fitter)>> {
    Ok(read_snapshot(path)?.map(|(key, Contents { learned, windows, .. })| {
        journal.restore(windows);
        let fitter = Fitter::new(key);
        fitter.restore(learned);
        (key, fitter)
    }))
}

fn read_snapshot(path: &Path) -> Result<Option<(u128, Contents)>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match fs::metadata(path) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            return Ok(None);
        }
        metadata => ensure!(metadata?.is_file(), "it is not a regular file"),
    }
    let bytes = fs::read(path)?;
    let Versioned { version } = serde_json::from_slice(&bytes).ok().context("it is damaged")?;
    ensure!(version <= VERSION, "a newer trimtab wrote it, in format {version}");
    let contents = serde_json::from_slice(&bytes).map(|json| migrate::file(json, version));
    let mut contents: Contents =
        contents.and_then(serde_json::from_value).ok().context("it is damaged")?;
    let key = u128::from_str_radix(&contents.key, 16).ok().context("it is damaged")?;
    if let unsound @ 1.. = contents.learned.remove_unsound() {
        tracing::warn!(
            "{unsound} entries of {} hold impossible numbers, and are left out",
            path.display()
        );
    }
    Ok(Some((key, contents)))
}

impl StateFile {
    /// Nothing that is wrong with the file stops the proxy.
    pub(super) fn open(
        path: PathBuf,
        fresh_key: u128,
        errors: IntCounter,
        journal: &Arc<Journal>,
    ) -> (Self, Fitter) {
        let path = fs::canonicalize(&path).unwrap_or(path);
        let mut file = Self {
            path,
            key: fresh_key,
            errors,
            journal: Arc::clone(journal),
            writer: Mutex::default(),
        };
        let is_device = file.path.exists() && !file.path.is_file();
        // The lock is held until a new file is saved, so that processes which start together get one key.
        let lock = if is_device { None } else { file.attempt(|_| file.lock()) };
        let saved = read(&file.path, journal).unwrap_or_else(|why| {
            file.set_aside(&why, lock.is_some());
            None
        });
        let is_new = saved.is_none();
        let (key, fitter) = saved.unwrap_or_else(|| (fresh_key, Fitter::new(fresh_key)));
        file.key = key;
        if is_new && lock.is_some() {
            file.attempt(|writer| file.replace(writer, &file.contents(&fitter)?));
        }
        (file, fitter)
    }

    /// Where conversations are saved, unless the key that finds them again cannot be.
    pub(super) fn checkpoint_folder(&self) -> Option<PathBuf> {
        (!self.writer.lock().is_barred).then(|| self.sibling("conversations"))
    }

    /// Returns how many bytes the state takes.
    pub(super) fn save(&self, fitter: &Fitter) -> u64 {
        let size = self.attempt(|writer| {
            let mut bytes = self.contents(fitter)?;
            if !writer.is_barred && hash(&bytes) != writer.saved_hash {
                let _lock = self.lock()?;
                if fs::read(&self.path).is_ok_and(|it| hash(&it) != writer.saved_hash) {
                    self.merge(writer, fitter);
                    bytes = self.contents(fitter)?;
                }
                self.replace(writer, &bytes)?;
            }
            Ok(bytes.len() as u64)
        });
        size.unwrap_or(0)
    }

    fn contents(&self, fitter: &Fitter) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec(&Contents {
            version: VERSION,
            key: format!("{:032x}", self.key),
            learned: fitter.snapshot(),
            windows: self.journal.windows(),
        })?)
    }

    /// Takes in what another process has saved.
    fn merge(&self, writer: &mut Writer, fitter: &Fitter) {
        match read_snapshot(&self.path) {
            Ok(None) => {}
            Ok(Some((key, theirs))) if key == self.key => fitter.restore(theirs.learned),
            _ => {
                writer.is_barred = true;
                let path = self.path.display();
                tracing::warn!(
                    "another trimtab has saved its own state to {path}, so nothing is saved there"
                );
            }
        }
    }

    /// Counts every failure, and logs the first of a row.
    fn attempt<T>(&self, work: impl FnOnce(&mut Writer) -> io::Result<T>) -> Option<T> {
        let mut writer = self.writer.lock();
        let outcome = work(&mut writer);
        let was_failing = std::mem::replace(&mut writer.is_failing, outcome.is_err());
        if let Err(error) = &outcome {
            self.errors.inc();
            if !was_failing {
                tracing::warn!(
                    "cannot save the state to {}, so it is kept in memory only: {error}",
                    self.path.display()
                );
            }
        }
        outcome.ok()
    }

    /// The lock is held until the file that is returned is dropped.
    fn lock(&self) -> io::Result<File> {
        self.path.parent().map(fs::create_dir_all).transpose()?;
        let lock = text_file::private().create(true).open(self.sibling("lock"))?;
        for _ in 0..LOCK_TRIES {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::other("another trimtab keeps that file locked"))
    }

    fn replace(&self, writer: &mut Writer, bytes: &[u8]) -> io::Result<()> {
        if writer.is_barred {
            return Ok(());
        }
        // The lock makes one fixed name safe, and a kill then leaves at most one stray file.
        let draft = self.sibling("new");
        let _ = fs::remove_file(&draft);
        let mut file = text_file::private().create_new(true).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, &self.path)?;
        writer.saved_hash = hash(bytes);
        Ok(())
    }

    fn set_aside(&self, why: &anyhow::Error, has_lock: bool) {
        self.errors.inc();
        let mut writer = self.writer.lock();
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let (path, aside) = (self.path.display(), self.sibling(&format!("unread-{time}")));
        if has_lock && fs::rename(&self.path, &aside).is_ok() {
            tracing::warn!(
                "cannot use the state in {path}: {why}. It is set aside as {}",
                aside.display()
            );
        } else {
            writer.is_barred = true;
            tracing::warn!(
                "cannot use the state in {path}: {why}. It is left alone, and nothing is saved"
            );
        }
    }

    fn sibling(&self, extension: &str) -> PathBuf {
        self.path.with_added_extension(extension)
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}
