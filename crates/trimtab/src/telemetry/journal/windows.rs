//! The window that each model was last taken to have. Callers can differ, so each has an entry.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trimtab_core::{Caller, Source};

use crate::settings::{ModelSettings, Models};
use crate::telemetry::{Names, now_ms};

const MAX_ENTRIES: usize = 128;

/// The known windows, oldest first.
#[derive(Default)]
pub(super) struct Windows(Vec<KnownWindow>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KnownWindow {
    #[serde(flatten)]
    pub(crate) names: Arc<Names>,
    pub(crate) window: u32,
    source: Source,
    input_limit: Option<u32>,
    since_ms: u64,
    /// The `window` setting that was in force when this was learned.
    #[serde(default)]
    configured: Option<u32>,
    /// The caller, or `None` if the entry is from before a restart.
    #[serde(skip)]
    caller: Option<Caller>,
    /// The named clients that have this window.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    clients: Vec<Arc<str>>,
    #[serde(default)]
    is_restored: bool,
}

/// A window that a request ran on.
pub(super) struct UsedWindow<'a> {
    pub(super) names: &'a Arc<Names>,
    pub(super) client: Option<&'a Arc<str>>,
    pub(super) caller: Caller,
    pub(super) window: u32,
    pub(super) source: Source,
    pub(super) input_limit: Option<u32>,
    /// The request itself gave evidence of it.
    pub(super) is_fresh: bool,
}

impl KnownWindow {
    /// Evidence expires, and another `window` setting replaces all that was known.
    pub(super) fn is_in_force(&self, models: &Models) -> bool {
        let settings = settings_of(&self.names, models);
        let is_evidence = matches!(self.source, Source::OverflowError | Source::ObservedTruncation);
        let has_expired = is_evidence
            && u128::from(now_ms().saturating_sub(self.since_ms))
                >= settings.policy.evidence_ttl.as_millis();
        !has_expired && self.configured == configured(settings, self.source)
    }
}

fn settings_of<'a>(names: &Names, models: &'a Models) -> &'a ModelSettings {
    models.get([&names.model, &names.model])
}

fn configured(settings: &ModelSettings, source: Source) -> Option<u32> {
    let fallback = (source == Source::Fallback).then_some(settings.policy.fallback_window);
    settings.window.map(|it| it.tokens).or(fallback)
}

impl Windows {
    pub(super) fn note(&mut self, seen: UsedWindow, models: &Models) {
        let UsedWindow { names, client, caller, window, source, input_limit, is_fresh } = seen;
        let configured = configured(settings_of(names, models), source);
        let is_replaced = |it: &KnownWindow| {
            let is_requested = [it.source, source].contains(&Source::Request);
            it.caller.is_none_or(|it| it == caller)
                && it.names == *names
                && (!is_requested || it.window == window)
        };
        let is_same = |it: &&KnownWindow| {
            (it.window, it.source, it.input_limit) == (window, source, input_limit)
                && it.is_in_force(models)
        };
        let earlier = self.0.iter().filter(|it| is_replaced(it) && !is_fresh).find(is_same);
        let since_ms = earlier.map_or_else(now_ms, |it| it.since_ms);
        self.0.retain(|it| !is_replaced(it));
        self.0.drain(..self.0.len().saturating_sub(MAX_ENTRIES - 1));
        let (names, caller) = (Arc::clone(names), Some(caller));
        self.0.push(KnownWindow {
            names,
            window,
            source,
            input_limit,
            since_ms,
            configured,
            caller,
            clients: client.into_iter().cloned().collect(),
            is_restored: false,
        });
    }

    /// Lists each window once, however many callers have it.
    pub(super) fn all(&self, is_wanted: impl Fn(&&KnownWindow) -> bool) -> Vec<KnownWindow> {
        let key = |it: &KnownWindow| {
            (it.names.upstream.clone(), it.names.model.clone(), it.window, it.source.label())
        };
        let mut all: Vec<KnownWindow> = self.0.iter().filter(is_wanted).cloned().collect();
        all.sort_by_cached_key(key);
        all.dedup_by(|later, first| {
            let is_same = key(later) == key(first);
            if is_same {
                first.clients.append(&mut later.clients);
                first.clients.sort();
                first.clients.dedup();
            }
            is_same
        });
        all
    }

    pub(super) fn restore(&mut self, windows: Vec<KnownWindow>) {
        let learned = windows
            .into_iter()
            .filter(|it| !matches!(it.source, Source::Explicit | Source::Fallback));
        self.0 =
            learned.take(MAX_ENTRIES).map(|it| KnownWindow { is_restored: true, ..it }).collect();
    }
}
