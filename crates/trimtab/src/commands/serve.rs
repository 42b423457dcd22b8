//! `trimtab` with no command: starts the proxy, reloads it and stops it.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use tokio::runtime;
use tokio::sync::{Semaphore, watch};

use super::signals::{Signal, Signals};
use crate::app::{App, Config};
use crate::discovery::Discovery;
use crate::net::tls;
use crate::server::Server;
use crate::settings::{Limits, Settings, Sources};
use crate::state::Store;
use crate::telemetry::{Events, Metrics, log};
use crate::{admin, proxy};

const MAX_ADMIN_CONNECTIONS: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// For large bodies, name look-ups and the state file.
const MAX_BLOCKING_THREADS: usize = 32;

pub(super) fn run(sources: Sources) -> Result<ExitCode> {
    let settings = sources.load()?;
    let _log = log::start(settings.logs_json, settings.log_level);
    // A stream takes two descriptors, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
    let threads = settings
        .threads
        .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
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
    let outcome = runtime.block_on(serve(settings, sources));
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn serve(settings: Settings, sources: Sources) -> Result<()> {
    let mut signals = Signals::listen()?;
    let (app, proxy_server, admin_server) = start(settings).await?;
    let listen = proxy_server.address()?;
    announce(&app, listen, admin_server.address()?);

    // The admin port outlasts the drain, so that it can report it.
    let (stop, never) = (watch::Sender::new(()), watch::Sender::new(()));
    let shared = Arc::clone(&app);
    tokio::spawn(proxy_server.run(
        move |request, lease| proxy::handle(Arc::clone(&shared), request, lease),
        stop.subscribe(),
    ));
    let shared = Arc::clone(&app);
    tokio::spawn(
        admin_server
            .run(move |request, _| admin::handle(Arc::clone(&shared), request), never.subscribe()),
    );
    let shared = Arc::clone(&app);
    tokio::spawn(
        async move { tokio::join!(shared.store.save_regularly(), sweep_regularly(&shared)) },
    );

    while signals.next().await == Signal::Reload {
        let reloaded = reload(&app, &sources, listen);
        app.metrics.reloaded(reloaded.is_ok());
        reloaded.unwrap_or_else(|error| {
            tracing::error!("the old settings stay, because the new ones are wrong: {error:#}")
        });
    }

    let limit = app.config().settings.limits.shutdown;
    tracing::info!("stopping; open requests have {limit:?} to finish");
    app.is_draining.store(true, Ordering::Relaxed);
    stop.send_replace(());
    let impatience = async { while signals.next().await != Signal::Stop {} };
    tokio::select! {
        () = stop.closed() => {}
        _ = tokio::time::timeout(limit, impatience) => {
            tracing::warn!("cutting off {} open requests", app.metrics.requests_in_flight.get());
        }
    }
    app.store.close().await;
    app.events.flush();
    Ok(())
}

async fn start(settings: Settings) -> Result<(Arc<App>, Server, Server)> {
    let metrics = Metrics::new()?;
    check(&settings, settings.listen)?;
    let config = Config::new(settings)?;
    let settings = &config.settings;
    let tls = settings.tls.as_ref().map(|(chain, key)| tls::server(chain, key)).transpose()?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let proxy =
        Server::bind(settings.listen, tls, settings.limits, metrics.open_connections("proxy"))
            .with_context(|| {
                format!(
                    "cannot listen on {}; choose another address with --listen",
                    settings.listen
                )
            })?;
    let admin_limits = Limits { connections: MAX_ADMIN_CONNECTIONS, ..settings.limits };
    let admin =
        Server::bind(settings.admin_listen, None, admin_limits, metrics.open_connections("admin"))
            .with_context(|| {
                format!(
                    "cannot listen on {}; choose another address with --admin-listen",
                    settings.admin_listen
                )
            })?;
    let app = App {
        events: Events::new(settings.events.as_deref(), metrics.events_dropped.clone())?,
        store: Store::open(&settings.state, settings.limits.redis, &metrics.store_errors).await?,
        discovery: Discovery::new(metrics.probes()),
        base_url: base_url(scheme, proxy.address()?),
        is_draining: false.into(),
        heavy_turns: Arc::new(Semaphore::new(runtime::Handle::current().metrics().num_workers())),
        config: ArcSwap::from_pointee(config),
        metrics,
    };
    Ok((Arc::new(app), proxy, admin))
}

fn check(settings: &Settings, listen: SocketAddr) -> Result<()> {
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    ensure!(
        !settings.access.holds_key
            || !settings.access.client_keys.is_empty()
            || listen.ip().is_loopback(),
        "--listen {listen}: trimtab holds an upstream key, and anyone who reaches this address could spend it; \
         set client keys (--client-keys or TRIMTAB_CLIENT_KEYS), or listen on 127.0.0.1"
    );
    Ok(())
}

fn reload(app: &App, sources: &Sources, listen: SocketAddr) -> Result<()> {
    let settings = sources.load()?;
    check(&settings, listen)?;
    let fixed = app.config().settings.changes_needing_restart(&settings);
    app.config.store(Arc::new(Config::new(settings)?));
    if !fixed.is_empty() {
        tracing::warn!("these settings change only with a restart: {}", fixed.join(", "));
    }
    tracing::info!("the settings are reloaded");
    Ok(())
}

async fn sweep_regularly(app: &App) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        app.config().upstreams.iter().for_each(|upstream| upstream.sweep());
    }
}

/// What a client on this machine sets `OPENAI_BASE_URL` to.
pub(super) fn base_url(scheme: &str, mut listen: SocketAddr) -> String {
    if listen.ip().is_unspecified() {
        listen.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{scheme}://{listen}/v1")
}

fn announce(app: &App, listen: SocketAddr, admin: SocketAddr) {
    let (config, version, base_url) = (app.config(), env!("CARGO_PKG_VERSION"), &app.base_url);
    let upstreams: Vec<&str> =
        config.upstreams.iter().map(|upstream| upstream.url().as_str()).collect();
    let upstreams = upstreams.join(", ");
    let banner = if config.settings.logs_json {
        let time = humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
        let line = serde_json::json!({
            "timestamp": time, "level": "INFO", "message": "listening", "version": version,
            "listen": listen, "admin_listen": admin, "base_url": base_url, "upstream": upstreams,
        });
        format!("{line}\n")
    } else {
        format!(
            "trimtab {version} is listening on {listen}\n  status page and metrics  http://{admin}/\n  \
             forwarding to            {upstreams}\n\n  export OPENAI_BASE_URL={base_url}\n\n"
        )
    };
    // Not through the log, since it must appear at any level. Nobody reading it is no reason to stop.
    let _ = std::io::stderr().write_all(banner.as_bytes());
}
