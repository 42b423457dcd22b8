//! The command line.

mod doctor;
mod enable;
mod enabled;
mod explain;
mod replay;
mod room;
mod run;
mod serve;
mod service;
mod signals;
mod status;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use clap_complete::Shell;
use hyper::header::{AUTHORIZATION, HeaderName};
use trimtab_core::{Caller, Fitter};

use crate::net::Vendor;
use crate::net::credentials::API_KEY;
use crate::settings::Sources;

const EXAMPLES: &str = "\
Examples:
  trimtab run --upstream localhost:11434 -- claude  Run a coding agent through it
  trimtab enable --max-prompt-tokens 80k claude     Keep it on, until `trimtab disable`
  trimtab replay ~/.claude/projects                 See what a cap would save you
  trimtab --upstream http://localhost:11434         Serve in front of Ollama
  export OPENAI_BASE_URL=http://127.0.0.1:8484/v1   ...and point clients at it
  trimtab --max-prompt-tokens 80k                   Cap what is sent to OpenAI
  trimtab doctor --upstream http://localhost:8080   See what a server publishes
  trimtab explain request.json --window 8192        See what would be cut

Each flag is also a variable (--trim-to is TRIMTAB_TRIM_TO) and a key in the settings file
(trim_to). A flag beats a variable, and a variable beats the file.";

/// Print a shell's completion script
#[derive(Args)]
struct Completions {
    shell: Shell,
}

pub(crate) fn run() -> Result<ExitCode> {
    #[cfg(target_os = "linux")]
    if let Some(failure) = run::become_child() {
        return Ok(failure);
    }
    let matches = command().get_matches();
    match matches.subcommand() {
        Some(("explain", matches)) => explain::run(&parse(matches), &Sources::new(matches)),
        Some(("replay", matches)) => replay::run(&parse(matches), &Sources::new(matches)),
        Some(("run", matches)) => run::run(parse(matches), &Sources::new(matches).for_child()),
        Some(("enable", matches)) => enable::run(&parse(matches), &Sources::new(matches)),
        Some(("disable", matches)) => enable::disable::run(&parse(matches)),
        Some(("status", matches)) => status::run(&parse(matches), &Sources::new(matches)),
        Some(("doctor", matches)) => doctor::run(&parse(matches), &Sources::new(matches)),
        Some((_, matches)) => {
            let mut script = Vec::new();
            clap_complete::generate(
                parse::<Completions>(matches).shell,
                &mut command(),
                "trimtab",
                &mut script,
            );
            std::io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
        None => serve::run(&Sources::new(&matches)),
    }
}

fn command() -> Command {
    Command::new("trimtab")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EXAMPLES)
        .args_override_self(true)
        .args(Sources::flags())
        .subcommand(run::Options::augment_args(Command::new("run")))
        .subcommand(enable::Options::augment_args(Command::new("enable")))
        .subcommand(enable::disable::Options::augment_args(Command::new("disable")))
        .subcommand(replay::Options::augment_args(Command::new("replay")))
        .subcommand(status::Options::augment_args(Command::new("status")))
        .subcommand(explain::Options::augment_args(Command::new("explain")))
        .subcommand(doctor::Options::augment_args(Command::new("doctor")))
        .subcommand(Completions::augment_args(Command::new("completions")))
}

fn parse<T: FromArgMatches>(matches: &ArgMatches) -> T {
    T::from_arg_matches(matches).unwrap_or_else(|error| error.exit())
}

/// The key that the user's own clients would send to a vendor's API, as they would send it.
fn users_credential(vendor: Vendor) -> Option<(HeaderName, String)> {
    let (variable, header, scheme) = match vendor {
        Vendor::OpenAi => ("OPENAI_API_KEY", AUTHORIZATION, "Bearer "),
        Vendor::Anthropic => ("ANTHROPIC_API_KEY", API_KEY, ""),
        Vendor::Ollama => return None,
    };
    let key = std::env::var(variable).ok().filter(|key| !key.trim().is_empty())?;
    Some((header, format!("{scheme}{}", key.trim())))
}

fn user(fitter: &Fitter, vendor: Vendor) -> Caller {
    fitter.caller(users_credential(vendor).map(|(_, key)| key).unwrap_or_default().as_bytes())
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
