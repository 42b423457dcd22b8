//! A real model, at a server that speaks the agent's API.

use anyhow::{Context, Result};
use bytes::Bytes;
use hyper::Request;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::http::request::Parts;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use crate::http::{self, Body};

pub(super) struct ModelServer {
    client: Client<HttpsConnector<HttpConnector>, Body>,
    base_url: String,
    /// It is added here, so the agent never holds it.
    key: Option<String>,
}

impl ModelServer {
    pub(super) fn new(base_url: &str, key_variable: Option<&str>) -> Result<Self> {
        let connector = HttpsConnectorBuilder::new()
            .with_provider_and_native_roots(rustls::crypto::aws_lc_rs::default_provider())?
            .https_or_http()
            .enable_http1()
            .build();
        let key = key_variable
            .map(|name| std::env::var(name).with_context(|| format!("cannot read ${name}")));
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            base_url: base_url.trim_end_matches('/').into(),
            key: key.transpose()?,
        })
    }

    pub(super) async fn ask(&self, head: &Parts, body: Bytes) -> Result<http::Answer> {
        let mut request = Request::post(format!(
            "{}{}",
            self.base_url,
            head.uri.path().trim_start_matches("/v1")
        ));
        for (name, value) in &head.headers {
            if name == CONTENT_TYPE
                || name.as_str().starts_with("anthropic-")
                || name.as_str().contains("openai-")
            {
                request = request.header(name, value);
            }
        }
        if let Some(key) = &self.key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        let response = self.client.request(request.body(http::whole(body))?).await;
        http::Answer::of(response.with_context(|| format!("cannot reach {}", self.base_url))?).await
    }
}

/// The output tokens that a reply reports, whole or as a stream. A reply that failed reports none.
pub(super) fn output_tokens(reply: &str) -> Option<u32> {
    let events = reply.lines().filter_map(|line| line.strip_prefix("data:")).chain([reply]);
    let count = |event: Value| {
        let paths =
            ["/usage/completion_tokens", "/usage/output_tokens", "/response/usage/output_tokens"];
        paths.iter().find_map(|path| event.pointer(path)?.as_u64()?.try_into().ok())
    };
    events.filter_map(|event| count(event.parse().ok()?)).max()
}
