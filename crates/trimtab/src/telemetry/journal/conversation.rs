//! One conversation: its latest requests and cuts, and a view of the newest request.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trimtab_core::bill::Bill;
use trimtab_core::{
    Budget, ConversationView, Cuts, Event, MessageView, Mode, OverflowKind, Overlap, Stretch,
};

use super::billing::{self, Ledger, Statement};
use crate::telemetry::{Ending, Names, Record, RequestId, Tags, hex_digits, now_ms};

const MAX_STEPS: usize = 256;
const MAX_MINUTES: usize = 2_048;
const MINUTE_MS: u64 = 60_000;
const MAX_CUTS: usize = 64;
/// The oldest cuts are forgotten while all together have more stretches than this.
const MAX_STRETCHES: usize = 4_096;
/// The fewest characters of an id that are searched for.
const MIN_ID: usize = 4;
/// The word that finds the conversations in which a request has failed.
const FAILED: &str = "failed";

#[derive(Clone)]
pub(super) struct Conversation {
    head: ConversationSummary,
    /// The number of its newest request among all.
    pub(super) newest: u64,
    pub(super) offers_tools: bool,
    /// Whether the conversation has grown. If not, it is a one-shot, though its request may have
    /// been sent several times.
    pub(super) has_grown: bool,
    /// Whether the upstream has accepted one of its requests since the journal has had it.
    has_delivered: bool,
    steps: VecDeque<RequestSummary>,
    /// The newest minutes in which it sent a request.
    minutes: VecDeque<u64>,
    cuts: VecDeque<Cut>,
    /// How many messages the last accepted request had dropped, cleared and clipped.
    taken: [u32; 3],
    view: ConversationView,
    /// What the view has moved by since the last accepted request, which is the one in the cache.
    undelivered: Option<Overlap>,
    ledger: Ledger,
}

#[derive(Clone, Serialize)]
struct ConversationSummary {
    #[serde(serialize_with = "crate::telemetry::as_hex")]
    id: u64,
    #[serde(flatten)]
    names: Arc<Names>,
    format: &'static str,
    first_ms: u64,
    requests: u64,
    moves: u64,
    failures: u64,
    /// Requests that the upstream refused as too long, and those of them that a resend recovered.
    overflows: u64,
    recovered: u64,
    truncations: u64,
    tokens_not_sent: u64,
    #[serde(serialize_with = "billing::of_conversation")]
    bill: Bill,
    /// The remaining fields describe the newest request.
    mode: Mode,
    budget: Budget,
    #[serde(flatten)]
    cuts: Cuts,
    notes: u32,
    recalled: u32,
}

#[derive(Clone, Serialize)]
struct RequestSummary {
    request_id: RequestId,
    #[serde(flatten)]
    tags: Tags,
    time_ms: u64,
    messages: usize,
    original_estimate: u32,
    estimate: u32,
    effective_budget: u32,
    moved: bool,
    /// The number of the cut that it was sent under, if any.
    cut: Option<u64>,
    overflow: Option<OverflowKind>,
    resends: u32,
    was_sent: bool,
    ending: Ending,
}

#[derive(Clone, Serialize)]
struct Cut {
    /// The cut's number, counted from 1.
    number: u64,
    request_id: RequestId,
    time_ms: u64,
    original_estimate: u32,
    estimate: u32,
    stretches: Vec<Stretch>,
}

#[derive(Serialize)]
pub(super) struct Listed {
    #[serde(flatten)]
    head: ConversationSummary,
    last: Option<RequestSummary>,
}

#[derive(Serialize)]
pub(crate) struct Detail {
    #[serde(flatten)]
    listed: Listed,
    steps: VecDeque<RequestSummary>,
    cuts: VecDeque<Cut>,
    messages: Vec<MessageView>,
    /// Whether the search that is in force finds it.
    is_found: bool,
}

/// What `trimtab status` shows. Tokens are estimates.
#[derive(Serialize)]
pub(crate) struct Brief {
    #[serde(serialize_with = "crate::telemetry::as_hex")]
    conversation: u64,
    #[serde(flatten)]
    names: Arc<Names>,
    mode: Mode,
    requests: u64,
    cuts: u64,
    sent_tokens: u32,
    total_tokens: u32,
    budget: u32,
    /// All that cuts have kept from the upstream. Most of it would have been cached, so `bill` tells the saving.
    saved_tokens: u64,
    #[serde(flatten)]
    bill: Statement,
}

