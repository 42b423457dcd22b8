//! The text of a message as a model reads it, and the names and lines in that.

use std::collections::HashSet;

use serde_json::Value;

use crate::upstream::text_of;

const MIN_NAME: usize = 6;
const MIN_LINE: usize = 24;

pub(super) struct Words {
    /// Its content, and the strings in its calls' arguments. Reasoning is no part of it.
    pub(super) text: String,
    pub(super) names: HashSet<String>,
}

impl Words {
    pub(super) fn of(message: &Value) -> Self {
        let mut text = text_of(&message["content"]);
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let arguments = text_of(&call["function"]["arguments"]);
            add_strings(&arguments.parse().unwrap_or(Value::String(arguments)), &mut text);
        }
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"_./-".contains(it));
        let words =
            words.map(|word| word.trim_start_matches('-').trim_end_matches(['.', '/', '-']));
        Self { names: words.filter(|word| is_name(word)).map(str::to_owned).collect(), text }
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim).filter(|line| line.chars().count() >= MIN_LINE)
    }
}

fn add_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend(["\n", string]),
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
