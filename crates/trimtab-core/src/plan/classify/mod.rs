//! Gives each item of the history its [`Priority`]. A new rule is a new row of [`RULES`].

mod task;
mod tools;

use foldhash::HashSet;

use super::entry::{Entry, Priority, Standing};
use super::planner::Planner;
use crate::estimate::Estimator;
use crate::history::{self, source::Source};
use crate::types::facts::Facts;
use crate::types::plan::{Fate, Plan};
use crate::types::policy::Policy;
use crate::types::request::Request;
use crate::types::transcript::{Item, Landmark, Nature, Role, Transcript};

/// Finds the indexes of the items that a rule is about, the most important first.
type Rule = fn(&History) -> Vec<usize>;

/// Each rule with the priority that it gives, and the share of the room that it may claim. What a
/// rule finds beyond its share is ordinary history, so that no kind of item can starve the rest.
/// An item that several rules claim has the highest of their priorities.
const RULES: [(Rule, Priority, f64); 13] = [
    (|history| history.pins.to_vec(), Priority::Pinned, f64::INFINITY),
    (needed_now, Priority::Needed, f64::INFINITY),
    (brief_instructions, Priority::Needed, f64::INFINITY),
    (instructions, Priority::InForce, f64::INFINITY),
    (open_calls, Priority::InForce, 0.5),
    (first_thought, Priority::InForce, f64::INFINITY),
    (cited_sources, Priority::InForce, f64::INFINITY),
    (task::statement, Priority::Task, f64::INFINITY),
    (task::follow_ups, Priority::Task, f64::INFINITY),
    (task::opening, Priority::Opening, f64::INFINITY),
    (tools::running_jobs, Priority::InForce, 0.05),
    (tools::decisions, Priority::Decision, 0.35),
    (unknown, Priority::Unknown, 0.5),
];

/// Once instructions take this share of the room, the oldest may go, down to the second share.
const CROWDED: f64 = 0.75;
const THINNED: f64 = 0.5;
/// More instructions than this are reminders that pile up, and they get only half of those shares.
const FEW: usize = 8;
/// Rules with a share get no more than all rules before them leave of this share of the room, so that
/// ordinary history has a floor. Each still gets the second share.
const ALL_RULES: f64 = 0.5;
const LEAST: f64 = 0.1;
/// Instructions of up to this many tokens in all are less than any margin, so dropping them gains nothing.
const BRIEF: f64 = 200.0;
/// The share of the room that cited sources may take.
const SOURCES: f64 = 0.6;
/// A marker in place of a result of fewer tokens would save next to nothing.
const MIN_CLEARED: f64 = 40.0;

/// All that the rules see.
pub(super) struct History<'a> {
    request: &'a Request,
    policy: &'a Policy,
    pins: &'a [usize],
    /// As the last plan left them.
    fates: Vec<Fate>,
    /// What an item costs under a fate.
    price: &'a dyn Fn(usize, Fate) -> f64,
    room: f64,
    strips_reasoning: bool,
    /// The first item that the model sees.
    first_shown: usize,
    /// The user's own messages, oldest first.
    typed: Vec<task::Typed>,
}

impl<'a> History<'a> {
    pub(super) fn new(
        planner: &Planner<'a>,
        plan: &Plan,
        price: &'a dyn Fn(usize, Fate) -> f64,
        room: f64,
    ) -> Self {
        let Planner {
            estimator: Estimator { request, strips_reasoning, .. }, policy, pins, ..
        } = *planner;
        let (fates, first_shown) =
            (plan.all_fates(&request.transcript), request.transcript.first_shown());
        let mut history = Self {
            request,
            policy,
            pins,
            fates,
            price,
            room,
            strips_reasoning,
            first_shown,
            typed: Vec::new(),
        };
        history.typed = task::typed(&history);
        history
    }

