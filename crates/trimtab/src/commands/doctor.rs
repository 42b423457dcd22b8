//! `trimtab doctor`: reaches each upstream and says what trimtab would make of it.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use futures_util::future::join_all;
use hyper::header::{HeaderMap, HeaderValue, VIA};
use hyper::{Method, StatusCode};
use trimtab_core::{Budget, Fitter, Source, Window};

use super::room;
use super::service::base_url;
use crate::app::Config;
use crate::discovery::{self, Found, Kind, OLLAMA_DEFAULT, Probe};
use crate::net::{ANTHROPIC_VERSION, Vendor};
use crate::proxy::guard::DOCTOR_VIA;
use crate::resolve::{Arrival, Route};
use crate::settings::Sources;
use crate::state;
use crate::upstream::Upstream;

const LIST_LIMIT: Duration = Duration::from_secs(10);
const MAX_LISTED: usize = 20;

/// Check each upstream: what it is, its models' windows, and what may go wrong
///
/// It sends OPENAI_API_KEY, or to Anthropic ANTHROPIC_API_KEY, to upstreams that have no key of their
/// own and take any model. It exits with 1 if an upstream cannot be used.
#[derive(Args)]
pub(super) struct Options {
    /// Check only this model, and let a local server load it; may be repeated
    #[arg(long, value_name = "NAME")]
    model: Vec<String>,
}

pub(super) fn run(options: &Options, sources: &Sources) -> Result<ExitCode> {
    let config = Config::new(sources.load()?)?;
    let fitter = state::read_only(&config.settings.state)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut out = std::io::stdout().lock();
    config
        .settings
        .warnings
        .iter()
        .try_for_each(|warning| writeln!(out, "warning: {warning}\n"))?;
    let mut is_well = super::enable::health::report(&config.settings, &mut out)?;
    // Of the default upstreams, those besides OpenAI are checked only if the user has a key for them.
    let is_used = |it: &&Arc<Upstream>| match it.settings.vendor {
        Some(Vendor::OpenAi) => true,
        Some(vendor) => super::users_credential(vendor).is_some(),
        None => config.settings.names_upstream(),
    };
    for upstream in config.upstreams.iter().filter(is_used) {
        writeln!(out, "Upstream {}: {}", upstream.name(), upstream.url().as_str())?;
        match runtime.block_on(examine(&config, &fitter, upstream, options)) {
            Ok(report) => writeln!(out, "{report}")?,
            Err(problem) => {
                writeln!(out, "  error: {problem:#}\n")?;
                is_well = false;
            }
        }
    }
    if !is_well {
        return Ok(ExitCode::FAILURE);
    }
    let scheme = if config.settings.tls.is_some() { "https" } else { "http" };
    writeln!(
        out,
        "Start a coding agent with `trimtab run -- COMMAND`, and these same flags before the `--`.\n\
         Or, with trimtab running, point clients at it:\n\n  export OPENAI_BASE_URL={}",
        base_url(scheme, config.settings.listen)
    )?;
    Ok(ExitCode::SUCCESS)
}

async fn examine(
    config: &Config,
    fitter: &Fitter,
    upstream: &Arc<Upstream>,
    options: &Options,
) -> Result<String> {
    let mut probe = Probe {
        upstream: Arc::clone(upstream),
        credentials: HeaderMap::new(),
        is_contested: false,
    };
    let vendor = if upstream.url().is_anthropics() { Vendor::Anthropic } else { Vendor::OpenAi };
    if vendor == Vendor::Anthropic {
        probe.credentials.insert(ANTHROPIC_VERSION, HeaderValue::from_static("2023-06-01"));
    }
    let takes_users_key =
        !upstream.settings.replaces_credentials && upstream.settings.models.is_empty();
    if let Some((header, key)) = super::users_credential(vendor).filter(|_| takes_users_key) {
        probe.credentials.insert(header, key.try_into().context("the API key in the environment")?);
    }
    let mut warnings = Vec::new();
    let listed = list_models(&probe, &mut warnings).await?;
    let route = |model| Route::new(&config.settings, vendor, Some(model), "", Arrival::default());
    let models: Vec<&String> = if options.model.is_empty() { &listed } else { &options.model }
        .iter()
        .filter(|model| route(model).upstream.name == upstream.name())
        .collect();
    let shown = &models[..models.len().min(MAX_LISTED)];
    let may_load = !options.model.is_empty();
    let findings =
        join_all(shown.iter().map(|model| Found::ask(&probe, model, None, may_load))).await;
    let kind = match findings.first() {
        Some((found, _)) => found.kind,
        None => Found::ask(&probe, "", None, false).await.0.kind,
    };

    for model in options.model.iter().filter(|model| !listed.is_empty() && !listed.contains(model))
    {
        warnings.push(format!("it does not list {model:?}; check the name."));
    }
    let caller = super::user(fitter, vendor);

    let mut smallest: Option<(Budget, &String)> = None;
    let mut report = format!("  It answers like {}.\n", kind.name());
    if !shown.is_empty() {
        let width =
            shown.iter().map(|model| model.escape_debug().count()).max().unwrap_or(0).max(5);
        writeln!(report, "\n  {:width$}  {:>9}  {:>9}  source", "model", "window", "budget")?;
        for (model, (found, _)) in shown.iter().zip(findings) {
            let budget = route(model).budget(fitter, caller, Some(found));
            let name = model.escape_debug().to_string();
            writeln!(
                report,
                "  {name:width$}  {:>9}  {:>9}  {}",
                budget.window,
                budget.effective_budget,
                budget.source.label()
            )?;
            warnings.extend(trap(&found, &budget).filter(|warning| !warnings.contains(warning)));
            let is_known = budget.source != Source::Fallback;
            if is_known
                && smallest.is_none_or(|(it, _)| budget.effective_budget < it.effective_budget)
            {
                smallest = Some((budget, model));
            }
        }
    }
    if let Some((budget, model)) = smallest {
        let lacks =
            room::warnings(Window::new(budget.window, budget.source), &route(model).policy, None);
        warnings.extend(lacks.iter().map(|it| format!("on {}, {it}.", model.escape_debug())));
    }
    if models.len() > shown.len() {
        writeln!(report, "  ...and {} more; name one with --model", models.len() - shown.len())?;
    }
    warnings.iter().try_for_each(|warning| writeln!(report, "\n  warning: {warning}"))?;
    Ok(report)
}

