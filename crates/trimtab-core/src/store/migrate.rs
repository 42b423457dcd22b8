//! Rewrites what earlier releases stored. No other code knows an old format.
//!
//! - Version 0.1 wrote each covariance as rows of numbers, and so did 0.2 for its replicas.
//! - Version 0.2 inverted the identity of a plan that had excerpts. Its notes marked no gaps between
//!   lines, and had a heading for messages.
//!
//! Fields that were added later have defaults. What cannot be understood is left as it is, for the
//! reader to refuse.

use serde::Deserialize;
use serde_json::Value;

use crate::base::rates::Vector;
use crate::estimate::covariance;

/// Upgrades a snapshot from a state file of format 1.
pub fn snapshot(snapshot: &mut Value) {
    elements(snapshot, "models").filter_map(|entry| entry.get_mut(1)).for_each(knowledge);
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
    for addition in elements(plan, "additions") {
        elements(addition, "pieces").filter_map(Value::as_array_mut).for_each(piece);
    }
}

fn piece(fields: &mut Vec<Value>) {
    const BOTH_GAPS: u8 = 3;
    match &mut fields[..] {
        [_, _, _, _, style] if style == "m" => *style = "g".into(),
        [_, _, _, _, style] if style == "l" => fields.push(BOTH_GAPS.into()),
        _ => {}
    }
}

fn elements<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::types::addition::{Piece, Style};

    #[test]
    fn the_notes_of_an_older_replica_get_their_gaps_marked() {
        let mut plan = json!({"additions": [{"pieces": [[1, 0, 0, 0, "m"], [2, 0, 5, 9, "l"], [2, 0, 9, 15, "n"]]}]});
        super::record(&mut plan);
        let pieces: Vec<Piece> =
            serde_json::from_value(plan["additions"][0]["pieces"].take()).unwrap();
        let expected = [(Style::Gap, false), (Style::Lines, true), (Style::Retired, false)];
        assert_eq!(
            Vec::from_iter(pieces.iter().map(|it| (it.style, it.gaps.before && it.gaps.after))),
            expected
        );
    }
}
