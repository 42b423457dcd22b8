//! Decides where a request goes, and on which window and policy. The proxy and every command ask here.

use std::borrow::Cow;
use std::path::Path;
use std::time::SystemTime;

use trimtab_core::bill::Prices;
use trimtab_core::{Budget, Caller, Fitter, Format, Policy, Request, Source, Target, Window};

use crate::discovery::{self, Found, Kind, Question};
use crate::net::{Login, Vendor, url};
use crate::settings::{Settings, UpstreamSettings};

/// What a request's connection and headers say about where it should go.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arrival {
    /// Set if it came to a port that stands for one upstream. `trimtab run` opens such ports.
    pub(crate) upstream: Option<usize>,
    pub(crate) login: Option<Login>,
}

pub(crate) struct Route<'a> {
    /// The upstream's place among those of the settings.
    pub(crate) index: usize,
    pub(crate) upstream: &'a UpstreamSettings,
    pub(crate) model: &'a str,
    pub(crate) policy: Cow<'a, Policy>,
    pub(crate) capture: Option<&'a Path>,
    vendor: Vendor,
    configured: Option<Window>,
    /// The window that the request asks the server for.
    requested: Option<u32>,
    has_set_fallback: bool,
    is_summary_path: bool,
}

impl<'a> Route<'a> {
    /// The route of a request that is fitted, which was posted to `path` and is for the model
    /// `named`.
    pub(crate) fn of(
        settings: &'a Settings,
        request: &Request,
        named: Option<&'a str>,
        path: &'a str,
        arrival: Arrival,
    ) -> Self {
        let vendor = Vendor::of_format(request.format());
        Self { requested: request.window(), ..Self::new(settings, vendor, named, path, arrival) }
    }

    /// An Azure deployment decides the model, since Azure ignores the one that the body has `named`.
    pub(crate) fn new(
        settings: &'a Settings,
        vendor: Vendor,
        named: Option<&'a str>,
        path: &'a str,
        arrival: Arrival,
    ) -> Self {
        let serving = |model: &str| {
            let ranks =
                settings.upstreams.iter().enumerate().rev().filter_map(|(index, upstream)| {
                    Some((upstream.models.iter().filter_map(|glob| glob.rank(model)).max()?, index))
                });
            Some(ranks.max_by_key(|&(rank, _)| rank)?.1)
        };
        let deployment = url::deployment(path);
        let index = deployment
            .and_then(serving)
            .or_else(|| serving(named.unwrap_or_default()))
            .unwrap_or_else(|| default_upstream(settings, vendor, arrival));
        let model = settings.upstreams[index].url.deployment(path).or(named).unwrap_or_default();
        let own = settings.models.get([model, named.unwrap_or(model)]);
        let (upstream, policy) = (&settings.upstreams[index], Cow::Borrowed(&own.policy));
        Self {
            index,
            upstream,
            model,
            policy,
            capture: own.capture.as_deref(),
            vendor,
            configured: own.window,
            requested: None,
            is_summary_path: Format::is_summary_path(path),
            has_set_fallback: own.has_set_fallback,
        }
    }

    /// An upstream is not asked for a window that is configured.
    pub(crate) fn question(&self) -> Option<Question> {
        match self.requested {
            Some(_) => Some(Question::Trained),
            None => self.configured.is_none().then_some(Question::Running),
        }
    }

