//! What is worth keeping across a restart: calibrations and evidence.

use serde::{Deserialize, Serialize};

use super::{Memory, entry};
use crate::learn::{Evidence, Knowledge};

/// What a fitter has learned, ready to be serialised. It means something only to a fitter with the
/// same key.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    models: Vec<(u64, Knowledge)>,
    evidence: Vec<(u64, Evidence)>,
}

impl Snapshot {
    /// Takes out each entry with numbers that nothing could have taught, and says how many.
    pub fn remove_unsound(&mut self) -> usize {
        let before = self.models.len() + self.evidence.len();
        self.models.retain(|(_, knowledge)| knowledge.calibration.is_sound());
        self.evidence.retain(|(_, evidence)| evidence.is_sound());
        before - self.models.len() - self.evidence.len()
    }
}

impl Memory {
    /// Copies what has been learned.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let models = self.models.iter().map(|(key, model)| (key, model.lock().knowledge.clone()));
        let evidence = self.accounts.iter().map(|(key, account)| (key, account.lock().evidence));
        let mut snapshot = Snapshot {
            models: models.collect(),
            evidence: evidence.filter(|(_, evidence)| evidence.has_findings()).collect(),
        };
        snapshot.models.sort_by_key(|&(key, _)| key);
        snapshot.evidence.sort_by_key(|&(key, _)| key);
        snapshot
    }

    /// Takes over what a snapshot holds, except where more has been learned here.
    pub(crate) fn restore(&self, mut snapshot: Snapshot) {
        snapshot.remove_unsound();
        for (key, theirs) in snapshot.models {
            let model = entry(&self.models, key);
            let ours = &mut model.lock().knowledge;
            if theirs.lessons >= ours.lessons {
                ours.adopt(theirs);
            }
        }
        for (key, theirs) in snapshot.evidence {
            let account = entry(&self.accounts, key);
            let ours = &mut account.lock().evidence;
            if !ours.has_findings() {
                *ours = theirs;
            }
        }
    }
}
