//! A conversation in terms that every wire format shares: roles, steps, counts, hashes and places.

mod item;

use std::ops::{Index, Range};
use std::sync::Arc;

pub use item::Role;
pub(crate) use item::{
    Call, Draft, Drafts, Item, Landmark, Message, Nature, Place, Text, TextKind, Tie,
};

use crate::base::hash::join;
use crate::base::text::Packed;
use crate::types::position::Position;

/// Longer conversations are left unread.
pub(crate) const MAX_ITEMS: usize = 100_000;

/// Recall indexes this many bytes of the newest messages.
pub(crate) const MAX_INDEXED: usize = 4 << 20;
/// How many calls back a result looks for its own.
const MAX_CALLS_BACK: usize = 4_096;
/// No step is stretched over more items than this to take in one that belongs to it.
const MAX_STEP: usize = 256;

/// How far back the previous request of a conversation is looked for.
const MAX_EARLIER_ENDS: usize = 48;

/// About what the facts of a call take, once they have been read.
const FACTS_BYTES: usize = 512;

/// The fewest items that a full transcript grows by.
const MIN_GROWTH: usize = 8;
/// It at least doubles up to this growth: moving a small one often costs more than the room.
const SMALL: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Transcript {
    messages: Vec<Message>,
    items: Vec<Item>,
    calls: Vec<Call>,
    texts: Vec<Text>,
    landmarks: Vec<Landmark>,
    lead: usize,
    /// The bytes of what the user and the model have said. An index of them takes about as many.
    said: usize,
}

impl Transcript {
    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    /// The number of system messages at the start. The *history* is all that follows them.
    pub(crate) fn lead(&self) -> usize {
        self.lead
    }

    pub(crate) fn position(&self, index: usize) -> Position {
        Position::of(index, self.lead)
    }

    pub(crate) fn index(&self, position: Position) -> usize {
        position.index(self.lead)
    }

    pub(crate) fn last(&self) -> Option<&Item> {
        self.items.last()
    }

    pub(crate) fn range(&self, range: Range<usize>) -> impl DoubleEndedIterator<Item = &Item> {
        self.items[range].iter()
    }

    pub(crate) fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub(crate) fn landmarks(&self) -> &[Landmark] {
        &self.landmarks
    }

    /// The index of the item that a landmark stands in.
    pub(crate) fn item_at(&self, landmark: &Landmark) -> usize {
        let offset = landmark.start();
        let items =
            self.messages[self.messages.partition_point(|it| it.place.end <= offset)].items.clone();
        items.clone().find(|&at| offset < self[at as usize].blocks.end).unwrap_or(items.end - 1)
            as usize
    }

    /// Each attachment, with its item's index and what could take its place.
    pub(crate) fn media(&self) -> impl Iterator<Item = (usize, &Place, &'static str)> {
        self.landmarks.iter().filter_map(|landmark| match landmark {
            Landmark::Media(place, text) => Some((self.item_at(landmark), place, *text)),
            _ => None,
        })
    }

    /// The system messages that are no longer shown in a request of the first `length` items.
    pub(crate) fn lapsed(&self, length: usize) -> impl Iterator<Item = usize> {
        let is_users = |item: &Item| matches!(item.role, Role::User | Role::Tool);
        let newest = self.items[..length].iter().rposition(is_users).unwrap_or(0);
        let lapsing = self.landmarks.iter().filter(|it| matches!(it, Landmark::Lapsing(_)));
        lapsing.map(|it| self.item_at(it)).take_while(move |&index| index < newest)
    }

    pub(crate) fn has_lapsed(&self, index: usize) -> bool {
        let start = self.message_of(&self[index]).place.start;
        let own = &self.landmarks[self.landmarks.partition_point(|it| it.start() < start)..];
        own.first() == Some(&Landmark::Lapsing(start))
            && self.items[index..].iter().any(|it| matches!(it.role, Role::User | Role::Tool))
    }

    /// The first item that the model sees of the history. A summary hides all before it.
    pub(crate) fn first_shown(&self) -> usize {
        let summary = self.landmarks.iter().rfind(|it| matches!(it, Landmark::Summary(_)));
        summary.map_or(0, |it| self.item_at(it)).max(self.lead)
    }

    pub(crate) fn message_of(&self, item: &Item) -> &Message {
        &self.messages[item.message as usize]
    }

    /// The messages that have no items but these.
    pub(crate) fn messages_within(&self, items: Range<usize>) -> Range<usize> {
        let (first, last) = (&self[items.start], &self[items.end - 1]);
        let start =
            first.message + u32::from(self.message_of(first).items.start < items.start as u32);
        let end = last.message + u32::from(self.message_of(last).items.end == items.end as u32);
        start as usize..end as usize
    }

