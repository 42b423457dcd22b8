//! Shares state between replicas through Redis or Valkey. When it is slow or gone, each replica
//! carries on from its own memory.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use prometheus::IntCounter;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisResult};
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use trimtab_core::{Fitter, Footprint, Record, Request, Target};

use super::migrate;

const PREFIX: &str = "trimtab:v2:";

/// After a late answer, no request waits for Redis for this long.
const REST_AFTER_LATE_FETCH: Duration = Duration::from_secs(1);
/// The time limit for connecting, and for commands that nobody waits for.
const COMMAND_LIMIT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const CHECK_EVERY: Duration = Duration::from_secs(5);
const MAX_PENDING_WRITES: usize = 1_024;

const CONVERSATION_SECONDS: u64 = 24 * 3_600;
const LASTING_SECONDS: u64 = 30 * 24 * 3_600;

pub(super) struct Redis {
    client: Client,
    /// The longest that a request waits.
    fetch_limit: Duration,
    /// Set while Redis answers and holds the hash key that this replica uses.
    connection: ArcSwapOption<MultiplexedConnection>,
    lost: Notify,
    /// When a fetch was last late, until one is on time again.
    late_since: Mutex<Option<Instant>>,
    writes: Arc<Semaphore>,
    errors: IntCounter,
}

/// The hash key that replicas share. Of two keys, the one that has been in use longer wins, so that
/// a replica which starts on an emptied Redis does not make the running ones forget.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HashKey {
    /// When the key came into use, in milliseconds since the Unix epoch; `None` until Redis has
    /// held it.
    since: Option<u64>,
    value: u128,
}

impl Redis {
    pub(super) async fn open(
        url: &str,
        fetch_limit: Duration,
        key: u128,
        fitter: &Arc<ArcSwap<Fitter>>,
        errors: IntCounter,
    ) -> Result<Arc<Self>> {
        // The URL may hold a password, so the message does not repeat it.
        let client = Client::open(url)
            .map_err(|_| anyhow!("--state: expected a URL such as redis://host:6379/0"))?;
        let writes = Arc::new(Semaphore::new(MAX_PENDING_WRITES));
        let redis = Arc::new(Self {
            client,
            fetch_limit,
            connection: ArcSwapOption::empty(),
            lost: Notify::new(),
            late_since: Mutex::new(None),
            writes,
            errors,
        });
        let mut key = HashKey { since: None, value: key };
        let mut is_up = redis.check(&mut key, fitter, true).await;
        let (keeper, fitter) = (Arc::clone(&redis), Arc::clone(fitter));
        tokio::spawn(async move {
            loop {
                if is_up {
                    // Either way, it is time to check.
                    let _ = timeout(CHECK_EVERY, keeper.lost.notified()).await;
                }
                tokio::time::sleep(RECONNECT_PAUSE).await;
                is_up = keeper.check(&mut key, &fitter, is_up).await;
            }
        });
        Ok(redis)
    }

    pub(super) async fn fetch(&self, fitter: &Fitter, request: &Request, target: &Target<'_>) {
        let Some(mut connection) = self.connection() else { return };
        if self.late_since.lock().is_some_and(|since| since.elapsed() < REST_AFTER_LATE_FETCH) {
            return;
        }
        let wanted = fitter.wanted(request, target, SystemTime::now());
        let mut command = redis::cmd("MGET");
        for key in &wanted {
            command.arg(format!("{PREFIX}{key}"));
        }
        let values =
            timeout(self.fetch_limit, command.query_async::<Vec<Option<Vec<u8>>>>(&mut connection))
                .await;
        let was_late =
            std::mem::replace(&mut *self.late_since.lock(), values.is_err().then(Instant::now))
                .is_some();
        let values = match values {
            Ok(Ok(values)) => values,
            Ok(Err(_)) => return self.lose(),
            Err(_) => {
                if !was_late {
                    tracing::warn!(
                        "Redis does not answer within redis_timeout, so requests are fitted from memory"
                    );
                }
                return self.errors.inc();
            }
        };
        for (key, value) in wanted.into_iter().zip(values) {
            if value.is_some_and(|value| !fitter.absorb(key, &value)) {
                self.errors.inc();
            }
        }
    }

