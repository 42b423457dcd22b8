//! Codex. It ignores `OPENAI_BASE_URL` and `OPENAI_API_KEY`, and takes its settings from `-c`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{Agent, MODEL_FLAGS, Profile, PromptSize};
use crate::commands::enabled;
use crate::commands::run::bypass::{Bypass, RouteVariables, unknown_keys};
use crate::commands::run::destination::{Account, Credential, GivenKey, Payer};
use crate::commands::run::files::{self, members, string};
use crate::commands::run::invocation::Invocation;
use crate::commands::run::launch::Launch;
use crate::commands::run::server::{Server, Style};
use crate::net::{Login, Vendor, url};

pub(super) const PROFILE: Profile = Profile {
    names: &["codex"],
    prompt: Some(PromptSize { fixed: 6_500, allowance: None }),
    route_variables: RouteVariables {
        patterns: &["CODEX_*_BASE_URL", "CODEX_*PROVIDER"],
        known: &["CODEX_OSS_BASE_URL", "CODEX_*AUTHAPI_BASE_URL", "CODEX_*JWKS_BASE_URL"],
    },
    remote_modes: &["--remote", "--cloud", "cloud", "queue"],
    read,
};

/// The settings that choose where prompts go, all of which trimtab follows.
const ROUTE_KEYS: [&str; 4] =
    ["model_provider", "model_providers", "openai_base_url", "oss_provider"];
/// Settings that name a server for something else.
const SIDE_KEYS: [&str; 4] =
    ["chatgpt_base_url", "mcp_*", "experimental_realtime_*", "experimental_thread_store_*"];
/// A provider with one of these signs or addresses its requests for one cloud.
const CLOUD_KEYS: [&str; 4] = ["aws", "gateway_oauth", "location", "project_id"];
/// An administrator's settings, which outrank `-c`.
const MANAGED_SETTINGS: &str = "/etc/codex/managed_config.toml";
const SETTING_FLAGS: &[&str] = &["-c", "--config"];
/// The built-in providers for local servers, and their ports.
const LOCAL_PROVIDERS: [(&str, &str); 2] = [("ollama", "11434"), ("lmstudio", "1234")];

struct Codex {
    provider: Provider,
    provider_id: String,
    server: Server,
    credential: Credential,
    given: Vec<GivenKey>,
    model: Option<String>,
}

/// Each kind takes its base URL from another place.
enum Provider {
    OpenAi,
    Local,
    /// A provider that the user has defined, with its id and its settings.
    Custom(String, Value),
    /// Codex has no server and no credential of its own, so it gets those of the usual variables.
    Unset,
    /// trimtab does not know where it sends requests, so it can only be replaced.
    Unknown,
}

