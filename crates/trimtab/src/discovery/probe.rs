//! Asks an upstream about a model, with the caller's credential.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Response};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use super::answers::{self, Answer, Kind};
use super::catalog;
use crate::upstream::{Failure, Head, Reply, Upstream};

/// For a whole round of questions.
const ASK_LIMIT: Duration = Duration::from_secs(2);
/// How long a request waits for Ollama to load its model, and how long the loading may go on.
const LOAD_WAIT: Duration = Duration::from_secs(10);
const LOAD_LIMIT: Duration = Duration::from_secs(300);
const MAX_ANSWER: usize = 16 << 20;

type Reader = fn(&Value, &str) -> Option<Answer>;

const OWN_ENDPOINTS: [(Kind, &str, Reader); 4] = [
    (Kind::LlamaCpp, "/props", answers::props),
    (Kind::Ollama, "/api/ps", answers::running),
    (Kind::LmStudio, "/api/v1/models", answers::instances),
    (Kind::Tgi, "/info", answers::info),
];

#[derive(Clone)]
pub(crate) struct Probe {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) credentials: HeaderMap,
}

impl Probe {
    /// `known` is what the server was last found to be. `None` means that it did not answer.
    pub(super) async fn ask(&self, model: &str, known: Kind) -> Option<Answer> {
        let deadline = Instant::now() + ASK_LIMIT;
        if let Some(answer) = self.ask_own_endpoints(model, |kind| kind == known, deadline).await {
            return Some(answer);
        }
        // A list that hangs must leave time for the other questions.
        let list = timeout(ASK_LIMIT * 3 / 4, self.fetch(Method::GET, "/v1/models", None)).await;
        let list = list.ok().and_then(Result::ok);
        let listed = list.as_ref().map(|list| answers::model_list(list, model));
        let Answer { kind, window, .. } = listed.unwrap_or_default();
        let is_hosted = catalog::provider_at(self.upstream.url().host()).is_some();
        let is_worth_asking = |own: Kind| match kind {
            Kind::Unknown | Kind::OpenAi => !is_hosted && own != known,
            _ => own == kind && window.is_none(),
        };
        self.ask_own_endpoints(model, is_worth_asking, deadline).await.or(listed)
    }

    async fn ask_own_endpoints(
        &self,
        model: &str,
        wanted: impl Fn(Kind) -> bool,
        deadline: Instant,
    ) -> Option<Answer> {
        let ask = |path: String, read: Reader| async move {
            let answer = timeout_at(deadline, self.fetch(Method::GET, &path, None)).await;
            read(&answer.ok()?.ok()?, model)
        };
        let endpoints = OWN_ENDPOINTS.into_iter().filter(|&(kind, ..)| wanted(kind));
        let mut asked: FuturesUnordered<_> =
            endpoints.map(|(_, path, read)| ask(path.into(), read)).collect();
        while let Some(answer) = asked.next().await {
            match answer {
                // In router mode, llama.cpp answers for one model at a time.
                Some(router @ Answer { kind: Kind::LlamaCpp, window: None, .. }) => {
                    let query = form_urlencoded::Serializer::new(String::new())
                        .append_pair("model", model)
                        .finish();
                    return ask(format!("/props?{query}"), answers::props).await.or(Some(router));
                }
                Some(answer) => return Some(answer),
                None => {}
            }
        }
        None
    }

    /// Has Ollama load a model, since it tells the window of loaded ones only.
    pub(super) async fn load(&self, model: &str) {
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
        let mut head = Head { method, target, headers: self.credentials.clone() };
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
