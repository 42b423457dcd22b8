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
    /// Temporary settings files, which are deleted when the command has ended.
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
    /// The user named no model, so this is the server's first.
    pub(super) is_picked: bool,
    /// All the models that the server lists.
    pub(super) listed: Vec<String>,
}

impl<'a> Launch<'a> {
    pub(super) fn new(
        typed: &'a Invocation,
        ports: Ports,
        payer: Payer,
        local_model: Option<LocalModel>,
    ) -> Self {
        let (arguments, variables) = (typed.arguments.clone(), Vec::new());
        Self { typed, arguments, variables, ports, payer, local_model, files: Vec::new() }
    }

    pub(super) fn has_upstream(&self) -> bool {
        matches!(self.ports, Ports::One(_))
    }

    /// The URL that takes the place of `server`'s, which must be one that the agent has listed.
    pub(super) fn url_for(&self, server: &Server) -> String {
        let Ports::Each(ports) = &self.ports else {
            return self.upstream_url(server.style).unwrap_or_default();
        };
        let port = ports.iter().find(|(it, _)| it == server);
        server.at(&port.expect("every listed server has a port").1)
    }

    /// The URL that leads to the upstream, if one is named.
    pub(super) fn upstream_url(&self, style: Style) -> Option<String> {
        match (&self.ports, style) {
            (Ports::One(origin), Style::Versioned) => Some(format!("{origin}/v1")),
            (Ports::One(origin), Style::Root) => Some(origin.clone()),
            (Ports::Each(_), _) => None,
        }
    }

    pub(super) fn picked_model(&self) -> Option<String> {
        self.local_model.as_ref().filter(|it| it.is_picked).map(|it| it.name.clone())
    }

    /// Whether a local upstream has this model.
    pub(super) fn lists_model(&self, model: &str) -> bool {
        self.local_model.as_ref().is_some_and(|it| it.listed.iter().any(|name| name == model))
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.push((name.to_owned(), value.into()));
    }

    /// What this launch has set a variable to. The last value holds.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.iter().rfind(|(it, _)| it == name).map(|(_, value)| &**value)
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

    /// Gives a flag another value, wherever the user typed it. Returns whether they did.
    pub(super) fn replace_flag(&mut self, spellings: &[&str], value: &str) -> bool {
        let typed = self.typed.flags(spellings);
        for (index, old) in &typed {
            let word = self.arguments[*index].to_string_lossy();
            let flag = word.strip_suffix(old).unwrap_or_default();
            self.arguments[*index] = format!("{flag}{value}").into();
        }
        !typed.is_empty()
    }

    /// Keeps a command with these `variables` from sending its requests for trimtab to a proxy.
    pub(super) fn avoid_outbound_proxy(&mut self, variables: &Variables) {
        self.variables.extend(no_proxy(variables));
    }

    /// Writes settings to a private file, because other users can read a command line.
    pub(super) fn settings_file(&mut self, settings: &Value) -> Result<String> {
        self.temporary_file(".json", &settings.to_string())
    }

    pub(super) fn temporary_file(&mut self, suffix: &str, text: &str) -> Result<String> {
        let write = || {
            let mut file = tempfile::Builder::new().prefix("trimtab-").suffix(suffix).tempfile()?;
            file.write_all(text.as_bytes())?;
            std::io::Result::Ok(file.into_temp_path())
        };
        let path = write().context("cannot write a temporary file of settings")?;
        let shown = path.display().to_string();
        self.files.push(path);
        Ok(shown)
    }
}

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
