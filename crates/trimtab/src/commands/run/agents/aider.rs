//! aider. Its `.env` files outrank the environment, and its options outrank those.

use std::path::PathBuf;

use anyhow::{Result, bail};
use yaml_rust2::Yaml;

use super::Agent;
use crate::commands::run::destination::{Account, Credential, GivenKey};
use crate::commands::run::files;
use crate::commands::run::invocation::{Invocation, Variables};
use crate::commands::run::launch::Launch;
use crate::commands::run::server::Server;
use crate::net::Vendor;

/// Options that set a variable.
const OPTIONS: [(&str, &str); 3] = [
    ("--openai-api-base", "OPENAI_API_BASE"),
    ("--openai-api-key", "OPENAI_API_KEY"),
    ("--anthropic-api-key", "ANTHROPIC_API_KEY"),
];

struct Aider {
    /// The variables that decide where each API goes.
    servers: Vec<(&'static str, Server)>,
    /// What its files and options set.
    overrides: Variables,
    /// The pairs of `set-env`, which aider no longer reads from a file once it is also a flag.
    set_env: Variables,
    /// `None` for a model of another provider.
    server: Option<Server>,
    api: Vendor,
    credential: Credential,
    given: Vec<GivenKey>,
    model: Option<String>,
}

/// An option may be a flag, a variable, or a key in a file.
struct Options<'a> {
    typed: &'a Invocation,
    variables: Variables,
    /// In falling order of rank.
    files: Vec<Yaml>,
}

pub(super) fn inspect(typed: &Invocation, _has_upstream: bool) -> Result<Box<dyn Agent>> {
    let folders = [Some(&*typed.home), typed.git_root(), Some(&*typed.folder)];
    let everywhere = |name: &str| Vec::from_iter(folders.iter().flatten().map(|it| it.join(name)));
    let config = typed.flag(&["-c", "--config"]).map(PathBuf::from);
    let paths = config.map_or_else(|| everywhere(".aider.conf.yml"), |path| vec![path]);
    let files = paths.iter().rev().map(|path| files::yaml(path)).collect::<Result<_>>()?;
    let mut options = Options { typed, variables: typed.variables.clone(), files };

    let mut overrides = Variables::default();
    for path in everywhere(".env").into_iter().chain(options.last("--env-file").map(PathBuf::from))
    {
        overrides = overrides.overridden_by(&files::dotenv(&path)?);
    }
    options.variables = typed.variables.overridden_by(&overrides);
    let pairs = |flag| {
        let all = options.all(flag).into_iter();
        all.filter_map(|pair| {
            pair.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.to_owned()))
        })
    };
    let set_env: Variables = pairs("--set-env").collect();
    let keys = pairs("--api-key")
        .map(|(provider, key)| (format!("{}_API_KEY", provider.to_uppercase()), key));
    let named =
        OPTIONS.iter().filter_map(|(flag, name)| Some((name.to_string(), options.last(flag)?)));
    overrides = overrides.overridden_by(&set_env).overridden_by(&keys.chain(named).collect());
    let variables = typed.variables.overridden_by(&overrides);

    let [anthropic, ollama] = Server::of_litellm(&variables)?;
    let servers = vec![("OPENAI_BASE_URL", Server::openai(&variables)?), anthropic, ollama];
    let model =
        typed.flag(&["--model"]).or(options.variables.get("AIDER_MODEL").map(str::to_owned));
    let in_use = options.last("--model");
    let mut settings_files = everywhere(".aider.model.settings.yml");
    settings_files.extend(options.last("--model-settings-file").map(PathBuf::from));
    let mut api = api_of(in_use.as_deref(), &variables);
    for path in settings_files {
        let has_own_server = |entry: Yaml| {
            let name = entry["name"].as_str();
            (name == in_use.as_deref() || name == Some("aider/extra_params"))
                && entry["extra_params"]["api_base"].as_str().is_some()
        };
        api.take_if(|_| {
            files::yaml(&path).is_ok_and(|entries| entries.into_iter().any(has_own_server))
        });
    }
    let (index, key_variable) = match api {
        Some(Vendor::Anthropic) => (1, "ANTHROPIC_API_KEY"),
        Some(Vendor::Ollama) => (2, "OLLAMA_API_KEY"),
        _ => (0, "OPENAI_API_KEY"),
    };
    let mut given = GivenKey::among(&typed.variables, &["OPENAI_API_KEY", "ANTHROPIC_API_KEY"]);
    let server = api.map(|_| servers[index].1.clone());
    let api = api.unwrap_or(Vendor::OpenAi);
    // A key that is typed on the command line is given for this run, just as a variable is.
    let is_typed =
        |key: &&str| typed.arguments.iter().any(|it| it.to_string_lossy().ends_with(key));
    if let Some(key) = overrides.get(key_variable).filter(is_typed) {
        given.insert(0, GivenKey { name: "aider's flags", api, value: key.to_owned() });
    }
    let credential = match (
        overrides.get(key_variable).filter(|it| !is_typed(it)),
        given.iter().find(|key| key.api == api),
    ) {
        (key @ Some(_), _) => Credential::stored("aider's files", key),
        (None, key) => key.map_or(Credential::None, GivenKey::credential),
    };
    Ok(Box::new(Aider { servers, overrides, set_env, server, api, credential, given, model }))
}

