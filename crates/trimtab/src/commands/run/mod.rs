//! `trimtab run`: serves on a free port for as long as a command runs.

mod agents;
mod bypass;
mod child;
mod destination;
mod environment;
mod files;
mod invocation;
mod lasting;
mod launch;
mod relay;
mod resume;
mod routing;
mod server;
mod summary;
mod survey;
mod unknown;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

pub(super) use agents::{PROFILES, Profile};
#[cfg(target_os = "linux")]
pub(super) use child::become_child;
pub(super) use lasting::{is_pointed_at, load_with_routes, set_up};

use self::agents::{Agent, Inspected};
use self::destination::Payer;
use self::invocation::Invocation;
use self::launch::Launch;
use self::routing::Routing;
use super::serve::prepare_capture;
use super::service::{self, Service};
use super::status;
use crate::settings::{STATUS_URL, Sources};
use crate::telemetry::log;
use crate::{state, text_file};

/// A log that has grown past this starts anew.
const MAX_LOG: u64 = 8 << 20;

/// Run a command, such as a coding agent, with its API traffic going through trimtab
///
/// Without --upstream, requests end where they would have without trimtab, and carry the same key
/// or login. The exit status is the command's.
#[derive(Args)]
pub(super) struct Options {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(super) fn run(Options { command }: Options, sources: &Sources) -> Result<ExitCode> {
    let mut settings = sources.load()?;
    let mut typed = Invocation::new(command, |name| agents::find(name).is_some())?;
    lasting::look_past_service(&mut typed)?;
    let inspected = match agents::find(&typed.name()) {
        Some(profile) => Some(profile.inspect(&typed, settings.names_upstream())?),
        None => unknown::check(&typed, settings.names_upstream()).map(|()| None)?,
    };
    let routing = Routing::new(&typed, inspected.as_ref().map(|it| &*it.agent), &mut settings)?;
    let (log_path, log_file) = open_log().ok().unzip();
    let out: Box<dyn Write + Send> = log_file.map_or(Box::new(io::sink()), |file| Box::new(file));
    let log = log::start(settings.logs_json, settings.log_level, out);
    let notices = [settings.warnings.clone(), prepare_capture(&settings)?].concat();
    let status = service::block_on(settings.threads, async {
        let service = Service::start(settings).await?;
        notices.iter().for_each(|notice| say(notice));
        let launch = prepare(&typed, inspected.as_ref(), &routing, &service).await?;
        say(&format!("status page at http://{}/", service.admin_listen));
        let status = child::run(&launch).await?;
        // Nobody is left to hear the answer to a request that is still open.
        service.stop(tokio::time::sleep(child::GRACE_PERIOD)).await;
        if !child::could_not_start(status.code) {
            summary::lines(&service.app, log_path.as_deref()).iter().for_each(|line| say(line));
            let resuming = |it: &Inspected| resume::line(&typed, &*it.agent, &service.app.journal);
            inspected.iter().filter_map(resuming).for_each(|line| say(&line));
        }
        Ok(status)
    })?;
    drop(log);
    if status.was_interrupted {
        // A shell leaves a loop only if Ctrl-C has killed its command, not if that merely exits.
        #[cfg(unix)]
        signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGINT)?;
    }
    Ok(ExitCode::from(status.code))
}

/// Points the command at the proxy, and tells the user what will become of its requests.
async fn prepare<'a>(
    typed: &'a Invocation,
    inspected: Option<&Inspected>,
    routing: &Routing,
    service: &Service,
) -> Result<Launch<'a>> {
    let agent = inspected.map(|it| &*it.agent);
    let (config, named) = (service.app.config(), agent.and_then(Agent::model));
    // An agent that keeps its own credential is talking to a server whose models it knows.
    let local_model = match agent.filter(|_| routing.payer != Payer::Own) {
        Some(_) => survey::local_model(&config, named.clone()).await,
        None => None,
    };
    let model = local_model.as_ref().map(|it| it.name.clone()).or(named);
    let mut launch = Launch::new(typed, routing.open_ports(service)?, routing.payer, local_model);
    for (name, server) in &routing.variables {
        launch.set(name, launch.url_for(server));
    }
    launch.set(
        STATUS_URL,
        status::url(service.admin_listen, config.settings.access.admin_token.as_deref()),
    );
    match inspected {
        Some(inspected) => inspected.point(&mut launch)?,
        None => launch.avoid_outbound_proxy(&typed.variables),
    }

    let server = routing.account.as_ref().and_then(|account| account.server.as_ref());
    let (window, warnings) = survey::window(&config, server, model.as_deref(), &typed.name()).await;
    say(&format!("{}; {window}", routing.description));
    for setting in inspected.iter().flat_map(|it| &it.switched_off) {
        say(&format!("the upstream takes the place of {setting}"));
    }
    warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
    if warnings.is_empty() {
        service.app.journal.tell_of_little_room(|warning| say(&format!("warning: {warning}")));
    }
    if let Some(model) = launch.picked_model() {
        say(&format!("using the model {model}; give the agent --model for another"));
    }
    Ok(launch)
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
