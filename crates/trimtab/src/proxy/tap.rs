//! Watches a successful response for its usage, and for how it ends.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap};
use trimtab_core::{Format, ReplyStart, StreamReader, Usage};

use super::coding::{Coding, Decoder};
use super::error;
use super::in_flight::InFlight;
use super::intake::Reservation;
use crate::app::App;
use crate::net::Failure;
use crate::telemetry::{Held, Tags};

/// A longer reply is relayed, but not read for its usage.
const MAX_REPLY: usize = 16 << 20;

pub(super) struct Tap {
    /// The request, until its reply has ended.
    owner: Option<Owner>,
    watch: Watch,
}

/// The request that a reply answers.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Owner {
    Fitted(InFlight),
    /// A request that was not fitted. Only its usage is counted, and a broken reply is listed.
    Passed {
        app: Arc<App>,
        format: Format,
        upstream: String,
        tags: Tags,
    },
}

impl Owner {
    fn format(&self) -> Format {
        match self {
            Self::Fitted(in_flight) => in_flight.exchange().request().format(),
            Self::Passed { format, .. } => *format,
        }
    }
}

/// Why no more of a reply will come.
#[derive(Clone, Copy)]
enum End<'a> {
    Complete,
    Broken(&'a Failure),
    ClientLeft,
}

enum Watch {
    Whole {
        format: Format,
        coding: Coding,
        pieces: Vec<Bytes>,
        size: usize,
        reservation: Reservation,
    },
    Stream {
        reader: StreamReader,
        decoder: Option<Decoder>,
        relays_decoded: bool,
        _open: Held,
    },
    Nothing,
}

impl Tap {
    pub(super) fn whole(owner: Owner, headers: &HeaderMap, reservation: Reservation) -> Self {
        let (format, coding) = (owner.format(), Coding::of(headers));
        let watch = Watch::Whole { format, coding, pieces: Vec::new(), size: 0, reservation };
        Self { owner: Some(owner), watch }
    }

    /// Hiding an event changes the stream's length and takes its compression off, so this amends
    /// the response's `headers`.
    pub(super) fn stream(
        owner: Owner,
        headers: &mut HeaderMap,
        hides_usage: bool,
        open: Held,
    ) -> Self {
        let coding = Coding::of(headers);
        let hides_usage = hides_usage && coding != Coding::Unknown;
        if hides_usage {
            headers.remove(CONTENT_LENGTH);
            headers.remove(CONTENT_ENCODING);
        }
        let watch = Watch::Stream {
            reader: StreamReader::new(owner.format(), hides_usage),
            decoder: (coding != Coding::Identity).then(|| Decoder::new(coding)),
            relays_decoded: hides_usage,
            _open: open,
        };
        Self { owner: Some(owner), watch }
    }

    pub(super) fn push(
        &mut self,
        piece: Bytes,
        relayed: &mut VecDeque<Bytes>,
    ) -> Result<(), Failure> {
        match &mut self.watch {
            Watch::Whole { pieces, size, reservation, .. } => {
                *size += piece.len();
                pieces.push(piece.clone());
                if *size > MAX_REPLY || reservation.grow(piece.len()).is_err() {
                    self.watch = Watch::Nothing;
                }
                relayed.push_back(piece);
            }
            Watch::Stream { reader, decoder: None, .. } => {
                reader.push(piece, |it| relayed.push_back(it))
            }
            Watch::Stream { reader, decoder: Some(decoder), relays_decoded: true, .. } => {
                let decoded =
                    decoder.push(&piece, MAX_REPLY).map_err(|it| Failure::Broken(it.into()))?;
                reader.push(decoded.into(), |it| relayed.push_back(it));
            }
            Watch::Stream { reader, decoder: Some(decoder), .. } => {
                match decoder.push(&piece, MAX_REPLY) {
                    Ok(decoded) => reader.push(decoded.into(), drop),
                    Err(_) => self.watch = Watch::Nothing,
                }
                relayed.push_back(piece);
            }
            Watch::Nothing => relayed.push_back(piece),
        }
        if matches!(&self.watch, Watch::Stream { reader, .. } if reader.is_complete()) {
            self.end(End::Complete);
        }
        Ok(())
    }

    /// For a reply that is no stream and has arrived in one piece.
    pub(super) fn take_whole(mut self, body: Bytes) {
        if let Watch::Whole { pieces, .. } = &mut self.watch {
            pieces.push(body);
        }
        self.end(End::Complete);
    }

    pub(super) fn finish(mut self, failure: Option<&Failure>, relayed: &mut VecDeque<Bytes>) {
        if let Watch::Stream { reader, .. } = &mut self.watch {
            relayed.extend(Some(reader.finish()).filter(|held| !held.is_empty()));
        }
        self.end(failure.map_or(End::Complete, End::Broken));
    }

    fn end(&mut self, end: End) {
        let Some(owner) = self.owner.take() else { return };
        let of_body = |format, body: &[u8]| {
            (ReplyStart::of_reply(format, body), Usage::of_reply(format, body))
        };
        let (outcome, usage) = match &self.watch {
            Watch::Whole { format, coding: Coding::Identity, pieces, .. } => {
                of_body(*format, &pieces.concat())
            }
            Watch::Whole { format, coding, pieces, .. } => {
                of_body(*format, &coding.decode(&pieces.concat(), MAX_REPLY).unwrap_or_default())
            }
            Watch::Stream { reader, .. } => (reader.outcome(), reader.usage().cloned()),
            Watch::Nothing => (ReplyStart::Reply, None),
        };
        let mut in_flight = match owner {
            Owner::Fitted(in_flight) => in_flight,
            Owner::Passed { app, upstream, tags, .. } => {
                if let End::Broken(failure) = end {
                    app.journal.failed_unfitted(&tags, error::unfinished(&upstream, failure));
                }
                return usage.iter().for_each(|it| {
                    app.metrics.unfitted_usage(&upstream, tags.client.as_deref(), it)
                });
            }
        };
        if let ReplyStart::Error(refusal) = outcome
            && !refusal.as_ref().is_some_and(|it| in_flight.exchange().is_reply(it))
        {
            return in_flight.interrupted(refusal.as_ref(), usage);
        }
        let is_cut_short =
            matches!(&self.watch, Watch::Stream { reader, .. } if !reader.has_ended());
        // A reply that was cut short says nothing by having no usage.
        if matches!(end, End::Complete) && !is_cut_short || usage.is_some() {
            in_flight.learn(usage);
        }
        match end {
            End::Complete if is_cut_short => in_flight.broke(&Failure::Unfinished),
            End::Complete => in_flight.served(),
            End::Broken(failure) => in_flight.broke(failure),
            End::ClientLeft => {}
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.end(End::ClientLeft);
    }
}
