//! What replicas exchange through a key-value store, so that they cut a conversation alike.
//!
//! Before fitting, a replica fetches the keys that are `wanted` and `absorb`s what it finds. After a
//! delivery it stores the `records`. Replicas must use the same hash key.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Conversation, Memory, entry, sharing};
use crate::base::hash::join;
use crate::estimate::Anchor;
use crate::learn::{Evidence, Knowledge};
use crate::types::plan::Plan;
use crate::types::request::Request;

/// How many earlier ends of a conversation are asked for.
const MAX_ENDS: usize = 6;
/// A calibration is large, so it is exchanged at most this often, in seconds.
const MODEL_PERIOD: u64 = 5;

/// Names a record. Its text is the key to use in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordKey(Kind, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Model,
    Evidence,
    Conversation,
    Plan,
}

impl fmt::Display for RecordKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.0 {
            Kind::Model => "model",
            Kind::Evidence => "evidence",
            Kind::Conversation => "conversation",
            Kind::Plan => "plan",
        };
        write!(formatter, "{kind}:{:016x}", self.1)
    }
}

impl RecordKey {
    /// Whether the record is about a model, and so stays of use after its conversation has ended.
    pub fn is_lasting(&self) -> bool {
        matches!(self.0, Kind::Model | Kind::Evidence)
    }

    /// Whether a value that is already stored stays. Of two plans for one request, the first wins.
    pub fn is_written_once(&self) -> bool {
        self.0 == Kind::Plan
    }
}

/// A change to make in the store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// What is changed.
    pub key: RecordKey,
    /// The value, which holds hashes and counts only. `None` removes the key.
    pub value: Option<Vec<u8>>,
}

/// The keys of the entries that one delivered request touches.
#[derive(Clone, Debug)]
pub struct Footprint {
    pub(crate) model: u64,
    pub(crate) scope: u64,
    pub(crate) conversation: u64,
    /// Where the conversation was filed before.
    pub(crate) earlier: Option<u64>,
    pub(crate) anchors: [u64; 2],
    pub(crate) has_new_plan: bool,
    pub(crate) resumable: Option<u64>,
}

impl Record {
    fn set(kind: Kind, key: u64, value: &impl Serialize) -> Self {
        let value = serde_json::to_vec(value).expect("records hold nothing that JSON cannot");
        Self { key: RecordKey(kind, key), value: Some(value) }
    }
}

#[derive(Serialize, Deserialize)]
struct Latest {
    conversation: Conversation,
    anchors: Vec<(u64, Anchor)>,
}

impl Memory {
    /// The records that may bear on a request. Absorb them in this order.
    pub(crate) fn wanted(&self, request: &Request, model_key: u64, now: u64) -> Vec<RecordKey> {
        let scope = request.scope(model_key);
        let mut keys = vec![RecordKey(Kind::Evidence, scope)];
        for key in [model_key, sharing::own_key(model_key, request.caller)] {
            if self.models.get(&key).is_none_or(|model| is_due(&mut model.lock().fetched_at, now)) {
                keys.push(RecordKey(Kind::Model, key));
            }
        }
        for length in request.transcript.earlier_ends().take(MAX_ENDS) {
            let key = join(scope, request.transcript.identity(length));
            keys.extend([RecordKey(Kind::Conversation, key), RecordKey(Kind::Plan, key)]);
        }
        keys
    }

    /// Takes in a record, unless what is known here is newer.
    pub(crate) fn absorb(
        &self,
        RecordKey(kind, key): RecordKey,
        value: &[u8],
    ) -> serde_json::Result<()> {
        match kind {
            Kind::Model => {
                let theirs: Knowledge = serde_json::from_slice(value)?;
                let model = entry(&self.models, key);
                let ours = &mut model.lock().knowledge;
                if theirs.lessons > ours.lessons && theirs.calibration.is_sound() {
                    ours.adopt(theirs);
                }
            }
            Kind::Evidence => {
                let (revision, evidence): (u64, Evidence) = serde_json::from_slice(value)?;
                let account = entry(&self.accounts, key);
                let mut account = account.lock();
                if revision > account.shared.0
                    && account.evidence == account.shared.1
                    && evidence.is_sound()
                {
                    (account.evidence, account.shared) = (evidence, (revision, evidence));
                }
                account.shared.0 = account.shared.0.max(revision);
            }
            Kind::Conversation => {
                let Latest { conversation, anchors } = serde_json::from_slice(value)?;
                self.conversations.insert(key, conversation, true);
                anchors
                    .into_iter()
                    .for_each(|(key, anchor)| self.anchors.insert(key, anchor, true));
            }
            Kind::Plan => {
                let plan: Arc<Plan> = serde_json::from_slice(value)?;
                if let Some(conversation) = self.conversations.get(key) {
                    self.conversations.insert(
                        key,
                        Conversation { plan: Some(plan), ..conversation },
                        true,
                    );
                }
            }
        }
        Ok(())
    }

    /// What other replicas should know, once a request has been delivered or learned from.
    pub(crate) fn records(&self, footprint: &Footprint, now: u64) -> Vec<Record> {
        let mut records = Vec::new();
        if let Some(conversation) = self.conversations.get(footprint.conversation) {
            let plan = conversation.plan.as_ref().filter(|_| footprint.has_new_plan);
            records.extend(plan.map(|plan| Record::set(Kind::Plan, footprint.conversation, plan)));
            let latest = Latest { conversation, anchors: self.anchors_of(footprint) };
            records.push(Record::set(Kind::Conversation, footprint.conversation, &latest));
        }
        records.extend(
            footprint
                .earlier
                .map(|key| Record { key: RecordKey(Kind::Conversation, key), value: None }),
        );
        if let Some(account) = self.accounts.get(&footprint.scope) {
            let mut account = account.lock();
            // What is unchanged is stored again now and then, in case the store has lost it.
            if is_due(&mut account.stored_at, now) | (account.evidence != account.shared.1) {
                account.shared = (account.shared.0.saturating_add(1), account.evidence);
                records.push(Record::set(Kind::Evidence, footprint.scope, &account.shared));
            }
        }
        if let Some(model) = self.models.get(&footprint.model) {
            let mut model = model.lock();
            if model.knowledge.lessons > 0 && is_due(&mut model.stored_at, now) {
                records.push(Record::set(Kind::Model, footprint.model, &model.knowledge));
            }
        }
        records
    }

    pub(super) fn anchors_of(&self, footprint: &Footprint) -> Vec<(u64, Anchor)> {
        let found = footprint.anchors.iter().filter_map(|&key| Some((key, self.anchors.get(key)?)));
        let mut anchors = Vec::from_iter(found);
        anchors.dedup_by_key(|&mut (key, _)| key);
        anchors
    }
}

fn is_due(last: &mut u64, now: u64) -> bool {
    let is_due = now.abs_diff(*last) >= MODEL_PERIOD;
    if is_due {
        *last = now;
    }
    is_due
}
