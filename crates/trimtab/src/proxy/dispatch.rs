//! Decides whether an admitted request is read and fitted, or passed through as it is.

use std::time::Instant;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::{Response, header};
use trimtab_core::{Format, Unreadable};

use super::call::Call;
use super::coding::Coding;
use super::error::Error;
use super::fit::ReadRequest;
use super::headers;
use super::intake::{self, Reservation};
use super::relay::Relay;
use super::unfitted::Unfitted;
use crate::net::credentials;
use crate::telemetry::log_tagged;
use crate::upstream::Payload;

/// Other endpoints' bodies up to this size are held, so that a stale connection cannot lose them.
const MAX_HELD_PASSING: u64 = 64 << 10;

impl Call<'_> {
    pub(super) async fn dispatch(
        self,
        format: Option<Format>,
        body: Incoming,
    ) -> Result<Response<Relay>, Error> {
        let (app, config) = (self.app, self.config);
        let limits = &config.settings.limits;
        let upgrade = self.request.headers.get(header::UPGRADE);
        let is_websocket =
            upgrade.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let is_confined = match self.check_endpoint(is_websocket) {
            Ok(is_confined) => is_confined,
            Err(error) => {
                intake::discard(&self.request.headers, body);
                return Err(error);
            }
        };
        if is_websocket {
            self.admit_websocket()?;
        }
        let needs_reading = format.is_some() || is_confined || self.is_held_to_cap();
        if !needs_reading && !self.is_worth_holding(&body) {
            let upstream = self.route(Bytes::new()).await;
            return self.pass(upstream, Payload::stream(body), Unfitted::Endpoint).await;
        }
        let mut reservation = Reservation::new(&app.metrics.buffered_bytes, limits);
        let received =
            intake::collect(&self.request.headers, body, limits, &mut reservation).await?;
        if !needs_reading && !config.routes_by_model() {
            return self.pass_held(received, None, Unfitted::Endpoint).await;
        }
        let started = Instant::now();
        let coding = Coding::of(&self.request.headers);
        let decoded = intake::decode(app, coding, &received, limits, &mut reservation).await?;
        if is_confined {
            self.check_references(decoded.clone()).await?;
        }
        let Some(format) = format else {
            return self.pass_held(received, decoded, Unfitted::Endpoint).await;
        };
        let Some(decoded) = decoded else {
            // An upstream may ignore a coding that it does not know, and bill the whole body.
            let has_cap =
                config.settings.models.has_cap() || self.client.is_some_and(|it| it.cap.is_some());
            if config.settings.access.holds_key && has_cap {
                return Err(Error::Invalid("its content-encoding cannot be decoded".into()));
            }
            return self.pass_held(received, None, Unfitted::Encoding).await;
        };
        match self.read(format, decoded.clone()).await {
            Some(Ok(request)) => {
                reservation.grow_unless_alone(request.heap_size())?;
                let reading_time = started.elapsed();
                self.fit(ReadRequest { request, received, decoded, reading_time, reservation })
                    .await
            }
            None => self.pass_held(received, Some(decoded), Unfitted::Panic).await,
            Some(Err(reason)) => {
                log_tagged!(debug, self.tags, {}, "a request cannot be read: {reason}");
                self.pass_held(received, Some(decoded), Unfitted::Unreadable(reason)).await
            }
        }
    }

    /// With several upstreams, a body that may name a model is also held to see which.
    fn is_worth_holding(&self, body: &Incoming) -> bool {
        let (limit, size) = (self.config.settings.limits.body_size as u64, body.size_hint());
        let is = |wanted| {
            self.config.routes_by_model() && headers::has_type(&self.request.headers, wanted)
        };
        if is("application/json") {
            return size.lower() <= limit;
        }
        let limit = if is("multipart/form-data") { limit } else { limit.min(MAX_HELD_PASSING) };
        body.is_end_stream() || size.exact().is_some_and(|size| size <= limit)
    }

    /// `None` if reading panicked.
    async fn read(
        &self,
        format: Format,
        body: Bytes,
    ) -> Option<Result<trimtab_core::Request, Unreadable>> {
        let fitter = self.app.fitter();
        let caller = fitter.caller(&credentials::all(&self.request.headers));
        self.app.offload.run_for(body.len(), move || fitter.read(format, caller, body)).await
    }

    async fn pass_held(
        self,
        received: Bytes,
        decoded: Option<Bytes>,
        why: Unfitted,
    ) -> Result<Response<Relay>, Error> {
        let upstream = self.route(decoded.clone().unwrap_or_default()).await;
        self.check_against_cap(upstream, decoded, why).await?;
        self.pass(upstream, vec![received].into(), why).await
    }
}
