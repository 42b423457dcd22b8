//! `trimtab` with no command: serves until it is stopped, and reloads its settings when told to.

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;

use super::run::load_with_routes;
use super::service::{self, Service};
use super::signals::{Signal, Signals};
use crate::app::{App, Config};
use crate::capture;
use crate::settings::{Settings, Sources};
use crate::telemetry::log;

pub(super) fn run(sources: &Sources) -> Result<ExitCode> {
    let settings = load_with_routes(sources)?;
    let _log = log::start(settings.logs_json, settings.log_level, std::io::stderr());
    service::raise_file_limit();
    service::block_on(settings.threads, serve(settings, sources))
}

async fn serve(settings: Settings, sources: &Sources) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let notices = prepare_capture(&settings)?;
    let service = Service::start(settings).await?;
    announce(&service, &notices);
    while signals.next().await == Signal::Reload {
        let reloaded = reload(&service.app, sources, service.listen);
        service.app.metrics.reloaded(reloaded.is_ok());
        reloaded.unwrap_or_else(|error| {
            tracing::error!("the old settings stay, because the new ones are wrong: {error:#}")
        });
    }
    service.stop(async { while signals.next().await != Signal::Stop {} }).await;
    Ok(ExitCode::SUCCESS)
}

/// Returns what to tell the user.
pub(super) fn prepare_capture(settings: &Settings) -> Result<Vec<String>> {
    settings.models.capture_folders().into_iter().map(capture::prepare).collect()
}

fn reload(app: &App, sources: &Sources, listen: SocketAddr) -> Result<()> {
    let settings = load_with_routes(sources)?;
    service::check(&settings, listen)?;
    prepare_capture(&settings)?.iter().for_each(|notice| tracing::warn!("{notice}"));
    let fixed = app.config().settings.changes_needing_restart(&settings);
    app.config.store(Arc::new(Config::new(settings)?));
    if !fixed.is_empty() {
        tracing::warn!("these settings change only with a restart: {}", fixed.join(", "));
    }
    tracing::info!("the settings are reloaded");
    Ok(())
}

fn announce(Service { app, listen, admin_listen: admin, .. }: &Service, notices: &[String]) {
    let (config, version, base_url) = (app.config(), env!("CARGO_PKG_VERSION"), &app.base_url);
    let upstreams: Vec<&str> =
        config.upstreams.iter().map(|upstream| upstream.url().as_str()).collect();
    let upstreams = upstreams.join(", ");
    let banner = if config.settings.logs_json {
        let time = humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
        let line = serde_json::json!({
            "timestamp": time, "level": "INFO", "message": "listening", "version": version,
            "listen": listen, "admin_listen": admin, "base_url": base_url, "upstream": upstreams,
            "notices": notices,
        });
        format!("{line}\n")
    } else {
        let notices: String = notices.iter().map(|notice| format!("  {notice}\n")).collect();
        format!(
            "trimtab {version} is listening on {listen}\n  status page and metrics  http://{admin}/\n  \
             forwarding to            {upstreams}\n{notices}\n  For a coding agent, use `trimtab run -- COMMAND`. For other clients:\n\n  \
             export OPENAI_BASE_URL={base_url}\n\n"
        )
    };
    // Not through the log, since it must appear at any level. Nobody reading it is no reason to stop.
    let _ = std::io::stderr().write_all(banner.as_bytes());
}