    pub(super) fn entries(&self) -> Vec<Entry> {
        let mut entries: Vec<Entry> = (0..self.len()).map(|at| self.entry(at)).collect();
        self.typed.iter().for_each(|typed| entries[typed.at].standing.opens_turn = true);
        history::repeats(self.request).for_each(|at| entries[at].priority = Priority::Repeat);
        for (rule, priority, share) in RULES {
            let is_claimed =
                |it: &&Entry| it.priority > Priority::History && it.priority < Priority::Needed;
            let unclaimed = ALL_RULES * self.room
                - entries.iter().filter(is_claimed).map(|it| it.cost).sum::<f64>();
            let (mut left, mut paid) =
                ((share * self.room).min(unclaimed.max(LEAST * self.room)), HashSet::default());
            for at in rule(self) {
                let is_paid = share.is_infinite()
                    || entries[at].priority > priority
                    || paid.contains(&entries[at].step);
                let cost = if is_paid { 0.0 } else { self.cost_of_keeping(at) };
                if cost <= left || is_paid {
                    left -= cost;
                    paid.insert(entries[at].step);
                    entries[at].priority = entries[at].priority.max(priority);
                }
            }
        }
        self.pins.iter().for_each(|&at| entries[at].may_clear = false);
        entries
    }

    /// The index of the message that states the current task.
    pub(super) fn task(&self) -> usize {
        task::current(self).first().map_or(0, |it| it.at)
    }

    /// Whether these entries have dropped an instruction that the last plan kept.
    pub(super) fn loses_instruction(&self, entries: &[Entry]) -> bool {
        let is_lost =
            |&at: &usize| entries[at].fate == Fate::Dropped && self.fates[at] != Fate::Dropped;
        distinct_instructions(self).iter().any(is_lost)
    }

    fn entry(&self, at: usize) -> Entry {
        let (item, fate) = (self.item(at), self.fates[at]);
        let cost = (self.price)(at, fate);
        let has_text = !item.value.is_empty() || self.transcript().prose_of(item).next().is_some();
        Entry {
            role: item.role,
            standing: Standing {
                opens_turn: false,
                shares_message: at > 0 && self.item(at - 1).message == item.message,
                is_before_reply: item.is_before_reply && at >= self.transcript().lead(),
            },
            step: item.step as usize,
            call: self.transcript().call_of(item).map(|call| call.item as usize),
            priority: Priority::History,
            may_clear: item.role == Role::Tool
                && has_text
                && (fate != Fate::Kept || cost >= MIN_CLEARED)
                && !tools::is_never_cleared(self, at),
            fate,
            cost,
        }
    }

    /// A result cannot stay without its call, so that counts too.
    fn cost_of_keeping(&self, at: usize) -> f64 {
        let step = self.item(at).step as usize;
        let others = (step..at).take_while(|&it| self.item(it).role != Role::Tool);
        others.chain([at]).map(|it| self.whole_cost(it)).sum()
    }

    fn whole_cost(&self, at: usize) -> f64 {
        (self.price)(at, Fate::Kept)
    }

    fn transcript(&self) -> &'a Transcript {
        &self.request.transcript
    }

    fn len(&self) -> usize {
        self.fates.len()
    }

    fn item(&self, at: usize) -> &'a Item {
        &self.transcript()[at]
    }

    /// Of the items that the model sees.
    fn newest_first(&self) -> impl Iterator<Item = (usize, &'a Item)> {
        (self.first_shown..self.len()).rev().map(|at| (at, self.item(at)))
    }

    fn facts(&self, at: usize) -> &'a Facts {
        history::facts(self.request, at)
    }

    /// An item's texts that may be edited, as they stand inside their JSON strings.
    fn texts(&self, at: usize) -> impl Iterator<Item = &'a [u8]> {
        Source::prose(self.request, at).map(|it| it.bytes)
    }
}

/// The final step, results that the model has not read, and the newest user message. The system prompt
/// and what a summary hides cost the history nothing, and so stay too.
fn needed_now(history: &History) -> Vec<usize> {
    let transcript = history.transcript();
    (transcript.ending()..transcript.len())
        .chain(transcript.newest_user())
        .chain(0..history.first_shown)
        .collect()
}

