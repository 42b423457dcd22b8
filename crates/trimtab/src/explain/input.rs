//! Turns what people save into request bodies: a body, a bare array of messages, or JSON Lines of
//! either bodies or messages.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use serde_json::value::RawValue;
use trimtab_core::Format;

use crate::text_file;

pub(crate) struct Document {
    pub(crate) format: Format,
    pub(crate) body: Bytes,
}

pub(crate) fn documents(bytes: &[u8]) -> Result<Vec<Document>> {
    let text = text_file::decode(bytes)?;
    let values = serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>();
    let values: Vec<&str> = values
        .map(|value| value.map(RawValue::get))
        .collect::<Result<_, _>>()
        .map_err(|error| anyhow!("not valid JSON: {error}"))?;
    if values.is_empty() {
        bail!("it is empty; expected a request body, an array of messages or JSON Lines");
    }
    if values.iter().all(|value| is_message(value)) {
        return Ok(vec![from_messages(&format!("[{}]", values.join(",")))]);
    }
    let document = |value: &str| {
        let line = text[..value.as_ptr().addr() - text.as_ptr().addr()].split('\n').count();
        let fields = fields(value);
        if value.starts_with('[') {
            Ok(from_messages(value))
        } else if fields.contains_key("messages") {
            Ok(Document { format: Format::Chat, body: value.to_owned().into() })
        } else if fields.contains_key("input") {
            Ok(Document { format: Format::Responses, body: value.to_owned().into() })
        } else {
            Err(anyhow!(
                "line {line}: expected a request with \"messages\" or \"input\", or only messages with a \"role\""
            ))
        }
    };
    values.into_iter().map(document).collect()
}

fn from_messages(array: &str) -> Document {
    let entries: Vec<&RawValue> = serde_json::from_str(array).unwrap_or_default();
    let is_item = |entry: &&RawValue| {
        let fields = fields(entry.get());
        fields.contains_key("type") && !fields.contains_key("role")
    };
    let (format, key) = if entries.iter().any(is_item) {
        (Format::Responses, "input")
    } else {
        (Format::Chat, "messages")
    };
    Document { format, body: format!("{{\"{key}\":{array}}}").into() }
}

fn is_message(value: &str) -> bool {
    let fields = fields(value);
    fields.contains_key("role") || fields.contains_key("type")
}

fn fields(value: &str) -> HashMap<String, &RawValue> {
    serde_json::from_str(value).unwrap_or_default()
}
