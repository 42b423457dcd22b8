//! What is known of a model's window, from the best source that has an answer.

use serde_json::Value;
use trimtab_core::{Source, Window};

use super::answers::{self, Kind, ServerInfo};
use super::{Probe, catalog};
use crate::net::BaseUrl;

/// What Ollama runs a model with on most machines, unless it is told otherwise.
pub(crate) const OLLAMA_DEFAULT: u32 = 4_096;

/// On a server that says nothing of itself, a name with a smaller window may be a local alias.
const MIN_UNPROVEN: u32 = 100_000;

/// What is known of a model before any evidence.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Found {
    pub(crate) kind: Kind,
    pub(crate) window: Option<Window>,
}

impl Found {
    /// All that can be said without asking: the catalog speaks for a host that is known to be hosted.
    pub(crate) fn unasked(url: &BaseUrl, model: &str) -> Self {
        let provider = catalog::provider_at(url.host());
        Self {
            kind: Kind::Unknown,
            window: provider.and_then(|_| catalog::window(provider, model)),
        }
    }

    /// With `may_load`, a server is made to load the model if that is what it takes.
    pub(crate) async fn ask(
        probe: &Probe,
        model: &str,
        last: Option<Self>,
        may_load: bool,
    ) -> (Self, Asked) {
        let (answer, has_failed) = probe.ask(model, last.unwrap_or_default().kind, may_load).await;
        let asked = match answer.window {
            Some(_) => Asked::Found,
            None if has_failed => Asked::Failed,
            None => Asked::Nothing,
        };
        let says_less =
            |last: &Self| last.is_published() || has_failed && answer.kind == Kind::Unknown;
        let kept = last.filter(|last| asked != Asked::Found && says_less(last));
        (kept.unwrap_or_else(|| Self::from_answer(answer, probe.upstream.url(), model)), asked)
    }

    /// Asks for the window that the model was trained with.
    pub(super) async fn ask_trained(
        probe: &Probe,
        model: &str,
        last: Option<Self>,
    ) -> (Self, Asked) {
        let (ServerInfo { kind, window, .. }, has_failed) = probe.ask_trained(model).await;
        match window.map(|tokens| Window::new(tokens, Source::ProviderModelInfo)) {
            None if kind == Kind::OllamaCloud => (Self { kind, window: None }, Asked::Nothing),
            window @ Some(_) => (Self { kind, window }, Asked::Found),
            None => {
                (last.unwrap_or_default(), if has_failed { Asked::Failed } else { Asked::Nothing })
            }
        }
    }

    pub(crate) fn is_published(&self) -> bool {
        self.window.is_some_and(|window| window.source == Source::ProviderModelInfo)
    }

    fn from_answer(
        ServerInfo { kind, window, input_limit }: ServerInfo,
        url: &BaseUrl,
        model: &str,
    ) -> Self {
        let window = match window {
            Some(tokens) => {
                let mut window = Window::new(tokens, Source::ProviderModelInfo);
                window.input_limit = input_limit;
                Some(window)
            }
            None if kind == Kind::Ollama => Some(Window::new(OLLAMA_DEFAULT, Source::Fallback)),
            None if kind.is_self_hosted() => None,
            None => {
                let provider = kind.provider().or(catalog::provider_at(url.host()));
                catalog::window(provider, model).filter(|window| match kind {
                    _ if provider.is_some() => true,
                    Kind::OwnModels => false,
                    Kind::Unknown => window.tokens >= MIN_UNPROVEN,
                    _ => true,
                })
            }
        };
        Self { kind, window }
    }
}

/// The ids in an answer to `GET /v1/models`.
pub(crate) fn model_ids(list: &Value) -> impl Iterator<Item = &str> {
    answers::listed(list).iter().filter_map(|entry| entry["id"].as_str())
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asked {
    Found,
    Nothing,
    Failed,
}
