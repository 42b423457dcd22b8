//! The headers that say who a caller is.

use std::borrow::Cow;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use subtle::{Choice, ConstantTimeEq};

/// Anthropic's own header for a key.
pub(crate) const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

pub(crate) fn is_credential(name: &HeaderName) -> bool {
    matches!(name.as_str(), "authorization" | "api-key" | "x-api-key" | "x-goog-api-key")
}

/// All the credentials in a request's headers.
pub(crate) fn all(headers: &HeaderMap) -> Cow<'_, [u8]> {
    let mut values =
        headers.iter().filter(|(name, _)| is_credential(name)).map(|(_, it)| it.as_bytes());
    let first = Cow::Borrowed(values.next().unwrap_or_default());
    values.fold(first, |all, value| [&all, &b"\n"[..], value].concat().into())
}

/// The first of `keys` that is presented. It compares with all, in time that does not depend on how much of one is right.
pub(crate) fn presented<'a>(
    keys: impl Iterator<Item = &'a str>,
    headers: &HeaderMap,
) -> Option<usize> {
    let values =
        || headers.iter().filter(|(name, _)| is_credential(name)).map(|(_, it)| bare_key(it));
    let is_presented =
        |key: &str| values().fold(Choice::from(0), |found, it| found | key.as_bytes().ct_eq(it));
    keys.enumerate().filter(|(_, key)| is_presented(key).into()).map(|(at, _)| at).min()
}

/// A credential header's value without the word `Bearer`.
pub(crate) fn bare_key(value: &HeaderValue) -> &[u8] {
    match value.as_bytes().split_at_checked("bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii(),
        _ => value.as_bytes(),
    }
}
