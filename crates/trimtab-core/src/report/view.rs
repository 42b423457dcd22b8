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
    /// Identifies the folding of tools.
    folds: u64,
    tokens_per_byte: f64,
    /// The request's size as it came, and as it was sent.
    estimates: [u32; 2],
}

/// How a request repeats the start of its conversation's last, in estimated tokens.
#[derive(Clone, Copy, Debug)]
pub struct Overlap {
    /// What its messages share with that one's as both came; `None` if they extend them.
    pub original: Option<u32>,
    /// The same, as both were sent.
    pub sent: Option<u32>,
    /// Whether its tools or its system prompt have changed.
    pub has_new_start: bool,
    /// Whether it is cut or folded otherwise than that one, or has lost what that one recalled.
    pub has_new_cut: bool,
    /// What it adds to the messages that it shares with that one, before any cut.
    pub added: u32,
    /// What is recalled for it, beyond what that one had.
    pub recalled: u32,
    /// Its tools and system prompt.
    pub fixed_tokens: u32,
}

impl Overlap {
    /// What is still shared after the `next` request too.
    pub fn then(self, next: Self) -> Self {
        let least = |a: Option<u32>, b| a.into_iter().chain(b).min();
        Self {
            original: least(self.original, next.original),
            sent: least(self.sent, next.sent),
            has_new_start: self.has_new_start || next.has_new_start,
            recalled: self.recalled.saturating_add(next.recalled),
            has_new_cut: self.has_new_cut || next.has_new_cut,
            added: self.added.saturating_add(next.added),
            ..next
        }
    }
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
    /// Moves on to the next request.
    pub(crate) fn update(&mut self, fitted: &Fitted) -> Overlap {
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
        let fixed = join(request.frame.hash, request.system_hash());
        let fixed_tokens = fitted.estimator.fixed_cost(fitted.sent_plan.folding()) as u32;
        let recalled = plan.recalled_tokens().checked_sub(self.plan.recalled_tokens());
        let is_replanned = plan.digest != self.plan.digest || recalled.is_none();
        let has_new_cut = folds != self.folds || is_replanned && fitted.policy.mode == Mode::Trim;
        let has_new_start = fixed != self.fixed;
        let rewritten_tokens = (f64::from(rewritten) * self.tokens_per_byte) as u32;
        let [original, uncut] = self.estimates.map(|last| match same {
            Some(_) => (rewritten > 0).then(|| last.saturating_sub(rewritten_tokens)),
            None => Some(fixed_tokens.min(last)),
        });
        let sent = match has_new_cut {
            true if folds == self.folds => Some(fixed_tokens.min(self.estimates[1])),
            true => Some(0),
            false => uncut,
        };
        let new_items = same.map_or(transcript.len(), |at| first + at + 1)..transcript.len();
        let added =
            new_items.map(|at| fitted.estimator.item_cost(at, Fate::Kept)).sum::<f64>() as u32;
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
        (self.plan, self.fixed, self.folds) = (Arc::clone(plan), fixed, folds);
        self.estimates = [fitted.chosen.original.tokens(), fitted.sent.tokens()];
        self.tokens_per_byte = f64::from(fitted.chosen.original.tokens()) / fitted.body_size as f64;
        let recalled = recalled.unwrap_or(0);
        Overlap { original, sent, has_new_start, has_new_cut, added, recalled, fixed_tokens }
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
