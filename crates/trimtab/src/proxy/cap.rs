//! A cap is strict under `oversize = "reject"`: whatever cannot be held to it is refused.

use std::num::NonZeroU32;

use bytes::Bytes;
use hyper::Method;
use trimtab_core::{Unreadable, stored_references, unbounded_attachment};

use super::call::Call;
use super::confine::is_form;
use super::error::Error;
use super::named;
use super::policy::strict_cap;
use super::unfitted::{BYTES_PER_TOKEN, Unfitted, may_hold_prompt};
use crate::net::url;
use crate::telemetry::Outcome;
use crate::upstream::Upstream;

impl Call<'_> {
    /// The lowest strict cap of any model, for a request whose model is not known.
    pub(super) fn lowest_strict_cap(&self) -> Option<NonZeroU32> {
        self.config.settings.models.all().filter_map(|it| strict_cap(&it.policy, self.client)).min()
    }

    /// Whether a request to an endpoint that is not fitted has to be read for the sake of a cap.
    pub(super) fn is_held_to_cap(&self) -> bool {
        self.request.method == Method::POST
            && may_hold_prompt(self.request)
            && self.lowest_strict_cap().is_some()
    }

    /// Checks a request that is not fitted, taking the size of its `body` for that of its prompt.
    /// `body` is `None` if it could not be decoded.
    pub(super) async fn check_against_cap(
        &self,
        upstream: &Upstream,
        body: Option<Bytes>,
        why: Unfitted,
    ) -> Result<(), Error> {
        let is_form = body.as_ref().is_some_and(|it| is_form(self.request, it));
        let is_held = why != Unfitted::Endpoint || self.is_held_to_cap() && !is_form;
        let Some(lowest) = self.lowest_strict_cap().filter(|_| is_held) else { return Ok(()) };
        let (models, path) = (&self.config.settings.models, self.request.uri.path());
        let cap = match named::model(self.request, body.clone().unwrap_or_default()).await {
            Some(model) => strict_cap(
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
            // A request that only loads a model has no messages.
            why => why == Unfitted::Unreadable(Unreadable::NoMessages),
        };
        let Some(cap) = cap else { return Ok(()) };
        let is_small = |it: &Bytes| it.len() / BYTES_PER_TOKEN as usize <= cap.get() as usize;
        let reason = match body.filter(|it| is_all_there && is_small(it)) {
            Some(body) if stored_references(&body).is_ok_and(|it| !it.is_empty()) => why.label(),
            Some(body) => match unbounded_attachment(&body) {
                Some(kind) => kind,
                None => return Ok(()),
            },
            None => why.label(),
        };
        self.app
            .metrics
            .tally(upstream.name(), None, self.tags.client.as_deref())
            .count(Outcome::Rejected);
        Err(Error::Uncappable { cap, reason })
    }
}
