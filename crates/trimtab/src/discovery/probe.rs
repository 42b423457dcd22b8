//! Asks an upstream about a model, with the caller's credential.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Response};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::answers::{self, Kind, ServerInfo};
use super::catalog;
use crate::net::Failure;
use crate::upstream::{Head, Reply, Upstream};

/// The time limit for a whole round of questions.
const ASK_LIMIT: Duration = Duration::from_secs(2);
/// How long a request waits for a server to load its model, and how long the loading may go on.
const LOAD_WAIT: Duration = Duration::from_secs(120);
const LOAD_LIMIT: Duration = Duration::from_secs(300);
const GREETING: &[u8] = b"Ollama is running";
const MAX_ANSWER: usize = 16 << 20;

type ParseInfo = fn(&Value, &str) -> Option<ServerInfo>;

const OWN_ENDPOINTS: [(Kind, &str, ParseInfo); 4] = [
    (Kind::LlamaCpp, "/props", answers::props),
    (Kind::Ollama, "/api/ps", answers::running),
    (Kind::LmStudio, "/api/v1/models", answers::instances),
    (Kind::Tgi, "/info", answers::info),
];

#[derive(Clone)]
pub(crate) struct Probe {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) credentials: HeaderMap,
    /// Clients ask this upstream for windows of their own, so a loaded model's may be anyone's.
    pub(crate) is_contested: bool,
}

impl Probe {
    /// `known` is what the server was last found to be. With `may_load`, the server is made to load
    /// the model if it tells the window of loaded ones only. Also says whether a question failed.
    pub(super) async fn ask(&self, model: &str, known: Kind, may_load: bool) -> (ServerInfo, bool) {
        let (mut answer, has_failed) = self.survey(model, known).await;
        answer.window.take_if(|_| self.is_contested && answer.kind == Kind::Ollama);
        if answer.kind == Kind::Ollama
            && answer.window.is_none()
            && let (cloud @ ServerInfo { kind: Kind::OllamaCloud, .. }, _) =
                self.ask_trained(model).await
        {
            return (cloud, false);
        }
        let retried = match answer {
            ServerInfo { kind: Kind::Ollama | Kind::OllamaLike, window: None, .. } if may_load => {
                self.load(model).await;
                let running = self.get("/api/ps", ASK_LIMIT).await;
                running.map(|json| answers::running(&json, model).filter(|it| it.window.is_some()))
            }
            // In router mode, llama.cpp answers for one model at a time, and loads it to do so.
            ServerInfo { kind: Kind::LlamaCpp, window: None, .. } => {
                let name: String = form_urlencoded::byte_serialize(model.as_bytes()).collect();
                let (option, limit) =
                    if may_load { ("", LOAD_WAIT) } else { ("&autoload=false", ASK_LIMIT) };
                self.get(&format!("/props?model={name}{option}"), limit)
                    .await
                    .map(|json| answers::props(&json, model))
            }
            _ => return (answer, has_failed),
        };
        (retried.flatten().unwrap_or(answer), retried.is_none())
    }

    /// The most that Ollama would run a model with, and whether the question failed.
    pub(super) async fn ask_trained(&self, model: &str) -> (ServerInfo, bool) {
        let showing =
            self.fetch(Method::POST, "/api/show", Some(json!({ "model": model }).to_string()));
        let shown = timeout(ASK_LIMIT, showing).await.ok().and_then(Result::ok);
        (shown.as_ref().and_then(answers::trained).unwrap_or_default(), shown.is_none())
    }

