//! The command that resumes an agent's session through trimtab.
//!
//! The one that an agent prints itself leaves trimtab out, and may name a temporary file of settings.

use std::io::{self, IsTerminal};

use super::agents::Agent;
use super::invocation::Invocation;
use crate::telemetry::Journal;

const CAP: &str = "TRIMTAB_MAX_PROMPT_TOKENS";

/// The line repeats what the user typed, which may hold a key, so only a terminal gets it.
pub(super) fn line(typed: &Invocation, agent: &dyn Agent, journal: &Journal) -> Option<String> {
    let session = journal.newest_session().filter(|_| io::stderr().is_terminal())?;
    let mut words = Vec::from_iter(std::env::args_os().map(|it| it.to_string_lossy().into_owned()));
    words.truncate(words.len().checked_sub(typed.arguments.len())?);
    words.extend(agent.resuming_arguments(typed, &session)?);
    // The variable may have been set for that one command.
    if let Ok(cap) = std::env::var(CAP) {
        words.splice(0..0, ["env".into(), format!("{CAP}={cap}")]);
    }
    let command = shlex::try_join(words.iter().map(String::as_str)).ok()?;
    Some(format!("to resume this session, run this in place of the agent's own command: {command}"))
}
