//! The messages that a plan cuts, as a few stretches, so that each cut of a conversation can be remembered.

use serde::Serialize;

use crate::types::plan::{Fate, MessageFate, Plan};
use crate::types::transcript::Transcript;

/// Of more, only the newest are told. The status page draws no more messages than this either.
const MAX_STRETCHES: usize = 4_096;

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
    let all = Vec::from_iter(cut.map(stretch));
    all[all.len().saturating_sub(MAX_STRETCHES)..].to_vec()
}
