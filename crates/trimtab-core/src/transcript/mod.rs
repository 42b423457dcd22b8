//! A conversation in terms that every wire format shares: roles, steps, counts, hashes and spans.

mod item;
pub(crate) mod memo;

use std::ops::{Index, Range};
use std::sync::Arc;

pub use item::Role;
pub(crate) use item::{Call, Draft, Item, Tie};

use crate::hash::join;
use crate::text::Packed;

/// Longer conversations are left unread.
pub(crate) const MAX_ITEMS: usize = 100_000;

/// How far back, in items and in calls, a tool result looks for its call.
const MAX_CALL_DISTANCE: usize = 256;

/// How far back the previous request of a conversation is looked for.
const MAX_EARLIER_ENDS: usize = 48;

/// The fewest items that a full transcript grows by.
const MIN_GROWTH: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Transcript {
    items: Vec<Item>,
    calls: Vec<Call>,
    lead: usize,
}

impl Transcript {
    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    /// The number of system messages at the start. The *history* is all that follows them.
    pub(crate) fn lead(&self) -> usize {
        self.lead
    }

    pub(crate) fn last(&self) -> Option<&Item> {
        self.items.last()
    }

    pub(crate) fn range(&self, range: Range<usize>) -> impl DoubleEndedIterator<Item = &Item> {
        self.items[range].iter()
    }

    /// About the memory that it takes.
    pub(crate) fn heap_size(&self) -> usize {
        self.items.capacity() * size_of::<Item>() + self.calls.capacity() * size_of::<Call>()
    }

    pub(crate) fn newest_user(&self) -> Option<usize> {
        self.last()?.turn.map(|index| index as usize)
    }

    /// The length up to the last item that the model or a tool wrote. Clients rewrite what follows
    /// from one request to the next: they add retrieved text to it, or a reminder.
    pub(crate) fn settled(&self) -> usize {
        self.items.iter().rposition(Item::is_settled).map_or(self.len(), |index| index + 1)
    }

    /// The lengths at which an earlier request of this conversation may have ended, longest first.
    pub(crate) fn earlier_ends(&self) -> impl Iterator<Item = usize> {
        let lengths = (self.lead + 1..=self.len()).rev();
        let is_between_steps =
            |&length: &usize| length == self.len() || self[length].role != Role::Tool;
        lengths.filter(is_between_steps).take(MAX_EARLIER_ENDS)
    }

    /// Those of [`Self::earlier_ends`] that may have been that request's [`Self::settled`] length.
    pub(crate) fn earlier_settled_ends(&self) -> impl Iterator<Item = usize> {
        self.earlier_ends().filter(|&length| {
            self[length - 1].is_settled()
                || !self.items[..length].iter().rev().any(Item::is_settled)
        })
    }

    /// Identifies the history within the first `length` items, whatever clients vary in it.
    pub(crate) fn identity(&self, length: usize) -> u64 {
        if length > self.lead { self[length - 1].identity } else { 0 }
    }

    /// Identifies all that the model may see of the history within the first `length` items.
    pub(crate) fn content(&self, length: usize) -> u64 {
        if length > self.lead { self[length - 1].content } else { 0 }
    }

    /// Identifies the leading system messages.
    pub(crate) fn lead_content(&self) -> u64 {
        self.lead.checked_sub(1).map_or(0, |last| self[last].content)
    }

    /// Makes room for one more item and, if that takes growing, for about `expected` more.
    /// Plain doubling would waste much of the memo's room.
    pub(crate) fn make_room(&mut self, expected: usize) {
        let len = self.len();
        if len == self.items.capacity() {
            self.items.reserve_exact(expected.clamp(len / 4, len).max(MIN_GROWTH));
        }
    }

    pub(crate) fn push(&mut self, draft: &Draft, span: Range<u32>, bytes_hash: u64) {
        let index = self.len();
        let is_leading = self.lead == index && draft.role == Role::System;
        let content = if is_leading { self.lead_content() } else { self.content(index) };
        let own_identity = if draft.role == Role::System { 0 } else { draft.text_hash };
        let (step, tool) = self.bind(draft);
        let item = Item {
            role: draft.role,
            span,
            text: draft.text.clone(),
            bytes_hash,
            identity: join(self.identity(index), join(own_identity, draft.role as u64)),
            content: join(content, join(draft.text_hash ^ draft.role as u64, draft.aside_hash)),
            step: step as u32,
            turn: match draft.role {
                Role::User => Some(index as u32),
                _ => self.last().and_then(|last| last.turn),
            },
            tool,
            needs_next: draft.needs_next,
            is_signed: draft.is_signed,
            calls: self.calls.len() as u32..(self.calls.len() + draft.calls.len()) as u32,
            counts: Packed::from(&draft.counts),
        };
        self.items.push(item);
        self.calls.extend_from_slice(&draft.calls);
        self.lead += usize::from(is_leading);
    }

    /// The first `len` items. They are copied only if the transcript is in use elsewhere.
    pub(crate) fn into_prefix(self: Arc<Self>, len: usize) -> Self {
        let calls = self.items[..len].last().map_or(0, |last| last.calls.end as usize);
        let lead = self.lead.min(len);
        match Arc::try_unwrap(self) {
            Ok(mut whole) => {
                whole.items.truncate(len);
                whole.calls.truncate(calls);
                Self { lead, ..whole }
            }
            Err(whole) => {
                let mut items = Vec::with_capacity(len + MIN_GROWTH);
                items.extend_from_slice(&whole.items[..len]);
                Self { items, calls: whole.calls[..calls].to_vec(), lead }
            }
        }
    }

    fn calls_of(&self, item: &Item) -> &[Call] {
        &self.calls[item.calls.start as usize..item.calls.end as usize]
    }

    /// The first item of the step that a new item belongs to and, for a result, its tool.
    fn bind(&self, draft: &Draft) -> (usize, u32) {
        let index = self.len();
        let Some(previous) = self.last().filter(|_| index > self.lead) else { return (index, 0) };
        let with_previous = previous.step as usize;
        match draft.tie {
            Tie::Answers(id) => {
                // Ids repeat or are missing, so the nearest match wins and position is the fallback.
                let nearest = index.saturating_sub(MAX_CALL_DISTANCE).max(self.lead)..index;
                let calls = self.range(nearest).rev().flat_map(|item| {
                    self.calls_of(item).iter().map(move |call| (item.step as usize, call))
                });
                let by_id = calls
                    .take(MAX_CALL_DISTANCE)
                    .find(|(_, call)| id != 0 && call.id == id)
                    .map(|(step, call)| (step, call.tool));
                let by_position = || {
                    let call = self.calls_of(&self[with_previous]).get(index - with_previous - 1);
                    (with_previous, call.map_or(0, |call| call.tool))
                };
                by_id.unwrap_or_else(by_position)
            }
            Tie::Previous => (with_previous, 0),
            Tie::Reply if previous.role == Role::Assistant => (with_previous, 0),
            _ if previous.needs_next => (with_previous, 0),
            _ => (index, 0),
        }
    }
}

impl Index<usize> for Transcript {
    type Output = Item;

    fn index(&self, index: usize) -> &Item {
        &self.items[index]
    }
}
