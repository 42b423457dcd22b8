//! Opens a connection to an upstream: TCP, an outbound proxy if one applies, then TLS.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::header::HeaderValue;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;
use tower_service::Service;

use super::{BaseUrl, BoxError};
use crate::tls::{self, ClientConfigs};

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
        let is_local = url.host() == "localhost"
            || url.host().parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let proxy =
            Matcher::from_env().intercept(url.origin()).filter(|_| url.is_https() || !is_local);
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

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection that notes when it has received anything.
pub(super) struct Transport {
    stream: Box<dyn Stream>,
    pub(super) has_received: Arc<AtomicBool>,
}

impl Transport {
    fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), has_received: Arc::default() }
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if buffer.filled().len() > before {
            self.has_received.store(true, Ordering::Relaxed);
        }
        match result {
            // Many servers close without TLS's goodbye. HTTP's own framing tells if anything is missing.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            result => result,
        }
    }
}

/// A server may refuse a request and close while it is still being sent. The refusal, or the
/// reset, is then for the reading side to report.
fn unless_closed<T>(written: io::Result<T>, all: impl FnOnce() -> T) -> io::Result<T> {
    match written {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
            ) =>
        {
            Ok(all())
        }
        written => written,
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream)
            .poll_write(cx, bytes)
            .map(|written| unless_closed(written, || bytes.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let all = || slices.iter().map(|slice| slice.len()).sum();
        Pin::new(&mut self.stream)
            .poll_write_vectored(cx, slices)
            .map(|written| unless_closed(written, all))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx).map(|flushed| unless_closed(flushed, || ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
