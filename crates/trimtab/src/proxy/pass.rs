//! Requests that are relayed as they are.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Once;

use hyper::header::{CONNECTION, HeaderValue, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;

use super::{Call, Error, Relay, headers};
use crate::net::Failure;
use crate::telemetry::Outcome;
use crate::upstream::{Payload, Upstream};

impl Call<'_> {
    /// A WebSocket to a path that is otherwise fitted.
    pub(super) fn admit_websocket(&self) -> Result<(), Error> {
        static WARNING: Once = Once::new();
        let is_codex = |name| {
            let value = self.request.headers.get(name).and_then(|it| it.to_str().ok());
            value.is_some_and(|value| value.to_lowercase().contains("codex"))
        };
        let falls_back = ["originator", "user-agent"].into_iter().any(is_codex);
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

    pub(super) async fn pass(
        mut self,
        upstream: &Upstream,
        payload: Payload,
        outcome: Outcome,
    ) -> Result<Response<Relay>, Error> {
        let mut tally = self.app.metrics.tally(upstream.name(), None);
        // An offer of HTTP/2 in the clear is meant for this hop, and may be ignored.
        let offer = self.request.headers.get(UPGRADE).filter(|offer| *offer != "h2c").cloned();
        let offer = offer.zip(self.request.extensions.remove::<OnUpgrade>());
        let mut head = self.take_head(upstream)?;
        if let Some((protocol, _)) = &offer {
            head.headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
            head.headers.insert(UPGRADE, protocol.clone());
        }
        let sent = upstream.send(&head, payload).await;
        tally.outcome = if sent.is_ok() { outcome } else { Outcome::Failed };
        let mut response = sent.map_err(|failure| Error::upstream(upstream, failure))?;

        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let Some((_, client)) = offer.filter(|_| switches) else {
            headers::remove_hop_by_hop(response.headers_mut());
            return Ok(response.map(|reply| Relay::new(reply, None, self.in_flight)));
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
