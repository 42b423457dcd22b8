//! Requests that are relayed as they are.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Once};

use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderValue, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;
use trimtab_core::Format;

use super::call::Call;
use super::error::{self, Error};
use super::headers;
use super::intake::Reservation;
use super::relay::Relay;
use super::tap::{Owner, Tap};
use super::unfitted::{BYTES_PER_TOKEN, Unfitted, may_hold_prompt};
use crate::net::{Failure, Vendor};
use crate::telemetry::{Held, Names, Outcome};
use crate::upstream::{Payload, Reply, Upstream};

const MIN_WINDOW: u32 = 256;
const MAX_SHOWN_PATH: usize = 80;

impl Call<'_> {
    pub(super) fn admit_websocket(&self) -> Result<(), Error> {
        static WARNING: Once = Once::new();
        if self.lowest_strict_cap().is_some() {
            return Err(Error::UseHttp);
        } else if Format::of_path(self.request.uri.path()).is_none() {
            return Ok(());
        }
        let falls_back = headers::falls_back_to_http(&self.request.headers);
        if self.config.settings.refuses_websockets.unwrap_or(falls_back) {
            return Err(Error::UseHttp);
        }
        self.app.metrics.unread("websocket");
        WARNING.call_once(|| {
            tracing::warn!(
                "a client sends its conversations over a WebSocket, where they are not fitted or \
                 capped; set websockets to refuse if it can fall back to HTTP"
            );
        });
        Ok(())
    }

    /// Warns of a body that looks larger than the window. Only its size is known, since it is not
    /// read.
    fn warn_if_oversized(&self, upstream: &Upstream) {
        let (path, headers) = (self.request.uri.path(), &self.request.headers);
        let size = headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<u32>().ok());
        let tokens = size.unwrap_or(0) / BYTES_PER_TOKEN;
        if tokens < MIN_WINDOW || !may_hold_prompt(self.request) {
            return;
        }
        let known = self
            .app
            .journal
            .windows()
            .into_iter()
            .filter(|it| it.names.upstream == upstream.name());
        let configured = self.config.settings.models.general().window.map(|it| it.tokens);
        if configured.or(known.map(|it| it.window).max()).is_some_and(|window| tokens > window) {
            let path = &path[..path.floor_char_boundary(MAX_SHOWN_PATH)];
            self.app.journal.warn(&Arc::new(Names::new(upstream.name(), "")), format!(
                "a request to {path} looks larger than the window, and was not fitted; have the client send its whole \
                 history by Chat Completions, Responses, Messages or /api/chat"
            ));
        }
    }

    /// Watches a reply for its usage, if it may have one.
    fn tap(&self, upstream: &Upstream, response: &mut Response<Reply>) -> Option<Tap> {
        if self.request.method != Method::POST || !response.status().is_success() {
            return None;
        }
        let (path, metrics) = (self.request.uri.path(), &self.app.metrics);
        let format = Format::of_path(path).unwrap_or(
            match Vendor::of_request(path, &self.request.headers) {
                // These report their usage in the fields of the Responses API.
                Vendor::OpenAi
                    if ["/images", "/audio", "/responses"].iter().any(|it| path.contains(it)) =>
                {
                    Format::Responses
                }
                Vendor::OpenAi => Format::Chat,
                Vendor::Anthropic => Format::Messages,
                Vendor::Ollama => Format::Ollama,
            },
        );
        let (app, tags) = (Arc::clone(self.app), self.tags.clone());
        let (owner, headers) = (
            Owner::Passed { app, format, upstream: upstream.name().to_owned(), tags },
            response.headers_mut(),
        );
        if headers::has_type(headers, "application/json") {
            Some(Tap::whole(
                owner,
                headers,
                Reservation::new(&metrics.buffered_bytes, &self.config.settings.limits),
            ))
        } else {
            let is_stream = ["text/event-stream", "application/x-ndjson"]
                .iter()
                .any(|it| headers::has_type(headers, it));
            is_stream.then(|| Tap::stream(owner, headers, false, Held::new(&metrics.open_streams)))
        }
    }

    pub(super) async fn pass(
        self,
        upstream: &Upstream,
        payload: Payload,
        why: Unfitted,
    ) -> Result<Response<Relay>, Error> {
        let tally = self.app.metrics.tally(upstream.name(), None, self.tags.client.as_deref());
        let outcome = if why == Unfitted::Endpoint {
            Outcome::Passed
        } else {
            self.app.metrics.unread(why.label());
            Outcome::Unread
        };
        self.app.journal.unfitted(why.label());
        self.warn_if_oversized(upstream);
        // An offer of HTTP/2 in the clear is meant for this hop, and may be ignored.
        let offer = self.request.headers.get(UPGRADE).filter(|offer| *offer != "h2c").cloned();
        let offer = offer.zip(self.request.extensions.remove::<OnUpgrade>());
        let mut head = self.head_for(upstream)?;
        if let Some((protocol, _)) = &offer {
            head.headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
            head.headers.insert(UPGRADE, protocol.clone());
        }
        let sent = upstream.send(&head, payload).await;
        tally.count(if sent.is_ok() { outcome } else { Outcome::Failed });
        let mut response = sent.map_err(|failure| Error::upstream(upstream, failure))?;

        if matches!(response.status().as_u16(), 401 | 403 | 429 | 500..) {
            self.app
                .journal
                .failed_unfitted(self.tags, error::answered(upstream, response.status()));
        }
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let Some((_, client)) = offer.filter(|_| switches) else {
            headers::remove_hop_by_hop(response.headers_mut());
            let tap = self.tap(upstream, &mut response);
            return Ok(response.map(|reply| Relay::new(reply, tap, self.in_flight)));
        };
        let mut server = pin!(hyper::upgrade::on(&mut response));
        let server = poll_fn(|cx| {
            response.body_mut().drive(cx);
            server.as_mut().poll(cx)
        });
        let server =
            server.await.map_err(|it| Error::upstream(upstream, Failure::Broken(it.into())))?;
        let held = (self.in_flight, self.lease.clone());
        tokio::spawn(async move {
            if let Ok(client) = client.await {
                // Either side ending, however it does, ends the tunnel.
                let _ =
                    copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
            }
            drop(held);
        });
        Ok(response.map(|_| Relay::Whole(None)))
    }
}
