//! One client connection, in HTTP/1.1 or HTTP/2, with or without TLS.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use prometheus::IntGauge;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;

use crate::net::BoxError;
use crate::settings::Limits;
use crate::telemetry::Held;

/// Bounds a request's head, and what is buffered for a client that reads slowly.
const MAX_BUFFER: usize = 256 << 10;
const MAX_STREAMS: u32 = 256;
/// The bounds on how long sent data may go unacknowledged before the client is taken to be gone.
#[cfg(target_os = "linux")]
const MIN_UNACKNOWLEDGED: Duration = Duration::from_secs(60);
#[cfg(target_os = "linux")]
const MAX_UNACKNOWLEDGED: Duration = Duration::from_secs(24 * 3_600);
const PING_INTERVAL: Duration = Duration::from_secs(60);

/// Counts a connection as open, and keeps the process from ending, for as long as a copy lives.
#[derive(Clone)]
pub(crate) struct Lease(Arc<LeaseState>);

struct LeaseState {
    is_over_limit: bool,
    has_had_request: AtomicBool,
    stop: watch::Receiver<()>,
    _open: Held,
}

impl Lease {
    pub(super) fn new(open: &IntGauge, is_over_limit: bool, stop: watch::Receiver<()>) -> Self {
        Self(Arc::new(LeaseState {
            is_over_limit,
            has_had_request: false.into(),
            stop,
            _open: Held::new(open),
        }))
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.0.is_over_limit
    }
}

pub(super) async fn serve<H, F, B>(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    limits: Limits,
    lease: Lease,
    handler: H,
) where
    H: Fn(Request<Incoming>, Lease) -> F + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    // Only a connection that is already gone refuses these options.
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream)
        .set_tcp_user_timeout(Some(limits.idle.clamp(MIN_UNACKNOWLEDGED, MAX_UNACKNOWLEDGED)));
    // A client that stops reading is let go, and its upstream request with it.
    let mut stream = Box::pin(TimeoutWriter::new(stream));
    stream.as_mut().set_timeout_pinned(Some(limits.idle));
    let Some(tls) = tls else { return speak_http(stream, limits, lease, handler).await };
    // Boxed, so that a plain connection does not carry the room for TLS.
    Box::pin(async {
        if let Ok(Ok(stream)) = timeout(limits.header, TlsAcceptor::from(tls).accept(stream)).await
        {
            speak_http(stream, limits, lease, handler).await;
        }
    })
    .await;
}

async fn speak_http<I, H, F, B>(io: I, limits: Limits, lease: Lease, handler: H)
where
    I: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    H: Fn(Request<Incoming>, Lease) -> F + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.header)
        .max_buf_size(MAX_BUFFER)
        // Copying a response's few small pieces together is cheaper than a vectored write.
        .writev(false)
        .keep_alive(!lease.is_over_limit());
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_BUFFER as u32)
        .keep_alive_interval(PING_INTERVAL.min(limits.idle));
    let service = service_fn(|request| {
        lease.0.has_had_request.store(true, Ordering::Relaxed);
        // Boxed, so that an open stream does not keep the room that fitting its request took.
        Box::pin(handler(request, lease.clone())).map(Ok::<_, Infallible>)
    });
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(io), service));

    // hyper's own limit on headers starts only once it knows the protocol.
    let mut stop = lease.0.stop.clone();
    let silence = async {
        sleep(limits.header).await;
        if lease.0.has_had_request.load(Ordering::Relaxed) && !lease.is_over_limit() {
            std::future::pending::<()>().await;
        }
    };
    let drains = tokio::select! {
        biased;
        _ = connection.as_mut() => false,
        _ = stop.changed() => true,
        () = silence => false,
    };
    if drains {
        connection.as_mut().graceful_shutdown();
        // A client that leaves is no fault of the proxy's.
        let _ = connection.await;
    }
}
