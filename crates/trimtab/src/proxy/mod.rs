//! The request path: admit a request, then fit it or pass it through.

mod answer;
mod cap;
mod coding;
mod confine;
mod error;
mod fit;
pub(crate) mod guard;
pub(crate) mod headers;
mod in_flight;
pub(crate) mod intake;
mod named;
mod pass;
mod relay;
mod tap;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Version};
use trimtab_core::{Format, Unreadable};

pub(crate) use error::Error;
pub(crate) use relay::Relay;

use self::coding::Coding;
use self::fit::Read;
use self::guard::Admission;
use self::intake::Reservation;
use self::pass::Unfitted;
use crate::app::{App, Config};
use crate::net::{Login, Vendor, credentials};
use crate::resolve::{Arrival, Route};
use crate::server::Lease;
use crate::settings::Client;
use crate::telemetry::{Held, Names, Tags, log_tagged};
use crate::upstream::{Head, Payload, Upstream};

/// Other endpoints' bodies up to this size are held, so that a stale connection cannot lose them.
const MAX_HELD_PASSING: u64 = 64 << 10;

/// A request that has been admitted.
struct Call<'a> {
    app: &'a Arc<App>,
    config: &'a Config,
    request: &'a mut Parts,
    arrival: Arrival,
    client: Option<&'a Client>,
    tags: &'a Tags,
    lease: &'a Lease,
    in_flight: Held,
}

/// `upstream` is set for a port that stands for that one upstream.
pub(crate) async fn handle(
    app: Arc<App>,
    upstream: Option<usize>,
    request: Request<Incoming>,
    lease: Lease,
) -> Response<Relay> {
    let config = app.config();
    let (mut request, body) = request.into_parts();
    let format = Format::of_path(request.uri.path()).filter(|_| request.method == Method::POST);
    let access = &config.settings.access;
    // The upstream never sees a preflight that client keys apply to, so its answers lack these.
    let has_client_keys = !access.clients.is_empty();
    let origin = has_client_keys.then(|| request.headers.get(header::ORIGIN).cloned()).flatten();
    let admission = if lease.is_over_limit() {
        Err(Error::Overloaded("max_connections"))
    } else {
        guard::admit(access, &request)
    };
    let client = if let Ok(Admission::Full(client)) = admission { client } else { None };
    let tags = Tags::new(client.and_then(|it| it.name.clone()), &request.headers);
    let outcome = match admission {
        Ok(Admission::Full(_)) => {
            let in_flight = Held::new(&app.metrics.requests_in_flight);
            let arrival = Arrival { upstream, login: Login::of_request(&request.headers) };
            Call {
                app: &app,
                config: &config,
                request: &mut request,
                arrival,
                client,
                tags: &tags,
                lease: &lease,
                in_flight,
            }
            .dispatch(format, body)
            .await
        }
        Ok(Admission::Preflight) => Ok(preflight(&request)),
        Err(error) => {
            intake::discard(&request.headers, body);
            Err(error)
        }
    };
    let envelope = || match Vendor::of_request(request.uri.path(), &HeaderMap::new()) {
        Vendor::Anthropic => Format::Messages,
        Vendor::Ollama if request.uri.path() != "/" => Format::Ollama,
        _ => Format::Chat,
    };
    let mut response = outcome.unwrap_or_else(|error| refuse(&app, &tags, envelope(), error));
    if let Some(origin) = origin {
        response.headers_mut().entry(header::ACCESS_CONTROL_ALLOW_ORIGIN).or_insert(origin);
    }
    *response.version_mut() = Version::default();
    response
}

impl<'a> Call<'a> {
    async fn dispatch(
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
                self.fit(Read { request, received, decoded, reading_time, reservation }).await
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

    /// The upstream for a request that is not fitted, by the model in its body or its query.
    async fn route(&self, body: Bytes) -> &'a Upstream {
        let model = if self.config.routes_by_model() {
            named::model(self.request, body).await
        } else {
            None
        };
        let path = self.request.uri.path();
        let vendor = Vendor::of_request(path, &self.request.headers);
        let route = Route::new(&self.config.settings, vendor, model.as_deref(), path, self.arrival);
        &self.config.upstreams[route.index]
    }

    fn head_for(&self, upstream: &Upstream) -> Result<Head, Error> {
        let (uri, upstreams) = (&self.request.uri, &self.config.upstreams);
        let is_ports_own =
            self.arrival.upstream.is_some_and(|it| std::ptr::eq(&*upstreams[it], upstream));
        // At an upstream's own port, the client has built the whole path itself.
        let target =
            if is_ports_own { uri.path_and_query().cloned() } else { upstream.url().resolve(uri) };
        let target = target.ok_or_else(|| {
            Error::Invalid("its path leads outside the upstream's base URL".into())
        })?;
        let foreign_host =
            guard::foreign_host(&self.config.settings.access, self.request, upstream.url())?;
        let mut headers = self.request.headers.clone();
        // A client key is for trimtab alone.
        let has_client_keys = !self.config.settings.access.clients.is_empty();
        headers::prepare_request(
            &mut headers,
            has_client_keys || upstream.settings.replaces_credentials,
        );
        headers.extend(foreign_host.map(|host| (header::HOST, host)));
        upstream
            .settings
            .default_vendor()
            .iter()
            .for_each(|vendor| vendor.remove_foreign_keys(&mut headers));
        self.filter_keys(&mut headers, upstream)?;
        let method = self.request.method.clone();
        Ok(Head { may_repeat: method.is_idempotent(), method, target, headers })
    }

    fn filter_keys(&self, headers: &mut HeaderMap, upstream: &Upstream) -> Result<(), Error> {
        let (api, url) = (Vendor::of_request(self.request.uri.path(), headers), upstream.url());
        let Some(login) = upstream.settings.key_filter.apply(headers, api, url).map(Login::name)
        else {
            return Ok(());
        };
        if !url.is_local()
            && !upstream.settings.holds_key
            && !headers.keys().any(credentials::is_credential)
        {
            return Err(Error::LoginWithheld { login, url: url.as_str().to_owned() });
        }
        let warning =
            format!("a {login} was withheld from this upstream; forward_login passes it on");
        self.app.journal.warn(&Arc::new(Names::new(upstream.name(), "")), warning);
        Ok(())
    }
}

fn refuse(app: &App, tags: &Tags, format: Format, error: Error) -> Response<Relay> {
    log_tagged!(warn, tags, {}, "{error}");
    app.metrics.error(error.code());
    app.journal.failed_unfitted(tags, error.to_string());
    error.into_response(format)
}

/// Any page may try; only one that has a client key gets further.
fn preflight(request: &Parts) -> Response<Relay> {
    let mut response = Response::new(Relay::Whole(None));
    *response.status_mut() = StatusCode::NO_CONTENT;
    for (asked, allowed) in [
        (header::ACCESS_CONTROL_REQUEST_METHOD, header::ACCESS_CONTROL_ALLOW_METHODS),
        (header::ACCESS_CONTROL_REQUEST_HEADERS, header::ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        response
            .headers_mut()
            .extend(request.headers.get(asked).map(|value| (allowed, value.clone())));
    }
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("origin"));
    response
}
