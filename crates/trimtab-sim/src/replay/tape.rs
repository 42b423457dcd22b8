//! A conversation as the requests that were made in it.

use std::ops::Range;

use serde_json::{Value, json};

use crate::api::Api;
use crate::corpus::{Conversation, restate};

#[derive(Clone)]
pub(crate) struct Tape {
    pub(crate) api: Api,
    /// What every request holds besides its list and its allowance, as an object.
    pub(crate) fields: Value,
    pub(crate) allowance: Option<u32>,
    pub(crate) items: Vec<Value>,
    /// The items of each reply. Its request holds all before them.
    pub(crate) replies: Vec<Range<usize>>,
    /// Whether each request has a cache mark on its last message, as Claude Code's do.
    pub(crate) has_marks: bool,
}

impl Tape {
    /// A Chat conversation in this API's terms, with a request before each of the assistant's messages.
    pub(crate) fn of(conversation: &Conversation, api: Api) -> Self {
        let (mut items, mut replies) = (Vec::new(), Vec::new());
        for message in &conversation.messages {
            let start = items.len();
            items.extend(restate::message(message, api));
            replies.extend(
                (start > 0 && message["role"] == "assistant").then_some(start..items.len()),
            );
        }
        let mut fields = json!({"model": "sim"});
        if let Some(tools) = conversation.tools.as_ref().filter(|it| !it.is_empty()) {
            fields["tools"] = tools.iter().map(|tool| restate::tool(tool, api)).collect();
        }
        Self { api, fields, allowance: None, items, replies, has_marks: false }
    }

    /// A request up to its first item.
    pub(super) fn head(&self, allowance: Option<u32>) -> String {
        let mut fields = self.fields.clone();
        match (allowance, self.api) {
            (None, _) => {}
            (Some(tokens), Api::Responses) => fields["max_output_tokens"] = tokens.into(),
            (Some(tokens), Api::Ollama) => fields["options"]["num_predict"] = tokens.into(),
            (Some(tokens), _) => fields["max_tokens"] = tokens.into(),
        }
        let mut head = fields.to_string();
        head.pop();
        format!(r#"{head},"{}":["#, self.api.list())
    }
}
