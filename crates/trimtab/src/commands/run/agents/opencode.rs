//! opencode. `OPENCODE_CONFIG_CONTENT` outranks its files, so the proxy's URLs are added to that.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::{Agent, MODEL_FLAGS, Profile, PromptSize};
use crate::commands::enabled;
use crate::commands::run::bypass::{Bypass, RouteVariables, unknown_keys};
use crate::commands::run::destination::{Account, Credential, GivenKey, Payer, STAND_IN};
use crate::commands::run::files::{self, members, string};
use crate::commands::run::invocation::Invocation;
use crate::commands::run::launch::Launch;
use crate::commands::run::server::{Server, Style};
use crate::net::{Vendor, url};

pub(super) const PROFILE: Profile = Profile {
    names: &["opencode", "opencode-ai"],
    prompt: Some(PromptSize { fixed: 4_500, allowance: Some(32_000) }),
    route_variables: RouteVariables {
        patterns: &["OPENCODE_*BASE_URL"],
        known: &["*_GITHUB_BASE_URL"],
    },
    remote_modes: &["--attach", "attach"],
    read,
};

pub(in crate::commands::run) const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";
const SAVED_CONTENT: &str = "OPENCODE_AUTH_CONTENT";
const KEYS: [&str; 2] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"];
const FILE_NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
/// The provider that is added for an upstream's own models.
const ADDED: &str = "trimtab";
/// The providers whose base URL comes from a variable.
const USUAL: [&str; 3] = ["openai", "anthropic", ADDED];
/// An administrator's folder, whose settings outrank [`CONTENT`].
const MANAGED_FOLDER: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/opencode"
} else if cfg!(windows) {
    r"C:\ProgramData\opencode"
} else {
    "/etc/opencode"
};

struct Opencode {
    settings: Value,
    /// The providers whose settings name a server.
    configured: Vec<(String, Server)>,
    /// The providers that go wherever their `baseURL` says.
    movable: Vec<String>,
    /// Where the built-in provider of that name goes. Its client wants the `/v1` in its base URL.
    anthropic: Server,
    /// The provider of the model in use, or empty if that is not certain.
    provider: String,
    server: Option<Server>,
    credential: Credential,
    given: Vec<GivenKey>,
    /// The model that was named for this run, with its provider.
    named: Option<String>,
}

