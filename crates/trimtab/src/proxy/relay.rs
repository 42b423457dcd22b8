//! The body of a response to a client.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::Sleep;

use super::tap::Tap;
use crate::net::Failure;
use crate::telemetry::Held;
use crate::upstream::Reply;

/// hyper drops what it has not written yet when a body fails, so the failure waits this long.
const FLUSH_BEFORE_FAILING: Duration = Duration::from_millis(50);

pub(crate) enum Relay {
    /// A body that is already complete.
    Whole(Option<Bytes>),
    Upstream(Box<Flow>),
}

pub(crate) struct Flow {
    reply: Reply,
    tap: Option<Tap>,
    ready: VecDeque<Bytes>,
    failing: Option<(Failure, Pin<Box<Sleep>>)>,
    _in_flight: Held,
}

impl Relay {
    pub(super) fn new(mut reply: Reply, tap: Option<Tap>, in_flight: Held) -> Self {
        reply.release_if_ended();
        Self::Upstream(Box::new(Flow {
            reply,
            tap,
            ready: VecDeque::new(),
            failing: None,
            _in_flight: in_flight,
        }))
    }
}

impl From<String> for Relay {
    fn from(text: String) -> Self {
        Self::Whole((!text.is_empty()).then(|| text.into()))
    }
}

impl Body for Relay {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
            Self::Upstream(flow) => flow.poll_frame(cx),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => {
                SizeHint::with_exact(bytes.as_ref().map_or(0, |it| it.len() as u64))
            }
            Self::Upstream(_) => SizeHint::default(),
        }
    }
}

impl Flow {
    fn poll_frame(&mut self, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        loop {
            if let Some(bytes) = self.ready.pop_front() {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
            if let Some((_, flush)) = &mut self.failing {
                ready!(flush.as_mut().poll(cx));
                return Poll::Ready(self.failing.take().map(|(failure, _)| Err(failure)));
            }
            if self.tap.is_none() && self.reply.is_finished() {
                return Poll::Ready(self.reply.take_trailers().map(|it| Ok(Frame::trailers(it))));
            }
            ready!(self.poll_advance(cx));
        }
    }

    /// Takes the next piece of the reply, or its end.
    fn poll_advance(&mut self, cx: &mut Context) -> Poll<()> {
        let piece = ready!(self.reply.poll_data(cx));
        let failure = match (piece, &mut self.tap) {
            (Some(piece), Some(tap)) => tap.push(piece, &mut self.ready).err(),
            (Some(piece), None) => {
                self.ready.push_back(piece);
                None
            }
            (None, _) => self.reply.take_failure(),
        };
        // Learning comes before the last bytes leave, so the client's next request finds it done.
        match (self.tap.take_if(|_| failure.is_some() || self.reply.is_finished()), &failure) {
            (Some(tap), _) => tap.finish(failure.as_ref(), &mut self.ready),
            (None, Some(failure)) => {
                tracing::warn!("a response was cut short by its upstream: {failure}")
            }
            (None, None) => {}
        }
        self.failing = failure.map(|it| (it, Box::pin(tokio::time::sleep(FLUSH_BEFORE_FAILING))));
        Poll::Ready(())
    }
}
