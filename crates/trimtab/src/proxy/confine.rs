//! Keeps named clients from each other's files and stored responses.
//!
//! With a key that trimtab holds, all clients are one account to the upstream. So they reach only
//! endpoints that are known to hold nothing between requests, and those that a setting opens.

use bytes::Bytes;
use hyper::Method;
use hyper::http::request::Parts;
use trimtab_core::{Format, stored_references};

use super::call::Call;
use super::error::Error;
use super::headers;
use crate::settings::{Endpoints, endpoint};

const POSTED: [&str; 28] = [
    "chat/completions",
    "completions",
    "fim/completions",
    "responses",
    "responses/compact",
    "responses/input_tokens",
    "messages",
    "messages/count_tokens",
    "embeddings",
    "moderations",
    "rerank",
    "audio/speech",
    "audio/transcriptions",
    "audio/translations",
    "images/generations",
    "images/edits",
    "images/variations",
    // Ollama's own.
    "chat",
    "generate",
    "embed",
    "show",
    // Those of llama.cpp and vLLM.
    "completion",
    "embedding",
    "infill",
    "reranking",
    "score",
    "tokenize",
    "detokenize",
];
/// What lies under `models` can be read too.
const READ: [&str; 7] = ["", "models", "tags", "ps", "version", "health", "props"];
/// With one of these, some servers take a `POST` for a `GET`, which lists what is stored.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
const MAX_SHOWN: usize = 80;

impl Call<'_> {
    /// The endpoints that are open to the client, if it is confined.
    fn confinement(&self) -> Option<&Endpoints> {
        let endpoints = self.client?.endpoints.as_ref()?;
        (self.config.settings.access.holds_key && !endpoints.opens_all()).then_some(endpoints)
    }

    /// Returns whether the body has yet to pass [`Self::check_references`].
    pub(super) fn check_endpoint(&self, is_websocket: bool) -> Result<bool, Error> {
        let Some(opened) = self.confinement() else { return Ok(false) };
        let (method, path) = (&self.request.method, self.request.uri.path());
        let name = endpoint(path);
        if is_websocket && Format::of_path(path).is_some() {
            // What a WebSocket's messages refer to could not be checked, and on this error a client
            // falls back to HTTP.
            return Err(Error::UseHttp);
        }
        let is_stateless = !is_websocket && is_stateless(self.request, name);
        if is_stateless || opened.opens(name) {
            return Ok(is_stateless && method == Method::POST);
        }
        let shown = &path[..path.floor_char_boundary(MAX_SHOWN)];
        Err(Error::Closed(format!("{method} {shown} may reach what other clients have stored")))
    }

    /// `body` is `None` if it could not be decoded.
    pub(super) async fn check_references(&self, body: Option<Bytes>) -> Result<(), Error> {
        let Some(opened) = self.confinement() else { return Ok(()) };
        let body =
            body.ok_or_else(|| Error::Invalid("its content-encoding cannot be decoded".into()))?;
        let takes_forms = ["audio/", "images/"]
            .iter()
            .any(|it| endpoint(self.request.uri.path()).starts_with(it));
        if takes_forms && is_form(self.request, &body) {
            return Ok(());
        }
        let found = self.app.offload.run_for(body.len(), move || stored_references(&body)).await;
        let found = found.ok_or_else(|| Error::Invalid("its body cannot be read".into()))?;
        let found = found.map_err(|reason| Error::Invalid(reason.to_string()))?;
        found.into_iter().find(|it| !opened.opens(it)).map_or(Ok(()), |name| {
            Err(Error::Closed(format!(
                "the request refers to stored {name}, which all clients share"
            )))
        })
    }
}

/// Some servers read JSON whatever its label, so a form must look like one too.
pub(super) fn is_form(request: &Parts, body: &[u8]) -> bool {
    headers::has_type(&request.headers, "multipart/") && body.trim_ascii_start().starts_with(b"--")
}

fn is_stateless(request: &Parts, endpoint: &str) -> bool {
    let is_listed = match request.method {
        Method::POST => POSTED.iter().any(|it| it.eq_ignore_ascii_case(endpoint)),
        Method::GET | Method::HEAD => READ.contains(&endpoint) || endpoint.starts_with("models/"),
        _ => false,
    };
    is_listed && !METHOD_OVERRIDES.iter().any(|&it| request.headers.contains_key(it))
}
