//! The window that each model was last taken to have. Callers can differ, so each has an entry.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trimtab_core::{Caller, Source};

use crate::telemetry::{Names, now_ms};

const MAX_ENTRIES: usize = 128;

/// Oldest first.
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
    /// `None` if it is from before a restart.
    #[serde(skip)]
    caller: Option<Caller>,
    #[serde(default)]
    is_restored: bool,
}

impl Windows {
    pub(super) fn note(
        &mut self,
        names: &Arc<Names>,
        caller: Caller,
        window: u32,
        source: Source,
        input_limit: Option<u32>,
    ) {
        let is_replaced = |it: &KnownWindow| {
            let is_requested = [it.source, source].contains(&Source::Request);
            it.caller.is_none_or(|it| it == caller)
                && it.names == *names
                && (!is_requested || it.window == window)
        };
        let is_same = |it: &KnownWindow| {
            (it.caller, it.window, it.source, it.input_limit)
                == (Some(caller), window, source, input_limit)
        };
        if !self.0.iter().any(|it| is_same(it) && is_replaced(it)) {
            self.0.retain(|it| !is_replaced(it));
            self.0.drain(..self.0.len().saturating_sub(MAX_ENTRIES - 1));
            let (names, caller) = (Arc::clone(names), Some(caller));
            self.0.push(KnownWindow {
                names,
                window,
                source,
                input_limit,
                since_ms: now_ms(),
                caller,
                is_restored: false,
            });
        }
    }

    /// Each once, however many callers have it.
    pub(super) fn all(&self) -> Vec<KnownWindow> {
        let key = |it: &KnownWindow| {
            (it.names.upstream.clone(), it.names.model.clone(), it.window, it.source.label())
        };
        let mut all = self.0.clone();
        all.sort_by_cached_key(key);
        all.dedup_by_key(|it| key(it));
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
