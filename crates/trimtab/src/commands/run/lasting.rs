//! `run`'s routes for an agent that is enabled: a path on the service takes the place of each port,
//! and the agent's own file takes the place of flags and variables.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::agents::{self, Inspected};
use super::destination::{Account, Credential, GivenKey, Payer};
use super::invocation::{Invocation, Variables};
use super::launch::{Launch, Ports};
use super::routing::Routing;
use super::server::{Server, Style};
use super::survey;
use crate::app::Config;
use crate::commands::enabled::{Record, Route, SavedAccount, SavedCredential};
use crate::commands::service;
use crate::net::{BaseUrl, Vendor};
use crate::settings::{AgentRoute, ROUTE_PREFIX, Settings, Sources};

/// The variables from which the agents that can be enabled take a key.
const KEYS: [&str; 4] =
    ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CODEX_API_KEY", "OPENAI_API_KEY"];

/// How one agent is led through the service.
pub(in crate::commands) struct Setup {
    pub(in crate::commands) file: PathBuf,
    /// What that file must hold.
    pub(in crate::commands) settings: Value,
    pub(in crate::commands) routes: BTreeMap<String, Route>,
    /// Where requests will go and with whose credentials, and then any warnings.
    pub(in crate::commands) lines: Vec<String>,
}

pub(in crate::commands) fn set_up(name: &str, mut settings: Settings) -> Result<Setup> {
    let (typed, inspected) = inspect(name)?;
    if let Some(setting) = inspected.switched_off.first() {
        bail!(
            "{name}'s requests would go round trimtab because of {setting}; change that, or use \
             `trimtab run --upstream URL -- {name}`, which switches it off for one run"
        );
    }
    let (agent, origin) = (&*inspected.agent, origin(settings.listen));
    let account = agent.account();
    let mut servers = agent.servers();
    let mut own = servers.iter().map(|it| &it.url).chain(&account.server);
    ensure!(
        !own.any(|it| is_at(it, settings.listen)),
        "{name} is already set to use {origin}, so its own server is not known; put that back first"
    );
    // An agent may take it for granted that the usual variable's server has a route.
    servers.push(Server::openai(&typed.variables)?);
    let routing = Routing::of(&bare(name)?, Some(agent.account()), servers.clone(), &mut settings)?;
    // Routing may have given trimtab a key to hold.
    service::check(&settings, settings.listen)?;

    let mut routes = BTreeMap::new();
    let mut add = |name: String, route| {
        let url = format!("{origin}{ROUTE_PREFIX}{name}");
        routes.insert(name, route);
        url
    };
    let ports = if settings.names_upstream() {
        Ports::One(add(name.to_owned(), Route::Upstream(save(&account))))
    } else {
        let open = |server: Server| {
            let url = add(route_name(name, &server), Route::Own(server.url.as_str().into()));
            (server, url)
        };
        Ports::Each(servers.into_iter().map(open).collect())
    };
    let config = Config::new(settings)?;
    let (local_model, (window, warnings)) = service::block_on(Some(1), async {
        let local = match routing.payer {
            Payer::Own => None,
            _ => survey::local_model(&config, agent.model()).await,
        };
        let model = local.as_ref().map(|it| it.name.clone()).or(agent.model());
        Ok((local, survey::window(&config, account.server.as_ref(), model.as_deref(), name).await))
    })?;
    let (file, settings) =
        agent.settle(&mut Launch::new(&typed, ports, routing.payer, local_model))?;
    let written = settings.to_string();
    routes.retain(|name, _| written.contains(&format!("{ROUTE_PREFIX}{name}")));
    let mut lines = vec![format!("{}; {window}", routing.description)];
    lines.extend(warnings.iter().map(|it| format!("warning: {it}")));
    Ok(Setup { file, settings, routes, lines })
}

/// Whether the user has pointed an agent at `listen` by hand.
pub(in crate::commands) fn is_pointed_at(name: &str, listen: SocketAddr) -> bool {
    let server = inspect(name).ok().and_then(|(_, it)| it.agent.account().server);
    server.is_some_and(|it| is_at(&it, listen))
}