/// System messages and settings. If they crowd out all else, the oldest go first, since a later
/// one may repeal an earlier one.
fn instructions(history: &History) -> Vec<usize> {
    let mut all = distinct_instructions(history);
    all.retain(|&at| history.fates[at] != Fate::Dropped);
    let costs = all.iter().scan(0.0, |total, &at| {
        // One that must stand before a reply keeps a reply too.
        let reply =
            Some(at + 1).filter(|&next| history.item(at).is_before_reply && next < history.len());
        *total += history.cost_of_keeping(at) + reply.map_or(0.0, |it| history.whole_cost(it));
        Some(*total)
    });
    let totals: Vec<f64> = costs.collect();
    let room = if all.len() > FEW { history.room / 2.0 } else { history.room };
    if totals.last().is_some_and(|&total| total > CROWDED * room) {
        all.truncate(totals.partition_point(|&total| total <= THINNED * room).max(1));
    }
    all
}

/// The newest instructions, as far as they cost next to nothing. One may end what the system prompt orders.
fn brief_instructions(history: &History) -> Vec<usize> {
    let mut left = BRIEF;
    let is_brief = |&at: &usize| {
        left -= history.cost_of_keeping(at);
        left >= 0.0
    };
    instructions(history).into_iter().take_while(is_brief).collect()
}

/// Without the system messages that have lapsed, or that a later one repeats, as reminders do.
fn distinct_instructions(history: &History) -> Vec<usize> {
    let (transcript, mut said) = (history.transcript(), HashSet::default());
    let is_instruction = |&(at, item): &(usize, &Item)| match (item.nature, item.role) {
        (Nature::Setting, _) => true,
        (_, Role::System) if transcript.has_lapsed(at) => false,
        (Nature::Plain, Role::System) => said.insert(Vec::from_iter(history.texts(at))),
        _ => false,
    };
    history.newest_first().filter(is_instruction).map(|(at, _)| at).collect()
}

/// The newest result of each call that is still running. More results will need that call.
fn open_calls(history: &History) -> Vec<usize> {
    let mut answered = HashSet::default();
    let is_open = |(_, item): &(usize, &Item)| {
        let call = history.transcript().call_of(item);
        call.is_some_and(|call| answered.insert((call.item, call.id))) && item.is_running
    };
    history.newest_first().filter(is_open).map(|(at, _)| at).collect()
}

/// With extended thinking, a turn in progress is invalid without the reasoning that it opened with.
fn first_thought(history: &History) -> Vec<usize> {
    let transcript = history.transcript();
    let is_needed = history.request.needs_first_thought && !history.strips_reasoning;
    let first = is_needed.then(|| transcript.first_reply_of_turn()).flatten();
    Vec::from_iter(first.filter(|&index| transcript[index].is_signed))
}

/// Citations count sources from the first, so a reply that is still sent needs all before it.
fn cited_sources(history: &History) -> Vec<usize> {
    let transcript = history.transcript();
    let index = |landmark: &Landmark| transcript.item_at(landmark);
    let is_citing = |landmark: &Landmark| {
        matches!(landmark, Landmark::Citations(_))
            && history.fates[index(landmark)] != Fate::Dropped
    };
    let before =
        &transcript.landmarks()[..transcript.landmarks().iter().rposition(is_citing).unwrap_or(0)];
    let sources: Vec<usize> =
        before.iter().filter(|it| matches!(it, Landmark::Source(_))).map(index).collect();
    // It is all or none, because once one is gone the citations after it are taken out.
    let cost: f64 = sources.iter().map(|&at| history.whole_cost(at)).sum();
    if cost <= SOURCES * history.room { sources } else { Vec::new() }
}

fn unknown(history: &History) -> Vec<usize> {
    history
        .newest_first()
        .filter(|(_, item)| item.nature == Nature::Unknown)
        .map(|(at, _)| at)
        .collect()
}
