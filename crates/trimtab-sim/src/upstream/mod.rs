//! A strict upstream for all four APIs: it counts with a real tokenizer, enforces a window and the
//! structure rules, and streams. It shares no code with the proxy.

pub mod blocks;
mod cache;
mod counter;
mod prompt;
mod reply;
mod serve;
pub mod structure;
mod tokenizer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use clap::ValueEnum;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use crate::api::{Api, text_of};
pub use cache::Cache;
pub use counter::Counter;
pub use prompt::{Kind, Message, Prompt};
pub use serve::{ServeOptions, serve};
pub use tokenizer::Tokenizer;

use self::reply::Reply;
use crate::http::{self, Body, Server};

/// Request headers that make the upstream report these counts in place of its own.
pub const PROMPT_TOKENS: &str = "x-sim-prompt-tokens";
pub const COMPLETION_TOKENS: &str = "x-sim-completion-tokens";

const MAX_SEEN: usize = 4_096;

/// What it does with a prompt that is too long.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Overflow {
    /// Refuse it, stating the window and the count
    #[default]
    Stated,
    /// Refuse it with no figures
    Bare,
    /// Drop its oldest messages and say nothing, as Ollama does
    Truncate,
}

#[derive(Clone)]
pub struct Behaviour {
    pub window: u32,
    pub overflow: Overflow,
    pub counter: Arc<Counter>,
    /// Tokens of a hidden system prompt.
    pub overhead: u32,
    /// Multiplies every count.
    pub scale: f64,
    /// Refuses what only strict templates do, too.
    pub is_strict: bool,
    /// Leaves out reasoning from before the newest user message.
    pub drops_past_reasoning: bool,
    /// Refuses thinking that was signed over other messages than those before it.
    pub binds_signatures: bool,
    /// Without one, the model calls the first tool until a message ends with `DONE`.
    pub errand: Option<Arc<Errand>>,
}

/// Has the model call one tool so many times.
pub struct Errand {
    pub tool: String,
    /// `{n}` stands for the number of the step.
    pub arguments: String,
    pub steps: u32,
    pub done: AtomicU32,
}

impl Behaviour {
    pub fn new(window: u32) -> Self {
        let counter = Arc::new(Counter::new(Tokenizer::default()));
        Self {
            window,
            overflow: Overflow::Stated,
            counter,
            overhead: 0,
            scale: 1.0,
            is_strict: true,
            drops_past_reasoning: false,
            binds_signatures: false,
            errand: None,
        }
    }

    fn count(&self, prompt: &Prompt) -> u32 {
        let past = &prompt.messages
            [..prompt.newest_user().filter(|_| self.drops_past_reasoning).unwrap_or(0)];
        let rendered = prompt.tokens() - past.iter().map(|message| message.reasoning).sum::<u32>();
        (f64::from(rendered) * self.scale) as u32 + self.overhead
    }

    /// The tool to call next, and its arguments.
    fn call(&self, prompt: &Prompt) -> Option<(String, String)> {
        if prompt.messages.last().is_none_or(|last| last.says_done) {
            return None;
        }
        let Some(errand) = &self.errand else {
            return prompt.tools.first().map(|tool| (tool.clone(), "{}".into()));
        };
        let step = prompt
            .tools
            .contains(&errand.tool)
            .then(|| errand.done.fetch_add(1, Ordering::Relaxed));
        let step = step.filter(|&step| step < errand.steps)?;
        Some((errand.tool.clone(), errand.arguments.replace("{n}", &step.to_string())))
    }

    fn truncated_count(&self, mut prompt: Prompt) -> u32 {
        while self.count(&prompt) > self.window
            && let Some(oldest) =
                prompt.messages.iter().position(|message| message.kind != Kind::System)
            && oldest + 1 < prompt.messages.len()
        {
            prompt.messages.remove(oldest);
        }
        self.count(&prompt).min(self.window)
    }
}

/// A request that reached the upstream.
#[derive(Clone, Debug)]
pub struct Seen {
    pub body: bytes::Bytes,
    pub prompt: Prompt,
    pub tokens: u32,
    /// It was neither refused nor truncated.
    pub is_accepted: bool,
}

pub struct Upstream {
    server: Server,
    shared: Arc<Shared>,
}

struct Shared {
    behaviour: Mutex<Behaviour>,
    seen: Mutex<VecDeque<Seen>>,
}

impl Upstream {
    pub fn start(behaviour: Behaviour, port: u16) -> Result<Self> {
        let shared = Arc::new(Shared { behaviour: Mutex::new(behaviour), seen: Mutex::default() });
        let state = Arc::clone(&shared);
        Ok(Self {
            server: Server::start(port, move |request| handle(Arc::clone(&state), request))?,
            shared,
        })
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn change(&self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut self.shared.behaviour.lock());
    }

