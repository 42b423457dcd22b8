//! Builds and runs the real `trimtab` binary.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::http::Client;

/// Only this much of the log is kept.
const MAX_LOG: usize = 4 << 20;

pub(crate) static BINARY: OnceLock<PathBuf> = OnceLock::new();

fn binary() -> &'static Path {
    let built = || build().expect("trimtab builds");
    BINARY.get_or_init(|| std::env::var_os("TRIMTAB_BIN").map_or_else(built, PathBuf::from))
}

/// Builds it with the profile that this program was built with.
fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    cargo.args(["build", "--workspace", "--bin", "trimtab"]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Build scripts would take the variables that Cargo set for this program as a change.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cargo build failed");
    let mut messages =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
    messages
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("no executable")
}

/// The binary, cut off from the user's own settings and state.
pub fn command(upstream: &str) -> Command {
    let mut command = command_without_upstream();
    command.args(["--upstream", upstream]);
    command
}

/// Whoever uses this must keep it from the default upstreams, which are public hosts.
pub fn command_without_upstream() -> Command {
    let mut command = Command::new(binary());
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("TRIMTAB_")
            || ["OPENAI_", "ANTHROPIC_", "OLLAMA_"].iter().any(|it| upper.starts_with(it))
            || upper.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command.envs([
        ("TRIMTAB_LISTEN", "127.0.0.1:0"),
        ("TRIMTAB_ADMIN_LISTEN", "127.0.0.1:0"),
        ("TRIMTAB_STATE", "off"),
        ("TRIMTAB_CONFIG", if cfg!(windows) { "NUL" } else { "/dev/null" }),
    ]);
    command.stdin(Stdio::null());
    command
}

/// A child process that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, name: &str) -> Result<()> {
        let kill = format!("kill -{name} {}", self.0.id());
        ensure!(Command::new("sh").args(["-c", &kill]).status()?.success(), "{kill} failed");
        Ok(())
    }

    /// A line of Linux's `/proc/PID/status`, such as `VmRSS`, in megabytes.
    pub fn megabytes(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
        Ok(line.split_whitespace().nth(1).context("no value")?.parse::<f64>()? * 1_024.0 / 1e6)
    }

    /// The time that its threads have spent on a CPU, in the kernel too. Linux only.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.0.id()))?.flatten();
        let statistics = threads
            .filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
        Ok(statistics.filter_map(|line| line.split(' ').next()?.parse::<f64>().ok()).sum::<f64>()
            / 1e9)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Proxy {
    pub process: Process,
    /// Such as `http://127.0.0.1:8484`.
    pub url: String,
    pub admin_url: String,
    log: Arc<Mutex<String>>,
}

impl Proxy {
    pub fn start(upstream: &str, flags: &[&str]) -> Result<Self> {
        Self::spawn(command(upstream).args(flags))
    }

    /// Returns once it has said where it listens.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let mut process = Process(command.stderr(Stdio::piped()).spawn()?);
        let mut lines = BufReader::new(process.0.stderr.take().context("no stderr")?)
            .lines()
            .map_while(Result::ok);
        let (mut log, mut admin_url) = (String::new(), String::new());
        let url = loop {
            let Some(line) = lines.next() else { bail!("trimtab did not start: {log}") };
            log += &format!("{line}\n");
            if let Some((_, url)) = line.split_once("status page and metrics") {
                admin_url = url.trim().trim_end_matches('/').to_owned();
            } else if let Some((_, url)) = line.split_once("OPENAI_BASE_URL=") {
                break url.trim_end_matches("/v1").to_owned();
            }
        };
        let log = Arc::new(Mutex::new(log));
        let shared = Arc::clone(&log);
        std::thread::spawn(move || {
            for line in lines.filter(|_| shared.lock().len() < MAX_LOG) {
                *shared.lock() += &format!("{line}\n");
            }
        });
        Ok(Self { process, url, admin_url, log })
    }

    pub fn chat_url(&self) -> String {
        format!("{}/v1/chat/completions", self.url)
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    /// The sum of the series whose line starts with `name` and holds `label`.
    pub async fn metric(&self, name: &str, label: &str) -> Result<f64> {
        let text = Client::default().get(&format!("{}/metrics", self.admin_url)).await?.text();
        let is_named =
            |line: &&str| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{']));
        let lines = text.lines().filter(is_named).filter(|line| line.contains(label));
        Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }
}
