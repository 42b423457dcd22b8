//! The command as it is started: with flags and variables that lead it to the proxy.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempPath;

use super::destination::{Payer, STAND_IN};
use super::invocation::{Invocation, Variables};
use super::server::{Server, Style};

const LOOPBACK: &str = "127.0.0.1";

pub(super) struct Launch<'a> {
    pub(super) typed: &'a Invocation,
    pub(super) arguments: Vec<OsString>,
    pub(super) variables: Vec<(String, String)>,
    pub(super) ports: Ports,
    pub(super) payer: Payer,
    /// The model to use on a local upstream, whose models no agent knows by name.
    pub(super) local_model: Option<LocalModel>,
    /// They are deleted when the command has ended.
    files: Vec<TempPath>,
}

/// Where the proxy listens, as origins such as `http://127.0.0.1:40123`.
pub(super) enum Ports {
    /// An upstream is named, and takes everything.
    One(String),
    /// Each server has a port of its own, so the URL that the command used tells where it was going.
    Each(Vec<(Server, String)>),
}

pub(super) struct LocalModel {
    pub(super) name: String,
    /// The user named none, so this is the server's first.
    pub(super) is_picked: bool,
    /// All that the server lists.
    pub(super) listed: Vec<String>,
}

impl<'a> Launch<'a> {
    pub(super) fn new(
        typed: &'a Invocation,
        ports: Ports,
        payer: Payer,
        local_model: Option<LocalModel>,
    ) -> Self {
        let (arguments, variables) = (typed.arguments.clone(), no_proxy(&typed.variables));
        Self { typed, arguments, variables, ports, payer, local_model, files: Vec::new() }
    }

    pub(super) fn has_upstream(&self) -> bool {
        matches!(self.ports, Ports::One(_))
    }

    /// The URL that takes the place of `server`'s, which must be one that the agent has listed.
    pub(super) fn url_for(&self, server: &Server) -> String {
        match (&self.ports, server.style) {
            (Ports::One(origin), Style::Versioned) => format!("{origin}/v1"),
            (Ports::One(origin), Style::Root) => origin.clone(),
            (Ports::Each(ports), _) => {
                let port = ports.iter().find(|(it, _)| it == server);
                server.at(&port.expect("every listed server has a port").1)
            }
        }
    }

    pub(super) fn picked_model(&self) -> Option<String> {
        self.local_model.as_ref().filter(|it| it.is_picked).map(|it| it.name.clone())
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.push((name.to_owned(), value.into()));
    }

    pub(super) fn set_unless_set(&mut self, name: &str, value: impl Into<String>) {
        if self.typed.variables.get(name).is_none() {
            self.set(name, value);
        }
    }

    /// Agents do not start without a key, even where the upstream needs none of theirs.
    pub(super) fn give_stand_in(&mut self, variable: &str) {
        if self.payer != Payer::Own {
            self.set_unless_set(variable, STAND_IN);
        }
    }

    /// Adds a flag after the user's own, so that it outranks them.
    pub(super) fn add_flag(&mut self, flag: &str, value: impl AsRef<std::ffi::OsStr>) {
        let end = self.arguments.iter().position(|it| it == "--").unwrap_or(self.arguments.len());
        self.arguments.splice(end..end, [flag.into(), value.as_ref().to_owned()]);
    }

    /// Gives a flag that the user typed another value. `index` is the argument that holds the value.
    pub(super) fn replace_value(&mut self, index: usize, flag: &str, value: &str) {
        let is_joined = self.arguments[index].to_string_lossy().starts_with(&format!("{flag}="));
        self.arguments[index] =
            if is_joined { format!("{flag}={value}") } else { value.into() }.into();
    }

    /// Writes settings to a private file, because other users can read a command line.
    pub(super) fn settings_file(&mut self, settings: &Value) -> Result<String> {
        let write = || {
            let mut file =
                tempfile::Builder::new().prefix("trimtab-").suffix(".json").tempfile()?;
            file.write_all(settings.to_string().as_bytes())?;
            std::io::Result::Ok(file.into_temp_path())
        };
        let path = write().context("cannot write a temporary file of settings")?;
        let shown = path.display().to_string();
        self.files.push(path);
        Ok(shown)
    }
}

/// Keeps the command from sending its requests for trimtab to an outbound proxy.
fn no_proxy(variables: &Variables) -> Vec<(String, String)> {
    let is_proxy =
        |name: &str| name.to_lowercase().strip_suffix("_proxy").is_some_and(|it| it != "no");
    if !variables.iter().any(|(name, _)| is_proxy(name)) {
        return Vec::new();
    }
    let extended = |(name, other): (&str, &str)| {
        let hosts = match variables.get(name).or(variables.get(other)) {
            // Python and curl take `*` for all hosts only when it stands alone.
            Some("*") => "*".to_owned(),
            Some(hosts) => format!("{hosts},{LOOPBACK}"),
            None => LOOPBACK.to_owned(),
        };
        (name.to_owned(), hosts)
    };
    [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")].map(extended).into()
}