    pub(super) fn publish(self: &Arc<Self>, fitter: &Fitter, footprint: &Footprint) {
        let Some(mut connection) = self.connection() else { return };
        let Ok(turn) = Arc::clone(&self.writes).try_acquire_owned() else {
            return self.errors.inc();
        };
        let mut commands = redis::pipe();
        for Record { key, value, .. } in fitter.records(footprint, SystemTime::now()) {
            let name = format!("{PREFIX}{key}");
            let seconds = if key.is_lasting() { LASTING_SECONDS } else { CONVERSATION_SECONDS };
            let condition = key.is_written_once().then_some("NX");
            match value {
                Some(value) => {
                    commands.cmd("SET").arg(name).arg(value).arg("EX").arg(seconds).arg(condition)
                }
                None => commands.cmd("DEL").arg(name),
            };
        }
        let redis = Arc::clone(self);
        tokio::spawn(async move {
            if commands.exec_async(&mut connection).await.is_err() {
                redis.lose();
            }
            drop(turn);
        });
    }

    fn connection(&self) -> Option<MultiplexedConnection> {
        self.connection.load().as_deref().cloned()
    }

    fn lose(&self) {
        self.errors.inc();
        if self.connection.swap(None).is_some() {
            self.lost.notify_one();
        }
    }

    /// Connects if need be and agrees on the hash key. Says whether Redis is there.
    async fn check(&self, key: &mut HashKey, fitter: &ArcSwap<Fitter>, was_up: bool) -> bool {
        match self.agree_on_key(*key).await {
            Ok((connection, agreed)) => {
                let own = std::mem::replace(key, agreed);
                if own.value != agreed.value {
                    fitter.store(Arc::new(Fitter::new(agreed.value)));
                    if own.since.is_some() || !was_up {
                        tracing::warn!(
                            "other replicas use an older hash key, so this one starts its learning over"
                        );
                    }
                }
                self.connection.store(Some(Arc::new(connection)));
                if !was_up {
                    *self.late_since.lock() = None;
                    tracing::info!("Redis is answering again");
                }
                true
            }
            Err(error) => {
                self.lose();
                if was_up {
                    tracing::warn!(
                        "Redis does not answer, so this replica carries on from memory: {error}"
                    );
                }
                false
            }
        }
    }

    async fn agree_on_key(&self, own: HashKey) -> RedisResult<(MultiplexedConnection, HashKey)> {
        let limits = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(COMMAND_LIMIT))
            .set_response_timeout(Some(COMMAND_LIMIT.max(self.fetch_limit)));
        let mut connection = match self.connection() {
            Some(connection) => connection,
            None => {
                let mut new =
                    self.client.get_multiplexed_async_connection_with_config(&limits).await?;
                migrate::redis(&mut new, PREFIX).await?;
                new
            }
        };
        let (name, ages) = (format!("{PREFIX}key"), format!("{PREFIX}key-since"));
        let mut commands = redis::pipe();
        commands.cmd("SET").arg(&name).arg(own.value.to_string()).arg("NX").ignore();
        commands.cmd("EXPIRE").arg(&name).arg(LASTING_SECONDS).ignore();
        let (value, age): (u128, Option<String>) = commands
            .cmd("GET")
            .arg(&name)
            .cmd("GET")
            .arg(&ages)
            .query_async(&mut connection)
            .await?;
        let since = age.and_then(|age| age.strip_prefix(&format!("{value} "))?.parse().ok());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let found = HashKey { since: since.or(Some(now)), value };
        let agreed = if own.since.is_some() { own.min(found) } else { found };
        if agreed.value != value || agreed.since != since {
            let age = format!("{} {}", agreed.value, agreed.since.unwrap_or(now));
            let mut commands = redis::pipe();
            for (name, value) in [(name, agreed.value.to_string()), (ages, age)] {
                commands.cmd("SET").arg(name).arg(value).arg("EX").arg(LASTING_SECONDS);
            }
            commands.exec_async(&mut connection).await?;
        }
        Ok((connection, agreed))
    }
}
