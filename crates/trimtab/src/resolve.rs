//! Decides where a request goes, and on which window and policy. The proxy and every command ask here.

use std::borrow::Cow;
use std::time::SystemTime;

use trimtab_core::{Budget, Caller, Fitter, Format, Policy, Target, Window};

use crate::discovery::{Found, Kind};
use crate::net::url;
use crate::settings::{Settings, UpstreamSettings};

pub(crate) struct Route<'a> {
    /// The upstream's place among those of the settings.
    pub(crate) index: usize,
    pub(crate) upstream: &'a UpstreamSettings,
    pub(crate) model: &'a str,
    pub(crate) policy: Cow<'a, Policy>,
    configured: Option<Window>,
}

impl<'a> Route<'a> {
    /// An Azure deployment decides the model, since Azure ignores the one that the body has `named`.
    pub(crate) fn new(settings: &'a Settings, named: Option<&'a str>, path: &'a str) -> Self {
        let serving = |model: &str| {
            let ranks =
                settings.upstreams.iter().enumerate().rev().filter_map(|(index, upstream)| {
                    Some((upstream.models.iter().filter_map(|glob| glob.rank(model)).max()?, index))
                });
            Some(ranks.max_by_key(|&(rank, _)| rank)?.1)
        };
        // The first upstream takes whatever no other's models match.
        let index = url::deployment(path)
            .and_then(serving)
            .or_else(|| serving(named.unwrap_or_default()))
            .unwrap_or(0);
        let model = settings.upstreams[index].url.deployment(path).or(named).unwrap_or_default();
        let own = settings.models.get([model, named.unwrap_or(model)]);
        let (upstream, policy) = (&settings.upstreams[index], Cow::Borrowed(&own.policy));
        Self { index, upstream, model, policy, configured: own.window }
    }

    /// An upstream is not asked for a window that is configured.
    pub(crate) fn is_worth_asking(&self) -> bool {
        self.configured.is_none()
    }

    /// `found` is what the upstream has said, if it was asked.
    pub(crate) fn target(&self, found: Option<Found>) -> Target<'a> {
        let found = found.unwrap_or_else(|| Found::unasked(&self.upstream.url, self.model));
        let window = self.configured.or(found.window);
        let mut target = Target::new(self.upstream.url.as_str(), self.model, window);
        target.may_truncate = found.kind == Kind::Ollama;
        target.reports_usage = found.kind == Kind::LlamaCpp;
        target
    }

    /// The budget that a caller's next conversation would start on, with all that has been learned.
    pub(crate) fn budget(&self, fitter: &Fitter, caller: Caller, found: Option<Found>) -> Budget {
        let empty = fitter.read(Format::Chat, caller, r#"{"messages":[{}]}"#.into());
        let empty = empty.expect("the body is a valid request");
        *fitter.fit(&empty, self.target(found), &self.policy, SystemTime::now()).budget()
    }
}
