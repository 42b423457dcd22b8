//! `POST /explain`: fits a request with all that the proxy knows now, and changes none of it.

use std::num::NonZeroU32;
use std::sync::Arc;

use hyper::Response;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use trimtab_core::Window;

use super::{Body, as_json, parameter, respond, whole};
use crate::app::App;
use crate::net::credentials;
use crate::offline::explain::{Explanation, Subject};
use crate::offline::saved;
use crate::proxy::intake::{self, Reservation};
use crate::proxy::{Error, guard, policy};
use crate::resolve::{Arrival, Route};

const MAX_BUDGETS: usize = 64;

pub(super) async fn handle(
    app: Arc<App>,
    request: Parts,
    body: Incoming,
) -> Result<Response<Body>, Error> {
    let limits = app.config().settings.limits;
    let mut reservation = Reservation::new(&app.metrics.buffered_bytes, &limits);
    let body = intake::collect(&request.headers, body, &limits, &mut reservation).await?;
    let emits = parameter(&request, "emit").is_some();
    let explanation = tokio::task::spawn_blocking(move || explain(&app, &request, &body)).await;
    let explanation = explanation.map_err(|error| Error::Invalid(error.to_string()))??;
    Ok(if emits {
        respond("application/json", whole(explanation.sent.concat()))
    } else {
        as_json(&explanation)
    })
}

fn explain(app: &App, parts: &Parts, body: &[u8]) -> Result<Explanation, Error> {
    let budgets = parameter(parts, "budgets").unwrap_or_default();
    let budgets: Result<Vec<NonZeroU32>, _> =
        budgets.split_terminator(',').take(MAX_BUDGETS).map(crate::settings::tokens).collect();
    let budgets = budgets.map_err(|_| {
        Error::Invalid("budgets must be whole numbers above 0, as in 100,80,60".into())
    })?;
    let documents =
        saved::documents(body, None).map_err(|error| Error::Invalid(error.to_string()))?;
    let Ok([document]) = <[_; 1]>::try_from(documents) else {
        return Err(Error::Invalid("it holds several requests; post one at a time".into()));
    };

    let (config, fitter) = (app.config(), app.fitter());
    let caller = fitter.caller(&credentials::all(&parts.headers));
    let request = fitter
        .read(document.format, caller, document.body)
        .map_err(|it| Error::Invalid(it.to_string()))?;
    let mut route = Route::of(&config.settings, &request, request.model(), "", Arrival::default());
    policy::amend(
        &mut route,
        guard::client(&config.settings.access, &parts.headers),
        &parts.headers,
    )?;
    let question = route.question().unwrap_or_default();
    let (known_to, found) =
        app.discovery.peek(&route.upstream.url, route.model, question, caller).unzip();
    let mut target = route.target(found);
    // If the asker lacks the credential that the proxy has been seeing, that caller's window is used.
    if let Some(other) = known_to.filter(|&other| other != caller && request.window().is_none()) {
        let budget = route.budget(&fitter, other, found);
        let window = target.profile.window.insert(Window::new(budget.window, budget.source));
        window.input_limit = budget.input_limit;
    }
    let (upstream, policy) = (&route.upstream.name, &route.policy);
    Ok(Subject { fitter: &fitter, request: &request, upstream, target, policy }.explain(&budgets))
}
