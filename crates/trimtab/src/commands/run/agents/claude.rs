//! Claude Code. The `env` of its settings files outranks the environment.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::Agent;
use crate::commands::run::destination::{Account, Credential, GivenKey};
use crate::commands::run::files::{self, string};
use crate::commands::run::invocation::{Invocation, Variables};
use crate::commands::run::launch::Launch;
use crate::commands::run::server::Server;
use crate::net::{Login, Vendor};

const BASE_URL: &str = "ANTHROPIC_BASE_URL";
/// In the order that Claude Code prefers them.
const KEYS: [&str; 2] = ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"];
/// Each of these sends requests to a cloud's own API, whatever the base URL.
const CLOUDS: [&str; 3] =
    ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];
/// Subagents and small jobs have models of their own, which a local server does not have.
const MODELS: [&str; 6] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
];
/// Names that Claude Code looks up in those variables.
const ALIASES: [&str; 6] = ["default", "haiku", "sonnet", "opus", "opusplan", "fable"];
const MANAGED_SETTINGS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode/managed-settings.json"
} else if cfg!(windows) {
    r"C:\Program Files\ClaudeCode\managed-settings.json"
} else {
    "/etc/claude-code/managed-settings.json"
};

struct Claude {
    server: Server,
    /// The `env` of all its settings files.
    from_files: Variables,
    /// What `--settings` holds.
    from_flag: Value,
    credential: Credential,
    given: Vec<GivenKey>,
    model: Option<String>,
}

pub(super) fn inspect(typed: &Invocation, has_upstream: bool) -> Result<Box<dyn Agent>> {
    let own_folder = typed.own_folder("CLAUDE_CONFIG_DIR", ".claude");
    let state = files::json(&typed.own_folder("CLAUDE_CONFIG_DIR", "").join(".claude.json"))?;
    let from_flag = match typed.flag(&["--settings"]) {
        Some(text) if text.trim_start().starts_with('{') => files::parse_json(&text, "--settings")?,
        Some(path) if !Path::new(&path).is_file() => {
            bail!("--settings {path}: there is no such file")
        }
        Some(path) => files::json(Path::new(&path))?,
        None => Value::Null,
    };
    let is_interactive = !typed.has_flag(&["-p", "--print"]);
    let mut settings = json!({"env": state["env"]});
    for (path, is_projects) in settings_files(typed, &own_folder) {
        let layer = files::json(&path)?;
        // Claude Code asks before it believes a project's settings. trimtab must not skip that.
        let is_unapproved = is_projects && is_interactive && !is_trusted(&state, &typed.folder);
        if is_unapproved && !has_upstream && string(&layer["env"][BASE_URL]).is_some() {
            bail!(
                "{} sets {BASE_URL}, and Claude Code does not trust this folder yet; start claude \
                 alone once, or pass --upstream URL",
                path.display()
            );
        }
        files::merge(&mut settings, layer);
    }
    files::merge(&mut settings, from_flag.clone());
    let managed = files::json(Path::new(MANAGED_SETTINGS))?;
    if string(&managed["env"][BASE_URL]).is_some() {
        bail!(
            "{MANAGED_SETTINGS} sets {BASE_URL}, which nothing can override; ask for it to name a trimtab"
        );
    }
    files::merge(&mut settings, managed);

    let from_files = files::variables(&settings["env"]);
    let variables = typed.variables.overridden_by(&from_files);
    let is_on = |name: &&&str| variables.get(name).is_some_and(|it| !["0", "false"].contains(&it));
    if let Some(cloud) = CLOUDS.iter().find(is_on) {
        bail!(
            "{cloud} sends Claude Code to an API that trimtab cannot stand in front of; unset it"
        );
    }
    let is_declined = |key: &GivenKey| {
        let declined = state["customApiKeyResponses"]["rejected"].as_array().into_iter().flatten();
        is_interactive && declined.filter_map(string).any(|ending| key.value.ends_with(ending))
    };
    let keys = GivenKey::among(&variables, &KEYS);
    let credential = match keys.iter().find(|key| !is_declined(key)) {
        Some(key) if from_files.get(key.name).is_some() => {
            Credential::stored("Claude Code's settings", Some(&key.value))
        }
        Some(key) => key.credential(),
        None if string(&settings["apiKeyHelper"]).is_some() => {
            Credential::stored("apiKeyHelper", None)
        }
        None => saved_credential(&variables, &state, &own_folder)?,
    };
    let model = typed.flag(&["--model"]).or(variables.get("ANTHROPIC_MODEL").map(str::to_owned));
    Ok(Box::new(Claude {
        server: Server::anthropic(&variables)?,
        given: GivenKey::among(&typed.variables, &KEYS),
        model: model.filter(|name| !ALIASES.contains(&name.trim_end_matches("[1m]"))),
        from_files,
        from_flag,
        credential,
    }))
}

