//! What `run` finds out about the server before the command starts: its models and their window.

use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use hyper::header::HeaderMap;
use trimtab_core::{Source, Window};

use super::launch::LocalModel;
use crate::app::Config;
use crate::commands::room;
use crate::discovery::{self, Found, Probe};
use crate::net::{BaseUrl, Vendor};
use crate::resolve::{Arrival, Route};
use crate::upstream::Upstream;

const LIST_LIMIT: Duration = Duration::from_secs(2);

/// The model that the user `named`, or else the first of a local upstream.
pub(super) async fn local_model(config: &Config, named: Option<String>) -> Option<LocalModel> {
    let upstream = &config.upstreams[0];
    if !config.settings.names_upstream() || !upstream.url().is_local() {
        return None;
    }
    let listing = async {
        let mut response = probe(upstream).send(Method::GET, "/v1/models", None).await.ok()?;
        Some(discovery::read_json(&mut response).await)
    };
    let list = tokio::time::timeout(LIST_LIMIT, listing).await.ok().flatten().unwrap_or_default();
    let listed: Vec<String> = discovery::model_ids(&list).map(str::to_owned).collect();
    let first = listed.iter().find(|name| !name.contains("embed"))?.clone();
    Some(LocalModel { is_picked: named.is_none(), name: named.unwrap_or(first), listed })
}

/// The window and the cap in words, and any warning that they leave the `agent` too little room.
/// `server` is where it would go alone.
pub(super) async fn window(
    config: &Config,
    server: Option<&BaseUrl>,
    model: Option<&str>,
    agent: &str,
) -> (String, Vec<String>) {
    let is_followed =
        |it: &Arc<Upstream>| !config.settings.names_upstream() && Some(it.url()) == server;
    let arrival = Arrival { upstream: config.upstreams.iter().position(is_followed), login: None };
    let route = Route::new(&config.settings, Vendor::OpenAi, model, "", arrival);
    // A hosted server would want a credential, which only the agent's first request brings.
    let found = match model.filter(|_| route.question().is_some() && route.upstream.url.is_local())
    {
        Some(model) => {
            Some(Found::ask(&probe(&config.upstreams[route.index]), model, None, false).await.0)
        }
        None => None,
    };
    let known = route.target(found).profile.window.filter(|it| it.source != Source::Fallback);
    let assumed = Window::new(route.policy.fallback_window, Source::Fallback);
    let warnings = room::warnings(known.unwrap_or(assumed), &route.policy, Some(agent));
    let window = match known {
        Some(window) => format!("the window is {} tokens", window.tokens),
        None => "the window is found at the first request".to_owned(),
    };
    match route.policy.max_prompt_tokens {
        Some(cap) => (format!("{window}, and the cap is {cap}"), warnings),
        None => (window, warnings),
    }
}

fn probe(upstream: &Arc<Upstream>) -> Probe {
    Probe { upstream: Arc::clone(upstream), credentials: HeaderMap::new(), is_contested: false }
}
