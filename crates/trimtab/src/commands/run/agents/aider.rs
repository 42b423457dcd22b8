//! aider. Its `.env` files outrank the environment, and its options outrank those.

use std::path::PathBuf;

use anyhow::{Result, bail};
use yaml_rust2::Yaml;

use super::{Agent, Profile};
use crate::commands::run::bypass::{Bypass, RouteVariables, is_route_key};
use crate::commands::run::destination::{Account, Credential, GivenKey};
use crate::commands::run::files;
use crate::commands::run::invocation::{Invocation, Variables};
use crate::commands::run::launch::Launch;
use crate::commands::run::server::Server;
use crate::net::Vendor;

pub(super) const PROFILE: Profile = Profile {
    names: &["aider", "aider-chat"],
    prompt: None,
    route_variables: RouteVariables { patterns: &["USE_LITELLM_*"], known: &[] },
    remote_modes: &[],
    read,
};

/// The options for the models of small jobs, and their keys in a model's settings.
const SIDE_MODELS: [(&str, &str); 2] =
    [("--weak-model", "weak_model_name"), ("--editor-model", "editor_model_name")];
/// With no model named, aider takes its own choice for the first of these keys that it has.
const DEFAULT_MODELS: [(&str, &str); 6] = [
    ("OPENROUTER_API_KEY", "openrouter/"),
    ("ANTHROPIC_API_KEY", "anthropic/"),
    ("DEEPSEEK_API_KEY", "deepseek/"),
    ("OPENAI_API_KEY", "openai/"),
    ("GEMINI_API_KEY", "gemini/"),
    ("VERTEXAI_PROJECT", "vertex_ai/"),
];
/// The entry of the model settings that applies to every model.
const EVERY_MODEL: &str = "aider/extra_params";
/// Options that set a variable.
const OPTIONS: [(&str, &str); 3] = [
    ("--openai-api-base", "OPENAI_API_BASE"),
    ("--openai-api-key", "OPENAI_API_KEY"),
    ("--anthropic-api-key", "ANTHROPIC_API_KEY"),
];

struct Aider {
    /// The variables that decide where each API goes.
    servers: Vec<(&'static str, Server)>,
    variables: Variables,
    /// What aider's files and options set.
    overrides: Variables,
    /// The pairs of `set-env`, which aider no longer reads from a file once it is also a flag.
    set_env: Variables,
    /// `None` for a model of another provider.
    server: Option<Server>,
    api: Vendor,
    credential: Credential,
    given: Vec<GivenKey>,
    has_other_servers: bool,
    models: ModelFiles,
    /// The model that was named for this run.
    named: Option<String>,
    /// The model that aider would use alone, if any is set.
    in_use: Option<String>,
    /// The options whose models would go round the proxy.
    foreign_sides: Vec<&'static str>,
}

/// What aider's files say about models.
struct ModelFiles {
    aliases: Variables,
    settings: Vec<Yaml>,
}

/// An option may be a flag, a variable, or a key in a file.
struct AiderOptions<'a> {
    typed: &'a Invocation,
    variables: Variables,
    /// The settings files, in falling order of rank.
    files: Vec<Yaml>,
}

