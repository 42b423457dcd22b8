//! The newest part of a history, as notes of work see it: its texts, its steps, and what a cut takes of them.

use std::ops::{Range, RangeInclusive};

use crate::content::call::Action;
use crate::content::outcome::Outcome;
use crate::content::source::Source;
use crate::edit::clip;
use crate::types::plan::Fate;
use crate::types::request::Request;
use crate::types::transcript::{Role, TextKind};

/// These bound the time and the memory that a cut takes. What is older goes unread.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// Of what is lost, so many bytes are read for each token of notes, within these bounds.
const LOST_BYTES_A_TOKEN: f64 = 20.0;
const LOST_BYTES: RangeInclusive<usize> = 192 << 10..=1 << 20;
const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_ITEMS: usize = 4_096;
const MAX_ITEM_TEXTS: usize = 256;

/// All of it newest first.
#[derive(Default)]
pub(super) struct History<'a> {
    pub(super) texts: Vec<Text<'a>>,
    pub(super) steps: Vec<Step<'a>>,
    /// From the newest that is lost on.
    pub(super) events: Vec<Event<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    User,
    Assistant,
    Call,
    Result,
}

pub(super) struct Text<'a> {
    pub(super) source: Source<'a>,
    pub(super) author: Author,
    /// In replies since it was written.
    pub(super) age: u32,
    /// Its start and its end that are still sent, and what is not.
    pub(super) kept: [Range<usize>; 2],
    pub(super) lost: Range<usize>,
    /// The step that it is the arguments or a result of.
    pub(super) step: Option<usize>,
}

/// A call and its result.
pub(super) struct Step<'a> {
    pub(super) action: Action<'a>,
    pub(super) outcome: Option<Outcome<'a>>,
    /// In replies, and in the user's messages, since it was made.
    pub(super) age: u32,
    pub(super) turns: u32,
    /// Where its arguments and then its results stand among the texts.
    pub(super) texts: Range<usize>,
}

pub(super) enum Event<'a> {
    Asked(Source<'a>),
    Said(Source<'a>),
    /// What the model said last in a turn.
    Concluded(Source<'a>),
    Called(usize),
}

impl<'a> History<'a> {
    /// `fates` has one entry for each item of the history, and the notes may take so many `tokens`.
    pub(super) fn of(request: &'a Request, fates: &[Fate], tokens: f64) -> Self {
        let (transcript, lead) = (&request.transcript, request.transcript.lead());
        let mut reader = Reader {
            request,
            fates,
            history: Self::default(),
            age: 0,
            turns: 0,
            kept_left: MAX_KEPT_BYTES,
            lost_left: ((LOST_BYTES_A_TOKEN * tokens) as usize)
                .clamp(*LOST_BYTES.start(), *LOST_BYTES.end()),
        };
        let mut ends_turn = false;
        for position in (transcript.first_shown() - lead..fates.len()).rev().take(MAX_ITEMS) {
            let item = &transcript[lead + position];
            match item.role {
                _ if reader.lost_left == 0 && fates[position] != Fate::Kept => {}
                Role::System => {}
                Role::User => ends_turn |= reader.read_user(position),
                Role::Assistant => reader.read_reply(position, std::mem::take(&mut ends_turn)),
                Role::Tool => {
                    reader.read_step(position);
                    ends_turn = false;
                }
            }
            reader.age +=
                u32::from(item.role == Role::Assistant && item.step as usize == lead + position);
        }
        reader.history
    }
}

impl Step<'_> {
    pub(super) fn has_failed(&self) -> bool {
        self.outcome.as_ref().is_some_and(|it| it.has_failed)
    }
}

struct Reader<'a, 'b> {
    request: &'a Request,
    fates: &'b [Fate],
    history: History<'a>,
    age: u32,
    turns: u32,
    kept_left: usize,
    lost_left: usize,
}

impl<'a> Reader<'a, '_> {
    /// Returns whether the user typed any of it.
    fn read_user(&mut self, position: usize) -> bool {
        self.prose(position).for_each(|source| self.add_text(source, Author::User, None));
        let typed = Source::typed(self.request, position).next();
        self.turns += u32::from(typed.is_some());
        typed.inspect(|&source| self.add_event(Event::Asked(source), false)).is_some()
    }

    fn read_reply(&mut self, position: usize, mut ends_turn: bool) {
        let (texts, is_dropped) =
            (Vec::from_iter(self.prose(position)), self.fates[position] == Fate::Dropped);
        for source in texts.into_iter().rev() {
            self.add_text(source, Author::Assistant, None);
            let event = if std::mem::take(&mut ends_turn) {
                Event::Concluded(source)
            } else {
                Event::Said(source)
            };
            if is_dropped {
                self.add_event(event, true);
            }
        }
    }

    fn read_step(&mut self, position: usize) {
        let transcript = &self.request.transcript;
        let item = &transcript[transcript.lead() + position];
        let action = transcript.call_of(item).and_then(|call| Action::of(self.request, call));
        let (step, first) =
            (action.is_some().then_some(self.history.steps.len()), self.history.texts.len());
        action.iter().for_each(|action| self.add_text(action.arguments, Author::Call, step));
        self.prose(position).for_each(|source| self.add_text(source, Author::Result, step));
        let Some((action, step)) = action.zip(step) else { return };
        let outcome =
            self.prose(position).next().map(|it| Outcome::of(it, item.is_error, action.kind));
        let (age, turns, texts) = (self.age, self.turns, first..self.history.texts.len());
        self.history.steps.push(Step { action, outcome, age, turns, texts });
        self.add_event(
            Event::Called(step),
            matches!(self.fates[position], Fate::Cleared | Fate::Dropped),
        );
    }

    fn add_text(&mut self, source: Source<'a>, author: Author, step: Option<usize>) {
        let lost = clip::lost(self.request, &source, self.fates[source.item as usize]);
        let read = |range: Range<usize>, left: &mut usize| {
            let most = range.len().min(*left).min(MAX_TEXT_BYTES);
            *left -= most;
            source.start_of(range, most)
        };
        let kept =
            [0..lost.start, lost.end..source.bytes.len()].map(|it| read(it, &mut self.kept_left));
        let lost = read(lost, &mut self.lost_left);
        self.history.texts.push(Text { source, author, age: self.age, kept, lost, step });
    }

    fn add_event(&mut self, event: Event<'a>, is_lost: bool) {
        if is_lost || !self.history.events.is_empty() {
            self.history.events.push(event);
        }
    }

    fn prose(&self, position: usize) -> impl Iterator<Item = Source<'a>> + use<'a> {
        Source::all(self.request, position)
            .take(MAX_ITEM_TEXTS)
            .filter(|it| it.kind == TextKind::Prose)
    }
}
