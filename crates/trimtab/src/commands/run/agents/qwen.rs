//! Qwen Code. Its server is the first of: the model's entry in `modelProviders`, a flag, a
//! variable, a `.env` file, its settings, and Alibaba's own.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{Agent, MODEL_FLAGS};
use crate::commands::run::destination::{Account, Credential, GivenKey};
use crate::commands::run::files::{self, members, string};
use crate::commands::run::invocation::{Invocation, Variables};
use crate::commands::run::launch::Launch;
use crate::commands::run::server::{Server, Style};
use crate::net::{Vendor, url};

const DASHSCOPE: &str = "https://dashscope.aliyuncs.com/compatible-mode/v1";
const URL_FLAG: &str = "--openai-base-url";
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

static APIS: [Api; 2] = [
    Api {
        auth_type: "openai",
        vendor: Vendor::OpenAi,
        url_variable: "OPENAI_BASE_URL",
        key_variable: "OPENAI_API_KEY",
        model_variable: "OPENAI_MODEL",
        default_url: DASHSCOPE,
        style: Style::Versioned,
    },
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
    /// Its settings choose an API that trimtab does not know, so `api` has to be asked for.
    must_switch: bool,
    /// The server for a model that has no entry.
    usual: Server,
    /// The entries of `modelProviders`, each with its server if it names one.
    entries: Vec<(Value, Option<Server>)>,
    /// The entry of the model in use.
    chosen: Option<usize>,
    system_settings: Value,
    credential: Credential,
    given: Vec<GivenKey>,
    headers: Vec<String>,
    model: Option<String>,
}

pub(super) fn inspect(typed: &Invocation, has_upstream: bool) -> Result<Box<dyn Agent>> {
    let own_folder = typed.own_folder("QWEN_HOME", ".qwen");
    let system_path = typed.variables.get(SYSTEM_VARIABLE).unwrap_or(SYSTEM_SETTINGS);
    let system_settings = files::json(system_path.as_ref())?;
    let mut settings = files::json(&own_folder.join("settings.json"))?;
    let projects = files::json(&typed.folder.join(".qwen/settings.json"))?;
    let dotenv_path = find_dotenv(typed, &own_folder).unwrap_or_default();
    // With folder trust on, a project's files count only once the user has said so.
    let uses_projects = !projects.is_null()
        || dotenv_path.parent().is_some_and(|it| it != own_folder && it != typed.home);
    if uses_projects && !has_upstream && settings["security"]["folderTrust"]["enabled"] == true {
        bail!(
            "it is not clear whether Qwen Code trusts this folder's settings; pass --upstream URL"
        );
    }
    files::merge(&mut settings, projects);
    files::merge(&mut settings, system_settings.clone());
    let from_files =
        files::variables(&settings["env"]).overridden_by(&files::dotenv(&dotenv_path)?);
    let variables = from_files.overridden_by(&typed.variables);
    let setting = |value: &Value| string(value).map(|it| expand(it, &variables));

    let auth = &settings["security"]["auth"];
    let has_all = |api: &&Api| {
        [api.url_variable, api.key_variable, api.model_variable]
            .iter()
            .all(|it| variables.get(it).is_some())
    };
    let auth_type = typed.flag(&["--auth-type"]).or(setting(&auth["selectedType"]));
    let known = match &auth_type {
        Some(name) => APIS.iter().find(|api| api.auth_type == name),
        None => APIS.iter().find(has_all).or(APIS.first()),
    };
    if known.is_none() && !has_upstream {
        bail!(
            "Qwen Code is set to sign in by {}, whose server trimtab cannot stand in front of; pass --upstream URL",
            auth_type.unwrap_or_default()
        );
    }
    let api = known.unwrap_or(&APIS[0]);
    let server = |text: &str| Server::new(text, api.style, "Qwen Code's base URL");
    let usual_url = (typed.flag(&[URL_FLAG]))
        .or(variables.get(api.url_variable).map(str::to_owned))
        .or(setting(&auth["baseUrl"]));
    let mut entries = Vec::new();
    for entry in settings["modelProviders"][api.auth_type].as_array().into_iter().flatten() {
        entries
            .push((entry.clone(), setting(&entry["baseUrl"]).as_deref().map(server).transpose()?));
    }
    let model =
        typed.flag(MODEL_FLAGS).or(typed.variables.get(api.model_variable).map(str::to_owned));
    let in_use = (typed.flag(MODEL_FLAGS))
        .or(setting(&settings["model"]["name"]))
        .or(variables.get(api.model_variable).map(str::to_owned));
    let chosen = entries.iter().position(|(entry, _)| string(&entry["id"]) == in_use.as_deref());
    let entry = chosen.map_or(&Value::Null, |index| &entries[index].0);

    let by_flag = typed.flag(&["--openai-api-key"]);
    let by_flag =
        by_flag.map(|value| GivenKey { name: "--openai-api-key", api: api.vendor, value });
    let given = Vec::from_iter(
        by_flag.into_iter().chain(GivenKey::among(&typed.variables, &[api.key_variable])),
    );
    let entrys_key = string(&entry["envKey"]).and_then(|name| variables.get(name));
    let files_key =
        from_files.get(api.key_variable).map(str::to_owned).or(setting(&auth["apiKey"]));
    let credential = match (entrys_key, given.first(), files_key.as_deref()) {
        (None, Some(key), _) => key.credential(),
        (key @ Some(_), ..) | (.., key @ Some(_)) => Credential::stored("Qwen Code's files", key),
        _ => Credential::None,
    };
    let headers = [entry, &settings["model"]].map(|it| &it["generationConfig"]["customHeaders"]);
    let headers = headers.into_iter().flat_map(members).map(|(name, _)| name.to_owned()).collect();
    let usual = match (usual_url, auth_type) {
        (Some(text), _) => server(&text)?,
        (None, Some(_)) => server(api.default_url)?,
        // It has not been set up, so any key in the variables is meant as it is for other clients.
        (None, None) => Server::openai(&variables)?,
    };
    Ok(Box::new(Qwen {
        usual,
        must_switch: known.is_none(),
        api,
        entries,
        chosen,
        system_settings,
        credential,
        given,
        headers,
        model,
    }))
}

