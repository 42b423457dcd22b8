//! Ties the stages together, and holds what is remembered between requests.

mod announce;
mod choose;
mod deliver;
mod exchange;
mod explain;
mod learn;
mod model;
mod receipt;
mod recover;
mod sample;
mod share;
mod snapshot;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

pub use deliver::Delivery;
pub use exchange::{Exchange, Outgoing};
pub use explain::{Breakdown, MessageCost};
pub use learn::Lesson;
pub use receipt::Receipt;
pub use recover::Recovery;
pub use sample::Sample;
pub use share::{Footprint, Record, RecordKey};
pub use snapshot::Snapshot;

use self::model::{Account, Model};
use crate::cache::{self, Tiered};
use crate::estimate::Anchors;
use crate::hash::Hasher;
use crate::plan::Plan;
use crate::read::Reader;
use crate::{Budget, Caller, Format, Policy, Request, Unreadable, Window};

const MAX_MODELS: usize = 512;
const MAX_ACCOUNTS: usize = 32_768;
const MAX_PLANS: usize = 16_384;
const MAX_CONVERSATIONS: usize = 32_768;
const MAX_ANCHORS: usize = 65_536;
/// Conversations and anchors that only a first request has left.
const MAX_FIRST_REQUESTS: usize = 32_768;

/// Fits requests to their models' windows, and learns from the replies.
///
/// Share one between all threads. Its memory is bounded, and holds hashes and counts only.
pub struct Fitter {
    reader: Reader,
    models: Cache<u64, Arc<Mutex<Model>>>,
    accounts: Cache<u64, Arc<Mutex<Account>>>,
    conversations: Tiered<Conversation>,
    plans: Cache<u64, Arc<Plan>>,
    anchors: Anchors,
}

/// Where a request is going.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Target<'a> {
    /// Anything that tells this server from others, such as its URL.
    pub upstream: &'a str,
    /// The model's name.
    pub model: &'a str,
    /// The model's window, if it is configured, published or listed.
    pub window: Option<Window>,
    /// The server cuts long prompts silently, as Ollama does.
    pub may_truncate: bool,
    /// The server's streams report counts unasked, as llama.cpp's do.
    pub reports_usage: bool,
}

impl<'a> Target<'a> {
    /// A model of which no more than its window may be known.
    pub fn new(upstream: &'a str, model: &'a str, window: Option<Window>) -> Self {
        Self { upstream, model, window, may_truncate: false, reports_usage: false }
    }
}

/// What a conversation's last delivered request ran on.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Conversation {
    id: u64,
    budget: Budget,
    plan: Option<Arc<Plan>>,
    ceiling: Option<Ceiling>,
}

/// A window for one conversation alone, which an upstream refused by a measure of its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Ceiling {
    tokens: u32,
    expires: u64,
}

impl Fitter {
    /// `key` seeds every hash. Make it random and keep it secret from callers.
    pub fn new(key: u128) -> Self {
        Self {
            reader: Reader::new(Hasher::new(key)),
            models: cache::bounded(MAX_MODELS),
            accounts: cache::bounded(MAX_ACCOUNTS),
            conversations: Tiered::new(MAX_CONVERSATIONS, MAX_FIRST_REQUESTS),
            plans: cache::bounded(MAX_PLANS),
            anchors: Tiered::new(MAX_ANCHORS, MAX_FIRST_REQUESTS),
        }
    }

    /// The caller who presents `credential`, which is not kept.
    pub fn caller(&self, credential: &[u8]) -> Caller {
        Caller(self.reader.hasher.bytes(credential))
    }

    /// Reads a body. What the same caller sent lately is recognised and not read again.
    pub fn read(&self, format: Format, caller: Caller, body: Bytes) -> Result<Request, Unreadable> {
        self.reader.read(format, caller, body)
    }

    /// Works out what to send. Nothing is remembered until the exchange is told how that went.
    pub fn fit<'a>(
        &'a self,
        request: &'a Request,
        target: Target<'a>,
        policy: &'a Policy,
        now: SystemTime,
    ) -> Exchange<'a> {
        Exchange::new(self, request, target, policy, seconds(now))
    }

    fn model_key(&self, target: &Target) -> u64 {
        let hasher = &self.reader.hasher;
        hasher.extend(hasher.bytes(target.upstream.as_bytes()), target.model.as_bytes())
    }
}

impl std::fmt::Debug for Fitter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Fitter").finish_non_exhaustive()
    }
}

fn entry<T: Default>(cache: &Cache<u64, Arc<Mutex<T>>>, key: u64) -> Arc<Mutex<T>> {
    let Ok(entry) = cache.get_or_insert_with(&key, || Ok::<_, Infallible>(Arc::default()));
    entry
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
