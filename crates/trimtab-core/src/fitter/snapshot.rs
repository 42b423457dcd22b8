//! What is worth keeping across a restart: calibrations and evidence.

use serde::{Deserialize, Serialize};

use super::Fitter;
use crate::memory::{Knowledge, entry};
use crate::overflow::Evidence;

/// Serialise it to keep it. It means something only to a [`Fitter`] with the same key.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    models: Vec<(u64, Knowledge)>,
    evidence: Vec<(u64, Evidence)>,
}

impl Fitter {
    /// Copies what has been learned.
    pub fn snapshot(&self) -> Snapshot {
        let models =
            self.memory.models.iter().map(|(key, model)| (key, model.lock().knowledge.clone()));
        let evidence =
            self.memory.accounts.iter().map(|(key, account)| (key, account.lock().evidence));
        let mut snapshot = Snapshot {
            models: models.collect(),
            evidence: evidence.filter(|(_, evidence)| evidence.has_findings()).collect(),
        };
        snapshot.models.sort_by_key(|&(key, _)| key);
        snapshot.evidence.sort_by_key(|&(key, _)| key);
        snapshot
    }

    /// Takes over what a snapshot holds.
    pub fn restore(&self, snapshot: Snapshot) {
        for (key, knowledge) in snapshot.models {
            entry(&self.memory.models, key).lock().knowledge = knowledge;
        }
        for (key, evidence) in snapshot.evidence {
            entry(&self.memory.accounts, key).lock().evidence = evidence;
        }
    }
}
