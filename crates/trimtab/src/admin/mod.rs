//! The admin port: probes, metrics, events, the status page and explanations.

mod explain;
mod feed;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde::Serialize;
use serde_json::json;
use subtle::ConstantTimeEq;
use trimtab_core::Format;

use crate::app::App;
use crate::net::credentials;
use crate::proxy::{Error, guard};
use crate::settings::Access;
use crate::telemetry::{Detail, Listing, Notice, Report};

type Body = UnsyncBoxBody<Bytes, Infallible>;

const MAX_EVENTS_AT_ONCE: usize = 1_024;
const USUAL_ROWS: usize = 20;
const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

const ASSETS: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/status.css", "text/css; charset=utf-8", include_str!("page/status.css")),
    ("/status.js", SCRIPT, include_str!("page/status.js")),
    ("/conversation.js", SCRIPT, include_str!("page/conversation.js")),
    ("/list.js", SCRIPT, include_str!("page/list.js")),
    ("/words.js", SCRIPT, include_str!("page/words.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
];

pub(crate) async fn handle(app: Arc<App>, request: Request<Incoming>) -> Response<Body> {
    let (request, body) = request.into_parts();
    let mut response = route(app, request, body)
        .await
        .unwrap_or_else(|error| error.into_response::<String>(Format::Chat).map(whole));
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, PAGE_POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn route(app: Arc<App>, request: Parts, body: Incoming) -> Result<Response<Body>, Error> {
    let config = app.config();
    let (path, access) = (request.uri.path(), &config.settings.access);
    // Probes tell nothing, and orchestrators send them under any name and without a token.
    match path {
        "/readyz" if app.is_draining.load(Ordering::Relaxed) => {
            let mut response = respond(TEXT, whole("draining\n"));
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            return Ok(response);
        }
        "/healthz" | "/readyz" => return Ok(respond(TEXT, whole("ok\n"))),
        _ => guard::check_host(access, &request)?,
    }
    // The page is the same for everyone, and asks for the token by itself.
    let is_admitted = check_token(access, &request);
    if let Some(&(_, media_type, text)) = ASSETS.iter().find(|(asset, ..)| *asset == path) {
        let mut response = respond(media_type, whole(text));
        if path == "/" && is_admitted.is_err() {
            *response.status_mut() = StatusCode::UNAUTHORIZED;
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        return Ok(response);
    }
    is_admitted?;
    match path {
        "/metrics" => {
            Ok(respond("text/plain; version=0.0.4; charset=utf-8", whole(app.metrics.render())))
        }
        "/models" => Ok(models(&app)),
        "/newest" => Ok(as_json(&app.journal.newest(parameter(&request, "session").as_deref()))),
        "/status" => Ok(status(&app, &request)),
        "/events" => Ok(respond("text/event-stream", feed::follow(&app, &request.headers))),
        "/explain" if request.method == Method::POST => explain::handle(app, request, body).await,
        "/explain" => Err(Error::Invalid("/explain takes a POST with a request body".into())),
        _ => Err(Error::NotFound),
    }
}

fn check_token(access: &Access, request: &Parts) -> Result<(), Error> {
    let Some(token) = &access.admin_token else { return Ok(()) };
    // In a query a `+` stands for a space, which is seldom what someone who pastes a token means.
    let is_token = |it: &str| it.as_bytes().ct_eq(token.as_bytes()).into();
    let is_in_query = parameter(request, "token")
        .is_some_and(|it| is_token(&it) || is_token(&it.replace(' ', "+")));
    let is_presented =
        is_in_query || credentials::presented([&**token].into_iter(), &request.headers).is_some();
    if is_presented { Ok(()) } else { Err(Error::WrongAdminToken) }
}

fn models(app: &App) -> Response<Body> {
    let mut models: Vec<_> =
        app.metrics.all_series().iter().filter_map(|series| series.summary()).collect();
    models.sort_by(|a, b| {
        (&a.names.upstream, &a.names.model).cmp(&(&b.names.upstream, &b.names.model))
    });
    as_json(
        &json!({"version": env!("CARGO_PKG_VERSION"), "base_url": app.base_url, "models": models}),
    )
}

#[derive(Serialize)]
struct Status<'a> {
    version: &'a str,
    base_url: &'a str,
    upstreams: Vec<(&'a str, &'a str)>,
    report: Report,
    events: Vec<(u64, Notice)>,
    conversation: Option<Detail>,
}

/// All that the page shows. It changes with the page, so programs should use the other routes.
fn status(app: &App, request: &Parts) -> Response<Body> {
    let text = |name| parameter(request, name).unwrap_or_default().trim().to_lowercase();
    let number = |name| text(name).parse::<u64>().ok();
    let most = ["rows", "one_shots"].map(|name| text(name).parse().unwrap_or(USUAL_ROWS));
    let listing =
        Listing { search: text("search"), between_ms: number("from").zip(number("to")), most };
    let chosen = u64::from_str_radix(&text("conversation"), 16).ok();
    let (recent, mut last_id) = (app.events.subscribe(), number("after").unwrap_or(0));
    let next = || recent.borrow().after(last_id).inspect(|(id, _)| last_id = *id);
    let events: Vec<_> = std::iter::from_fn(next).take(MAX_EVENTS_AT_ONCE).collect();
    let config = app.config();
    let upstreams: Vec<_> =
        config.upstreams.iter().map(|it| (it.name(), it.url().as_str())).collect();
    as_json(&Status {
        version: env!("CARGO_PKG_VERSION"),
        base_url: &app.base_url,
        upstreams,
        report: app.journal.report(&listing, &config.settings.models),
        events,
        conversation: chosen.and_then(|id| app.journal.conversation(id, &listing)),
    })
}

fn parameter(request: &Parts, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn as_json(value: &impl Serialize) -> Response<Body> {
    respond("application/json", whole(serde_json::to_vec(value).unwrap_or_default()))
}

fn respond(media_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed_unsync()
}
