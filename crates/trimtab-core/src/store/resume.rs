//! What is kept of one conversation, so that it goes on under the same cut after a restart.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Conversation, Footprint, Memory};
use crate::base::hash::join;
use crate::estimate::Anchor;

/// A conversation's cut and its latest reported size, ready to be serialised. It means something
/// only to a fitter with the same key.
#[derive(Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    scope: u64,
    key: u64,
    conversation: Conversation,
    anchors: Vec<(u64, Anchor)>,
}

impl Footprint {
    /// The id of the request's conversation, unless that has neither grown nor been cut. Most such
    /// requests are never continued.
    pub fn resumable(&self) -> Option<u64> {
        self.resumable
    }
}

impl Memory {
    /// `None` if the conversation has moved on since that request, or has been forgotten.
    pub(crate) fn checkpoint(&self, footprint: &Footprint) -> Option<Checkpoint> {
        Some(Checkpoint {
            scope: footprint.scope,
            key: footprint.conversation,
            conversation: self.conversations.get(footprint.conversation)?,
            anchors: self.anchors_of(footprint),
        })
    }

    pub(crate) fn resume(&self, Checkpoint { scope, key, conversation, anchors }: Checkpoint) {
        // The last request may have been an aside that the session does not continue. The next one
        // then finds the plan by the history that it cuts.
        if let Some(plan) = &conversation.plan {
            self.plans.insert(join(scope, plan.identity()), Arc::clone(plan));
        }
        self.conversations.insert(key, conversation, true);
        anchors.into_iter().for_each(|(key, anchor)| self.anchors.insert(key, anchor, true));
    }
}
