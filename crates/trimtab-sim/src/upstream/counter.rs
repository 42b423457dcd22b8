//! Counts a request with a real tokenizer and a ChatML-like template.

use std::sync::Arc;

use anyhow::{Context, Result};
use quick_cache::sync::Cache;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::prompt::{Blocks, Kind, Message, Prompt, hash};
use super::tokenizer::Tokenizer;
use crate::api::{Api, text_of};
use crate::corpus::restate;

const PER_REQUEST: u32 = 3;
const PER_MESSAGE: u32 = 4;
const PER_CALL: u32 = 9;
const PER_RESULT: u32 = 4;
const TOOLS_PREAMBLE: u32 = 60;
const PER_IMAGE: u32 = 765;

const MAX_REMEMBERED: usize = 200_000;

#[derive(Deserialize)]
struct Wire<'a> {
    model: Option<String>,
    #[serde(borrow, alias = "input")]
    messages: &'a RawValue,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    #[serde(default, alias = "system")]
    instructions: Value,
    #[serde(default)]
    options: Value,
    max_tokens: Option<u32>,
    #[serde(alias = "max_output_tokens")]
    max_completion_tokens: Option<u32>,
    stream: Option<bool>,
    truncate: Option<bool>,
    stream_options: Option<Value>,
}

/// Remembers each message's count, since every request repeats the ones before it.
pub struct Counter {
    pub tokenizer: Tokenizer,
    messages: Cache<u64, Arc<Message>>,
    blocks: Cache<u64, Arc<Blocks>>,
    tools: Cache<u64, (u32, Vec<String>)>,
}

impl Counter {
    pub fn new(tokenizer: Tokenizer) -> Self {
        Self {
            tokenizer,
            messages: Cache::new(MAX_REMEMBERED),
            blocks: Cache::new(MAX_REMEMBERED),
            tools: Cache::new(1_024),
        }
    }

