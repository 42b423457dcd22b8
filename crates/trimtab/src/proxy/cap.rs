//! A cap is strict under `oversize = "reject"`: whatever cannot be held to it is refused.

use std::num::NonZeroU32;

use bytes::Bytes;
use hyper::Method;
use trimtab_core::{Mode, Oversize, Policy, Unreadable};

use super::pass::{BYTES_PER_TOKEN, may_hold_prompt};
use super::{Call, Error, named};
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

    /// For a request to a fitted path that cannot be fitted.
    pub(super) async fn check_unread_against_cap(
        &self,
        upstream: &Upstream,
        body: Bytes,
        reason: &'static str,
    ) -> Result<(), Error> {
        let Some(lowest) = self.lowest_strict_cap() else { return Ok(()) };
        let (models, deployment) =
            (&self.config.settings.models, url::deployment(self.request.uri.path()));
        let size = body.len();
        let cap = match named::model(self.request, body).await {
            Some(model) => {
                strict(&models.get([deployment.unwrap_or(&model), &model]).policy, self.client)
            }
            None => Some(lowest),
        };
        // A request without messages, as to load a model, has no history anywhere.
        let is_harmless = |cap: &NonZeroU32| {
            reason == Unreadable::NoMessages.label() && size <= cap.get() as usize
        };
        let Some(cap) = cap.filter(|it| !is_harmless(it)) else { return Ok(()) };
        self.app.metrics.tally(upstream.name(), None, self.tags.client.as_deref()).outcome =
            Outcome::Rejected;
        Err(Error::Uncappable { cap, reason })
    }

    /// Of a request to another endpoint, such as `/completions`, nothing is known but its `size` in bytes.
    pub(super) fn check_size_against_cap(&self, size: Option<u64>) -> Result<(), Error> {
        let is_over = |cap: &NonZeroU32| {
            size.is_none_or(|size| size / u64::from(BYTES_PER_TOKEN) > cap.get().into())
        };
        match self.lowest_strict_cap().filter(is_over) {
            Some(cap) if self.request.method == Method::POST && may_hold_prompt(self.request) => {
                Err(Error::Uncappable {
                    cap,
                    reason: "another endpoint, and a body that is too large or of unstated length",
                })
            }
            _ => Ok(()),
        }
    }
}
