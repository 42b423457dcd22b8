//! Sets one value in JSON or TOML, and keeps the comments and the layout around it.
//!
//! No message quotes a file, since any line of it may hold a key.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

pub(super) const BOM: char = '\u{feff}';

/// The syntax of the file at a path, which its extension tells.
#[derive(Clone, Copy)]
pub(super) struct Syntax<'a>(&'a Path);

impl<'a> Syntax<'a> {
    pub(super) fn of(path: &'a Path) -> Self {
        Self(path)
    }

    fn is_toml(self) -> bool {
        self.0.extension().is_some_and(|it| it == "toml")
    }

    pub(super) fn parse(self, text: Option<&str>) -> Result<Value> {
        let text = text.unwrap_or_default().trim_start_matches(BOM);
        let parse = if self.is_toml() { parse_toml } else { parse_json };
        parse(text).map_err(|line| {
            anyhow!("{}, line {line}: the syntax is not valid; correct that line", self.0.display())
        })
    }

    /// `text` with `value` under `keys`, or with nothing there if `value` is null.
    pub(super) fn set(self, text: &str, keys: &[String], value: &Value) -> Result<String> {
        let body = text.trim_start_matches(BOM);
        let set = if self.is_toml() { set_toml } else { set_json };
        let changed = set(body, keys, value).with_context(|| {
            let (path, name) = (self.0.display(), keys.join("."));
            format!("{path}: cannot set {name}, because what should hold it is a plain value")
        })?;
        Ok(text[..text.len() - body.len()].to_owned() + &changed)
    }
}

/// JSON may have comments and trailing commas. The error is the number of the line at fault.
pub(in crate::commands) fn parse_json(text: &str) -> Result<Value, usize> {
    let value: Option<Value> = jsonc_parser::parse_to_serde_value(text, &ParseOptions::default())
        .map_err(|error| error.line_display())?;
    Ok(value.unwrap_or_default())
}

/// The error is the number of the line at fault.
pub(in crate::commands) fn parse_toml(text: &str) -> Result<Value, usize> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        before.unwrap_or_default().matches('\n').count() + 1
    })
}

fn set_json(text: &str, keys: &[String], value: &Value) -> Option<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default()).ok()?;
    let (key, parents) = keys.split_last()?;
    let top = root.object_value_or_create()?;
    let parent = parents.iter().try_fold(top, |it, key| it.object_value_or_create(key))?;
    match (parent.get(key), value) {
        (Some(property), Value::Null) => property.remove(),
        (Some(property), _) => property.set_value(to_json(value)),
        (None, Value::Null) => {}
        (None, _) => drop(parent.append(key, to_json(value))),
    }
    Some(root.to_string())
}

fn to_json(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_json).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(key, value)| (key.clone(), to_json(value))).collect(),
        ),
    }
}

fn set_toml(text: &str, keys: &[String], value: &Value) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let (key, parents) = keys.split_last()?;
    let mut parent: &mut dyn TableLike = document.as_table_mut();
    for key in parents {
        if !parent.contains_key(key) {
            let mut table = Table::new();
            table.set_implicit(true);
            parent.insert(key, Item::Table(table));
        }
        parent = parent.get_mut(key)?.as_table_like_mut()?;
    }
    match (parent.get_mut(key).and_then(Item::as_value_mut), to_toml(value)) {
        (Some(old), Some(mut new)) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        (None, Some(new)) => drop(parent.insert(key, Item::Value(new))),
        (_, None) => drop(parent.remove(key)),
    }
    let changed = document.to_string();
    // The editor ends every line with a line feed alone.
    Some(match text.contains("\r\n") {
        true => changed.replace("\r\n", "\n").replace('\n', "\r\n"),
        false => changed,
    })
}

fn to_toml(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.to_string().parse().ok()?,
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().filter_map(to_toml).collect(),
        Value::Object(members) => {
            members.iter().filter_map(|(key, it)| Some((key.as_str(), to_toml(it)?))).collect()
        }
    })
}
