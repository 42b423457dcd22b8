//! What is remembered between requests. All of it is bounded, and none of it is text.

mod announce;
pub(crate) mod migrate;
mod replicas;
mod resume;
mod sharing;
mod snapshot;
mod trail;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

pub(crate) use announce::Announcement;
pub use replicas::{Footprint, Record, RecordKey};
pub use resume::Checkpoint;
pub use snapshot::Snapshot;
pub(crate) use trail::Relation;

use self::announce::Announcer;
use self::trail::Trail;
use crate::base::cache::{self, ByWeight, Tiered, Weigh};
use crate::estimate::Anchor;
use crate::learn::{Evidence, Knowledge};
use crate::types::budget::Budget;
use crate::types::plan::Plan;

const MAX_MODELS: usize = 512;
const MAX_ACCOUNTS: usize = 32_768;
const MAX_PLANS: usize = 16_384;
const MAX_CONVERSATIONS: usize = 32_768;
const MAX_COMPACTION_CALLS: usize = 1_024;
const MAX_UNDELIVERED: usize = 1_024;
const MAX_RECENT_EDITS: usize = 8_192;
const MAX_TRAILS: usize = 65_536;
const MAX_ANCHORS: usize = 65_536;
/// The most conversations and anchors that only a first request has left.
const MAX_FIRST_REQUESTS: usize = 32_768;

/// A plan, and a conversation that has it, count as one more entry for each block of this many
/// bytes.
const PLAN_BYTES: usize = 2_048;

pub(crate) type Shared<T> = Arc<Mutex<T>>;

pub(crate) struct Memory {
    pub(crate) models: Cache<u64, Shared<Model>>,
    pub(crate) accounts: Cache<u64, Shared<Account>>,
    pub(crate) conversations: Tiered<Conversation>,
    trails: Cache<u64, Trail>,
    pub(crate) plans: Cache<u64, Arc<Plan>, ByWeight>,
    pub(crate) anchors: Tiered<Anchor>,
    pub(crate) recent_edits: Cache<u64, Edits, ByWeight>,
    pub(crate) compaction_calls: Cache<u64, CompactionCall>,
    /// The ids of conversations whose first request has failed.
    pub(crate) undelivered: Cache<u64, u64>,
    /// Counts the conversations that have begun, so that two which open alike get different ids.
    pub(crate) beginnings: AtomicU64,
}

/// One model on one upstream, for all callers or for one who learns alone.
#[derive(Default)]
pub(crate) struct Model {
    pub(crate) knowledge: Knowledge,
    pub(crate) announcer: Announcer,
    /// When the knowledge was last fetched from other replicas, and stored for them.
    fetched_at: u64,
    stored_at: u64,
}

/// One caller's use of one model.
#[derive(Default)]
pub(crate) struct Account {
    pub(crate) evidence: Evidence,
    pub(crate) last_budget: Option<Budget>,
    /// The evidence as other replicas know it, with its revision, and when it was last stored.
    shared: (u64, Evidence),
    stored_at: u64,
}

/// What a conversation's last delivered request ran on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Conversation {
    pub(crate) id: u64,
    pub(crate) budget: Budget,
    pub(crate) plan: Option<Arc<Plan>>,
    pub(crate) ceiling: Option<Ceiling>,
    #[serde(default)]
    pub(crate) offers_tools: bool,
    /// Requests in a row whose fresh results were clipped.
    #[serde(default)]
    pub(crate) clipped_steps: u8,
    /// The reserve that its replies have shown a need for; 0 if the usual one has done.
    #[serde(default)]
    pub(crate) reply_need: u32,
    /// An event has told that its output allowance is lowered.
    #[serde(default)]
    pub(crate) lowers_allowance: bool,
    /// Set once it has been refused for its attachments: how many of them a request may have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) max_media: Option<u32>,
    /// Its client has left out old messages.
    #[serde(default)]
    pub(crate) is_sliding: bool,
}

/// How a request was changed, for a retry on another model that must be changed alike.
#[derive(Clone)]
pub(crate) struct Edits {
    pub(crate) plan: Arc<Plan>,
    pub(crate) lowered_allowance: Option<u32>,
}

/// A conversation whose client has been told to compact it.
#[derive(Clone, Copy)]
pub(crate) struct CompactionCall {
    /// The size of the body that was refused.
    pub(crate) size: usize,
    /// No request has been delivered since, so the next is the one for a summary.
    pub(crate) is_due: bool,
}

/// A window for one conversation alone, which an upstream refused by a measure of its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ceiling {
    pub(crate) tokens: u32,
    pub(crate) expires: u64,
}

impl Weigh for Anchor {}

impl Weigh for Arc<Plan> {
    fn weight(&self) -> u64 {
        1 + (self.size() / PLAN_BYTES) as u64
    }
}

impl Weigh for Edits {
    fn weight(&self) -> u64 {
        self.plan.weight()
    }
}

impl Weigh for Conversation {
    fn weight(&self) -> u64 {
        self.plan.as_ref().map_or(1, Weigh::weight)
    }
}

impl Memory {
    pub(crate) fn new() -> Self {
        Self {
            models: cache::bounded(MAX_MODELS),
            accounts: cache::bounded(MAX_ACCOUNTS),
            conversations: Tiered::new(MAX_CONVERSATIONS, MAX_FIRST_REQUESTS),
            trails: cache::bounded(MAX_TRAILS),
            recent_edits: cache::weighed(MAX_RECENT_EDITS),
            plans: cache::weighed(MAX_PLANS),
            compaction_calls: cache::bounded(MAX_COMPACTION_CALLS),
            anchors: Tiered::new(MAX_ANCHORS, MAX_FIRST_REQUESTS),
            undelivered: cache::bounded(MAX_UNDELIVERED),
            beginnings: AtomicU64::new(0),
        }
    }
}

/// The entry for `key`, which is made if there is none.
pub(crate) fn entry<T: Default>(cache: &Cache<u64, Shared<T>>, key: u64) -> Shared<T> {
    let Ok(entry) = cache.get_or_insert_with(&key, || Ok::<_, Infallible>(Arc::default()));
    entry
}
