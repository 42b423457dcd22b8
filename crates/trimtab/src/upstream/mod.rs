//! The client side: sends a request to a configured upstream.

mod connect;
mod http1;
mod payload;
mod pool;
mod reply;
mod transport;
mod url;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue, UPGRADE};
use hyper::http::uri::PathAndQuery;
use hyper::{Method, Request, Response, Uri};
use tokio::time::{Instant, timeout, timeout_at};

pub(crate) use payload::Payload;
pub(crate) use reply::Reply;
pub(crate) use url::BaseUrl;

use self::connect::Connector;
use self::pool::{Connection, Pool, Shared};
use self::reply::Source;
use self::transport::Transport;
use crate::settings::{Limits, UpstreamSettings};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A connection that fails later than this was not stale: the server had begun its work.
const STALE_WITHIN: Duration = Duration::from_secs(2);

/// Marks what this process sends, so that it can refuse a request that comes back round.
pub(crate) static OWN_VIA: LazyLock<HeaderValue> = LazyLock::new(|| {
    let via = format!("1.1 trimtab-{:012x}", fastrand::u64(..1 << 48));
    HeaderValue::try_from(via).expect("hex digits are valid in a header")
});

// Statics, since a constant of this type cannot be borrowed for longer than a statement.
static HOST: HeaderName = header::HOST;
static PROXY_AUTHORIZATION: HeaderName = header::PROXY_AUTHORIZATION;
static VIA: HeaderName = header::VIA;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot connect: {}", causes(.0.as_ref()))]
    Connect(BoxError),
    #[error("no connection within {0:?} (connect_timeout)")]
    ConnectTimeout(Duration),
    #[error("no response within {0:?} (first_byte_timeout)")]
    FirstByte(Duration),
    #[error("no data for {0:?} (idle_timeout)")]
    Idle(Duration),
    #[error("the connection broke: {}", causes(.0.as_ref()))]
    Broken(BoxError),
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let text = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    text.replace("CaUsedAsEndEntity", "it is marked CA:TRUE; issue the server one with CA:FALSE")
        .replace("InvalidContentType", "InvalidContentType (it may not speak TLS; try http://)")
}

/// A request without its body, ready to be sent any number of times.
#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) method: Method,
    pub(crate) target: PathAndQuery,
    pub(crate) headers: HeaderMap,
}

pub(crate) struct Upstream {
    pub(crate) settings: UpstreamSettings,
    limits: Limits,
    connector: Connector,
    pool: Arc<Pool>,
}

/// A failed attempt, and whether it was only the connection that had gone stale.
struct Miss {
    error: BoxError,
    is_stale: bool,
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
    /// one. A body that cannot be sent twice therefore always starts on a new one.
    pub(crate) async fn send(
        &self,
        head: &Head,
        payload: Payload,
    ) -> Result<Response<Reply>, Failure> {
        let upgrades = head.headers.contains_key(UPGRADE);
        let started = Instant::now();
        if !upgrades
            && let Some(copy) = payload.try_clone()
            && let Some(connection) = self.pool.take(started)
        {
            match self.send_on(connection, head, copy, started).await? {
                Err(Miss { is_stale: true, .. }) if started.elapsed() < STALE_WITHIN => {}
                outcome => return outcome.map_err(|miss| Failure::Broken(miss.error)),
            }
        }
        // Boxed, because a TLS handshake would make every request's future several times larger.
        let connection = Box::pin(self.connect(upgrades)).await?;
        self.send_on(connection, head, payload, Instant::now())
            .await?
            .map_err(|miss| Failure::Broken(miss.error))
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
        connection: Connection,
        head: &Head,
        payload: Payload,
        now: Instant,
    ) -> Result<Result<Response<Reply>, Miss>, Failure> {
        let upload = payload.last_progress();
        let mut exchange = pin!(async {
            match connection {
                Connection::Exclusive(connection) => self.exchange(connection, head, payload).await,
                // Boxed, so that the usual case does not carry the room for this one.
                Connection::Shared(it) => Box::pin(self.exchange_shared(it, head, payload)).await,
            }
        });
        let limit = self.limits.first_byte;
        let mut deadline = now + limit;
        loop {
            if let Ok(response) = timeout_at(deadline, &mut exchange).await {
                return Ok(response);
            }
            // The wait starts over while an upload makes progress.
            let later = upload.as_ref().map(|progress| *progress.lock() + limit);
            deadline = later.filter(|&later| later > deadline).ok_or(Failure::FirstByte(limit))?;
        }
    }

    async fn exchange(
        &self,
        mut connection: Box<http1::Connection>,
        head: &Head,
        payload: Payload,
    ) -> Result<Response<Reply>, Miss> {
        let proxy = self.connector.forwarding_proxy();
        let target =
            if proxy.is_some() { self.whole_uri(head) } else { head.target.clone().into() };
        let host =
            (!self.settings.headers.contains_key(&HOST)).then(|| (&HOST, self.url().host_header()));
        let credentials = proxy.flatten().map(|credentials| (&PROXY_AUTHORIZATION, credentials));
        let others =
            self.headers(head).filter(|(name, _)| credentials.is_none_or(|(own, _)| own != name));
        let headers = host.into_iter().chain(others).chain(credentials);
        connection.begin(&head.method, &target, headers, payload);
        match poll_fn(|cx| connection.poll_head(cx)).await {
            Ok(response) => {
                let source = Source::Http1(connection, Arc::clone(&self.pool));
                Ok(response.map(|()| Reply::new(source, self.limits.idle)))
            }
            Err(error) => Err(Miss { error: error.into(), is_stale: !connection.has_received() }),
        }
    }

    async fn exchange_shared(
        &self,
        connection: Arc<Shared>,
        head: &Head,
        payload: Payload,
    ) -> Result<Response<Reply>, Miss> {
        let mut request = Request::new(payload);
        *request.method_mut() = head.method.clone();
        *request.uri_mut() = self.whole_uri(head);
        request
            .headers_mut()
            .extend(self.headers(head).map(|(name, it)| (name.clone(), it.clone())));
        match connection.sender.clone().send_request(request).await {
            Ok(response) => Ok(response.map(|body| {
                Reply::new(Source::Http2 { body, _counted_on: connection }, self.limits.idle)
            })),
            Err(error) => {
                let cause =
                    std::error::Error::source(&error).and_then(|it| it.downcast_ref::<h2::Error>());
                let is_refused = |it: &h2::Error| it.reason() == Some(h2::Reason::REFUSED_STREAM);
                let is_stale =
                    cause.is_none_or(|it| it.is_io() || it.is_go_away() || is_refused(it));
                if is_stale {
                    self.pool.discard(&connection);
                }
                Err(Miss { error: error.into(), is_stale })
            }
        }
    }

    /// The request's own headers, with the configured ones in place of any of the same name.
    fn headers<'a>(
        &'a self,
        head: &'a Head,
    ) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let configured = &self.settings.headers;
        let own = head.headers.iter().filter(|(name, _)| !configured.contains_key(*name));
        own.chain(configured).chain([(&VIA, &*OWN_VIA)])
    }

    fn whole_uri(&self, head: &Head) -> Uri {
        let mut parts = self.url().origin().clone().into_parts();
        parts.path_and_query = Some(head.target.clone());
        Uri::from_parts(parts).expect("an origin with a path is a whole URI")
    }
}
