//! Finds the lines that an edit quotes, and the lines that a prompt shows.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use serde_json::Value;

/// Shorter pairs of lines, such as two closing braces, are found everywhere.
const MIN_PAIR: usize = 24;
const PATCH: &str = "*** Begin Patch";

/// The hashes of neighbouring lines that are not blank, without line numbers and indents.
pub type Pairs = HashSet<u64>;

/// Every string in a value, and in the JSON that a call's arguments are written as.
pub fn strings(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => match serde_json::from_str(text) {
            Ok(inner @ Value::Object(_)) => strings(&inner, found),
            _ => found.push(text.clone()),
        },
        Value::Array(values) => values.iter().for_each(|it| strings(it, found)),
        Value::Object(members) => members.values().for_each(|it| strings(it, found)),
        _ => {}
    }
}

/// What a text shows of files. A patch shows what it leaves in them.
pub fn shown(text: &str) -> Pairs {
    if text.starts_with(PATCH) {
        hunks(text, '+').into_iter().flatten().collect()
    } else {
        pairs(text.lines())
    }
}

/// For each edit that a reply makes, what it must know of the file.
pub fn edits(reply: &Value) -> Vec<Pairs> {
    match reply {
        Value::String(text) if text.starts_with(PATCH) => hunks(text, '-'),
        Value::Array(values) => values.iter().flat_map(edits).collect(),
        Value::Object(members) => match members.get("old_string").and_then(Value::as_str) {
            Some(old) => vec![pairs(old.lines())],
            None => members.values().flat_map(edits).collect(),
        },
        _ => Vec::new(),
    }
}

/// Each hunk's kept lines, with those that have this sign.
fn hunks(patch: &str, sign: char) -> Vec<Pairs> {
    let lines: Vec<&str> = patch.lines().collect();
    let hunks = lines.split(|line| line.starts_with("@@") || line.starts_with("***"));
    hunks.map(|hunk| pairs(hunk.iter().filter_map(|line| line.strip_prefix([' ', sign])))).collect()
}

fn pairs<'a>(lines: impl Iterator<Item = &'a str>) -> Pairs {
    let lines: Vec<&str> = lines.map(bare).filter(|line| !line.is_empty()).collect();
    let long = lines.windows(2).filter(|pair| pair[0].len() + pair[1].len() >= MIN_PAIR);
    long.map(|pair| FixedState::default().hash_one(pair)).collect()
}

/// A line without its number and its indent.
pub(super) fn bare(line: &str) -> &str {
    let line = line.trim_start();
    let rest = line.trim_start_matches(|it: char| it.is_ascii_digit());
    let unnumbered = rest.strip_prefix(['→', '\t', ':', '-']).filter(|_| rest.len() < line.len());
    unnumbered.unwrap_or(line).trim()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_and_a_patch_quote_what_a_numbered_listing_shows() {
        let listing =
            shown("    7→func total(a, b int) int {\n    8→\n    9→\treturn a + b\n   10→}");
        let edit = json!({"input": {"old_string": "func total(a, b int) int {\n\n  return a + b"}});
        let patch =
            json!("*** Begin Patch\n@@\n func total(a, b int) int {\n+\treturn b\n-\treturn a + b");
        assert_eq!(listing.len(), 1);
        assert_eq!(edits(&edit), std::slice::from_ref(&listing));
        assert_eq!(edits(&patch).last(), Some(&listing));
    }
}
