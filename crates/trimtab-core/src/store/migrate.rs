//! Rewrites what earlier releases stored. No other code knows an old format.
//!
//! - Version 0.1 wrote each covariance as rows of numbers, and so did 0.2 for its replicas.
//! - Version 0.2 inverted the identity of a plan that had excerpts.
//!
//! Fields that were added later have defaults. What cannot be understood is left as it is, for the
//! reader to refuse.

use serde::Deserialize;
use serde_json::Value;

use crate::base::rates::Vector;
use crate::estimate::covariance;

/// Upgrades a snapshot from a state file of format 1.
pub fn snapshot(snapshot: &mut Value) {
    let models = snapshot.get_mut("models").and_then(Value::as_array_mut).into_iter().flatten();
    models.filter_map(|entry| entry.get_mut(1)).for_each(knowledge);
}

/// Upgrades any record that replicas of version 0.1 or 0.2 shared.
pub fn record(record: &mut Value) {
    knowledge(record);
    plan(record);
    record.pointer_mut("/conversation/plan").into_iter().for_each(plan);
}

fn knowledge(knowledge: &mut Value) {
    if let Some(stored) = knowledge.pointer_mut("/calibration/covariance")
        && let Ok(rows) = Vec::<Vector>::deserialize(&*stored)
    {
        *stored = covariance::pack(&rows).into();
    }
}

fn plan(plan: &mut Value) {
    if let Some(identity) = plan["identity"].as_u64().filter(|_| plan["additions"].is_array()) {
        plan["identity"] = (!identity).into();
    }
}
