//! What a command needs in order to find the proxy. It gets flags and variables, and its files are left alone.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use hyper::header::HeaderMap;
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::discovery::{self, Probe};

const LIST_LIMIT: Duration = Duration::from_secs(2);
/// For a client that does not start without a key.
const NO_KEY: &str = "none";

type SetUp = fn(&mut Launch, &Server);

const AGENTS: [(&str, SetUp); 5] = [
    ("claude", claude),
    ("codex", codex),
    ("opencode", opencode),
    ("qwen", qwen),
    ("aider", aider),
];

pub(super) struct Launch {
    pub(super) program: OsString,
    pub(super) arguments: Vec<OsString>,
    pub(super) variables: Vec<(&'static str, String)>,
    /// What was chosen for the user.
    pub(super) notice: Option<String>,
}

struct Server<'a> {
    base_url: &'a str,
    /// The upstream is a local server, or trimtab holds its key.
    needs_no_key: bool,
    /// Those of a local server, whose names no agent knows.
    models: Vec<String>,
}

impl Launch {
    pub(super) async fn prepare(mut command: Vec<OsString>, app: &App) -> Self {
        let (program, base_url) = (command.remove(0), app.base_url.as_str());
        let root = base_url.trim_end_matches("/v1");
        let urls = [
            ("OPENAI_BASE_URL", base_url),
            ("OPENAI_API_BASE", base_url),
            ("ANTHROPIC_BASE_URL", root),
            ("OLLAMA_HOST", root),
        ];
        let variables = urls.map(|(name, url)| (name, url.to_owned())).into();
        let mut launch = Self { program, arguments: command, variables, notice: None };
        launch.bypass_outbound_proxy();

        let name = Path::new(&launch.program).file_stem().unwrap_or_default().to_ascii_lowercase();
        if let Some((_, set_up)) = AGENTS.iter().find(|(agent, _)| name == *agent) {
            let upstream = Arc::clone(&app.config().upstreams[0]);
            let is_local = upstream.settings.vendor.is_none() && upstream.url().is_local();
            let needs_no_key = is_local
                || upstream.settings.vendor.is_none() && upstream.settings.replaces_credentials;
            let probe = Probe { upstream, credentials: HeaderMap::new(), is_contested: false };
            let models = if is_local { list_models(&probe).await } else { Vec::new() };
            set_up(&mut launch, &Server { base_url, needs_no_key, models });
        }
        launch
    }

    fn bypass_outbound_proxy(&mut self) {
        if std::env::vars_os()
            .any(|(name, _)| name.to_string_lossy().to_uppercase().ends_with("_PROXY"))
        {
            let listed = variable("NO_PROXY")
                .or(variable("no_proxy"))
                .map(|it| it + ",")
                .unwrap_or_default();
            self.variables
                .extend(["NO_PROXY", "no_proxy"].map(|name| (name, format!("{listed}127.0.0.1"))));
        }
    }

    fn set_unless_set(&mut self, name: &'static str, value: impl Into<String>) {
        self.variables.extend(variable(name).is_none().then(|| (name, value.into())));
    }

    fn give_openai_key(&mut self, server: &Server) {
        if server.needs_no_key {
            self.set_unless_set("OPENAI_API_KEY", NO_KEY);
        }
    }

    fn named_model(&self) -> Option<String> {
        let mut arguments = self.arguments.iter().map(|it| it.to_string_lossy());
        let flag = arguments
            .find(|it| ["-m", "--model"].contains(&&**it) || it.starts_with("--model="))?;
        flag.strip_prefix("--model=").map(str::to_owned).or_else(|| Some(arguments.next()?.into()))
    }

    /// The local server's first model, unless the user has named one by a flag or by this variable.
    fn choose_model(&mut self, server: &Server, own_variable: Option<&str>) -> Option<String> {
        let is_named = self.named_model().or(own_variable.and_then(variable)).is_some();
        let model = server.models.iter().find(|it| !it.contains("embed")).filter(|_| !is_named)?;
        self.notice = Some(format!("using the model {model}; give the agent --model for another"));
        Some(model.clone())
    }
}

