//! Which headers cross the proxy, and those that it reads and adds.

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use trimtab_core::Exchange;

use super::ranges;
use crate::net::credentials::is_credential;
use crate::telemetry::{RequestId, hex_digits};

macro_rules! names {
    ($($constant:ident = $name:literal;)*) => {
        $(pub(super) static $constant: HeaderName = HeaderName::from_static(concat!("x-trimtab-", $name));)*
    };
}

names! {
    MAX_PROMPT_TOKENS = "max-prompt-tokens";
    MODE = "mode";
    KEEP = "keep";
    CUT = "cut";
    REQUEST_ID = "request-id";
    BUDGET = "budget";
    BUDGET_SOURCE = "budget-source";
    ESTIMATE = "estimate";
    ORIGINAL_ESTIMATE = "original-estimate";
    DROPPED = "dropped";
    CLEARED = "cleared";
    CLIPPED = "clipped";
    FOLDED = "folded";
    NOTES = "notes";
    RECALLED = "recalled";
    RETRIES = "retries";
    ALLOWANCE = "allowance";
    CONVERSATION = "conversation";
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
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

pub(super) fn has_type(headers: &HeaderMap, media_type: &str) -> bool {
    let start =
        headers.get(header::CONTENT_TYPE).and_then(|it| it.as_bytes().get(..media_type.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(media_type.as_bytes()))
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
    let mut unwanted = Vec::new();
    for (name, value) in &*headers {
        if name == header::CONNECTION {
            let options = value.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
            let options = options.filter(|option| !option.eq_ignore_ascii_case(b"keep-alive"));
            unwanted.extend(options.filter_map(|option| HeaderName::from_bytes(option).ok()));
        } else if name == header::TRANSFER_ENCODING {
            // A length that stands beside a transfer coding does not describe the body.
            unwanted.push(header::CONTENT_LENGTH);
        }
        if is_hop_by_hop(name.as_str()) || is_unwanted(name) {
            unwanted.push(name.clone());
        }
    }
    for name in unwanted {
        headers.remove(name);
    }
}

/// Says in a response how its request was fitted.
pub(super) fn report(headers: &mut HeaderMap, id: RequestId, exchange: &Exchange) {
    let (budget, cuts) = (exchange.budget(), exchange.cuts());
    let hex = |digits: [u8; 16]| {
        HeaderValue::from_bytes(&digits).expect("hex digits are valid in a header")
    };
    headers.reserve(15);
    headers.extend(exchange.lowered_allowance().map(|tokens| (ALLOWANCE.clone(), tokens.into())));
    let cut = Some(ranges::of_cut(&exchange.stretches())).filter(|it| !it.is_empty());
    headers.extend(cut.and_then(|it| HeaderValue::try_from(it).ok()).map(|it| (CUT.clone(), it)));
    headers.insert(&REQUEST_ID, hex(id.digits()));
    headers.insert(&CONVERSATION, hex(hex_digits(exchange.conversation())));
    headers.insert(&BUDGET_SOURCE, HeaderValue::from_static(budget.source.label()));
    for (name, number) in [
        (&BUDGET, budget.effective_budget),
        (&ESTIMATE, exchange.estimate()),
        (&ORIGINAL_ESTIMATE, exchange.original_estimate()),
        (&DROPPED, cuts.dropped),
        (&CLEARED, cuts.cleared),
        (&CLIPPED, cuts.clipped),
        (&FOLDED, cuts.folded),
        (&NOTES, exchange.notes_tokens()),
        (&RECALLED, exchange.recalled_tokens()),
        (&RETRIES, exchange.resends()),
    ] {
        headers
            .insert(name, if number == 0 { HeaderValue::from_static("0") } else { number.into() });
    }
}

/// Whether the client is known to go on over HTTP when its WebSocket is refused.
pub(super) fn falls_back_to_http(headers: &HeaderMap) -> bool {
    let values = ["originator", "user-agent"].into_iter().filter_map(|name| headers.get(name));
    values.filter_map(|it| it.to_str().ok()).any(|it| it.to_lowercase().contains("codex"))
}
