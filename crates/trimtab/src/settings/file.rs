//! The TOML file. Keys may be written in any letter case, with dashes or underscores.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use etcetera::BaseStrategy;
use toml::{Table, Value};

use super::clients;
use super::table::{Group, SETTINGS};
use super::values::Values;
use crate::text_file;

const UPSTREAM_KEYS: &[&str] =
    &["url", "models", "api_key_env", "api_key_file", "api_key_header", "ca_file", "headers"];

#[derive(Default)]
pub(super) struct File {
    pub(super) general: Values,
    pub(super) models: Vec<(String, Values)>,
    pub(super) upstreams: Vec<UpstreamEntry>,
    pub(super) clients: Vec<(String, Values)>,
}

pub(super) struct UpstreamEntry {
    pub(super) name: String,
    pub(super) values: Values,
    pub(super) headers: Vec<(String, String)>,
}

/// The file that is read unless `--config` names another.
pub(crate) fn default_file() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.config_dir().join("trimtab").join("config.toml"))
}

impl File {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path)?;
        let table: Table = text.parse().map_err(|error: toml::de::Error| {
            // The parser's own message quotes the line, which may hold a key.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let column = before.chars().rev().take_while(|&it| it != '\n').count() + 1;
            let line = before.matches('\n').count() + 1;
            anyhow!("{}, line {line}, column {column}: {}", path.display(), error.message())
        })?;
        Self::from_table(table, &path.display().to_string())
    }

    fn from_table(mut table: Table, file: &str) -> Result<Self> {
        let general_keys: Vec<_> =
            SETTINGS.iter().map(|it| it.key).filter(|&it| it != "config").collect();
        let fitting = SETTINGS.iter().filter(|setting| setting.group == Group::Fitting);
        let model_keys: Vec<_> = fitting.map(|setting| setting.key).collect();
        let mut parsed = Self::default();
        for (pattern, entry) in sections(&mut table, "models", file)? {
            let values = values(entry, &model_keys, &format!("[models.{pattern:?}] in {file}"))?;
            parsed.models.push((pattern, values));
        }
        for (name, entry) in sections(&mut table, "clients", file)? {
            let values = values(entry, clients::KEYS, &format!("[clients.{name:?}] in {file}"))?;
            parsed.clients.push((name, values));
        }
        for (name, mut entry) in sections(&mut table, "upstreams", file)? {
            let place = format!("[upstreams.{name}] in {file}");
            let headers = take(&mut entry, "headers").unwrap_or(Table::new().into());
            let headers = headers
                .as_table()
                .with_context(|| format!("headers of {place}: expected a table"))?;
            let headers = headers.iter().map(|(name, value)| (name.clone(), text(value))).collect();
            let values = values(entry, UPSTREAM_KEYS, &place)?;
            if values.text("url").is_none() {
                bail!("{place} has no url");
            }
            parsed.upstreams.push(UpstreamEntry { name, values, headers });
        }
        parsed.general = values(table, &general_keys, file)?;
        Ok(parsed)
    }
}

fn sections(table: &mut Table, key: &str, file: &str) -> Result<Vec<(String, Table)>> {
    let wrong = || anyhow!("{key} in {file}: expected tables such as [{key}.\"name\"]");
    match take(table, key) {
        None => Ok(Vec::new()),
        Some(Value::Table(sections)) => sections
            .into_iter()
            .map(|(name, section)| match section {
                Value::Table(section) => Ok((name.trim().to_owned(), section)),
                _ => Err(wrong()),
            })
            .collect(),
        Some(_) => Err(wrong()),
    }
}

fn values(table: Table, known: &[&'static str], place: &str) -> Result<Values> {
    let mut values = Values::default();
    for (written, value) in table {
        if value.is_table() {
            bail!(
                "{place}: unexpected table {written:?}; tables go under [models], [upstreams] or [clients], \
                 and a name with a dot needs quotes, as in [models.\"gpt-4.1\"]"
            );
        }
        let Some(&key) = known.iter().find(|&&key| key == normal(&written)) else {
            bail!(
                "{place}: unknown setting {written:?}; the settings here are {}",
                known.join(", ")
            );
        };
        if values.text(key).is_some() {
            bail!("{place}: {key} is set twice");
        }
        let origin = format!("{key} of {place}");
        match &value {
            Value::Array(items) => values.set_list(key, items.iter().map(text).collect(), origin),
            _ => values.set(key, &text(&value), Some(origin)),
        }
    }
    Ok(values)
}

fn take(table: &mut Table, key: &str) -> Option<Value> {
    let written = table.keys().find(|written| normal(written) == key)?.clone();
    table.remove(&written)
}

pub(crate) fn normal(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(flag) => flag.to_string(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        Value::Datetime(_) | Value::Table(_) => value.type_str().to_owned(),
    }
}