    pub(crate) fn texts_of(&self, item: &Item) -> &[Text] {
        &self.texts[item.texts.start as usize..item.texts.end as usize]
    }

    /// Those of an item's texts that may be edited.
    pub(crate) fn prose_of(&self, item: &Item) -> impl Iterator<Item = &Text> {
        self.texts_of(item).iter().filter(|text| text.kind == TextKind::Prose)
    }

    /// The call that a result answers.
    pub(crate) fn call_of(&self, result: &Item) -> Option<&Call> {
        result.answers.map(|at| &self.calls[at as usize])
    }

    /// About the memory that it takes.
    pub(crate) fn heap_size(&self) -> usize {
        fn of<T>(list: &Vec<T>) -> usize {
            list.capacity() * size_of::<T>()
        }
        of(&self.messages)
            + of(&self.items)
            + of(&self.calls)
            + of(&self.texts)
            + of(&self.landmarks)
            + self.calls.len() * FACTS_BYTES
            + self.said.min(MAX_INDEXED)
    }

    pub(crate) fn newest_user(&self) -> Option<usize> {
        self.last()?.turn.map(|index| index as usize)
    }

    /// The reply that opens the turn in progress. A user's text beside results opens no turn here.
    pub(crate) fn first_reply_of_turn(&self) -> Option<usize> {
        let is_alone = |item: &Item| self.message_of(item).items.len() == 1;
        let user = self.items.iter().rposition(|it| it.role == Role::User && is_alone(it))?;
        (user..self.len()).find(|&at| self[at].role == Role::Assistant)
    }

    /// The length up to the last item that the model or a tool wrote. Clients rewrite what follows
    /// from one request to the next: they add retrieved text to it, or a reminder.
    pub(crate) fn settled(&self) -> usize {
        self.items.iter().rposition(Item::is_settled).map_or(self.len(), |index| index + 1)
    }

    /// Where the ending starts: the final step, or the step of results that no reply has followed.
    pub(crate) fn ending(&self) -> usize {
        let last_of = |wanted: fn(&Item) -> bool| self.items.iter().rfind(|item| wanted(item));
        let unread = last_of(Item::is_settled).filter(|item| item.role == Role::Tool);
        let last = unread.or_else(|| last_of(|item| item.role != Role::System));
        last.map_or(self.len(), |item| item.step as usize)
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

    /// Identifies these items, whatever stands before them.
    pub(crate) fn identity_of(&self, items: Range<usize>) -> u64 {
        self.range(items).map(|it| it.own_identity).fold(0, join)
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
            let more = expected.clamp(len / 4, len).max(len.clamp(MIN_GROWTH, SMALL));
            self.items.reserve_exact(more);
            self.messages.reserve_exact(more);
            self.texts.reserve_exact(more);
        }
    }

    /// Adds a message, and leaves `drafts` empty for the next.
    pub(crate) fn push(&mut self, drafts: &mut Drafts, place: Place, bytes_hash: u64) {
        let (first, starts) = (self.len() as u32, (self.calls.len(), self.texts.len()));
        self.calls.append(&mut drafts.calls);
        self.texts.append(&mut drafts.texts);
        self.landmarks.append(&mut drafts.landmarks);
        drafts.items.iter().for_each(|draft| self.push_item(draft, starts));
        drafts.items.clear();
        self.messages.push(Message { place, items: first..self.len() as u32, bytes_hash });
    }

    fn push_item(&mut self, draft: &Draft, (calls, texts): (usize, usize)) {
        let index = self.len();
        let is_leading = self.lead == index && draft.role == Role::System;
        let content = if is_leading { self.lead_content() } else { self.content(index) };
        let text_hash = if draft.role == Role::System { 0 } else { draft.text_hash };
        let own_identity = join(text_hash, draft.role as u64);
        let (step, answers) = self.bind(draft);
        let mentioned =
            draft.mentions.iter().filter_map(|&id| Some(self.call_with(id, MAX_STEP)?.0));
        let mentioned = mentioned.filter(|&step| index - step <= MAX_STEP).min();
        let step = mentioned.map_or(step, |mentioned| mentioned.min(step));
        // What is not understood, and names a call, is a note about that call and no setting.
        let is_note = draft.role == Role::System && mentioned.is_some();
        let item = Item {
            role: draft.role,
            message: self.messages.len() as u32,
            blocks: draft.blocks.clone(),
            value: draft.value.clone(),
            own_identity,
            identity: join(self.identity(index), own_identity),
            content: join(content, join(draft.text_hash ^ draft.role as u64, draft.aside_hash)),
            step: step as u32,
            turn: match draft.role {
                Role::User => Some(index as u32),
                _ => self.last().and_then(|last| last.turn),
            },
            answers,
            needs_next: draft.needs_next,
            is_signed: draft.is_signed,
            is_running: draft.is_running,
            is_error: draft.is_error,
            is_before_reply: matches!(draft.tie, Tie::BeforeReply),
            nature: if is_note { Nature::Unknown } else { draft.nature },
            calls: self.last().map_or(0, |last| last.calls.end)..(calls + draft.ends.0) as u32,
            texts: self.last().map_or(0, |last| last.texts.end)..(texts + draft.ends.1) as u32,
            counts: Packed::from(&draft.counts),
            facts: Default::default(),
            index: Default::default(),
        };
        let calls = item.calls.start as usize..item.calls.end as usize;
        self.calls[calls].iter_mut().for_each(|call| call.item = index as u32);
        let mut ordinal = 0_u16;
        for text in &mut self.texts[item.texts.start as usize..item.texts.end as usize] {
            text.ordinal = ordinal;
            ordinal = ordinal.saturating_add((text.kind != TextKind::Thought).into());
        }
        self.said += self.said_in(&item);
        self.items.push(item);
        self.lead += usize::from(is_leading);
    }

