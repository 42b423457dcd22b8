//! Turns what people save into request bodies: bodies or messages of any format, as JSON, an array
//! or JSON Lines; the session logs of Claude Code and Codex; and Open WebUI's export.

mod claude_code;
mod codex;
mod open_webui;

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use trimtab_core::Format;

use crate::text_file;

/// Of one file, once it is unpacked.
const MAX_BYTES: u64 = 2 << 30;

pub(crate) struct Document {
    pub(crate) format: Format,
    pub(crate) body: Bytes,
    /// Where it starts in its file.
    pub(crate) line: usize,
    pub(crate) counts: Vec<Count>,
}

/// What a provider reported for the request of the first so many messages.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Count {
    #[serde(rename = "n_messages")]
    pub(crate) messages: usize,
    pub(crate) prompt_tokens: u32,
}

/// An object at the top of a file, or in an array there.
struct Record<'a> {
    json: &'a str,
    line: usize,
    fields: HashMap<String, &'a RawValue>,
}

/// Reads a file, which may be gzipped, or with `-` standard input. Returns the name to call it by.
pub(crate) fn read(path: &Path) -> Result<(String, Vec<Document>)> {
    let is_stdin = path.as_os_str() == "-";
    let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
    let contents = || -> Result<Vec<u8>> {
        let mut source: Box<dyn Read> = if is_stdin {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(path)?)
        };
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz")) {
            source = Box::new(flate2::read::MultiGzDecoder::new(source));
        }
        let mut bytes = Vec::new();
        ensure!(
            source.take(MAX_BYTES).read_to_end(&mut bytes)? < MAX_BYTES as usize,
            "it is larger than 2 GiB"
        );
        Ok(bytes)
    };
    let bytes = contents().with_context(|| format!("cannot read {name}"))?;
    documents(&bytes).with_context(|| name.clone()).map(|documents| (name, documents))
}

/// A log without a message in it gives none.
pub(crate) fn documents(bytes: &[u8]) -> Result<Vec<Document>> {
    let text = text_file::decode(bytes)?;
    let groups = records(&text)?;
    let Some(first) = groups.iter().flat_map(|(_, records)| records).next() else {
        bail!("it is empty; expected a request body, an array of messages or JSON Lines");
    };
    let all = || groups.iter().flat_map(|(_, records)| records);
    if all().any(claude_code::is_its) {
        return claude_code::documents(all());
    } else if all().any(codex::is_its) {
        return codex::documents(all());
    } else if first.is_message() && groups.iter().all(|(is_array, _)| !is_array) {
        return Ok(vec![Document::of_messages(all(), first.line)?]);
    }
    let mut documents = Vec::new();
    for (is_array, records) in &groups {
        match records.first() {
            Some(first) if *is_array && first.is_message() => {
                documents.push(Document::of_messages(records.iter(), first.line)?)
            }
            _ => records.iter().try_for_each(|record| {
                Document::of_record(record).map(|it| documents.extend(it))
            })?,
        }
    }
    Ok(documents)
}

/// The records of each value at the top, and whether that is an array.
fn records(text: &str) -> Result<Vec<(bool, Vec<Record<'_>>)>> {
    let (mut line, mut counted_to) = (1, 0);
    let mut record = |json| {
        let json = RawValue::get(json);
        let offset = json.as_ptr().addr() - text.as_ptr().addr();
        line += text[std::mem::replace(&mut counted_to, offset)..offset].matches('\n').count();
        let fields = serde_json::from_str(json)
            .map_err(|_| anyhow!("line {line}: expected a JSON object"))?;
        anyhow::Ok(Record { json, line, fields })
    };
    let values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let group = |value: serde_json::Result<_>| {
        let value: &RawValue = value.map_err(|error| anyhow!("not valid JSON: {error}"))?;
        let is_array = value.get().starts_with('[');
        let values = if is_array { serde_json::from_str(value.get())? } else { vec![value] };
        Ok((is_array, values.into_iter().map(&mut record).collect::<Result<_>>()?))
    };
    values.map(group).collect()
}

impl Document {
    fn new(format: Format, body: &serde_json::Value, line: usize, counts: Vec<Count>) -> Self {
        Self { format, body: body.to_string().into(), line, counts }
    }

    fn of_messages<'a>(records: impl Iterator<Item = &'a Record<'a>>, line: usize) -> Result<Self> {
        let message = |record: &Record<'a>| {
            ensure!(
                record.is_message(),
                "line {}: expected a message with a \"role\"",
                record.line
            );
            Ok(record.json)
        };
        let list = format!("[{}]", records.map(message).collect::<Result<Vec<_>>>()?.join(","));
        let (format, body) =
            Format::of_saved(&list).with_context(|| format!("line {line}: expected messages"))?;
        Ok(Self { format, body: body.into(), line, counts: Vec::new() })
    }

    fn of_record(record: &Record) -> Result<Option<Self>> {
        if record.fields.contains_key("chat") {
            return open_webui::document(record);
        }
        let line = record.line;
        let (format, body) = Format::of_saved(record.json).with_context(|| {
            format!("line {line}: expected a request with \"messages\" or \"input\", or only messages with a \"role\"")
        })?;
        let list = record.fields.get(format.list()).map_or("", |list| list.get());
        if list.starts_with('[') {
            let messages: Vec<Typed> = serde_json::from_str(list).ok().with_context(|| {
                format!("line {line}: its list holds something other than messages")
            })?;
            let odd = messages.iter().position(|it| it.role.is_none() && it.r#type.is_none());
            odd.map_or(Ok(()), |at| Err(anyhow!("line {line}: message {at} has no \"role\"")))?;
        }
        Ok(Some(Self {
            format,
            body: body.into(),
            line,
            counts: record.get("measured").unwrap_or_default(),
        }))
    }
}

#[derive(Deserialize)]
struct Typed {
    role: Option<serde::de::IgnoredAny>,
    r#type: Option<serde::de::IgnoredAny>,
}

impl<'a> Record<'a> {
    fn get<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.fields.get(key)?.get()).ok()
    }

    fn require<T: Deserialize<'a>>(&self, key: &str) -> Result<T> {
        self.get(key).with_context(|| {
            format!("line {}: its {key:?} is missing or has an unknown shape", self.line)
        })
    }

    /// Items of the Responses API have no role, but one of these beside their type.
    fn is_message(&self) -> bool {
        let has = |key: &str| self.fields.contains_key(key);
        has("role")
            || has("type")
                && ["call_id", "summary", "id", "encrypted_content", "tools"].into_iter().any(has)
    }
}
