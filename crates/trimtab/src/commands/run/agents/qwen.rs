//! Qwen Code. Its server is the first of: the model's entry in `modelProviders`, a flag, a
//! variable, a `.env` file, its settings, and Alibaba's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::{Agent, MODEL_FLAGS, Profile, PromptSize};
use crate::commands::run::bypass::{Bypass, RouteVariables, unknown_keys};
use crate::commands::run::destination::{Account, Credential, GivenKey};
use crate::commands::run::files::{self, members, string};
use crate::commands::run::invocation::{Invocation, Variables};
use crate::commands::run::launch::Launch;
use crate::commands::run::server::{Server, Style};
use crate::net::{Vendor, url};

pub(super) const PROFILE: Profile = Profile {
    names: &["qwen", "qwen-code"],
    prompt: Some(PromptSize { fixed: 12_000, allowance: Some(32_000) }),
    route_variables: RouteVariables {
        patterns: &["QWEN_OAUTH", "QWEN_*BASE_URL"],
        known: &["QWEN_BASE_URL", "QWEN_UPDATE_BASE_URL"],
    },
    remote_modes: &[],
    read,
};

/// The protocols that trimtab cannot stand in front of.
const FOREIGN: [&str; 3] = ["qwen-oauth", "gemini", "vertex-ai"];
const DASHSCOPE: &str = "https://dashscope.aliyuncs.com/compatible-mode/v1";
const URL_FLAGS: &[&str] = &["--openai-base-url", "--openaiBaseUrl"];
const AUTH_FLAGS: &[&str] = &["--auth-type", "--authType"];
const DEFAULTS_VARIABLE: &str = "QWEN_CODE_SYSTEM_DEFAULTS_PATH";
const SYSTEM_VARIABLE: &str = "QWEN_CODE_SYSTEM_SETTINGS_PATH";
const SYSTEM_SETTINGS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/QwenCode/settings.json"
} else if cfg!(windows) {
    r"C:\ProgramData\qwen-code\settings.json"
} else {
    "/etc/qwen-code/settings.json"
};

/// A way to talk to a model that trimtab can stand in front of.
struct Api {
    auth_type: &'static str,
    vendor: Vendor,
    url_variable: &'static str,
    key_variable: &'static str,
    model_variable: &'static str,
    default_url: &'static str,
    style: Style,
}

const OPENAI: Api = Api {
    auth_type: "openai",
    vendor: Vendor::OpenAi,
    url_variable: "OPENAI_BASE_URL",
    key_variable: "OPENAI_API_KEY",
    model_variable: "OPENAI_MODEL",
    default_url: DASHSCOPE,
    style: Style::Versioned,
};

static APIS: [Api; 3] = [
    OPENAI,
    Api { auth_type: "openai-responses", default_url: url::OPENAI, ..OPENAI },
    Api {
        auth_type: "anthropic",
        vendor: Vendor::Anthropic,
        url_variable: "ANTHROPIC_BASE_URL",
        key_variable: "ANTHROPIC_API_KEY",
        model_variable: "ANTHROPIC_MODEL",
        default_url: url::ANTHROPIC,
        style: Style::Root,
    },
];

struct Qwen {
    api: &'static Api,
    /// Qwen Code would choose `api` by which variables are set, and trimtab sets more of them.
    is_inferred: bool,
    /// The server for a model that has no entry.
    usual: Server,
    entries: Vec<ModelEntry>,
    /// The entry of the model in use.
    chosen: Option<usize>,
    settings: QwenSettings,
    credential: Credential,
    given: Vec<GivenKey>,
    headers: Vec<String>,
    model: Option<String>,
}

struct QwenSettings {
    merged: Value,
    system: Value,
    defaults_path: PathBuf,
    from_files: Variables,
    variables: Variables,
}

/// A model in `modelProviders`.
struct ModelEntry {
    provider: String,
    value: Value,
    /// `None` for a protocol that trimtab does not know.
    api: Option<&'static Api>,
    server: Option<Server>,
}