/// A conversation's sums, which are saved with its cut. Without them, a resumed one would show all
/// that its cuts save, and nothing of what they have cost.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    requests: u64,
    moves: u64,
    taken: [u32; 3],
    tokens_not_sent: u64,
    bill: Bill,
    ledger: Ledger,
}

/// What a request adds to its conversation.
pub(super) struct Change {
    pub(super) bill: Bill,
    pub(super) is_new_cut: bool,
    pub(super) has_new_budget: bool,
}

impl Conversation {
    pub(super) fn new(Record { origin, exchange, .. }: &Record, earlier: Tally) -> Self {
        let Tally { requests, moves, taken, tokens_not_sent, bill, ledger } = earlier;
        let head = ConversationSummary {
            id: origin.conversation,
            names: Arc::clone(&origin.names),
            format: exchange.request().format().label(),
            first_ms: now_ms(),
            requests,
            moves,
            failures: 0,
            overflows: 0,
            recovered: 0,
            truncations: 0,
            tokens_not_sent,
            bill,
            mode: exchange.mode(),
            budget: *exchange.budget(),
            cuts: Cuts::default(),
            notes: 0,
            recalled: 0,
        };
        let (steps, minutes, cuts, view) = Default::default();
        Self {
            head,
            newest: 0,
            offers_tools: exchange.request().offers_tools(),
            has_grown: false,
            has_delivered: false,
            steps,
            minutes,
            cuts,
            taken,
            view,
            undelivered: None,
            ledger,
        }
    }

    pub(super) fn record(&mut self, record: &Record) -> Change {
        let Record { origin, exchange, .. } = record;
        let (original_estimate, estimate) = (exchange.original_estimate(), exchange.estimate());
        let budget = *exchange.budget();
        let has_new_budget = self.head.budget != budget
            || self.steps.back().is_none_or(|last| last.ending != Ending::Served);
        let overlap = exchange.update_view(&mut self.view);
        let overlap = self.undelivered.take().map_or(overlap, |earlier| earlier.then(overlap));
        let (bill, is_new_cut) = match record.accepted {
            Some(_) => self.accepted(record, overlap),
            None => {
                self.undelivered = Some(overlap);
                Default::default()
            }
        };
        let overflow = match record.last_overflow() {
            Some(&Event::Overflow { kind, .. }) => Some(kind),
            _ => None,
        };
        let (head, is_served) = (&mut self.head, record.ending == Ending::Served);
        head.requests += 1;
        head.moves += u64::from(is_new_cut);
        head.failures += u64::from(!is_served);
        head.overflows += u64::from(overflow == Some(OverflowKind::Refused));
        head.recovered += u64::from(overflow == Some(OverflowKind::Refused) && is_served);
        head.truncations += u64::from(overflow == Some(OverflowKind::Truncated));
        (head.mode, head.budget, head.cuts) = (exchange.mode(), budget, exchange.cuts());
        (head.notes, head.recalled) = (exchange.notes_tokens(), exchange.recalled_tokens());

        let (request_id, time_ms) = (origin.request_id, now_ms());
        if is_new_cut {
            let cut = Cut {
                number: head.moves,
                request_id,
                time_ms,
                original_estimate,
                estimate,
                stretches: exchange.stretches(),
            };
            push(&mut self.cuts, cut, MAX_CUTS);
            while self.cuts.len() > 1
                && self.cuts.iter().map(|it| it.stretches.len()).sum::<usize>() > MAX_STRETCHES
            {
                self.cuts.pop_front();
            }
        }
        let step = RequestSummary {
            request_id,
            tags: origin.tags.clone(),
            time_ms,
            messages: exchange.request().messages(),
            original_estimate,
            estimate,
            effective_budget: budget.effective_budget,
            moved: is_new_cut,
            cut: (taken(head.cuts) != [0; 3]).then_some(head.moves),
            overflow,
            resends: exchange.resends(),
            was_sent: record.was_sent(),
            ending: record.ending,
        };
        self.has_grown |= self.steps.back().is_some_and(|last| last.messages != step.messages);
        push(&mut self.steps, step, MAX_STEPS);
        for minute in [record.started_ms, time_ms].map(|it| it / MINUTE_MS) {
            if self.minutes.back() < Some(&minute) {
                push(&mut self.minutes, minute, MAX_MINUTES);
            }
        }
        Change { bill, is_new_cut, has_new_budget }
    }