/// Only the nearest file is read.
fn find_dotenv(typed: &Invocation, own_folder: &std::path::Path) -> Option<PathBuf> {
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
        let entrys = self.chosen.and_then(|index| self.entries[index].1.as_ref());
        Account {
            server: Some(entrys.unwrap_or(&self.usual).url.clone()),
            api: self.api.vendor,
            credential: self.credential.clone(),
            given: self.given.clone(),
            headers: self.headers.clone(),
        }
    }

    fn servers(&self) -> Vec<Server> {
        let listed = self.entries.iter().filter_map(|(_, server)| server.clone());
        listed.chain([self.usual.clone()]).collect()
    }

    fn model(&self) -> Option<String> {
        self.model.clone()
    }

    fn point(&self, launch: &mut Launch) -> Result<()> {
        let (api, url) = (self.api, launch.url_for(&self.usual));
        for (index, _) in launch.typed.flags(&[URL_FLAG]) {
            launch.replace_value(index, URL_FLAG, &url);
        }
        launch.set(api.url_variable, url);
        launch.give_stand_in(api.key_variable);
        if self.must_switch {
            match launch.typed.flags(&["--auth-type"]).pop() {
                Some((index, _)) => launch.replace_value(index, "--auth-type", api.auth_type),
                None => launch.add_flag("--auth-type", api.auth_type),
            }
        }
        // It chooses its API by which variables are set, the model's among them.
        if let Some(model) = launch.picked_model().or(self.model.clone()) {
            launch.set_unless_set(api.model_variable, model);
        }
        if self.entries.iter().any(|(_, server)| server.is_some()) {
            // Only the system's settings outrank the user's.
            let redirected = self.entries.iter().map(|(entry, server)| {
                let mut entry = entry.clone();
                server.iter().for_each(|server| entry["baseUrl"] = launch.url_for(server).into());
                entry
            });
            let providers = json!({"modelProviders": {api.auth_type: Vec::from_iter(redirected)}});
            let mut settings = self.system_settings.clone();
            files::merge(&mut settings, providers);
            let path = launch.settings_file(&settings)?;
            launch.set(SYSTEM_VARIABLE, path);
        }
        Ok(())
    }
}
