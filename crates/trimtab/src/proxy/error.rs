//! trimtab's own errors. Each says who failed and what to do, in the envelope of the client's API.

use std::num::NonZeroU32;

use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use trimtab_core::Format;

use crate::net::Failure;
use crate::upstream::Upstream;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "the upstream {name} ({url}) failed: {failure}. Check that it is running and that the URL is right."
    )]
    Upstream { name: String, url: String, failure: Failure },
    #[error(
        "even with all older messages cut, the prompt is about {estimate} tokens and the budget is \
         {budget} (window {window}, {reserve} reserved for output{}). Shorten the newest message, the \
         system prompt or the tools.",
        if *.is_capped { ", and capped" } else { "" }
    )]
    DoesNotFit { estimate: u32, budget: u32, window: u32, reserve: u32, is_capped: bool },
    #[error(
        "the pinned messages take about {pinned} tokens. With them the prompt is about {estimate}, and the \
         budget is {budget}. Pin less with x-trimtab-keep or keep_text."
    )]
    PinsDoNotFit { pinned: u32, estimate: u32, budget: u32 },
    #[error(
        "the conversation exceeds the context window, and its request of {size} bytes nears the \
         max_body_size of {limit}. Compact it, or start a new one."
    )]
    Outgrown { size: usize, limit: usize, is_stream: bool },
    #[error(
        "prompts are capped at {cap} tokens, and this request cannot be held to that ({reason}). {}",
        remedy(.reason)
    )]
    Uncappable { cap: NonZeroU32, reason: &'static str },
    #[error("the request body is larger than {0} bytes. Send less, or raise max_body_size.")]
    TooLarge(usize),
    #[error("the client did not finish sending the request body.")]
    Incomplete,
    #[error("the client stopped sending the request body.")]
    Stalled,
    #[error("the limit {0} has been reached. Try again shortly, or raise it.")]
    Overloaded(&'static str),
    #[error(
        "this request has already passed through this trimtab. Set --upstream to the model server, not to trimtab."
    )]
    Loop,
    #[error("the client's request is not valid: {0}.")]
    Invalid(String),
    #[error(
        "the client's key is missing or wrong. Send a key from trimtab's client_keys or [clients] as the API key."
    )]
    WrongClientKey,
    #[error(
        "the admin token is missing or wrong. Send it as a bearer token, or add ?token=… to the URL."
    )]
    WrongAdminToken,
    #[error(
        "the request carries a {login} and no API key, and {url} did not issue that login. Send a key \
         for that server, or set forward_login if it is a gateway that you trust."
    )]
    LoginWithheld { login: &'static str, url: String },
    #[error("the request's {0} header is not trusted. To allow it, add it to {1}.")]
    Forbidden(&'static str, &'static str),
    #[error("{0}. To open that endpoint to named clients, add it to allowed_endpoints.")]
    Closed(String),
    #[error("there is nothing at this path of the admin port. The API is on the other port.")]
    NotFound,
    #[error(
        "what is sent over a WebSocket cannot be fitted. Send it over HTTP, or, if there is no strict cap and the client may reach every endpoint, set websockets to tunnel."
    )]
    UseHttp,
}

/// What to do about a request that cannot be held to a cap for this `reason`.
fn remedy(reason: &str) -> &'static str {
    match reason {
        "file" | "audio" | "video" => "Send the attachment's text in its place.",
        "uncounted_text" => "Move the text of its other fields into its messages.",
        _ => {
            "Send the whole history as JSON, by Chat Completions, Responses, Messages or /api/chat."
        }
    }
}

/// Describes an upstream's error without its own words, which may quote a prompt.
pub(super) fn answered(upstream: &Upstream, status: StatusCode) -> String {
    let remedy = match status.as_u16() {
        200..300 => ", with an error in place of a reply",
        401 | 403 => ". Check the API key",
        404 => ". Check the model's name and the URL",
        _ => "",
    };
    format!(
        "the upstream {} ({}) answered {status}{remedy}.",
        upstream.name(),
        upstream.url().as_str()
    )
}

pub(super) fn unfinished(upstream: &str, failure: &Failure) -> String {
    format!("the upstream {upstream} did not finish a reply: {failure}.")
}

impl Error {
    pub(crate) fn upstream(upstream: &Upstream, failure: Failure) -> Self {
        let (name, url) = (upstream.name().to_owned(), upstream.url().as_str().to_owned());
        match failure {
            Failure::UploadBroken => Self::Incomplete,
            Failure::UploadStalled => Self::Stalled,
            failure => Self::Upstream { name, url, failure },
        }
    }

    pub(crate) fn code(&self) -> &'static str {
        self.status_and_code().1
    }

    fn status_and_code(&self) -> (StatusCode, &'static str) {
        use StatusCode as S;
        match self {
            Self::Upstream {
                failure: failure @ (Failure::FirstByte(_) | Failure::Idle(_)),
                ..
            } => (S::GATEWAY_TIMEOUT, failure.code()),
            Self::Upstream { failure, .. } => (S::BAD_GATEWAY, failure.code()),
            Self::DoesNotFit { .. } | Self::Outgrown { .. } => {
                (S::BAD_REQUEST, "context_length_exceeded")
            }
            Self::PinsDoNotFit { .. } => (S::BAD_REQUEST, "pins_do_not_fit"),
            Self::Uncappable { .. } => (S::BAD_REQUEST, "cannot_be_capped"),
            Self::TooLarge(_) => (S::PAYLOAD_TOO_LARGE, "request_too_large"),
            Self::Incomplete => (S::BAD_REQUEST, "request_incomplete"),
            Self::Stalled => (S::REQUEST_TIMEOUT, "request_timeout"),
            Self::Overloaded(_) => (S::SERVICE_UNAVAILABLE, "overloaded"),
            Self::Loop => (S::LOOP_DETECTED, "proxy_loop"),
            Self::Invalid(_) => (S::BAD_REQUEST, "invalid_request"),
            Self::WrongClientKey | Self::WrongAdminToken => (S::UNAUTHORIZED, "invalid_api_key"),
            Self::Forbidden(..) | Self::Closed(_) | Self::LoginWithheld { .. } => {
                (S::FORBIDDEN, "forbidden")
            }
            Self::UseHttp => (S::UPGRADE_REQUIRED, "websocket_refused"),
            Self::NotFound => (S::NOT_FOUND, "not_found"),
        }
    }

    pub(crate) fn into_response<B: From<String>>(self, format: Format) -> Response<B> {
        let (status, code) = self.status_and_code();
        let message = format!("trimtab: {self}");
        if let (Self::Outgrown { is_stream: true, .. }, Some(events)) =
            (&self, format.overflow_stream(&message))
        {
            let mut response = Response::new(events.into());
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
            return response;
        }
        let body = format.error_body(status.as_u16(), code, &message);
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        match self {
            Self::Overloaded(_) => headers.insert(RETRY_AFTER, 1.into()),
            Self::WrongClientKey | Self::WrongAdminToken => {
                headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => None,
        };
        response
    }
}
