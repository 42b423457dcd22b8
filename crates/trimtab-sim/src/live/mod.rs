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
mod shell;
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
