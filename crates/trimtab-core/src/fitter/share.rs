//! What replicas exchange through a key-value store, so that they cut a conversation alike.
//!
//! Before fitting, fetch [`Fitter::wanted`] and pass what is found to [`Fitter::absorb`]. After a
//! delivery, store [`Fitter::records`]. Replicas must use the same hash key.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Exchange, Fitter, Target, seconds};
use crate::base::hash::join;
use crate::estimate::Anchor;
use crate::memory::{Conversation, Knowledge, entry};
use crate::model::plan::Plan;
use crate::model::request::Request;
use crate::overflow::Evidence;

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
}

/// A change to make in the store. Values hold hashes and counts only.
#[derive(Clone, Debug)]
pub enum Record {
    /// Replaces any value.
    Set(RecordKey, Vec<u8>),
    /// Leaves an existing value, so that the first writer wins.
    SetIfAbsent(RecordKey, Vec<u8>),
    /// Removes any value.
    Remove(RecordKey),
}

/// The entries that one delivered request touches.
#[derive(Clone, Debug)]
pub struct Footprint {
    model: u64,
    scope: u64,
    conversation: u64,
    earlier: Option<u64>,
    anchors: [u64; 2],
    has_new_plan: bool,
}

#[derive(Serialize, Deserialize)]
struct Latest {
    conversation: Conversation,
    anchors: Vec<(u64, Anchor)>,
}

impl Exchange<'_> {
    /// Take this just before [`delivered`](Self::delivered), for [`Fitter::records`].
    pub fn footprint(&self) -> Footprint {
        let transcript = &self.context.request.transcript;
        let (conversation, calibration) =
            (self.context.conversation_key(), self.context.calibration());
        Footprint {
            model: self.context.model_key,
            scope: self.context.scope,
            conversation,
            earlier: self
                .context
                .earlier
                .as_ref()
                .map(|&(key, _)| key)
                .filter(|&key| key != conversation),
            anchors: [transcript.len(), transcript.settled()].map(|end| {
                self.context
                    .prompt(&calibration, &self.attempt.beliefs.habits)
                    .key(self.attempt.sent_plan(&self.context), end)
            }),
            has_new_plan: self.attempt.choice.is_new,
        }
    }
}

impl Fitter {
    /// The records that may bear on a request. Absorb them in this order.
    pub fn wanted(&self, request: &Request, target: &Target, now: SystemTime) -> Vec<RecordKey> {
        let model_key = self.model_key(target);
        let scope = request.scope(model_key);
        let mut keys = vec![RecordKey(Kind::Evidence, scope)];
        if self
            .memory
            .models
            .get(&model_key)
            .is_none_or(|model| is_due(&mut model.lock().fetched_at, now))
        {
            keys.push(RecordKey(Kind::Model, model_key));
        }
        for length in request.transcript.earlier_ends().take(MAX_ENDS) {
            let key = join(scope, request.transcript.identity(length));
            keys.extend([RecordKey(Kind::Conversation, key), RecordKey(Kind::Plan, key)]);
        }
        keys
    }

    /// Takes in a record, unless what is known here is newer. Returns whether it could be read.
    pub fn absorb(&self, key: RecordKey, value: &[u8]) -> bool {
        self.try_absorb(key, value).is_ok()
    }

    fn try_absorb(&self, RecordKey(kind, key): RecordKey, value: &[u8]) -> serde_json::Result<()> {
        match kind {
            Kind::Model => {
                let theirs: Knowledge = serde_json::from_slice(value)?;
                let model = entry(&self.memory.models, key);
                let ours = &mut model.lock().knowledge;
                if theirs.lessons > ours.lessons && theirs.calibration.is_sound() {
                    *ours = theirs;
                }
            }
            Kind::Evidence => {
                let (revision, evidence): (u64, Evidence) = serde_json::from_slice(value)?;
                let account = entry(&self.memory.accounts, key);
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
                self.memory.conversations.insert(key, conversation, true);
                anchors
                    .into_iter()
                    .for_each(|(key, anchor)| self.memory.anchors.insert(key, anchor, true));
            }
            Kind::Plan => {
                let plan: Arc<Plan> = serde_json::from_slice(value)?;
                if let Some(conversation) = self.memory.conversations.get(key) {
                    self.memory.conversations.insert(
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
    pub fn records(&self, footprint: &Footprint, now: SystemTime) -> Vec<Record> {
        let mut records = Vec::new();
        if let Some(conversation) = self.memory.conversations.get(footprint.conversation) {
            let plan = conversation.plan.as_ref().filter(|_| footprint.has_new_plan);
            let plan_key = RecordKey(Kind::Plan, footprint.conversation);
            records.extend(plan.map(|plan| Record::SetIfAbsent(plan_key, json(plan))));
            let anchors = footprint
                .anchors
                .iter()
                .filter_map(|&key| Some((key, self.memory.anchors.get(key)?)));
            let mut latest = Latest { conversation, anchors: anchors.collect() };
            latest.anchors.dedup_by_key(|&mut (key, _)| key);
            records.push(Record::Set(
                RecordKey(Kind::Conversation, footprint.conversation),
                json(&latest),
            ));
        }
        records.extend(
            footprint.earlier.map(|key| Record::Remove(RecordKey(Kind::Conversation, key))),
        );
        if let Some(account) = self.memory.accounts.get(&footprint.scope) {
            let mut account = account.lock();
            // What is unchanged is stored again now and then, in case the store has lost it.
            if is_due(&mut account.stored_at, now) | (account.evidence != account.shared.1) {
                account.shared = (account.shared.0.saturating_add(1), account.evidence);
                records.push(Record::Set(
                    RecordKey(Kind::Evidence, footprint.scope),
                    json(&account.shared),
                ));
            }
        }
        if let Some(model) = self.memory.models.get(&footprint.model) {
            let mut model = model.lock();
            if model.knowledge.lessons > 0 && is_due(&mut model.stored_at, now) {
                records.push(Record::Set(
                    RecordKey(Kind::Model, footprint.model),
                    json(&model.knowledge),
                ));
            }
        }
        records
    }
}

fn is_due(last: &mut u64, now: SystemTime) -> bool {
    let now = seconds(now);
    let is_due = now.abs_diff(*last) >= MODEL_PERIOD;
    if is_due {
        *last = now;
    }
    is_due
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("records hold nothing that JSON cannot")
}
