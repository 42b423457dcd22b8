//! Works out all that `enable` will change, and changes nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{AGENTS, manager};
use crate::commands::enabled::{self, Change, Edit, EnabledAgent, Record};
use crate::commands::{run, service};
use crate::settings::{self, Settings, Sources, UPSTREAMS_OWN};

pub(super) struct Plan {
    pub(super) record: Record,
    /// The files that the service reads.
    pub(super) own_files: Vec<Rewrite>,
    pub(super) agent_files: Vec<Rewrite>,
    /// The service has to start anew to see the changes.
    pub(super) restarts: bool,
    pub(super) scheme: &'static str,
    /// The changes in words.
    pub(super) lines: Vec<String>,
}

/// A file's text now and afterwards. `None` stands for no file.
pub(super) struct Rewrite {
    path: PathBuf,
    old: Option<String>,
    new: Option<String>,
}

impl Rewrite {
    /// `None` if the file has that text already.
    fn to(path: &Path, new: Option<String>) -> Result<Option<Self>> {
        let old = enabled::read(path)?;
        Ok((old != new).then(|| Self { path: path.into(), old, new }))
    }

    pub(super) fn apply(&self) -> Result<()> {
        let is_untouched = enabled::read(&self.path)? == self.old;
        ensure!(is_untouched, "{} was edited meanwhile; try again", self.path.display());
        enabled::write(&self.path, self.new.as_deref())
    }

    pub(super) fn revert(&self) -> Result<()> {
        match enabled::read(&self.path)? == self.new {
            true => enabled::write(&self.path, self.old.as_deref()),
            false => Ok(()),
        }
    }
}

impl Plan {
    pub(super) fn new(
        named: &[String],
        sources: &Sources,
        earlier: Option<&Record>,
    ) -> Result<Self> {
        let settings = sources.load()?;
        let mut agents = earlier.map(|it| it.agents.clone()).unwrap_or_default();
        check(&settings, !named.is_empty() || !agents.is_empty())?;
        let (mut lines, mut own_files, mut agent_files) = (Vec::new(), Vec::new(), Vec::new());

        let mut given = sources.to_save()?;
        if let Some(at) = given.iter().position(|(key, _)| *key == "api_key_env") {
            let (path, key) = (enabled::key_path()?, std::env::var(&given[at].1)?);
            let rewrite = Rewrite::to(&path, Some(key))?;
            lines.extend(rewrite.iter().map(|_| format!("Copy the key to {}", path.display())));
            own_files.extend(rewrite);
            given.retain(|(key, _)| !["api_key_env", "api_key_file"].contains(key));
            given.push(("api_key_file", path.display().to_string()));
        }
        let path = settings::default_file().context("cannot find your home folder; set HOME")?;
        let earlier_change = earlier.map(|it| &it.settings);
        let edits = settings_edits(&path, given, earlier_change)?;
        let (change, text) = Change::plan(&path, edits, earlier_change)?;
        let rewrite = Rewrite::to(&path, text)?;
        lines.extend(rewrite.iter().flat_map(|_| describe(&change)));
        own_files.extend(rewrite);

        let upstreams = super::named_upstreams(&settings);
        let has_new_upstream = earlier.is_some_and(|it| it.upstreams != upstreams);
        // This shell may lack the variables that an agent was enabled with, so one that is not named
        // stays as it is for as long as it can.
        let has_moved = has_new_upstream || earlier.is_some_and(|it| it.listen != settings.listen);
        let is_named = |name: &str| named.iter().any(|it| it.eq_ignore_ascii_case(name));
        if let Some(other) =
            agents.keys().find(|it| has_new_upstream && !named.is_empty() && !is_named(it))
        {
            bail!(
                "the service has one upstream for all agents, so this would move {other} too; name \
                 it as well, or run `trimtab disable {other}` first"
            );
        }
        for name in AGENTS {
            let old = agents.get(name).map(|it| &it.change);
            if !(is_named(name) || has_moved && old.is_some()) {
                continue;
            }
            let setup = run::set_up(name, sources.load()?)?;
            lines.extend(setup.lines.iter().map(|line| format!("{name}: {line}")));
            if let Some(old) = old.filter(|it| it.path != setup.file) {
                lines.push(format!("Take the earlier change out of {}", old.path.display()));
                agent_files.extend(Rewrite::to(&old.path, old.undone()?)?);
            }
            let (change, text) = Change::plan(&setup.file, Edit::all_in(&setup.settings), old)?;
            let rewrite = Rewrite::to(&setup.file, text)?;
            lines.extend(rewrite.iter().flat_map(|_| describe(&change)));
            agent_files.extend(rewrite);
            agents.insert(name.to_owned(), EnabledAgent { change, routes: setup.routes });
        }

        let (record_path, service_file) = (Record::path()?, manager::file()?);
        let written = own_files.iter().chain(&agent_files).map(|it| &it.path);
        let parents =
            written.chain([&record_path, &service_file]).flat_map(|it| it.ancestors().skip(1));
        let mut folders = BTreeSet::from_iter(parents.filter(|it| !it.exists()).map(PathBuf::from));
        folders.extend(earlier.iter().flat_map(|it| it.folders.clone()));
        let record = Record {
            program: manager::program()?,
            listen: settings.listen,
            admin_listen: settings.admin_listen,
            upstreams,
            settings: change,
            agents,
            folders: Vec::from_iter(folders),
        };
        own_files.splice(0..0, Rewrite::to(&record_path, Some(record.to_text()?))?);
        let restarts = !own_files.is_empty() || !service_file.exists();
        let scheme = if settings.tls.is_some() { "https" } else { "http" };
        Ok(Self { record, own_files, agent_files, restarts, scheme, lines })
    }
}