/// In rising order of rank, each with whether it comes with the project.
fn settings_files(typed: &Invocation, own_folder: &Path) -> Vec<(PathBuf, bool)> {
    let wanted = typed.flag(&["--setting-sources"]).unwrap_or("user,project,local".into());
    let (users, project) = (own_folder.join("settings.json"), typed.folder.join(".claude"));
    let all = [
        ("user", users.clone()),
        ("project", project.join("settings.json")),
        ("local", project.join("settings.local.json")),
        ("local", typed.git_root().unwrap_or(&typed.folder).join(".claude/settings.local.json")),
    ];
    let read = all.into_iter().filter(|(source, _)| wanted.contains(source));
    read.map(|(_, path)| (path.clone(), path != users)).collect()
}

fn is_trusted(state: &Value, folder: &Path) -> bool {
    let project = |folder: &Path| &state["projects"][&*folder.to_string_lossy()];
    folder.ancestors().any(|folder| project(folder)["hasTrustDialogAccepted"] == true)
}

/// On macOS the login itself is in the keychain, and only its account is in the state file.
fn saved_credential(variables: &Variables, state: &Value, own_folder: &Path) -> Result<Credential> {
    let has_login = variables.get("CLAUDE_CODE_OAUTH_TOKEN").is_some()
        || files::json(&own_folder.join(".credentials.json"))?["claudeAiOauth"].is_object();
    Ok(match string(&state["primaryApiKey"]) {
        Some(key) if !has_login => Credential::stored(".claude.json", Some(key)),
        _ if has_login || state["oauthAccount"].is_object() => Credential::Login(Login::Claude),
        _ => Credential::None,
    })
}

impl Agent for Claude {
    fn account(&self) -> Account {
        let lines = self.from_files.get("ANTHROPIC_CUSTOM_HEADERS").unwrap_or_default().lines();
        Account {
            server: Some(self.server.url.clone()),
            api: Vendor::Anthropic,
            credential: self.credential.clone(),
            given: self.given.clone(),
            headers: lines.filter_map(|line| Some(line.split_once(':')?.0.trim().into())).collect(),
        }
    }

    fn servers(&self) -> Vec<Server> {
        vec![self.server.clone()]
    }

    fn model(&self) -> Option<String> {
        self.model.clone()
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        if self.given.is_empty() {
            launch.give_stand_in(KEYS[0]);
        }
        let mut overrides = vec![(BASE_URL, launch.url_for(&self.server))];
        if let Some(model) = &launch.local_model {
            let unset =
                MODELS.into_iter().filter(|name| launch.typed.variables.get(name).is_none());
            overrides.extend(unset.map(|name| (name, model.name.clone())));
        }
        overrides.iter().for_each(|(name, value)| launch.set(name, value));
        overrides.retain(|(name, _)| self.from_files.iter().any(|(set, _)| set == *name));
        if !overrides.is_empty() {
            // Only `--settings` outranks those files, and it is read once.
            let mut settings = self.from_flag.clone();
            files::merge(&mut settings, json!({"env": Value::from_iter(overrides)}));
            let path = launch.settings_file(&settings)?;
            match launch.typed.flags(&["--settings"]).pop() {
                Some((index, _)) => launch.replace_value(index, "--settings", &path),
                None => drop(launch.arguments.splice(0..0, ["--settings".into(), path.into()])),
            }
        }
        Ok(())
    }
}
