//! Checks on a command that is no known agent, and so gets only the usual variables.

use anyhow::{Result, bail};

use super::invocation::{Invocation, program_name};
use super::server::Server;
use super::{agents, files};

pub(super) fn check(typed: &Invocation, has_upstream: bool) -> Result<()> {
    if !has_upstream {
        check_dotenv(typed)?;
    }
    check_wrapped(typed)
}

/// Many programs read `.env` for the variables that are not set. Setting one would move such a
/// program to the vendor, along with the key in that file.
fn check_dotenv(typed: &Invocation) -> Result<()> {
    let mut nearest = typed.folder.ancestors().map(|folder| folder.join(".env"));
    let path = nearest.find(|path| path.is_file()).unwrap_or_default();
    let with_file = files::dotenv(&path)?.overridden_by(&typed.variables);
    let (without, with) =
        (Server::of_variables(&typed.variables)?, Server::of_variables(&with_file)?);
    let mut differing = without.iter().zip(&with).filter(|(without, with)| without != with);
    if let Some(((name, _), _)) = differing.next() {
        bail!(
            "{} names a server in place of {name}, and it is not clear whether {} reads that \
             file; pass --upstream URL, or export {name}",
            path.display(),
            typed.name()
        );
    }
    Ok(())
}

/// A script may start an agent whose settings outrank the variables, or are outranked by them.
fn check_wrapped(typed: &Invocation) -> Result<()> {
    let line = typed.arguments.join(" ".as_ref()).to_string_lossy().into_owned();
    let words = Vec::from_iter(line.split([' ', '\n', ';', '&', '|', '(', ')']));
    // The value of a flag, as in `--model qwen`, is no program.
    let is_value = |at: usize| at > 0 && words[at - 1].starts_with("--") && words[at - 1] != "--";
    let programs = (0..words.len()).filter(|&at| !is_value(at)).map(|at| words[at]);
    let usual = Server::of_variables(&typed.variables)?;
    let alone = Invocation { arguments: Vec::new(), ..typed.clone() };
    for profile in programs.filter_map(|word| agents::find(&program_name(word.as_ref()))) {
        let follows_variables = profile.inspect(&alone, false).is_ok_and(|inspected| {
            let own = inspected.agent.account().server;
            own.is_none_or(|own| usual.iter().any(|(_, server)| server.url == own))
        });
        if !follows_variables {
            bail!(
                "this command seems to start {0}, whose settings choose a route of their own; run \
                 {0} itself after the `--`",
                profile.names[0]
            );
        }
    }
    Ok(())
}