fn claude(launch: &mut Launch, server: &Server) {
    if server.needs_no_key && variable("ANTHROPIC_API_KEY").is_none() {
        launch.set_unless_set("ANTHROPIC_AUTH_TOKEN", NO_KEY);
    }
    let model = launch
        .choose_model(server, Some("ANTHROPIC_MODEL"))
        .inspect(|it| launch.set_unless_set("ANTHROPIC_MODEL", it));
    // It has a second model for small jobs, which a local server does not.
    if let Some(model) = model
        .or(launch.named_model())
        .or(variable("ANTHROPIC_MODEL"))
        .filter(|_| !server.models.is_empty())
    {
        launch.set_unless_set("ANTHROPIC_DEFAULT_HAIKU_MODEL", model);
    }
}

/// It ignores `OPENAI_BASE_URL`.
fn codex(launch: &mut Launch, server: &Server) {
    let key = match variable("OPENAI_API_KEY") {
        Some(_) => r#",env_key="OPENAI_API_KEY""#,
        None if server.needs_no_key => "",
        None => ",requires_openai_auth=true",
    };
    let provider = format!(
        r#"model_providers.trimtab={{name="trimtab",base_url="{}",wire_api="responses"{key}}}"#,
        server.base_url
    );
    let model = launch.choose_model(server, None).map(|model| format!("model={}", json!(model)));
    let settings = [r#"model_provider="trimtab""#.to_owned(), provider].into_iter().chain(model);
    launch.arguments.splice(0..0, settings.flat_map(|setting| ["-c".into(), setting.into()]));
}

/// It follows `OPENAI_BASE_URL` only for models that it knows.
fn opencode(launch: &mut Launch, server: &Server) {
    const CONFIG: &str = "OPENCODE_CONFIG_CONTENT";
    let theirs = variable(CONFIG).and_then(|it| it.parse().ok()).filter(Value::is_object);
    let mut config = theirs.unwrap_or(json!({}));
    let mut providers = config["provider"].as_object().cloned().unwrap_or_default();
    for name in ["openai", "anthropic"] {
        providers.entry(name).or_insert(json!({"options": {"baseURL": server.base_url}}));
    }
    let named = launch.named_model().and_then(|it| Some(it.strip_prefix("trimtab/")?.to_owned()));
    let models: Map<_, _> =
        server.models.iter().cloned().chain(named).map(|name| (name, json!({}))).collect();
    let key = if variable("OPENAI_API_KEY").is_some() { "{env:OPENAI_API_KEY}" } else { NO_KEY };
    let options = json!({"baseURL": server.base_url, "apiKey": key});
    if !models.is_empty() {
        providers.insert(
            "trimtab".into(),
            json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}),
        );
    }
    config["provider"] = providers.into();
    if config.get("model").is_none()
        && let Some(model) = launch.choose_model(server, None)
    {
        config["model"] = format!("trimtab/{model}").into();
    }
    launch.variables.push((CONFIG, config.to_string()));
}

fn qwen(launch: &mut Launch, server: &Server) {
    launch.give_openai_key(server);
    if let Some(model) = launch.choose_model(server, Some("OPENAI_MODEL")).or(launch.named_model())
    {
        launch.set_unless_set("OPENAI_MODEL", model);
    }
}

fn aider(launch: &mut Launch, server: &Server) {
    let root = server.base_url.trim_end_matches("/v1");
    launch.give_openai_key(server);
    launch
        .variables
        .extend(["OLLAMA_API_BASE", "ANTHROPIC_API_BASE"].map(|name| (name, root.to_owned())));
    if let Some(model) = launch.choose_model(server, Some("AIDER_MODEL")) {
        launch.set_unless_set("AIDER_MODEL", format!("openai/{model}"));
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

async fn list_models(probe: &Probe) -> Vec<String> {
    let listing = async {
        Some(
            discovery::read_json(&mut probe.send(Method::GET, "/v1/models", None).await.ok()?)
                .await,
        )
    };
    let list = tokio::time::timeout(LIST_LIMIT, listing).await.ok().flatten().unwrap_or_default();
    discovery::model_ids(&list).map(str::to_owned).collect()
}
