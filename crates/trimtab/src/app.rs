//! What all requests share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use arc_swap::ArcSwap;
use trimtab_core::Fitter;

use crate::capture::Capture;
use crate::discovery::Discovery;
use crate::offload::Offload;
use crate::settings::{AgentRoute, Settings};
use crate::state::Store;
use crate::telemetry::{Events, Journal, Metrics};
use crate::upstream::Upstream;

pub(crate) struct App {
    pub(crate) config: ArcSwap<Config>,
    pub(crate) store: Store,
    pub(crate) discovery: Discovery,
    pub(crate) metrics: Metrics,
    pub(crate) events: Events,
    pub(crate) journal: Arc<Journal>,
    pub(crate) capture: Arc<Capture>,
    /// What clients set `OPENAI_BASE_URL` to.
    pub(crate) base_url: String,
    pub(crate) is_draining: AtomicBool,
    /// Runs the work on large bodies.
    pub(crate) offload: Offload,
}

impl App {
    /// A request keeps the configuration that it started with, through any reload.
    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    pub(crate) fn fitter(&self) -> Arc<Fitter> {
        self.store.fitter()
    }
}

/// The settings, and the clients made from them.
pub(crate) struct Config {
    pub(crate) settings: Settings,
    /// The upstreams' clients, in the order of the settings.
    pub(crate) upstreams: Vec<Arc<Upstream>>,
    pub(crate) routes: Vec<AgentRoute<Arc<Config>>>,
}

impl Config {
    pub(crate) fn routes_by_model(&self) -> bool {
        self.settings.upstreams[1..].iter().any(|upstream| !upstream.models.is_empty())
    }

    pub(crate) fn new(mut settings: Settings) -> Result<Self> {
        let open = |AgentRoute { name, upstream, own }| {
            Ok(AgentRoute { name, upstream, own: Arc::new(Self::new(own)?) })
        };
        let routes = settings.routes.drain(..).map(open).collect::<Result<_>>()?;
        let upstreams =
            settings.upstreams.iter().map(|it| Upstream::new(it, settings.limits).map(Arc::new));
        Ok(Self { upstreams: upstreams.collect::<Result<_>>()?, routes, settings })
    }
}
