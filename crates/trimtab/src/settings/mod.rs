//! Settings from flags, variables and a file, in that order of precedence, checked once.

mod clients;
mod endpoints;
mod file;
mod models;
mod table;
mod upstreams;
mod values;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};
use tracing::Level;

pub(crate) use clients::{Client, MAX_NAMED_CLIENTS};
pub(crate) use endpoints::{Endpoints, endpoint};
pub(crate) use file::{default_file, normal as normal_key};
pub(crate) use models::{MODES, ModelSettings, Models};
pub(crate) use upstreams::UpstreamSettings;
pub(crate) use values::tokens;

use self::file::File;
use self::table::{Group, SETTINGS, Setting};
use self::values::{Keys, Values, address, duration, one_of, positive, size};

/// `trimtab run` sets this variable for its command, so that `trimtab status` finds the proxy.
pub(crate) const STATUS_URL: &str = "TRIMTAB_STATUS_URL";

/// An enabled agent's URL has this path, and then the name of its route.
pub(crate) const ROUTE_PREFIX: &str = "/trimtab/";
/// The settings that were meant for one upstream, and must not carry over to another.
pub(crate) const UPSTREAMS_OWN: [&str; 3] = ["api_key_env", "api_key_file", "forward_login"];

const MAX_THREADS: u32 = 1_024;

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) admin_listen: SocketAddr,
    pub(crate) threads: Option<usize>,
    pub(crate) upstreams: Vec<UpstreamSettings>,
    /// `None` to refuse only the clients that fall back to HTTP.
    pub(crate) refuses_websockets: Option<bool>,
    pub(crate) models: Models,
    pub(crate) events: Option<PathBuf>,
    pub(crate) state: StateLocation,
    pub(crate) logs_json: bool,
    pub(crate) log_level: Level,
    pub(crate) limits: Limits,
    pub(crate) access: Access,
    /// The certificate chain and its key.
    pub(crate) tls: Option<(PathBuf, PathBuf)>,
    pub(crate) warnings: Vec<String>,
    pub(crate) routes: Vec<AgentRoute<Settings>>,
}

/// A way through the proxy for one enabled agent, with settings of its `own`.
pub(crate) struct AgentRoute<T> {
    pub(crate) name: String,
    /// Set if all its requests go to one upstream, with their paths unchanged.
    pub(crate) upstream: Option<usize>,
    pub(crate) own: T,
}

#[derive(Clone, PartialEq)]
pub(crate) enum StateLocation {
    Default,
    File(PathBuf),
    Redis(String),
    Off,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Limits {
    pub(crate) connect: Duration,
    pub(crate) first_byte: Duration,
    pub(crate) idle: Duration,
    pub(crate) pool_idle: Duration,
    pub(crate) header: Duration,
    pub(crate) redis: Duration,
    pub(crate) shutdown: Duration,
    pub(crate) body_size: usize,
    pub(crate) buffered_size: usize,
    pub(crate) connections: usize,
}

pub(crate) struct Access {
    pub(crate) holds_key: bool,
    /// If there are any, each request must present the key of one.
    pub(crate) clients: Vec<Client>,
    pub(crate) admin_token: Option<String>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) allowed_origins: Vec<String>,
}

/// The flags and variables that the process started with. Loading them reads the file anew.
#[derive(Clone)]
pub(crate) struct Sources {
    values: Values,
}

impl Sources {
    pub(crate) fn flags() -> impl Iterator<Item = Arg> {
        SETTINGS.iter().map(|setting| {
            let help = match setting.default {
                "" => setting.help.to_owned(),
                default => format!("{} [default: {default}]", setting.help),
            };
            let flag = Arg::new(setting.key)
                .long(setting.flag())
                .env(setting.variable())
                .hide_env(true)
                .value_name(setting.value_name)
                .allow_negative_numbers(true)
                .help(help)
                .help_heading(setting.group.heading())
                .hide_short_help(matches!(setting.group, Group::Limits | Group::Security))
                .global(true);
            if setting.value_name == "BOOL" {
                flag.num_args(0..=1).default_missing_value("true")
            } else {
                flag
            }
        })
    }

    pub(crate) fn new(matches: &ArgMatches) -> Self {
        let mut values = Values::default();
        for setting in SETTINGS {
            let origin = match matches.value_source(setting.key) {
                Some(ValueSource::EnvVariable) => setting.variable(),
                _ => format!("--{}", setting.flag()),
            };
            let text = matches.get_one::<String>(setting.key).map_or("", String::as_str);
            values.set(setting.key, text, Some(origin));
        }
        Self { values }
    }

