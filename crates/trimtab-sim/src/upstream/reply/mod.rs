//! What the simulated model answers, whole or as a stream, in any API.

pub(super) mod openai;

use bytes::Bytes;
use futures_util::stream;
use hyper::Response;
use serde_json::{Value, json};

use super::{Api, Prompt};
use crate::http::{self, Body};

pub(super) struct Reply<'a> {
    pub(super) prompt: &'a Prompt,
    pub(super) prompt_tokens: u32,
    pub(super) completion_tokens: u32,
    pub(super) text: String,
    /// The tool to call in place of answering.
    pub(super) tool: Option<&'a str>,
    pub(super) arguments: &'a str,
}

impl Reply<'_> {
    pub(super) fn into_response(self) -> Response<Body> {
        let id = format!("call_{:09}", fastrand::u32(..1_000_000_000));
        match self.prompt.api {
            Api::Chat => self.in_chat(&id),
            Api::Responses => self.in_responses(&id),
            Api::Messages => self.in_messages(&id),
            Api::Ollama => self.in_ollama(),
        }
    }

    fn in_messages(&self, id: &str) -> Response<Body> {
        let call =
            |input: Value| json!({"type": "tool_use", "id": id, "name": self.tool, "input": input});
        let text = |text: &str| json!({"type": "text", "text": text});
        let (whole, opening, delta, stop_reason) = match self.tool {
            Some(_) => {
                let delta = json!({"type": "input_json_delta", "partial_json": self.arguments});
                (call(self.input()), call(json!({})), delta, "tool_use")
            }
            None => (
                text(&self.text),
                text(""),
                json!({"type": "text_delta", "text": self.text}),
                "end_turn",
            ),
        };
        let cached = self.prompt_tokens / 2;
        let usage = json!({
            "input_tokens": self.prompt_tokens - cached, "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0, "output_tokens": self.completion_tokens,
        });
        let message = |content: Value, stop_reason: Option<&str>| {
            json!({
                "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": self.prompt.model,
                "content": content, "stop_reason": stop_reason, "stop_sequence": null, "usage": usage,
            })
        };
        if !self.prompt.is_stream {
            return http::json(200, &message(json!([whole]), Some(stop_reason)));
        }
        named_events([
            json!({"type": "message_start", "message": message(json!([]), None)}),
            json!({"type": "content_block_start", "index": 0, "content_block": opening}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": stop_reason, "stop_sequence": null}, "usage": {"output_tokens": self.completion_tokens}}),
            json!({"type": "message_stop"}),
        ])
    }

    fn in_ollama(&self) -> Response<Body> {
        let message = match self.tool {
            Some(name) => {
                json!({"role": "assistant", "content": "", "tool_calls": [{"function": {"name": name, "arguments": self.input()}}]})
            }
            None => json!({"role": "assistant", "content": self.text}),
        };
        let last = |message: Value| {
            json!({
                "model": self.prompt.model, "message": message, "done": true, "done_reason": "stop",
                "prompt_eval_count": self.prompt_tokens, "eval_count": self.completion_tokens,
            })
        };
        if !self.prompt.is_stream {
            return http::json(200, &last(message));
        }
        let first = json!({"model": self.prompt.model, "message": message, "done": false});
        let lines = [first, last(json!({"role": "assistant", "content": ""}))];
        stream_of("application/x-ndjson", lines.iter().map(|line| format!("{line}\n")))
    }

    fn input(&self) -> Value {
        self.arguments.parse().unwrap_or_default()
    }
}

fn named_events(events: impl IntoIterator<Item = Value>) -> Response<Body> {
    let named = |event: Value| {
        format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
    };
    stream_of("text/event-stream", events.into_iter().map(named))
}

fn stream_of(media_type: &str, events: impl Iterator<Item = String>) -> Response<Body> {
    let events: Vec<_> = events.map(|event| Ok(Bytes::from(event))).collect();
    http::respond(200, media_type, http::streamed(stream::iter(events)))
}
