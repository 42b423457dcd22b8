//! The library's entry point.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use crate::base::hash::Hasher;
use crate::base::unreadable::Unreadable;
use crate::exchange::{Exchange, Receipt};
use crate::learn::Lesson;
use crate::overflow::Refusal;
use crate::read::Reader;
use crate::store::{Checkpoint, Footprint, Memory, Record, RecordKey, Snapshot};
use crate::types::event::Event;
use crate::types::policy::Policy;
use crate::types::request::{Caller, Format, Request};
use crate::types::target::Target;
use crate::types::usage::Usage;

/// Fits requests to their models' windows, and learns from the replies.
///
/// Share one between all threads. Its memory is bounded, and holds hashes and counts only.
pub struct Fitter {
    reader: Reader,
    memory: Arc<Memory>,
}

impl Fitter {
    /// `key` seeds every hash. Make it random and keep it secret from callers.
    pub fn new(key: u128) -> Self {
        Self { reader: Reader::new(Hasher::new(key)), memory: Arc::new(Memory::new()) }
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
    pub fn fit(
        &self,
        request: &Request,
        target: Target,
        policy: &Policy,
        now: SystemTime,
    ) -> Exchange {
        self.prepare(request, target, policy, now)()
    }

    /// Learns from a finished reply. Pass `None` if it reported no usage.
    pub fn learn(&self, receipt: Receipt, usage: Option<&Usage>) -> Lesson {
        receipt.learn(&self.memory, usage.unwrap_or(&Usage::default()))
    }

    /// Learns from a reply that began well and then turned into an error, too late for a resend.
    /// Call it in place of [`Self::learn`]. It returns an event for an overflow.
    pub fn learn_error(&self, receipt: Receipt, refusal: Option<&Refusal>) -> Option<Event> {
        receipt.learn_error(refusal?)
    }

    fn model_key(&self, target: &Target) -> u64 {
        let hasher = &self.reader.hasher;
        hasher.extend(hasher.bytes(target.upstream.as_bytes()), target.model.as_bytes())
    }
}

/// What only the proxy needs.
#[doc(hidden)]
impl Fitter {
    /// The work of [`Self::fit`], to be done on any thread.
    pub fn prepare(
        &self,
        request: &Request,
        target: Target,
        policy: &Policy,
        now: SystemTime,
    ) -> impl FnOnce() -> Exchange + Send + use<> {
        let (memory, model_key, profile) =
            (Arc::clone(&self.memory), self.model_key(&target), target.profile);
        let (request, policy) = (request.clone(), policy.clone());
        move || Exchange::new(memory, request, model_key, profile, policy, seconds(now))
    }

    /// Copies what is worth keeping across a restart.
    pub fn snapshot(&self) -> Snapshot {
        self.memory.snapshot()
    }

    /// Takes over what a snapshot holds, except where more has been learned here.
    pub fn restore(&self, snapshot: Snapshot) {
        self.memory.restore(snapshot);
    }

    /// Copies what a delivered request's conversation needs to go on after a restart.
    pub fn checkpoint(&self, footprint: &Footprint) -> Option<Checkpoint> {
        self.memory.checkpoint(footprint)
    }

    /// Takes up a conversation where it was left.
    pub fn resume(&self, checkpoint: Checkpoint) {
        self.memory.resume(checkpoint);
    }

    /// The records of other replicas that may bear on a request. Absorb them in this order.
    pub fn wanted(&self, request: &Request, target: &Target, now: SystemTime) -> Vec<RecordKey> {
        self.memory.wanted(request, self.model_key(target), seconds(now))
    }

    /// Takes in another replica's record. Returns whether it could be read.
    pub fn absorb(&self, key: RecordKey, value: &[u8]) -> bool {
        self.memory.absorb(key, value).is_ok()
    }

    /// What other replicas should know, once a request has been delivered or learned from.
    pub fn records(&self, footprint: &Footprint, now: SystemTime) -> Vec<Record> {
        self.memory.records(footprint, seconds(now))
    }
}

impl std::fmt::Debug for Fitter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Fitter").finish_non_exhaustive()
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