    /// On free ports, unless a flag or a variable names others.
    pub(crate) fn for_child(mut self) -> Self {
        for key in ["listen", "admin_listen"] {
            if self.values.text(key).is_none() {
                self.values.set(key, "127.0.0.1:0", None);
            }
        }
        self
    }

    /// The flags that were given and that bear on fitting, as a shell would take them, each after a space.
    pub(crate) fn fitting_flags(&self, except: &[&str]) -> String {
        let bears = |it: &&Setting| {
            (it.group == Group::Fitting || it.key == "config") && !except.contains(&it.key)
        };
        let given = SETTINGS.iter().filter(bears).filter(|it| self.has_flag(it.key));
        let flag = |it: &Setting| {
            Some(format!(" --{} {}", it.flag(), shlex::try_quote(self.values.text(it.key)?).ok()?))
        };
        given.filter_map(flag).collect()
    }

    pub(crate) fn has_flag(&self, key: &str) -> bool {
        self.values.origin(key).is_some_and(|origin| origin.starts_with("--"))
    }

    /// These sources once for each number of tokens that the setting `key` lists.
    pub(crate) fn for_each(&self, key: &'static str) -> Result<Vec<Self>> {
        let with = |size: &String| {
            let one = self.with(key, size);
            one.values.required(key, tokens).map(|_| one)
        };
        let sizes = self.values.list(key);
        if sizes.is_empty() { Ok(vec![self.clone()]) } else { sizes.iter().map(with).collect() }
    }

    pub(crate) fn with(&self, key: &'static str, text: &str) -> Self {
        let mut changed = self.clone();
        changed.values.set(key, text, self.values.origin(key).map(str::to_owned));
        changed
    }

    pub(crate) fn load(&self) -> Result<Settings> {
        self.load_with(Keys::Read)
    }

    pub(crate) fn load_without_keys(&self) -> Result<Settings> {
        self.load_with(Keys::Skip)
    }

    /// What flags and variables set, as the default file would have to hold it.
    pub(crate) fn to_save(&self) -> Result<Vec<(&'static str, String)>> {
        if let Some(origin) = self.values.origin("config") {
            let file = default_file().unwrap_or_default();
            bail!("{origin}: the service reads {}; put your settings there", file.display());
        }
        let saved = |setting: &Setting| {
            let text = self.values.text(setting.key)?;
            let is_path = (setting.value_name.starts_with("PATH") || setting.value_name == "DIR")
                && !(text == "-" || text.contains("://") || values::boolean(text) == Ok(false));
            let absolute = std::path::absolute(text).ok().filter(|_| is_path);
            Some((setting.key, absolute.map_or(text.into(), |it| it.display().to_string())))
        };
        Ok(SETTINGS.iter().filter_map(saved).collect())
    }

    fn read_file(&self) -> Result<File> {
        if let Some(path) = self.values.text("config") {
            return File::read(Path::new(path));
        }
        let Some(path) = default_file().filter(|it| it.is_file()) else {
            return Ok(File::default());
        };
        let mut file = File::read(&path)?;
        // Whoever names another upstream may have forgotten that this file holds a key.
        if self.values.text("upstream").is_some_and(|it| Some(it) != file.general.text("upstream"))
        {
            UPSTREAMS_OWN.iter().for_each(|key| file.general.remove(key));
        }
        Ok(file)
    }

