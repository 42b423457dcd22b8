//! Live trials: a real agent does real work, and tests that it has not seen judge the result.
//!
//! ```text
//! agent, in a sandbox -> trimtab, in one arm -> gateway -> a server, or a reader's desk
//! ```

mod agent;
mod answer;
mod desk;
mod gateway;
mod judge;
mod render;
mod reply;
mod report;
mod sandbox;
mod server;
mod task;
mod trial;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Run one trial, and report on it
    Run(trial::Options),
    /// As a new reader, see the whole prompt that is waiting
    Show { desk: PathBuf },
    /// As a reader, answer a prompt from standard input, and see what the next one adds
    Answer { desk: PathBuf, number: u32 },
    /// List finished trials, and sum them by arm
    Report {
        #[arg(required = true)]
        folders: Vec<PathBuf>,
        #[arg(long)]
        json: bool,
    },
    /// Check that a task's hidden tests fail on the older release and pass on the newer
    Check(task::Choice),
    #[command(hide = true)]
    Inside(sandbox::Inside),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Run(options) => trial::run(&options).await,
        Command::Show { desk } => desk::show(&desk).await,
        Command::Answer { desk, number } => desk::answer(&desk, number).await,
        Command::Report { folders, json } => report::print(&folders, json),
        Command::Check(choice) => judge::check(&choice.fetch()?).await,
        Command::Inside(inside) => inside.run().await,
    }
}

/// Runs a program to its end, and fails with its own words if it does.
fn execute(command: &mut std::process::Command) -> Result<()> {
    use anyhow::Context;
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let words = String::from_utf8_lossy(&output.stderr);
    anyhow::ensure!(output.status.success(), "{command:?} failed: {words}");
    Ok(())
}

/// Copies what is in one folder into another.
fn copy_folder(from: &std::path::Path, to: &std::path::Path) -> Result<()> {
    execute(std::process::Command::new("cp").arg("-R").arg(from.join(".")).arg(to))
}
