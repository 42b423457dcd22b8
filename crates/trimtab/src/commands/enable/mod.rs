//! `trimtab enable` and `trimtab disable`: a service of the user's own, and agents that point at it.

pub(super) mod disable;
pub(super) mod health;
mod manager;
mod plan;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use self::manager::Manager;
use self::plan::{Plan, Rewrite};
use super::enabled::{self, Record};
use crate::settings::{Settings, Sources};

const AGENTS: [&str; 3] = ["claude", "codex", "opencode"];

/// Keep trimtab on: start it as a service of your own, and point agents at it
///
/// The flags are saved in the default settings file. Without --upstream, each agent's requests end
/// where they did before, and carry the same key or login. `trimtab disable` undoes it all.
#[derive(Args)]
pub(super) struct Options {
    /// The agents to point at the service; with none, it is only started
    #[arg(value_name = "AGENT", value_parser = AGENTS, ignore_case = true)]
    agents: Vec<String>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn run(options: &Options, sources: &Sources) -> Result<ExitCode> {
    let (manager, earlier) = (Manager::find()?, Record::load()?);
    if earlier.is_none() {
        manager.ensure_absent()?;
    }
    let plan = Plan::new(&options.agents, sources, earlier.as_ref())?;
    plan.lines.iter().for_each(|line| say(line));
    let is_running = !plan.restarts && health::answers(&plan.record);
    if is_running && plan.agent_files.is_empty() {
        say("trimtab is enabled, and there is nothing to change.");
        return Ok(ExitCode::SUCCESS);
    }
    if !is_running {
        say(&format!("Start the service in {}", manager.file.display()));
    }
    if options.dry_run {
        say("This was a dry run, so nothing was changed.");
        return Ok(ExitCode::SUCCESS);
    }
    let apply = || {
        // The record is among these, so `disable` can clear up even if this process is killed.
        plan.own_files.iter().try_for_each(Rewrite::apply)?;
        if !is_running {
            manager.restart(&plan.record, earlier.is_some())?;
        }
        plan.agent_files.iter().try_for_each(Rewrite::apply)
    };
    if let Err(error) = apply() {
        return Err(match roll_back(&plan, &manager, earlier.as_ref()) {
            Ok(()) => error.context("nothing was changed"),
            Err(why) => error.context(format!("going back failed too ({why:#})")),
        });
    }
    let Record { listen, admin_listen, .. } = plan.record;
    let admin = super::service::local_address(admin_listen);
    say(&format!("trimtab is enabled, with its status page at http://{admin}/"));
    if !plan.agent_files.is_empty() {
        say("An agent that is running now must be started again.");
    } else if plan.record.agents.is_empty() {
        say(&format!("Give your clients {}", super::service::base_url(plan.scheme, listen)));
    }
    say("`trimtab disable` undoes this.");
    Ok(ExitCode::SUCCESS)
}

fn roll_back(plan: &Plan, manager: &Manager, earlier: Option<&Record>) -> Result<()> {
    let files = plan.agent_files.iter().chain(&plan.own_files);
    let reverted: Vec<_> = files.map(Rewrite::revert).collect();
    let restored = match earlier {
        Some(record) => manager.restart(record, true).context("the earlier service is down"),
        None => manager.remove(),
    };
    remove_if_empty(&plan.record.folders);
    reverted.into_iter().chain([restored]).collect()
}

fn remove_if_empty(folders: &[PathBuf]) {
    let mut folders = folders.to_vec();
    folders.sort();
    // Removing fails for a folder that holds anything, which then has to stay.
    folders.iter().rev().for_each(|folder| drop(std::fs::remove_dir(folder)));
}

fn save(record: &Record) -> Result<()> {
    enabled::write(&Record::path()?, Some(&record.to_text()?))
}

fn say(line: &str) {
    // A reader that has gone is no reason to stop halfway.
    let _ = writeln!(io::stdout(), "{}", line.replace(char::is_control, " "));
}

/// The upstreams that the user has named, as the record holds them.
fn named_upstreams(settings: &Settings) -> Vec<String> {
    let named = settings.upstreams.iter().filter(|_| settings.names_upstream());
    named.map(|it| it.url.as_str().to_owned()).collect()
}
