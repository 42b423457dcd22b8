//! What was said before a question, split into passages and matched against its terms.

use std::ops::Range;

use foldhash::HashSet;

use super::rank::{self, Hit, Passage, Visibility};
use super::terms::{Query, Terms};
use super::{index, passages};
use crate::edit::clip;
use crate::history::{self, source::Source};
use crate::types::facts::Speaker;
use crate::types::plan::{Fate, Plan};
use crate::types::position::Quote;
use crate::types::request::Request;
use crate::types::transcript::{MAX_INDEXED, Role};

/// Older passages go unsearched, which bounds the time and the memory that a recall takes.
const MAX_PASSAGES: usize = 50_000;

pub(super) struct Earlier<'a> {
    request: &'a Request,
    question: usize,
    /// The indexes of the items that count, newest first, and the fate of each.
    items: Vec<(usize, Fate)>,
    /// What notes and earlier recalls quote, in order.
    quoted: Vec<Quote>,
}

impl<'a> Earlier<'a> {
    pub(super) fn new(request: &'a Request, plan: &Plan, question: usize) -> Self {
        let (transcript, lead) = (&request.transcript, request.transcript.lead());
        let stretches: Vec<(Range<usize>, Fate)> = plan.stretches(lead, lead..question).collect();
        let is_result = |index: usize| match transcript[index].role {
            Role::User => history::facts(request, index).speaker == Speaker::Tool,
            role => role == Role::Tool,
        };
        // A reply can echo what a tool returned, which must never reach a user's message.
        let (mut items, mut turn_start, mut has_results) = (Vec::new(), 0, false);
        let mut end_turn = |items: &mut Vec<(usize, Fate)>, has_results: bool| {
            if has_results {
                let turn = items.split_off(turn_start);
                items.extend(turn.into_iter().filter(|&(_, fate)| fate == Fate::Kept));
            }
            turn_start = items.len() + 1;
        };
        for (indexes, fate) in stretches.into_iter().rev() {
            for index in indexes.rev() {
                let role = if is_result(index) { Role::Tool } else { transcript[index].role };
                if role == Role::User {
                    let follows_result = index > lead && is_result(index - 1);
                    end_turn(&mut items, std::mem::take(&mut has_results) || follows_result);
                }
                // A server's own tool has its call and its result inside the reply.
                has_results |=
                    role == Role::Tool || !transcript.calls_of(&transcript[index]).is_empty();
                if matches!(role, Role::User | Role::Assistant) {
                    items.push((index, fate));
                }
            }
        }
        end_turn(&mut items, has_results);
        let said = plan.additions().iter().filter(|it| !it.purpose.is_hosted_by_result());
        let mut quoted: Vec<Quote> =
            said.flat_map(|it| it.pieces.iter().map(|it| it.quote)).collect();
        quoted.sort_unstable();
        Self { request, question, items, quoted }
    }

    /// Only the question's own message, which has this fate.
    pub(super) fn within(request: &'a Request, question: usize, fate: Fate) -> Self {
        Self { request, question, items: vec![(question, fate)], quoted: Vec::new() }
    }

    /// Whether anything could be recalled that the model does not see. In an agent's run, seldom.
    pub(super) fn has_news(&self) -> bool {
        let is_news = |(source, lost): (Source, Range<usize>)| {
            passages::of(source.bytes)
                .any(|range| self.visibility(&source.quote(range), &lost) == Visibility::Lost)
        };
        self.items.iter().any(|&(at, fate)| fate != Fate::Kept && self.texts(at, fate).any(is_news))
    }

    /// Newest message first.
    pub(super) fn search(&self, query: &Query) -> (Vec<Passage<'a>>, Vec<Hit>) {
        let (request, transcript) = (self.request, &self.request.transcript);
        let (mut passages, mut hits, mut left) = (Vec::new(), Vec::<Hit>::new(), MAX_INDEXED);
        let mut reader = Terms::new(index::key(request));
        // A match that was said again later, or is a near-copy of the question, tells nothing new.
        let (mut matches, asked) =
            (HashSet::default(), history::facts(request, self.question).likeness);
        for &(at, fate) in &self.items {
            if left == 0 || passages.len() == MAX_PASSAGES {
                break;
            }
            let (role, index) = (transcript[at].role, index::of(request, at, &mut reader));
            let is_copy = role == Role::User
                && at != self.question
                && history::facts(request, at).likeness == asked;
            for text in index.passages.chunk_by(|a, b| a.quote.text == b.quote.text) {
                let length = text[text.len() - 1].quote.range().end;
                let lost = match fate {
                    Fate::Kept => 0..0,
                    Fate::Dropped | Fate::Cleared => 0..length,
                    Fate::Clipped(_) => Source::of(request, &text[0].quote)
                        .map_or(0..0, |it| clip::lost(request, &it, fate)),
                };
                let prior = rank::prior(role, length);
                left = left.saturating_sub(length);
                for indexed in text.iter().take(MAX_PASSAGES - passages.len()) {
                    let terms =
                        &index.terms[indexed.terms.start as usize..indexed.terms.end as usize];
                    let (passage, own) = (passages.len() as u32, hits.len());
                    for term in
                        terms.iter().filter_map(|&it| query.number_of(it)).map(|it| it as u8)
                    {
                        match hits[own..].iter_mut().find(|it| it.term == term) {
                            Some(hit) => hit.times = hit.times.saturating_add(1),
                            None => hits.push(Hit { passage, term, times: 1 }),
                        }
                    }
                    let is_repeated = is_copy || hits.len() > own && !matches.insert(indexed.hash);
                    passages.push(Passage {
                        visibility: if is_repeated {
                            Visibility::Sent
                        } else {
                            self.visibility(&indexed.quote, &lost)
                        },
                        indexed,
                        terms,
                        is_users: role == Role::User,
                        prior,
                        matched: 0,
                        score: 0.0,
                        weight: 0.0,
                    });
                }
            }
        }
        (passages, hits)
    }

    /// Each with the part of it that is lost.
    fn texts(&self, index: usize, fate: Fate) -> impl Iterator<Item = (Source<'a>, Range<usize>)> {
        let texts = Source::prose(self.request, index);
        texts.map(move |source| (source, clip::lost(self.request, &source, fate)))
    }

    fn visibility(&self, quote: &Quote, lost: &Range<usize>) -> Visibility {
        let passage = quote.range();
        if passage.end <= lost.start || passage.start >= lost.end {
            return Visibility::Sent;
        }
        let middle = (quote.item, quote.text, passage.start.midpoint(passage.end) as u32);
        let next = self.quoted.partition_point(|it| (it.item, it.text, it.end) <= middle);
        let is_quoted =
            self.quoted.get(next).is_some_and(|it| (it.item, it.text, it.start) <= middle);
        if is_quoted { Visibility::Quoted } else { Visibility::Lost }
    }
}
