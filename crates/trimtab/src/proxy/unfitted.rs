//! Why a request is not fitted, and what can be told of its prompt without reading it.

use hyper::http::request::Parts;
use trimtab_core::Unreadable;

pub(super) const BYTES_PER_TOKEN: u32 = 4;
/// Bodies at such paths are large for other reasons.
const NO_PROMPTS: [&str; 13] = [
    "count_tokens",
    "input_tokens",
    "tokenize",
    "embed",
    "rerank",
    "moderations",
    "/files",
    "/uploads",
    "/batches",
    "/blobs",
    "/images",
    "/audio",
    "/videos",
];

/// Why a request is relayed as it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unfitted {
    /// The request's path is none of those that are fitted.
    Endpoint,
    Encoding,
    Unreadable(Unreadable),
    /// trimtab's own code panicked.
    Panic,
}

impl Unfitted {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Endpoint => "other_endpoint",
            Self::Encoding => "encoding",
            Self::Unreadable(reason) => reason.label(),
            Self::Panic => "internal_error",
        }
    }
}

pub(super) fn may_hold_prompt(request: &Parts) -> bool {
    !NO_PROMPTS.iter().any(|it| request.uri.path().contains(it))
}
