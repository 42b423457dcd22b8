//! GitHub's Copilot CLI. It uses GitHub's own models unless its variables name a provider.

use std::path::PathBuf;

use anyhow::Result;

use super::{Agent, Profile};
use crate::commands::run::bypass::{Bypass, RouteVariables};
use crate::commands::run::destination::{Account, Credential, GivenKey, Payer};
use crate::commands::run::files;
use crate::commands::run::invocation::Invocation;
use crate::commands::run::launch::Launch;
use crate::commands::run::server::{Server, Style};
use crate::net::Vendor;

pub(super) const PROFILE: Profile = Profile {
    names: &["copilot"],
    prompt: None,
    route_variables: RouteVariables { patterns: &["COPILOT_PROVIDER_*URL"], known: &[BASE_URL] },
    remote_modes: &["--connect"],
    read,
};

const BASE_URL: &str = "COPILOT_PROVIDER_BASE_URL";
const TYPE: &str = "COPILOT_PROVIDER_TYPE";
const KEY_COMMAND: &str = "COPILOT_PROVIDER_API_KEY_COMMAND";
/// In the order that Copilot CLI prefers them.
const KEYS: [&str; 2] = ["COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_API_KEY"];
const MODELS: [&str; 2] = ["COPILOT_MODEL", "COPILOT_PROVIDER_MODEL_ID"];

struct Copilot {
    /// `None` for GitHub's own models and for Azure, which trimtab does not stand in front of.
    server: Option<Server>,
    api: Vendor,
    credential: Credential,
    given: Vec<GivenKey>,
    model: Option<String>,
}

fn read(typed: &Invocation, bypasses: &mut Vec<Bypass>) -> Result<Box<dyn Agent>> {
    let variables = &typed.variables;
    let usual = || typed.own_folder("COPILOT_HOME", ".copilot").join("providers.json");
    let registry = variables.get("COPILOT_PROVIDERS_CONFIG").map_or_else(usual, PathBuf::from);
    if !files::json(&typed.folder.join(&registry))?["providers"][0].is_null() {
        bypasses.push(Bypass::Fixed(format!("the providers in {}", registry.display())));
    }
    let kind = variables.get(TYPE).unwrap_or("openai").to_lowercase();
    let (api, style, vendors_key) = match &*kind {
        "anthropic" => (Vendor::Anthropic, Style::Root, "ANTHROPIC_API_KEY"),
        _ => (Vendor::OpenAi, Style::Versioned, "OPENAI_API_KEY"),
    };
    let server = match (variables.get(BASE_URL), &*kind) {
        (Some(url), "openai" | "anthropic") => Ok(Server::new(url, style, BASE_URL)?),
        (Some(_), _) => Err(format!("{TYPE}={kind}")),
        (None, _) => Err(format!("GitHub's own models (no {BASE_URL})")),
    };
    let server = server.map_err(|setting| bypasses.push(Bypass::Avoidable(setting))).ok();
    let own_keys = GivenKey::among(variables, &KEYS);
    let credential = match variables.get(KEY_COMMAND) {
        Some(_) => Credential::stored(KEY_COMMAND, None),
        None => own_keys.first().map_or(Credential::None, GivenKey::credential),
    };
    let given = own_keys.into_iter().chain(GivenKey::among(variables, &[vendors_key]));
    let named = |name: &str| variables.get(name).map(str::to_owned);
    let model = named("COPILOT_PROVIDER_WIRE_MODEL").or(typed.flag(&["--model"]));
    Ok(Box::new(Copilot {
        server,
        api,
        credential,
        given: given.map(|key| GivenKey { api, ..key }).collect(),
        model: model.or(MODELS.into_iter().find_map(named)),
    }))
}

impl Agent for Copilot {
    fn account(&self) -> Account {
        Account {
            server: self.server.as_ref().map(|it| it.url.clone()),
            has_other_servers: false,
            api: self.api,
            credential: self.credential.clone(),
            given: self.given.clone(),
            headers: Vec::new(),
        }
    }

    fn servers(&self) -> Vec<Server> {
        Vec::from_iter(self.server.clone())
    }

    fn model(&self) -> Option<String> {
        self.model.clone()
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        let (kind, style) = match self.api {
            Vendor::Anthropic => ("anthropic", Style::Root),
            _ => ("openai", Style::Versioned),
        };
        let own = self.server.as_ref().map(|server| launch.url_for(server));
        launch.set(BASE_URL, own.or(launch.upstream_url(style)).unwrap_or_default());
        launch.set(TYPE, kind);
        // What is sent over a WebSocket cannot be fitted.
        launch.set("COPILOT_PROVIDER_TRANSPORT", "http");
        if let Some(model) = launch.picked_model() {
            launch.set(MODELS[0], model);
        }
        if let Some(key) = self.given.iter().find(|key| launch.payer == Payer::Given(key.name))
            && !KEYS.contains(&key.name)
        {
            launch.set(KEYS[1], &key.value);
        }
        Ok(())
    }
}
