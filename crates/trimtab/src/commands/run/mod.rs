//! `trimtab run`: serves on a free port for as long as a command runs.

mod agents;
mod child;
mod summary;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

#[cfg(target_os = "linux")]
pub(super) use child::become_child;

use self::agents::Launch;
use super::serve::prepare_capture;
use super::service::{self, Service};
use crate::settings::Sources;
use crate::telemetry::log;
use crate::{state, text_file};

/// A log that has grown past this starts anew.
const MAX_LOG: u64 = 8 << 20;

/// Run a command, such as a coding agent, with its API traffic going through trimtab
///
/// Without --upstream, each API goes where OPENAI_BASE_URL, ANTHROPIC_BASE_URL or OLLAMA_HOST had
/// sent it. The exit status is the command's.
#[derive(Args)]
pub(super) struct Options {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(super) fn run(Options { command }: Options, sources: &Sources) -> Result<ExitCode> {
    let settings = sources.load()?;
    let (log_path, log_file) = open_log().ok().unzip();
    let out: Box<dyn Write + Send> = log_file.map_or(Box::new(io::sink()), |file| Box::new(file));
    let _log = log::start(settings.logs_json, settings.log_level, out);
    let notices = [settings.warnings.clone(), prepare_capture(&settings)?].concat();
    service::block_on(settings.threads, async {
        let service = Service::start(settings).await?;
        let launch = Launch::prepare(command, &service.app).await;
        for notice in notices.iter().chain(&launch.notice) {
            say(notice);
        }
        say(&format!("status page at http://{}/", service.admin_listen));
        let status = child::run(&launch).await?;
        // Nobody is left to hear the answer to a request that is still open.
        service.stop(tokio::time::sleep(child::LAST_WORDS)).await;
        if !child::could_not_start(status) {
            summary::lines(&service.app, log_path.as_deref()).iter().for_each(|line| say(line));
        }
        Ok(ExitCode::from(status))
    })
}

fn say(line: &str) {
    // The terminal may be gone, which is no reason to fail.
    let _ = writeln!(io::stderr(), "trimtab: {}", line.replace(char::is_control, " "));
}

fn open_log() -> io::Result<(PathBuf, File)> {
    let folder = state::own_folder().ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir_all(&folder)?;
    let path = folder.join("run.log");
    let file = text_file::private().create(true).append(true).open(&path)?;
    if file.metadata()?.len() > MAX_LOG {
        file.set_len(0)?;
    }
    Ok((path, file))
}