/// The API that LiteLLM picks for a model. With no model, aider picks one by the keys that it has.
fn api_of(model: Option<&str>, variables: &Variables) -> Option<Vendor> {
    let Some(model) = model else {
        let has_claude = variables.get("ANTHROPIC_API_KEY").is_some();
        return Some(if has_claude { Vendor::Anthropic } else { Vendor::OpenAi });
    };
    match model.split_once('/').map(|(provider, _)| provider) {
        Some("openai") => Some(Vendor::OpenAi),
        Some("anthropic") => Some(Vendor::Anthropic),
        Some("ollama" | "ollama_chat") => Some(Vendor::Ollama),
        Some(_) => None,
        None if ["claude", "sonnet", "opus", "haiku"].iter().any(|it| model.starts_with(it)) => {
            Some(Vendor::Anthropic)
        }
        // Other bare names are aliases for other providers, such as `deepseek` and `flash`.
        None => ["gpt", "chatgpt", "o1", "o3", "o4", "3", "4"]
            .iter()
            .any(|it| model.starts_with(it))
            .then_some(Vendor::OpenAi),
    }
}

impl Options<'_> {
    /// The values from the source of the highest rank that has any.
    fn all(&self, flag: &str) -> Vec<String> {
        let key = flag.trim_start_matches('-');
        let variable = format!("AIDER_{}", key.to_uppercase().replace('-', "_"));
        let by_flag = self.typed.flags(&[flag]).into_iter().map(|(_, value)| value).collect();
        let by_variable = Vec::from_iter(self.variables.get(&variable).map(str::to_owned));
        let by_file = self.files.iter().map(|file| {
            let values = file[key].as_vec().map_or(std::slice::from_ref(&file[key]), Vec::as_slice);
            values.iter().filter_map(Yaml::as_str).map(str::to_owned).collect()
        });
        [by_flag, by_variable]
            .into_iter()
            .chain(by_file)
            .find(|it: &Vec<_>| !it.is_empty())
            .unwrap_or_default()
    }

    fn last(&self, flag: &str) -> Option<String> {
        self.all(flag).pop()
    }
}

impl Agent for Aider {
    fn account(&self) -> Account {
        Account {
            server: self.server.as_ref().map(|it| it.url.clone()),
            api: self.api,
            credential: self.credential.clone(),
            given: self.given.clone(),
            headers: Vec::new(),
        }
    }

    fn servers(&self) -> Vec<Server> {
        self.servers.iter().map(|(_, server)| server.clone()).collect()
    }

    fn model(&self) -> Option<String> {
        self.model
            .as_ref()
            .map(|it| it.split_once('/').map_or(&**it, |(_, model)| model).to_owned())
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        if self.server.is_none() && launch.has_upstream() && launch.picked_model().is_none() {
            bail!(
                "aider would send its model's requests to a server of its own; give it --model \
                 openai/NAME, for a model that has no api_base in its settings"
            );
        }
        self.set_env.iter().for_each(|(name, value)| launch.set(name, value));
        for (name, server) in &self.servers {
            let url = launch.url_for(server);
            if self.overrides.iter().any(|(set, _)| set == *name) {
                launch.add_flag("--set-env", format!("{name}={url}"));
            }
            launch.set(name, url);
        }
        launch.give_stand_in("OPENAI_API_KEY");
        if let Some(model) = launch.picked_model() {
            launch.set("AIDER_MODEL", format!("openai/{model}"));
        }
        Ok(())
    }
}
