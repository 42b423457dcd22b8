//! Claude Code. The `env` of its settings files outranks the environment.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{Agent, Profile, PromptSize};
use crate::commands::enabled;
use crate::commands::run::bypass::{Bypass, RouteVariables, unknown_keys};
use crate::commands::run::destination::{Account, Credential, GivenKey, Payer, STAND_IN};
use crate::commands::run::files::{self, string};
use crate::commands::run::invocation::{Invocation, Variables};
use crate::commands::run::launch::Launch;
use crate::commands::run::server::{Server, Style};
use crate::net::{Login, Vendor};

pub(super) const PROFILE: Profile = Profile {
    names: &["claude", "claude-code"],
    prompt: Some(PromptSize { fixed: 7_000, allowance: Some(32_000) }),
    route_variables: RouteVariables {
        patterns: &[
            "CLAUDE_CODE_USE_*",
            "CLAUDE_CODE_PROVIDER_*",
            "CLAUDE_CODE_API_BASE_URL",
            "ANTHROPIC_*_URL",
            "ANTHROPIC_*_SOCKET",
            "ANTHROPIC_PROFILE",
        ],
        known: &[
            BASE_URL,
            "CLAUDE_CODE_USE_CCR_V2",
            "CLAUDE_CODE_USE_COWORK_PLUGINS",
            "CLAUDE_CODE_USE_NATIVE_FILE_SEARCH",
            "CLAUDE_CODE_USE_POWERSHELL_TOOL",
            // A cloud's URL counts only while that cloud is switched on.
            "ANTHROPIC_AWS_*",
            "ANTHROPIC_BEDROCK_*",
            "ANTHROPIC_FOUNDRY_*",
            "ANTHROPIC_GOOGLE_CLOUD_*",
            "ANTHROPIC_VERTEX_*",
        ],
    },
    remote_modes: &["--cloud", "--environment", "--bg", "--background", "attach", "ultrareview"],
    read,
};

const BASE_URL: &str = "ANTHROPIC_BASE_URL";
/// In the order that Claude Code prefers them.
const KEYS: [&str; 2] = ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"];
/// The ends of the names of the switches that are known to choose a cloud.
const CLOUDS: [&str; 7] = [
    "ANTHROPIC_AWS",
    "ANTHROPIC_GOOGLE_CLOUD",
    "BEDROCK",
    "FOUNDRY",
    "GATEWAY",
    "MANTLE",
    "VERTEX",
];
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
const MANAGED_FOLDER: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode"
} else if cfg!(windows) {
    r"C:\Program Files\ClaudeCode"
} else {
    "/etc/claude-code"
};

struct Claude {
    server: Server,
    variables: Variables,
    /// The `env` of all its settings files.
    from_files: Variables,
    /// What `--settings` holds.
    from_flag: Value,
    credential: Credential,
    given: Vec<GivenKey>,
    model: Option<String>,
}

fn read(typed: &Invocation, bypasses: &mut Vec<Bypass>) -> Result<Box<dyn Agent>> {
    let own_folder = typed.own_folder("CLAUDE_CONFIG_DIR", ".claude");
    let state = files::json(&typed.own_folder("CLAUDE_CONFIG_DIR", "").join(".claude.json"))?;
    let from_flag = match typed.flag(&["--settings"]) {
        Some(text) if text.trim_start().starts_with('{') => files::parse_json(&text, "--settings")?,
        Some(path) if !typed.folder.join(&path).is_file() => {
            bail!("--settings {path}: there is no such file")
        }
        Some(path) => files::json(&typed.folder.join(path))?,
        None => Value::Null,
    };
    let is_interactive = !typed.has_flag(&["-p", "--print"]);
    let mut settings = json!({"env": state["env"]});
    for (path, is_projects) in settings_files(typed, &own_folder) {
        let layer = files::json(&path)?;
        // Claude Code asks before it believes a project's settings. trimtab must not skip that.
        let is_unapproved = is_projects && is_interactive && !is_trusted(&state, &typed.folder);
        if is_unapproved && string(&layer["env"][BASE_URL]).is_some() {
            let place = path.display();
            let setting = format!("{BASE_URL} in {place}, a folder that it does not trust yet");
            bypasses.push(Bypass::Avoidable(setting));
        }
        files::merge(&mut settings, layer);
    }
    files::merge(&mut settings, from_flag.clone());
    for path in managed_files() {
        let layer = files::json(&path)?;
        let variables = files::variables(&layer["env"]);
        let mut names = PROFILE.route_variables.unknown(&variables);
        names.extend(variables.get(BASE_URL).map(|_| BASE_URL.to_owned()));
        bypasses
            .extend(names.iter().map(|it| Bypass::Fixed(format!("{it} in {}", path.display()))));
        files::merge(&mut settings, layer);
    }
    let saved = files::json(&own_folder.join(".credentials.json"))?;
    let keys = [unknown_keys(&settings, &[]), unknown_keys(&saved, &[])].concat();
    bypasses.extend(keys.iter().map(|key| Bypass::Fixed(format!("{key} in its files"))));

    let from_files = files::variables(&settings["env"]);
    let variables = typed.variables.overridden_by(&from_files);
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
        None => saved_credential(&variables, &state, &saved),
    };
    let model = typed.flag(&["--model"]).or(variables.get("ANTHROPIC_MODEL").map(str::to_owned));
    Ok(Box::new(Claude {
        server: Server::anthropic(&variables)?,
        given: GivenKey::among(&typed.variables, &KEYS),
        model: model.filter(|name| !ALIASES.contains(&name.trim_end_matches("[1m]"))),
        variables,
        from_files,
        from_flag,
        credential,
    }))
}

