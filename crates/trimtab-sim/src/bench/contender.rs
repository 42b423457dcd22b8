//! The proxies that are compared.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::task::JoinHandle;

use crate::http::Client;
use crate::proxy::{Process, Proxy};

const PAGE_INTERVAL: Duration = Duration::from_secs(1);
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
    Cliff,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Nginx => "nginx",
            Self::Trimtab => "trimtab",
            Self::LiteLlm => "litellm",
            Self::Cliff => "cliff",
        }
    }

    pub(super) fn is_installed(self) -> bool {
        let has_it = |folder: PathBuf| folder.join(self.name()).is_file();
        std::env::var_os("PATH").is_some_and(|path| std::env::split_paths(&path).any(has_it))
    }
}

/// The upstream, as the contenders reach it.
pub(super) struct Backend {
    pub(super) address: SocketAddr,
    /// Set if it speaks TLS.
    pub(super) ca_file: Option<PathBuf>,
}

impl Backend {
    fn scheme(&self) -> &'static str {
        if self.ca_file.is_some() { "https" } else { "http" }
    }

    pub(super) fn url(&self) -> String {
        format!("{}://{}", self.scheme(), self.address)
    }
}

pub(super) struct Contender {
    pub(super) url: String,
    pub(super) kind: Kind,
    process: Option<Process>,
    _page: Option<OpenPage>,
}

/// Asks for what the status page does, as often, until it is dropped.
struct OpenPage(JoinHandle<Result<()>>);

impl OpenPage {
    fn new(admin_url: String) -> Self {
        Self(tokio::spawn(async move {
            let client = Client::default();
            loop {
                tokio::time::sleep(PAGE_INTERVAL).await;
                client.get(&format!("{admin_url}/status")).await?;
            }
        }))
    }
}

impl Drop for OpenPage {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Contender {
    pub(super) fn direct(backend: &Backend) -> Self {
        Self { url: backend.url(), kind: Kind::Direct, process: None, _page: None }
    }

    pub(super) fn trimtab(backend: &Backend, window: &str, threads: &str) -> Result<Self> {
        let ca_file = backend.ca_file.as_deref().and_then(Path::to_str).unwrap_or_default();
        let flags = ["--threads", threads, "--window", window, "--ca-file", ca_file];
        let proxy = Proxy::start(&backend.url(), &flags)?;
        let page = OpenPage::new(proxy.admin_url);
        Ok(Self {
            url: proxy.url,
            kind: Kind::Trimtab,
            process: Some(proxy.process),
            _page: Some(page),
        })
    }

    pub(super) async fn start(
        kind: Kind,
        backend: &Backend,
        window: &str,
        folder: &Path,
    ) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut command = match kind {
            Kind::Direct => return Ok(Self::direct(backend)),
            Kind::Trimtab => return Self::trimtab(backend, window, "1"),
            Kind::Nginx => nginx(port, backend, folder)?,
            Kind::LiteLlm => litellm(port, backend, folder)?,
            Kind::Cliff => cliff(port, backend, window.parse()?, folder),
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
        Ok(Self {
            url: format!("http://127.0.0.1:{port}"),
            kind,
            process: Some(process),
            _page: None,
        })
    }

    pub(super) fn cpu_seconds(&self) -> Result<f64> {
        self.process.as_ref().map_or(Ok(f64::NAN), Process::cpu_seconds)
    }

    pub(super) fn megabytes(&self, field: &str) -> Result<f64> {
        self.process.as_ref().map_or(Ok(f64::NAN), |process| process.megabytes(field))
    }
}

/// One worker, keep-alive on both sides, bodies in memory and no response buffering.
fn nginx(port: u16, backend: &Backend, folder: &Path) -> Result<Command> {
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
             location / {{ proxy_pass {}://backend; proxy_http_version 1.1; proxy_set_header Connection \"\"; proxy_buffering off; }}
           }}
         }}",
        backend.address,
        backend.scheme()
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

fn litellm(port: u16, backend: &Backend, folder: &Path) -> Result<Command> {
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

/// CliffCompaction, which is given nine tenths of the budget as its threshold.
fn cliff(port: u16, backend: &Backend, window: u32, folder: &Path) -> Command {
    let threshold = (window - window / 8) / 10 * 9;
    let mut command = Command::new("cliff");
    command.args(["serve", "--host", "127.0.0.1", "--port", &port.to_string()]);
    command.args(["--openai-upstream", &backend.url(), "--anthropic-upstream", &backend.url()]);
    command.args(["--threshold", &threshold.to_string()]);
    command.env("HOME", folder).stderr(Stdio::null());
    command
}