/// The settings for serving, with the enabled agents' routes if they lead to this address.
pub(in crate::commands) fn load_with_routes(sources: &Sources) -> Result<Settings> {
    let mut settings = sources.load()?;
    let record = Record::load()?.filter(|it| it.listen == settings.listen);
    for (agent, enabled) in record.map(|it| it.agents).unwrap_or_default() {
        for (name, route) in enabled.routes {
            let (typed, mut own) = (bare(&agent)?, sources.load()?);
            let routing = match (route, own.names_upstream()) {
                (Route::Own(url), false) => {
                    let server = Server::new(&url, Style::Versioned, "a saved route")?;
                    let routing = Routing::of(&typed, None, vec![server.clone()], &mut own);
                    routing.map(|it| it.upstream_of(&server))
                }
                (Route::Upstream(saved), true) => {
                    Routing::of(&typed, Some(restore(saved)), Vec::new(), &mut own).map(|_| None)
                }
                _ => Err(anyhow::anyhow!("the upstream has changed")),
            };
            match routing {
                Ok(upstream) => settings.routes.push(AgentRoute { name, upstream, own }),
                Err(why) => settings
                    .warnings
                    .push(format!("{agent} is not served until `trimtab enable` is run: {why}")),
            }
        }
    }
    Ok(settings)
}

/// Gives each variable that leads to the service the server behind it, so that one proxy is used.
pub(super) fn look_past_service(typed: &mut Invocation) -> Result<()> {
    let Some(record) = Record::load()? else { return Ok(()) };
    let is_service = |(_, value): &(&str, &str)| {
        value.contains(':') && BaseUrl::parse(value).is_ok_and(|it| is_at(&it, record.listen))
    };
    let behind = |(variable, value): (&str, &str)| {
        let mut routes = record.agents.values().flat_map(|it| &it.routes);
        let own = routes.find_map(|(name, route)| {
            let Route::Own(url) = route else { return None };
            let (_, rest) = value.split_once(&format!("{ROUTE_PREFIX}{name}"))?;
            let origin = BaseUrl::parse(url).ok()?.origin().to_string();
            Some(format!("{}{rest}", origin.trim_end_matches('/')))
        });
        (variable.to_owned(), own.unwrap_or_default())
    };
    let replaced = typed.variables.iter().filter(is_service).map(behind).collect();
    typed.variables = typed.variables.overridden_by(&replaced);
    Ok(())
}

/// Reads the settings that an agent has in every project.
fn inspect(name: &str) -> Result<(Invocation, Inspected)> {
    let mut typed = Invocation::new(vec![name.into()], |_| true)?;
    typed.folder = typed.folder.ancestors().last().map(Into::into).unwrap_or_default();
    typed.variables =
        typed.variables.iter().filter(|it| it.0 != agents::OPENCODE_CONTENT).collect();
    look_past_service(&mut typed)?;
    let Some(profile) = agents::find(name) else { bail!("{name} is not a known agent") };
    let inspected = profile.inspect(&typed, true)?;
    Ok((typed, inspected))
}

/// An agent's command with no variables, so that `enable` and the service route it alike.
fn bare(name: &str) -> Result<Invocation> {
    let typed = Invocation::new(vec![name.into()], |_| true)?;
    Ok(Invocation { variables: Variables::default(), ..typed })
}

fn origin(listen: SocketAddr) -> String {
    format!("http://{}", service::local_address(listen))
}

fn is_at(url: &BaseUrl, listen: SocketAddr) -> bool {
    BaseUrl::parse(&origin(listen)).is_ok_and(|it| it.has_origin_of(url))
}

/// The name follows from the server, so an agent that runs on with an old URL cannot reach another.
fn route_name(agent: &str, server: &Server) -> String {
    let mut hasher = DefaultHasher::new();
    server.url.as_str().hash(&mut hasher);
    format!("{agent}-{:08x}", hasher.finish() as u32)
}

fn save(account: &Account) -> SavedAccount {
    SavedAccount {
        server: account.server.as_ref().map(|it| it.as_str().to_owned()),
        speaks_messages: account.api == Vendor::Anthropic,
        credential: match &account.credential {
            Credential::None | Credential::Given(_) => SavedCredential::Free,
            Credential::Stored { value, .. } => SavedCredential::Stored(value.clone()),
            Credential::Login(login) => SavedCredential::Login(*login),
        },
        given: account.given.iter().map(|key| (key.name.into(), key.value.clone())).collect(),
        headers: account.headers.clone(),
    }
}

fn restore(saved: SavedAccount) -> Account {
    Account {
        server: saved.server.and_then(|it| BaseUrl::parse_exactly(&it).ok()),
        has_other_servers: false,
        api: if saved.speaks_messages { Vendor::Anthropic } else { Vendor::OpenAi },
        credential: match saved.credential {
            SavedCredential::Free => Credential::None,
            SavedCredential::Stored(value) => {
                Credential::Stored { place: "the agent's files".into(), value }
            }
            SavedCredential::Login(login) => Credential::Login(login),
        },
        given: GivenKey::among(&saved.given.into_iter().collect(), &KEYS),
        headers: saved.headers,
    }
}
