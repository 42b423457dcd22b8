//! The client side: sends a request to a configured upstream.

mod connect;
mod payload;
mod pool;
mod reply;
mod transport;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use hyper::body::Incoming;
use hyper::header::{
    CONTENT_LENGTH, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, TRANSFER_ENCODING, UPGRADE,
    VIA,
};
use hyper::http::uri::PathAndQuery;
use hyper::{Method, Request, Response, Uri};
use tokio::time::{Instant, timeout, timeout_at};

pub(crate) use payload::Payload;
pub(crate) use reply::Reply;

use self::connect::Connector;
use self::payload::Upload;
use self::pool::{Connection, Pool};
use crate::net::{BaseUrl, Failure};
use crate::settings::{Limits, UpstreamSettings};

/// A connection that fails later than this share of `connect_timeout` was not stale: the server had
/// begun its work.
const STALE_WITHIN: f64 = 0.2;

/// Marks what this process sends, so that it can refuse a request that comes back round.
pub(crate) static OWN_VIA: LazyLock<HeaderValue> = LazyLock::new(|| {
    let via = format!("1.1 trimtab-{:012x}", fastrand::u64(..1 << 48));
    HeaderValue::try_from(via).expect("hex digits are valid in a header")
});

/// A request without its body, ready to be sent any number of times.
#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) method: Method,
    pub(crate) target: PathAndQuery,
    pub(crate) headers: HeaderMap,
    /// No harm is done if the upstream gets it twice.
    pub(crate) may_repeat: bool,
}

pub(crate) struct Upstream {
    pub(crate) settings: UpstreamSettings,
    limits: Limits,
    connector: Connector,
    pool: Arc<Pool>,
}

/// A failed attempt, and whether it was only the connection that had gone stale.
struct Miss {
    error: hyper::Error,
    is_stale: bool,
    /// The upstream is known not to have acted on the request.
    is_unsent: bool,
}

impl From<Miss> for Failure {
    fn from(Miss { error, .. }: Miss) -> Self {
        if error.is_parse() {
            return Self::Broken(format!("the response is not valid HTTP: {error}").into());
        }
        Self::Broken(error.into())
    }
}

