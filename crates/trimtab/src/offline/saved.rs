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
        return Ok(Vec::from_iter(Document::of(&format!("[{}]", values.join(",")))));
    }
    let document = |value: &str| {
        Document::of(value).ok_or_else(|| {
            let line = text[..value.as_ptr().addr() - text.as_ptr().addr()].split('\n').count();
            anyhow!(
                "line {line}: expected a request with \"messages\" or \"input\", or only messages with a \"role\""
            )
        })
    };
    values.into_iter().map(document).collect()
}

impl Document {
    fn of(json: &str) -> Option<Self> {
        Format::of_saved(json).map(|(format, body)| Self { format, body: body.into() })
    }
}

fn is_message(value: &str) -> bool {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(value).unwrap_or_default();
    fields.contains_key("role") || fields.contains_key("type")
}
