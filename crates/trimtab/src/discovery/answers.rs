//! Reads what servers say about themselves. A trained window only ever caps a requested one.

use serde_json::Value;

use super::catalog;

/// What other servers call the window in their list of models.
const WINDOW_KEYS: [&str; 4] = ["context_size", "max_context_window", "max_input_tokens", "n_ctx"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Kind {
    #[default]
    Unknown,
    OpenAi,
    Anthropic,
    OpenRouter,
    Groq,
    Mistral,
    Together,
    Vllm,
    Sglang,
    LlamaCpp,
    Ollama,
    /// An Ollama that passes the model on to its makers' service, which ignores `num_ctx`.
    OllamaCloud,
    /// A server that has Ollama's pages, as LocalAI and Lemonade do, but has given no proof of
    /// being Ollama.
    OllamaLike,
    /// A server that lists models as its own, so their names say nothing.
    OwnModels,
    LmStudio,
    Tgi,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::OllamaCloud => "Ollama's cloud",
            Self::OllamaLike => "a server with Ollama's API",
            Self::Unknown | Self::OwnModels => "an OpenAI-compatible server",
            Self::OpenAi => "OpenAI, or a gateway that lists its models",
            Self::Anthropic => "Anthropic",
            Self::OpenRouter => "OpenRouter",
            Self::Groq => "Groq",
            Self::Mistral => "Mistral",
            Self::Together => "Together",
            Self::Vllm => "vLLM",
            Self::Sglang => "SGLang",
            Self::LlamaCpp => "llama.cpp",
            Self::Ollama => "Ollama",
            Self::LmStudio => "LM Studio",
            Self::Tgi => "Text Generation Inference",
        }
    }

    pub(crate) fn is_self_hosted(self) -> bool {
        matches!(
            self,
            Self::Vllm
                | Self::Sglang
                | Self::LlamaCpp
                | Self::Ollama
                | Self::OllamaLike
                | Self::LmStudio
                | Self::Tgi
        )
    }

    /// The server's name in the catalog.
    pub(super) fn provider(self) -> Option<&'static str> {
        match self {
            Self::Anthropic => Some("anthropic"),
            Self::OpenRouter => Some("openrouter"),
            Self::Groq => Some("groq"),
            Self::Mistral => Some("mistral"),
            Self::Together => Some("togetherai"),
            _ => None,
        }
    }
}

/// A kind of server and, if it tells, the model's window and input limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct ServerInfo {
    pub(super) kind: Kind,
    pub(super) window: Option<u32>,
    pub(super) input_limit: Option<u32>,
}

impl ServerInfo {
    fn new(kind: Kind, window: Option<u32>) -> Self {
        Self { kind, window, input_limit: None }
    }
}

/// The entries of `GET /v1/models`.
pub(super) fn listed(list: &Value) -> &[Value] {
    list.as_array().or(list["data"].as_array()).map_or(&[], Vec::as_slice)
}

pub(super) fn model_list(list: &Value, model: &str) -> ServerInfo {
    let entries = listed(list);
    let find = |name: &str| {
        let is_alias = |entry: &&Value| items(&entry["aliases"]).any(|alias| alias == name);
        entries.iter().find(|entry| entry["id"] == name).or_else(|| entries.iter().find(is_alias))
    };
    let entry = find(model);
    let Some(sample) = entry.or(entries.first()) else { return ServerInfo::default() };
    let has = |key| sample.get(key).is_some();
    let kind = match sample["owned_by"].as_str().unwrap_or_default() {
        "llamacpp" => Kind::LlamaCpp,
        "sglang" => Kind::Sglang,
        "vllm" => Kind::Vllm,
        _ if has("max_model_len") => Kind::Vllm,
        _ if sample["meta"].get("n_ctx_train").is_some() => Kind::LlamaCpp,
        _ if sample["type"] == "model" && has("max_input_tokens") => Kind::Anthropic,
        _ if has("top_provider") => Kind::OpenRouter,
        _ if has("context_window") => Kind::Groq,
        _ if has("max_context_length") && !has("state") => Kind::Mistral,
        _ if list.is_array() => Kind::Together,
        "openai" | "openai-internal" | "system" | "anthropic" | "google" | "xai" => Kind::OpenAi,
        _ => Kind::OwnModels,
    };
    let entry = entry.or_else(|| match kind {
        // These answer to any name, or serve an adapter within its base model's window.
        Kind::LlamaCpp | Kind::Sglang | Kind::Vllm if entries.len() == 1 => Some(sample),
        Kind::Anthropic => {
            entries.iter().find(|it| it["id"].as_str().map(catalog::undated) == Some(model))
        }
        Kind::OpenRouter => find(model.split(':').next()?),
        _ => None,
    });
    let window = entry.and_then(|entry| match kind {
        Kind::LlamaCpp => tokens(&entry["meta"]["n_ctx"]),
        Kind::Vllm | Kind::Sglang => tokens(&entry["max_model_len"])
            .or_else(|| tokens(&find(entry["parent"].as_str()?)?["max_model_len"])),
        Kind::Groq => tokens(&entry["context_window"]),
        Kind::Mistral => tokens(&entry["max_context_length"]),
        _ => [&entry["context_length"], &entry["top_provider"]["context_length"]]
            .into_iter()
            .filter_map(tokens)
            .min()
            .or_else(|| WINDOW_KEYS.iter().find_map(|key| tokens(&entry[key]))),
    });
    // LiteLLM lists a limit on input, which for some models is less than their window.
    let split =
        catalog::window(None, model).filter(|it| window.is_some() && it.input_limit == window);
    split.map_or(ServerInfo::new(kind, window), |it| ServerInfo {
        kind,
        window: Some(it.tokens),
        input_limit: window,
    })
}

