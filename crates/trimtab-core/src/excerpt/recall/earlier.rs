//! What was said before a question, split into passages and matched against its terms.

use std::ops::Range;

use super::MAX_QUESTION_BYTES;
use super::rank::{self, Hit, Passage};
use super::terms::Query;
use crate::base::escape;
use crate::excerpt::{Source, scan};
use crate::types::addition::{Piece, Style};
use crate::types::plan::{Fate, Plan};
use crate::types::request::Request;
use crate::types::transcript::{Role, TextKind};

/// These bound the time and the memory that a recall takes. What is older goes unread.
const MAX_READ_BYTES: usize = 4 << 20;
const MAX_PASSAGES: usize = 50_000;
/// Of a usual chat, for each passage that matches.
const BYTES_A_MATCH: usize = 320;

pub(super) struct Earlier<'a> {
    request: &'a Request,
    question: usize,
    /// The positions of the items that count, newest first, and whether each is sent.
    items: Vec<(usize, bool)>,
    /// What notes and earlier recalls quote, in order.
    quoted: Vec<Piece>,
}

impl<'a> Earlier<'a> {
    pub(super) fn new(request: &'a Request, plan: &Plan, question: usize) -> Self {
        let (transcript, lead) = (&request.transcript, request.transcript.lead());
        let stretches: Vec<(Range<usize>, Fate)> =
            plan.stretches(lead, lead..lead + question).collect();
        // A reply can echo what a tool returned, which must never reach a user's message.
        let (mut items, mut turn_start, mut has_results) = (Vec::new(), 0, false);
        let mut end_turn = |items: &mut Vec<(usize, bool)>, has_results: bool| {
            if has_results {
                let turn = items.split_off(turn_start);
                items.extend(turn.into_iter().filter(|&(_, is_sent)| is_sent));
            }
            turn_start = items.len() + 1;
        };
        for (indexes, fate) in stretches.into_iter().rev() {
            for index in indexes.rev() {
                let role = transcript[index].role;
                if role == Role::User {
                    let follows_result = index > 0 && transcript[index - 1].role == Role::Tool;
                    end_turn(&mut items, std::mem::take(&mut has_results) || follows_result);
                }
                // A server's own tool has its call and its result inside the reply.
                has_results |=
                    role == Role::Tool || !transcript.calls_of(&transcript[index]).is_empty();
                if matches!(role, Role::User | Role::Assistant) {
                    items.push((index - lead, fate != Fate::Dropped));
                }
            }
        }
        end_turn(&mut items, has_results);
        let said = plan.additions().iter().filter(|it| !it.purpose.rides_in_result());
        let mut quoted: Vec<Piece> = said.flat_map(|it| it.pieces.iter().copied()).collect();
        quoted.sort_unstable();
        Self { request, question, items, quoted }
    }

    /// Whether anything could be recalled that the model does not see. In an agent's run, seldom.
    pub(super) fn has_news(&self) -> bool {
        let is_news = |it: Source| {
            scan::passages(it.bytes).any(|range| !self.is_quoted(&it.piece(range, Style::Passage)))
        };
        self.items.iter().any(|&(position, is_sent)| !is_sent && self.prose(position).any(is_news))
    }

    /// Newest message first.
    pub(super) fn read(&self, query: &mut Query) -> (Vec<Passage>, Vec<Hit>) {
        let transcript = &self.request.transcript;
        let (mut passages, mut hits, mut left) = (Vec::new(), Vec::<Hit>::new(), MAX_READ_BYTES);
        let mut newest_hit: Vec<Option<usize>> = vec![None; query.len()];
        // A match that was said again later, or is the question itself, tells nothing new.
        let asked = self.prose(self.question).map(|it| it.bytes);
        let mut matches: foldhash::HashSet<_> =
            asked.filter(|it| it.len() <= MAX_QUESTION_BYTES).collect();
        matches.reserve(self.request.body.len().min(MAX_READ_BYTES) / BYTES_A_MATCH);
        for &(position, is_sent) in &self.items {
            if left == 0 || query.len() == 0 || passages.len() == MAX_PASSAGES {
                break;
            }
            for source in self.prose(position).rev() {
                let text = &source.bytes[..escape::floor_boundary(source.bytes, left)];
                left = left.saturating_sub(source.bytes.len());
                let prior = rank::prior(transcript[transcript.lead() + position].role, text.len());
                for range in scan::passages(text).take(MAX_PASSAGES - passages.len()) {
                    let (passage, own) = (passages.len() as u32, hits.len());
                    let terms = query.find(&text[range.clone()], |term| match newest_hit[term] {
                        Some(at) if at >= own => hits[at].times = hits[at].times.saturating_add(1),
                        _ => {
                            newest_hit[term] = Some(hits.len());
                            hits.push(Hit { passage, term: term as u8, times: 1 });
                        }
                    });
                    let is_repeated = hits.len() > own && !matches.insert(&text[range.clone()]);
                    let piece = source.piece(range, Style::Passage);
                    let is_sent = is_sent || is_repeated || self.is_quoted(&piece);
                    passages.push(Passage {
                        piece,
                        prior,
                        is_sent,
                        terms,
                        score: 0.0,
                        weight: 0.0,
                    });
                }
            }
        }
        (passages, hits)
    }

    fn prose(&self, position: usize) -> impl DoubleEndedIterator<Item = Source<'a>> {
        Source::all(self.request, position).filter(|it| it.kind == TextKind::Prose)
    }

    fn is_quoted(&self, piece: &Piece) -> bool {
        let middle = (piece.item, piece.text, piece.start.midpoint(piece.end));
        let next = self.quoted.partition_point(|it| (it.item, it.text, it.end) <= middle);
        self.quoted.get(next).is_some_and(|it| (it.item, it.text, it.start) <= middle)
    }
}
