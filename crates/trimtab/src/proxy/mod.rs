//! The request path: admit a request, then fit it or pass it through.

mod agent_route;
mod answer;
mod call;
mod cap;
mod coding;
mod confine;
mod dispatch;
mod error;
mod fit;
pub(crate) mod guard;
mod headers;
mod in_flight;
pub(crate) mod intake;
mod named;
mod pass;
pub(crate) mod policy;
mod ranges;
mod relay;
mod tap;
mod unfitted;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Version};
use trimtab_core::Format;

pub(crate) use error::Error;
pub(crate) use relay::Relay;

use self::call::Call;
use self::guard::Admission;
use crate::app::App;
use crate::net::{Login, Vendor};
use crate::resolve::Arrival;
use crate::server::Lease;
use crate::telemetry::{Held, Tags, log_tagged};

/// `upstream` is set for a port that stands for that one upstream.
pub(crate) async fn handle(
    app: Arc<App>,
    upstream: Option<usize>,
    request: Request<Incoming>,
    lease: Lease,
) -> Response<Relay> {
    let (mut request, body) = request.into_parts();
    let general = app.config();
    let route = agent_route::take(&general, &mut request.uri);
    let (config, upstream) = match route {
        Ok(Some(route)) => (&route.own, route.upstream),
        _ => (&general, upstream),
    };
    let format = Format::of_path(request.uri.path()).filter(|_| request.method == Method::POST);
    let access = &config.settings.access;
    // The upstream never sees a preflight that client keys apply to, so its answers lack these.
    let has_client_keys = !access.clients.is_empty();
    let origin = has_client_keys.then(|| request.headers.get(header::ORIGIN).cloned()).flatten();
    let admission = if lease.is_over_limit() {
        Err(Error::Overloaded("max_connections"))
    } else {
        route.and_then(|_| guard::admit(access, &request))
    };
    let client = if let Ok(Admission::Full(client)) = admission { client } else { None };
    let tags = Tags::new(client.and_then(|it| it.name.clone()), &request.headers);
    let outcome = match admission {
        Ok(Admission::Full(_)) => {
            let in_flight = Held::new(&app.metrics.requests_in_flight);
            let arrival = Arrival { upstream, login: Login::of_request(&request.headers) };
            Call {
                app: &app,
                config,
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
    let mut response = outcome.unwrap_or_else(|error| match error {
        // Nothing has failed: this answer is how such a client learns to use HTTP.
        Error::UseHttp if headers::falls_back_to_http(&request.headers) => {
            app.metrics.error(error.code());
            error.into_response(envelope())
        }
        _ => refuse(&app, &tags, envelope(), error),
    });
    if let Some(origin) = origin {
        response.headers_mut().entry(header::ACCESS_CONTROL_ALLOW_ORIGIN).or_insert(origin);
    }
    *response.version_mut() = Version::default();
    response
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
