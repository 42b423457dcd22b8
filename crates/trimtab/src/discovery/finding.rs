//! What is known of a model's window, from the best source that has an answer.

use serde_json::Value;
use trimtab_core::{Source, Target, Window};

use super::answers::{self, Answer, Kind};
use super::{Probe, catalog};
use crate::upstream::Upstream;

/// What Ollama runs a model with on most machines, unless it is told otherwise.
pub(crate) const OLLAMA_DEFAULT: u32 = 4_096;

/// What is known of a model before any evidence.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Found {
    pub(crate) kind: Kind,
    pub(crate) window: Option<Window>,
}

impl Found {
    pub(crate) fn configured(window: Window) -> Self {
        Self { kind: Kind::Unknown, window: Some(window) }
    }

    /// All that can be said without asking: the catalog speaks for a host that is known to be hosted.
    pub(crate) fn unasked(upstream: &Upstream, model: &str) -> Self {
        let provider = catalog::provider_at(upstream.url().host());
        Self {
            kind: Kind::Unknown,
            window: provider.and_then(|_| catalog::window(provider, model)),
        }
    }

    /// With `may_load`, Ollama is made to load the model if that is what it takes.
    pub(crate) async fn ask(
        probe: &Probe,
        model: &str,
        last: Option<Self>,
        may_load: bool,
    ) -> (Self, Asked) {
        let mut answer = probe.ask(model, last.unwrap_or_default().kind).await;
        if may_load && answer.is_some_and(|it| it.kind == Kind::Ollama && it.window.is_none()) {
            probe.load(model).await;
            answer = probe.ask(model, Kind::Ollama).await.or(answer);
        }
        let asked = match answer {
            Some(Answer { window: Some(_), .. }) => Asked::Found,
            Some(_) => Asked::Nothing,
            None => Asked::Failed,
        };
        let was_told =
            |last: &Self| last.window.is_some_and(|it| it.source == Source::ProviderModelInfo);
        let kept =
            last.filter(|last| asked == Asked::Failed || asked == Asked::Nothing && was_told(last));
        (
            kept.unwrap_or_else(|| {
                Self::from_answer(answer.unwrap_or_default(), &probe.upstream, model)
            }),
            asked,
        )
    }

    fn from_answer(
        Answer { kind, window, input_limit }: Answer,
        upstream: &Upstream,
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
            None => catalog::window(
                kind.provider().or(catalog::provider_at(upstream.url().host())),
                model,
            ),
        };
        Self { kind, window }
    }

    pub(crate) fn target<'a>(&self, upstream: &'a Upstream, model: &'a str) -> Target<'a> {
        let mut target = Target::new(upstream.url().as_str(), model, self.window);
        target.may_truncate = self.kind == Kind::Ollama;
        target.reports_usage = self.kind == Kind::LlamaCpp;
        target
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
