//! The command's process. It shares the terminal and its signals, and does not outlive trimtab.

use std::ffi::OsStr;
use std::io;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::Result;

use super::launch::Launch;
use super::relay::SignalRelay;
use crate::commands::service;

/// How long requests may take to end once the command has.
pub(super) const GRACE_PERIOD: Duration = Duration::from_millis(200);
/// Exit statuses, as shells report them.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
const INTERRUPTED: u8 = 130;
/// The first argument of a trimtab that is about to turn into the command. Its parent's id follows.
#[cfg(target_os = "linux")]
const BECOME: &str = "--become-child-of";

/// How the command has ended.
pub(super) struct Exit {
    pub(super) code: u8,
    /// A SIGINT has killed it.
    pub(super) was_interrupted: bool,
}

pub(super) async fn run(launch: &Launch<'_>) -> Result<Exit> {
    let program = &launch.typed.start[0];
    let mut command = command(program);
    launch.typed.environment.apply_to(&mut command);
    command
        .args(&launch.typed.start[1..])
        .args(&launch.arguments)
        .envs(launch.variables.iter().map(|(name, value)| (name, value)));
    let relay = SignalRelay::listen()?;
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return Ok(Exit { code: report(program, &error), was_interrupted: false }),
    };
    // The limit is raised only now, so that the command has the one that it would have alone.
    service::raise_file_limit();
    let _relaying = relay.send_to(child.id());
    let status = tokio::task::spawn_blocking(move || child.wait()).await??;
    Ok(Exit {
        code: code(status),
        was_interrupted: status.code().is_none() && code(status) == INTERRUPTED,
    })
}

pub(super) fn could_not_start(status: u8) -> bool {
    [CANNOT_EXECUTE, NOT_FOUND].contains(&status)
}

fn report(program: &OsStr, error: &io::Error) -> u8 {
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let why = if is_missing {
        "command not found; check its name and PATH".into()
    } else {
        error.to_string()
    };
    super::say(&format!("cannot run {}: {why}", program.display()));
    if is_missing { NOT_FOUND } else { CANNOT_EXECUTE }
}

fn code(status: ExitStatus) -> u8 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal as u8;
    }
    status.code().map_or(1, |code| code as u8)
}

#[cfg(not(target_os = "linux"))]
fn command(program: &OsStr) -> Command {
    Command::new(program)
}

/// Only a process itself can ask to be ended with its parent, so trimtab starts as the child too.
#[cfg(target_os = "linux")]
fn command(program: &OsStr) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(BECOME).arg(std::process::id().to_string()).arg(program);
    command
}

/// Turns into the command if this process was started for that, and returns only if it cannot.
#[cfg(target_os = "linux")]
pub(in crate::commands) fn become_child() -> Option<std::process::ExitCode> {
    use std::os::unix::process::{CommandExt, parent_id};

    use rustix::process::{Signal, set_parent_process_death_signal};

    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == BECOME)?;
    let (parent, program) = (arguments.next()?, arguments.next()?);
    // A launcher such as npm's hands this signal on to what it started, as it could not SIGKILL.
    let error = match set_parent_process_death_signal(Some(Signal::TERM)) {
        Ok(()) if parent == *parent_id().to_string() => {
            Command::new(&program).args(arguments).exec()
        }
        Ok(()) => io::Error::other("trimtab has ended"),
        Err(error) => error.into(),
    };
    Some(report(&program, &error).into())
}
