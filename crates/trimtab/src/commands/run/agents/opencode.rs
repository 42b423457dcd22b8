//! opencode. `OPENCODE_CONFIG_CONTENT` outranks its files, so the proxy's URLs are added to that.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstObject, CstRootNode};
use serde_json::Value;

use super::{Agent, MODEL_FLAGS};
use crate::commands::run::destination::{Account, Credential, GivenKey, STAND_IN};
use crate::commands::run::files::{self, members, string};
use crate::commands::run::invocation::Invocation;
use crate::commands::run::launch::Launch;
use crate::commands::run::server::{Server, Style};
use crate::net::{Vendor, url};

const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";
const FILE_NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
/// The provider that is added for an upstream's own models.
const ADDED: &str = "trimtab";

struct Opencode {
    settings: Value,
    /// The providers whose settings name a server.
    configured: Vec<(String, Server)>,
    /// Where the built-in provider of that name goes. Its client wants the `/v1` in its base URL.
    anthropic: Server,
    /// The provider of the model in use.
    provider: String,
    server: Option<Server>,
    credential: Credential,
    given: Vec<GivenKey>,
    /// The model that was named for this run, with its provider.
    named: Option<String>,
}

pub(super) fn inspect(typed: &Invocation, _has_upstream: bool) -> Result<Box<dyn Agent>> {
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
    let model = named.clone().or(string(&settings["model"]).map(str::to_owned));
    let first = || members(&settings["provider"]).next().map(|(id, _)| id);
    let provider = model.as_deref().and_then(|it| it.split('/').next()).or_else(first);
    let provider = provider.unwrap_or_default().to_owned();
    let server = match (configured.iter().find(|(id, _)| *id == provider), provider.as_str()) {
        (Some((_, server)), _) => Some(server.clone()),
        (None, "openai" | ADDED) => Some(Server::openai(&typed.variables)?),
        (None, "anthropic") => Some(anthropic.clone()),
        (None, _) => None,
    };

    let variable = if provider == "anthropic" { "ANTHROPIC_API_KEY" } else { "OPENAI_API_KEY" };
    let given = GivenKey::among(&typed.variables, &["OPENAI_API_KEY", "ANTHROPIC_API_KEY"]);
    let saved_in = typed.own_folder("XDG_DATA_HOME", ".local/share").join("opencode/auth.json");
    let saved = &files::json(&saved_in)?[&provider];
    let credential = match string(&settings["provider"][&provider]["options"]["apiKey"]) {
        Some(key) => Credential::stored(format!("opencode's provider {provider}"), Some(key)),
        None if saved.is_object() => Credential::stored(
            saved_in.display(),
            string(&saved["key"]).or(string(&saved["access"])),
        ),
        None if !["openai", "anthropic", ADDED].contains(&provider.as_str()) => Credential::None,
        None => given
            .iter()
            .find(|it| it.name == variable)
            .map_or(Credential::None, GivenKey::credential),
    };
    Ok(Box::new(Opencode {
        settings,
        configured,
        anthropic,
        provider,
        server,
        credential,
        given,
        named,
    }))
}

/// In rising order of rank.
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
            api: if self.provider == "anthropic" { Vendor::Anthropic } else { Vendor::OpenAi },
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
        self.named
            .as_ref()
            .map(|it| it.split_once('/').map_or(&**it, |(_, model)| model).to_owned())
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        launch.set("ANTHROPIC_BASE_URL", launch.url_for(&self.anthropic));
        match self.provider.as_str() {
            "openai" => launch.give_stand_in("OPENAI_API_KEY"),
            "anthropic" => launch.give_stand_in("ANTHROPIC_API_KEY"),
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

        let url = launch.url_for(&self.anthropic);
        if launch.has_upstream() {
            // Subagents and small jobs may use any of the providers.
            let configured = self.configured.iter().map(|(id, _)| id.as_str());
            let moved = configured.chain(["openai", "anthropic", &self.provider]);
            moved.filter(|id| !["", ADDED].contains(id)).for_each(|id| option(id, "baseURL", &url));
        } else {
            for (id, server) in &self.configured {
                option(id, "baseURL", &launch.url_for(server));
            }
        }

        // The built-in providers take only the models that opencode knows.
        let listed = launch.local_model.iter().flat_map(|it| it.listed.clone());
        let models = Vec::from_iter(listed.chain(self.model().filter(|_| self.provider == ADDED)));
        if !models.is_empty() {
            let has_key = launch.typed.variables.get("OPENAI_API_KEY").is_some();
            set(&provider(ADDED), "npm", "@ai-sdk/openai-compatible");
            option(ADDED, "apiKey", if has_key { "{env:OPENAI_API_KEY}" } else { STAND_IN });
            option(ADDED, "baseURL", &launch.url_for(&Server::openai(&launch.typed.variables)?));
            let known = provider(ADDED).object_value_or_set("models");
            models.iter().for_each(|model| drop(known.object_value_or_set(model)));
        }
        if let Some(model) = launch.picked_model() {
            set(&content, "model", &format!("{ADDED}/{model}"));
        }
        launch.set(CONTENT, root.to_string());
        Ok(())
    }
}

fn set(object: &CstObject, name: &str, value: &str) {
    match object.get(name) {
        Some(property) => property.set_value(value.into()),
        None => drop(object.append(name, value.into())),
    }
}