    /// What has arrived since the last call.
    pub fn take_seen(&self) -> Vec<Seen> {
        self.shared.seen.lock().drain(..).collect()
    }
}

async fn handle(shared: Arc<Shared>, request: Request<Incoming>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let mut behaviour = shared.behaviour.lock().clone();
    let api = match head.uri.path() {
        path if let Some(api) = Api::ALL.into_iter().find(|api| api.path() == path) => api,
        "/v1/models" => {
            return Ok(http::json(
                200,
                &json!({"object": "list", "data": [{"id": "sim", "object": "model"}]}),
            ));
        }
        _ => return Ok(http::json(404, &error("There is nothing at this path.", "not_found"))),
    };
    let prompt = match behaviour.counter.read(api, &body) {
        Ok(prompt) => prompt,
        Err(why) => {
            return Ok(http::json(
                400,
                &error(&format!("The body cannot be read: {why}"), "invalid_request"),
            ));
        }
    };
    if api == Api::Ollama {
        (behaviour.window, behaviour.overflow) =
            (prompt.window.unwrap_or(behaviour.window), Overflow::Truncate);
    }
    let tokens = behaviour.count(&prompt);
    let (response, is_accepted) = answer(&behaviour, &prompt, tokens, &head.headers);
    let mut seen = shared.seen.lock();
    if seen.len() == MAX_SEEN {
        seen.pop_front();
    }
    seen.push_back(Seen { body, prompt, tokens, is_accepted });
    Ok(response)
}

fn answer(
    behaviour: &Behaviour,
    prompt: &Prompt,
    tokens: u32,
    headers: &HeaderMap,
) -> (Response<Body>, bool) {
    let mut faults = structure::faults(prompt).into_iter();
    if let Some(fault) = faults.find(|fault| behaviour.is_strict || fault.is_refused_everywhere()) {
        return (
            http::json(
                400,
                &error(&format!("The messages are not valid: {fault:?}."), "invalid_request"),
            ),
            false,
        );
    }
    let refuse = |message: &str| {
        let error = json!({"type": "invalid_request_error", "message": message});
        (http::json(400, &json!({"type": "error", "error": error})), false)
    };
    if prompt.api == Api::Messages
        && let Some(why) = blocks::refusal(prompt, behaviour.binds_signatures)
    {
        return refuse(why);
    }
    let (window, allowance) = (behaviour.window, prompt.allowance);
    if prompt.api == Api::Ollama && !prompt.may_truncate && tokens > window {
        let refusal = json!({"error": "the input length exceeds the context length"});
        return (http::json(400, &refusal), false);
    }
    let total = tokens.saturating_add(allowance);
    if total > window && behaviour.overflow != Overflow::Truncate {
        let message = match behaviour.overflow {
            Overflow::Stated if prompt.api == Api::Messages && tokens > window => {
                return refuse(&format!("prompt is too long: {tokens} tokens > {window} maximum"));
            }
            Overflow::Stated if prompt.api == Api::Messages => {
                return refuse(&format!(
                    "input length and `max_tokens` exceed context limit: {tokens} + {allowance} > {window}"
                ));
            }
            Overflow::Stated => format!(
                "This model's maximum context length is {window} tokens. However, you requested {total} tokens \
                 ({tokens} in the messages, {allowance} in the completion)."
            ),
            _ => "Your input exceeds the context window of this model.".to_owned(),
        };
        let mut refusal = error(&message, "context_length_exceeded");
        if prompt.api == Api::Responses && prompt.is_stream {
            refusal["type"] = "error".into();
            return (reply::openai::responses_stream(prompt, vec![refusal]), false);
        }
        return (http::json(400, &refusal), false);
    }

    let told = |name| headers.get(name).and_then(|value| value.to_str().ok()?.parse().ok());
    let counted = if tokens > window { behaviour.truncated_count(prompt.clone()) } else { tokens };
    let text = format!(
        "This simulated model read {} messages, {counted} tokens in all.",
        prompt.messages.len()
    );
    let call = behaviour.call(prompt);
    let completion_tokens =
        told(COMPLETION_TOKENS).unwrap_or_else(|| behaviour.counter.tokenizer.count(&text));
    let reply = Reply {
        prompt,
        prompt_tokens: told(PROMPT_TOKENS).unwrap_or(counted),
        completion_tokens,
        text,
        tool: call.as_ref().map(|(tool, _)| tool.as_str()),
        arguments: call.as_ref().map_or("{}", |(_, arguments)| arguments),
    };
    (reply.into_response(), tokens <= window)
}

fn error(message: &str, code: &str) -> Value {
    json!({"error": {"message": message, "type": "invalid_request_error", "param": null, "code": code}})
}
