//! Stands where the model's server would: it measures and saves each request, and has it answered.
//!
//! The simulated upstream sees every request first. It counts the tokens, refuses what is too long
//! or malformed, and answers side requests, such as those for a title.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Request, Response};
use serde_json::json;
use tokio::sync::Mutex;

use super::answer::Answer;
use super::desk::{Desk, Waiting};
use super::render::Rendered;
use super::reply;
use super::report::Record;
use super::server::{ModelServer, output_tokens};
use crate::http::{self, Body, Client, Server};
use crate::upstream::{Behaviour, Message, Prompt, Seen, Tokenizer, Upstream};

/// A request without tools that is longer than this asks for a summary, which the model must write.
const MAX_SIDE_REQUEST_TOKENS: u32 = 1_500;
/// An agent that goes round in circles is refused after this many requests.
const MAX_REQUESTS: usize = 300;

pub(super) enum Model {
    Reader(Desk),
    Server(Box<ModelServer>),
}

pub(super) struct Gateway {
    model: Model,
    upstream: Upstream,
    /// Where requests are saved.
    folder: PathBuf,
    pub(super) turn: usize,
    pub(super) max_calls: Option<usize>,
    pub(super) records: Vec<Record>,
    pub(super) refusals: u32,
    answered: Vec<Answered>,
}

struct Answered {
    prompt: Prompt,
    rendered: Rendered,
    by_reader: Option<Answer>,
}

impl Gateway {
    pub(super) fn start(
        model: Model,
        window: Option<u32>,
        folder: PathBuf,
    ) -> Result<(Server, Arc<Mutex<Self>>)> {
        fs::create_dir_all(&folder)?;
        let behaviour =
            Behaviour { is_strict: false, ..Behaviour::new(window.unwrap_or(u32::MAX)) };
        let gateway = Arc::new(Mutex::new(Self {
            model,
            upstream: Upstream::start(behaviour, 0)?,
            folder,
            turn: 0,
            max_calls: None,
            records: Vec::new(),
            refusals: 0,
            answered: Vec::new(),
        }));
        let shared = Arc::clone(&gateway);
        Ok((Server::start(0, move |request| handle(Arc::clone(&shared), request))?, gateway))
    }

    async fn respond(&mut self, head: Parts, body: Bytes) -> Result<Response<Body>> {
        let url = format!("{}{}", self.upstream.url(), head.uri.path());
        let simulated = Client::default().post(&url, &[], body.clone()).await?;
        let Some(Seen { prompt, tokens, is_accepted, .. }) = self.upstream.take_seen().pop() else {
            return Ok(relay(simulated));
        };
        if !is_accepted {
            return self.refuse(&body, simulated);
        }
        let rendered = Rendered::of(&serde_json::from_slice(&body)?);
        if rendered.tools.is_empty() && tokens <= MAX_SIDE_REQUEST_TOKENS {
            return Ok(relay(simulated));
        }
        // An agent that tired of waiting sends the same prompt again.
        if let (Some(last), Some(record)) = (self.answered.last(), self.records.last())
            && let Some(answer) = &last.by_reader
            && last.rendered.sections == rendered.sections
        {
            return Ok(reply::stream(prompt.api, &prompt.model, answer, record));
        }
        anyhow::ensure!(
            self.records.len() < MAX_REQUESTS,
            "a trial has {MAX_REQUESTS} requests at most"
        );

        let mut record = self.measure(&prompt, &rendered);
        let path = self.folder.join(format!("{:03}", record.number));
        fs::write(path.with_extension("json"), &body)?;
        fs::write(path.with_extension("txt"), rendered.sections.concat())?;
        let (response, by_reader) = match &self.model {
            Model::Reader(desk) => {
                let answer = desk.ask(&self.announce(&record, &rendered)).await?;
                fs::write(path.with_extension("answer.json"), serde_json::to_vec_pretty(&answer)?)?;
                let calls = answer.calls.iter().flat_map(|call| [&call.name, &call.input]);
                record.output =
                    calls.chain([&answer.text]).map(|it| Tokenizer::default().count(it)).sum();
                (reply::stream(prompt.api, &prompt.model, &answer, &record), Some(answer))
            }
            Model::Server(server) => {
                let reply = server.ask(&head, body.clone()).await?;
                fs::write(path.with_extension("answer.txt"), &reply.body)?;
                if reply.status != 200 {
                    return self.refuse(&body, reply);
                }
                record.output =
                    output_tokens(&reply.text()).context("the server's reply has no usage")?;
                (relay(reply), None)
            }
        };
        eprintln!("{record}");
        self.records.push(record);
        self.answered.push(Answered { prompt, rendered, by_reader });
        Ok(response)
    }