fn read(typed: &Invocation, bypasses: &mut Vec<Bypass>) -> Result<Box<dyn Agent>> {
    let own_folder = typed.own_folder("CODEX_HOME", ".codex");
    let settings = read_settings(typed, &own_folder)?;
    let managed = files::toml(Path::new(MANAGED_SETTINGS))?;
    let fixed = ROUTE_KEYS.iter().filter(|key| !managed[key].is_null());
    bypasses.extend(fixed.map(|key| Bypass::Fixed(format!("{key} in {MANAGED_SETTINGS}"))));
    let unknown = unknown_keys(&settings, &[ROUTE_KEYS, SIDE_KEYS].concat());
    bypasses.extend(unknown.iter().map(|key| Bypass::Fixed(format!("{key} in its settings"))));
    let given = GivenKey::among(&typed.variables, &["CODEX_API_KEY", "OPENAI_API_KEY"]);
    let saved = || match given.first() {
        Some(key) if key.name == "CODEX_API_KEY" => Ok(key.credential()),
        _ => saved_credential(&settings, &own_folder),
    };
    let server = |value: &Value| {
        Server::new(string(value).unwrap_or(url::OPENAI), Style::Versioned, "Codex's base URL")
    };
    let id = provider_id(typed, &settings)?;
    let own = &settings["model_providers"][&id];
    let local_port = LOCAL_PROVIDERS.iter().find(|(name, _)| *name == id).map(|(_, port)| *port);
    let (provider, server, credential) = if let Some(port) = local_port {
        let port = typed.variables.get("CODEX_OSS_PORT").unwrap_or(port);
        let (names, default) = (["CODEX_OSS_BASE_URL"], format!("http://localhost:{port}/v1"));
        let server = Server::named_by(&typed.variables, &names, &default, Style::Versioned)?;
        (Provider::Local, server, Credential::None)
    } else if id == "openai" {
        match (saved()?, &settings["openai_base_url"]) {
            (Credential::None, Value::Null) if names_openai(typed) => {
                let credential = given.first().map_or(Credential::None, GivenKey::credential);
                (Provider::Unset, Server::openai(&typed.variables)?, credential)
            }
            (credential, base_url) => (Provider::OpenAi, server(base_url)?, credential),
        }
    } else if is_plain(&id, own) {
        let place = format!("Codex's provider {id}");
        let credential = match (string(&own["env_key"]), string(&own["experimental_bearer_token"]))
        {
            (Some(variable), _) => Credential::stored(place, typed.variables.get(variable)),
            (_, token @ Some(_)) => Credential::stored(place, token),
            _ if own["requires_openai_auth"] == true => saved()?,
            _ if ["auth", "http_headers", "env_http_headers"]
                .iter()
                .any(|it| members(&own[it]).count() > 0) =>
            {
                Credential::stored(place, None)
            }
            _ => Credential::None,
        };
        (Provider::Custom(id.clone(), own.clone()), server(&own["base_url"])?, credential)
    } else {
        bypasses.push(Bypass::Avoidable(format!("its provider {id}")));
        (Provider::Unknown, server(&Value::Null)?, Credential::None)
    };
    let overrides = read_overrides(typed);
    let model = typed.flag(MODEL_FLAGS).or(string(&overrides["model"]).map(str::to_owned));
    Ok(Box::new(Codex { provider, provider_id: id, server, credential, given, model }))
}

/// Whether a provider goes where its `base_url` says, and `-c` can change that.
fn is_plain(id: &str, provider: &Value) -> bool {
    provider.is_object()
        && !id.contains('.')
        && !id.starts_with("amazon-bedrock")
        && CLOUD_KEYS.iter().all(|key| provider[key].is_null())
        && unknown_keys(provider, &["base_url", "model_catalog_url"]).is_empty()
}

fn names_openai(typed: &Invocation) -> bool {
    let names = ["OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE"];
    names.iter().any(|name| typed.variables.get(name).is_some())
}

/// A project's own settings are left out, because Codex lets none of them choose a server.
fn read_settings(typed: &Invocation, own_folder: &Path) -> Result<Value> {
    let mut settings = files::toml(Path::new("/etc/codex/config.toml"))?;
    if !typed.has_flag(&["--ignore-user-config"]) {
        files::merge(&mut settings, files::toml(&own_folder.join("config.toml"))?);
    }
    // A profile is a file of its own, or in older versions a table.
    let profile =
        typed.flag(&["-p", "--profile"]).or(string(&settings["profile"]).map(str::to_owned));
    if let Some(name) = profile {
        let table = settings["profiles"][&name].clone();
        files::merge(&mut settings, table);
        files::merge(&mut settings, files::toml(&own_folder.join(format!("{name}.config.toml")))?);
    }
    files::merge(&mut settings, read_overrides(typed));
    Ok(settings)
}

/// Each `-c a.b=VALUE` holds TOML, or else plain text.
fn read_overrides(typed: &Invocation) -> Value {
    let mut overrides = Value::Null;
    for (_, setting) in typed.flags(SETTING_FLAGS) {
        let Some((path, text)) = setting.split_once('=') else { continue };
        let parsed =
            toml::from_str(&format!("value = {text}")).map(|mut it: Value| it["value"].take());
        let value = parsed.unwrap_or_else(|_| text.trim().trim_matches(['"', '\'']).into());
        files::merge(
            &mut overrides,
            path.trim().rsplit('.').fold(value, |value, key| json!({key: value})),
        );
    }
    overrides
}

fn provider_id(typed: &Invocation, settings: &Value) -> Result<String> {
    if !typed.has_flag(&["--oss"]) {
        return Ok(string(&settings["model_provider"]).unwrap_or("openai").to_owned());
    }
    match typed.flag(&["--local-provider"]).or(string(&settings["oss_provider"]).map(str::to_owned))
    {
        Some(id) => Ok(id),
        None => bail!("it is not clear which server --oss means; give codex --local-provider too"),
    }
}