impl Upstream {
    pub(crate) fn new(settings: &UpstreamSettings, limits: Limits) -> anyhow::Result<Self> {
        Ok(Self {
            connector: Connector::new(&settings.url, settings.ca_file.as_deref())?,
            pool: Arc::new(Pool::new(limits.pool_idle)),
            settings: settings.clone(),
            limits,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(crate) fn url(&self) -> &BaseUrl {
        &self.settings.url
    }

    pub(crate) fn sweep(&self) {
        self.pool.sweep();
    }

    /// A pooled connection that closes before any byte of the response gets one resend on a new
    /// one, if the request may be repeated or never left. A body that can be read only once
    /// therefore starts on a new connection.
    pub(crate) async fn send(
        &self,
        head: &Head,
        payload: Payload,
    ) -> Result<Response<Reply>, Failure> {
        let upgrades = head.headers.contains_key(UPGRADE);
        if !upgrades
            && let Some(copy) = payload.try_clone()
            && let Some(connection) = self.pool.take()
        {
            let started = Instant::now();
            match self.send_on(connection, head, copy).await? {
                Err(Miss { is_unsent: true, .. }) => {}
                Err(Miss { is_stale: true, .. })
                    if head.may_repeat
                        && started.elapsed() < self.limits.connect.mul_f64(STALE_WITHIN) => {}
                outcome => return outcome.map_err(Failure::from),
            }
        }
        // Boxed, because a TLS handshake would make every request's future several times larger.
        let connection = Box::pin(self.connect(upgrades)).await?;
        self.send_on(connection, head, payload).await?.map_err(Failure::from)
    }

    async fn connect(&self, http1_only: bool) -> Result<Connection, Failure> {
        let connect = async {
            let (transport, is_http2) = self.connector.connect(http1_only).await?;
            Ok(self.pool.adopt(transport, is_http2).await?)
        };
        let limit = self.limits.connect;
        timeout(limit, connect)
            .await
            .map_err(|_| Failure::ConnectTimeout(limit))?
            .map_err(Failure::Connect)
    }

    async fn send_on(
        &self,
        mut connection: Connection,
        head: &Head,
        payload: Payload,
    ) -> Result<Result<Response<Reply>, Miss>, Failure> {
        let upload = payload.upload();
        let uploaded = || upload.as_ref().map(|upload| *upload.lock());
        let request = self.request(head, payload, matches!(connection, Connection::Shared(_)));
        let limit = self.limits.first_byte;
        let response = {
            let mut exchange = pin!(self.exchange(&mut connection, request));
            let mut deadline = Instant::now() + limit;
            loop {
                if let Ok(response) = timeout_at(deadline, &mut exchange).await {
                    break response;
                }
                // The wait starts over while an upload makes progress.
                deadline = match uploaded() {
                    Some(Upload::Sent(at) | Upload::Awaited(at)) if at + limit > deadline => {
                        at + limit
                    }
                    Some(Upload::Awaited(_)) => return Err(Failure::UploadStalled),
                    _ => return Err(Failure::FirstByte(limit)),
                };
            }
        };
        if response.is_err() && matches!(uploaded(), Some(Upload::Broken)) {
            return Err(Failure::UploadBroken);
        }
        // A length beside a transfer coding leaves it in doubt where the next response begins.
        let is_in_doubt =
            |it: &HeaderMap| it.contains_key(TRANSFER_ENCODING) && it.contains_key(CONTENT_LENGTH);
        let is_reusable = response.as_ref().is_ok_and(|it| !is_in_doubt(it.headers()));
        let pool = is_reusable.then(|| Arc::clone(&self.pool));
        let reply = |body| Reply::new(body, connection, pool, self.limits.idle);
        Ok(response.map(|response| with_one_length(response).map(reply)))
    }

    async fn exchange(
        &self,
        connection: &mut Connection,
        request: Request<Payload>,
    ) -> Result<Response<Incoming>, Miss> {
        match connection {
            Connection::Exclusive(connection) => {
                connection.has_received.store(false, Ordering::Relaxed);
                let mut response = pin!(connection.sender.send_request(request));
                let response = poll_fn(|cx| {
                    connection.drive(cx);
                    response.as_mut().poll(cx)
                });
                let response = response.await;
                response.map_err(|error| Miss {
                    is_unsent: error.is_canceled(),
                    error,
                    is_stale: !connection.has_received.load(Ordering::Relaxed),
                })
            }
            Connection::Shared(sender) => {
                let response = sender.sender.clone().send_request(request).await;
                response.map_err(|error| {
                    let cause = std::error::Error::source(&error)
                        .and_then(|it| it.downcast_ref::<h2::Error>());
                    let is_refused =
                        |it: &h2::Error| it.reason() == Some(h2::Reason::REFUSED_STREAM);
                    let is_stale =
                        cause.is_none_or(|it| it.is_io() || it.is_go_away() || is_refused(it));
                    if is_stale {
                        self.pool.discard(sender);
                    }
                    let is_unsent = cause.is_some_and(|it| {
                        is_refused(it)
                            || it.is_go_away()
                                && it.is_remote()
                                && it.reason() == Some(h2::Reason::NO_ERROR)
                    });
                    Miss { error, is_stale, is_unsent }
                })
            }
        }
    }

    fn request(&self, head: &Head, payload: Payload, is_http2: bool) -> Request<Payload> {
        let mut request = Request::new(payload);
        *request.method_mut() = head.method.clone();
        let headers = request.headers_mut();
        *headers = head.headers.clone();
        for (name, value) in &self.settings.headers {
            headers.insert(name, value.clone());
        }
        headers.append(VIA, OWN_VIA.clone());
        if !is_http2 {
            headers.entry(HOST).or_insert_with(|| self.url().host_header().clone());
        } else if !self.settings.headers.contains_key(HOST) {
            headers.remove(HOST);
        }
        let proxy = self.connector.forwarding_proxy();
        if let Some(credentials) = proxy.flatten() {
            headers.insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        *request.uri_mut() = if is_http2 || proxy.is_some() {
            let mut parts = self.url().origin().clone().into_parts();
            parts.path_and_query = Some(head.target.clone());
            Uri::from_parts(parts).expect("an origin with a path is a whole URI")
        } else {
            head.target.clone().into()
        };
        request
    }
}

/// A length may be stated twice, as in `30, 30`, which hyper reads but does not write.
fn with_one_length(mut response: Response<Incoming>) -> Response<Incoming> {
    let is_list = |length: &HeaderValue| length.as_bytes().contains(&b',');
    if response.headers().get(CONTENT_LENGTH).is_some_and(is_list) {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    response
}
