//! Decides where an agent's requests end, and which credential they carry.
//!
//! `run` changes what a request passes through. Only a named upstream changes where it ends, and
//! then a credential that the agent keeps for another host stays behind.

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};

use super::invocation::Variables;
use crate::net::credentials::API_KEY;
use crate::net::{BaseUrl, KeyFilter, Login, Vendor, url};
use crate::settings::UpstreamSettings;

/// For an agent that does not start without a key, in front of a server that wants none.
pub(super) const STAND_IN: &str = "none";

/// What an agent would do if it ran alone.
pub(super) struct Account {
    /// The agent's server, or `None` if that is not certain.
    pub(super) server: Option<BaseUrl>,
    /// The agent's settings give some other model another server.
    pub(super) has_other_servers: bool,
    pub(super) api: Vendor,
    pub(super) credential: Credential,
    /// The keys in this run's variables and flags, in the order that the agent prefers them.
    pub(super) given: Vec<GivenKey>,
    /// The names of the headers that the agent's files add to its requests.
    pub(super) headers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Credential {
    None,
    /// A key in this variable or flag.
    Given(&'static str),
    /// A key that the agent's files hold or name. `value` is unknown if a program supplies it.
    Stored {
        place: String,
        value: Option<String>,
    },
    Login(Login),
}

#[derive(Clone)]
pub(super) struct GivenKey {
    /// The variable or flag that holds it.
    pub(super) name: &'static str,
    pub(super) api: Vendor,
    pub(super) value: String,
}

pub(super) struct Destination {
    pub(super) url: Option<BaseUrl>,
    pub(super) payer: Payer,
    pub(super) key_filter: KeyFilter,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Payer {
    /// Whatever the agent would send alone.
    Own,
    /// The key that trimtab holds.
    Held,
    /// The key in this variable or flag.
    Given(&'static str),
    /// Nobody: the server is local, and the agent gets [`STAND_IN`].
    StandIn,
    /// The agent's credential was made for another host, and there is no other.
    Missing,
}

impl Destination {
    /// `upstream` is the one that the user named, if any.
    pub(super) fn choose(account: &Account, upstream: Option<&UpstreamSettings>) -> Self {
        let Some(upstream) = upstream else {
            let is_openais =
                account.server.as_ref().is_some_and(|it| it.host() == url::OPENAI_HOST);
            let url = match account.credential {
                Credential::Login(Login::ChatGpt) if is_openais => {
                    BaseUrl::parse(url::CHATGPT).ok()
                }
                _ => account.server.clone(),
            };
            return Self { url, payer: Payer::Own, key_filter: KeyFilter::default() };
        };
        let is_own_server =
            account.server.as_ref().is_some_and(|it| it.has_origin_of(&upstream.url));
        let (may_go, stored) = match &account.credential {
            Credential::None | Credential::Given(_) => (false, None),
            Credential::Stored { value, .. } => (is_own_server, value.as_ref()),
            Credential::Login(login) => {
                // OpenAI's API is an agent's own server only with a key, not with a ChatGPT login.
                let is_own_gateway = is_own_server && !login.is_issued_by(&upstream.url);
                let is_trusted = is_own_gateway || upstream.key_filter.forwards_login;
                (is_trusted || login.works_at(&upstream.url), None)
            }
        };
        // A file may name a variable as its key, which ties that variable to the file's server.
        let is_free =
            |key: &&GivenKey| Some(&key.value) != stored && Login::of_token(&key.value).is_none();
        let given: Vec<&GivenKey> = account.given.iter().filter(is_free).collect();
        let has_own =
            matches!(account.credential, Credential::Stored { .. } | Credential::Login(_));
        let payer = match given.iter().find(|key| key.api == account.api) {
            _ if upstream.replaces_credentials => Payer::Held,
            _ if may_go => Payer::Own,
            Some(key) => Payer::Given(key.name),
            None if upstream.url.is_local() => Payer::StandIn,
            None if has_own => Payer::Missing,
            None => Payer::Own,
        };

        let mut key_filter = upstream.key_filter.clone();
        let mut allowed = Vec::from_iter(given.iter().map(|key| key.value.clone()));
        allowed.push(STAND_IN.into());
        allowed.extend(stored.filter(|_| may_go).cloned());
        let is_own_unknown = may_go && stored.is_none();
        key_filter.allowed = (!is_own_unknown).then_some(allowed);
        key_filter.forwards_login |= may_go && matches!(account.credential, Credential::Login(_));
        if !is_own_server {
            key_filter.withheld_headers.clone_from(&account.headers);
        }
        // Some agents prefer their files to the environment, and so cannot be told to send this key.
        if has_own && matches!(payer, Payer::Given(_)) {
            key_filter.substitutes = given.iter().filter_map(|key| key.as_header()).collect();
        }
        Self { url: Some(upstream.url.clone()), payer, key_filter }
    }
}

impl Credential {
    pub(super) fn stored(place: impl std::fmt::Display, value: Option<&str>) -> Self {
        match value.and_then(Login::of_token) {
            Some(login) => Self::Login(login),
            None => Self::Stored { place: place.to_string(), value: value.map(str::to_owned) },
        }
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::None => "no key".into(),
            Self::Given(name) => format!("the key in {name}"),
            Self::Stored { place, .. } => format!("the key from {place}"),
            Self::Login(login) => format!("your {}", login.name()),
        }
    }
}

impl GivenKey {
    /// The keys in those of the variables `names` that are set.
    pub(super) fn among(variables: &Variables, names: &[&'static str]) -> Vec<Self> {
        let key = |&name: &&'static str| {
            let api =
                if name.starts_with("ANTHROPIC") { Vendor::Anthropic } else { Vendor::OpenAi };
            Some(Self { name, api, value: variables.get(name)?.to_owned() })
        };
        names.iter().filter_map(key).collect()
    }

    pub(super) fn credential(&self) -> Credential {
        Login::of_token(&self.value).map_or(Credential::Given(self.name), Credential::Login)
    }

    fn as_header(&self) -> Option<(Vendor, HeaderName, HeaderValue)> {
        let (name, scheme) = if self.name == "ANTHROPIC_API_KEY" {
            (API_KEY, "")
        } else {
            (AUTHORIZATION, "Bearer ")
        };
        let mut value = HeaderValue::try_from(format!("{scheme}{}", self.value)).ok()?;
        value.set_sensitive(true);
        Some((self.api, name, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    const OWN: &str = "https://own.example.com/v1";
    const OTHER: &str = "https://other.example.com/v1";
    const LOCAL: &str = "http://localhost:1/v1";
    const KEY: &str = "OPENAI_API_KEY";

    fn account(server: &str, credential: Credential, given: &str) -> Account {
        let given = GivenKey::among(&Variables::from_iter([(KEY, given)]), &[KEY]);
        Account {
            server: BaseUrl::parse(server).ok(),
            has_other_servers: false,
            api: Vendor::OpenAi,
            credential,
            given,
            headers: Vec::new(),
        }
    }

    #[test]
    fn without_an_upstream_all_stays_as_it_is() {
        for (server, credential, expected) in [
            (url::OPENAI, Credential::Login(Login::ChatGpt), url::CHATGPT),
            (url::OPENAI, Credential::Given(KEY), url::OPENAI),
            (OWN, Credential::Login(Login::ChatGpt), OWN),
            (OWN, Credential::stored("file", Some("stored")), OWN),
        ] {
            let chosen = Destination::choose(&account(server, credential, "given"), None);
            assert_eq!((chosen.url.unwrap().as_str(), chosen.payer), (expected, Payer::Own));
        }
    }

    #[test]
    fn a_credential_goes_only_to_the_host_that_it_was_made_for() {
        use Payer::{Given, Held, Missing, Own, StandIn};
        let (chatgpt, claude) =
            (Credential::Login(Login::ChatGpt), Credential::Login(Login::Claude));
        let stored = Credential::stored("file", Some("stored"));
        for (server, credential, given, flags, payer, arrives) in [
            (url::OPENAI, &chatgpt, "", &[OTHER][..], Missing, None),
            (url::OPENAI, &chatgpt, "given", &[OTHER], Given(KEY), Some("given")),
            (url::OPENAI, &chatgpt, "given", &[url::CHATGPT], Own, Some("token")),
            (url::OPENAI, &chatgpt, "given", &[url::OPENAI], Given(KEY), Some("token")),
            (url::OPENAI, &chatgpt, "", &[LOCAL], StandIn, None),
            (url::OPENAI, &chatgpt, "given", &[LOCAL, "--forward-login"], Own, Some("token")),
            (url::ANTHROPIC, &claude, "", &[url::ANTHROPIC], Own, Some("sk-ant-oat")),
            (url::ANTHROPIC, &claude, "sk-ant-oat", &[OTHER], Missing, None),
            (url::ANTHROPIC, &claude, "", &[OTHER, "--forward-login"], Own, Some("sk-ant-oat")),
            (OWN, &claude, "", &[OWN], Own, Some("sk-ant-oat")),
            (OWN, &stored, "given", &[OWN], Own, Some("stored")),
            (OWN, &stored, "", &["http://own.example.com"], Missing, None),
            (OWN, &stored, "", &[OTHER, "--forward-login"], Missing, None),
            (OWN, &stored, "given", &[OTHER], Given(KEY), Some("given")),
            (OWN, &stored, "stored", &[OTHER], Missing, None),
            (OWN, &stored, "", &[LOCAL], StandIn, None),
            (OWN, &stored, "", &[OTHER, "--api-key-env", "CARGO_PKG_NAME"], Held, None),
            (OWN, &Credential::Given(KEY), "given", &[OTHER], Given(KEY), Some("given")),
            (OWN, &Credential::None, "", &[OTHER], Own, None),
        ] {
            let settings = Settings::of_flags(&[&["--upstream"], flags].concat());
            let upstream = &settings.upstreams[0];
            let chosen =
                Destination::choose(&account(server, credential.clone(), given), Some(upstream));
            let case = format!("{credential:?} for {server}, {given:?} and {flags:?}");
            assert_eq!((chosen.url.as_ref(), chosen.payer), (Some(&upstream.url), payer), "{case}");

            // Whatever it is told, the agent may still send what it would send alone.
            let sent = match credential {
                Credential::Login(Login::ChatGpt) => "token",
                Credential::Login(Login::Claude) => "sk-ant-oat",
                Credential::Given(_) => given,
                _ => "stored",
            };
            let mut headers = hyper::HeaderMap::new();
            headers.insert(AUTHORIZATION, format!("Bearer {sent}").parse().unwrap());
            if *credential == chatgpt {
                headers.insert(crate::net::login::CHATGPT_ACCOUNT, "a".parse().unwrap());
            }
            chosen.key_filter.apply(&mut headers, Vendor::OpenAi, &upstream.url);
            let left =
                headers.get(AUTHORIZATION).map(|it| &it.to_str().unwrap()["Bearer ".len()..]);
            assert_eq!(left, arrives, "{case}");
        }
    }
}
