//! One message, read once for all that the measures need of it.

use std::ops::RangeInclusive;

use foldhash::HashSet;
use serde_json::Value;

use super::quotes::{self, Pairs};

const MIN_NAME: usize = 6;
const MIN_LINE: usize = 24;
const TYPED_CHARACTERS: RangeInclusive<usize> = 20..=1_000;

/// A message of any format as a model reads it: its content, and the strings in its calls'
/// arguments. Reasoning is no part of it.
#[derive(Debug, Default)]
pub struct Words {
    text: String,
    pub(super) names: HashSet<Box<str>>,
    pub(super) lines: HashSet<Box<str>>,
    /// What it shows of files, and for each edit that it makes, what that must know of its file.
    pub(super) shown: Pairs,
    pub(super) edits: Vec<Pairs>,
    /// What a person seems to have typed in it.
    pub(super) typed: Vec<String>,
}

impl Words {
    /// Reads one element of a request's list.
    pub fn of(message: &Value) -> Self {
        let mut text = String::new();
        add_text(message, &mut text);
        let readable = [text.clone(), quotes::nested(&text).join("\n")].concat();
        let words = readable
            .split(|it: char| !it.is_ascii_alphanumeric() && !matches!(it, '_' | '.' | '/' | '-'));
        let words =
            words.map(|word| word.trim_start_matches('-').trim_end_matches(['.', '/', '-']));
        let names = words.filter(|word| is_name(word)).map(Box::from).collect();
        let content = if message["role"] == "user" { &message["content"] } else { &Value::Null };
        let parts =
            content.as_array().into_iter().flatten().map(|part| &part["text"]).chain([content]);
        let is_typed = |text: &&str| {
            TYPED_CHARACTERS.contains(&text.chars().count()) && !text.starts_with(['<', '['])
        };
        let typed = parts
            .filter_map(Value::as_str)
            .map(str::trim)
            .filter(is_typed)
            .map(str::to_owned)
            .collect();
        let is_long = |line: &&str| line.chars().nth(MIN_LINE - 1).is_some();
        let lines = readable.lines().map(quotes::bare).filter(is_long).map(Box::from).collect();
        let mut strings = Vec::new();
        quotes::strings(message, &mut strings);
        let shown = strings.iter().flat_map(|it| quotes::shown(it)).collect();
        Self { text, names, lines, shown, edits: quotes::edits(message), typed }
    }

    /// Its paths and identifiers.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }

    /// All of it.
    pub fn text(&self) -> &str {
        &self.text
    }
}

fn add_text(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(values) => values.iter().for_each(|value| add_text(value, text)),
        Value::Object(members) if value["type"] != "reasoning" => {
            for (key, member) in members {
                match key.as_str() {
                    "content" | "text" | "output" | "tool_calls" | "function" => {
                        add_text(member, text)
                    }
                    "arguments" | "input" => {
                        let parsed: Option<Value> = member.as_str().and_then(|it| it.parse().ok());
                        add_strings(parsed.as_ref().unwrap_or(member), text);
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn add_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(values) => values.iter().for_each(|value| add_strings(value, text)),
        Value::Object(members) => members.values().for_each(|value| add_strings(value, text)),
        _ => {}
    }
}

/// It has an underscore, a change of case, an inner dot or slash, or a digit after a letter.
fn is_name(word: &str) -> bool {
    let is_marked = |pair: &[u8]| {
        pair.contains(&b'_')
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
            || pair[0].is_ascii_alphanumeric() && b"./".contains(&pair[1])
            || pair[0].is_ascii_alphabetic() && pair[1].is_ascii_digit()
    };
    word.len() >= MIN_NAME
        && word.contains(char::is_alphabetic)
        && word.as_bytes().windows(2).any(is_marked)
}