    pub fn read(&self, api: Api, body: &[u8]) -> Result<Prompt> {
        let wire: Wire = serde_json::from_slice(body)?;
        let mut blocks = Vec::new();
        let messages = match wire.messages.get() {
            list if api == Api::Messages => {
                let list: Vec<&RawValue> = serde_json::from_str(list)?;
                blocks = list.iter().map(|it| self.blocks(it.get())).collect::<Result<_>>()?;
                blocks.iter().flat_map(|it| it.messages.clone()).collect()
            }
            text if text.starts_with('"') => {
                vec![self.message(&format!(r#"{{"role":"user","content":{text}}}"#))?]
            }
            list => serde_json::from_str::<Vec<&RawValue>>(list)?
                .iter()
                .map(|it| self.message(it.get()))
                .collect::<Result<_>>()?,
        };
        let tools = wire.tools.map_or("[]", RawValue::get);
        let (tool_tokens, names) =
            self.tools.get_or_insert_with(&hash(tools), || self.count_tools(tools))?;
        let system = text_of(&wire.instructions);
        let instructions = match system.as_str() {
            "" => 0,
            text => {
                self.message(&serde_json::json!({"role": "system", "content": text}).to_string())?
                    .tokens
            }
        };
        let option = |name: &str| wire.options[name].as_u64().map(|it| it as u32);
        Ok(Prompt {
            api,
            model: wire.model.unwrap_or_default(),
            messages,
            blocks,
            fixed_hash: hash(&system) ^ hash(tools),
            window: option("num_ctx"),
            may_truncate: wire.truncate != Some(false),
            fixed_tokens: PER_REQUEST + tool_tokens + instructions,
            fixed_characters: tools.len(),
            tools: names,
            allowance: wire
                .max_tokens
                .max(wire.max_completion_tokens)
                .or(option("num_predict"))
                .unwrap_or(0),
            is_stream: wire.stream.unwrap_or(api == Api::Ollama),
            wants_usage: wire
                .stream_options
                .is_some_and(|options| options["include_usage"] == true),
        })
    }

    fn count_tools(&self, tools: &str) -> Result<(u32, Vec<String>)> {
        let tools: Vec<Value> = serde_json::from_str(tools)?;
        let definitions = || tools.iter().map(|tool| tool.get("function").unwrap_or(tool));
        let tokens: u32 =
            definitions().map(|definition| self.tokenizer.count(&definition.to_string())).sum();
        let names =
            definitions().filter_map(|definition| definition["name"].as_str().map(str::to_owned));
        Ok((if tools.is_empty() { 0 } else { TOOLS_PREAMBLE + tokens }, names.collect()))
    }

    fn blocks(&self, json: &str) -> Result<Arc<Blocks>> {
        self.blocks.get_or_insert_with(&hash(json), || {
            let message: Value = serde_json::from_str(json)?;
            let restated = restate::as_chat(std::slice::from_ref(&message));
            let messages = restated.iter().map(|it| self.message(&it.to_string()));
            Ok(Arc::new(Blocks::of(&message, messages.collect::<Result<_>>()?)))
        })
    }

    fn message(&self, json: &str) -> Result<Arc<Message>> {
        let hash = hash(json);
        self.messages.get_or_insert_with(&hash, || {
            self.count_message(&serde_json::from_str(json)?, hash).map(Arc::new)
        })
    }

    fn count_message(&self, message: &Value, hash: u64) -> Result<Message> {
        let name = message["role"]
            .as_str()
            .or(message["type"].as_str())
            .context("a message has no role")?;
        let kind = match name {
            "system" | "developer" => Kind::System,
            "user" => Kind::User,
            "tool" | "function" | "function_call_output" | "custom_tool_call_output" => {
                Kind::Result
            }
            "reasoning" => Kind::Reasoning,
            _ => Kind::Assistant,
        };
        let content = message.get("content").unwrap_or(&message["output"]);
        let reasoning = text_of(
            message
                .get("summary")
                .or(message.get("thinking"))
                .unwrap_or(&message["reasoning_content"]),
        );
        let mut calls: Vec<&Value> =
            message["tool_calls"].as_array().into_iter().flatten().collect();
        calls
            .extend(Some(message).filter(|_| matches!(name, "function_call" | "custom_tool_call")));
        calls.extend(message.get("function_call").filter(|call| call.is_object()));

        let mut texts = vec![text_of(content)];
        for function in calls.iter().map(|call| call.get("function").unwrap_or(call)) {
            let arguments = function.get("input").unwrap_or(&function["arguments"]);
            let arguments =
                if arguments.is_object() { arguments.to_string() } else { text_of(arguments) };
            texts.extend([text_of(&function["name"]), arguments]);
        }
        // In Codex's code mode, an item holds the tools.
        texts.extend(message.get("tools").map(Value::to_string));
        let images = content
            .as_array()
            .into_iter()
            .flatten()
            .filter(|part| part.get("image_url").is_some())
            .count();
        let framing = match (kind, name) {
            (Kind::Result, _) => PER_MESSAGE + PER_RESULT,
            (Kind::Reasoning, _) | (_, "function_call" | "custom_tool_call") => 0,
            _ => PER_MESSAGE,
        };
        let id = |of: &&Value| {
            text_of(
                ["tool_call_id", "call_id", "id"]
                    .iter()
                    .find_map(|key| of.get(key))
                    .unwrap_or(&Value::Null),
            )
        };
        let reasoning_tokens = self.tokenizer.count(&reasoning);
        let text_tokens: u32 = texts.iter().map(|text| self.tokenizer.count(text)).sum();
        Ok(Message {
            kind,
            said_hash: self::hash(&texts.concat()),
            hash,
            own_hash: self::hash(
                texts[0].rsplit("[End of excerpts]\n\n").next().unwrap_or_default(),
            ),
            tokens: framing
                + text_tokens
                + reasoning_tokens
                + PER_CALL * calls.len() as u32
                + PER_IMAGE * images as u32,
            reasoning: reasoning_tokens,
            characters: texts.iter().chain([&reasoning]).map(|text| text.chars().count()).sum(),
            ids: if kind == Kind::Result {
                vec![id(&message)]
            } else {
                calls.iter().map(id).collect()
            },
            is_empty: texts == [""] && images == 0 && kind != Kind::Reasoning,
            says_done: texts[0].ends_with("DONE") || texts[0].contains("<summary>"),
        })
    }
}
