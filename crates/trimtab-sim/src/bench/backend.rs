//! The upstream of the benchmark. It reads each body to its end and reports a plausible usage.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};
use serde_json::json;

use crate::http::{self, Body, Server};

pub(super) const BYTES_PER_TOKEN: usize = 4;
pub(super) const STREAM_EVENTS: usize = 500;

/// A request header: how many events to stream, and how many milliseconds apart.
pub(super) const PACE: &str = "x-sim-pace";

const EVENT: &str = concat!(
    r#"data: {"id":"chatcmpl-bench","object":"chat.completion.chunk","created":1,"model":"bench","#,
    r#""choices":[{"index":0,"delta":{"content":" word"},"finish_reason":null}],"usage":null}"#,
    "\n\n"
);

pub(super) fn start() -> Result<Server> {
    Server::start(0, handle)
}

async fn handle(request: Request<Incoming>) -> Result<Response<Body>> {
    let pace = request.headers().get(PACE).and_then(|pace| {
        let (events, gap) = pace.to_str().ok()?.split_once(',')?;
        Some((events.parse::<usize>().ok()?, Duration::from_millis(gap.parse().ok()?)))
    });
    let (mut body, mut size) = (request.into_body(), 0);
    while let Some(frame) = body.frame().await {
        size += frame?.data_ref().map_or(0, Bytes::len);
    }
    let prompt_tokens = size / BYTES_PER_TOKEN;
    let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": 1, "total_tokens": prompt_tokens + 1});
    let reply = |choices| json!({"id": "chatcmpl-bench", "object": "chat.completion", "created": 1, "model": "bench", "choices": choices, "usage": usage});
    let Some((events, gap)) = pace else {
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"});
        return Ok(http::json(200, &reply(json!([choice]))));
    };
    let words = stream::iter(0..events).then(move |index| async move {
        if index > 0 && !gap.is_zero() {
            tokio::time::sleep(gap).await;
        }
        Ok(Bytes::from_static(EVENT.as_bytes()))
    });
    let ending = format!("data: {}\n\ndata: [DONE]\n\n", reply(json!([])));
    Ok(http::events(words.chain(stream::iter([Ok(ending.into())]))))
}