    /// Returns the request's bill, and whether it has a new cut that takes messages.
    fn accepted(&mut self, record: &Record, mut overlap: Overlap) -> (Bill, bool) {
        let (exchange, head) = (&record.exchange, &mut self.head);
        // The view cannot tell what a resumed or forgotten conversation sent before. It goes on from that.
        if !std::mem::replace(&mut self.has_delivered, true) {
            let has_new_cut = exchange.has_moved();
            let sent =
                has_new_cut.then_some(overlap.fixed_tokens).filter(|_| head.bill.with.requests > 0);
            overlap =
                Overlap { original: None, sent, has_new_cut, added: 0, recalled: 0, ..overlap };
        }
        let bill = self.ledger.charge(record, overlap);
        head.bill += bill;
        head.tokens_not_sent +=
            u64::from(exchange.original_estimate().saturating_sub(exchange.estimate()));
        let before = std::mem::replace(&mut self.taken, taken(exchange.cuts()));
        let takes_more = self.taken.iter().zip(before).any(|(&now, before)| now > before);
        // A conversation that branches off another starts with that one's cut.
        (bill, takes_more && (exchange.has_moved() || head.moves == 0))
    }

    /// Whether `word`, in lower case, starts one of its ids or is part of its model's or its
    /// client's name, or is [`FAILED`] and true of it.
    pub(super) fn matches(&self, word: &str) -> bool {
        let starts = |id: &[u8]| {
            id.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()))
        };
        let client = self.steps.back().and_then(|step| step.tags.client.as_deref());
        let has_id = |RequestSummary { request_id, tags, .. }: &RequestSummary| {
            starts(&request_id.digits())
                || [&tags.client_request_id, &tags.trace_id]
                    .into_iter()
                    .flatten()
                    .any(|it| starts(it.as_bytes()))
        };
        // A few hex digits would start the id of some request in every conversation.
        let may_be_id = word.len() >= MIN_ID;
        client
            .into_iter()
            .chain([&*self.head.names.model])
            .any(|name| name.to_lowercase().contains(word))
            || word == FAILED && self.head.failures > 0
            || may_be_id && (starts(&hex_digits(self.head.id)) || self.steps.iter().any(has_id))
    }

    pub(super) fn tally(&self) -> Tally {
        let ConversationSummary { requests, moves, tokens_not_sent, bill, .. } = self.head;
        Tally {
            requests,
            moves,
            taken: self.taken,
            tokens_not_sent,
            bill,
            ledger: self.ledger.clone(),
        }
    }

    pub(super) fn is_cut(&self) -> bool {
        self.head.moves > 0
    }

    pub(super) fn was_active(&self, from_ms: u64, to_ms: u64) -> bool {
        self.minutes.iter().any(|it| (from_ms / MINUTE_MS..=to_ms / MINUTE_MS).contains(it))
    }

    pub(super) fn listed(&self) -> Listed {
        Listed { head: self.head.clone(), last: self.steps.back().cloned() }
    }

    /// Its requests, or only those that `session` sent.
    fn steps_of(&self, session: Option<&str>) -> impl DoubleEndedIterator<Item = &RequestSummary> {
        self.steps
            .iter()
            .filter(move |it| session.is_none() || it.tags.session.as_deref() == session)
    }

    pub(super) fn is_of(&self, session: Option<&str>) -> bool {
        self.steps_of(session).next_back().is_some()
    }

    pub(super) fn session(&self) -> Option<Arc<str>> {
        self.steps.iter().rev().find_map(|it| it.tags.session.clone())
    }

    pub(super) fn brief(&self, session: Option<&str>) -> Option<Brief> {
        let (head, last) = (&self.head, self.steps_of(session).next_back()?);
        let sent = self
            .steps_of(session)
            .rfind(|it| !matches!(it.ending, Ending::Refused(_) | Ending::Failed(_)));
        Some(Brief {
            conversation: head.id,
            names: Arc::clone(&head.names),
            mode: head.mode,
            requests: head.requests,
            cuts: head.moves,
            sent_tokens: sent.map_or(0, |it| it.estimate),
            total_tokens: sent.unwrap_or(last).original_estimate,
            budget: last.effective_budget,
            saved_tokens: head.tokens_not_sent,
            bill: Statement::of_conversation(&head.bill),
        })
    }

    pub(super) fn into_detail(self, is_found: bool) -> Detail {
        Detail {
            is_found,
            listed: self.listed(),
            messages: self.view.messages(),
            steps: self.steps,
            cuts: self.cuts,
        }
    }
}

/// Folded tools and excerpts change a prompt too, but take no message.
fn taken(cuts: Cuts) -> [u32; 3] {
    [cuts.dropped, cuts.cleared, cuts.clipped]
}

fn push<T>(latest: &mut VecDeque<T>, newest: T, most: usize) {
    latest.drain(..latest.len().saturating_sub(most - 1));
    latest.push_back(newest);
}
