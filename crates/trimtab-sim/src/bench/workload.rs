//! Request bodies of a given size, made of real messages. No two are alike.

use anyhow::{Result, ensure};
use bytes::Bytes;
use serde_json::json;

use crate::corpus::{Conversation, Script};
use crate::upstream::{Api, text_of};

/// Smaller bodies are chats, and larger ones agent runs.
const AGENT_SIZE: usize = 50_000;

pub(super) struct Material {
    api: Api,
    /// Whole turns, and whole steps, as JSON that starts with a comma.
    turns: Vec<String>,
    steps: Vec<String>,
    sentences: Vec<String>,
}

/// One conversation: an opening of its own, a history shared with others, and what it has added.
pub(super) struct Talk {
    head: Bytes,
    history: Bytes,
    added: String,
    tail: &'static str,
}

impl Material {
    pub(super) fn new(conversations: &[Conversation], api: Api) -> Result<Self> {
        let (mut turns, mut steps, mut sentences) = (Vec::new(), Vec::new(), Vec::new());
        for conversation in conversations {
            let script = Script::new(conversation, api);
            for (index, messages) in conversation.messages.windows(2).enumerate() {
                let pair = || format!(",{}", script.items(index..index + 2));
                let calls = messages[0]["tool_calls"].as_array().map_or(0, Vec::len);
                if calls == 1 {
                    steps.push(pair());
                } else if messages[0]["role"] == "user"
                    && messages[1]["role"] == "assistant"
                    && messages[1].get("tool_calls").is_none()
                {
                    turns.extend(Some(pair()).filter(|turn| turn.len() < 700));
                    sentences.extend(
                        Some(text_of(&messages[1]["content"])).filter(|text| text.len() > 400),
                    );
                }
            }
        }
        ensure!(
            !turns.is_empty() && !steps.is_empty() && !sentences.is_empty(),
            "the corpus needs both chats and agent runs"
        );
        Ok(Self { api, turns, steps, sentences })
    }

    pub(super) fn history(&self, size: usize) -> Bytes {
        let mut history = String::new();
        for unit in if size < AGENT_SIZE { &self.turns } else { &self.steps }.iter().cycle() {
            if history.len() + unit.len() <= size {
                history += unit;
            } else if history.len() + size / 50 + 300 > size {
                break;
            }
        }
        history.into()
    }

    pub(super) fn talk(&self, model: &str, history: &Bytes, is_stream: bool) -> Talk {
        let list = self.api.list();
        let opening = json!({"role": "user", "content": format!("Task {:x}", fastrand::u64(..))});
        let head = format!(r#"{{"model":"{model}","{list}":[{opening}"#).into();
        let tail = if is_stream {
            r#"],"stream":true}"#
        } else if self.api == Api::Ollama {
            r#"],"stream":false}"#
        } else {
            "]}"
        };
        Talk { head, history: history.clone(), added: String::new(), tail }
    }

    /// Adds a reply and a question, of a length that suits the conversation's.
    pub(super) fn grow(&self, talk: &mut Talk) {
        let length = (talk.history.len() / 100).clamp(20, 400);
        for role in ["assistant", "user"] {
            let sentence = &self.sentences[fastrand::usize(..self.sentences.len())];
            talk.added += &format!(
                ",{}",
                json!({"role": role, "content": sentence[..sentence.floor_char_boundary(length)]})
            );
        }
    }
}

impl Talk {
    pub(super) fn body(&self) -> Vec<Bytes> {
        vec![self.head.clone(), self.history.clone(), format!("{}{}", self.added, self.tail).into()]
    }
}