fn read(typed: &Invocation, bypasses: &mut Vec<Bypass>) -> Result<Box<dyn Agent>> {
    let content = files::parse_json(
        &expand(typed.variables.get(CONTENT).unwrap_or_default(), typed, &typed.folder),
        CONTENT,
    )?;
    let named = typed.flag(MODEL_FLAGS).or(string(&content["model"]).map(str::to_owned));
    let mut settings = Value::Null;
    for path in settings_files(typed) {
        let text = expand(&files::text(&path)?, typed, path.parent().unwrap_or(&path));
        files::merge(&mut settings, files::parse_json(&text, &path.display().to_string())?);
    }
    files::merge(&mut settings, content);
    for path in FILE_NAMES.map(|name| Path::new(MANAGED_FOLDER).join(name)) {
        let managed = files::json(&path)?;
        let keys =
            ["provider", "enabled_providers"].into_iter().filter(|it| !managed[it].is_null());
        bypasses.extend(keys.map(|key| Bypass::Fixed(format!("{key} in {}", path.display()))));
    }
    let (saved_in, saved) = saved_credentials(typed)?;

    let mut configured = Vec::new();
    for (id, provider) in members(&settings["provider"]) {
        let text = string(&provider["options"]["baseURL"]).or(string(&provider["api"]));
        if let Some(text) = text {
            let place = format!("the baseURL of opencode's provider {id}");
            configured.push((id.to_owned(), Server::new(text, Style::Versioned, &place)?));
        }
    }
    let default = format!("{}/v1", url::ANTHROPIC);
    let anthropic =
        Server::named_by(&typed.variables, &["ANTHROPIC_BASE_URL"], &default, Style::Versioned)?;
    let ids = configured.iter().map(|(id, _)| id.as_str()).filter(|id| !USUAL.contains(id));
    let is_movable = |id: &&str| obstacle(&settings["provider"][id], &saved[id]).is_none();
    let movable = Vec::from_iter(ids.chain(USUAL).filter(is_movable).map(str::to_owned));

    let provider = provider_in_use(typed, &settings)?;
    let mut used = Vec::from_iter(side_providers(&settings));
    match &provider {
        Some(provider) => used.push(provider),
        // opencode may choose any provider that it is logged in to.
        None => used.extend(members(&saved).filter(|(_, it)| is_login(it)).map(|(id, _)| id)),
    }
    used.extend(members(&saved).filter(|(_, it)| it["type"] == "wellknown").map(|(id, _)| id));
    used.sort_unstable();
    used.dedup();
    for id in used.into_iter().filter(|id| !movable.iter().any(|it| it == id)) {
        let what = obstacle(&settings["provider"][id], &saved[id]).unwrap_or("the built-in server");
        bypasses.push(Bypass::Avoidable(format!("{what} of its provider {id}")));
    }

    let provider = provider.unwrap_or_default();
    let server = match (configured.iter().find(|(id, _)| *id == provider), provider.as_str()) {
        _ if !movable.contains(&provider) => None,
        (Some((_, server)), _) => Some(server.clone()),
        (None, "openai" | ADDED) => Some(Server::openai(&typed.variables)?),
        (None, "anthropic") => Some(anthropic.clone()),
        (None, _) => None,
    };

    let variable = if provider == "anthropic" { "ANTHROPIC_API_KEY" } else { "OPENAI_API_KEY" };
    let given = GivenKey::among(&typed.variables, &KEYS);
    let saved = &saved[&provider];
    let credential = match string(&settings["provider"][&provider]["options"]["apiKey"]) {
        Some(key) => Credential::stored(format!("opencode's provider {provider}"), Some(key)),
        None if saved.is_object() => {
            Credential::stored(saved_in, string(&saved["key"]).or(string(&saved["access"])))
        }
        None if !USUAL.contains(&provider.as_str()) => Credential::None,
        None => given
            .iter()
            .find(|it| it.name == variable)
            .map_or(Credential::None, GivenKey::credential),
    };
    Ok(Box::new(Opencode {
        settings,
        configured,
        movable,
        anthropic,
        provider,
        server,
        credential,
        given,
        named,
    }))
}

/// The keys and logins by provider, and where they are kept.
fn saved_credentials(typed: &Invocation) -> Result<(String, Value)> {
    if let Some(text) = typed.variables.get(SAVED_CONTENT) {
        return Ok((SAVED_CONTENT.into(), files::parse_json(text, SAVED_CONTENT)?));
    }
    let path = typed.own_folder("XDG_DATA_HOME", ".local/share").join("opencode/auth.json");
    Ok((path.display().to_string(), files::json(&path)?))
}

fn is_login(saved: &Value) -> bool {
    saved.is_object() && saved["type"] != "api"
}

/// What may send a provider's requests elsewhere than to the one URL that trimtab reads for it.
fn obstacle<'a>(provider: &'a Value, saved: &Value) -> Option<&'a str> {
    let has_own_url = |(_, model): (_, &Value)| string(&model["provider"]["api"]).is_some();
    if is_login(saved) {
        // The code that handles a login rewrites each request's URL.
        Some("the login")
    } else if provider["options"]["baseURL"].is_null()
        && members(&provider["models"]).any(has_own_url)
    {
        Some("a model's own api")
    } else {
        unknown_keys(&provider["options"], &["baseURL"]).pop()
    }
}

