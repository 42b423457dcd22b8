//! Watches a successful response for its usage, and hands that on to be learned from.

use std::collections::VecDeque;

use bytes::Bytes;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap};
use trimtab_core::{Format, Opening, StreamReader, Usage};

use super::coding::{Coding, Decoder};
use super::intake::Reservation;
use super::learn::Learner;
use crate::net::Failure;
use crate::telemetry::Held;

/// A longer reply is relayed, but not read for its usage.
const MAX_REPLY: usize = 16 << 20;

pub(super) struct Tap {
    /// Until it has learned.
    learner: Option<Learner>,
    watch: Watch,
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
    pub(super) fn whole(
        learner: Learner,
        format: Format,
        headers: &HeaderMap,
        reservation: Reservation,
    ) -> Self {
        let coding = Coding::of(headers);
        let watch = Watch::Whole { format, coding, pieces: Vec::new(), size: 0, reservation };
        Self { learner: Some(learner), watch }
    }

    /// Hiding an event changes the stream's length and takes its compression off, so this amends
    /// the response's `headers`.
    pub(super) fn stream(
        learner: Learner,
        format: Format,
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
            reader: StreamReader::new(format, hides_usage),
            decoder: (coding != Coding::Identity).then(|| Decoder::new(coding)),
            relays_decoded: hides_usage,
            _open: open,
        };
        Self { learner: Some(learner), watch }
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
            self.learn(true);
        }
        Ok(())
    }

    pub(super) fn finish(mut self, is_whole: bool, relayed: &mut VecDeque<Bytes>) {
        if let Watch::Stream { reader, .. } = &mut self.watch {
            relayed.extend(Some(reader.finish()).filter(|held| !held.is_empty()));
        }
        self.learn(is_whole);
    }

    /// A response that was cut short says nothing by having no usage.
    fn learn(&mut self, is_whole: bool) {
        let Some(learner) = self.learner.take() else { return };
        let of_body =
            |format, body: &[u8]| (Opening::of_reply(format, body), Usage::of_reply(format, body));
        let (outcome, usage) = match &self.watch {
            Watch::Whole { format, coding: Coding::Identity, pieces, .. } => {
                of_body(*format, &pieces.concat())
            }
            Watch::Whole { format, coding, pieces, .. } => {
                of_body(*format, &coding.decode(&pieces.concat(), MAX_REPLY).unwrap_or_default())
            }
            Watch::Stream { reader, .. } => (reader.outcome(), reader.usage().cloned()),
            Watch::Nothing => (Opening::Reply, None),
        };
        match outcome {
            Opening::Error(refusal) => learner.learn_error(refusal.as_ref(), usage.as_ref()),
            _ if is_whole || usage.is_some() => learner.learn(usage.as_ref()),
            _ => {}
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.learn(false);
    }
}
