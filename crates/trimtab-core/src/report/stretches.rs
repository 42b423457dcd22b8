//! The messages that a plan cuts, as a few stretches, so that each cut of a conversation can be remembered.

use serde::Serialize;

use crate::types::plan::{Fate, MessageFate, Plan};
use crate::types::transcript::Transcript;

/// Of more, only the newest are told. The status page draws no more messages than this either.
const MAX_STRETCHES: usize = 4_096;

/// Neighbouring messages that share a fate, by their places in the request.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stretch {
    /// The index of the first message.
    pub first: u32,
    /// The index of the last.
    pub last: u32,
    /// What becomes of each.
    pub fate: MessageFate,
}

pub(crate) fn of(transcript: &Transcript, plan: &Plan) -> Vec<Stretch> {
    let lead = transcript.lead();
    // A message at either end of a run may have other items, with other fates.
    let single = |message: u32| {
        let items = &transcript.messages()[message as usize].items;
        let fates = Vec::from_iter(
            plan.fates(lead, items.start as usize..items.end as usize).map(|it| it.1),
        );
        Stretch { first: message, last: message, fate: MessageFate::of(fates.into_iter()) }
    };
    let mut all = Vec::<Stretch>::new();
    for (items, fate) in plan.stretches(lead, 0..transcript.len()).filter(|it| it.1 != Fate::Kept) {
        let (first, last) = (transcript[items.start].message, transcript[items.end - 1].message);
        let whole = transcript.messages_within(items);
        let (start, end) = (whole.start as u32, whole.end as u32);
        let is_new = all.last().is_none_or(|it| it.last < first);
        all.extend((is_new && (first < start || whole.is_empty())).then(|| single(first)));
        let fate = MessageFate::of([fate].into_iter());
        all.extend((start < end).then(|| Stretch { first: start, last: end - 1, fate }));
        all.extend((last > first && last >= end).then(|| single(last)));
    }
    let has_lost_media = |&at: &usize| {
        (lead..transcript.index(plan.media_from())).contains(&at)
            && plan.fate(lead, at) == Fate::Kept
    };
    let without_media =
        transcript.media().map(|it| it.0).filter(has_lost_media).map(|at| transcript[at].message);
    all.extend(without_media.map(|at| Stretch { first: at, last: at, fate: MessageFate::Clipped }));
    all.sort_by_key(|it| it.first);
    all.dedup_by(|next, joined| {
        let is_joined =
            next.first <= joined.last || next.first == joined.last + 1 && next.fate == joined.fate;
        joined.last = if is_joined { joined.last.max(next.last) } else { joined.last };
        is_joined
    });
    all.split_off(all.len().saturating_sub(MAX_STRETCHES))
}
