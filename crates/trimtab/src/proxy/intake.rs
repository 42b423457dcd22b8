//! Brings a request body into memory, within the limits on one body and on all together.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{EXPECT, HeaderMap};
use prometheus::IntGauge;
use tokio::time::timeout;

use super::coding::Coding;
use super::error::Error;
use crate::app::App;
use crate::settings::Limits;

/// A client that is cut off while it sends sees a reset and not the error, so a refused body is
/// read and thrown away for this long.
const LINGER: Duration = Duration::from_secs(10);

/// Other requests get a turn after this many bytes of one body.
const BYTES_PER_TURN: usize = 256 << 10;

/// Room for a body is at most this many times what has arrived of it, once past the first size.
const MAX_AHEAD: usize = 4;
const FIRST_ROOM: usize = 128 << 10;

/// A share of the bytes that may be buffered across all requests. The gauge holds the total.
pub(crate) struct Reservation {
    total: IntGauge,
    limit: usize,
    size: usize,
}

impl Reservation {
    pub(crate) fn new(total: &IntGauge, limits: &Limits) -> Self {
        Self { total: total.clone(), limit: limits.buffered_size, size: 0 }
    }

    pub(super) fn grow(&mut self, bytes: usize) -> Result<(), Error> {
        self.total.add(bytes as i64);
        self.size += bytes;
        if self.total.get() as usize > self.limit {
            Err(Error::Overloaded("max_buffered_size"))
        } else {
            Ok(())
        }
    }

    /// Reserves what a body costs beyond its own size. That never fails on an idle proxy.
    pub(super) fn grow_unless_alone(&mut self, bytes: usize) -> Result<(), Error> {
        self.grow(bytes.min(self.limit.saturating_sub(self.size)))
    }

    /// Whether all requests together hold more than this share of the limit.
    pub(super) fn is_total_above(&self, share: f64) -> bool {
        self.total.get() as f64 > share * self.limit as f64
    }

    pub(super) fn release(&mut self) {
        self.shrink(self.size);
    }

    fn shrink(&mut self, bytes: usize) {
        self.total.sub(bytes as i64);
        self.size -= bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}

pub(crate) async fn collect(
    headers: &HeaderMap,
    mut body: Incoming,
    limits: &Limits,
    reservation: &mut Reservation,
) -> Result<Bytes, Error> {
    let limit = limits.body_size.min(limits.buffered_size);
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > limit {
        discard(headers, body);
        return Err(Error::TooLarge(limit));
    }
    let (mut collected, mut since_turn) = (Vec::new(), 0);
    while let Some(frame) = next_frame(&mut body, limits.idle).await? {
        let Ok(piece) = frame.map_err(|_| Error::Incomplete)?.into_data() else { continue };
        let fits = if collected.len() + piece.len() > limit {
            Err(Error::TooLarge(limit))
        } else {
            Ok(())
        };
        if let Err(error) = fits.and_then(|()| reservation.grow(piece.len())) {
            discard(&HeaderMap::new(), body);
            return Err(error);
        }
        if collected.is_empty() && body.is_end_stream() {
            return Ok(piece);
        }
        let length = collected.len() + piece.len();
        if length > collected.capacity() && length <= declared {
            // A declared length is only a claim, so room is made as the bytes arrive.
            let room = declared.min((MAX_AHEAD * length).max(FIRST_ROOM));
            collected.reserve_exact(room - collected.len());
        }
        collected.extend_from_slice(&piece);
        since_turn += piece.len();
        // With the piece gone, hyper can read into the same buffer again.
        drop(piece);
        if since_turn >= BYTES_PER_TURN {
            since_turn = 0;
            tokio::task::yield_now().await;
        }
    }
    Ok(collected.into())
}

async fn next_frame(
    body: &mut Incoming,
    limit: Duration,
) -> Result<Option<hyper::Result<Frame<Bytes>>>, Error> {
    // Most bodies come with their head, and need no timer.
    match body.frame().now_or_never() {
        Some(frame) => Ok(frame),
        None => timeout(limit, body.frame()).await.map_err(|_| Error::Stalled),
    }
}

/// The body as JSON text, or `None` if it cannot be decoded.
pub(super) async fn decode(
    app: &App,
    coding: Coding,
    body: &Bytes,
    limits: &Limits,
    reservation: &mut Reservation,
) -> Result<Option<Bytes>, Error> {
    /// JSON rarely compresses better than this, so most bodies need just one attempt.
    const GROWTH: usize = 16;
    if coding == Coding::Identity {
        return Ok(Some(body.clone()));
    }
    let limit = limits.body_size.min(limits.buffered_size.saturating_sub(body.len()));
    let mut room = body.len().max(1);
    loop {
        room = room.saturating_mul(GROWTH).min(limit);
        reservation.grow(room)?;
        let body = body.clone();
        let with_room = reservation.size;
        // A decoder's window is a second copy of its latest output.
        reservation.grow_unless_alone(room.min(coding.max_window()))?;
        let decoded = app.offload.run(move || coding.decode(&body, room)).await;
        let decoded = decoded.unwrap_or(Err(io::ErrorKind::InvalidData.into()));
        reservation
            .shrink(reservation.size - with_room + room - decoded.as_ref().map_or(0, Vec::len));
        match decoded {
            Err(error) if error.kind() != io::ErrorKind::FileTooLarge => return Ok(None),
            Err(_) if room == limit => return Err(Error::TooLarge(limit)),
            Err(_) => {}
            Ok(decoded) => return Ok(Some(decoded.into())),
        }
    }
}

/// Lets go of the body of a request that is being refused.
pub(crate) fn discard(headers: &HeaderMap, mut body: Incoming) {
    // A client that waits for permission to send would take a read for that permission.
    if !headers.contains_key(EXPECT) && !body.is_end_stream() {
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}
