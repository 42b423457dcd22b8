//! What was said before a question, split into passages and matched against its terms.

use std::ops::Range;

use super::rank::{self, Hit, Passage, Visibility};
use super::terms::Query;
use super::{MAX_QUESTION_BYTES, passages};
use crate::edit::clip;
use crate::history::{self, source::Source};
use crate::types::addition::{Piece, Style};
use crate::types::facts::Speaker;
use crate::types::plan::{Fate, Plan};
use crate::types::position::Quote;
use crate::types::request::Request;
use crate::types::transcript::Role;

/// These bound the time and the memory that a recall takes. What is older goes unread.
const MAX_READ_BYTES: usize = 4 << 20;
const MAX_PASSAGES: usize = 50_000;
const MAX_ITEM_TEXTS: usize = 256;
/// Of a usual chat, for each passage that matches.
const BYTES_A_MATCH: usize = 320;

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
                .any(|range| self.visibility(&source, &range, &lost) == Visibility::Lost)
        };
        self.items.iter().any(|&(at, fate)| fate != Fate::Kept && self.texts(at, fate).any(is_news))
    }

    /// Newest message first.
    pub(super) fn read(&self, query: &mut Query) -> (Vec<Passage>, Vec<Hit>) {
        let transcript = &self.request.transcript;
        let (mut passages, mut hits, mut left) = (Vec::new(), Vec::<Hit>::new(), MAX_READ_BYTES);
        let mut newest_hit: Vec<Option<usize>> = vec![None; query.len()];
        // A match that was said again later, or is the question itself, tells nothing new.
        let asked = Source::prose(self.request, self.question).map(|it| it.bytes);
        let mut matches: foldhash::HashSet<_> =
            asked.filter(|it| it.len() <= MAX_QUESTION_BYTES).collect();
        matches.reserve(self.request.body.len().min(MAX_READ_BYTES) / BYTES_A_MATCH);
        for &(index, fate) in &self.items {
            if left == 0 || passages.len() == MAX_PASSAGES {
                break;
            }
            for (source, lost) in self.texts(index, fate) {
                let text = &source.bytes[..source.boundary(left)];
                left = left.saturating_sub(source.bytes.len());
                let role = transcript[index].role;
                let prior = rank::prior(role, text.len());
                for range in passages::of(text).take(MAX_PASSAGES - passages.len()) {
                    let (passage, own) = (passages.len() as u32, hits.len());
                    let words = query.find(&text[range.clone()], |term| match newest_hit[term] {
                        Some(at) if at >= own => hits[at].times = hits[at].times.saturating_add(1),
                        _ => {
                            newest_hit[term] = Some(hits.len());
                            hits.push(Hit { passage, term: term as u8, times: 1 });
                        }
                    });
                    let is_repeated = hits.len() > own && !matches.insert(&text[range.clone()]);
                    passages.push(Passage {
                        visibility: if is_repeated {
                            Visibility::Sent
                        } else {
                            self.visibility(&source, &range, &lost)
                        },
                        piece: Piece::new(source.quote(range), Style::Passage),
                        is_users: role == Role::User,
                        prior,
                        words,
                        terms: 0,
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
        let texts = Source::prose(self.request, index).take(MAX_ITEM_TEXTS);
        texts.map(move |source| (source, clip::lost(self.request, &source, fate)))
    }

    fn visibility(
        &self,
        source: &Source,
        passage: &Range<usize>,
        lost: &Range<usize>,
    ) -> Visibility {
        if passage.end <= lost.start || passage.start >= lost.end {
            return Visibility::Sent;
        }
        let middle = (source.item, source.text, passage.start.midpoint(passage.end) as u32);
        let next = self.quoted.partition_point(|it| (it.item, it.text, it.end) <= middle);
        let is_quoted =
            self.quoted.get(next).is_some_and(|it| (it.item, it.text, it.start) <= middle);
        if is_quoted { Visibility::Quoted } else { Visibility::Lost }
    }
}