    fn said_in(&self, item: &Item) -> usize {
        let is_said = matches!(item.role, Role::User | Role::Assistant);
        self.prose_of(item).filter(|_| is_said).map(|it| it.place.len()).sum()
    }

    /// The first so many messages. They are copied only if the transcript is in use elsewhere.
    pub(crate) fn into_prefix(self: Arc<Self>, messages: usize) -> Self {
        let items = self.messages[..messages].last().map_or(0, |last| last.items.end as usize);
        let ends = |last: &Item| (last.calls.end as usize, last.texts.end as usize);
        let (calls, texts) = self.items[..items].last().map_or((0, 0), ends);
        let lead = self.lead.min(items);
        let said = self.said - self.items[items..].iter().map(|it| self.said_in(it)).sum::<usize>();
        let end = self.messages[..messages].last().map_or(0, |last| last.place.end);
        let landmarks = self.landmarks.partition_point(|it| it.start() < end);
        match Arc::try_unwrap(self) {
            Ok(mut whole) => {
                whole.messages.truncate(messages);
                whole.items.truncate(items);
                whole.calls.truncate(calls);
                whole.texts.truncate(texts);
                whole.landmarks.truncate(landmarks);
                Self { lead, said, ..whole }
            }
            Err(whole) => Self {
                messages: whole.messages[..messages].to_vec(),
                items: whole.items[..items].to_vec(),
                calls: whole.calls[..calls].to_vec(),
                texts: whole.texts[..texts].to_vec(),
                landmarks: whole.landmarks[..landmarks].to_vec(),
                lead,
                said,
            },
        }
    }

    pub(crate) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub(crate) fn calls_of(&self, item: &Item) -> &[Call] {
        &self.calls[item.calls.start as usize..item.calls.end as usize]
    }

    /// The step of the nearest call with this id among the last so many, and where that call stands.
    fn call_with(&self, id: u32, calls_back: usize) -> Option<(usize, u32)> {
        let earlier = &self.calls[..self.last().filter(|_| id != 0)?.calls.end as usize];
        let (at, call) =
            earlier.iter().enumerate().rev().take(calls_back).find(|(_, call)| call.id == id)?;
        let item = call.item as usize;
        (item >= self.lead).then(|| (self[item].step as usize, at as u32))
    }

    /// Whether the model has not begun another step since the one that starts at `step`.
    fn is_newest_reply(&self, step: usize) -> bool {
        let newest = self.items.iter().rev().take(MAX_STEP).find(|it| it.role == Role::Assistant);
        newest.is_some_and(|reply| reply.step as usize == step)
    }

    /// The first item of the step that a new item belongs to and, for a result, its call.
    fn bind(&self, draft: &Draft) -> (usize, Option<u32>) {
        let index = self.len();
        let Some(previous) = self.last().filter(|_| index > self.lead) else {
            return (index, None);
        };
        let step = previous.step as usize;
        match draft.tie {
            // Ids repeat or are missing, so the nearest match wins and position is the fallback.
            Tie::Answers(id) => match self.call_with(id, MAX_CALLS_BACK) {
                Some((own, call)) if self.is_newest_reply(own) => (own, Some(call)),
                // A result that comes steps later must not tie up all the steps between.
                Some((_, call)) => (step, Some(call)),
                None => (step, self[step].calls.clone().nth(index - step - 1)),
            },
            Tie::Reply if previous.role == Role::Assistant => (step, None),
            _ if previous.needs_next => (step, None),
            _ => (index, None),
        }
    }
}

impl Index<usize> for Transcript {
    type Output = Item;

    fn index(&self, index: usize) -> &Item {
        &self.items[index]
    }
}
