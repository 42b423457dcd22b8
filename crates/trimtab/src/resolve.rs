//! Decides where a request goes, and on which window and policy. The proxy and every command ask here.

use std::borrow::Cow;
use std::time::SystemTime;

use trimtab_core::{Budget, Caller, Fitter, Format, Policy, Target, Window};

use crate::discovery::{Found, Kind};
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
    /// The model is the one that the body names, else an Azure deployment's.
    pub(crate) fn new(settings: &'a Settings, model: Option<&'a str>, path: &'a str) -> Self {
        let model =
            model.or_else(|| settings.upstreams[0].url.deployment(path)).unwrap_or_default();
        let ranks = settings.upstreams.iter().enumerate().rev().filter_map(|(index, upstream)| {
            Some((upstream.models.iter().filter_map(|glob| glob.rank(model)).max()?, index))
        });
        // The first upstream takes whatever no other's models match.
        let index = ranks.max_by_key(|&(rank, _)| rank).map_or(0, |(_, index)| index);
        let own = settings.models.get(model);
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
