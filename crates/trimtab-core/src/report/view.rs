//! What the status page shows of a conversation: each message's size and fate, and none of its text.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;

use super::fitted::Fitted;
use crate::base::hash::join;
use crate::edit::fold;
use crate::types::plan::{Fate, MessageFate, Plan};
use crate::types::policy::Mode;
use crate::types::transcript::Role;

/// Of a longer conversation, only the newest are shown.
const MAX_ITEMS: usize = 4_096;

/// A conversation's newest request. Keeping it up to date costs only what is new in each.
#[derive(Clone, Debug, Default)]
pub struct ConversationView {
    items: VecDeque<ItemView>,
    /// The number of items, shown or not, and how many of them lead the history.
    length: usize,
    lead: usize,
    plan: Arc<Plan>,
    /// Identifies the tools and the system prompt.
    fixed: u64,
    tokens_per_byte: f64,
    estimate: u32,
}

#[derive(Clone, Copy, Debug)]
struct ItemView {
    role: Role,
    message: u32,
    bytes: u32,
    /// Of the conversation up to here.
    identity: u32,
}

/// One message of a [`ConversationView`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MessageView {
    /// Its place in the request.
    pub index: u32,
    /// Who wrote it.
    pub role: Role,
    /// Roughly, by its share of the request's bytes.
    pub tokens: u32,
    /// What becomes of it.
    pub fate: MessageFate,
    /// Whether the notes quote it.
    pub noted: bool,
    /// Whether something of it is recalled.
    pub recalled: bool,
}

impl ConversationView {
    /// Moves on to the next request. Returns about how many of its tokens repeat the start of the
    /// last one, and so can come from a prompt cache.
    pub(crate) fn update(&mut self, fitted: &Fitted) -> u32 {
        let (request, plan) = (fitted.estimator.request, &fitted.chosen.plan);
        let transcript = &request.transcript;
        let first = self.length - self.items.len();
        let is_same = |(at, stroke): (usize, &ItemView)| {
            first + at < transcript.len()
                && transcript.identity(first + at + 1) as u32 == stroke.identity
        };
        let same = self
            .items
            .iter()
            .enumerate()
            .rposition(is_same)
            .filter(|_| transcript.lead() == self.lead);
        // Some clients rewrite the end of their last request.
        let rewritten: u32 =
            self.items.drain(same.map_or(0, |at| at + 1)..).map(|it| it.bytes).sum();
        let folds = fitted.sent_plan.folding().map_or(0, fold::digest);
        let fixed = join(join(request.frame.hash, folds), request.system_hash());
        let has_same_cut = plan.digest == self.plan.digest || fitted.policy.mode != Mode::Trim;
        let reused = match (fixed == self.fixed, same.is_some() && has_same_cut) {
            (false, _) => 0,
            (true, true) => {
                self.estimate.saturating_sub((f64::from(rewritten) * self.tokens_per_byte) as u32)
            }
            (true, false) => fitted.estimator.fixed_cost(fitted.sent_plan.folding()) as u32,
        };
        let oldest = transcript.len().saturating_sub(MAX_ITEMS);
        let known = same.map_or(0, |at| first + at + 1).max(oldest);
        self.items.drain(..self.items.len().saturating_sub(known - oldest));
        self.items.extend((known..transcript.len()).map(|at| {
            let (item, identity) = (&transcript[at], transcript.identity(at + 1) as u32);
            let place = if item.blocks.is_empty() {
                &transcript.message_of(item).place
            } else {
                &item.blocks
            };
            ItemView { role: item.role, message: item.message, bytes: place.len() as u32, identity }
        }));
        (self.length, self.lead) = (transcript.len(), transcript.lead());
        (self.plan, self.fixed, self.estimate) = (Arc::clone(plan), fixed, fitted.sent.tokens());
        self.tokens_per_byte = f64::from(fitted.chosen.original.tokens()) / fitted.body_size as f64;
        reused.min(self.estimate)
    }

    /// In order.
    pub fn messages(&self) -> Vec<MessageView> {
        let first = self.length - self.items.len();
        let mut quoted = vec![[false; 2]; self.items.len()];
        for addition in self.plan.additions() {
            for at in addition
                .pieces
                .iter()
                .filter_map(|it| it.quote.item.index(self.lead).checked_sub(first))
            {
                quoted
                    .get_mut(at)
                    .into_iter()
                    .for_each(|it| it[usize::from(addition.purpose.is_recall())] = true);
            }
        }
        let fates = self.plan.fates(self.lead, first..self.length).map(|(_, fate)| fate);
        let items: Vec<_> = self
            .items
            .iter()
            .zip(fates)
            .zip(quoted)
            .map(|((&item, fate), quoted)| (item, fate, quoted))
            .collect();
        let message = |items: &[(ItemView, Fate, [bool; 2])]| MessageView {
            index: items[0].0.message,
            role: items[0].0.role,
            tokens: (items.iter().map(|(it, ..)| f64::from(it.bytes)).sum::<f64>()
                * self.tokens_per_byte)
                .ceil() as u32,
            fate: MessageFate::of(items.iter().map(|it| it.1)),
            noted: items.iter().any(|it| it.2[0]),
            recalled: items.iter().any(|it| it.2[1]),
        };
        items.chunk_by(|a, b| a.0.message == b.0.message).map(message).collect()
    }
}
