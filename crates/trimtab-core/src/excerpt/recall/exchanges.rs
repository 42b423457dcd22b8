//! Keeps together what would mislead alone: a question and its answer, a request and its correction.

use std::ops::Range;

use super::rank::{Passage, Visibility};

/// So many of the best matches come with what may correct them.
const MAX_EXCHANGES: usize = 3;
/// They score at least this share of the best.
const LEAST: f32 = 0.6;
/// So many passages from the start of a message stand for it.
const OPENING: usize = 2;
/// A matter is often settled only so many messages after it was raised.
const SEQUEL: usize = 6;

/// Passages by their indexes. The newest message comes first.
pub(super) struct Exchanges<'a> {
    passages: &'a [Passage],
    messages: Vec<Range<usize>>,
}

impl<'a> Exchanges<'a> {
    pub(super) fn of(passages: &'a [Passage]) -> Self {
        let lengths =
            passages.chunk_by(|a, b| a.piece.quote.item == b.piece.quote.item).map(<[_]>::len);
        let messages = lengths.scan(0, |end, length| {
            Some(
                *end..{
                    *end += length;
                    *end
                },
            )
        });
        Self { passages, messages: messages.collect() }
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
        let terms = self.passages[lead].terms;
        let is_alike =
            |it: &Passage| it.is_users && 2 * (it.terms & terms).count_ones() > terms.count_ones();
        let newest = self.passages[..lead].iter().position(is_alike);
        let next = asked.checked_sub(2).map(|at| self.messages[at].clone()).unwrap_or_default();
        next.take(OPENING).chain(newest).chain([lead]).collect()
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
