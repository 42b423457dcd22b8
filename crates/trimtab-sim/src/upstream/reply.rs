//! What the simulated model answers, whole or as a stream, in either API.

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
}

impl Reply<'_> {
    pub(super) fn into_response(self) -> Response<Body> {
        let id = format!("call_{:09}", fastrand::u32(..1_000_000_000));
        match (self.prompt.api, self.prompt.is_stream) {
            (Api::Chat, false) => http::json(200, &self.completion(&id)),
            (Api::Chat, true) => stream_of(
                self.chunks(&id)
                    .iter()
                    .map(|chunk| format!("data: {chunk}\n\n"))
                    .chain(["data: [DONE]\n\n".into()]),
            ),
            (Api::Responses, false) => http::json(200, &self.response(&id)),
            (Api::Responses, true) => responses_stream(self.prompt, self.response_events(&id)),
        }
    }

    fn completion(&self, id: &str) -> Value {
        let message = match self.tool {
            Some(_) => json!({"role": "assistant", "content": null, "tool_calls": [self.call(id)]}),
            None => json!({"role": "assistant", "content": self.text}),
        };
        let choices =
            json!([{"index": 0, "message": message, "finish_reason": self.finish_reason()}]);
        self.envelope("chat.completion", choices, self.usage())
    }

    fn chunks(&self, id: &str) -> Vec<Value> {
        let chunk = |delta: Value, finish_reason: Option<&str>| {
            let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]);
            self.envelope("chat.completion.chunk", choices, Value::Null)
        };
        let mut chunks = vec![chunk(json!({"role": "assistant"}), None)];
        if self.tool.is_some() {
            let mut call = self.call(id);
            call["index"] = 0.into();
            chunks.push(chunk(json!({"tool_calls": [call]}), None));
        } else {
            chunks.extend(
                self.text.split_inclusive(' ').map(|word| chunk(json!({"content": word}), None)),
            );
        }
        chunks.push(chunk(json!({}), Some(self.finish_reason())));
        chunks.extend(
            self.prompt
                .wants_usage
                .then(|| self.envelope("chat.completion.chunk", json!([]), self.usage())),
        );
        chunks
    }

    fn envelope(&self, object: &str, choices: Value, usage: Value) -> Value {
        json!({"id": "chatcmpl-sim", "object": object, "created": 0, "model": self.prompt.model, "choices": choices, "usage": usage})
    }

    fn call(&self, id: &str) -> Value {
        json!({"id": id, "type": "function", "function": {"name": self.tool, "arguments": "{}"}})
    }

    fn finish_reason(&self) -> &'static str {
        if self.tool.is_some() { "tool_calls" } else { "stop" }
    }

    fn usage(&self) -> Value {
        let Self { prompt_tokens, completion_tokens, .. } = self;
        json!({"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": prompt_tokens + completion_tokens})
    }

    fn response(&self, id: &str) -> Value {
        let item = match self.tool {
            Some(name) => {
                json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": "{}", "status": "completed"})
            }
            None => {
                let content =
                    json!([{"type": "output_text", "text": self.text, "annotations": []}]);
                json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant", "status": "completed", "content": content})
            }
        };
        let mut response = empty_response(self.prompt, "completed");
        response["output"] = json!([item]);
        response["usage"] = json!({
            "input_tokens": self.prompt_tokens, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": self.completion_tokens, "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        });
        response
    }

    fn response_events(&self, id: &str) -> Vec<Value> {
        let response = self.response(id);
        let item =
            |kind: &str| json!({"type": kind, "output_index": 0, "item": response["output"][0]});
        vec![
            item("response.output_item.added"),
            item("response.output_item.done"),
            json!({"type": "response.completed", "response": response}),
        ]
    }
}

/// As OpenAI's do, a stream opens with two events before any that tells how it will go.
pub(super) fn responses_stream(prompt: &Prompt, events: Vec<Value>) -> Response<Body> {
    let opening = ["response.created", "response.in_progress"]
        .map(|kind| json!({"type": kind, "response": empty_response(prompt, "in_progress")}));
    stream_of(opening.into_iter().chain(events).zip(0..).map(|(mut event, number)| {
        event["sequence_number"] = json!(number);
        format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
    }))
}

fn empty_response(prompt: &Prompt, status: &str) -> Value {
    json!({
        "id": "resp_sim", "object": "response", "created_at": 0, "model": prompt.model, "status": status, "error": null,
        "output": [], "tools": [], "tool_choice": "auto", "parallel_tool_calls": true, "usage": null,
    })
}

fn stream_of(events: impl Iterator<Item = String>) -> Response<Body> {
    http::events(stream::iter(events.map(|event| Ok(Bytes::from(event))).collect::<Vec<_>>()))
}