async fn list_models(probe: &Probe, warnings: &mut Vec<String>) -> Result<Vec<String>> {
    let mut probe = probe.clone();
    probe.credentials.insert(VIA, HeaderValue::from_static(DOCTOR_VIA));
    let listing = async {
        let mut response = probe.send(Method::GET, "/v1/models", None).await?;
        anyhow::Ok((response.status(), discovery::read_json(&mut response).await))
    };
    let listing = tokio::time::timeout(LIST_LIMIT, listing).await.context("it does not answer")?;
    let (status, list) =
        listing.context("cannot reach it; check that it is running and that the URL is right")?;
    match status {
        StatusCode::LOOP_DETECTED => {
            bail!("this is trimtab itself; set --upstream to the model server behind it")
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            bail!(
                "it answers {status}; set OPENAI_API_KEY or ANTHROPIC_API_KEY for this check, or give the upstream a key"
            )
        }
        StatusCode::NOT_FOUND if !has_chat_endpoint(&probe).await => {
            bail!(
                "it has neither /models nor /chat/completions there; check the URL's path, which usually ends in /v1"
            )
        }
        _ if status.is_server_error() => bail!("it answers {status}"),
        _ => {}
    }
    let models: Vec<String> = discovery::model_ids(&list).map(str::to_owned).collect();
    if models.is_empty() {
        warnings.push(format!(
            "it lists no models ({status}). If requests fail too, check the URL's path."
        ));
    }
    Ok(models)
}

/// An empty request names no model, so none is called.
async fn has_chat_endpoint(probe: &Probe) -> bool {
    let asking = probe.send(Method::POST, "/v1/chat/completions", Some("{}".into()));
    matches!(tokio::time::timeout(LIST_LIMIT, asking).await, Ok(Ok(answer)) if answer.status() != StatusCode::NOT_FOUND)
}

fn trap(found: &Found, budget: &Budget) -> Option<String> {
    let published = found.window.filter(|window| window.source == Source::ProviderModelInfo);
    Some(match (found.kind, budget.source) {
        (Kind::Ollama, Source::Fallback) => format!(
            "Ollama tells the window of loaded models only, so its default of {OLLAMA_DEFAULT} is shown. trimtab \
             loads a model on its first request, and --model does so here. OLLAMA_CONTEXT_LENGTH raises it."
        ),
        (Kind::Ollama, Source::ProviderModelInfo) if budget.window <= OLLAMA_DEFAULT => format!(
            "Ollama runs with a small window, by default {OLLAMA_DEFAULT}, whatever the model could do. \
             Start it with OLLAMA_CONTEXT_LENGTH to forget less."
        ),
        (_, Source::Fallback) => {
            "where the source is fallback, the window is a guess. A refusal corrects one that is \
             too large; set --window if you know it."
                .to_owned()
        }
        (_, Source::Explicit) => {
            let published = published.filter(|window| window.tokens < budget.window)?.tokens;
            format!(
                "the configured window of {} is larger than the {published} that the server runs with.",
                budget.window
            )
        }
        _ => return None,
    })
}
