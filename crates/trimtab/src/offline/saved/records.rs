//! The objects at the top of a file of JSON or JSON Lines, or in an array there.

use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub(super) struct JsonRecord<'a> {
    pub(super) json: &'a str,
    pub(super) line: usize,
    pub(super) fields: HashMap<String, &'a RawValue>,
}

/// The records of one value at the top.
pub(super) struct RecordGroup<'a> {
    pub(super) is_array: bool,
    pub(super) records: Vec<JsonRecord<'a>>,
}

/// What is no JSON object, and was passed over. A last line that is half written does not count.
#[derive(Default)]
pub(super) struct Damage {
    pub(super) first: Option<String>,
    pub(super) places: usize,
}

impl Damage {
    /// Reading stops after this many damaged places.
    pub(super) const MAX_PLACES: usize = 100;

    fn add(&mut self, what: String) {
        self.first.get_or_insert(what);
        self.places += 1;
    }
}

/// Splits a text into records. After damage it goes on with the next line.
pub(super) fn split(text: &str) -> (Vec<RecordGroup<'_>>, Damage) {
    let (mut line, mut counted_to) = (1, 0);
    let (mut groups, mut damage, mut rest) = (Vec::new(), Damage::default(), text.trim_end());
    while damage.places < Damage::MAX_PLACES {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let error = loop {
            let value = match values.next() {
                Some(Ok(value)) => value,
                Some(Err(error)) => break error,
                None => return (groups, damage),
            };
            let elements: Option<Vec<&RawValue>> = serde_json::from_str(value.get()).ok();
            let mut group = RecordGroup { is_array: elements.is_some(), records: Vec::new() };
            for json in elements.unwrap_or(vec![value]).into_iter().map(RawValue::get) {
                let offset = json.as_ptr().addr() - text.as_ptr().addr();
                line +=
                    text[std::mem::replace(&mut counted_to, offset)..offset].matches('\n').count();
                match serde_json::from_str(json) {
                    Ok(fields) => group.records.push(JsonRecord { json, line, fields }),
                    Err(_) => damage.add(format!("line {line}: expected a JSON object")),
                }
            }
            groups.push(group);
        };
        let later = rest[values.byte_offset()..].trim_start().split_once('\n');
        if later.is_some() || !error.is_eof() || groups.is_empty() {
            damage.add(format!("not valid JSON: {error}"));
        }
        rest = later.map_or("", |(_, later)| later);
    }
    (groups, damage)
}

impl JsonRecord<'_> {
    pub(super) fn has(&self, key: &str) -> bool {
        self.fields.contains_key(key)
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        parse(self.fields.get(key)?.get())
    }

    pub(super) fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key).with_context(|| {
            format!("line {}: its {key:?} is missing or has an unknown shape", self.line)
        })
    }

    /// The record's type, or empty if it has none.
    pub(super) fn kind(&self) -> String {
        self.get("type").unwrap_or_default()
    }

    pub(super) fn seconds(&self) -> Option<f64> {
        let time = humantime::parse_rfc3339_weak(&self.get::<String>("timestamp")?).ok()?;
        Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
    }
}

/// JavaScript writes half of a surrogate pair when it cuts a string short, and Rust's strings cannot hold that.
pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Option<T> {
    serde_json::from_str(json)
        .or_else(|_| serde_json::from_str(&without_lone_surrogates(json)))
        .ok()
}

fn without_lone_surrogates(mut json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut repaired = String::new();
    while let Some(at) = json.find('\\') {
        let (before, escape) = json.split_at(at);
        let (length, replacement) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
            (Some(0xD800..0xE000), _) => (6, Some("\u{FFFD}")),
            _ => (1 + usize::from(escape.starts_with("\\\\")), None),
        };
        repaired.extend([before, replacement.unwrap_or(&escape[..length])]);
        json = &escape[length..];
    }
    repaired + json
}
