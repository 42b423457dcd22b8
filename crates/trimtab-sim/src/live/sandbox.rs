//! Runs a command in Linux namespaces of its own, with no network but loopback.
//!
//! Inside, the sandbox's folder is `/srv`, so every trial's prompts hold the same paths, and those
//! lead nowhere outside. A Unix socket in that folder is the only way out, and it leads to the model.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::shell::execute;
use super::task::Task;
use crate::proxy::Process;

/// Where a command in the sandbox finds the model.
pub(super) const MODEL_ADDRESS: &str = "127.0.0.1:18080";

/// Looked up once, because Linux no longer reports the path after a rebuild has replaced the file.
static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());

const POLL: Duration = Duration::from_millis(50);

/// Its arguments are the sandbox's folder, the test tools, and the cache, which holds the hidden tests.
const SET_UP: &str = r#"
set -e
ip link set lo up
mount --bind "$2" "$1/python"
mount -o remount,bind,ro "$1/python"
mount --rbind "$1" /srv
# Codex runs commands in a login shell, which would reset the PATH.
echo "PATH='$PATH'" >/srv/home/.bash_profile
mount -t tmpfs hidden "$3"
mount --bind /srv/tmp /tmp
mount -o remount,bind,ro /
"#;

pub(super) struct Sandbox {
    folder: PathBuf,
    inside: Vec<OsString>,
}

impl Sandbox {
    pub(super) fn create(folder: &Path, task: &Task) -> Result<Self> {
        for name in ["project", "home", "tmp", "python"] {
            fs::create_dir_all(folder.join(name))?;
        }
        let folder = folder.canonicalize()?;
        let program = PROGRAM.as_ref().context("cannot find this program's path")?;
        let mut inside = vec![program.into(), "live".into(), "inside".into()];
        inside.extend([&folder, &task.test_tools, &task.cache].map(OsString::from));
        Ok(Self { folder, inside })
    }

    pub(super) fn project(&self) -> PathBuf {
        self.folder.join("project")
    }

    /// Add a program and its arguments to this. It runs in the project's folder.
    pub(super) fn command(&self) -> Command {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let agents = std::env::var("AGENTS").map(|it| format!("{it}/node_modules/.bin:"));
        let path = format!(
            "/srv/python/bin:{}{}:/usr/sbin:/sbin",
            agents.unwrap_or_default(),
            variable("PATH")
        );
        let mut command = dying_with_parent("unshare");
        command.args([
            "--map-root-user",
            "--net",
            "--mount",
            "--pid",
            "--kill-child",
            "--mount-proc",
        ]);
        command.args(&self.inside).arg("--").env_clear().env("PATH", path).envs([
            ("HOME", "/srv/home"),
            ("LANG", "C.UTF-8"),
            ("SHELL", "/bin/bash"),
            ("PYTHONPATH", "/srv/project/src:/srv/project:/srv/python"),
        ]);
        command
    }

    /// From now on, [`MODEL_ADDRESS`] in the sandbox leads to this address outside.
    pub(super) fn connect_to(&self, address: String) -> Result<()> {
        // A socket's path is limited to about a hundred bytes, which the folder's own may exceed.
        let folder = File::open(&self.folder)?;
        let listener =
            UnixListener::bind(format!("/proc/self/fd/{}/model.sock", folder.as_raw_fd()))?;
        tokio::spawn(async move {
            while let Ok((mut inner, _)) = listener.accept().await {
                let outer = TcpStream::connect(address.clone());
                tokio::spawn(
                    async move { copy_bidirectional(&mut inner, &mut outer.await?).await },
                );
            }
        });
        Ok(())
    }
}

/// A command that does not outlive this process, even if this one is killed.
pub(super) fn dying_with_parent(program: impl Into<OsString>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program.into());
    command
}

/// Runs a command to its end. Dropping the future kills it.
pub(super) async fn finish(command: &mut Command) -> Result<ExitStatus> {
    let name = command.get_program().to_string_lossy().into_owned();
    let mut process = Process(command.spawn().with_context(|| format!("cannot start {name}"))?);
    loop {
        match process.0.try_wait()? {
            Some(status) => return Ok(status),
            None => tokio::time::sleep(POLL).await,
        }
    }
}

/// The first process in the namespaces. When it ends, Linux ends all others there.
#[derive(Args)]
pub struct Inside {
    folders: Vec<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Inside {
    pub(super) async fn run(self) -> Result<()> {
        execute(Command::new("sh").args(["-c", SET_UP, "sh"]).args(&self.folders))?;
        let listener = TcpListener::bind(MODEL_ADDRESS).await?;
        tokio::spawn(async move {
            while let Ok((mut inner, _)) = listener.accept().await {
                let outer = UnixStream::connect("/srv/model.sock");
                tokio::spawn(
                    async move { copy_bidirectional(&mut inner, &mut outer.await?).await },
                );
            }
        });
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).current_dir("/srv/project").env("PWD", "/srv/project");
        std::process::exit(finish(&mut command).await?.code().unwrap_or(1))
    }
}
