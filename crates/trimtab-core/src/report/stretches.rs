//! The messages that a plan cuts, as a few stretches, so that each cut of a conversation can be remembered.

use serde::Serialize;

use crate::types::plan::{Fate, MessageFate, Plan};
use crate::types::transcript::Transcript;

/// Of more, only the oldest are told.
const MAX_STRETCHES: usize = 64;

/// Neighbouring messages that share a fate, by their places in the request.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stretch {
    first: u32,
    last: u32,
    fate: MessageFate,
}

pub(crate) fn of(transcript: &Transcript, plan: &Plan) -> Vec<Stretch> {
    let cut = plan
        .stretches(transcript.lead(), 0..transcript.len())
        .filter(|(_, fate)| *fate != Fate::Kept);
    let stretch = |(items, fate): (std::ops::Range<usize>, Fate)| Stretch {
        first: transcript[items.start].message,
        last: transcript[items.end - 1].message,
        fate: MessageFate::of([fate].into_iter()),
    };
    cut.take(MAX_STRETCHES).map(stretch).collect()
}
