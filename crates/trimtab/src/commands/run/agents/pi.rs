//! pi. It ignores the usual variables, so an extension for this one run gives its providers other URLs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Agent, Profile};
use crate::commands::run::bypass::{Bypass, RouteVariables};
use crate::commands::run::destination::{Account, Credential, GivenKey, Payer, STAND_IN};
use crate::commands::run::files::{self, members, string};
use crate::commands::run::invocation::{Invocation, Variables};
use crate::commands::run::launch::Launch;
use crate::commands::run::server::{Server, Style};
use crate::net::{Login, Vendor, url};

pub(super) const PROFILE: Profile = Profile {
    names: &["pi", "pi-coding-agent"],
    prompt: None,
    route_variables: RouteVariables { patterns: &[], known: &[] },
    remote_modes: &[],
    read,
};

const CHAT: &str = "openai-completions";
const RESPONSES: &str = "openai-responses";
const MESSAGES: &str = "anthropic-messages";
/// The built-in providers that trimtab can follow, each with its API, its URL and its key's variable.
const BUILT_IN: [(&str, &str, &str, &str); 2] = [
    ("openai", RESPONSES, url::OPENAI, "OPENAI_API_KEY"),
    ("anthropic", MESSAGES, url::ANTHROPIC, "ANTHROPIC_API_KEY"),
];
/// The provider that is added for an upstream.
const ADDED: &str = "trimtab";
/// The limits of that provider's model. The window is so large that pi leaves fitting to trimtab.
const WINDOW: u32 = 1_000_000;
const ALLOWANCE: u32 = 16_384;

struct Pi {
    /// The providers whose requests can be led through the proxy.
    providers: BTreeMap<String, Provider>,
    /// The one that pi would start with, if it is among those.
    chosen: Option<Provider>,
    credential: Credential,
    given: Vec<GivenKey>,
    headers: Vec<String>,
    /// The model that a flag names, and the one that the settings do.
    named_model: Option<String>,
    default_model: Option<String>,
}

#[derive(Clone)]
struct Provider {
    server: Server,
    api: String,
}

fn read(typed: &Invocation, bypasses: &mut Vec<Bypass>) -> Result<Box<dyn Agent>> {
    let folder = typed.own_folder("PI_CODING_AGENT_DIR", ".pi/agent");
    let folder = folder.strip_prefix("~").map_or(folder.clone(), |rest| typed.home.join(rest));
    let mut settings = files::json(&folder.join("settings.json"))?;
    files::merge(&mut settings, files::json(&typed.folder.join(".pi/settings.json"))?);
    let models = files::json(&folder.join("models.json"))?;
    let (entries, logins) = (&models["providers"], files::json(&folder.join("auth.json"))?);
    let providers = providers(entries)?;

    let (id, named_model) = choice(typed, &settings, entries);
    let chosen = id.as_ref().and_then(|id| providers.get(id)).cloned();
    if chosen.is_none() {
        bypasses.push(Bypass::Avoidable(match &id {
            Some(id) => format!("its provider {id}"),
            None => "pi's own choice of a provider (no --model PROVIDER/MODEL)".into(),
        }));
    }
    let id = id.unwrap_or_default();
    let api = vendor(chosen.as_ref());
    let flag = typed.flag(&["--api-key"]).map(|value| GivenKey { name: "--api-key", api, value });
    let variables = GivenKey::among(&typed.variables, &BUILT_IN.map(|(.., name)| name));
    let is_providers = |key: &&GivenKey| BUILT_IN.iter().any(|it| (it.0, it.3) == (&id, key.name));
    let stored = |place, key| Some(stored_key(place, string(key)?, &typed.variables));
    let is_login = id == "anthropic" && logins[&id]["type"] == "oauth";
    let credential = (flag.as_ref().map(GivenKey::credential))
        .or(is_login.then_some(Credential::Login(Login::Claude)))
        .or_else(|| stored("auth.json", &logins[&id]["key"]))
        .or_else(|| variables.iter().find(is_providers).map(GivenKey::credential))
        .or_else(|| stored("models.json", &entries[&id]["apiKey"]));
    let headers = members(entries).flat_map(|(_, entry)| members(&entry["headers"]));
    Ok(Box::new(Pi {
        providers,
        chosen,
        credential: credential.unwrap_or(Credential::None),
        given: flag.into_iter().chain(variables).collect(),
        headers: headers.map(|(name, _)| name.to_owned()).collect(),
        named_model,
        default_model: string(&settings["defaultModel"]).map(str::to_owned),
    }))
}

fn providers(entries: &Value) -> Result<BTreeMap<String, Provider>> {
    let mut providers = BTreeMap::new();
    for id in members(entries).map(|(id, _)| id).chain(BUILT_IN.map(|(id, ..)| id)) {
        let (entry, built_in) = (&entries[id], BUILT_IN.iter().find(|it| it.0 == id));
        let api = string(&entry["api"]).or(built_in.map(|it| it.1));
        let url = string(&entry["baseUrl"]).or(built_in.map(|it| it.2));
        // A new URL for the provider would also move a model that has a server of its own.
        let is_uniform = models_of(entry).all(|model| model["baseUrl"].is_null());
        if let (Some(api @ (CHAT | RESPONSES | MESSAGES)), Some(url), true) = (api, url, is_uniform)
        {
            let server = Server::new(url, style(api), &format!("pi's provider {id}"))?;
            providers.insert(id.to_owned(), Provider { server, api: api.to_owned() });
        }
    }
    Ok(providers)
}