/// With no model set, opencode takes a recent one or a configured provider's.
fn provider_in_use(typed: &Invocation, settings: &Value) -> Result<Option<String>> {
    let agent = typed.flag(&["--agent"]);
    let agent = agent.as_deref().or(string(&settings["default_agent"])).unwrap_or("build");
    let set = string(&settings["agent"][agent]["model"]).or(string(&settings["model"]));
    if let Some(model) = typed.flag(MODEL_FLAGS).as_deref().or(set) {
        return Ok(Some(split(model).0.to_owned()));
    }
    let state = typed.own_folder("XDG_STATE_HOME", ".local/state").join("opencode/model.json");
    let state = files::json(&state)?;
    let recent = state["recent"].as_array().into_iter().flatten();
    let recent = recent.filter_map(|model| string(&model["providerID"]));
    let mut possible = recent.chain(members(&settings["provider"]).map(|(id, _)| id));
    let first = possible.next();
    Ok(first.filter(|&first| possible.all(|id| id == first)).map(str::to_owned))
}

/// Each model that the settings name, with the keys that lead to it.
fn set_models(settings: &Value) -> impl Iterator<Item = (Vec<&str>, &str)> {
    let in_group =
        move |group| members(&settings[group]).map(move |(it, _)| vec![group, it, "model"]);
    let paths = ["agent", "mode", "command"].into_iter().flat_map(in_group);
    paths.chain([vec!["model"], vec!["small_model"]]).filter_map(|path| {
        let model = string(path.iter().fold(settings, |value, key| &value[key]))?;
        Some((path, model))
    })
}

/// The providers of subagents, commands and small jobs.
fn side_providers(settings: &Value) -> impl Iterator<Item = &str> {
    set_models(settings).filter(|(path, _)| path != &["model"]).map(|(_, model)| split(model).0)
}

/// A model's provider, and its name there.
fn split(model: &str) -> (&str, &str) {
    model.split_once('/').unwrap_or((model, model))
}

/// The settings files, in rising order of rank.
fn settings_files(typed: &Invocation) -> Vec<PathBuf> {
    let own_folder = typed.own_folder("XDG_CONFIG_HOME", ".config").join("opencode");
    let in_folder = |folder: PathBuf| FILE_NAMES.map(|name| folder.join(name));
    let mut paths = vec![own_folder.join("config.json")];
    paths.extend(in_folder(own_folder));
    paths.extend(typed.variables.get("OPENCODE_CONFIG").map(PathBuf::from));
    if typed.variables.get("OPENCODE_DISABLE_PROJECT_CONFIG").is_none() {
        // The project may be named, as in `opencode ../app` or `opencode run --dir ../app`.
        let named = typed.flag(&["--dir"]).map(Into::into).or(typed.arguments.first().cloned());
        let named = named.and_then(|it| typed.folder.join(it).canonicalize().ok());
        let project = named.filter(|it| it.is_dir()).unwrap_or(typed.folder.clone());
        let depth = project.ancestors().position(|it| it.join(".git").exists());
        let folders: Vec<_> =
            project.ancestors().take(depth.map_or(usize::MAX, |it| it + 1)).collect();
        paths.extend(folders.iter().rev().flat_map(|it| in_folder(it.into())));
        paths.extend(folders.iter().flat_map(|it| in_folder(it.join(".opencode"))));
    }
    paths.extend(in_folder(typed.home.join(".opencode")));
    paths.extend(
        typed.variables.get("OPENCODE_CONFIG_DIR").into_iter().flat_map(|it| in_folder(it.into())),
    );
    paths
}

/// Replaces `{env:NAME}` and `{file:PATH}` in the text of a file in `folder`.
fn expand(text: &str, typed: &Invocation, folder: &Path) -> String {
    let mut pieces = text.split('{');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |expanded, piece| {
        let replaced = piece.split_once('}').and_then(|(reference, rest)| {
            let value = match reference.split_once(':')? {
                ("env", name) => typed.variables.get(name).unwrap_or_default().to_owned(),
                ("file", path) => {
                    let path =
                        path.strip_prefix("~/").map_or(folder.join(path), |it| typed.home.join(it));
                    let quoted =
                        Value::from(crate::text_file::read(&path).ok()?.trim()).to_string();
                    quoted[1..quoted.len() - 1].to_owned()
                }
                _ => return None,
            };
            Some(value + rest)
        });
        expanded + &replaced.unwrap_or_else(|| format!("{{{piece}"))
    })
}

