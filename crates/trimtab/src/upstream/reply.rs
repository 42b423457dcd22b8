//! The body of an upstream's response. Reading it drives its connection; dropping it cancels.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use hyper::HeaderMap;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, Sleep};

use super::pool::{Connection, Pool};
use crate::net::Failure;

/// Small pieces that have already arrived are joined, up to this size, to be written at once.
const MAX_BATCH: usize = 32 << 10;

pub(crate) struct Reply {
    body: Incoming,
    /// The connection, until the body ends.
    connection: Option<Connection>,
    /// Where the connection goes back to, if it may.
    pool: Option<Arc<Pool>>,
    /// What [`Self::read_ahead`] has read and nobody has taken yet.
    ahead: BytesMut,
    failure: Option<Failure>,
    trailers: Option<HeaderMap>,
    idle_limit: Duration,
    waiting_since: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Reply {
    pub(super) fn new(
        body: Incoming,
        connection: Connection,
        pool: Option<Arc<Pool>>,
        idle_limit: Duration,
    ) -> Self {
        Self {
            body,
            connection: Some(connection),
            pool,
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
        self.body.size_hint().exact()?;
        match self.poll_data(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(body) if self.is_finished() => return Some(body.unwrap_or_default()),
            Poll::Ready(Some(start)) => self.ahead = start.into(),
            _ => {}
        }
        None
    }

    /// Whether all of the body has been taken, and it ended properly.
    pub(crate) fn is_finished(&self) -> bool {
        self.connection.is_none() && self.ahead.is_empty() && self.failure.is_none()
    }

    /// Whether nothing more will arrive.
    pub(crate) fn has_ended(&self) -> bool {
        self.connection.is_none()
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    pub(crate) fn take_failure(&mut self) -> Option<Failure> {
        self.failure.take()
    }

    pub(crate) fn take_trailers(&mut self) -> Option<HeaderMap> {
        self.trailers.take()
    }

    /// Lets a connection that has switched protocols hand itself over.
    pub(crate) fn drive(&mut self, cx: &mut Context) {
        self.connection.iter_mut().for_each(|connection| connection.drive(cx));
    }

    /// Frees the connection if nothing is left to read.
    pub(crate) fn release_if_ended(&mut self) {
        if self.body.is_end_stream() {
            self.release();
        }
    }

    fn release(&mut self) {
        if let Some((connection, pool)) = self.connection.take().zip(self.pool.take()) {
            pool.give_back(connection);
        }
    }

    fn fail(&mut self, failure: Failure) {
        (self.connection, self.failure) = (None, Some(failure));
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
        while let Some(connection) = &mut self.connection {
            connection.drive(cx);
            match ready!(Pin::new(&mut self.body).poll_frame(cx))
                .map(|frame| frame.map(|it| it.into_data()))
            {
                Some(Ok(Ok(piece))) if piece.is_empty() => {}
                Some(Ok(Ok(piece))) => {
                    self.release_if_ended();
                    return Poll::Ready(Some(piece));
                }
                Some(Ok(Err(frame))) => self.trailers = frame.into_trailers().ok(),
                Some(Err(error)) => self.fail(Failure::Broken(error.into())),
                None => self.release(),
            }
        }
        Poll::Ready(None)
    }
}
