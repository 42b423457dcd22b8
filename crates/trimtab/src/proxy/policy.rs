//! The policy of one request: its model's, as changed by its client's cap and its own headers.

use std::num::NonZeroU32;

use hyper::header::{HeaderMap, HeaderValue};
use trimtab_core::{Mode, Oversize, Policy};

use super::error::Error;
use super::headers::{KEEP, MAX_PROMPT_TOKENS, MODE};
use super::ranges::{self, MAX_PINS};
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
        // Bytes that are no text are no valid value either.
        headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?").trim())
    };
    if let Some(cap) = text(&MAX_PROMPT_TOKENS).filter(|cap| !cap.is_empty()) {
        let wrong =
            |_| Error::Invalid(format!("{MAX_PROMPT_TOKENS} must be a whole number above 0"));
        let cap = settings::tokens(cap).map_err(wrong)?;
        if policy.max_prompt_tokens.is_none_or(|configured| cap < configured) {
            policy.to_mut().max_prompt_tokens = Some(cap);
        }
    }
    for list in headers.get_all(&KEEP) {
        let pins = &mut policy.to_mut().keep_messages;
        let ranges = list
            .to_str()
            .ok()
            .and_then(ranges::parse)
            .filter(|it| pins.len() + it.len() <= MAX_PINS);
        let wrong = || {
            format!(
                "{KEEP} must list up to {MAX_PINS} indexes of messages or ranges of them, such as 3,7-9"
            )
        };
        pins.extend(ranges.ok_or_else(|| Error::Invalid(wrong()))?);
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
