//! Reads the files in which agents keep their settings. A file that is not there is empty.
//!
//! No message quotes a file, since any line of it may hold a key.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::invocation::Variables;
use crate::commands::enabled;
use crate::text_file;

/// What `trimtab enable` has set is left out, since it hides where the agent would go alone.
pub(super) fn text(path: &Path) -> Result<String> {
    if !path.is_file() {
        return Ok(String::new());
    }
    enabled::without_changes(path, text_file::read(path)?)
}

/// JSON, which may have comments and trailing commas.
pub(super) fn json(path: &Path) -> Result<Value> {
    parse_json(&text(path)?, &path.display().to_string())
}

pub(super) fn parse_json(text: &str, place: &str) -> Result<Value> {
    enabled::parse_json(text).map_err(|line| unreadable(place, line))
}

pub(super) fn toml(path: &Path) -> Result<Value> {
    enabled::parse_toml(&text(path)?).map_err(|line| unreadable(&path.display().to_string(), line))
}

pub(super) fn yaml(path: &Path) -> Result<yaml_rust2::Yaml> {
    let documents = yaml_rust2::YamlLoader::load_from_str(&text(path)?)
        .map_err(|error| unreadable(&path.display().to_string(), error.marker().line()))?;
    Ok(documents.into_iter().next().unwrap_or(yaml_rust2::Yaml::Null))
}

/// A `.env` file. Parsers differ on odd lines, so one is skipped unless it sets a server.
pub(super) fn dotenv(path: &Path) -> Result<Variables> {
    let (text, mut plain) = (text(path)?, String::new());
    for (number, line) in (1..).zip(text.lines()) {
        let name = line.split(['=', ':']).next().unwrap_or_default().trim();
        let is_server = ["OPENAI_", "ANTHROPIC_", "OLLAMA_"].iter().any(|it| name.contains(it))
            && ["_BASE_URL", "_API_BASE", "_HOST"].iter().any(|it| name.ends_with(it));
        if dotenvy::from_read_iter(line.as_bytes()).all(|entry| entry.is_ok()) {
            plain.extend([line, "\n"]);
        } else if is_server {
            return Err(unreadable(&path.display().to_string(), number));
        }
    }
    Ok(dotenvy::from_read_iter(plain.as_bytes()).flatten().collect())
}

fn unreadable(place: &str, line: usize) -> anyhow::Error {
    anyhow!(
        "{place}, line {line}: the syntax is not valid, so it is not clear where requests should \
         go; correct that line"
    )
}

/// Layers settings as agents do: objects are merged, and anything else in `over` replaces.
pub(super) fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter()
                .for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (_, Value::Null) => {}
        (base, over) => *base = over,
    }
}

/// The members of an object, and none of anything else.
pub(super) fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

/// An object such as `{"NAME": "value"}`.
pub(super) fn variables(object: &Value) -> Variables {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    members(object).map(|(name, value)| (name, text(value))).collect()
}

/// A string that is not blank.
pub(super) fn string(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|it| !it.is_empty())
}
