//! The recent failures. Those of one cause, model and client are listed as one.

use std::collections::VecDeque;

use serde::Serialize;

use crate::telemetry::{Names, Origin, Tags, now_ms};

const MAX_FAILURES: usize = 50;
/// How many of its conversations one entry links to.
const MAX_CONVERSATIONS: usize = 16;

/// Newest first.
#[derive(Default)]
pub(super) struct Failures(VecDeque<ListedFailure>);

#[derive(Clone, Serialize)]
pub(crate) struct ListedFailure {
    time_ms: u64,
    pub(crate) cause: String,
    /// The client left, as when its user interrupts a reply.
    #[serde(skip)]
    pub(crate) is_clients_doing: bool,
    /// The last request that failed in this way.
    #[serde(flatten)]
    request: FailedRequest,
    times: u64,
    /// The ids of the conversations that it happened in, newest first.
    conversations: VecDeque<String>,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(super) enum FailedRequest {
    Fitted(Origin),
    Unfitted(Tags),
}

impl FailedRequest {
    fn sender(&self) -> (Option<&Names>, Option<&str>) {
        match self {
            Self::Fitted(origin) => (Some(&origin.names), origin.tags.client.as_deref()),
            Self::Unfitted(tags) => (None, tags.client.as_deref()),
        }
    }
}

impl Failures {
    pub(super) fn add(&mut self, request: FailedRequest, cause: &str, is_clients_doing: bool) {
        let is_same =
            |it: &ListedFailure| it.cause == cause && it.request.sender() == request.sender();
        let earlier = self.0.iter().position(is_same).and_then(|at| self.0.remove(at));
        let (times, mut conversations) =
            earlier.map(|it| (it.times, it.conversations)).unwrap_or_default();
        if let FailedRequest::Fitted(origin) = &request {
            let id = format!("{:016x}", origin.conversation);
            conversations.retain(|it| *it != id);
            conversations.push_front(id);
            conversations.truncate(MAX_CONVERSATIONS);
        }
        self.0.truncate(MAX_FAILURES - 1);
        self.0.push_front(ListedFailure {
            time_ms: now_ms(),
            cause: cause.to_owned(),
            is_clients_doing,
            request,
            times: times + 1,
            conversations,
        });
    }

    pub(super) fn all(&self) -> Vec<ListedFailure> {
        self.0.iter().cloned().collect()
    }
}
