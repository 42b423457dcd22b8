//! Writes a request.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use hyper::body::Body;
use hyper::header::{CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING};
use hyper::{Method, Uri};
use tokio::io::AsyncWrite;

use crate::upstream::{Payload, Transport};

const USUAL_HEAD: usize = 1 << 10;
/// Copying a body this small behind its head is cheaper than a vectored write.
const MAX_COPIED: u64 = 8 << 10;
const MAX_SLICES: usize = 16;

#[derive(Default)]
pub(super) struct Upload {
    /// Where heads are put together. Its memory is used again for each.
    scratch: BytesMut,
    /// To be written, in order.
    queue: VecDeque<Bytes>,
    /// A body that is still arriving. It is read only as fast as it can be written.
    source: Option<Payload>,
    is_chunked: bool,
    is_sending: bool,
}

impl Upload {
    /// The body's framing comes from the payload, whatever `headers` say.
    pub(super) fn begin<'a>(
        &mut self,
        method: &Method,
        target: &Uri,
        headers: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
        payload: Payload,
    ) {
        // A server that expects no body would take the chunks of one for the next request.
        let is_bodiless =
            matches!(*method, Method::GET | Method::HEAD) && payload.size_hint().exact().is_none();
        let payload = if is_bodiless { Vec::new().into() } else { payload };
        let length = payload.size_hint().exact();
        let head = &mut self.scratch;
        let copied = length.filter(|&length| length <= MAX_COPIED);
        head.reserve(USUAL_HEAD + copied.unwrap_or(0) as usize);
        head.extend_from_slice(method.as_str().as_bytes());
        head.put_u8(b' ');
        if let Some((scheme, authority)) = target.scheme().zip(target.authority()) {
            head.extend_from_slice(format!("{scheme}://{authority}").as_bytes());
        }
        head.extend_from_slice(target.path_and_query().map_or("/", |it| it.as_str()).as_bytes());
        head.extend_from_slice(b" HTTP/1.1\r\n");
        let mut states_length = false;
        headers.for_each(|(name, value)| {
            if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
                states_length = true;
            } else {
                field(head, name, value.as_bytes());
            }
        });
        match length {
            Some(0) if !states_length => {}
            Some(length) => {
                field(head, &CONTENT_LENGTH, itoa::Buffer::new().format(length).as_bytes())
            }
            None => field(head, &TRANSFER_ENCODING, b"chunked"),
        }
        head.extend_from_slice(b"\r\n");

        (self.is_chunked, self.is_sending) = (length.is_none(), true);
        match payload {
            Payload::Pieces(pieces) if copied.is_some() => {
                pieces.iter().for_each(|piece| head.extend_from_slice(piece))
            }
            Payload::Pieces(pieces) => self.queue.extend(pieces),
            stream => self.source = Some(stream),
        }
        self.queue.push_front(head.split().freeze());
    }

    /// Writes as much as can be written without waiting.
    pub(super) fn advance(
        &mut self,
        transport: &mut Transport,
        cx: &mut Context,
    ) -> io::Result<()> {
        if self.is_sending {
            self.is_sending = self.poll_send(Pin::new(transport), cx)?.is_pending();
        }
        Ok(())
    }

    pub(super) fn is_complete(&self) -> bool {
        !self.is_sending
    }

    fn poll_send(
        &mut self,
        mut transport: Pin<&mut Transport>,
        cx: &mut Context,
    ) -> Poll<io::Result<()>> {
        loop {
            while !self.queue.is_empty() {
                let mut slices = [IoSlice::new(&[]); MAX_SLICES];
                let filled = slices
                    .iter_mut()
                    .zip(&self.queue)
                    .map(|(slice, it)| *slice = IoSlice::new(it))
                    .count();
                let written = match &slices[..filled] {
                    [only] => transport.as_mut().poll_write(cx, only),
                    several => transport.as_mut().poll_write_vectored(cx, several),
                };
                match ready!(written)? {
                    0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                    written => self.consume(written),
                }
            }
            ready!(transport.as_mut().poll_flush(cx))?;
            if self.source.is_none() {
                return Poll::Ready(Ok(()));
            }
            ready!(self.poll_refill(cx))?;
        }
    }

    fn consume(&mut self, mut written: usize) {
        while let Some(piece) = self.queue.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        self.queue.front_mut().into_iter().for_each(|piece| piece.advance(written));
    }

    /// Trailers are left out: they have not been through the checks that headers have.
    fn poll_refill(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let Some(source) = &mut self.source else { return Poll::Ready(Ok(())) };
        let frame = ready!(Pin::new(&mut *source).poll_frame(cx)).transpose();
        match frame.map_err(io::Error::other)?.and_then(|frame| frame.into_data().ok()) {
            Some(data) if data.is_empty() => {}
            Some(data) if self.is_chunked => {
                self.queue.extend([format!("{:x}\r\n", data.len()).into(), data, "\r\n".into()])
            }
            Some(data) => {
                self.queue.push_back(data);
                self.source.take_if(|source| source.is_end_stream());
            }
            None => {
                self.queue.extend(self.is_chunked.then(|| "0\r\n\r\n".into()));
                self.source = None;
            }
        }
        Poll::Ready(Ok(()))
    }
}

fn field(text: &mut BytesMut, name: &HeaderName, value: &[u8]) {
    for part in [name.as_str().as_bytes(), b": ", value, b"\r\n"] {
        text.extend_from_slice(part);
    }
}
