//! Reads as much of a response as it takes to tell a reply from a refusal.

use std::borrow::Cow;
use std::time::Duration;

use hyper::Response;
use trimtab_core::{Format, Refusal, ReplyStart, Request};

use super::coding::Coding;
use super::headers::has_type;
use crate::upstream::Reply;

/// A stream can open with a refusal, so its head is held until its first event, or this long.
const HOLD_STREAM: Duration = Duration::from_secs(2);
/// How long, and how far, a body that is no stream is read before it is relayed.
const HOLD_WHOLE: Duration = Duration::from_secs(5);
const MAX_HELD: usize = 256 << 10;

pub(super) enum Answer {
    Whole,
    Stream,
    Error(Option<Refusal>),
}

impl Answer {
    pub(super) async fn of(request: &Request, response: &mut Response<Reply>) -> Self {
        let (status, headers) = (response.status(), response.headers());
        let (format, coding) = (request.format(), Coding::of(headers));
        let is_stream = has_type(headers, "text/event-stream")
            || request.is_stream() && !has_type(headers, "application/json");
        let reply = response.body_mut();
        match status.as_u16() {
            200..300 if is_stream => Self::of_stream(format, coding, reply).await,
            200..300 => Self::of_whole(format, coding, reply).await,
            status if Refusal::is_possible(status) => {
                hold(reply, HOLD_WHOLE, |_| false).await;
                Self::Error(Refusal::of(status, &decoded(coding, reply.ahead())))
            }
            _ => Self::Error(None),
        }
    }

    /// Errors are short, and a client can do nothing with the start of a reply that is no stream.
    async fn of_whole(format: Format, coding: Coding, reply: &mut Reply) -> Self {
        hold(reply, HOLD_WHOLE, |_| false).await;
        match reply
            .has_ended()
            .then(|| ReplyStart::of_reply(format, &decoded(coding, reply.ahead())))
        {
            Some(ReplyStart::Error(refusal)) => Self::Error(refusal),
            _ => Self::Whole,
        }
    }

    async fn of_stream(format: Format, coding: Coding, reply: &mut Reply) -> Self {
        let mut start = ReplyStart::Undecided;
        let is_decided = |bytes: &[u8]| {
            start = ReplyStart::of(format, &decoded(coding, bytes));
            coding == Coding::Unknown || !matches!(start, ReplyStart::Undecided)
        };
        hold(reply, HOLD_STREAM, is_decided).await;
        match start {
            ReplyStart::Error(refusal) => Self::Error(refusal),
            ReplyStart::Undecided if reply.failure().is_some() => Self::Error(None),
            _ => Self::Stream,
        }
    }
}

fn decoded(coding: Coding, bytes: &[u8]) -> Cow<'_, [u8]> {
    match coding {
        Coding::Identity => bytes.into(),
        _ => coding.decode(bytes, 2 * MAX_HELD).unwrap_or_default().into(),
    }
}

async fn hold(reply: &mut Reply, limit: Duration, mut is_enough: impl FnMut(&[u8]) -> bool) {
    // Looking again only after a quarter more has arrived keeps a trickle from costing its square.
    const ALWAYS_LOOK_BELOW: usize = 16 << 10;
    let mut looked_at = 0;
    let reading = reply.read_ahead(|bytes| {
        let looks = bytes.len() < ALWAYS_LOOK_BELOW || bytes.len() > looked_at + looked_at / 4;
        looked_at = if looks { bytes.len() } else { looked_at };
        looks && is_enough(bytes) || bytes.len() >= MAX_HELD
    });
    // On time or not, what has arrived is judged and then relayed.
    let _ = tokio::time::timeout(limit, reading).await;
}
