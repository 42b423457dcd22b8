//! The upstream of the benchmark. It reads each body to its end and reports a plausible usage.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};
use serde_json::{Value, json};

use crate::http::{self, Body, Server};
use crate::upstream::Api;

pub(super) const BYTES_PER_TOKEN: usize = 4;
pub(super) const STREAM_EVENTS: usize = 500;

/// A request header: how many events to stream, and how many milliseconds apart.
pub(super) const PACE: &str = "x-sim-pace";

const OPENAI_EVENT: &str = concat!(
    r#"data: {"id":"chatcmpl-bench","object":"chat.completion.chunk","created":1,"model":"bench","#,
    r#""choices":[{"index":0,"delta":{"content":" word"},"finish_reason":null}],"usage":null}"#,
    "\n\n"
);
const MESSAGES_EVENT: &str = concat!(
    "event: content_block_delta\n",
    r#"data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" word"}}"#,
    "\n\n"
);
const OLLAMA_LINE: &str = concat!(
    r#"{"model":"bench","created_at":"2026-01-01T00:00:00.000000000Z","#,
    r#""message":{"role":"assistant","content":" word"},"done":false}"#,
    "\n"
);

pub(super) fn start() -> Result<Server> {
    Server::start(0, handle)
}

async fn handle(request: Request<Incoming>) -> Result<Response<Body>> {
    let pace = request.headers().get(PACE).and_then(|pace| {
        let (events, gap) = pace.to_str().ok()?.split_once(',')?;
        Some((events.parse::<usize>().ok()?, Duration::from_millis(gap.parse().ok()?)))
    });
    let api =
        Api::ALL.into_iter().find(|api| api.path() == request.uri().path()).unwrap_or_default();
    let (mut body, mut size) = (request.into_body(), 0);
    while let Some(frame) = body.frame().await {
        size += frame?.data_ref().map_or(0, Bytes::len);
    }
    let reply = reply(api, size / BYTES_PER_TOKEN, pace.is_some());
    let Some((events, gap)) = pace else { return Ok(http::json(200, &reply)) };
    let (media_type, event, ending) = match api {
        Api::Ollama => ("application/x-ndjson", OLLAMA_LINE, format!("{reply}\n")),
        Api::Messages => ("text/event-stream", MESSAGES_EVENT, format!("data: {reply}\n\n")),
        _ => ("text/event-stream", OPENAI_EVENT, format!("data: {reply}\n\ndata: [DONE]\n\n")),
    };
    let words = stream::iter(0..events).then(move |index| async move {
        if index > 0 && !gap.is_zero() {
            tokio::time::sleep(gap).await;
        }
        Ok(Bytes::from_static(event.as_bytes()))
    });
    Ok(http::respond(
        200,
        media_type,
        http::streamed(words.chain(stream::iter([Ok(ending.into())]))),
    ))
}

/// A whole reply, or the event that ends a stream.
fn reply(api: Api, tokens: usize, is_stream: bool) -> Value {
    let message = json!({"role": "assistant", "content": "Yes."});
    let usage = json!({"input_tokens": tokens, "output_tokens": 1});
    match api {
        Api::Chat => {
            let choices = (!is_stream)
                .then(|| json!({"index": 0, "message": message, "finish_reason": "stop"}));
            let usage = json!({"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1});
            json!({"id": "chatcmpl-bench", "object": "chat.completion", "created": 1, "model": "bench", "choices": Vec::from_iter(choices), "usage": usage})
        }
        Api::Responses => {
            json!({"id": "resp_bench", "object": "response", "model": "bench", "output": [message], "usage": usage})
        }
        Api::Messages if is_stream => {
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage})
        }
        Api::Messages => {
            json!({"type": "message", "model": "bench", "content": [{"type": "text", "text": "Yes."}], "stop_reason": "end_turn", "usage": usage})
        }
        Api::Ollama => {
            json!({"model": "bench", "message": message, "done": true, "prompt_eval_count": tokens, "eval_count": 1})
        }
    }
}