fn saved_credential(settings: &Value, own_folder: &Path) -> Result<Credential> {
    let path = own_folder.join("auth.json");
    let saved = files::json(&path)?;
    let has_login = saved["tokens"].is_object() && saved["auth_mode"] != "apikey";
    let uses_keyring =
        matches!(string(&settings["cli_auth_credentials_store"]), Some("keyring" | "auto"));
    Ok(match string(&saved["OPENAI_API_KEY"]) {
        Some(key) if saved["auth_mode"] != "chatgpt" => {
            Credential::stored(path.display(), Some(key))
        }
        _ if has_login => Credential::Login(Login::ChatGpt),
        _ if uses_keyring => Credential::stored("the system's keyring", None),
        _ => Credential::None,
    })
}

impl Agent for Codex {
    fn account(&self) -> Account {
        Account {
            server: Some(self.server.url.clone()),
            has_other_servers: false,
            api: Vendor::OpenAi,
            credential: self.credential.clone(),
            given: self.given.clone(),
            headers: match &self.provider {
                Provider::Custom(_, own) => {
                    let tables = [&own["http_headers"], &own["env_http_headers"]].into_iter();
                    tables.flat_map(members).map(|(name, _)| name.to_owned()).collect()
                }
                _ => Vec::new(),
            },
        }
    }

    fn servers(&self) -> Vec<Server> {
        vec![self.server.clone()]
    }

    fn model(&self) -> Option<String> {
        self.model.clone()
    }

    fn settle(&self, launch: &mut Launch) -> Result<(PathBuf, Value)> {
        let path = launch.typed.own_folder("CODEX_HOME", ".codex").join("config.toml");
        let own = files::toml(&path)?;
        ensure!(
            own["profile"].is_null() && !matches!(self.provider, Provider::Local),
            "with a default profile or a built-in local provider, {} does not decide where Codex's \
             requests go; use `trimtab run -- codex`",
            path.display()
        );
        if string(&own["model"]).is_some_and(|it| launch.lists_model(it)) {
            launch.local_model = None;
        }
        self.point(launch)?;
        let pointed = Invocation { arguments: launch.arguments.clone(), ..launch.typed.clone() };
        Ok((path, read_overrides(&pointed)))
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        let url = launch.url_for(&self.server);
        let mut settings = match (&self.provider, launch.payer) {
            (Provider::Local, _) => {
                launch.set("CODEX_OSS_BASE_URL", url);
                Vec::new()
            }
            // Codex resumes a session only with the provider that began it, so that stays if it can.
            // The proxy withholds its key and its headers from another server, but not its query.
            (Provider::Custom(id, own), payer)
                if payer == Payer::Own || own["query_params"].is_null() =>
            {
                let mut settings = vec![format!("model_providers.{id}.base_url={}", json!(url))];
                if let Payer::Given(name) = payer {
                    settings.push(format!(r#"model_providers.{id}.env_key="{name}""#));
                }
                settings
            }
            (Provider::OpenAi, _) if !launch.has_upstream() => {
                vec![format!("openai_base_url={}", json!(url))]
            }
            (provider, payer) => {
                let key = match (payer, self.given.first()) {
                    (Payer::Own, _) if matches!(provider, Provider::OpenAi) => {
                        ",requires_openai_auth=true".into()
                    }
                    (Payer::Given(name), _)
                    | (Payer::Own | Payer::Held, Some(&GivenKey { name, .. })) => {
                        format!(r#",env_key="{name}""#)
                    }
                    _ => String::new(),
                };
                let fields =
                    format!(r#"name="trimtab",base_url={},wire_api="responses"{key}"#, json!(url));
                vec![
                    r#"model_provider="trimtab""#.into(),
                    format!("model_providers.trimtab={{{fields}}}"),
                ]
            }
        };
        if !enabled::settings_of(PROFILE.names[0])?["model_provider"].is_null() {
            // The provider that `trimtab enable` has chosen leads to the service.
            settings.insert(0, format!("model_provider={}", json!(self.provider_id)));
        }
        settings.extend(launch.picked_model().map(|model| format!("model={}", json!(model))));
        // The last `-c` wins, and the first argument may be a subcommand.
        let after = launch.typed.flags(SETTING_FLAGS).pop().map_or(0, |(index, _)| index + 1);
        let flags = settings.into_iter().flat_map(|setting| ["-c".into(), setting.into()]);
        launch.arguments.splice(after..after, flags);
        Ok(())
    }
}
