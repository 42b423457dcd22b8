//! Finds the lines that an edit quotes, and the lines that a prompt shows.

use std::hash::BuildHasher;
use std::str::Chars;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use serde_json::Value;

/// Shorter pairs of lines, such as two closing braces, are found everywhere.
const MIN_PAIR: usize = 24;
/// The line that opens a patch.
pub const PATCH: &str = "*** Begin Patch\n";
/// The arguments in which agents' edits quote the text that they replace.
const OLD_TEXT: [&str; 5] = ["old_string", "oldString", "old_str", "oldText", "old_text"];
/// What stands around the old text in the edits that Cline and aider write as prose.
const SEARCH: (&str, &str) = (" SEARCH\n", "\n=======");
/// A script can print JSON that holds the text of a JSON file. Nothing is nested more deeply.
const MAX_NESTING: usize = 3;

/// The hashes of neighbouring lines that are not blank, without line numbers and indents.
pub type Pairs = HashSet<u64>;

/// Every string in a value, each followed by the texts that are [`nested`] in it.
pub fn strings(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.extend([text.clone()].into_iter().chain(nested(text))),
        Value::Array(values) => values.iter().for_each(|it| strings(it, found)),
        Value::Object(members) => members.values().for_each(|it| strings(it, found)),
        _ => {}
    }
}

/// The texts of several lines that stand in a text: the string literals of JSON or of a script,
/// and a patch that does not open it.
pub fn nested(text: &str) -> Vec<String> {
    let (mut found, mut level) = (Vec::new(), literals(text));
    for _ in 0..MAX_NESTING {
        let deeper = level.iter().flat_map(|it| literals(it)).collect();
        found.extend(std::mem::replace(&mut level, deeper));
    }
    found
}

/// Lines are split at their quotes and not parsed, so that truncated JSON is read too.
fn literals(text: &str) -> Vec<String> {
    let patch = text.find(PATCH).filter(|&at| at > 0).map(|at| text[at..].to_owned());
    let mut parts = Vec::from_iter(patch);
    for line in text.lines().filter(|line| line.contains("\\n")) {
        let quote = if line.contains("'*** Begin Patch") { '\'' } else { '"' };
        let (mut characters, mut part) = (line.chars(), String::new());
        while let Some(character) = characters.next() {
            match character {
                '\\' => part.extend(unescape(&mut characters)),
                _ if character == quote => parts.push(std::mem::take(&mut part)),
                _ => part.push(character),
            }
        }
        parts.push(part);
    }
    parts.retain(|part| part.contains('\n') || part.contains("\\n"));
    parts
}

/// Takes what follows a backslash.
fn unescape(characters: &mut Chars) -> Option<char> {
    match characters.next()? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'u' => {
            char::from_u32(u32::from_str_radix(&String::from_iter(characters.take(4)), 16).ok()?)
        }
        other => Some(other),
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
        Value::String(text) if text.contains(SEARCH.0) => {
            let blocks = text.split(SEARCH.0).skip(1).filter_map(|it| it.split_once(SEARCH.1));
            blocks.map(|(old, _)| pairs(old.lines())).collect()
        }
        Value::String(text) => match serde_json::from_str(text) {
            Ok(arguments @ Value::Object(_)) => edits(&arguments),
            _ => {
                let patches = nested(text).into_iter().filter(|it| it.starts_with(PATCH));
                patches.flat_map(|patch| hunks(&patch, '-')).collect()
            }
        },
        Value::Array(values) => values.iter().flat_map(edits).collect(),
        Value::Object(members) => match OLD_TEXT.iter().find_map(|key| reply[key].as_str()) {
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
pub fn bare(line: &str) -> &str {
    let line = line.trim_start();
    let rest = line.trim_start_matches(|it: char| it.is_ascii_digit());
    let unnumbered = rest.strip_prefix(['→', '\t', ':', '-']).filter(|_| rest.len() < line.len());
    unnumbered.unwrap_or(line).trim()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FILE: &str = "func total(a, b int) int {\n\n\treturn a + \"b\"";
    const CHANGE: &str =
        "*** Begin Patch\n@@\n func total(a, b int) int {\n+\treturn b\n-\treturn a + \"b\"";

    #[test]
    fn an_edit_is_found_in_each_agents_shape() {
        for reply in [
            json!({"input": {"old_string": FILE}}),
            json!({"arguments": json!({"oldString": FILE}).to_string()}),
            json!({"arguments": json!({"edits": [{"oldText": FILE}]}).to_string()}),
            json!({"text": format!("<diff>\n------- SEARCH\n{FILE}\n=======\nnew\n+++++++ REPLACE")}),
            json!({"input": CHANGE}),
            json!({"arguments": json!({"patchText": CHANGE}).to_string()}),
            json!({"input": format!("const patch = {};\ntext(patch);", json!(CHANGE))}),
            json!({"input": format!("apply('{}');", CHANGE.replace('\n', "\\n"))}),
            json!({"input": format!("apply(`{CHANGE}\n*** End Patch`);")}),
        ] {
            let mut found = edits(&reply);
            found.retain(|it| !it.is_empty());
            assert_eq!(found, [shown(FILE)], "{reply}");
        }
    }

    #[test]
    fn lines_are_shown_by_a_listing_and_inside_json() {
        let output = json!({"exit_code": 0, "output": FILE}).to_string();
        assert_eq!(shown(FILE).len(), 1);
        for result in [
            "    7→func total(a, b int) int {\n    8→\n    9→\treturn a + \"b\"",
            &output,
            &format!("Output:\n{}", output.trim_end_matches('}')),
            &json!([{"text": output}]).to_string(),
        ] {
            let mut texts = Vec::new();
            strings(&json!(result), &mut texts);
            assert!(texts.iter().any(|it| shown(it) == shown(FILE)), "{result}");
        }
    }
}
