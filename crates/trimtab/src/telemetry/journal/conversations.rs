//! The recent conversations, each with its latest requests and a view of the newest.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde::Serialize;
use trimtab_core::{Budget, ConversationView, Cuts, MessageView, Mode};

use crate::telemetry::{Ending, Names, Record, RequestId, hex_digits, now_ms};

/// At this many, the oldest are evicted down to the two numbers below. One-shot and multi-request
/// conversations are evicted separately, so that the former cannot push out the latter.
const MAX_CONVERSATIONS: usize = 320;
const KEPT_RETURNING: usize = 192;
const KEPT_ONE_SHOTS: usize = 64;
const MAX_STEPS: usize = 256;
const MAX_LISTED: usize = 50;

#[derive(Default)]
pub(super) struct Conversations {
    by_id: HashMap<u64, Box<Conversation>>,
    requests: u64,
}

#[derive(Clone)]
pub(super) struct Conversation {
    head: Head,
    /// The number of its newest request among all.
    newest: u64,
    steps: VecDeque<Step>,
    view: ConversationView,
}

#[derive(Clone, Serialize)]
struct Head {
    #[serde(flatten)]
    names: Arc<Names>,
    format: &'static str,
    mode: Mode,
    budget: Budget,
    requests: u64,
    moves: u64,
    #[serde(flatten)]
    cuts: Cuts,
    notes: u32,
    recalled: u32,
}

#[derive(Clone, Copy, Serialize)]
struct Step {
    request_id: RequestId,
    time_ms: u64,
    original_estimate: u32,
    estimate: u32,
    effective_budget: u32,
    moved: bool,
    resends: u32,
    ending: Ending,
}

#[derive(Serialize)]
pub(super) struct Listed {
    id: String,
    #[serde(flatten)]
    head: Head,
    last: Option<Step>,
}

#[derive(Serialize)]
pub(crate) struct Detail {
    #[serde(flatten)]
    listed: Listed,
    steps: VecDeque<Step>,
    messages: Vec<MessageView>,
}

/// How a request differs from its conversation's last.
pub(super) struct Change {
    pub(super) reused: u32,
    pub(super) has_moved: bool,
    pub(super) has_new_budget: bool,
}

impl Conversations {
    pub(super) fn record(&mut self, record: &Record) -> Change {
        let (origin, exchange, ending) = (&record.origin, &record.exchange, record.ending);
        if self.by_id.len() >= MAX_CONVERSATIONS {
            self.evict();
        }
        self.requests += 1;
        let (budget, cuts, mode) = (*exchange.budget(), exchange.cuts(), exchange.mode());
        let conversation = self.by_id.entry(origin.conversation).or_insert_with(|| {
            let (names, format, cuts) =
                (Arc::clone(&origin.names), exchange.request().format().label(), Cuts::default());
            let head = Head {
                names,
                format,
                mode,
                budget,
                requests: 0,
                moves: 0,
                cuts,
                notes: 0,
                recalled: 0,
            };
            Box::new(Conversation {
                head,
                newest: 0,
                steps: VecDeque::new(),
                view: ConversationView::default(),
            })
        });
        let (head, last) = (&mut conversation.head, conversation.steps.back());
        let change = Change {
            reused: exchange.update_view(&mut conversation.view),
            has_moved: record.accepted.is_some() && exchange.has_moved(),
            has_new_budget: head.budget != budget
                || last.is_none_or(|last| last.ending != Ending::Served),
        };
        (head.requests, head.moves) = (head.requests + 1, head.moves + u64::from(change.has_moved));
        (head.mode, head.budget, head.cuts) = (mode, budget, cuts);
        (head.notes, head.recalled, conversation.newest) =
            (exchange.notes_tokens(), exchange.recalled_tokens(), self.requests);
        conversation.steps.drain(..conversation.steps.len().saturating_sub(MAX_STEPS - 1));
        conversation.steps.push_back(Step {
            request_id: origin.request_id,
            time_ms: now_ms(),
            original_estimate: exchange.original_estimate(),
            estimate: exchange.estimate(),
            effective_budget: budget.effective_budget,
            moved: change.has_moved,
            resends: exchange.resends(),
            ending,
        });
        change
    }

    fn evict(&mut self) {
        let is_returning = |conversation: &Conversation| conversation.head.requests > 1;
        let oldest_kept = [(false, KEPT_ONE_SHOTS), (true, KEPT_RETURNING)].map(|(kind, kept)| {
            let alike =
                self.by_id.values().filter(|conversation| is_returning(conversation) == kind);
            let mut newest: Vec<_> =
                alike.map(|conversation| Reverse(conversation.newest)).collect();
            if newest.len() > kept { newest.select_nth_unstable(kept - 1).1.0 } else { 0 }
        });
        self.by_id.retain(|_, conversation| {
            conversation.newest >= oldest_kept[usize::from(is_returning(conversation))]
        });
    }

    /// Newest first.
    pub(super) fn list(&self, search: &str) -> Vec<Listed> {
        let is_found = |id: [u8; 16]| id.starts_with(search.as_bytes());
        let is_wanted = |&(id, conversation): &(u64, &Conversation)| {
            is_found(hex_digits(id))
                || conversation.steps.iter().any(|step| is_found(step.request_id.digits()))
        };
        let mut found: Vec<_> = self
            .by_id
            .iter()
            .map(|(&id, conversation)| (id, &**conversation))
            .filter(is_wanted)
            .collect();
        found.sort_unstable_by_key(|(_, conversation)| Reverse(conversation.newest));
        found
            .into_iter()
            .take(MAX_LISTED)
            .map(|(id, conversation)| conversation.listed(id))
            .collect()
    }

    pub(super) fn get(&self, id: u64) -> Option<&Conversation> {
        self.by_id.get(&id).map(Box::as_ref)
    }
}

impl Conversation {
    fn listed(&self, id: u64) -> Listed {
        Listed {
            id: format!("{id:016x}"),
            head: self.head.clone(),
            last: self.steps.back().copied(),
        }
    }

    pub(super) fn into_detail(self, id: u64) -> Detail {
        Detail { listed: self.listed(id), messages: self.view.messages(), steps: self.steps }
    }
}
