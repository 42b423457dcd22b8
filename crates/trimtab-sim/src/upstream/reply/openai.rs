//! Replies in Chat Completions and Responses.

use hyper::Response;
use serde_json::{Value, json};

use super::{Reply, named_events, stream_of};
use crate::http::{self, Body};
use crate::upstream::Prompt;

impl Reply<'_> {
    pub(super) fn in_chat(&self, id: &str) -> Response<Body> {
        if !self.prompt.is_stream {
            return http::json(200, &self.completion(id));
        }
        let chunks = self.chunks(id).into_iter().map(|chunk| format!("data: {chunk}\n\n"));
        stream_of("text/event-stream", chunks.chain(["data: [DONE]\n\n".into()]))
    }

    pub(super) fn in_responses(&self, id: &str) -> Response<Body> {
        if !self.prompt.is_stream {
            return http::json(200, &self.response(id));
        }
        responses_stream(self.prompt, self.response_events(id))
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
        json!({"id": id, "type": "function", "function": {"name": self.tool, "arguments": self.arguments}})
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
                json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": self.arguments, "status": "completed"})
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
pub(in crate::upstream) fn responses_stream(prompt: &Prompt, events: Vec<Value>) -> Response<Body> {
    let opening = ["response.created", "response.in_progress"]
        .map(|kind| json!({"type": kind, "response": empty_response(prompt, "in_progress")}));
    named_events(opening.into_iter().chain(events).zip(0..).map(|(mut event, number)| {
        event["sequence_number"] = json!(number);
        event
    }))
}

fn empty_response(prompt: &Prompt, status: &str) -> Value {
    json!({
        "id": "resp_sim", "object": "response", "created_at": 0, "model": prompt.model, "status": status, "error": null,
        "output": [], "tools": [], "tool_choice": "auto", "parallel_tool_calls": true, "usage": null,
    })
}
