//! The record of what `trimtab enable` has set up. The service takes its routes from it, `disable`
//! undoes it, and `run` looks through it at the agents' own settings.

mod change;
mod syntax;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::change::{Change, Edit, read, write};
pub(super) use self::syntax::{parse_json, parse_toml};
use crate::net::Login;
use crate::state;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) program: Program,
    pub(super) listen: SocketAddr,
    pub(super) admin_listen: SocketAddr,
    /// The named upstreams for which the agents were set up.
    pub(super) upstreams: Vec<String>,
    /// The change to trimtab's own settings.
    pub(super) settings: Change,
    pub(super) agents: BTreeMap<String, EnabledAgent>,
    /// The folders that were made for these files, which go again if they are left empty.
    pub(super) folders: Vec<PathBuf>,
}

/// What the service manager starts.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Program {
    pub(super) path: PathBuf,
    pub(super) version: String,
    pub(super) variables: Vec<(String, String)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct EnabledAgent {
    pub(super) change: Change,
    /// Each route by the name that it has in the agent's URL.
    pub(super) routes: BTreeMap<String, Route>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Route {
    /// To the server at this URL, which the agent would have used alone.
    Own(String),
    /// To the named upstreams. The account decides which credentials may follow.
    Upstream(SavedAccount),
}

/// What the service needs to know of an agent's account, since it lacks the user's variables.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedAccount {
    pub(super) server: Option<String>,
    pub(super) speaks_messages: bool,
    pub(super) credential: SavedCredential,
    /// Each given key, after the name of its variable.
    pub(super) given: Vec<(String, String)>,
    pub(super) headers: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum SavedCredential {
    /// None that is tied to a server.
    Free,
    Stored(Option<String>),
    Login(Login),
}

impl Record {
    pub(super) fn path() -> Result<PathBuf> {
        Ok(own_folder()?.join("enabled.json"))
    }

    /// `None` if trimtab is not enabled.
    pub(super) fn load() -> Result<Option<Self>> {
        let Some(path) = Self::path().ok().filter(|it| it.is_file()) else { return Ok(None) };
        let record = read(&path)?.map(|text| serde_json::from_str(&text).ok());
        let damaged = || {
            format!(
                "{} is damaged; take trimtab's URLs out of your agents' settings, and delete it",
                path.display()
            )
        };
        record.map(|it| it.with_context(damaged)).transpose()
    }

    pub(super) fn to_text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)?)
    }
}

/// Where the key is kept that `--api-key-env` named, since a service has none of a shell's variables.
pub(super) fn key_path() -> Result<PathBuf> {
    Ok(own_folder()?.join("upstream.key"))
}

fn own_folder() -> Result<PathBuf> {
    state::own_folder().context("cannot find your home folder; set HOME")
}

/// The text of an agent's file as it would be if trimtab were not enabled.
pub(super) fn without_changes(path: &Path, text: String) -> Result<String> {
    let agents = Record::load()?.map(|it| it.agents).unwrap_or_default();
    let is_same = |other: &Path| other.canonicalize().ok() == path.canonicalize().ok();
    let Some(agent) = agents.values().find(|it| is_same(&it.change.path)) else { return Ok(text) };
    let undone = agent.change.undo(read(path)?.as_deref())?.unwrap_or_default();
    Ok(undone.trim_start_matches(syntax::BOM).to_owned())
}

/// All that was set in an agent's file, as one object. It is null if the agent is not enabled.
pub(super) fn settings_of(agent: &str) -> Result<Value> {
    let agent = Record::load()?.and_then(|mut it| it.agents.remove(agent));
    let mut settings = Value::Null;
    for Edit { keys, value } in agent.map(|it| it.change.edits).unwrap_or_default() {
        *keys.iter().fold(&mut settings, |parent, key| &mut parent[key]) = value;
    }
    Ok(settings)
}