fn read(typed: &Invocation, bypasses: &mut Vec<Bypass>) -> Result<Box<dyn Agent>> {
    let folders = [Some(&*typed.home), typed.git_root(), Some(&*typed.folder)];
    let everywhere = |name: &str| Vec::from_iter(folders.iter().flatten().map(|it| it.join(name)));
    let config = typed.flag(&["-c", "--config"]).map(|it| typed.folder.join(it));
    let paths = config.map_or_else(|| everywhere(".aider.conf.yml"), |path| vec![path]);
    let files = paths.iter().rev().map(|path| files::yaml(path)).collect::<Result<_>>()?;
    let mut options = AiderOptions { typed, variables: typed.variables.clone(), files };

    let mut overrides = Variables::default();
    let mut dotenvs = [vec![typed.home.join(".aider/oauth-keys.env")], everywhere(".env")].concat();
    dotenvs.extend(options.last("--env-file").map(|it| typed.folder.join(it)));
    for path in dotenvs {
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
    let named =
        typed.flag(&["--model"]).or(options.variables.get("AIDER_MODEL").map(str::to_owned));
    let (models, in_use) = (ModelFiles::read(&options, everywhere)?, options.last("--model"));
    let main = in_use.as_deref().unwrap_or_else(|| default_model(&options, &variables));
    let api = models.api_of(main);
    if api.is_none() {
        bypasses.push(Bypass::Avoidable(format!(
            "the server of its model {}",
            main.trim_end_matches('/')
        )));
    }
    let (mut foreign_sides, mut has_other_servers) = (Vec::new(), false);
    for (flag, key) in SIDE_MODELS {
        let by_settings = || models.entries(main).find_map(|it| it[key].as_str()).map(Into::into);
        let Some(side) = options.last(flag).or_else(by_settings) else { continue };
        has_other_servers |= models.api_of(&side) != api;
        if models.api_of(&side).is_none() {
            bypasses.push(Bypass::Avoidable(format!("the server of its model {side}")));
            foreign_sides.push(flag);
        }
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
    Ok(Box::new(Aider {
        servers,
        variables,
        overrides,
        set_env,
        server,
        api,
        credential,
        given,
        has_other_servers,
        models,
        named,
        in_use,
        foreign_sides,
    }))
}

/// The start of the name of the model that aider picks when none is named.
fn default_model(options: &AiderOptions, variables: &Variables) -> &'static str {
    let in_files = options.files.iter().any(|file| file["deepseek"].as_bool() == Some(true));
    if in_files || options.typed.has_flag(&["--deepseek"]) {
        return "deepseek/";
    }
    let first = DEFAULT_MODELS.iter().find(|(key, _)| variables.get(key).is_some());
    first.map_or("openai/", |(_, model)| model)
}

impl ModelFiles {
    fn read(options: &AiderOptions, everywhere: impl Fn(&str) -> Vec<PathBuf>) -> Result<Self> {
        let mut paths = everywhere(".aider.model.settings.yml");
        paths.extend(options.last("--model-settings-file").map(|it| options.typed.folder.join(it)));
        let files: Vec<Yaml> = paths.iter().map(|it| files::yaml(it)).collect::<Result<_>>()?;
        let aliases = options.all("--alias");
        let pairs = aliases.iter().filter_map(|alias| alias.split_once(':'));
        Ok(Self {
            aliases: pairs.map(|(alias, model)| (alias.trim(), model)).collect(),
            settings: files.into_iter().flatten().collect(),
        })
    }

    fn entries<'a>(&'a self, model: &'a str) -> impl Iterator<Item = &'a Yaml> {
        let model = self.aliases.get(model).unwrap_or(model);
        let applies = move |name| name == model || name == EVERY_MODEL;
        self.settings.iter().filter(move |it| it["name"].as_str().is_some_and(applies))
    }

    /// The API that LiteLLM picks. `None` for a model that does not follow the usual variables.
    fn api_of(&self, model: &str) -> Option<Vendor> {
        let parameters = self.entries(model).filter_map(|it| it["extra_params"].as_hash());
        let mut keys = parameters.flat_map(|it| it.keys()).filter_map(Yaml::as_str);
        if keys.any(|key| key == "model" || is_route_key(key)) {
            return None;
        }
        let model = self.aliases.get(model).unwrap_or(model);
        let starts = |names: &[&str]| names.iter().any(|it| model.starts_with(it));
        match model.split_once('/').map(|(provider, _)| provider) {
            Some("openai") => Some(Vendor::OpenAi),
            Some("anthropic") => Some(Vendor::Anthropic),
            Some("ollama" | "ollama_chat") => Some(Vendor::Ollama),
            Some(_) => None,
            None if starts(&["claude", "sonnet", "opus", "haiku"]) => Some(Vendor::Anthropic),
            // Other bare names are aliases for other providers, such as `deepseek` and `flash`.
            None => {
                starts(&["gpt", "chatgpt", "o1", "o3", "o4", "3", "4"]).then_some(Vendor::OpenAi)
            }
        }
    }
}

impl AiderOptions<'_> {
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
            has_other_servers: self.has_other_servers,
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
        self.named
            .as_ref()
            .map(|it| it.split_once('/').map_or(&**it, |(_, model)| model).to_owned())
    }

    fn variables(&self) -> Option<&Variables> {
        Some(&self.variables)
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        let picked = launch.picked_model().map(|model| format!("openai/{model}"));
        let main = picked.as_ref().or(self.in_use.as_ref());
        let follows = main.map_or(self.server.is_some(), |it| self.models.api_of(it).is_some());
        if !follows || main.is_none() && !self.foreign_sides.is_empty() {
            bail!(
                "aider would send requests to a server of its own; give it --model openai/NAME, \
                 for a model that has no api_base in its settings"
            );
        }
        for (flag, model) in self.foreign_sides.iter().zip(main.into_iter().cycle()) {
            launch.add_flag(flag, model);
        }
        for (name, server) in &self.servers {
            launch.set(name, launch.url_for(server));
        }
        for (name, value) in launch.variables.clone() {
            if self.overrides.has(&name) {
                launch.add_flag("--set-env", format!("{name}={value}"));
            }
        }
        let set_env = self.set_env.iter().map(|(name, value)| (name.into(), value.into()));
        launch.variables.splice(0..0, set_env);
        launch.give_stand_in("OPENAI_API_KEY");
        if let Some(model) = picked {
            launch.set("AIDER_MODEL", model);
        }
        Ok(())
    }
}
