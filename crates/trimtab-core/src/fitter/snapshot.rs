//! What is worth keeping across a restart: calibrations and evidence.

use serde::{Deserialize, Serialize, Serializer};

use super::Fitter;
use crate::memory::{Habits, Knowledge, entry};
use crate::overflow::Evidence;

/// Serialise it to keep it. It means something only to a [`Fitter`] with the same key.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(serialize_with = "packed")]
    models: Vec<(u64, Knowledge)>,
    evidence: Vec<(u64, Evidence)>,
}

fn packed<S: Serializer>(models: &[(u64, Knowledge)], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Packed<C> {
        calibration: C,
        lessons: u64,
        #[serde(flatten)]
        habits: Habits,
    }
    serializer.collect_seq(models.iter().map(|(key, it)| {
        (
            key,
            Packed { calibration: it.calibration.packed(), lessons: it.lessons, habits: it.habits },
        )
    }))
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

    /// Takes over what a snapshot holds, except where more has been learned here.
    pub fn restore(&self, mut snapshot: Snapshot) {
        snapshot.remove_unsound();
        for (key, theirs) in snapshot.models {
            let model = entry(&self.memory.models, key);
            let ours = &mut model.lock().knowledge;
            if theirs.lessons >= ours.lessons {
                *ours = theirs;
            }
        }
        for (key, theirs) in snapshot.evidence {
            let account = entry(&self.memory.accounts, key);
            let ours = &mut account.lock().evidence;
            if !ours.has_findings() {
                *ours = theirs;
            }
        }
    }
}
