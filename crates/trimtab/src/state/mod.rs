//! Where what is learned is kept: in memory always, and in a file or in Redis as well.

mod checkpoints;
mod file;
mod migrate;
mod redis;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arc_swap::ArcSwap;
use prometheus::IntCounter;
use trimtab_core::{Fitter, Footprint, Request, Target};

pub(crate) use file::own_folder;

use self::checkpoints::Checkpoints;
use self::file::StateFile;
use self::redis::Redis;
use crate::settings::StateLocation;
use crate::telemetry::Journal;

const SAVE_EVERY: Duration = Duration::from_secs(10);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
/// Large state is saved less often, so that each kind of saving writes no more than this a second.
const BYTES_A_SECOND: u64 = 50_000;
const LAST_SAVE_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Store {
    /// Replaced when Redis turns out to hold another hash key.
    fitter: Arc<ArcSwap<Fitter>>,
    file: Option<Arc<StateFile>>,
    checkpoints: Option<Arc<Checkpoints>>,
    redis: Option<Arc<Redis>>,
}

impl Store {
    pub(crate) async fn open(
        location: &StateLocation,
        redis_limit: Duration,
        errors: &IntCounter,
        journal: &Arc<Journal>,
    ) -> Result<Self> {
        let fresh_key = random_key()?;
        let opened = file::path(location)
            .map(|path| StateFile::open(path, fresh_key, errors.clone(), journal));
        let (file, fitter) = opened.unzip();
        let fitter =
            Arc::new(ArcSwap::from_pointee(fitter.unwrap_or_else(|| Fitter::new(fresh_key))));
        let redis = match location {
            StateLocation::Redis(url) => {
                Some(Redis::open(url, redis_limit, fresh_key, &fitter, errors.clone()).await?)
            }
            _ => None,
        };
        let folder = file.as_ref().and_then(StateFile::checkpoint_folder);
        let checkpoints = folder
            .map(|it| Arc::new(Checkpoints::open(it, &fitter.load(), journal, errors.clone())));
        Ok(Self { fitter, file: file.map(Arc::new), checkpoints, redis })
    }

    pub(crate) fn fitter(&self) -> Arc<Fitter> {
        self.fitter.load_full()
    }

    pub(crate) fn keeps_conversations(&self) -> bool {
        self.redis.is_some() || self.checkpoints.is_some()
    }

    /// Takes in what other replicas know that bears on a request.
    pub(crate) async fn fetch(&self, fitter: &Fitter, request: &Request, target: &Target<'_>) {
        if let Some(redis) = &self.redis {
            Box::pin(redis.fetch(fitter, request, target)).await;
        }
    }

    /// Saves what a request has changed, or tells other replicas of it, without waiting.
    pub(crate) fn publish(&self, footprint: &Footprint) {
        self.checkpoints.iter().for_each(|checkpoints| checkpoints.note(footprint));
        self.redis.iter().for_each(|redis| redis.publish(&self.fitter.load(), footprint));
    }

    pub(crate) async fn save_regularly(&self) {
        tokio::join!(
            repeat(SAVE_EVERY, || self.save(&self.file, StateFile::save)),
            repeat(CHECKPOINT_EVERY, || self.save(&self.checkpoints, Checkpoints::save))
        );
    }

    pub(crate) async fn close(&self) {
        let saving = futures_util::future::join(
            self.save(&self.file, StateFile::save),
            self.save(&self.checkpoints, Checkpoints::save),
        );
        if tokio::time::timeout(LAST_SAVE_LIMIT, saving).await.is_err() {
            tracing::warn!("the state could not be saved in time");
        }
    }

    /// Calls `save` on a thread that may block, and returns the number of bytes that it reports.
    async fn save<T: Send + Sync + 'static>(
        &self,
        place: &Option<Arc<T>>,
        save: fn(&T, &Fitter) -> u64,
    ) -> u64 {
        let (Some(place), fitter) = (place.clone(), self.fitter()) else { return 0 };
        tokio::task::spawn_blocking(move || save(&place, &fitter)).await.unwrap_or_else(|error| {
            tracing::warn!("the state could not be saved: {error}");
            0
        })
    }
}

async fn repeat<F: Future<Output = u64>>(period: Duration, save: impl Fn() -> F) {
    let mut bytes = 0;
    loop {
        tokio::time::sleep(period.max(Duration::from_secs(bytes / BYTES_A_SECOND))).await;
        bytes = save().await;
    }
}

/// A fitter with what the state file holds, for a command that must leave that file alone.
pub(crate) fn read_only(location: &StateLocation) -> Result<Fitter> {
    let saved =
        file::path(location).and_then(|path| file::read(&path, &Journal::default()).ok().flatten());
    Ok(saved.map_or(Fitter::new(random_key()?), |(_, fitter)| fitter))
}

fn random_key() -> Result<u128> {
    let mut key = [0; 16];
    getrandom::fill(&mut key)
        .map_err(|error| anyhow::anyhow!("the system has no randomness: {error}"))?;
    Ok(u128::from_le_bytes(key))
}