fn read(typed: &Invocation, bypasses: &mut Vec<Bypass>) -> Result<Box<dyn Agent>> {
    let settings = QwenSettings::read(typed, bypasses)?;
    let QwenSettings { merged, from_files, variables, .. } = &settings;
    let auth = &merged["security"]["auth"];
    let has_all = |api: &&Api| {
        [api.url_variable, api.key_variable, api.model_variable]
            .iter()
            .all(|it| variables.get(it).is_some())
    };
    let auth_type = typed.flag(AUTH_FLAGS).or(settings.text(&auth["selectedType"]));
    let inferred = APIS.iter().find(has_all).filter(|_| auth_type.is_none());
    let known = auth_type.as_deref().map_or(inferred, Api::named);
    match &auth_type {
        Some(name) if known.is_none() => {
            bypasses.push(Bypass::Avoidable(format!("its auth type {name}")));
        }
        // Qwen Code looks for Google's variables after OpenAI's, and before Anthropic's.
        None if inferred.is_none_or(|api| api.vendor != Vendor::OpenAi) => {
            let set = ["GEMINI_MODEL", "GOOGLE_MODEL"].into_iter().filter(|it| variables.is_on(it));
            bypasses.extend(set.map(|name| Bypass::Avoidable(name.into())));
        }
        _ => {}
    }
    let api = known.unwrap_or(&APIS[0]);
    let server = |text: &str| Server::new(text, api.style, "Qwen Code's base URL");
    let usual_url = (typed.flag(URL_FLAGS))
        .or(variables.get(api.url_variable).map(str::to_owned))
        .or(settings.text(&auth["baseUrl"]));
    let model =
        typed.flag(MODEL_FLAGS).or(typed.variables.get(api.model_variable).map(str::to_owned));
    let entries = settings.entries()?;
    let chosen = choose(typed, &settings, &entries, api, bypasses);
    let entry = chosen.map_or(&Value::Null, |index| &entries[index].value);
    let unknown = [entry, auth, &merged["model"]].map(|it| unknown_keys(it, &["baseUrl"])).concat();
    bypasses.extend(unknown.iter().map(|key| Bypass::Fixed(format!("{key} in its settings"))));

    let by_flag = typed.flag(&["--openai-api-key"]);
    let by_flag =
        by_flag.map(|value| GivenKey { name: "--openai-api-key", api: api.vendor, value });
    let given = Vec::from_iter(
        by_flag.into_iter().chain(GivenKey::among(&typed.variables, &[api.key_variable])),
    );
    let entrys_key = string(&entry["envKey"]).and_then(|name| variables.get(name));
    let files_key =
        from_files.get(api.key_variable).map(str::to_owned).or(settings.text(&auth["apiKey"]));
    let credential = match (entrys_key, given.first(), files_key.as_deref()) {
        (None, Some(key), _) => key.credential(),
        (key @ Some(_), ..) | (.., key @ Some(_)) => Credential::stored("Qwen Code's files", key),
        _ => Credential::None,
    };
    let headers = [entry, &merged["model"]].map(|it| &it["generationConfig"]["customHeaders"]);
    let headers = headers.into_iter().flat_map(members).map(|(name, _)| name.to_owned()).collect();
    let usual = match (usual_url, auth_type) {
        (Some(text), _) => server(&text)?,
        (None, Some(_)) => server(api.default_url)?,
        // Qwen Code has not been set up, so any key in the variables is meant as it is for other
        // clients.
        (None, None) => Server::openai(variables)?,
    };
    Ok(Box::new(Qwen {
        usual,
        is_inferred: inferred.is_some(),
        api,
        entries,
        chosen,
        settings,
        credential,
        given,
        headers,
        model,
    }))
}

/// The entry of the model in use. `model.baseUrl` tells apart entries of one id.
fn choose(
    typed: &Invocation,
    settings: &QwenSettings,
    entries: &[ModelEntry],
    api: &Api,
    bypasses: &mut Vec<Bypass>,
) -> Option<usize> {
    let saved = &settings.merged["model"];
    let by_variable = || {
        let names = [api.model_variable, "QWEN_MODEL"];
        names.iter().find_map(|name| settings.variables.get(name)).map(str::to_owned)
    };
    let (model, url) = match (typed.flag(MODEL_FLAGS), settings.text(&saved["name"])) {
        (None, Some(name)) => (name, settings.text(&saved["baseUrl"])),
        (flag, _) => (flag.or_else(by_variable)?, None),
    };
    let is_models = |(_, entry): &(usize, &ModelEntry)| {
        entry.value["id"] == *model && entry.api.is_some_and(|it| it.vendor == api.vendor)
    };
    let all = Vec::from_iter(entries.iter().enumerate().filter(is_models));
    let exact = all.iter().find(|(_, entry)| settings.text(&entry.value["baseUrl"]) == url);
    let exact = exact.filter(|_| url.is_some());
    let &(index, entry) = exact.or(all.first())?;
    // Which comes first depends on their order in the files and on their protocols.
    let is_alike = |(_, other): &(usize, &ModelEntry)| {
        other.provider == entry.provider && other.value["wireApi"] == entry.value["wireApi"]
    };
    if exact.is_none() && all.len() > 1 && (url.is_some() || !all.iter().all(is_alike)) {
        let setting = format!("its providers of {model}, of which model.baseUrl chooses none");
        bypasses.push(Bypass::Avoidable(setting));
    } else if entry.server.is_none() {
        bypasses.push(Bypass::Avoidable(format!("its provider of {model}, which has no baseUrl")));
    }
    Some(index)
}