    fn measure(&self, prompt: &Prompt, rendered: &Rendered) -> Record {
        let repeated =
            self.answered.iter().map(|it| shared_tokens(prompt, &it.prompt)).max().unwrap_or(0);
        // A request for a summary may come without tools. The cut is the request after it.
        let last_step = self.answered.iter().rfind(|it| !it.rendered.tools.is_empty());
        Record {
            number: self.records.len() as u32 + 1,
            turn: self.turn,
            tokens: prompt.tokens(),
            prefill: prompt.tokens() - repeated,
            output: 0,
            is_cut: !rendered.tools.is_empty()
                && last_step.is_some_and(|it| !rendered.extends(&it.rendered)),
        }
    }

    fn announce(&self, record: &Record, rendered: &Rendered) -> Waiting {
        let known = self.answered.last().map(|it| &it.rendered).filter(|it| rendered.extends(it));
        if known.is_none() {
            eprintln!("Prompt {} waits for a new reader.", record.number);
        }
        Waiting {
            number: record.number,
            prompt: rendered.clone(),
            known_sections: known.map(|it| it.sections.len()),
            max_calls: self.max_calls,
        }
    }

    fn refuse(&mut self, body: &[u8], refusal: http::Answer) -> Result<Response<Body>> {
        self.refusals += 1;
        eprintln!("refused: {}", refusal.text().trim_end().lines().last().unwrap_or_default());
        fs::write(self.folder.join(format!("refused-{}.json", self.refusals)), body)?;
        Ok(relay(refusal))
    }
}

async fn handle(
    gateway: Arc<Mutex<Gateway>>,
    request: Request<Incoming>,
) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    // In a task of its own, a reader's answer is kept even if the agent hangs up meanwhile.
    let response = tokio::spawn(async move { gateway.lock().await.respond(head, body).await });
    Ok(response.await?.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        http::json(
            400,
            &json!({"error": {"type": "invalid_request_error", "message": format!("{error:#}")}}),
        )
    }))
}

fn relay(reply: http::Answer) -> Response<Body> {
    http::respond(reply.status, reply.header("content-type"), http::whole(reply.body.clone()))
}

/// Compares what the model reads and not the bytes, because Codex gives its opening messages new
/// ids when it compacts.
fn shared_tokens(prompt: &Prompt, earlier: &Prompt) -> u32 {
    if prompt.fixed_hash != earlier.fixed_hash {
        return 0;
    }
    let read = |message: &Message| (message.kind, message.said_hash, message.tokens);
    let pairs = prompt.messages.iter().zip(&earlier.messages);
    let alike = pairs.take_while(|(now, then)| read(now) == read(then));
    prompt.fixed_tokens + alike.map(|(message, _)| message.tokens).sum::<u32>()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::upstream::{Api, Counter};

    #[test]
    fn a_new_id_keeps_the_prefix_and_a_new_text_ends_it() {
        let counter = Counter::new(Tokenizer::default());
        let prompt = |id: &str, texts: &[&str]| {
            let input = texts.iter().map(|text| json!({"id": id, "role": "user", "content": text}));
            counter
                .read(
                    Api::Responses,
                    json!({"input": Value::from_iter(input)}).to_string().as_bytes(),
                )
                .unwrap()
        };
        let shared = shared_tokens(
            &prompt("b", &["one", "six", "three"]),
            &prompt("a", &["one", "two", "three"]),
        );
        assert_eq!(shared, prompt("a", &["one"]).tokens());
    }
}
