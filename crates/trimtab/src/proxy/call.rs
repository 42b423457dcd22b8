//! A request that has been admitted: which upstream it goes to, and with which head.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;

use super::error::Error;
use super::{guard, headers, named};
use crate::app::{App, Config};
use crate::net::{Login, Vendor, credentials};
use crate::resolve::{Arrival, Route};
use crate::server::Lease;
use crate::settings::Client;
use crate::telemetry::{Held, Names, Tags};
use crate::upstream::{Head, Upstream};

/// A request that has been admitted.
pub(super) struct Call<'a> {
    pub(super) app: &'a Arc<App>,
    pub(super) config: &'a Config,
    pub(super) request: &'a mut Parts,
    pub(super) arrival: Arrival,
    pub(super) client: Option<&'a Client>,
    pub(super) tags: &'a Tags,
    pub(super) lease: &'a Lease,
    pub(super) in_flight: Held,
}

impl<'a> Call<'a> {
    /// The upstream for a request that is not fitted, by the model in its body or its query.
    pub(super) async fn route(&self, body: Bytes) -> &'a Upstream {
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

    pub(super) fn head_for(&self, upstream: &Upstream) -> Result<Head, Error> {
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
