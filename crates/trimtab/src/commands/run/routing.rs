//! Gives the proxy the upstreams that one command needs, and says in a line what they are.

use anyhow::{Result, bail};

use super::agents::Agent;
use super::destination::{Account, Credential, Destination, Payer};
use super::invocation::Invocation;
use super::launch::Ports;
use super::server::Server;
use crate::commands::service::Service;
use crate::net::Vendor;
use crate::settings::Settings;

pub(super) struct Routing {
    /// `None` for a command that is no known agent.
    pub(super) account: Option<Account>,
    /// The variables that every command gets.
    pub(super) variables: Vec<(&'static str, Server)>,
    /// Where no upstream is named, each server that the command may use, and its upstream's index.
    servers: Vec<(Server, usize)>,
    /// Who pays for the requests that go to the first destination.
    pub(super) payer: Payer,
    /// Where requests will go, and with whose credentials.
    pub(super) description: String,
}

impl Routing {
    pub(super) fn new(
        typed: &Invocation,
        agent: Option<&dyn Agent>,
        settings: &mut Settings,
    ) -> Result<Self> {
        let own = agent.map(Agent::servers).unwrap_or_default();
        Self::of(typed, agent.map(Agent::account), own, settings)
    }

    /// For a command with this account, whose settings name these servers of its `own`.
    pub(super) fn of(
        typed: &Invocation,
        account: Option<Account>,
        own: Vec<Server>,
        settings: &mut Settings,
    ) -> Result<Self> {
        let variables = Server::of_variables(&typed.variables)?;
        let mut routing = Self {
            account,
            variables,
            servers: Vec::new(),
            payer: Payer::Own,
            description: String::new(),
        };
        if settings.names_upstream() {
            routing.use_named_upstreams(typed, settings)?;
        } else {
            routing.follow_command(own, settings);
            routing.description = routing.describe_own(typed, settings);
        }
        Ok(routing)
    }

    fn use_named_upstreams(&mut self, typed: &Invocation, settings: &mut Settings) -> Result<()> {
        let (mut payers, mut parts) = (Vec::new(), Vec::new());
        for upstream in &mut settings.upstreams {
            let mut payer = if upstream.replaces_credentials { Payer::Held } else { Payer::Own };
            if let Some(account) = &self.account {
                Destination { payer, key_filter: upstream.key_filter, .. } =
                    Destination::choose(account, Some(upstream));
                settings.access.holds_key |= !upstream.key_filter.substitutes.is_empty();
            }
            parts.push(format!("{} with {}", upstream.url.as_str(), self.describe(payer)));
            payers.push(payer);
        }
        if let Some(account) = &self.account
            && payers.iter().all(|&payer| payer == Payer::Missing)
        {
            let is_login = matches!(account.credential, Credential::Login(_));
            bail!(
                "{} was not made for {}, so it is withheld, and there is no other key; pass \
                 --api-key-env NAME with a variable that holds one{}",
                account.credential.describe(),
                settings.upstreams[0].url.as_str(),
                if is_login {
                    ", or --forward-login if this is a gateway that you trust"
                } else {
                    ""
                }
            );
        }
        let (destinations, name) = (parts.join(", and to "), typed.name());
        self.payer = payers[0];
        self.description = match self.account {
            Some(_) => format!("requests go to {destinations}"),
            None => format!(
                "{name} is not a known agent, so it may ignore trimtab; OPENAI_BASE_URL, \
                 ANTHROPIC_BASE_URL and OLLAMA_HOST lead to {destinations}"
            ),
        };
        Ok(())
    }

    /// Makes an upstream of each server that the command would have used alone.
    fn follow_command(&mut self, own: Vec<Server>, settings: &mut Settings) {
        let upstreams = &mut settings.upstreams;
        let [(_, openai), (_, anthropic), (_, ollama), ..] = &self.variables[..] else { return };
        upstreams.push(upstreams[0].beside("ollama", Some(Vendor::Ollama), ollama.url.clone()));
        for (upstream, server) in upstreams.iter_mut().zip([openai, anthropic]) {
            upstream.url = server.url.clone();
        }
        for server in self.variables.iter().map(|(_, server)| server.clone()).chain(own) {
            // A key that trimtab holds is for OpenAI's variable alone.
            let index = (0..upstreams.len()).find(|&index| {
                upstreams[index].url == server.url && (index > 0 || server == *openai)
            });
            let index = index.unwrap_or_else(|| {
                upstreams.push(upstreams[0].beside(server.url.host(), None, server.url.clone()));
                upstreams.len() - 1
            });
            if self.servers.iter().all(|(known, _)| *known != server) {
                self.servers.push((server, index));
            }
        }
        // The command would have sent its login to these by itself.
        upstreams.iter_mut().for_each(|upstream| upstream.key_filter.forwards_login = true);
        let is_first = |account: &Account| account.server.as_ref() == Some(&upstreams[0].url);
        if upstreams[0].replaces_credentials && self.account.as_ref().is_none_or(is_first) {
            self.payer = Payer::Held;
        }
    }

    fn describe_own(&self, typed: &Invocation, settings: &Settings) -> String {
        let Some(account) = &self.account else {
            let lead = |(name, to): &(&str, Server)| format!("{name} leads to {}", to.url.as_str());
            let leads = Vec::from_iter(self.variables[..3].iter().map(lead)).join(", ");
            let held = if self.payer == Payer::Held {
                ", but the first with the key that trimtab holds"
            } else {
                ""
            };
            return format!(
                "{} is not a known agent, so it may ignore trimtab; {leads}, each with the \
                 command's own credentials{held}",
                typed.name()
            );
        };
        let url = match self.payer {
            Payer::Held => Some(settings.upstreams[0].url.clone()),
            _ => Destination::choose(account, None).url,
        };
        let Some(url) = url else {
            return format!(
                "{} will choose its provider, and comes through trimtab only for OpenAI, Anthropic \
                 or a provider with a base URL",
                typed.name()
            );
        };
        let others = match account.has_other_servers {
            true => ", except for models that have another server",
            false => "",
        };
        format!("requests go to {} with {}{others}", url.as_str(), self.describe(self.payer))
    }

    fn describe(&self, payer: Payer) -> String {
        let credential = self.account.as_ref().map(|account| &account.credential);
        let sent = match payer {
            Payer::Own => {
                return credential.map_or("the command's own key".into(), Credential::describe);
            }
            Payer::Held => "the key that trimtab holds".into(),
            Payer::Given(name) => Credential::Given(name).describe(),
            Payer::StandIn => "a stand-in key".into(),
            Payer::Missing => "no key".into(),
        };
        match credential {
            Some(login @ Credential::Login(_)) if payer != Payer::Held => {
                format!("{sent} ({} is withheld; --forward-login passes it on)", login.describe())
            }
            Some(stored @ Credential::Stored { .. }) => {
                format!("{sent} ({} is withheld)", stored.describe())
            }
            _ => sent,
        }
    }

    /// The index of the upstream that stands for one of the command's own servers.
    pub(super) fn upstream_of(&self, server: &Server) -> Option<usize> {
        self.servers.iter().find(|(it, _)| it == server).map(|(_, index)| *index)
    }

    pub(super) fn open_ports(&self, service: &Service) -> Result<Ports> {
        if self.servers.is_empty() {
            return Ok(Ports::One(service.app.base_url.trim_end_matches("/v1").to_owned()));
        }
        let open =
            |(server, index): &(Server, usize)| Ok((server.clone(), service.open_port_to(*index)?));
        self.servers.iter().map(open).collect::<Result<_>>().map(Ports::Each)
    }
}