/// Only Ollama lists models as its library's.
pub(super) fn is_ollamas(list: &Value) -> bool {
    listed(list).iter().any(|entry| entry["owned_by"] == "library")
}

/// llama.cpp's `GET /props`. The figure is already that of one slot.
pub(super) fn props(props: &Value, _model: &str) -> Option<ServerInfo> {
    let settings = props.get("default_generation_settings")?;
    Some(ServerInfo::new(Kind::LlamaCpp, tokens(&settings["n_ctx"])))
}

/// Ollama's `GET /api/ps`.
pub(super) fn running(running: &Value, model: &str) -> Option<ServerInfo> {
    let is_named = |name: &Value| {
        let untagged = |name: &str| name.strip_suffix(":latest").unwrap_or(name).to_lowercase();
        name.as_str().is_some_and(|name| untagged(name) == untagged(model))
    };
    // llama.cpp's model list has a `models` too, and some servers give one answer to every path.
    let models = running.get("models").filter(|_| running.get("data").is_none())?;
    let entry = items(models).find(|entry| is_named(&entry["name"]) || is_named(&entry["model"]));
    let is_ollama = items(models).any(|entry| tokens(&entry["context_length"]).is_some());
    let kind = if is_ollama { Kind::Ollama } else { Kind::OllamaLike };
    Some(ServerInfo::new(kind, entry.and_then(|entry| tokens(&entry["context_length"]))))
}

/// Ollama's `POST /api/show`. It runs a model with no more than this, whatever it is asked for.
pub(super) fn trained(shown: &Value) -> Option<ServerInfo> {
    let facts = &shown["model_info"];
    let own =
        facts["general.architecture"].as_str().map(|name| &facts[format!("{name}.context_length")]);
    let mut all = facts.as_object().into_iter().flatten();
    let any = all.find(|(key, _)| key.ends_with(".context_length")).map(|it| it.1);
    let window = own.and_then(tokens).or_else(|| tokens(any?));
    if shown["remote_host"].as_str().is_some_and(|host| !host.is_empty()) {
        return Some(ServerInfo::new(Kind::OllamaCloud, window));
    }
    Some(ServerInfo::new(Kind::Ollama, Some(window?)))
}

/// LM Studio's `GET /api/v1/models`.
pub(super) fn instances(list: &Value, model: &str) -> Option<ServerInfo> {
    items(&list["models"]).find(|entry| entry.get("loaded_instances").is_some())?;
    let windows = items(&list["models"]).flat_map(|entry| {
        let serving = items(&entry["loaded_instances"])
            .filter(move |it| it["id"] == model || entry["key"] == model);
        serving.filter_map(|it| Some((it["id"] != model, tokens(&it["config"]["context_length"])?)))
    });
    Some(ServerInfo::new(Kind::LmStudio, windows.min().map(|(_, window)| window)))
}

/// TGI's `GET /info`.
pub(super) fn info(info: &Value, _model: &str) -> Option<ServerInfo> {
    let window = tokens(&info["max_total_tokens"])?;
    let input_limit = tokens(&info["max_input_tokens"]).or(tokens(&info["max_input_length"]));
    Some(ServerInfo { kind: Kind::Tgi, window: Some(window), input_limit })
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn tokens(value: &Value) -> Option<u32> {
    value.as_f64().filter(|&tokens| tokens >= 1.0).map(|tokens| tokens as u32)
}