/// The provider that pi starts with, if that is certain, and the model that `--model` names.
fn choice(
    typed: &Invocation,
    settings: &Value,
    entries: &Value,
) -> (Option<String>, Option<String>) {
    // pi heeds `--provider` only together with `--model`.
    let Some(model) = typed.flag(&["--model"]) else {
        let is_scoped = typed.flag(&["--models"]).is_some() || settings["enabledModels"].is_array();
        return (string(&settings["defaultProvider"]).filter(|_| !is_scoped).map(Into::into), None);
    };
    let lists = |entry: &Value| models_of(entry).any(|it| it["id"] == *model);
    let listing = members(entries).find(|(_, entry)| lists(entry)).map(|(id, _)| id.to_owned());
    let is_provider = |id: &str| entries[id].is_object() || BUILT_IN.iter().any(|it| it.0 == id);
    let prefix = model.split_once('/').map(|(id, _)| id).filter(|id| is_provider(id));
    let id = typed.flag(&["--provider"]).or(prefix.map(Into::into)).or(listing);
    let bare = id.as_ref().and_then(|id| model.strip_prefix(id)?.strip_prefix('/'));
    let name = bare.unwrap_or(&model).to_owned();
    (id, Some(name))
}

fn models_of(entry: &Value) -> impl Iterator<Item = &Value> {
    entry["models"].as_array().into_iter().flatten()
}

/// pi's files give a key as itself, as the name of a variable, or as a command after a `!`.
fn stored_key(place: &str, key: &str, variables: &Variables) -> Credential {
    let value = variables.get(key.trim_matches(['$', '{', '}'])).unwrap_or(key);
    Credential::stored(format_args!("pi's {place}"), Some(value).filter(|_| !key.starts_with('!')))
}

fn style(api: &str) -> Style {
    if api == MESSAGES { Style::Root } else { Style::Versioned }
}

fn vendor(provider: Option<&Provider>) -> Vendor {
    if provider.is_some_and(|it| it.api == MESSAGES) { Vendor::Anthropic } else { Vendor::OpenAi }
}

impl Pi {
    /// A provider with none of the user's credentials and headers, and the name of its one model.
    fn added_provider(&self, launch: &Launch) -> Result<(Value, String)> {
        let local = launch.local_model.as_ref().map(|it| it.name.clone());
        let model = local.or(self.named_model.clone()).or(self.default_model.clone());
        let model =
            model.context("pi needs the name of a model on the upstream; give it --model")?;
        let api = self.chosen.as_ref().map_or(CHAT, |it| &it.api);
        let key = self.given.iter().find(|key| launch.payer == Payer::Given(key.name));
        let provider = json!({
            "baseUrl": launch.upstream_url(style(api)),
            "api": api,
            "apiKey": key.map_or(STAND_IN, |it| &it.value),
            "models": [{
                "id": model,
                "name": model,
                "reasoning": false,
                "input": ["text", "image"],
                "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
                "contextWindow": WINDOW,
                "maxTokens": ALLOWANCE,
            }],
        });
        Ok((provider, model))
    }
}

impl Agent for Pi {
    fn account(&self) -> Account {
        Account {
            server: self.chosen.as_ref().map(|it| it.server.url.clone()),
            has_other_servers: true,
            api: vendor(self.chosen.as_ref()),
            credential: self.credential.clone(),
            given: self.given.clone(),
            headers: self.headers.clone(),
        }
    }

    fn servers(&self) -> Vec<Server> {
        self.providers.values().map(|it| it.server.clone()).collect()
    }

    fn model(&self) -> Option<String> {
        self.named_model.clone()
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        let moved = |(id, it): (&String, &Provider)| {
            (id.clone(), json!({"baseUrl": launch.url_for(&it.server)}))
        };
        let mut providers = Value::from_iter(self.providers.iter().map(moved));
        if launch.has_upstream() && (self.chosen.is_none() || launch.payer != Payer::Own) {
            let (provider, model) = self.added_provider(launch)?;
            providers[ADDED] = provider;
            launch.add_flag("--provider", ADDED);
            launch.add_flag("--model", model);
        } else if let Some(model) = &mut launch.local_model {
            // pi's own provider is in use, with the model that pi's settings choose.
            model.is_picked = false;
        }
        let extension = format!(
            "export default (pi) => {{ for (const [id, it] of Object.entries({providers})) \
             pi.registerProvider(id, it); }};"
        );
        let path = launch.temporary_file(".js", &extension)?;
        launch.add_flag("--extension", path);
        Ok(())
    }
}
