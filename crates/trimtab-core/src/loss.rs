//! Measures, word for word, what a model no longer sees after a cut. That is what it could know,
//! not how well it answers. This module may change in any release.

use std::ops::RangeInclusive;

use foldhash::HashSet;
use memchr::memmem::Finder;
use serde::Serialize;
use serde_json::Value;

const MIN_NAME: usize = 6;
const MIN_LINE: usize = 24;
const TYPED_CHARACTERS: RangeInclusive<usize> = 20..=1_000;

/// A part of a whole.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Share {
    /// What is counted.
    pub part: f64,
    /// What it is counted among.
    pub whole: f64,
}

impl Share {
    /// Adds to both.
    pub fn add(&mut self, part: impl Into<f64>, whole: impl Into<f64>) {
        self.part += part.into();
        self.whole += whole.into();
    }

    /// Adds one case.
    pub fn count(&mut self, is_so: bool) {
        self.add(is_so, 1);
    }

    /// NaN if there is no whole.
    pub fn percent(self) -> f64 {
        100.0 * self.part / self.whole
    }
}

/// A message of any format as a model reads it: its content, and the strings in its calls'
/// arguments. Reasoning is no part of it.
#[derive(Debug, Default)]
pub struct Words {
    text: String,
    names: HashSet<Box<str>>,
    /// What a person seems to have typed in it.
    typed: Vec<String>,
}

impl Words {
    /// Reads one element of a request's list.
    pub fn of(message: &Value) -> Self {
        let mut text = String::new();
        add_text(message, &mut text);
        let words = text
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
        Self { text, names, typed }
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

/// A conversation up to the reply that is about to be judged.
#[derive(Default)]
pub struct History<'a> {
    text: String,
    names: HashSet<&'a str>,
    typed: Vec<&'a str>,
}

impl<'a> History<'a> {
    /// Adds the next message.
    pub fn push(&mut self, message: &'a Words) {
        self.text.extend([&message.text, "\n"]);
        self.names.extend(message.names());
        self.typed.extend(message.typed.iter().map(String::as_str));
    }

    /// Whether a reply uses a path or an identifier that it has, and that was not `sent`.
    pub fn lacks_name(&self, sent: &[&Words], reply: &[Words]) -> bool {
        let mut used = reply.iter().flat_map(|it| it.names()).filter(|it| self.names.contains(it));
        used.any(|name| !sent.iter().any(|it| it.names.contains(name)))
    }
}

/// Over the requests that were judged.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Loss {
    /// Steps whose reply uses a path or identifier that is in the history and was not sent.
    pub names: Share,
    /// The same for lines of 24 characters or more.
    pub lines: Share,
    /// Typed messages of the user's that were not sent.
    pub words: Share,
}

impl Loss {
    /// Judges what was `sent` of a history by the `reply` that was really given to all of it.
    pub fn judge(&mut self, history: &History, sent: &[&Words], reply: &[Words]) {
        let is_sent = |text: &Finder| sent.iter().any(|it| text.find(it.text.as_bytes()).is_some());
        let lacks_line =
            |line: Finder| !is_sent(&line) && line.find(history.text.as_bytes()).is_some();
        let lines = reply.iter().flat_map(|it| it.text.lines()).map(str::trim);
        if !reply.is_empty() {
            self.names.count(history.lacks_name(sent, reply));
            self.lines.count(
                lines
                    .filter(|line| line.chars().count() >= MIN_LINE)
                    .map(Finder::new)
                    .any(lacks_line),
            );
        }
        history.typed.iter().for_each(|text| self.words.count(!is_sent(&Finder::new(text))));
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

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_what_the_history_had_can_be_lacking() {
        let line = "let total = first_part + second_part;";
        let [asked, result, other, reply] = [
            json!({"role": "user", "content": "Please rename the totals."}),
            json!({"role": "user", "content": [{"type": "tool_result", "content": format!("7\t{line}")}]}),
            json!({"role": "user", "content": "first_part second_part"}),
            json!({"type": "function_call", "arguments": json!({"old": line, "new": "brand_new"}).to_string()}),
        ].each_ref().map(Words::of);
        let (mut history, reply) = (History::default(), [reply]);
        [&asked, &result].into_iter().for_each(|it| history.push(it));
        for (sent, expected) in [
            (&[&asked, &result][..], [0.0; 3]),
            (&[&asked, &other], [0.0, 1.0, 0.0]),
            (&[], [1.0; 3]),
        ] {
            let mut loss = Loss::default();
            loss.judge(&history, sent, &reply);
            assert_eq!([loss.names, loss.lines, loss.words].map(|it| it.part), expected);
        }
    }
}
