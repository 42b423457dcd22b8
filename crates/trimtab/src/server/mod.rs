//! Listening: accepts connections, bounds them, and drains them at shutdown.

mod connection;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use prometheus::IntGauge;
use rustls::ServerConfig;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;

pub(crate) use connection::Lease;

use crate::net::BoxError;
use crate::settings::Limits;

const BACKLOG: u32 = 4_096;
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Connections over the limit that are kept just long enough to be told so. Others are closed.
const MAX_TURNED_AWAY: usize = 1_024;

/// The pause after `accept` fails, as it does when the process runs out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    limits: Limits,
    open: IntGauge,
}

impl Listener {
    pub(crate) fn bind(
        address: SocketAddr,
        tls: Option<Arc<ServerConfig>>,
        limits: Limits,
        open: IntGauge,
    ) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows the same option would let two processes share the port.
        socket.set_reuseaddr(cfg!(unix))?;
        // Accepted connections inherit this.
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        socket.bind(address)?;
        Ok(Self { listener: socket.listen(BACKLOG)?, tls, limits, open })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `stop` changes. Every connection holds a copy of `stop` until it has finished,
    /// so the sender can wait for them all. `idle` gives the `idle_timeout`, which a reload can change.
    pub(crate) async fn run<H, F, B>(
        self,
        handler: H,
        idle: impl Fn() -> Duration,
        mut stop: watch::Receiver<()>,
    ) where
        H: Fn(Request<Incoming>, Lease) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let unchanged = stop.clone();
        let mut is_failing = false;
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                _ = stop.changed() => return,
            };
            let open = self.open.get() as usize;
            match accepted {
                Ok((stream, _)) if open < self.limits.connections + MAX_TURNED_AWAY => {
                    is_failing = false;
                    let lease =
                        Lease::new(&self.open, open >= self.limits.connections, unchanged.clone());
                    let (tls, handler) = (self.tls.clone(), handler.clone());
                    let limits = Limits { idle: idle(), ..self.limits };
                    tokio::spawn(connection::serve(stream, tls, limits, lease, handler));
                }
                Ok(_) => {}
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("cannot accept connections for now: {error}");
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}
