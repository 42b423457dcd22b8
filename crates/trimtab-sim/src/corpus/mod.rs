//! Conversations to replay, as JSON Lines of `messages` and `tools`.

pub mod restate;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::Api;

#[derive(Args, Clone, Default)]
#[group(id = "corpus-options")]
pub struct Options {
    /// A JSON Lines file, gzipped or not, or a folder that holds conversations.jsonl.gz
    #[arg(long, env = "TRIMTAB_CORPUS")]
    pub corpus: PathBuf,
    /// Use every other conversation only. The priors are fitted on the even half
    #[arg(long)]
    pub half: Option<Half>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Half {
    Even,
    Odd,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Conversation {
    pub id: String,
    pub kind: Option<String>,
    pub tools: Option<Vec<Value>>,
    pub messages: Vec<Value>,
    pub measured: Option<Vec<Measured>>,
    pub measured_exact: Option<bool>,
}

/// What a provider reported for the first so many messages.
#[derive(Clone, Deserialize)]
pub struct Measured {
    pub n_messages: usize,
    pub prompt_tokens: u32,
    #[serde(default)]
    pub model: String,
}

impl Options {
    pub fn load(&self) -> Result<Vec<Conversation>> {
        self.load_from("conversations.jsonl.gz")
    }

    /// `name` is the file to read if the corpus is a folder.
    pub fn load_from<T: DeserializeOwned>(&self, name: &str) -> Result<Vec<T>> {
        let path = if self.corpus.is_dir() { self.corpus.join(name) } else { self.corpus.clone() };
        let is_wanted = |index: usize| {
            self.half.is_none_or(|half| index.is_multiple_of(2) == (half == Half::Even))
        };
        Ok(read_lines(&path)?
            .into_iter()
            .enumerate()
            .filter(|&(index, _)| is_wanted(index))
            .map(|(_, it)| it)
            .collect())
    }
}

pub fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let is_gzipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let reader: Box<dyn Read> =
        if is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut values = Vec::new();
    for (number, line) in (1..).zip(BufReader::new(reader).lines()) {
        let place = || format!("{}, line {number}", path.display());
        let line = line.with_context(place)?;
        let line = line.trim_start_matches('\u{FEFF}').trim();
        if !line.is_empty() {
            values.push(serde_json::from_str(line).with_context(place)?);
        }
    }
    Ok(values)
}

/// A conversation as JSON text in one API's terms, from which any of its histories is quickly made.
#[derive(Clone)]
pub struct Script {
    api: Api,
    /// For each message, the items that the API makes of it.
    messages: Vec<Vec<String>>,
    tools: String,
}

impl Script {
    pub fn new(conversation: &Conversation, api: Api) -> Self {
        let join =
            |values: Vec<Value>| values.iter().map(Value::to_string).collect::<Vec<_>>().join(",");
        let message =
            |message| restate::message(message, api).iter().map(Value::to_string).collect();
        let tool = |tool| restate::tool(tool, api);
        let tools = join(conversation.tools.iter().flatten().map(tool).collect());
        let tools = if tools.is_empty() { tools } else { format!(r#","tools":[{tools}]"#) };
        Self { api, messages: conversation.messages.iter().map(message).collect(), tools }
    }

    /// The items of these messages, separated by commas.
    pub fn items(&self, messages: Range<usize>) -> String {
        self.messages[messages].iter().flatten().map(String::as_str).collect::<Vec<_>>().join(",")
    }

    pub fn body(&self, model: &str, length: usize, allowance: u32) -> String {
        let (list, limit) = (
            self.api.list(),
            match self.api {
                Api::Responses => format!(r#""max_output_tokens":{allowance}"#),
                Api::Ollama => format!(r#""options":{{"num_predict":{allowance}}}"#),
                _ => format!(r#""max_tokens":{allowance}"#),
            },
        );
        let (messages, tools) = (self.items(0..length), &self.tools);
        format!(r#"{{"model":"{model}","{list}":[{messages}]{tools},{limit}}}"#)
    }
}
