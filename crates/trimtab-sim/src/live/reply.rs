//! A reader's answer as the stream that each API would send.

use bytes::Bytes;
use hyper::Response;
use serde_json::{Value, json};

use super::answer::{Answer, Call};
use super::report::Record;
use crate::api::Api;
use crate::http::{self, Body};

/// Every agent here asks for a stream.
pub(super) fn stream(api: Api, model: &str, answer: &Answer, record: &Record) -> Response<Body> {
    let reply = Reply { model, answer, record };
    let named = |event: &Value| {
        format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
    };
    let text: String = match api {
        Api::Messages => reply.in_messages().iter().map(named).collect(),
        Api::Responses => reply.in_responses().iter().map(named).collect(),
        Api::Chat | Api::Ollama => {
            let chunks = reply.in_chat().map(|chunk| format!("data: {chunk}\n\n"));
            chunks.concat() + "data: [DONE]\n\n"
        }
    };
    http::events(futures_util::stream::iter([Ok(Bytes::from(text))]))
}

struct Reply<'a> {
    model: &'a str,
    answer: &'a Answer,
    record: &'a Record,
}

impl Reply<'_> {
    /// Each call with its id.
    fn calls(&self) -> impl Iterator<Item = (String, &Call)> {
        let number = self.record.number;
        self.answer
            .calls
            .iter()
            .zip(1..)
            .map(move |(call, at)| (format!("call_{number}_{at}"), call))
    }

    fn text(&self) -> Option<&str> {
        Some(self.answer.text.as_str()).filter(|it| !it.is_empty())
    }

    fn in_chat(&self) -> [Value; 3] {
        let Record { number, tokens, prefill, output, .. } = self.record;
        let chunk = |choices: Value, usage: Value| {
            json!({
                "id": format!("chatcmpl-{number}"), "object": "chat.completion.chunk", "created": 0,
                "model": self.model, "choices": choices, "usage": usage,
            })
        };
        let calls = Vec::from_iter(self.calls().enumerate().map(|(index, (id, call))| {
            json!({"index": index, "id": id, "type": "function", "function": {"name": call.name, "arguments": call.input}})
        }));
        let reason = if calls.is_empty() { "stop" } else { "tool_calls" };
        let delta = json!({"role": "assistant", "content": self.text(), "tool_calls": calls});
        let usage = json!({
            "prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": tokens - prefill},
            "completion_tokens": output, "total_tokens": tokens + output,
        });
        [
            chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]), Value::Null),
            chunk(json!([{"index": 0, "delta": {}, "finish_reason": reason}]), Value::Null),
            chunk(json!([]), usage),
        ]
    }

    fn in_messages(&self) -> Vec<Value> {
        let Record { number, tokens, prefill, output, .. } = self.record;
        let usage = json!({
            "input_tokens": 0, "cache_creation_input_tokens": prefill,
            "cache_read_input_tokens": tokens - prefill, "output_tokens": 0,
        });
        let message = json!({
            "id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": self.model,
            "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage,
        });
        let text = self.text().map(|text| {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}))
        });
        let calls = self.calls().map(|(id, call)| {
            let opening = json!({"type": "tool_use", "id": id, "name": call.name, "input": {}});
            (opening, json!({"type": "input_json_delta", "partial_json": call.input}))
        });
        let mut events = vec![json!({"type": "message_start", "message": message})];
        for (index, (opening, delta)) in text.into_iter().chain(calls).enumerate() {
            events.extend([
                json!({"type": "content_block_start", "index": index, "content_block": opening}),
                json!({"type": "content_block_delta", "index": index, "delta": delta}),
                json!({"type": "content_block_stop", "index": index}),
            ]);
        }
        let reason = if self.answer.calls.is_empty() { "end_turn" } else { "tool_use" };
        events.extend([
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": output}}),
            json!({"type": "message_stop"}),
        ]);
        events
    }

    fn in_responses(&self) -> Vec<Value> {
        let Record { number, tokens, prefill, output, .. } = self.record;
        let text = self.text().map(|text| {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            json!({"type": "message", "id": format!("msg_{number}"), "role": "assistant", "content": content})
        });
        let calls = self.calls().map(|(id, call)| {
            let mut item = match call.is_custom {
                true => json!({"type": "custom_tool_call", "call_id": id, "name": call.name, "input": call.input}),
                false => json!({"type": "function_call", "call_id": id, "name": call.name, "arguments": call.input}),
            };
            if let Some((namespace, name)) = call.name.split_once('.') {
                (item["namespace"], item["name"]) = (namespace.into(), name.into());
            }
            item
        });
        let items = Vec::from_iter(text.into_iter().chain(calls));
        let mut response = json!({"id": format!("resp_{number}"), "object": "response", "model": self.model, "status": "in_progress"});
        let mut events = vec![json!({"type": "response.created", "response": response})];
        for (index, item) in items.iter().enumerate() {
            let kinds = ["response.output_item.added", "response.output_item.done"];
            events.extend(
                kinds.map(|kind| json!({"type": kind, "output_index": index, "item": item})),
            );
        }
        (response["status"], response["output"]) = ("completed".into(), items.into());
        response["usage"] = json!({
            "input_tokens": tokens, "input_tokens_details": {"cached_tokens": tokens - prefill},
            "output_tokens": output, "total_tokens": tokens + output,
        });
        events.push(json!({"type": "response.completed", "response": response}));
        events
    }
}
