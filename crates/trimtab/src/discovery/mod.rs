//! Finds a model's window: by asking its upstream, or else in the catalog.

mod answers;
mod catalog;
mod finding;
mod probe;

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashSet;
use hyper::header::{HeaderMap, HeaderName};
use prometheus::IntCounterVec;
use quick_cache::sync::Cache;
use tokio::sync::{Semaphore, watch};
use trimtab_core::Caller;

pub(crate) use answers::Kind;
pub(crate) use catalog::{is_recent_claude, prices};
pub(crate) use finding::{Asked, Found, OLLAMA_DEFAULT, model_ids};
pub(crate) use probe::{Probe, read_json};

use crate::net::BaseUrl;
use crate::net::credentials::is_credential;
use crate::net::login::CHATGPT_ACCOUNT;
use crate::upstream::Upstream;

/// The most slots that are kept. There is one for each upstream, model and credential.
const MAX_SLOTS: usize = 16_384;
const MAX_MODELS: usize = 512;
const MAX_PROBES_AT_ONCE: usize = 64;

const REFRESH_AFTER: Duration = Duration::from_secs(60);
/// How long to wait before asking a server again that publishes no window.
const MISS_LASTS: Duration = Duration::from_secs(600);
/// How long to wait if a server did not answer, or had not loaded the model yet. It doubles with
/// each miss.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Until a window is found, requests wait for this many attempts, and each may load the model.
const PATIENT_ATTEMPTS: u32 = 3;

/// What there is to know of a model.
#[derive(Clone, Copy, Default, Hash, PartialEq)]
pub(crate) enum Question {
    /// The window that the model runs with.
    #[default]
    Running,
    /// The most that a request can ask it to run with.
    Trained,
}

pub(crate) struct Discovery {
    slots: Cache<u64, Slot>,
    /// For each upstream and model, the caller who last began to use it.
    newest_callers: Cache<u64, Caller>,
    hasher: RandomState,
    shared: Arc<ProbeContext>,
}

struct ProbeContext {
    turns: Semaphore,
    probes: IntCounterVec,
    /// The configured upstreams that a client has asked for a window of its own.
    contested: DashSet<String>,
}

impl Discovery {
    pub(crate) fn new(probes: IntCounterVec) -> Self {
        let shared = Arc::new(ProbeContext {
            turns: Semaphore::new(MAX_PROBES_AT_ONCE),
            probes,
            contested: DashSet::new(),
        });
        Self {
            slots: Cache::new(MAX_SLOTS),
            newest_callers: Cache::new(MAX_MODELS),
            hasher: RandomState::new(),
            shared,
        }
    }

    pub(crate) fn slot(
        &self,
        url: &BaseUrl,
        model: &str,
        question: Question,
        caller: Caller,
    ) -> Slot {
        let new = || {
            self.newest_callers.insert(self.key(url, model, question, None), caller);
            if question == Question::Trained {
                self.shared.contested.insert(url.as_str().to_owned());
            }
            let state = watch::Sender::new(State { question, ..State::default() });
            Ok::<_, Infallible>(Slot(Arc::new((state, Arc::clone(&self.shared)))))
        };
        let Ok(slot) =
            self.slots.get_or_insert_with(&self.key(url, model, question, Some(caller)), new);
        slot
    }

    /// What was found for this caller or else for another, and for whom.
    pub(crate) fn peek(
        &self,
        url: &BaseUrl,
        model: &str,
        question: Question,
        caller: Caller,
    ) -> Option<(Caller, Found)> {
        let key = |caller| self.key(url, model, question, caller);
        let callers = [Some(caller), self.newest_callers.peek(&key(None))];
        callers
            .into_iter()
            .find_map(|caller| caller.zip(self.slots.peek(&key(caller))?.state().borrow().found))
    }

    fn key(&self, url: &BaseUrl, model: &str, question: Question, caller: Option<Caller>) -> u64 {
        self.hasher.hash_one((url.as_str(), model, question, caller))
    }
}

/// The last finding about one model, and the one probe that may be running for it.
#[derive(Clone)]
pub(crate) struct Slot(Arc<(watch::Sender<State>, Arc<ProbeContext>)>);

