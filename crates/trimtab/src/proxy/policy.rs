//! The policy of one request: its model's, as changed by its client's cap and its own headers.

use std::num::NonZeroU32;

use hyper::header::{HeaderMap, HeaderValue};
use trimtab_core::{Mode, Oversize, Policy};

use super::error::Error;
use super::headers::{MAX_PROMPT_TOKENS, MODE};
use crate::resolve::Route;
use crate::settings::{self, Client, MODES};

/// Changes the policy as a request's client and its own headers ask.
pub(crate) fn amend(
    route: &mut Route,
    client: Option<&Client>,
    headers: &HeaderMap,
) -> Result<(), Error> {
    let (policy, clients_cap) = (&mut route.policy, client.and_then(|it| it.cap));
    if clients_cap.is_some() {
        policy.to_mut().max_prompt_tokens = lowest_cap(policy, client);
    }
    // Observing sends the whole request, which must not get round a cap that protects someone else's bill.
    let is_binding =
        route.upstream.holds_key || clients_cap.is_some() || strict_cap(policy, client).is_some();
    let must_trim = is_binding && policy.max_prompt_tokens.is_some() && policy.mode == Mode::Trim;
    let text = |name| {
        headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default().trim())
    };
    if let Some(cap) = text(&MAX_PROMPT_TOKENS) {
        match settings::tokens(cap) {
            Ok(cap) if policy.max_prompt_tokens.is_some_and(|configured| configured <= cap) => {}
            Ok(cap) => policy.to_mut().max_prompt_tokens = Some(cap),
            Err(_) => {
                tracing::warn!("{MAX_PROMPT_TOKENS} is not a whole number above 0, and is ignored")
            }
        }
    }
    if let Some(mode) = text(&MODE).filter(|mode| !mode.is_empty()) {
        let known = MODES.iter().find(|(name, _)| mode.eq_ignore_ascii_case(name));
        let mode =
            known.ok_or_else(|| Error::Invalid(format!("{MODE} must be trim or observe")))?.1;
        if !must_trim {
            policy.to_mut().mode = mode;
        }
    }
    Ok(())
}

/// The lower of a policy's cap and a client's.
fn lowest_cap(policy: &Policy, client: Option<&Client>) -> Option<NonZeroU32> {
    policy.max_prompt_tokens.into_iter().chain(client.and_then(|it| it.cap)).min()
}

/// The cap, if whatever cannot be held to it is to be refused.
pub(super) fn strict_cap(policy: &Policy, client: Option<&Client>) -> Option<NonZeroU32> {
    lowest_cap(policy, client)
        .filter(|_| policy.oversize == Some(Oversize::Reject) && policy.mode == Mode::Trim)
}
