//! Request bodies of a given size, made of real messages. No two are alike.

use anyhow::{Result, ensure};
use bytes::Bytes;
use serde_json::json;

use crate::corpus::{Conversation, Script};
use crate::upstream::{Api, text_of};

/// Smaller bodies are chats, and larger ones agent runs.
const AGENT_SIZE: usize = 50_000;
/// So many questions stand early enough in any chat to be dropped.
const EARLY: usize = 64;
/// A longer chat goes over the same turns again, so that it differs in length and not in language.
const CHAT_LAP_SIZE: usize = 1_000_000;

pub(super) struct Material {
    api: Api,
    /// Whole turns, and whole steps, as JSON that starts with a comma.
    turns: Vec<String>,
    steps: Vec<String>,
    sentences: Vec<String>,
    /// What the user said in the turns.
    questions: Vec<String>,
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
        let [mut turns, mut steps, mut sentences, mut questions] = [const { Vec::new() }; 4];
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
                    if pair().len() < 700 {
                        turns.push(pair());
                        questions.extend(
                            Some(text_of(&messages[0]["content"])).filter(|it| it.len() > 60),
                        );
                    }
                    sentences.extend(
                        Some(text_of(&messages[1]["content"])).filter(|text| text.len() > 400),
                    );
                }
            }
        }
        ensure!(
            !questions.is_empty() && !steps.is_empty() && !sentences.is_empty(),
            "the corpus needs both chats and agent runs"
        );
        Ok(Self { api, turns, steps, sentences, questions })
    }

    pub(super) fn history(&self, size: usize) -> Bytes {
        fill(if size < AGENT_SIZE { &self.turns } else { &self.steps }, size)
    }

    pub(super) fn chat(&self, size: usize) -> Bytes {
        let mut length = 0;
        let lap = self.turns.iter().take_while(|turn| {
            length += turn.len();
            length <= CHAT_LAP_SIZE
        });
        fill(&self.turns[..lap.count()], size)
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
    pub(super) fn grow(&self, talk: &mut Talk, asks_again: bool) {
        let length = (talk.history.len() / 100).clamp(20, 400);
        let questions = if asks_again {
            &self.questions[..self.questions.len().min(EARLY)]
        } else {
            &self.sentences
        };
        for (role, texts) in [("assistant", &self.sentences[..]), ("user", questions)] {
            let text = &texts[fastrand::usize(..texts.len())];
            talk.added += &format!(
                ",{}",
                json!({"role": role, "content": text[..text.floor_char_boundary(length)]})
            );
        }
    }
}

fn fill(units: &[String], size: usize) -> Bytes {
    let mut history = String::new();
    // Nothing is recalled that has been said again, so each lap says it a little differently.
    let lap = |lap| {
        units.iter().map(move |unit| {
            unit.replace(". ", &format!(" {lap}. "))
                .replace("\"content\":\"", &format!("\"content\":\"{lap} "))
        })
    };
    for unit in (0..).flat_map(lap) {
        if history.len() + unit.len() <= size {
            history += &unit;
        } else if history.len() + size / 50 + 300 > size {
            break;
        }
    }
    history.into()
}

impl Talk {
    pub(super) fn body(&self) -> Vec<Bytes> {
        vec![self.head.clone(), self.history.clone(), format!("{}{}", self.added, self.tail).into()]
    }
}