fn check(settings: &Settings, has_agents: bool) -> Result<()> {
    service::check(settings, settings.listen)?;
    ensure!(
        settings.listen.port() != 0 && settings.admin_listen.port() != 0,
        "a service needs the same ports at each start, so --listen and --admin-listen cannot be 0"
    );
    if !has_agents {
        return Ok(());
    }
    ensure!(
        settings.tls.is_none() && settings.access.clients.is_empty(),
        "agents cannot be enabled with client keys or TLS; name no agent, and set them up by hand"
    );
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_uppercase()];
        spellings.iter().find_map(|it| std::env::var(it).ok().filter(|it| !it.is_empty()))
    };
    let is_direct = variable("no_proxy").is_some_and(|it| it == "*" || it.contains("127.0.0.1"));
    ensure!(
        is_direct
            || ["http_proxy", "https_proxy", "all_proxy"]
                .into_iter()
                .all(|it| variable(it).is_none()),
        "agents would send their requests for trimtab to your outbound proxy; add 127.0.0.1 to \
         NO_PROXY, in your shell's profile too"
    );
    Ok(())
}

/// The `given` settings, on top of those that were saved before.
fn settings_edits(
    path: &Path,
    given: Vec<(&str, String)>,
    earlier: Option<&Change>,
) -> Result<Vec<Edit>> {
    let present = Change::settings_in(path)?;
    let spelling = |key: &str| {
        let mut written = present.as_object().into_iter().flatten().map(|(key, _)| key);
        written.find(|it| settings::normal_key(it) == key).map_or(key.to_owned(), String::clone)
    };
    let mut edits = earlier.map(Change::edits_in_force).transpose()?.unwrap_or_default();
    let is_moved =
        |(key, url): &(&str, String)| *key == "upstream" && present[spelling(key)] != *url;
    let outdated: &[&str] = if given.iter().any(is_moved) {
        &UPSTREAMS_OWN
    } else if given.iter().any(|(key, _)| *key == "api_key_file") {
        &["api_key_env"]
    } else {
        &[]
    };
    let removed = outdated.iter().map(|key| (*key, Value::Null));
    for (key, value) in removed.chain(given.into_iter().map(|(key, text)| (key, text.into()))) {
        let keys = vec![spelling(key)];
        edits.retain(|it| it.keys != keys);
        edits.push(Edit { keys, value });
    }
    edits.sort_by(|a, b| a.keys.cmp(&b.keys));
    Ok(edits)
}

fn describe(change: &Change) -> Vec<String> {
    let line = |Edit { keys, value }: &Edit| {
        let (name, text) = (keys.join("."), value.to_string());
        let may_be_secret = ["client_keys", "admin_token"].contains(&&*settings::normal_key(&name))
            || text.contains(':') && text.contains(['@', '?']);
        match value {
            Value::Null => format!("  remove {name}"),
            _ if may_be_secret => format!("  set {name}"),
            _ => format!("  set {name} = {text}"),
        }
    };
    let heading = format!("In {}:", change.path.display());
    [heading].into_iter().chain(change.edits.iter().map(line)).collect()
}
