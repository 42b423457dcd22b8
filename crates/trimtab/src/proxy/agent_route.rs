//! The start of a path by which an enabled agent names its route.

use std::sync::Arc;

use hyper::Uri;

use super::error::Error;
use crate::app::Config;
use crate::settings::{AgentRoute, ROUTE_PREFIX};

/// Takes a route's name off `uri`, and returns that route.
///
/// An unknown route is refused, since its key was not meant for the default upstream.
pub(super) fn take<'a>(
    config: &'a Config,
    uri: &mut Uri,
) -> Result<Option<&'a AgentRoute<Arc<Config>>>, Error> {
    let named = uri.path_and_query().and_then(|it| it.as_str().strip_prefix(ROUTE_PREFIX));
    let Some(named) = named else { return Ok(None) };
    let (name, rest) = named.split_at(named.find(['/', '?']).unwrap_or(named.len()));
    let route = config.routes.iter().find(|route| route.name == name);
    let rest = format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).parse().ok();
    let (route, rest) = route.zip(rest).ok_or_else(|| {
        Error::Invalid(
            "its route is not enabled; run `trimtab enable`, and restart the agent".into(),
        )
    })?;
    *uri = rest;
    Ok(Some(route))
}