impl Agent for Opencode {
    fn account(&self) -> Account {
        let headers = members(&self.settings["provider"])
            .flat_map(|(_, provider)| members(&provider["options"]["headers"]));
        Account {
            server: self.server.as_ref().map(|it| it.url.clone()),
            has_other_servers: side_providers(&self.settings).any(|id| id != self.provider),
            api: if self.provider == "anthropic" && self.server.is_some() {
                Vendor::Anthropic
            } else {
                Vendor::OpenAi
            },
            credential: self.credential.clone(),
            given: self.given.clone(),
            headers: headers.map(|(name, _)| name.to_owned()).collect(),
        }
    }

    fn servers(&self) -> Vec<Server> {
        let configured = self.configured.iter().map(|(_, server)| server.clone());
        configured.chain([self.anthropic.clone()]).collect()
    }

    fn model(&self) -> Option<String> {
        self.named.as_deref().map(|model| split(model).1.to_owned())
    }

    fn settle(&self, launch: &mut Launch) -> Result<(PathBuf, Value)> {
        self.point(launch)?;
        let mut settings = files::parse_json(launch.get(CONTENT).unwrap_or_default(), CONTENT)?;
        for (id, key) in USUAL.into_iter().zip(KEYS) {
            if launch.get(key) == Some(STAND_IN) && self.credential == Credential::None {
                settings["provider"][id]["options"]["apiKey"] = STAND_IN.into();
            }
        }
        // Naming a provider that is not in use could make opencode choose it.
        let is_used =
            |id: &str| self.provider == id || side_providers(&self.settings).any(|it| it == id);
        for (id, server) in self.built_in(launch)?.iter().filter(|(id, _)| is_used(id)) {
            settings["provider"][id]["options"]["baseURL"] = launch.url_for(server).into();
        }
        ensure!(
            settings["provider"].is_object(),
            "it is not clear which provider opencode will choose; set `model` in its settings"
        );
        let own_model = string(&self.settings["model"]).map(|it| split(it).1);
        if let Some(model) = own_model.filter(|it| launch.lists_model(it)) {
            settings["model"] = format!("{ADDED}/{model}").into();
        }
        let usual =
            launch.typed.own_folder("XDG_CONFIG_HOME", ".config").join("opencode/opencode.json");
        let highest = settings_files(launch.typed).into_iter().rfind(|it| it.is_file());
        Ok((highest.unwrap_or(usual), settings))
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        let is_login = matches!(self.credential, Credential::Login(_));
        if is_login && launch.payer == Payer::Own && self.server.is_none() {
            bail!(
                "opencode sends its login only to the host that it was made for, and not through \
                 trimtab; pass --api-key-env NAME with a variable that holds a key"
            );
        }
        launch.set("ANTHROPIC_BASE_URL", launch.url_for(&self.anthropic));
        match self.provider.as_str() {
            "openai" => launch.give_stand_in("OPENAI_API_KEY"),
            "anthropic" => launch.give_stand_in("ANTHROPIC_API_KEY"),
            // With no model, it may choose either.
            "" if launch.local_model.is_none() => {
                KEYS.iter().for_each(|it| launch.give_stand_in(it))
            }
            _ => {}
        }
        // The text is edited in place, because the order of its permissions decides which one wins.
        let text = launch.typed.variables.get(CONTENT).unwrap_or("{}");
        let root = CstRootNode::parse(text, &ParseOptions::default()).ok().context(CONTENT)?;
        let content =
            root.object_value_or_create().with_context(|| format!("{CONTENT} is not an object"))?;
        let provider = |id: &str| content.object_value_or_set("provider").object_value_or_set(id);
        let option = |id: &str, name, value: &str| {
            set(&provider(id).object_value_or_set("options"), name, value)
        };

        let enabled = enabled::settings_of(PROFILE.names[0])?;
        if enabled["provider"][ADDED].is_object() {
            // The provider and the model that `trimtab enable` has added lead to the service.
            option(ADDED, "baseURL", &launch.url_for(&Server::openai(&launch.typed.variables)?));
            string(&self.settings["model"]).iter().for_each(|it| set(&content, "model", *it));
        }

        let (url, mut replaced) = (launch.url_for(&self.anthropic), Vec::new());
        if launch.has_upstream() {
            // Any provider may be chosen later on, so each is either moved or switched off.
            let moved = self.movable.iter().filter(|id| *id != ADDED);
            moved.for_each(|id| option(id, "baseURL", &url));
            set(&content, "enabled_providers", self.movable.clone());
            replaced = self.replace_models(launch, &content);
        } else {
            for (id, server) in &self.configured {
                option(id, "baseURL", &launch.url_for(server));
            }
            // A URL that `trimtab enable` has put in a file outranks the variables.
            for (id, server) in self.built_in(launch)? {
                if enabled["provider"][id].is_object() {
                    option(id, "baseURL", &launch.url_for(&server));
                }
            }
        }

        // The built-in providers take only the models that opencode knows.
        let listed = launch.local_model.iter().flat_map(|it| it.listed.clone());
        let named = self.model().filter(|_| self.provider == ADDED);
        let models = Vec::from_iter(listed.chain(named).chain(replaced));
        if !models.is_empty() {
            let has_key = launch.typed.variables.get("OPENAI_API_KEY").is_some();
            set(&provider(ADDED), "npm", "@ai-sdk/openai-compatible");
            option(ADDED, "apiKey", if has_key { "{env:OPENAI_API_KEY}" } else { STAND_IN });
            option(ADDED, "baseURL", &launch.url_for(&Server::openai(&launch.typed.variables)?));
            let known = provider(ADDED).object_value_or_set("models");
            models.iter().for_each(|model| drop(known.object_value_or_set(model)));
        }
        if let Some(model) = launch.picked_model() {
            set(&content, "model", format!("{ADDED}/{model}"));
        }
        launch.set(CONTENT, root.to_string());
        Ok(())
    }
}

