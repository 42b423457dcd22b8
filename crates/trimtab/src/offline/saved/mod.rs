//! Turns what people save into request bodies: bodies or messages of any format, as JSON, an array
//! or JSON Lines; agents' session logs; and Open WebUI's export.

mod bodies;
mod chat_log;
mod claude_code;
mod cline;
mod codex;
mod open_webui;
mod opencode;
mod pi;
pub(crate) mod places;
mod qwen;
mod records;
mod shortened;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde::Deserialize;
use trimtab_core::Format;

pub(super) use self::records::parse;
use self::records::{Damage, JsonRecord};
use crate::text_file;

/// The largest size of one file, once it is unpacked.
const MAX_BYTES: u64 = 2 << 30;

type ReadLog = fn(&[&JsonRecord], Option<&Path>) -> Result<Vec<Document>>;

pub(crate) struct Document {
    pub(crate) format: Format,
    pub(crate) body: Bytes,
    /// The line of its file on which the document starts.
    pub(crate) line: usize,
    /// Tells apart the sessions of a file that holds several. Those of one share a system prompt.
    pub(crate) session: usize,
    pub(crate) counts: Vec<Count>,
    /// The command of the agent whose log it is from.
    pub(crate) agent: Option<&'static str>,
    /// How many of the first messages are taken over from a conversation that is saved elsewhere.
    pub(crate) inherited: usize,
    /// The document continues a conversation whose start is missing.
    pub(crate) starts_midway: bool,
    /// Its agent is known to have sent less than the log holds.
    pub(crate) trims_itself: bool,
    /// The document may be one request among several of its conversation, and not the whole of
    /// that.
    pub(crate) is_request: bool,
    /// When the request of each length was made, where no count tells that.
    pub(crate) seconds: BTreeMap<usize, f64>,
    /// On a file's first document, how many lines of that file were passed over.
    pub(crate) damaged_lines: usize,
}

/// What a provider reported for the request of the first this many messages.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) struct Count {
    #[serde(rename = "n_messages", alias = "n_items")]
    pub(crate) messages: usize,
    pub(crate) prompt_tokens: u32,
    pub(crate) cached_tokens: Option<u32>,
    /// The tokens that were written to the cache for minutes, and those written for an hour.
    #[serde(skip)]
    pub(crate) written: Option<[u32; 2]>,
    /// When the request was made, from any fixed start.
    pub(crate) seconds: Option<f64>,
    /// An id that the same request also has in another file.
    #[serde(skip)]
    pub(crate) id: Option<u64>,
}

/// A file that holds no conversations at all, as opposed to damaged ones.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0}. Its format is unknown; trimtab reads request bodies, lists of messages, the logs of \
     Claude Code, Codex, opencode, Qwen Code, pi and Cline, and Open WebUI's export"
)]
pub(crate) struct UnknownFormat(String);

/// Reads a file, which may be compressed, or with `-` standard input. Returns the name to call it by.
pub(crate) fn read(path: &Path) -> Result<(String, Vec<Document>)> {
    let is_stdin = path.as_os_str() == "-";
    let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
    if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("db")) {
        return opencode::of_database(path).with_context(|| name.clone()).map(|it| (name, it));
    }
    let bytes = if is_stdin { read_all(std::io::stdin()) } else { unpack(path) };
    let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    let documents = documents(&bytes, Some(path).filter(|_| !is_stdin));
    documents.with_context(|| name.clone()).map(|documents| (name, documents))
}

fn unpack(path: &Path) -> Result<Vec<u8>> {
    let file = std::fs::File::open(path)?;
    check_size(file.metadata()?.len())?;
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("gz") => read_all(flate2::read::MultiGzDecoder::new(file)),
        Some("zst") => read_all(zstd::Decoder::new(file)?),
        _ => read_all(file),
    }
}

fn read_all(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    check_size(source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64)?;
    Ok(bytes)
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, "it is larger than the limit of 2 GiB; split it");
    Ok(())
}

/// A log without a message in it gives none. A log may continue another, which lies near its `path`.
pub(crate) fn documents(bytes: &[u8], path: Option<&Path>) -> Result<Vec<Document>> {
    decode(bytes).map_or_else(
        |error| {
            // A crash can split a character too. Of a file that is no text, the format says more than the encoding.
            let documents = of_text(&String::from_utf8_lossy(bytes), path)?;
            documents
                .first()
                .is_some_and(|it| it.damaged_lines > 0)
                .then_some(documents)
                .ok_or(error)
        },
        |text| of_text(&text, path),
    )
}

fn of_text(text: &str, path: Option<&Path>) -> Result<Vec<Document>> {
    let (groups, damage) = records::split(text);
    let all: Vec<_> = groups.iter().flat_map(|group| &group.records).collect();
    let log: Option<ReadLog> = match &*all {
        all if codex::is_its(all) => Some(codex::documents),
        all if pi::is_its(all) => Some(|all, _| Ok(pi::documents(all))),
        all if qwen::is_its(all) => Some(|all, _| Ok(qwen::documents(all))),
        all if opencode::is_its(all) => Some(|all, _| opencode::documents(all)),
        all if claude_code::is_its(all) => Some(|all, _| claude_code::documents(all)),
        _ => None,
    };
    let is_log = log.is_some();
    if !is_log && !all.iter().any(|record| bodies::is_its(record)) {
        let first = all.first().map(|it| format!("line {} is no conversation", it.line));
        return Err(UnknownFormat(damage.first.or(first).unwrap_or("it is empty".into())).into());
    }
    // An agent that crashed leaves a broken line in its log, and passes over that itself when it resumes.
    if let Some(first) =
        damage.first.as_ref().filter(|_| !is_log || damage.places >= Damage::MAX_PLACES)
    {
        bail!("{first}");
    }
    let mut documents = match log {
        Some(read) => read(&all, path)?,
        None if cline::is_its(&all) => cline::documents(&all)?,
        None => bodies::documents(&groups)?,
    };
    match (documents.first_mut(), damage.first) {
        (Some(first), _) => first.damaged_lines = damage.places,
        (None, Some(damage)) => bail!(damage),
        (None, None) => {}
    }
    Ok(documents)
}

/// A log that is still being written may end within a character. No whole JSON value does.
fn decode(bytes: &[u8]) -> Result<String> {
    text_file::decode(&bytes[..bytes.iter().rposition(u8::is_ascii).map_or(0, |last| last + 1)])
}

impl Document {
    fn new(format: Format, body: String, line: usize, counts: Vec<Count>) -> Self {
        Self {
            format,
            body: body.into(),
            line,
            counts,
            session: 0,
            agent: None,
            inherited: 0,
            starts_midway: false,
            trims_itself: false,
            is_request: false,
            seconds: BTreeMap::new(),
            damaged_lines: 0,
        }
    }
}

/// Tools that rewrite a log can turn 12000 into 12000.0 or "12000".
fn tokens(number: &serde_json::Value) -> Option<u32> {
    let number = number.as_f64().or_else(|| number.as_str()?.parse().ok());
    number.filter(|it| (0.0..=u32::MAX.into()).contains(it)).map(|it| it as u32)
}

/// For [`Count::id`].
fn id_of(parts: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(parts)
}