    fn load_with(&self, keys: Keys) -> Result<Settings> {
        let file = self.read_file()?;
        let mut defaults = Values::default();
        SETTINGS.iter().for_each(|setting| defaults.set(setting.key, setting.default, None));
        let values = defaults.overridden_by(&file.general).overridden_by(&self.values);

        let mut warnings = unknown_variables();
        let upstreams = upstreams::resolve(&values, &file.upstreams, keys)?;
        let path = |key| values.text(key).map(PathBuf::from);
        Ok(Settings {
            listen: values.required("listen", address)?,
            admin_listen: values.required("admin_listen", address)?,
            threads: values.optional("threads", positive)?.map(|it| it.min(MAX_THREADS) as usize),
            models: Models::new(&values, &file.models, &mut warnings)?,
            refuses_websockets: values.required(
                "websockets",
                one_of(&[("auto", None), ("refuse", Some(true)), ("tunnel", Some(false))]),
            )?,
            events: path("events"),
            state: values
                .optional("state", StateLocation::parse)?
                .unwrap_or(StateLocation::Default),
            logs_json: values.required("log_format", one_of(&[("text", false), ("json", true)]))?,
            log_level: values
                .required("log_level", |it| it.parse().map_err(|error| format!("{error}")))?,
            limits: Limits::new(&values)?,
            access: Access {
                holds_key: upstreams.iter().any(|upstream| upstream.holds_key),
                clients: clients::resolve(&values, &file.clients, keys)?,
                admin_token: values.text("admin_token").map(str::to_owned),
                allowed_hosts: values.list("allowed_hosts"),
                allowed_origins: values.list("allowed_origins"),
            },
            tls: match (path("tls_cert"), path("tls_key")) {
                (None, None) => None,
                (Some(certificate), Some(key)) => Some((certificate, key)),
                _ => bail!("--tls-cert and --tls-key go together, and only one is set"),
            },
            upstreams,
            warnings,
            routes: Vec::new(),
        })
    }
}

impl Settings {
    /// Whether the user has said where requests go. If not, each API goes to its vendor.
    pub(crate) fn names_upstream(&self) -> bool {
        self.upstreams[0].vendor.is_none()
    }

    /// The settings that differ in `new` and that a reload cannot change.
    pub(crate) fn changes_needing_restart(&self, new: &Self) -> Vec<&'static str> {
        let differences = [
            ("listen", self.listen != new.listen),
            ("admin_listen", self.admin_listen != new.admin_listen),
            ("threads", self.threads != new.threads),
            ("events", self.events != new.events),
            ("state", self.state != new.state),
            ("log_format", self.logs_json != new.logs_json),
            ("log_level", self.log_level != new.log_level),
            ("header_timeout", self.limits.header != new.limits.header),
            ("redis_timeout", self.limits.redis != new.limits.redis),
            ("max_connections", self.limits.connections != new.limits.connections),
            ("tls_cert and tls_key", self.tls != new.tls),
        ];
        differences.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
    }
}

#[cfg(test)]
impl Settings {
    /// The settings that these flags give, whatever variables are set.
    pub(crate) fn of_flags(flags: &[&str]) -> Self {
        let known = Sources::flags().map(|flag| flag.env(None));
        let command = clap::Command::new("trimtab").no_binary_name(true).args(known);
        let empty = tempfile::NamedTempFile::new().unwrap();
        let sources = Sources::new(&command.get_matches_from(flags));
        sources.with("config", empty.path().to_str().unwrap()).load().unwrap()
    }
}

impl Limits {
    fn new(values: &Values) -> Result<Self> {
        Ok(Self {
            connect: values.required("connect_timeout", duration)?,
            first_byte: values.required("first_byte_timeout", duration)?,
            idle: values.required("idle_timeout", duration)?,
            pool_idle: values.required("pool_idle_timeout", duration)?,
            header: values.required("header_timeout", duration)?,
            redis: values.required("redis_timeout", duration)?,
            shutdown: values.required("shutdown_timeout", duration)?,
            body_size: values.required("max_body_size", size)?,
            buffered_size: values.required("max_buffered_size", size)?,
            connections: values.required("max_connections", positive)? as usize,
        })
    }
}

impl StateLocation {
    fn parse(text: &str) -> values::Parsed<Self> {
        match text.split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
            Some((scheme, rest)) if ["redis", "rediss"].contains(&scheme.as_str()) => {
                Ok(Self::Redis(format!("{scheme}://{rest}")))
            }
            Some((scheme, _)) => {
                Err(format!("expected a path, redis://, rediss:// or off, found {scheme}://"))
            }
            None if ["off", "false"].contains(&text.to_lowercase().as_str()) => Ok(Self::Off),
            None => Ok(Self::File(text.into())),
        }
    }
}

/// A misspelt variable would otherwise be ignored in silence.
fn unknown_variables() -> Vec<String> {
    let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let is_unknown = |name: &String| {
        name.starts_with("TRIMTAB_")
            && name != STATUS_URL
            && SETTINGS.iter().all(|it| it.variable() != *name)
    };
    names
        .filter(is_unknown)
        .map(|name| format!("the variable {name} names no setting, and is ignored"))
        .collect()
}
