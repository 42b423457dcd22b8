//! All that became of one fitted request. The log, the metrics and the journal are written from it.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use trimtab_core::bill::Prices;
use trimtab_core::{Event, Exchange, Lesson, Mode, Sample, Usage};

use super::{Names, Origin, Outcome, RequestId, Tags, log_tagged, now_ms};

/// The codes of the errors that end a request which the upstream has received.
const AFTER_SENDING: [&str; 2] = ["upstream_timeout", "upstream_disconnected"];

pub(crate) struct Record {
    pub(crate) origin: Origin,
    /// The exchange, as of its last attempt.
    pub(crate) exchange: Exchange,
    pub(super) prices: Prices,
    pub(super) started_ms: u64,
    pub(crate) ending: Ending,
    /// Why the request failed, in words.
    pub(crate) cause: Option<String>,
    /// Set if the upstream began a reply.
    pub(crate) accepted: Option<Accepted>,
    /// The last refusal for size that it met.
    pub(crate) overflow: Option<Event>,
    /// What became of a count in that refusal.
    pub(crate) refusal_sample: Option<Sample>,
    pub(crate) usage: Option<Usage>,
    pub(crate) lesson: Option<Lesson>,
}

#[derive(Clone, Copy)]
pub(crate) struct Accepted {
    pub(crate) first_byte: Duration,
    pub(crate) has_new_budget: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    /// The whole reply was relayed.
    Served,
    /// The client left before that.
    Abandoned,
    /// The reply began, and then turned into an error.
    Interrupted,
    /// The upstream answered with an error, under this status.
    Refused(u16),
    /// trimtab answered with an error of its own, or the reply broke off. It holds the error's
    /// code.
    Failed(&'static str),
}

impl Record {
    /// A new record counts as that of a client that has left, until its ending is set.
    pub(crate) fn new(names: Arc<Names>, tags: Tags, exchange: Exchange, prices: Prices) -> Self {
        Self {
            origin: Origin {
                request_id: RequestId::new(),
                conversation: exchange.conversation(),
                names,
                tags,
            },
            exchange,
            prices,
            started_ms: now_ms(),
            ending: Ending::Abandoned,
            cause: None,
            accepted: None,
            overflow: None,
            refusal_sample: None,
            usage: None,
            lesson: None,
        }
    }

    /// Whether the upstream was sent less than the client sent.
    pub(super) fn is_trimmed(&self) -> bool {
        self.exchange.mode() == Mode::Trim && !self.exchange.cuts().is_empty()
    }

    /// Whether any attempt has reached the upstream.
    pub(super) fn was_sent(&self) -> bool {
        let is_stopped =
            matches!(self.ending, Ending::Failed(code) if !AFTER_SENDING.contains(&code));
        !is_stopped || self.overflow.is_some()
    }

    /// Why the request was not served, in words.
    pub(super) fn failure(&self) -> Option<&str> {
        let gave_up = "the client gave up before the reply had ended.";
        self.cause.as_deref().or((self.ending == Ending::Abandoned).then_some(gave_up))
    }

    /// The truncation that its count shows, or else the last refusal for size that it met.
    pub(super) fn last_overflow(&self) -> Option<&Event> {
        self.lesson.as_ref().and_then(|lesson| lesson.event.as_ref()).or(self.overflow.as_ref())
    }

    pub(super) fn outcome(&self) -> Outcome {
        match self.ending {
            Ending::Served if self.is_trimmed() => Outcome::Trimmed,
            Ending::Served if self.exchange.cuts().is_empty() => Outcome::Untouched,
            Ending::Served => Outcome::Observed,
            Ending::Abandoned => Outcome::Cancelled,
            Ending::Interrupted | Ending::Refused(_) => Outcome::UpstreamError,
            Ending::Failed("context_length_exceeded" | "cannot_be_capped" | "pins_do_not_fit") => {
                Outcome::Rejected
            }
            Ending::Failed(_) => Outcome::Failed,
        }
    }

    /// An error that the upstream sent is the client's to see, so only the others are logged.
    pub(crate) fn log(&self) {
        if let (Ending::Failed(_), Some(cause)) = (self.ending, &self.cause) {
            log_tagged!(warn, self.origin.tags, {request_id = %self.origin.request_id,}, "{cause}");
        }
    }
}
