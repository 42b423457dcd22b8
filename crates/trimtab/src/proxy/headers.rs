//! Which headers cross the proxy, and those that it reads and adds.

use std::borrow::Cow;
use std::num::NonZeroU32;

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use trimtab_core::{Exchange, Policy};

use super::Error;
use crate::settings::MODES;
use crate::telemetry::RequestId;

macro_rules! names {
    ($($constant:ident = $name:literal;)*) => {
        $(static $constant: HeaderName = HeaderName::from_static(concat!("x-trimtab-", $name));)*
    };
}

names! {
    MAX_PROMPT_TOKENS = "max-prompt-tokens";
    MODE = "mode";
    REQUEST_ID = "request-id";
    BUDGET = "budget";
    BUDGET_SOURCE = "budget-source";
    ESTIMATE = "estimate";
    ORIGINAL_ESTIMATE = "original-estimate";
    DROPPED = "dropped";
    CLEARED = "cleared";
    CLIPPED = "clipped";
    RETRIES = "retries";
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

pub(crate) fn is_credential(name: &HeaderName) -> bool {
    matches!(name.as_str(), "authorization" | "api-key" | "x-api-key" | "x-goog-api-key")
}

pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    remove(headers, |_| false);
}

/// Leaves what the upstream is to see of a client's headers.
pub(super) fn prepare_request(headers: &mut HeaderMap, removes_credentials: bool) {
    remove(headers, |name| {
        name == header::HOST
            || name == header::EXPECT
            || name.as_str().starts_with("x-trimtab-")
            || removes_credentials && is_credential(name)
    });
}

fn remove(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let options = || {
        headers
            .get_all(header::CONNECTION)
            .iter()
            .flat_map(|it| it.as_bytes().split(|&b| b == b','))
    };
    let has_options = options().any(|option| !option.eq_ignore_ascii_case(b"keep-alive"));
    let is_option =
        |name: &HeaderName| options().any(|it| it.trim_ascii().eq_ignore_ascii_case(name.as_ref()));
    // A length that stands beside a transfer coding does not describe the body.
    let is_stale_length =
        |name| name == header::CONTENT_LENGTH && headers.contains_key(header::TRANSFER_ENCODING);
    let unwanted: Vec<HeaderName> = headers
        .keys()
        .filter(|&name| {
            is_hop_by_hop(name)
                || is_unwanted(name)
                || is_stale_length(name)
                || has_options && is_option(name)
        })
        .cloned()
        .collect();
    for name in unwanted {
        headers.remove(name);
    }
}

/// All that says who the caller is.
pub(crate) fn credentials(headers: &HeaderMap) -> Cow<'_, [u8]> {
    let mut values =
        headers.iter().filter(|(name, _)| is_credential(name)).map(|(_, it)| it.as_bytes());
    let first = Cow::Borrowed(values.next().unwrap_or_default());
    values.fold(first, |all, value| [&all, &b"\n"[..], value].concat().into())
}

/// The policy, as a request's own headers change it.
pub(crate) fn overridden<'a>(
    policy: &'a Policy,
    headers: &HeaderMap,
) -> Result<Cow<'a, Policy>, Error> {
    let mut policy = Cow::Borrowed(policy);
    let text = |name| {
        headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default().trim())
    };
    if let Some(cap) = text(&MAX_PROMPT_TOKENS) {
        match cap.parse::<NonZeroU32>() {
            Ok(cap) if policy.max_prompt_tokens.is_some_and(|configured| configured <= cap) => {}
            Ok(cap) => policy.to_mut().max_prompt_tokens = Some(cap),
            Err(_) => {
                tracing::warn!("{MAX_PROMPT_TOKENS} is not a whole number above 0, and is ignored")
            }
        }
    }
    if let Some(mode) = text(&MODE).filter(|mode| !mode.is_empty()) {
        let known = MODES.iter().find(|(name, _)| mode.eq_ignore_ascii_case(name));
        policy.to_mut().mode =
            known.ok_or_else(|| Error::Invalid(format!("{MODE} must be trim or observe")))?.1;
    }
    Ok(policy)
}

/// What a response says about how its request was fitted.
pub(super) struct Report([(&'static HeaderName, HeaderValue); 9]);

impl Report {
    pub(super) fn new(id: RequestId, exchange: &Exchange) -> Self {
        let number =
            |number: u32| if number == 0 { HeaderValue::from_static("0") } else { number.into() };
        let (budget, cuts) = (exchange.budget(), exchange.cuts());
        Self([
            (
                &REQUEST_ID,
                HeaderValue::from_bytes(&id.digits()).expect("hex digits are valid in a header"),
            ),
            (&BUDGET, number(budget.effective_budget)),
            (&BUDGET_SOURCE, HeaderValue::from_static(budget.source.label())),
            (&ESTIMATE, number(exchange.estimate())),
            (&ORIGINAL_ESTIMATE, number(exchange.original_estimate())),
            (&DROPPED, number(cuts.dropped)),
            (&CLEARED, number(cuts.cleared)),
            (&CLIPPED, number(cuts.clipped)),
            (&RETRIES, number(exchange.resends())),
        ])
    }

    pub(super) fn add_to(self, headers: &mut HeaderMap) {
        headers.reserve(self.0.len());
        for (name, value) in self.0 {
            headers.insert(name, value);
        }
    }
}