    /// `found` is the upstream's answer to [`Self::question`], if it was asked.
    pub(crate) fn target(&self, found: Option<Found>) -> Target<'a> {
        let found = found
            .or_else(|| self.question().map(|_| Found::unasked(&self.upstream.url, self.model)))
            .unwrap_or_default();
        let trained = found.window.map_or(u32::MAX, |window| window.tokens);
        // Ollama's cloud runs a model with its whole window, whatever the request asks for.
        let is_cloud = found.kind == Kind::OllamaCloud;
        let requested = self
            .requested
            .filter(|_| !is_cloud)
            .map(|tokens| Window::new(tokens.min(trained), Source::Request));
        let window = requested.or(self.configured).or(found.window);
        let mut target = Target::new(self.upstream.url.as_str(), self.model, window);
        target.profile.may_truncate =
            found.kind == Kind::Ollama || self.vendor == Vendor::Ollama && !is_cloud;
        target.profile.shows_all_tools = found.kind.is_self_hosted();
        target.profile.distrusts_fallback =
            !self.has_set_fallback && self.upstream.url.is_vendors_own();
        target.profile.summarises = self.is_summary_path;
        target.profile.reports_usage = found.kind == Kind::LlamaCpp;
        target.profile.takes_any_allowance = self.vendor == Vendor::Anthropic
            && (found.kind == Kind::Anthropic
                || !found.kind.is_self_hosted() && discovery::is_recent_claude(self.model));
        target
    }

    /// A server that runs models itself charges nothing, whatever they are called.
    pub(crate) fn prices(&self, found: Option<Found>) -> Prices {
        match found {
            Some(found) if found.kind.is_self_hosted() => Prices::default(),
            _ => discovery::prices(self.upstream.url.host(), self.model),
        }
    }

    /// The budget that a caller's next conversation would start on, with all that has been learned.
    pub(crate) fn budget(&self, fitter: &Fitter, caller: Caller, found: Option<Found>) -> Budget {
        let empty = fitter.read(Format::Chat, caller, r#"{"messages":[{}]}"#.into());
        let empty = empty.expect("the body is a valid request");
        *fitter.fit(&empty, self.target(found), &self.policy, SystemTime::now()).budget()
    }
}

/// The upstream for a request whose model no upstream lists.
fn default_upstream(settings: &Settings, vendor: Vendor, arrival: Arrival) -> usize {
    let upstreams = &settings.upstreams;
    let of_vendor = || upstreams.iter().position(|it| it.vendor == Some(vendor));
    let index = arrival.upstream.or_else(of_vendor).unwrap_or(0);
    // OpenAI's API refuses a ChatGPT login, which has a host of its own.
    let needs_chatgpt = arrival.login == Some(Login::ChatGpt)
        && !settings.names_upstream()
        && upstreams[index].url.host() == url::OPENAI_HOST
        && !upstreams[index].replaces_credentials;
    let chatgpt = || upstreams.iter().position(|it| Login::ChatGpt.works_at(&it.url));
    needs_chatgpt.then(chatgpt).flatten().unwrap_or(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chatgpt_login_goes_to_its_own_host_unless_an_upstream_is_named() {
        for (flags, login, expected) in [
            (&[][..], Some(Login::ChatGpt), url::CHATGPT),
            (&[], None, url::OPENAI),
            (&["--upstream", url::OPENAI], Some(Login::ChatGpt), url::OPENAI),
            (&["--upstream", "localhost:1"], Some(Login::ChatGpt), "http://localhost:1/v1"),
        ] {
            let (settings, arrival) =
                (Settings::of_flags(flags), Arrival { upstream: None, login });
            let route = Route::new(&settings, Vendor::OpenAi, Some("m"), "/v1/responses", arrival);
            assert_eq!(route.upstream.url.as_str(), expected);
        }
    }

    #[test]
    fn only_the_default_fallback_at_a_vendors_own_host_is_distrusted() {
        for (flags, expected) in [
            (&[][..], true),
            (&["--upstream", url::ANTHROPIC], true),
            (&["--upstream", url::CHATGPT], true),
            (&["--fallback-window", "200000"], false),
            (&["--upstream", "https://gateway.example.com"], false),
        ] {
            let settings = Settings::of_flags(flags);
            let route = Route::new(&settings, Vendor::OpenAi, Some("m"), "", Arrival::default());
            assert_eq!(route.target(None).profile.distrusts_fallback, expected, "{flags:?}");
        }
    }
}