impl Api {
    fn named(auth_type: &str) -> Option<&'static Self> {
        APIS.iter().find(|api| api.auth_type == auth_type)
    }
}

impl QwenSettings {
    fn read(typed: &Invocation, bypasses: &mut Vec<Bypass>) -> Result<Self> {
        let own_folder = typed.own_folder("QWEN_HOME", ".qwen");
        let system_path =
            Path::new(typed.variables.get(SYSTEM_VARIABLE).unwrap_or(SYSTEM_SETTINGS));
        let defaults_path = (typed.variables.get(DEFAULTS_VARIABLE))
            .map_or(system_path.with_file_name("system-defaults.json"), PathBuf::from);
        let (mut merged, system) = (files::json(&defaults_path)?, files::json(system_path)?);
        files::merge(&mut merged, files::json(&own_folder.join("settings.json"))?);
        let projects = files::json(&typed.folder.join(".qwen/settings.json"))?;
        let mut dotenv_path = find_dotenv(typed, &own_folder).unwrap_or_default();
        // With folder trust on, a project's files count only once the user has said so.
        let uses_projects = !projects.is_null()
            || dotenv_path.parent().is_some_and(|it| it != own_folder && it != typed.home);
        if uses_projects && merged["security"]["folderTrust"]["enabled"] == true {
            bypasses
                .push(Bypass::Avoidable("this folder's settings, which it may not trust".into()));
        }
        files::merge(&mut merged, projects);
        files::merge(&mut merged, system.clone());
        if typed.has_flag(&["--bare"]) || typed.variables.is_on("QWEN_CODE_SIMPLE") {
            (merged, dotenv_path) = Default::default();
        }
        let from_files =
            files::variables(&merged["env"]).overridden_by(&files::dotenv(&dotenv_path)?);
        let proxy = typed.flag(&["--proxy"]).or(string(&merged["proxy"]).map(str::to_owned));
        let proxy = proxy.map(|url| ("HTTPS_PROXY", url)).into_iter().collect();
        let variables = from_files.overridden_by(&typed.variables).overridden_by(&proxy);
        Ok(Self { merged, system, defaults_path, from_files, variables })
    }

    fn text(&self, value: &Value) -> Option<String> {
        string(value).map(|text| expand(text, &self.variables))
    }

    /// A provider's id is its protocol, unless `providerProtocol` names one for it.
    fn entries(&self) -> Result<Vec<ModelEntry>> {
        let mut entries = Vec::new();
        for (provider, models) in members(&self.merged["modelProviders"]) {
            let api =
                Api::named(string(&self.merged["providerProtocol"][provider]).unwrap_or(provider));
            let place = format!("a baseUrl of Qwen Code's provider {provider}");
            // One release kept the list in an object.
            let models = models.as_array().or(models["models"].as_array());
            for value in models.into_iter().flatten().filter(|it| it.is_object()) {
                let url = api.zip(self.text(&value["baseUrl"]));
                let server =
                    url.map(|(api, url)| Server::new(&url, api.style, &place)).transpose()?;
                entries.push(ModelEntry {
                    provider: provider.into(),
                    value: value.clone(),
                    api,
                    server,
                });
            }
        }
        Ok(entries)
    }
}

/// Only the nearest file is read.
fn find_dotenv(typed: &Invocation, own_folder: &Path) -> Option<PathBuf> {
    let own = [own_folder.join(".env"), typed.home.join(".qwen/.env"), typed.home.join(".env")];
    let candidates = typed.folder.ancestors().flat_map(|folder| match folder == typed.home {
        true => own.to_vec(),
        false => vec![folder.join(".qwen/.env"), folder.join(".env")],
    });
    candidates.chain(own.clone()).find(|path| path.exists())
}

/// A setting may be `$NAME` or `${NAME}`. What is not replaced here is no valid URL.
fn expand(text: &str, variables: &Variables) -> String {
    let Some(reference) = text.strip_prefix('$') else { return text.to_owned() };
    let braced = reference.strip_prefix('{').and_then(|it| it.split_once('}'));
    let (name, rest) =
        braced.unwrap_or(reference.split_at(reference.find('/').unwrap_or(reference.len())));
    variables.get(name).map_or(text.to_owned(), |value| format!("{value}{rest}"))
}

