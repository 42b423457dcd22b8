//! Keeps together what would mislead alone: a question and its answer, a request and its correction.

use std::cell::OnceCell;
use std::ops::Range;

use foldhash::HashMap;

use super::rank::{Passage, Visibility};
use crate::types::facts::Retraction;

/// So many of the best matches come with what may correct them.
const MAX_EXCHANGES: usize = 3;
/// They score at least this share of the best.
const LEAST: f32 = 0.6;
/// So many passages from the start of a message stand for it.
const OPENING: usize = 2;
/// A matter is often settled only so many messages after it was raised.
const SEQUEL: usize = 6;
/// An order is a message of up to this many passages. A longer one is material.
const ORDER: usize = 2;
/// Up to this many messages after an order, it need not say what it takes back.
const RECENT: usize = 24;
/// A term shows that two passages are on one matter if no more of the user's passages have it than this,
/// or than one in the second number.
const RARE: (usize, usize) = (6, 50);
const MAX_RETRACTIONS: usize = 2;

/// Passages by their indexes. The newest message comes first.
pub(super) struct Exchanges<'a> {
    passages: &'a [Passage<'a>],
    messages: Vec<Range<usize>>,
    /// Each term in which the user says no, with all of the user's passages that have it.
    negated: OnceCell<HashMap<u32, Vec<usize>>>,
}

impl<'a> Exchanges<'a> {
    pub(super) fn of(passages: &'a [Passage<'a>]) -> Self {
        let lengths =
            passages.chunk_by(|a, b| a.indexed.quote.item == b.indexed.quote.item).map(<[_]>::len);
        let messages = lengths.scan(0, |end, length| {
            Some(
                *end..{
                    *end += length;
                    *end
                },
            )
        });
        Self { passages, messages: messages.collect(), negated: OnceCell::new() }
    }

    /// Of each message that could lead to something the model does not see, its best match; the best first.
    pub(super) fn leads(&self) -> Vec<usize> {
        let by_score =
            |&a: &usize, &b: &usize| self.passages[a].score.total_cmp(&self.passages[b].score);
        let best_lead = |(number, message): (usize, &Range<usize>)| {
            let has_lost_reply =
                || self.reply_to(number).any(|at| self.passages[at].visibility == Visibility::Lost);
            let leads = |&at: &usize| match self.passages[at].visibility {
                Visibility::Lost => true,
                Visibility::Quoted => has_lost_reply(),
                Visibility::Sent => false,
            };
            message
                .clone()
                .filter(|&at| self.passages[at].score > 0.0)
                .filter(leads)
                .max_by(by_score)
        };
        let mut leads: Vec<usize> =
            self.messages.iter().enumerate().filter_map(best_lead).collect();
        leads.sort_by(|a, b| by_score(b, a));
        let least = leads.first().map_or(0.0, |&best| LEAST * self.passages[best].score);
        leads
            .into_iter()
            .take(MAX_EXCHANGES)
            .filter(|&at| self.passages[at].score >= least)
            .collect()
    }

    /// A match with what may correct it: the start of the user's next message, and their newest passage
    /// that has most of the same terms.
    pub(super) fn around(&self, lead: usize) -> Vec<usize> {
        let asked = self.question_of(lead);
        let terms = self.passages[lead].matched;
        let is_alike = |it: &Passage| {
            it.is_users && 2 * (it.matched & terms).count_ones() > terms.count_ones()
        };
        let newest = self.passages[..lead].iter().position(is_alike);
        let next = asked.checked_sub(2).map(|at| self.messages[at].clone()).unwrap_or_default();
        next.take(OPENING).chain(newest).chain([lead]).collect()
    }

    /// These passages, and the user's later words that may take back what any of them orders or promises.
    pub(super) fn with_retractions(&self, mut group: Vec<usize>) -> Vec<usize> {
        let mut asked = Vec::from_iter(group.iter().map(|&at| self.question_of(at)));
        asked.sort_unstable();
        asked.dedup();
        group.extend(asked.into_iter().flat_map(|it| self.retractions(it)));
        group.sort_unstable();
        group.dedup();
        group
    }

    /// The newest that say no and share a rare term with a message, or that take something back soon after it.
    fn retractions(&self, message: usize) -> Vec<usize> {
        let order = self.messages[message].clone();
        if order.len() > ORDER {
            return Vec::new();
        }
        let negated = self.negated.get_or_init(|| self.negated_terms());
        let rare = RARE.0.max(self.messages.len() / 2 / RARE.1);
        let terms = self.passages[order.clone()].iter().flat_map(|it| it.terms);
        let sharing = terms.filter_map(|term| negated.get(term));
        let on_the_matter = sharing.filter(|it| it.len() <= rare).flatten().copied();
        let says =
            |at: usize, least| at < order.start && self.passages[at].indexed.retraction >= least;
        let soon = self.messages[message.saturating_sub(RECENT)..message].iter().map(|it| it.start);
        let outright = soon.filter(|&at| says(at, Retraction::Outright));
        let mut found = Vec::from_iter(
            on_the_matter.filter(|&at| says(at, Retraction::Negation)).chain(outright),
        );
        found.sort_unstable();
        found.dedup();
        found.truncate(MAX_RETRACTIONS);
        found
    }

    fn negated_terms(&self) -> HashMap<u32, Vec<usize>> {
        let negations = self.passages.iter().filter(|it| it.indexed.retraction != Retraction::None);
        let mut all =
            HashMap::from_iter(negations.flat_map(|it| it.terms).map(|&it| (it, Vec::new())));
        for (at, passage) in self.passages.iter().enumerate().filter(|(_, it)| it.is_users) {
            for term in passage.terms {
                if let Some(having) = all.get_mut(term).filter(|it| it.last() != Some(&at)) {
                    having.push(at);
                }
            }
        }
        all
    }

    /// All that is not sent of the reply in a match's exchange.
    pub(super) fn reply(&self, lead: usize) -> Vec<usize> {
        let reply = self.reply_to(self.question_of(lead));
        reply.filter(|&at| self.passages[at].visibility != Visibility::Sent).collect()
    }

    /// If the match is a short message of the user's, how the talk went on: the start of each of their
    /// next messages, and the end of each reply, where that asks or offers something.
    pub(super) fn sequel(&self, lead: usize) -> impl Iterator<Item = usize> {
        let asked = self.question_of(lead);
        let is_short = self.messages[asked] == (lead..lead + 1);
        let next = self.messages[..asked].iter().rev().take(if is_short { SEQUEL } else { 0 });
        let telling =
            next.map(|it| if self.passages[it.start].is_users { it.start } else { it.end - 1 });
        telling.filter(|&at| self.passages[at].visibility == Visibility::Lost)
    }

    /// The number of the user's message that opens a passage's exchange.
    fn question_of(&self, passage: usize) -> usize {
        let number = self.messages.partition_point(|it| it.end <= passage);
        (number + usize::from(!self.passages[passage].is_users)).min(self.messages.len() - 1)
    }

    fn reply_to(&self, message: usize) -> Range<usize> {
        let next = message.checked_sub(1).map(|at| self.messages[at].clone());
        next.filter(|it| !self.passages[it.start].is_users).unwrap_or_default()
    }
}
