//! The proxies that are compared.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::http::Server;
use crate::proxy::{Process, Proxy};

const START_LIMIT: Duration = Duration::from_secs(120);

/// A window that no body of the benchmark fills.
pub(super) const ROOMY: &str = "100000000";

/// Sent to every contender. LiteLLM checks it, and does not start without one.
pub(super) static API_KEY: LazyLock<String> =
    LazyLock::new(|| format!("sk-{:032x}", fastrand::u128(..)));

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Direct,
    Nginx,
    Trimtab,
    LiteLlm,
}

pub(super) struct Contender {
    pub(super) url: String,
    pub(super) process: Option<Process>,
}

impl Contender {
    pub(super) fn trimtab(backend: &Server, window: &str, threads: &str) -> Result<Self> {
        let proxy = Proxy::start(&backend.url(), &["--threads", threads, "--window", window])?;
        Ok(Self { url: proxy.url, process: Some(proxy.process) })
    }

    pub(super) async fn start(
        kind: Kind,
        backend: &Server,
        window: &str,
        folder: &Path,
    ) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut command = match kind {
            Kind::Direct => return Ok(Self { url: backend.url(), process: None }),
            Kind::Trimtab => return Self::trimtab(backend, window, "1"),
            Kind::Nginx => nginx(port, backend, folder)?,
            Kind::LiteLlm => litellm(port, backend, folder)?,
        };
        let child = command
            .stdout(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let (mut process, started) = (Process(child), std::time::Instant::now());
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            if started.elapsed() > START_LIMIT || process.0.try_wait()?.is_some() {
                bail!("{:?} did not start", command.get_program());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(Self { url: format!("http://127.0.0.1:{port}"), process: Some(process) })
    }

    pub(super) fn cpu_seconds(&self) -> Result<f64> {
        self.process.as_ref().map_or(Ok(f64::NAN), Process::cpu_seconds)
    }

    pub(super) fn megabytes(&self, field: &str) -> Result<f64> {
        self.process.as_ref().map_or(Ok(f64::NAN), |process| process.megabytes(field))
    }
}

pub(super) fn has_litellm() -> bool {
    std::env::var_os("PATH").is_some_and(|path| {
        std::env::split_paths(&path).any(|folder| folder.join("litellm").is_file())
    })
}

/// One worker, keep-alive on both sides, bodies in memory and no response buffering.
fn nginx(port: u16, backend: &Server, folder: &Path) -> Result<Command> {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path {name};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{ worker_connections 1024; }}
         http {{
           access_log off; {temporary} keepalive_requests 1000000;
           client_max_body_size 64m; client_body_buffer_size 64m;
           upstream backend {{ server {}; keepalive 64; keepalive_requests 1000000; }}
           server {{
             listen 127.0.0.1:{port};
             location / {{ proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection \"\"; proxy_buffering off; }}
           }}
         }}",
        backend.address
    );
    std::fs::write(folder.join("nginx.conf"), config)?;
    let mut command = Command::new(if Path::new("/usr/sbin/nginx").exists() {
        "/usr/sbin/nginx"
    } else {
        "nginx"
    });
    command.arg("-p").arg(folder).args(["-c", "nginx.conf", "-e", "stderr"]);
    Ok(command)
}

fn litellm(port: u16, backend: &Server, folder: &Path) -> Result<Command> {
    let config = folder.join("litellm.yaml");
    let parameters =
        format!("{{model: openai/bench, api_base: \"{}/v1\", api_key: none}}", backend.url());
    std::fs::write(
        &config,
        format!("model_list:\n  - {{model_name: bench, litellm_params: {parameters}}}\n"),
    )?;
    let mut command = Command::new("litellm");
    command.arg("--config").arg(config).args(["--host", "127.0.0.1", "--port", &port.to_string()]);
    command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("LITELLM_MASTER_KEY", &*API_KEY);
    command.stderr(Stdio::null());
    Ok(command)
}
