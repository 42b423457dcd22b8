//! The body of an upstream's response. Reading it drives its connection; dropping it cancels.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use hyper::HeaderMap;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, Sleep};

use super::pool::{Pool, Shared};
use super::{BoxError, Failure, Transport, http1};

/// Small pieces that have already arrived are joined, up to this size, to be written at once.
const MAX_BATCH: usize = 32 << 10;

pub(crate) struct Reply {
    /// Until the body ends.
    source: Option<Source>,
    /// What [`Self::read_ahead`] has read and nobody has taken yet.
    ahead: BytesMut,
    failure: Option<Failure>,
    trailers: Option<Box<HeaderMap>>,
    idle_limit: Duration,
    waiting_since: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

pub(super) enum Source {
    /// The connection, and the pool that it goes back to.
    Http1(Box<http1::Connection>, Arc<Pool>),
    Http2 {
        body: Incoming,
        _counted_on: Arc<Shared>,
    },
}

impl Reply {
    pub(super) fn new(source: Source, idle_limit: Duration) -> Self {
        Self {
            source: Some(source),
            ahead: BytesMut::new(),
            failure: None,
            trailers: None,
            idle_limit,
            waiting_since: None,
            timer: None,
        }
    }

    /// Reads until `is_enough` says so of all that has arrived, or the body ends or fails. Nothing
    /// is lost: the same bytes, and the same failure, are still there to be relayed.
    pub(crate) async fn read_ahead(&mut self, mut is_enough: impl FnMut(&[u8]) -> bool) {
        while !is_enough(&self.ahead)
            && let Some(piece) = poll_fn(|cx| self.poll_patiently(cx)).await
        {
            self.ahead.extend_from_slice(&piece);
        }
    }

    pub(crate) fn ahead(&self) -> &[u8] {
        &self.ahead
    }

    /// The next bytes. After the last, see [`Self::take_failure`].
    pub(crate) fn poll_data(&mut self, cx: &mut Context) -> Poll<Option<Bytes>> {
        if self.ahead.is_empty() {
            let Some(first) = ready!(self.poll_patiently(cx)) else { return Poll::Ready(None) };
            let second = if first.len() < MAX_BATCH { self.poll_piece(cx) } else { Poll::Pending };
            let Poll::Ready(Some(second)) = second else { return Poll::Ready(Some(first)) };
            self.ahead.extend_from_slice(&first);
            self.ahead.extend_from_slice(&second);
        }
        while self.ahead.len() < MAX_BATCH
            && let Poll::Ready(Some(piece)) = self.poll_piece(cx)
        {
            self.ahead.extend_from_slice(&piece);
        }
        Poll::Ready(Some(std::mem::take(&mut self.ahead).freeze()))
    }

    /// The body, if it has a length and all of it came with the head.
    pub(crate) fn take_whole(&mut self) -> Option<Bytes> {
        debug_assert!(self.ahead.is_empty());
        let Some(Source::Http1(connection, _)) = &mut self.source else { return None };
        let body = connection.take_whole()?;
        self.release();
        Some(body)
    }

    /// Whether all of the body has been taken, and it ended properly.
    pub(crate) fn is_finished(&self) -> bool {
        self.source.is_none() && self.ahead.is_empty() && self.failure.is_none()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(crate) fn take_failure(&mut self) -> Option<Failure> {
        self.failure.take()
    }

    pub(crate) fn take_trailers(&mut self) -> Option<HeaderMap> {
        self.trailers.take().map(|trailers| *trailers)
    }

    /// The socket of a response that switches protocols, and what had already been read from it.
    pub(crate) fn take_tunnel(&mut self) -> Option<(Transport, Bytes)> {
        let Source::Http1(connection, _) = self.source.take()? else { return None };
        Some(connection.into_tunnel())
    }

    /// Frees the connection if nothing is left to read.
    pub(crate) fn release_if_ended(&mut self) {
        let has_ended = match &self.source {
            Some(Source::Http1(connection, _)) => connection.has_ended(),
            Some(Source::Http2 { body, .. }) => body.is_end_stream(),
            None => false,
        };
        if has_ended {
            self.release();
        }
    }

    fn release(&mut self) {
        if let Some(Source::Http1(mut connection, pool)) = self.source.take() {
            self.trailers = connection.take_trailers();
            pool.give_back(connection);
        }
    }

    fn fail(&mut self, failure: Failure) {
        (self.source, self.failure) = (None, Some(failure));
    }

    fn poll_patiently(&mut self, cx: &mut Context) -> Poll<Option<Bytes>> {
        if let Poll::Ready(piece) = self.poll_piece(cx) {
            self.waiting_since = None;
            return Poll::Ready(piece);
        }
        // The timer is moved only when it fires early, not for every event.
        let deadline = *self.waiting_since.get_or_insert_with(Instant::now) + self.idle_limit;
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        while timer.as_mut().poll(cx).is_ready() {
            if timer.deadline() >= deadline {
                self.fail(Failure::Idle(self.idle_limit));
                return Poll::Ready(None);
            }
            timer.as_mut().reset(deadline);
        }
        Poll::Pending
    }

    fn poll_piece(&mut self, cx: &mut Context) -> Poll<Option<Bytes>> {
        let piece = match &mut self.source {
            Some(Source::Http1(connection, _)) => {
                ready!(connection.poll_data(cx)).map_err(BoxError::from)
            }
            Some(Source::Http2 { body, .. }) => ready!(poll_frames(body, &mut self.trailers, cx)),
            None => return Poll::Ready(None),
        };
        match piece {
            Ok(Some(piece)) => {
                self.release_if_ended();
                return Poll::Ready(Some(piece));
            }
            Ok(None) => self.release(),
            Err(error) => self.fail(Failure::Broken(error)),
        }
        Poll::Ready(None)
    }
}

/// The next data that is not empty.
fn poll_frames(
    body: &mut Incoming,
    trailers: &mut Option<Box<HeaderMap>>,
    cx: &mut Context,
) -> Poll<Result<Option<Bytes>, BoxError>> {
    while let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(cx)) {
        match frame?.into_data() {
            Ok(piece) if piece.is_empty() => {}
            Ok(piece) => return Poll::Ready(Ok(Some(piece))),
            Err(frame) => *trailers = frame.into_trailers().ok().map(Box::new),
        }
    }
    Poll::Ready(Ok(None))
}
