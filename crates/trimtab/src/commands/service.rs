//! Starts and stops the proxy, for serving and for `run`.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use tokio::runtime;
use tokio::sync::watch;

use crate::app::{App, Config};
use crate::discovery::Discovery;
use crate::net::tls;
use crate::offload::Offload;
use crate::server::Listener;
use crate::settings::{Limits, Settings};
use crate::state::Store;
use crate::telemetry::{Events, Journal, Metrics};
use crate::{admin, proxy};

const MAX_ADMIN_CONNECTIONS: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// The most threads for large bodies, name look-ups and the state file.
const MAX_BLOCKING_THREADS: usize = 32;

pub(super) struct Service {
    pub(super) app: Arc<App>,
    pub(super) listen: SocketAddr,
    pub(super) admin_listen: SocketAddr,
    stop: watch::Sender<()>,
    /// The admin port outlasts the drain, so that it can report it.
    _never: watch::Sender<()>,
}

/// Runs `work` on this thread, with this many worker threads beside it.
pub(super) fn block_on<T>(
    threads: Option<usize>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let threads =
        threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let mut builder = if threads == 1 {
        runtime::Builder::new_current_thread()
    } else {
        runtime::Builder::new_multi_thread()
    };
    let runtime = builder
        .worker_threads(threads)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// A stream takes two descriptors, and the usual soft limit is 1,024.
pub(super) fn raise_file_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

impl Service {
    pub(super) async fn start(settings: Settings) -> Result<Self> {
        let (app, proxy_server, admin_server) = open(settings).await?;
        let (listen, admin_listen) = (proxy_server.address()?, admin_server.address()?);
        let (stop, never) = (watch::Sender::new(()), watch::Sender::new(()));
        let shared = Arc::clone(&app);
        tokio::spawn(proxy_server.run(
            move |request, lease| proxy::handle(Arc::clone(&shared), None, request, lease),
            idle_timeout(&app),
            stop.subscribe(),
        ));
        let shared = Arc::clone(&app);
        tokio::spawn(admin_server.run(
            move |request, _| admin::handle(Arc::clone(&shared), request),
            idle_timeout(&app),
            never.subscribe(),
        ));
        let shared = Arc::clone(&app);
        tokio::spawn(async move {
            tokio::join!(
                shared.store.save_regularly(),
                sweep_regularly(&shared),
                shared.capture.write_regularly()
            )
        });

        Ok(Self { app, listen, admin_listen, stop, _never: never })
    }

    /// Opens a port on loopback whose requests all go to one upstream, with their paths unchanged.
    /// Returns its origin, such as `http://127.0.0.1:40123`.
    pub(super) fn open_port_to(&self, upstream: usize) -> Result<String> {
        let (app, limits) = (Arc::clone(&self.app), self.app.config().settings.limits);
        let open = app.metrics.open_connections("proxy");
        let server = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), None, limits, open)?;
        let origin = format!("http://{}", server.address()?);
        tokio::spawn(server.run(
            move |request, lease| proxy::handle(Arc::clone(&app), Some(upstream), request, lease),
            idle_timeout(&self.app),
            self.stop.subscribe(),
        ));
        Ok(origin)
    }

    /// Lets open requests finish, until `impatience` ends, and saves what there is to save.
    pub(super) async fn stop(&self, impatience: impl Future<Output = ()>) {
        let (app, stop) = (&self.app, &self.stop);
        let limit = app.config().settings.limits.shutdown;
        tracing::info!("stopping; open requests have {limit:?} to finish");
        app.is_draining.store(true, Ordering::Relaxed);
        stop.send_replace(());
        tokio::select! {
            () = stop.closed() => {}
            _ = tokio::time::timeout(limit, impatience) => {
                tracing::warn!("cutting off {} open requests", app.metrics.requests_in_flight.get());
            }
        }
        app.store.close().await;
        app.events.flush();
        app.capture.flush();
    }
}

async fn open(settings: Settings) -> Result<(Arc<App>, Listener, Listener)> {
    let metrics = Metrics::new()?;
    check(&settings, settings.listen)?;
    let config = Config::new(settings)?;
    let settings = &config.settings;
    let tls = settings.tls.as_ref().map(|(chain, key)| tls::server(chain, key)).transpose()?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let proxy =
        Listener::bind(settings.listen, tls, settings.limits, metrics.open_connections("proxy"))
            .with_context(|| {
                format!(
                    "cannot listen on {}; choose another address with --listen",
                    settings.listen
                )
            })?;
    let admin_limits = Limits { connections: MAX_ADMIN_CONNECTIONS, ..settings.limits };
    let admin = Listener::bind(
        settings.admin_listen,
        None,
        admin_limits,
        metrics.open_connections("admin"),
    )
    .with_context(|| {
        format!(
            "cannot listen on {}; choose another address with --admin-listen",
            settings.admin_listen
        )
    })?;
    let journal = Arc::new(Journal::default());
    let app = App {
        capture: Arc::default(),
        events: Events::new(settings.events.as_deref(), metrics.events_dropped.clone())?,
        store: Store::open(&settings.state, settings.limits.redis, &metrics.store_errors, &journal)
            .await?,
        discovery: Discovery::new(metrics.probes()),
        base_url: base_url(scheme, proxy.address()?),
        is_draining: false.into(),
        offload: Offload::new(runtime::Handle::current().metrics().num_workers()),
        config: ArcSwap::from_pointee(config),
        metrics,
        journal,
    };
    Ok((Arc::new(app), proxy, admin))
}

pub(super) fn check(settings: &Settings, listen: SocketAddr) -> Result<()> {
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let holds_key =
        settings.access.holds_key || settings.routes.iter().any(|it| it.own.access.holds_key);
    ensure!(
        !holds_key || !settings.access.clients.is_empty() || listen.ip().is_loopback(),
        "--listen {listen}: trimtab holds an upstream key, and anyone who reaches this address could spend it; \
         set client keys (--client-keys or TRIMTAB_CLIENT_KEYS), or listen on 127.0.0.1"
    );
    Ok(())
}

fn idle_timeout(app: &Arc<App>) -> impl Fn() -> Duration + use<> {
    let app = Arc::clone(app);
    move || app.config().settings.limits.idle
}

async fn sweep_regularly(app: &App) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let config = app.config();
        let of_routes = config.routes.iter().flat_map(|route| &route.own.upstreams);
        config.upstreams.iter().chain(of_routes).for_each(|upstream| upstream.sweep());
    }
}

/// What a client on this machine sets `OPENAI_BASE_URL` to.
pub(super) fn base_url(scheme: &str, listen: SocketAddr) -> String {
    format!("{scheme}://{}/v1", local_address(listen))
}

/// Where a program on this machine reaches a listener.
pub(super) fn local_address(mut listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() {
        listen.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    listen
}
