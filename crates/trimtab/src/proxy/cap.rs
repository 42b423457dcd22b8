//! A cap is strict under `oversize = "reject"`: whatever cannot be held to it is refused.

use std::num::NonZeroU32;

use bytes::Bytes;
use hyper::Method;
use trimtab_core::{Mode, Oversize, Policy, Unreadable};

use super::pass::{BYTES_PER_TOKEN, Unfitted, may_hold_prompt};
use super::{Call, Error, headers, named};
use crate::net::url;
use crate::settings::Client;
use crate::telemetry::Outcome;
use crate::upstream::Upstream;

/// The lower of a policy's cap and a client's.
pub(super) fn lowest(policy: &Policy, client: Option<&Client>) -> Option<NonZeroU32> {
    policy.max_prompt_tokens.into_iter().chain(client.and_then(|it| it.cap)).min()
}

pub(super) fn strict(policy: &Policy, client: Option<&Client>) -> Option<NonZeroU32> {
    lowest(policy, client)
        .filter(|_| policy.oversize == Some(Oversize::Reject) && policy.mode == Mode::Trim)
}

impl Call<'_> {
    /// For a request whose model is not known, and so may be any.
    pub(super) fn lowest_strict_cap(&self) -> Option<NonZeroU32> {
        self.config.settings.models.all().filter_map(|it| strict(&it.policy, self.client)).min()
    }

    /// Whether a request to an endpoint that is not fitted has to be read for the sake of a cap.
    pub(super) fn is_held_to_cap(&self) -> bool {
        self.request.method == Method::POST
            && may_hold_prompt(self.request)
            && self.lowest_strict_cap().is_some()
    }

    /// Of a request that is not fitted, only the size of its `body` is known, if that could be decoded.
    pub(super) async fn check_against_cap(
        &self,
        upstream: &Upstream,
        body: Option<Bytes>,
        why: Unfitted,
    ) -> Result<(), Error> {
        // Some servers read JSON whatever its label, so a form must look like one too.
        let is_form = headers::has_type(&self.request.headers, "multipart/")
            && body.as_ref().is_some_and(|it| it.trim_ascii_start().starts_with(b"--"));
        let is_held = why != Unfitted::Endpoint || self.is_held_to_cap() && !is_form;
        let Some(lowest) = self.lowest_strict_cap().filter(|_| is_held) else { return Ok(()) };
        let (models, path) = (&self.config.settings.models, self.request.uri.path());
        let cap = match named::model(self.request, body.clone().unwrap_or_default()).await {
            Some(model) => strict(
                &models.get([url::deployment(path).unwrap_or(&model), &model]).policy,
                self.client,
            ),
            None => Some(lowest),
        };
        let is_all_there = match why {
            // The Assistants API runs a thread that the server holds.
            Unfitted::Endpoint => {
                !(path.contains("/threads")
                    && ["/runs", "/submit_tool_outputs"].iter().any(|it| path.ends_with(it)))
            }
            // As a request to load a model is.
            why => why == Unfitted::Unreadable(Unreadable::NoMessages),
        };
        let tokens = body.filter(|_| is_all_there).map(|it| it.len() / BYTES_PER_TOKEN as usize);
        let Some(cap) = cap.filter(|cap| tokens.is_none_or(|it| it > cap.get() as usize)) else {
            return Ok(());
        };
        self.app
            .metrics
            .tally(upstream.name(), None, self.tags.client.as_deref())
            .count(Outcome::Rejected);
        Err(Error::Uncappable { cap, reason: why.label() })
    }
}
