//! Knows a conversation by its newest messages, where the hash of all of them finds nothing.
//!
//! That happens when a client sends only the end of its history, and when a user edits an old message.

use super::{Conversation, Memory};
use crate::base::hash::join;
use crate::types::plan::{Fate, Plan};
use crate::types::transcript::Transcript;

/// Requests whose histories end in this many equal items are taken to be of one conversation.
const TAIL: usize = 8;

/// What one request has left behind.
#[derive(Clone, Copy)]
pub(crate) struct Trail {
    conversation_id: u64,
    /// Where it filed its conversation.
    key: u64,
    /// It continued an earlier request. A first one may be a template that many conversations share.
    has_grown: bool,
    /// The number of items in its settled history, and the identity of the first.
    length: usize,
    first: u64,
    /// How many of those lie from the first that was sent to the end, and their identity.
    sent: (usize, u64),
}

/// How a request stands to the conversation that it belongs to.
pub(crate) enum Relation {
    /// It parts from that conversation somewhere before the end.
    Branch { conversation_id: u64 },
    /// It continues the one under `key`, without its first `by` items.
    Slid { key: u64, conversation: Conversation, by: usize, has_all_that_was_sent: bool },
}

impl Memory {
    pub(crate) fn leave_trail(
        &self,
        scope: u64,
        transcript: &Transcript,
        (key, conversation): (u64, &Conversation),
        has_grown: bool,
    ) {
        let (lead, end) = (transcript.lead(), transcript.settled());
        let Some(tail) = tail_key(scope, transcript, end) else { return };
        let dropped_first =
            |plan: &Plan| plan.stretches(lead, lead..end).next().filter(|it| it.1 == Fate::Dropped);
        // Only a plan that drops the first items can outlive them.
        let start = conversation.plan.as_deref().and_then(dropped_first).map_or(end, |it| it.0.end);
        let trail = Trail {
            conversation_id: conversation.id,
            key,
            has_grown,
            length: end - lead,
            first: transcript.identity(lead + 1),
            sent: (end - start, transcript.identity_of(start..end)),
        };
        self.trails.insert(tail, trail);
    }

    pub(crate) fn follow_trail(&self, scope: u64, transcript: &Transcript) -> Option<Relation> {
        let lead = transcript.lead();
        transcript.earlier_settled_ends().find_map(|end| {
            let trail = self.trails.get(&tail_key(scope, transcript, end)?)?;
            let has_slid =
                trail.length > end - lead && trail.first != transcript.identity(lead + 1);
            match self.conversations.get(trail.key).filter(|_| has_slid) {
                Some(conversation) => Some(Relation::Slid {
                    key: trail.key,
                    conversation,
                    by: trail.length - (end - lead),
                    has_all_that_was_sent: (1..=end - lead).contains(&trail.sent.0)
                        && transcript.identity_of(end - trail.sent.0..end) == trail.sent.1,
                }),
                None => trail
                    .has_grown
                    .then_some(Relation::Branch { conversation_id: trail.conversation_id }),
            }
        })
    }
}

fn tail_key(scope: u64, transcript: &Transcript, end: usize) -> Option<u64> {
    let start = end.checked_sub(TAIL).filter(|&start| start >= transcript.lead())?;
    Some(join(scope, transcript.identity_of(start..end)))
}
