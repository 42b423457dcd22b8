//! Who sent a request, and the ids that its sender knows it by.

use std::sync::Arc;

use hyper::HeaderMap;
use serde::Serialize;

/// A longer `x-request-id` is cut to this many bytes.
const MAX_REQUEST_ID: usize = 128;
/// A longer session id is ignored.
const MAX_SESSION: usize = 128;
const TRACE_ID_DIGITS: usize = 32;

#[derive(Clone, Default, Serialize)]
pub(crate) struct Tags {
    pub(crate) client: Option<Arc<str>>,
    pub(crate) client_request_id: Option<Arc<str>>,
    pub(crate) trace_id: Option<Arc<str>>,
    /// The Claude Code session that sent it. A subagent's requests have none.
    #[serde(skip)]
    pub(crate) session: Option<Arc<str>>,
}

impl Tags {
    pub(crate) fn new(client: Option<Arc<str>>, headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name)?.to_str().ok().filter(|it| !it.is_empty());
        let is_trace_id = |id: &&str| {
            id.len() == TRACE_ID_DIGITS
                && id.bytes().all(|it| it.is_ascii_hexdigit())
                && id.contains(|it| it != '0')
        };
        Self {
            client,
            client_request_id: text("x-request-id")
                .map(|id| id[..id.len().min(MAX_REQUEST_ID)].into()),
            trace_id: text("traceparent")
                .and_then(|it| it.split('-').nth(1))
                .filter(is_trace_id)
                .map(Arc::from),
            session: text("x-claude-code-session-id")
                .filter(|id| id.len() <= MAX_SESSION && text("x-claude-code-agent-id").is_none())
                .map(Arc::from),
        }
    }
}

/// Writes a log line with the tags that are set as its last fields.
macro_rules! log_tagged {
    ($level:ident, $tags:expr, {$($fields:tt)*}, $($message:tt)*) => {
        tracing::$level!(
            $($fields)*
            client = $tags.client.as_deref(),
            client_request_id = $tags.client_request_id.as_deref(),
            trace_id = $tags.trace_id.as_deref(),
            $($message)*
        )
    };
}
pub(crate) use log_tagged;
