//! The four APIs.

use clap::ValueEnum;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Api {
    #[default]
    Chat,
    Responses,
    Messages,
    Ollama,
}

impl Api {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Responses, Self::Messages, Self::Ollama];

    pub fn path(self) -> &'static str {
        ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat"][self as usize]
    }

    pub fn list(self) -> &'static str {
        if self == Self::Responses { "input" } else { "messages" }
    }
}

/// The text of a string, or of a list of parts.
pub fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => String::new(),
    }
}

/// A message of the Messages API with a cache mark on its last block.
pub fn marked(message: &Value) -> Value {
    let mut message = message.clone();
    if message["content"].is_string() {
        message["content"] = json!([{"type": "text", "text": message["content"]}]);
    }
    if let Some(last) = message["content"].as_array_mut().and_then(|it| it.last_mut()) {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
    message
}
