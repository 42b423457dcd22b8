//! Connections to one upstream, kept for reuse.
//!
//! hyper-util's pool does not tell whether a failed connection had been used before, and only that
//! tells a stale connection from a failing server.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Payload, Transport, http1};

const MAX_IDLE: usize = 256;
const MAX_STREAMS: usize = 100;
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// How much of an HTTP/2 response may arrive ahead of the client.
const STREAM_WINDOW: usize = 256 << 10;

pub(super) enum Connection {
    Exclusive(Box<http1::Connection>),
    /// The `Arc`'s count is the number of requests on the connection, plus one for the pool.
    Shared(Arc<Shared>),
}

pub(super) struct Shared {
    pub(super) sender: http2::SendRequest<Payload>,
    /// Past the server's limit, requests would queue behind others' long streams.
    max_streams: Arc<AtomicUsize>,
}

pub(super) struct Pool {
    idle: Mutex<Vec<(Box<http1::Connection>, Instant)>>,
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
        if !is_http2 {
            return Ok(Connection::Exclusive(Box::new(http1::Connection::new(transport))));
        }
        // Room for every stream's window, so that one slow reader cannot stall the others.
        let (sender, mut driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .initial_stream_window_size(STREAM_WINDOW as u32)
            .initial_connection_window_size((STREAM_WINDOW * MAX_STREAMS) as u32)
            .handshake(TokioIo::new(transport))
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

    pub(super) fn take(&self, now: Instant) -> Option<Connection> {
        loop {
            let Some((mut connection, since)) = self.idle.lock().pop() else { break };
            if now - since < self.idle_limit && connection.is_quiet() {
                return Some(Connection::Exclusive(connection));
            }
        }
        let mut shared = self.shared.lock();
        let (sender, used) = shared.iter_mut().find(|(it, _)| {
            !it.sender.is_closed()
                && Arc::strong_count(it) <= it.max_streams.load(Ordering::Relaxed)
        })?;
        *used = now;
        Some(Connection::Shared(Arc::clone(sender)))
    }

    /// Takes back a connection whose response has been read to its end.
    pub(super) fn give_back(&self, mut connection: Box<http1::Connection>) {
        if connection.rest()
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
        self.idle.lock().retain_mut(|(connection, since)| is_fresh(since) && connection.is_quiet());
        self.shared.lock().retain(|(it, used)| {
            !it.sender.is_closed() && (is_fresh(used) || Arc::strong_count(it) > 1)
        });
    }
}
