//! The agents that `run` knows by name. Their files are read, and never written.

mod aider;
mod claude;
mod codex;
mod opencode;
mod qwen;

use anyhow::{Result, bail};

use super::destination::Account;
use super::files;
use super::invocation::Invocation;
use super::launch::Launch;
use super::server::Server;

const MODEL_FLAGS: &[&str] = &["-m", "--model"];

pub(super) trait Agent {
    /// Where the agent would go alone, and with which credential.
    fn account(&self) -> Account;

    /// The servers that [`Self::point`] asks a URL for.
    fn servers(&self) -> Vec<Server>;

    /// The model that the user named for this run, as the server knows it.
    fn model(&self) -> Option<String>;

    /// Adds the flags and variables that lead the agent to the proxy.
    fn point(&self, launch: &mut Launch) -> Result<()>;
}

/// Reads an agent's settings. The flag says whether an upstream is named.
type Inspect = fn(&Invocation, bool) -> Result<Box<dyn Agent>>;

/// By the names of their programs and packages.
const AGENTS: [(&[&str], Inspect); 5] = [
    (&["claude", "claude-code"], claude::inspect),
    (&["codex"], codex::inspect),
    (&["opencode", "opencode-ai"], opencode::inspect),
    (&["qwen", "qwen-code"], qwen::inspect),
    (&["aider", "aider-chat"], aider::inspect),
];

pub(super) fn is_known(name: &str) -> bool {
    AGENTS.iter().any(|(names, _)| names.contains(&name))
}

/// `None` for a command that is no known agent.
pub(super) fn inspect(typed: &Invocation, has_upstream: bool) -> Result<Option<Box<dyn Agent>>> {
    match AGENTS.iter().find(|(names, _)| names.contains(&typed.name().as_str())) {
        Some((_, inspect)) => inspect(typed, has_upstream).map(Some),
        None if has_upstream => Ok(None),
        None => check_dotenv(typed).and_then(|()| check_wrapped(typed)).map(|()| None),
    }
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

/// A script may start an agent that has a server of its own, from which the variables would move it.
fn check_wrapped(typed: &Invocation) -> Result<()> {
    let line = typed.arguments.join(" ".as_ref()).to_string_lossy().into_owned();
    let usual = Server::of_variables(&typed.variables)?;
    let is_named = |name: &&str| line.split([' ', ';', '/', '&', '|']).any(|word| word == *name);
    for (names, inspect) in AGENTS.iter().filter(|(names, _)| names.iter().any(is_named)) {
        let alone = Invocation { arguments: Vec::new(), ..typed.clone() };
        let own = inspect(&alone, false).ok().and_then(|agent| agent.account().server);
        if own.is_some_and(|own| usual.iter().all(|(_, server)| server.url != own)) {
            bail!(
                "this command seems to start {0}, whose settings name a server of its own; run {0} \
                 itself after the `--`, or pass --upstream URL",
                names[0]
            );
        }
    }
    Ok(())
}
