//! Connections to one upstream, kept for reuse.
//!
//! hyper-util's pool runs each connection in a task of its own and does not tell whether a failed
//! one had been used before. Here an HTTP/1 connection is driven by the request that holds it, so
//! events that arrive together leave together, dropping the request closes the connection, and a
//! stale connection can be told from a failing server.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;

use super::Payload;
use super::transport::Transport;

const MAX_IDLE: usize = 256;
const MAX_STREAMS: usize = 100;
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// How much of a response is read ahead of the client, and so the longest response head.
const READ_AHEAD: usize = 128 << 10;

type Driver = Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>;

pub(super) enum Connection {
    Exclusive(Exclusive),
    /// The `Arc`'s count is the number of requests on the connection, plus one for the pool.
    Shared(Arc<Shared>),
}

pub(super) struct Shared {
    pub(super) sender: http2::SendRequest<Payload>,
    /// Past the server's limit, requests would queue behind others' long streams.
    max_streams: Arc<AtomicUsize>,
}

pub(super) struct Exclusive {
    pub(super) sender: http1::SendRequest<Payload>,
    pub(super) has_received: Arc<AtomicBool>,
    driver: Option<Driver>,
}

impl Connection {
    /// Moves bytes in both directions, as far as that goes without waiting.
    pub(super) fn drive(&mut self, cx: &mut Context) {
        if let Self::Exclusive(connection) = self {
            connection.drive(cx);
        }
    }
}

impl Exclusive {
    pub(super) fn drive(&mut self, cx: &mut Context) {
        // A connection's error also reaches the request or body that it affects.
        self.driver.take_if(|driver| driver.as_mut().poll(cx).is_ready());
    }

    fn is_usable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

pub(super) struct Pool {
    idle: Mutex<Vec<(Exclusive, Instant)>>,
    shared: Mutex<Vec<(Arc<Shared>, Instant)>>,
    idle_limit: Duration,
}

impl Pool {
    pub(super) fn new(idle_limit: Duration) -> Self {
        Self { idle: Mutex::default(), shared: Mutex::default(), idle_limit }
    }

    pub(super) async fn adopt(
        &self,
        transport: Transport,
        is_http2: bool,
    ) -> hyper::Result<Connection> {
        let has_received = Arc::clone(&transport.has_received);
        let io = TokioIo::new(transport);
        if !is_http2 {
            let (sender, driver) = http1::Builder::new()
                .max_buf_size(READ_AHEAD)
                .allow_spaces_after_header_name_in_responses(true)
                .handshake(io)
                .await?;
            let driver: Driver = Box::pin(driver.with_upgrades());
            return Ok(Connection::Exclusive(Exclusive {
                sender,
                has_received,
                driver: Some(driver),
            }));
        }
        // Room for every stream's window, so that one slow reader cannot stall the others.
        let (sender, mut driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_header_list_size(READ_AHEAD as u32)
            .initial_stream_window_size(2 * READ_AHEAD as u32)
            .initial_connection_window_size((2 * READ_AHEAD * MAX_STREAMS) as u32)
            .handshake(io)
            .await?;
        let sender = Arc::new(Shared { sender, max_streams: Arc::new(MAX_STREAMS.into()) });
        let max_streams = Arc::clone(&sender.max_streams);
        tokio::spawn(poll_fn(move |cx| {
            let progress = Pin::new(&mut driver).poll(cx);
            max_streams
                .store(driver.current_max_send_streams().min(MAX_STREAMS), Ordering::Relaxed);
            progress
        }));
        self.shared.lock().push((Arc::clone(&sender), Instant::now()));
        Ok(Connection::Shared(sender))
    }

    pub(super) fn take(&self) -> Option<Connection> {
        loop {
            let Some((mut connection, since)) = self.idle.lock().pop() else { break };
            if since.elapsed() < self.idle_limit && connection.is_usable() {
                return Some(Connection::Exclusive(connection));
            }
        }
        let mut shared = self.shared.lock();
        let (sender, used) = shared.iter_mut().find(|(it, _)| {
            !it.sender.is_closed()
                && Arc::strong_count(it) <= it.max_streams.load(Ordering::Relaxed)
        })?;
        *used = Instant::now();
        Some(Connection::Shared(Arc::clone(sender)))
    }

    /// Takes back a connection whose response has been read to its end.
    pub(super) fn give_back(&self, connection: Connection) {
        if let Connection::Exclusive(mut connection) = connection
            && connection.is_usable()
            && let mut idle = self.idle.lock()
            && idle.len() < MAX_IDLE
        {
            idle.push((connection, Instant::now()));
        }
    }

    pub(super) fn discard(&self, broken: &Arc<Shared>) {
        self.shared.lock().retain(|(sender, _)| !Arc::ptr_eq(sender, broken));
    }

    /// Closes what has been idle too long, or has been closed by the other side.
    pub(super) fn sweep(&self) {
        let is_fresh = |since: &Instant| since.elapsed() < self.idle_limit;
        self.idle
            .lock()
            .retain_mut(|(connection, since)| is_fresh(since) && connection.is_usable());
        self.shared.lock().retain(|(it, used)| {
            !it.sender.is_closed() && (is_fresh(used) || Arc::strong_count(it) > 1)
        });
    }
}