impl Opencode {
    /// The providers that take their server from a variable, since the settings name none.
    fn built_in(&self, launch: &Launch) -> Result<Vec<(&'static str, Server)>> {
        let mut all = vec![
            ("openai", Server::openai(&launch.typed.variables)?),
            ("anthropic", self.anthropic.clone()),
        ];
        all.retain(|(id, _)| self.configured.iter().all(|(it, _)| it != id));
        Ok(all)
    }

    /// Gives the models of providers that are switched off to the added one. Returns their names.
    fn replace_models(&self, launch: &mut Launch, content: &CstObject) -> Vec<String> {
        let mut names = Vec::new();
        let mut replacement = |model: &str| {
            let (provider, name) = split(model);
            self.movable.iter().all(|id| id != provider).then(|| {
                names.push(name.to_owned());
                format!("{ADDED}/{name}")
            })
        };
        if let Some(model) = launch.typed.flag(MODEL_FLAGS).and_then(|it| replacement(&it)) {
            launch.replace_flag(MODEL_FLAGS, &model);
        }
        for (path, model) in set_models(&self.settings) {
            if let Some(((key, parents), model)) = path.split_last().zip(replacement(model)) {
                let parent =
                    parents.iter().fold(content.clone(), |it, key| it.object_value_or_set(key));
                set(&parent, key, model);
            }
        }
        names
    }
}

fn set(object: &CstObject, name: &str, value: impl Into<CstInputValue>) {
    match object.get(name) {
        Some(property) => property.set_value(value.into()),
        None => drop(object.append(name, value.into())),
    }
}
