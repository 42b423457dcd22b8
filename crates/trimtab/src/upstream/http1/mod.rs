//! The client's side of HTTP/1.1.
//!
//! hyper's client hands each request and each piece of a body through a channel, which makes
//! a small request about a tenth dearer. Here the request that holds a connection reads and
//! writes it directly, so events that arrive together leave together, and dropping the request
//! closes the connection. httparse does the parsing, as it does for hyper.

mod framing;
mod head;
mod upload;

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Response, Uri};
use tokio::io::AsyncReadExt;

use self::framing::Framing;
use self::upload::Upload;
use super::{Payload, Transport};

/// Reads start small, since most streams trickle, and double while they come back full.
const MIN_READ: usize = 4 << 10;
/// Also bounds a response's head and its trailers.
const MAX_READ: usize = 128 << 10;
const MAX_HEADERS: usize = 100;

pub(super) struct Connection {
    transport: Transport,
    upload: Upload,
    /// Received, and not yet decoded.
    inbox: BytesMut,
    read_size: usize,
    expects_body: bool,
    has_received: bool,
    framing: Framing,
    keeps_alive: bool,
}

impl Connection {
    pub(super) fn new(transport: Transport) -> Self {
        Self {
            transport,
            upload: Upload::default(),
            inbox: BytesMut::new(),
            read_size: MIN_READ,
            expects_body: false,
            has_received: false,
            framing: Framing::Ended(None),
            keeps_alive: false,
        }
    }

    /// Queues a request. Polling for its response sends it.
    pub(super) fn begin<'a>(
        &mut self,
        method: &Method,
        target: &Uri,
        headers: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
        payload: Payload,
    ) {
        self.upload.begin(method, target, headers, payload);
        self.expects_body = method != Method::HEAD;
        (self.has_received, self.keeps_alive) = (false, false);
    }

    pub(super) fn poll_head(&mut self, cx: &mut Context) -> Poll<io::Result<Response<()>>> {
        self.upload.advance(&mut self.transport, cx)?;
        loop {
            if let Some(head) = head::take(&mut self.inbox, self.expects_body)? {
                (self.framing, self.keeps_alive) = (head.framing, head.keeps_alive);
                return Poll::Ready(Ok(head.response));
            }
            if ready!(self.poll_fill(cx))? == 0 {
                return Poll::Ready(Err(closed("before it had answered")));
            }
        }
    }

    /// All of the body that has arrived. A server may answer before it has the whole request, so
    /// that goes on being sent meanwhile.
    pub(super) fn poll_data(&mut self, cx: &mut Context) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            let data = self.framing.decode(&mut self.inbox)?;
            if !data.is_empty() || self.has_ended() {
                return Poll::Ready(Ok(Some(data).filter(|data| !data.is_empty())));
            }
            self.upload.advance(&mut self.transport, cx)?;
            if ready!(self.poll_fill(cx))? == 0 {
                self.framing.close()?;
            }
        }
    }

    /// The rest of the body, if it has a length and has all arrived.
    pub(super) fn take_whole(&mut self) -> Option<Bytes> {
        let has_arrived =
            matches!(self.framing, Framing::Length(left) if left <= self.inbox.len() as u64);
        has_arrived.then(|| self.framing.decode(&mut self.inbox).ok())?
    }

    /// Whether any byte has come back for the current request.
    pub(super) fn has_received(&self) -> bool {
        self.has_received
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.framing, Framing::Ended(_))
    }

    pub(super) fn take_trailers(&mut self) -> Option<Box<HeaderMap>> {
        self.framing.take_trailers()
    }

    /// Readies the connection for another request, and says whether it can take one.
    pub(super) fn rest(&mut self) -> bool {
        let is_done = self.has_ended() && self.upload.is_complete() && self.inbox.is_empty();
        if std::mem::replace(&mut self.read_size, MIN_READ) > MIN_READ {
            self.inbox = BytesMut::new();
        }
        is_done && self.keeps_alive
    }

    /// Whether the server has neither closed the connection nor spoken unasked.
    pub(super) fn is_quiet(&mut self) -> bool {
        self.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// The socket after a switch of protocols, and what had already been read from it.
    pub(super) fn into_tunnel(self) -> (Transport, Bytes) {
        (self.transport, self.inbox.freeze())
    }

    /// Returns how much was read; 0 once the server has closed.
    fn poll_fill(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        if self.inbox.len() >= MAX_READ {
            return Poll::Ready(Err(malformed("its headers are longer than 128 KiB")));
        }
        // While pieces of a buffer are still in use, the rest of it is filled before another is made.
        let room = |inbox: &BytesMut| inbox.capacity() - inbox.len();
        if !self.inbox.try_reclaim(self.read_size) && room(&self.inbox) < self.read_size / 4 {
            self.inbox.reserve(self.read_size);
        }
        let read = ready!(pin!(self.transport.read_buf(&mut self.inbox)).poll(cx))?;
        self.has_received |= read > 0;
        if read >= self.read_size {
            self.read_size = (2 * self.read_size).min(MAX_READ);
        }
        Poll::Ready(Ok(read))
    }
}

fn malformed(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the response is not valid HTTP: {cause}"))
}

fn closed(when: &str) -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, format!("the server closed it {when}"))
}
