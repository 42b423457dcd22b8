//! Where what is learned is kept: in memory always, and in a file or in Redis as well.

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

use self::file::StateFile;
use self::redis::Redis;
use crate::settings::StateLocation;
use crate::telemetry::Journal;

const SAVE_EVERY: Duration = Duration::from_secs(10);
const LAST_SAVE_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Store {
    /// Replaced when Redis turns out to hold another hash key.
    fitter: Arc<ArcSwap<Fitter>>,
    file: Option<Arc<StateFile>>,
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
        Ok(Self { fitter, file: file.map(Arc::new), redis })
    }

    pub(crate) fn fitter(&self) -> Arc<Fitter> {
        self.fitter.load_full()
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.redis.is_some()
    }

    /// Takes in what other replicas know that bears on a request.
    pub(crate) async fn fetch(&self, fitter: &Fitter, request: &Request, target: &Target<'_>) {
        if let Some(redis) = &self.redis {
            Box::pin(redis.fetch(fitter, request, target)).await;
        }
    }

    /// Tells other replicas of a request, without waiting.
    pub(crate) fn publish(&self, footprint: &Footprint) {
        self.redis.iter().for_each(|redis| redis.publish(&self.fitter.load(), footprint));
    }

    pub(crate) async fn save_regularly(&self) {
        loop {
            let rest = self.file.as_deref().map(StateFile::rest_after_saving).unwrap_or_default();
            tokio::time::sleep(SAVE_EVERY.max(rest)).await;
            self.save().await;
        }
    }

    pub(crate) async fn close(&self) {
        if tokio::time::timeout(LAST_SAVE_LIMIT, self.save()).await.is_err() {
            tracing::warn!("the state could not be saved in time");
        }
    }

    async fn save(&self) {
        let (Some(file), fitter) = (self.file.clone(), self.fitter()) else { return };
        if let Err(error) = tokio::task::spawn_blocking(move || file.save(&fitter)).await {
            tracing::warn!("the state could not be saved: {error}");
        }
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
