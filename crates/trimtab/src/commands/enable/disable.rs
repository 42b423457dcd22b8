//! `trimtab disable`. It reads only the record, so it works whatever else is broken.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::manager::Manager;
use super::{AGENTS, health, remove_if_empty, save, say};
use crate::commands::enabled::{self, Change, Record};

/// Undo `trimtab enable`: give the agents their settings back, and remove the service
#[derive(Args)]
pub(in crate::commands) struct Options {
    /// Take only these agents off the service, and leave it running
    #[arg(value_name = "AGENT", value_parser = AGENTS, ignore_case = true)]
    agents: Vec<String>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(in crate::commands) fn run(Options { agents, dry_run }: &Options) -> Result<ExitCode> {
    let Some(mut record) = Record::load()? else {
        Manager::new()?.ensure_absent()?;
        say("trimtab is not enabled, so there is nothing to undo.");
        return Ok(ExitCode::SUCCESS);
    };
    let undo = |change: &Change| {
        if change.edits.is_empty() {
            return Ok(());
        }
        say(&format!("Take trimtab's change out of {}", change.path.display()));
        let text = change.undone()?;
        if *dry_run { Ok(()) } else { enabled::write(&change.path, text.as_deref()) }
    };
    let mut failures = Vec::new();
    record.agents.retain(|name, agent| {
        let is_named = agents.is_empty() || agents.iter().any(|it| it.eq_ignore_ascii_case(name));
        !is_named || undo(&agent.change).map_err(|why| failures.push(format!("{why:#}"))).is_err()
    });
    if !dry_run {
        save(&record)?;
    }
    ensure!(
        failures.is_empty(),
        "{}; the service stays until `trimtab disable` can undo that too",
        failures.join("; ")
    );
    if agents.is_empty() {
        let manager = Manager::new()?;
        say(&format!("Remove the service in {}", manager.file.display()));
        if !dry_run {
            manager.remove()?;
        }
        undo(&record.settings)?;
    }
    if *dry_run {
        say("This was a dry run, so nothing was changed.");
        return Ok(ExitCode::SUCCESS);
    }
    if agents.is_empty() {
        enabled::write(&enabled::key_path()?, None)?;
        enabled::write(&Record::path()?, None)?;
        if !health::eventually(|| !health::answers(&record)) {
            say(&format!("A trimtab still answers at {}; stop it yourself.", record.listen));
        }
    }
    remove_if_empty(&record.folders);
    say("Done. An agent that is running now must be started again.");
    Ok(ExitCode::SUCCESS)
}