#[derive(Clone, Copy, Default)]
struct State {
    question: Question,
    found: Option<Found>,
    /// When to ask again; `None` for now.
    due: Option<Instant>,
    is_asking: bool,
    /// Attempts in a row that found no window.
    misses: u32,
    /// Requests may go on with the last finding while it is refreshed.
    is_trusted: bool,
    /// The finding was contradicted after the running probe began, so that one's answer may be
    /// stale too.
    is_doubted: bool,
}

impl Slot {
    pub(crate) async fn get(
        &self,
        upstream: &Arc<Upstream>,
        model: &str,
        headers: &HeaderMap,
    ) -> Found {
        let state = *self.state().borrow();
        let is_due =
            |state: &State| !state.is_asking && state.due.is_none_or(|due| due <= Instant::now());
        let claim = |state: &mut State| {
            let is_claimed = is_due(state);
            if is_claimed {
                (state.is_asking, state.is_doubted) = (true, false);
            }
            is_claimed
        };
        if is_due(&state) && self.state().send_if_modified(claim) {
            // Anthropic and OpenAI want their own headers beside a key. A login needs `anthropic-beta`.
            let is_needed = |name: &HeaderName| {
                is_credential(name)
                    || name.as_str().starts_with("openai-")
                    || name.as_str().starts_with("anthropic-")
                    || name == CHATGPT_ACCOUNT
            };
            let credentials = headers.iter().filter(|(name, _)| is_needed(name));
            let credentials =
                credentials.map(|(name, value)| (name.clone(), value.clone())).collect();
            let is_contested = self.0.1.contested.contains(upstream.url().as_str());
            let probe = Probe { upstream: Arc::clone(upstream), credentials, is_contested };
            tokio::spawn(self.clone().refresh(probe, model.to_owned(), state));
        }
        if let Some(found) = state.found.filter(|_| state.is_trusted) {
            return found;
        }
        let mut changes = self.state().subscribe();
        let settled = changes.wait_for(|state| !state.is_asking).await;
        settled.ok().and_then(|state| state.found).unwrap_or_default()
    }

    /// The upstream has contradicted the finding, so the next request waits for a new one.
    pub(crate) fn doubt(&self) {
        self.state().send_modify(|state| {
            (state.due, state.is_trusted, state.is_doubted) = (None, false, true);
        });
    }

    /// After a refusal, a window that the upstream published may have changed.
    pub(crate) fn refresh_soon(&self) {
        self.state().send_modify(|state| {
            state.due = state.due.filter(|_| !state.found.is_some_and(|it| it.is_published()))
        });
    }

    async fn refresh(self, probe: Probe, model: String, before: State) {
        let (shared, last) = (&self.0.1, before.found);
        let is_known = last.is_some_and(|last| last.is_published())
            && (before.is_trusted || !probe.is_contested);
        let may_load = before.misses < PATIENT_ATTEMPTS && !is_known;
        // A flood of new names must not become a flood of probes; those that find no turn go without.
        let (found, asked) = match shared.turns.try_acquire() {
            Ok(_turn) if before.question == Question::Trained => {
                Found::ask_trained(&probe, &model, last).await
            }
            Ok(_turn) => Found::ask(&probe, &model, last, may_load).await,
            Err(_) => (
                last.unwrap_or_else(|| Found::unasked(probe.upstream.url(), &model)),
                Asked::Failed,
            ),
        };
        let result = match asked {
            Asked::Found => "found",
            Asked::Nothing => "nothing",
            Asked::Failed => "failed",
        };
        let misses = if found.is_published() { 0 } else { before.misses.saturating_add(1) };
        let (lasts, is_trusted) = match asked {
            _ if found.is_published() => (REFRESH_AFTER, true),
            Asked::Nothing if !found.kind.is_self_hosted() => (MISS_LASTS, true),
            _ => (
                RETRY_AFTER.saturating_mul(2_u32.saturating_pow(before.misses)).min(MISS_LASTS),
                misses >= PATIENT_ATTEMPTS,
            ),
        };
        shared.probes.with_label_values(&[result]).inc();
        if asked == Asked::Failed {
            tracing::warn!(
                upstream = probe.upstream.name(),
                "the upstream did not answer when asked for a model's window"
            );
        }
        self.state().send_modify(|state| {
            (state.found, state.misses, state.is_asking) = (Some(found), misses, false);
            if !state.is_doubted {
                (state.due, state.is_trusted) = (Some(Instant::now() + lasts), is_trusted);
            }
        });
    }

    fn state(&self) -> &watch::Sender<State> {
        &self.0.0
    }
}
