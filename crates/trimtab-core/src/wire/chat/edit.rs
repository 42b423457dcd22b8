//! The edits that need to know this format's field names.

use serde_json::{Map, Value, json};

use crate::base::json::Cursor;
use crate::base::patch::Patch;
use crate::types::request::Request;

pub(super) fn ask_for_usage(request: &Request) -> Option<Patch> {
    let Some(options) = request.stream_options.clone() else {
        let at = request.end;
        return Some(Patch::new(at..at, r#","stream_options":{"include_usage":true}"#));
    };
    let mut cursor = Cursor::at(&request.body, options.start);
    if cursor.peek() == b'n' {
        return Some(Patch::new(options, r#"{"include_usage":true}"#));
    }
    let (mut flag, mut is_empty) = (None, true);
    let read = cursor.object(|cursor, key| {
        is_empty = false;
        cursor.span().map(|span| flag = (key == b"include_usage").then_some(span).or(flag.take()))
    });
    read.ok()?;
    let end = options.end - 1;
    match flag {
        Some(span) if matches!(&request.body[span.clone()], b"false" | b"null") => {
            Some(Patch::new(span, "true"))
        }
        Some(_) => None,
        None if is_empty => Some(Patch::new(end..end, r#""include_usage":true"#)),
        None => Some(Patch::new(end..end, r#","include_usage":true"#)),
    }
}

/// Asked for usage, llama.cpp moves its `timings` from the last chunk to the one with the usage.
/// They are handed on in a chunk with a choice, since clients that did not ask expect one.
pub(super) fn timings_alone(json: &[u8]) -> Option<Vec<u8>> {
    Cursor::new(json).member("timings")?;
    let mut chunk: Map<String, Value> = serde_json::from_slice(json).ok()?;
    chunk.remove("usage");
    chunk.insert("choices".into(), json!([{"index": 0, "delta": {}, "finish_reason": null}]));
    Some(format!("data: {}\n\n", Value::from(chunk)).into())
}