    async fn survey(&self, model: &str, known: Kind) -> (ServerInfo, bool) {
        let deadline = Instant::now() + ASK_LIMIT;
        if let (Some(answer), _) =
            self.ask_own_endpoints(model, |kind| kind == known, deadline).await
        {
            return (ServerInfo { kind: known, ..answer }, false);
        }
        // A list that hangs must leave time for the other questions.
        let page = if self.upstream.url().is_anthropics() { "?limit=1000" } else { "" };
        let list = self.get(&format!("/v1/models{page}"), ASK_LIMIT * 3 / 4).await;
        let listed = list.as_ref().map(|list| answers::model_list(list, model)).unwrap_or_default();
        let is_hosted = catalog::provider_at(self.upstream.url().host()).is_some();
        let is_worth_asking = |own: Kind| match listed.kind {
            Kind::Unknown | Kind::OpenAi | Kind::OwnModels => !is_hosted,
            kind => own == kind && listed.window.is_none(),
        };
        match self.ask_own_endpoints(model, is_worth_asking, deadline).await {
            (Some(ServerInfo { window: None, .. }), _) if listed.window.is_some() => {
                (listed, false)
            }
            (Some(answer @ ServerInfo { kind: Kind::OllamaLike, .. }), _)
                if list.as_ref().is_some_and(answers::is_ollamas)
                    || self.greets_as_ollama().await =>
            {
                (ServerInfo { kind: Kind::Ollama, ..answer }, false)
            }
            (Some(answer), _) => (answer, false),
            (None, has_failed) => (listed, has_failed || list.is_none()),
        }
    }

    async fn ask_own_endpoints(
        &self,
        model: &str,
        wanted: impl Fn(Kind) -> bool,
        deadline: Instant,
    ) -> (Option<ServerInfo>, bool) {
        let limit = deadline.saturating_duration_since(Instant::now());
        let ask = |path, read: ParseInfo| async move {
            self.get(path, limit).await.map(|json| read(&json, model))
        };
        let endpoints = OWN_ENDPOINTS.into_iter().filter(|&(kind, ..)| wanted(kind));
        let mut asked: FuturesUnordered<_> =
            endpoints.map(|(_, path, read)| ask(path, read)).collect();
        let mut has_failed = false;
        while let Some(answer) = asked.next().await {
            match answer {
                Some(Some(answer)) => return (Some(answer), false),
                Some(None) => {}
                None => has_failed = true,
            }
        }
        (None, has_failed)
    }

    /// `None` if the server failed to answer, which is not the same as having no such path.
    async fn get(&self, path: &str, limit: Duration) -> Option<Value> {
        timeout(limit, self.fetch(Method::GET, path, None)).await.ok()?.ok()
    }

    async fn greets_as_ollama(&self) -> bool {
        let greeting = async {
            let mut response = self.send(Method::GET, "/", None).await.ok()?;
            response.body_mut().read_ahead(|bytes| bytes.len() > GREETING.len()).await;
            Some(response.body().ahead() == GREETING)
        };
        timeout(ASK_LIMIT, greeting).await == Ok(Some(true))
    }

    async fn load(&self, model: &str) {
        let (probe, body) = (self.clone(), json!({ "model": model }).to_string());
        // Leaving would cancel the loading, so it goes on in a task of its own.
        let loading = tokio::spawn(async move {
            timeout(LOAD_LIMIT, probe.fetch(Method::POST, "/api/generate", Some(body)))
                .await
                .is_ok()
        });
        // Whatever came of it, the next question shows.
        let _ = timeout(LOAD_WAIT, loading).await;
    }

    /// The JSON that a path answers with; null for any other answer.
    async fn fetch(
        &self,
        method: Method,
        path: &str,
        body: Option<String>,
    ) -> Result<Value, Failure> {
        let mut response = self.send(method, path, body).await?;
        if response.status().is_server_error() || response.status() == 429 {
            return Err(Failure::Broken(response.status().to_string().into()));
        }
        let json = read_json(&mut response).await;
        response.body_mut().take_failure().map_or(Ok(()), Err)?;
        Ok(if response.status().is_success() { json } else { Value::Null })
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<String>,
    ) -> Result<Response<Reply>, Failure> {
        let target = path.parse().ok().and_then(|path| self.upstream.url().resolve(&path));
        let target = target
            .ok_or_else(|| Failure::Broken("the model's name does not fit in a URL".into()))?;
        let mut head = Head { method, target, headers: self.credentials.clone(), may_repeat: true };
        if body.is_some() {
            head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        self.upstream.send(&head, Vec::from_iter(body.map(Bytes::from)).into()).await
    }
}

pub(crate) async fn read_json(response: &mut Response<Reply>) -> Value {
    response.body_mut().read_ahead(|bytes| bytes.len() > MAX_ANSWER).await;
    serde_json::from_slice(response.body().ahead()).unwrap_or_default()
}
