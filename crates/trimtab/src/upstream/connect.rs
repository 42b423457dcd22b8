//! Opens a connection to an upstream: TCP, an outbound proxy if one applies, then TLS.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::HeaderValue;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tower_service::Service;

use super::transport::Transport;
use crate::net::tls::{self, ClientConfigs};
use crate::net::{BaseUrl, BoxError};

/// Keeps NAT tables warm, and finds a dead peer, while a model thinks.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) struct Connector {
    url: BaseUrl,
    tcp: HttpConnector,
    proxy: Option<Intercept>,
    tls: Option<ClientConfigs>,
}

impl Connector {
    pub(super) fn new(url: &BaseUrl, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        // A model on this machine is never behind the proxy that is meant for the internet.
        let proxy = Matcher::from_env()
            .intercept(url.origin())
            .filter(|_| url.is_https() || !url.is_loopback());
        if let Some(scheme) =
            proxy.as_ref().and_then(|it| it.uri().scheme_str()).filter(|&it| it != "http")
        {
            anyhow::bail!(
                "the proxy variable for {} names a {scheme}:// proxy, and only http:// ones are supported; \
                 change it, or add the host to NO_PROXY",
                url.as_str()
            );
        }
        let tls = url.is_https().then(|| tls::client(ca_file)).transpose()?;
        Ok(Self { url: url.clone(), tcp, proxy, tls })
    }

    /// Set if requests are handed to a proxy as they are, with that proxy's credentials if any.
    pub(super) fn forwarding_proxy(&self) -> Option<Option<&HeaderValue>> {
        self.proxy.as_ref().filter(|_| self.tls.is_none()).map(Intercept::basic_auth)
    }

    /// Also says whether the connection speaks HTTP/2.
    pub(super) async fn connect(&self, http1_only: bool) -> Result<(Transport, bool), BoxError> {
        let origin = self.url.origin().clone();
        let stream = match &self.proxy {
            None => self.tcp.clone().call(origin).await?,
            Some(proxy) if self.tls.is_none() => self.tcp.clone().call(proxy.uri().clone()).await?,
            Some(proxy) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), self.tcp.clone());
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                tunnel.call(origin).await?
            }
        };
        let Some(configs) = &self.tls else {
            return Ok((Transport::new(stream.into_inner()), false));
        };
        let config = if http1_only { &configs.http1_only } else { &configs.any_version };
        let name = ServerName::try_from(self.url.host().to_owned())?;
        let stream =
            TlsConnector::from(Arc::clone(config)).connect(name, stream.into_inner()).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
        Ok((Transport::new(stream), is_http2))
    }
}