/// The settings files in rising order of rank, each with whether it comes with the project.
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

/// An administrator's settings, which outrank all others.
fn managed_files() -> Vec<PathBuf> {
    let folder = Path::new(MANAGED_FOLDER);
    let added =
        std::fs::read_dir(folder.join("managed-settings.d")).into_iter().flatten().flatten();
    let added =
        added.map(|it| it.path()).filter(|it| it.extension().is_some_and(|it| it == "json"));
    let mut paths = Vec::from_iter(added);
    paths.sort();
    paths.insert(0, folder.join("managed-settings.json"));
    paths
}

fn is_trusted(state: &Value, folder: &Path) -> bool {
    let project = |folder: &Path| &state["projects"][&*folder.to_string_lossy()];
    folder.ancestors().any(|folder| project(folder)["hasTrustDialogAccepted"] == true)
}

/// On macOS the login itself is in the keychain, and only its account is in the state file.
fn saved_credential(variables: &Variables, state: &Value, saved: &Value) -> Credential {
    let has_login =
        variables.get("CLAUDE_CODE_OAUTH_TOKEN").is_some() || saved["claudeAiOauth"].is_object();
    match string(&state["primaryApiKey"]) {
        Some(key) if !has_login => Credential::stored(".claude.json", Some(key)),
        _ if has_login || state["oauthAccount"].is_object() => Credential::Login(Login::Claude),
        _ => Credential::None,
    }
}

impl Claude {
    /// What this run has for each variable that `trimtab enable` has put in the user's file.
    fn in_place_of_enabled(&self, launch: &Launch) -> Result<Vec<(String, String)>> {
        let value = |name: &str| {
            let stand_in = (name == KEYS[0] && launch.payer != Payer::Own && self.given.is_empty())
                .then_some(STAND_IN);
            launch
                .get(name)
                .or(self.variables.get(name))
                .or(stand_in)
                .unwrap_or_default()
                .to_owned()
        };
        let settings = enabled::settings_of(PROFILE.names[0])?;
        Ok(files::members(&settings["env"]).map(|(name, _)| (name.into(), value(name))).collect())
    }
}

impl Agent for Claude {
    fn account(&self) -> Account {
        let lines = self.from_files.get("ANTHROPIC_CUSTOM_HEADERS").unwrap_or_default().lines();
        Account {
            server: Some(self.server.url.clone()),
            has_other_servers: false,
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

    fn variables(&self) -> Option<&Variables> {
        Some(&self.variables)
    }

    fn resuming_arguments(&self, typed: &Invocation, session: &str) -> Option<Vec<String>> {
        let kept = ["--settings", "--setting-sources", "--model"].into_iter();
        let kept = kept.filter_map(|flag| Some([flag.to_owned(), typed.flag(&[flag])?]));
        Some(kept.flatten().chain(["--resume".into(), session.into()]).collect())
    }

    fn settle(&self, launch: &mut Launch) -> Result<(PathBuf, Value)> {
        let path = launch.typed.own_folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json");
        let mut variables = json!({BASE_URL: launch.url_for(&self.server)});
        if let Some(local) = &launch.local_model {
            let own = files::json(&path)?;
            let model = string(&own["model"]).filter(|it| launch.lists_model(it));
            for name in MODELS.into_iter().filter(|name| self.variables.get(name).is_none()) {
                variables[name] = model.unwrap_or(&local.name).into();
            }
        }
        if launch.payer != Payer::Own && self.credential == Credential::None {
            variables[KEYS[0]] = STAND_IN.into();
        }
        Ok((path, json!({"env": variables})))
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        launch.set(BASE_URL, launch.url_for(&self.server));
        if let Some(model) = launch.local_model.as_ref().map(|it| it.name.clone()) {
            MODELS.iter().for_each(|name| launch.set_unless_set(name, &model));
        }
        let outranked = launch.variables.iter().filter(|(name, _)| self.from_files.has(name));
        let mut pinned = Vec::from_iter(outranked.cloned());
        pinned.extend(self.in_place_of_enabled(launch)?);
        if let Some(url) = launch.upstream_url(Style::Root) {
            // Claude Code may have settings that trimtab has not read, or be given more while it
            // runs.
            pinned.push((BASE_URL.into(), url));
            pinned.extend(CLOUDS.map(|cloud| (format!("CLAUDE_CODE_USE_{cloud}"), String::new())));
        }
        if !pinned.is_empty() {
            // Only `--settings` outranks those files, and it is read once.
            let mut settings = self.from_flag.clone();
            files::merge(&mut settings, json!({"env": Value::from_iter(pinned)}));
            let path = launch.settings_file(&settings)?;
            if !launch.replace_flag(&["--settings"], &path) {
                launch.arguments.splice(0..0, ["--settings".into(), path.into()]);
            }
        }
        if self.given.is_empty() {
            launch.give_stand_in(KEYS[0]);
        }
        Ok(())
    }
}
