//! The body of a request to an upstream.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) enum Payload {
    /// Held in memory, so it can be sent again.
    Pieces(VecDeque<Bytes>),
    /// Relayed as it arrives.
    Stream(Incoming, Arc<Mutex<Upload>>),
}

/// Whose turn it is in an upload, and when its last piece arrived.
#[derive(Clone, Copy)]
pub(crate) enum Upload {
    Sent(Instant),
    Awaited(Instant),
    Broken,
}

impl Payload {
    pub(crate) fn stream(body: Incoming) -> Self {
        Self::Stream(body, Arc::new(Mutex::new(Upload::Sent(Instant::now()))))
    }

    pub(super) fn try_clone(&self) -> Option<Self> {
        match self {
            Self::Pieces(pieces) => Some(Self::Pieces(pieces.clone())),
            Self::Stream(..) => None,
        }
    }

    pub(super) fn upload(&self) -> Option<Arc<Mutex<Upload>>> {
        match self {
            Self::Pieces(_) => None,
            Self::Stream(_, progress) => Some(Arc::clone(progress)),
        }
    }
}

impl From<Vec<Bytes>> for Payload {
    fn from(mut pieces: Vec<Bytes>) -> Self {
        pieces.retain(|piece| !piece.is_empty());
        Self::Pieces(pieces.into())
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Pieces(pieces) => {
                Poll::Ready(pieces.pop_front().map(|piece| Ok(Frame::data(piece))))
            }
            Self::Stream(body, progress) => {
                let (frame, mut upload) = (Pin::new(body).poll_frame(cx), progress.lock());
                *upload = match (&frame, *upload) {
                    (Poll::Pending, Upload::Sent(at)) => Upload::Awaited(at),
                    (Poll::Pending, upload) => upload,
                    (Poll::Ready(Some(Err(_))), _) => Upload::Broken,
                    _ => Upload::Sent(Instant::now()),
                };
                let frame = ready!(frame);
                // Trailers have passed none of the checks that headers do.
                Poll::Ready(frame.filter(|frame| !frame.as_ref().is_ok_and(Frame::is_trailers)))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Pieces(pieces) => pieces.is_empty(),
            Self::Stream(body, _) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Pieces(pieces) => {
                SizeHint::with_exact(pieces.iter().map(|it| it.len() as u64).sum())
            }
            Self::Stream(body, _) => body.size_hint(),
        }
    }
}
