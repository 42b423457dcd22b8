//! The headers that say who a caller is.

use std::borrow::Cow;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use subtle::{Choice, ConstantTimeEq};

/// Anthropic's own header for a key.
pub(crate) const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

pub(crate) fn is_credential(name: &HeaderName) -> bool {
    matches!(name.as_str(), "authorization" | "api-key" | "x-api-key" | "x-goog-api-key")
}

/// All that says who the caller is.
pub(crate) fn all(headers: &HeaderMap) -> Cow<'_, [u8]> {
    let mut values =
        headers.iter().filter(|(name, _)| is_credential(name)).map(|(_, it)| it.as_bytes());
    let first = Cow::Borrowed(values.next().unwrap_or_default());
    values.fold(first, |all, value| [&all, &b"\n"[..], value].concat().into())
}

/// Compares with every key, in time that does not depend on how much of one is right.
pub(crate) fn presents_one_of(keys: &[String], headers: &HeaderMap) -> bool {
    let mut is_known = Choice::from(0);
    for (_, value) in headers.iter().filter(|(name, _)| is_credential(name)) {
        keys.iter().for_each(|key| is_known |= key.as_bytes().ct_eq(bare_key(value)));
    }
    is_known.into()
}

/// A credential header's value without the word `Bearer`.
pub(crate) fn bare_key(value: &HeaderValue) -> &[u8] {
    match value.as_bytes().split_at_checked("bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii(),
        _ => value.as_bytes(),
    }
}