impl Agent for Qwen {
    fn account(&self) -> Account {
        let entrys = self.chosen.and_then(|index| self.entries[index].server.as_ref());
        let server = entrys.unwrap_or(&self.usual);
        Account {
            server: Some(server.url.clone()),
            has_other_servers: self.entries.iter().any(|it| it.server.as_ref() != Some(server)),
            api: self.api.vendor,
            credential: self.credential.clone(),
            given: self.given.clone(),
            headers: self.headers.clone(),
        }
    }

    fn servers(&self) -> Vec<Server> {
        let listed = self.entries.iter().filter_map(|entry| entry.server.clone());
        listed.chain([self.usual.clone()]).collect()
    }

    fn model(&self) -> Option<String> {
        self.model.clone()
    }

    fn variables(&self) -> Option<&Variables> {
        Some(&self.settings.variables)
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        let (api, url) = (self.api, launch.url_for(&self.usual));
        launch.replace_flag(URL_FLAGS, &url);
        launch.set(api.url_variable, url);
        launch.give_stand_in(api.key_variable);
        if (launch.has_upstream() || self.is_inferred)
            && !launch.replace_flag(AUTH_FLAGS, api.auth_type)
        {
            launch.add_flag(AUTH_FLAGS[0], api.auth_type);
        }
        if let Some(model) = launch.picked_model().or(self.model.clone()) {
            launch.set_unless_set(api.model_variable, model);
        }
        let mut overrides = self.redirected_providers(launch);
        files::merge(&mut overrides, self.redirected_choices(launch));
        if !overrides.is_null() {
            // Only the system's settings outrank the user's.
            let mut settings = self.settings.system.clone();
            files::merge(&mut settings, overrides);
            let path = launch.settings_file(&settings)?;
            launch.set(SYSTEM_VARIABLE, path);
            // Qwen Code would look for the defaults beside that file.
            launch.set(DEFAULTS_VARIABLE, self.settings.defaults_path.display().to_string());
        }
        Ok(())
    }
}

impl Qwen {
    /// `modelProviders` with the proxy's URLs. An upstream takes every entry, or it is left out.
    fn redirected_providers(&self, launch: &Launch) -> Value {
        let chosen = self.chosen.map(|index| &self.entries[index]);
        let mut providers = BTreeMap::<&str, Vec<Value>>::new();
        for entry in &self.entries {
            let (listed, mut value) =
                (providers.entry(&entry.provider).or_default(), entry.value.clone());
            if launch.has_upstream() {
                // Entries of one id would now be the same, and the first would hide the chosen one.
                let is_rival = chosen
                    .is_some_and(|it| it.value["id"] == value["id"] && !std::ptr::eq(it, entry));
                let Some(api) = entry.api.filter(|_| !is_rival) else { continue };
                value["baseUrl"] = launch.upstream_url(api.style).into();
            } else if let Some(server) = &entry.server {
                value["baseUrl"] = launch.url_for(server).into();
            }
            listed.push(value);
        }
        if providers.is_empty() { Value::Null } else { json!({"modelProviders": providers}) }
    }

    /// The settings that choose an entry by its URL, or a model by its protocol.
    fn redirected_choices(&self, launch: &Launch) -> Value {
        let mut overrides = self.redirected_side_models(&self.settings.merged, launch);
        let saved = self.settings.text(&self.settings.merged["model"]["baseUrl"]);
        if let Some(url) = saved.and_then(|url| self.moved_url(&url, launch)) {
            overrides["model"]["baseUrl"] = url.into();
        }
        overrides
    }

    /// A side model, such as `fastModel`, is `[PROTOCOL:]ID[\0URL]`. A blank one is the main model.
    fn redirected_side_models(&self, settings: &Value, launch: &Launch) -> Value {
        let mut overrides = Value::Null;
        for (key, value) in members(settings) {
            let choice = value.as_str().filter(|_| key.ends_with("Model")).unwrap_or_default();
            let is_foreign = choice.split_once(':').is_some_and(|(it, _)| FOREIGN.contains(&it));
            let redirected = match choice.split_once('\0') {
                _ if is_foreign && launch.has_upstream() => "".into(),
                Some((model, url)) => {
                    self.moved_url(url, launch).map(|url| format!("{model}\0{url}")).into()
                }
                None => self.redirected_side_models(value, launch),
            };
            if !redirected.is_null() {
                overrides[key] = redirected;
            }
        }
        overrides
    }

    /// What becomes of an entry's `baseUrl`.
    fn moved_url(&self, url: &str, launch: &Launch) -> Option<String> {
        let has_url =
            |it: &&ModelEntry| self.settings.text(&it.value["baseUrl"]).as_deref() == Some(url);
        Some(launch.url_for(self.entries.iter().find(has_url)?.server.as_ref()?))
    }
}
