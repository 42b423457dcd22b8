//! The agents that `run` knows by name. All that it knows of one is in that agent's file, which
//! opens with its [`Profile`]. `run` reads their settings, and never writes them.

mod aider;
mod claude;
mod codex;
mod copilot;
mod opencode;
mod pi;
mod qwen;

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::Value;

pub(super) use opencode::CONTENT as OPENCODE_CONTENT;

use super::bypass::{self, Bypass, RouteVariables};
use super::destination::Account;
use super::invocation::{Invocation, Variables};
use super::launch::Launch;
use super::server::Server;

pub(in crate::commands) static PROFILES: [Profile; 7] = [
    claude::PROFILE,
    codex::PROFILE,
    opencode::PROFILE,
    qwen::PROFILE,
    aider::PROFILE,
    pi::PROFILE,
    copilot::PROFILE,
];

const MODEL_FLAGS: &[&str] = &["-m", "--model"];

/// What holds for an agent however it is set up.
pub(in crate::commands) struct Profile {
    /// The name of the agent's program, and then those of its packages.
    pub(in crate::commands) names: &'static [&'static str],
    /// The size of the agent's prompt, or `None` if that was not measured.
    pub(in crate::commands) prompt: Option<PromptSize>,
    route_variables: RouteVariables,
    /// The flags and subcommands that hand the work to a process which trimtab does not start.
    remote_modes: &'static [&'static str],
    read: ReadSettings,
}

/// Reads an agent's settings, and adds the bypasses among them to the list.
type ReadSettings = fn(&Invocation, &mut Vec<Bypass>) -> Result<Box<dyn Agent>>;

#[derive(Clone, Copy)]
pub(in crate::commands) struct PromptSize {
    /// About how many tokens precede the history in a fresh installation, once the tools that the
    /// agent has not used are folded.
    pub(in crate::commands) fixed: u32,
    pub(in crate::commands) allowance: Option<u32>,
}

/// An agent as its settings make it.
pub(super) trait Agent {
    /// Where the agent would go alone, and with which credential.
    fn account(&self) -> Account;

    /// The servers that [`Self::point`] asks a URL for.
    fn servers(&self) -> Vec<Server>;

    /// The model that the user named for this run, as the server knows it.
    fn model(&self) -> Option<String>;

    /// The agent's variables, if its own files add to those of the command.
    fn variables(&self) -> Option<&Variables> {
        None
    }

    /// The agent's arguments that resume `session`, with the same server and model as this run.
    fn resuming_arguments(&self, _typed: &Invocation, _session: &str) -> Option<Vec<String>> {
        None
    }

    /// Adds the flags and variables that lead the agent to the proxy, and makes those that
    /// `launch` has already outrank its files. With an upstream, it also switches off each
    /// [`Bypass::Avoidable`] that was found in its settings.
    fn point(&self, launch: &mut Launch) -> Result<()>;

    /// The user's own file of settings, and what it must hold to do for good what [`Self::point`]
    /// does for one run.
    fn settle(&self, launch: &mut Launch) -> Result<(PathBuf, Value)> {
        bail!("{0} cannot be enabled; use `trimtab run -- {0}`", launch.typed.name())
    }
}

/// An agent whose requests can be led through the proxy.
pub(super) struct Inspected {
    pub(super) agent: Box<dyn Agent>,
    /// The settings that [`Self::point`] switches off, in words.
    pub(super) switched_off: Vec<String>,
    variables: Variables,
    route_variables: Vec<String>,
}

pub(super) fn find(name: &str) -> Option<&'static Profile> {
    PROFILES.iter().find(|profile| profile.names.contains(&name))
}

impl Profile {
    /// Reads the agent's settings, and fails if one of them would lead requests round the proxy.
    pub(super) fn inspect(&self, typed: &Invocation, has_upstream: bool) -> Result<Inspected> {
        let name = self.names[0];
        let modes = self.remote_modes.iter().filter(|mode| typed.has_mode(mode));
        let mut bypasses = modes.map(|mode| Bypass::Fixed(format!("`{name} {mode}`"))).collect();
        let agent = (self.read)(typed, &mut bypasses)?;
        let variables = agent.variables().unwrap_or(&typed.variables).clone();
        let route_variables = self.route_variables.unknown(&variables);
        bypasses.extend(route_variables.iter().cloned().map(Bypass::Avoidable));
        let switched_off = bypass::judge(name, bypasses, has_upstream)?;
        Ok(Inspected { agent, switched_off, variables, route_variables })
    }
}

impl Inspected {
    pub(super) fn point(&self, launch: &mut Launch) -> Result<()> {
        launch.avoid_outbound_proxy(&self.variables);
        self.route_variables.iter().for_each(|name| launch.set(name, ""));
        self.agent.point(launch)
    }
}
