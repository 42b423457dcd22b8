//! A request as a model would see it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::Value;

use crate::api::Api;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    System,
    User,
    Assistant,
    Reasoning,
    Result,
}

#[derive(Debug)]
pub struct Message {
    pub kind: Kind,
    /// Of its exact bytes.
    pub hash: u64,
    pub tokens: u32,
    /// The part of `tokens` that is reasoning.
    pub reasoning: u32,
    pub characters: usize,
    /// The ids of the calls that it makes, or of the one that it answers.
    pub ids: Vec<String>,
    pub is_empty: bool,
    /// Of its text after any blocks of excerpts.
    pub own_hash: u64,
    /// Of its text and its calls, which a later signature covers.
    pub said_hash: u64,
    /// Its text ends with `DONE` or asks for a `<summary>`, so the simulated model calls no tool.
    pub says_done: bool,
}

/// One message of the Messages API.
#[derive(Debug)]
pub struct Blocks {
    pub(super) messages: Vec<Arc<Message>>,
    pub(super) count: usize,
    pub marks: usize,
    pub signatures: Vec<String>,
    pub(super) has_empty_block: bool,
    pub(super) has_late_result: bool,
}

impl Blocks {
    pub(super) fn of(message: &Value, messages: Vec<Arc<Message>>) -> Self {
        let content = &message["content"];
        let blocks = content.as_array().map_or(&[][..], Vec::as_slice);
        let signatures = blocks.iter().filter_map(|block| block["signature"].as_str());
        let is_result = |block: &Value| block["type"] == "tool_result";
        Self {
            messages,
            count: blocks.len().max(1),
            marks: blocks.iter().filter(|block| block.get("cache_control").is_some()).count(),
            signatures: signatures.map(str::to_owned).collect(),
            has_empty_block: content == ""
                || content.is_array() && blocks.is_empty()
                || blocks.iter().any(|it| it["text"] == ""),
            has_late_result: blocks.iter().skip_while(|it| is_result(it)).any(is_result),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Prompt {
    pub api: Api,
    pub model: String,
    pub messages: Vec<Arc<Message>>,
    /// In the Messages API, what each message is made of. Its results count as messages above.
    pub blocks: Vec<Arc<Blocks>>,
    /// Tools, instructions and the template's own overhead.
    pub fixed_tokens: u32,
    pub fixed_characters: usize,
    /// Of tools and instructions.
    pub fixed_hash: u64,
    pub tools: Vec<String>,
    pub allowance: u32,
    /// The window that it asks for.
    pub window: Option<u32>,
    /// Unless it forbids that, Ollama truncates it to fit.
    pub may_truncate: bool,
    pub is_stream: bool,
    pub wants_usage: bool,
}

impl Prompt {
    pub fn tokens(&self) -> u32 {
        self.fixed_tokens + self.messages.iter().map(|message| message.tokens).sum::<u32>()
    }

    /// The same with the messages of these others after its own.
    pub fn and<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut longer = self.clone();
        for other in others {
            longer.messages.extend_from_slice(&other.messages);
            longer.blocks.extend_from_slice(&other.blocks);
        }
        longer
    }

    /// The tokens of tools and of the leading messages that are the same in both.
    pub fn tokens_shared_with(&self, previous: &Self) -> u32 {
        let alike = self
            .messages
            .iter()
            .zip(&previous.messages)
            .take_while(|(now, then)| now.hash == then.hash);
        self.fixed_tokens + alike.map(|(message, _)| message.tokens).sum::<u32>()
    }

    pub fn newest_user(&self) -> Option<usize> {
        self.messages.iter().rposition(|message| message.kind == Kind::User)
    }
}

pub(super) fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
