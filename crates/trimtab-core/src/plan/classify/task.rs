//! Finds what the user has asked for, and what the conversation was set up with.

use std::ops::Range;

use super::{History, tools};
use crate::types::facts::Speaker;
use crate::types::transcript::Role;

/// A typed message of fewer bytes leans on what came before it, as "Do B." and "go on" do.
const SUBSTANTIAL: usize = 200;
/// In a chat, a message is no longer the subject once so many shorter ones have followed it.
const MAX_CHAT_FOLLOW_UPS: usize = 3;
/// An agent's task lasts through more of them, and through any number of up to so many bytes, as "go on" is.
const MAX_WORK_FOLLOW_UPS: usize = 6;
const NUDGE: usize = 40;
/// Once it is over, so many of the newest messages stand for it.
const LATEST_WORK: usize = 3;
/// The share of the room that follow-ups may take. Notes quote the older ones.
const FOLLOW_UPS: f64 = 0.15;
/// A message of fewer bytes, and under a third of the task's size, adds to that task and starts no new one.
const ASIDE: usize = 600;
/// A reply asks something if it has a question mark within so many bytes of its end.
const QUESTION: usize = 400;

/// The first task is looked for among so many of the user's messages.
const MAX_OPENING_TURNS: usize = 6;
/// A first message this many times shorter than the second is a greeting.
const GREETING: f64 = 4.0;
/// A reply of up to so many tokens is a bare acknowledgement, of a message of at least the second size.
const ACKNOWLEDGEMENT: f64 = 48.0;
const ACKNOWLEDGED: f64 = 256.0;
/// Where more messages are answered so briefly, that is just how the conversation goes, and only the first may count.
const MAX_ACKNOWLEDGED: usize = 4;

/// A message that holds the user's own words, and the turn that it opens.
pub(super) struct Typed {
    pub(super) at: usize,
    /// Of the user's own prose, in bytes. What they pasted states no task.
    size: usize,
    /// It can stand by itself as a task.
    is_substantial: bool,
    /// The client has put its own rules or environment in the same message.
    has_markup: bool,
    /// All that follows, up to the next such message.
    rest: Range<usize>,
}

pub(super) fn typed(history: &History) -> Vec<Typed> {
    let (mut all, mut end) = (Vec::new(), history.len());
    for (at, _) in history.newest_first().filter(|(_, item)| item.role == Role::User) {
        let facts = history.facts(at);
        if facts.speaker == Speaker::User && !tools::is_skill_text(history, at) {
            let rest = at + 1..std::mem::replace(&mut end, at);
            all.push(Typed {
                at,
                size: facts.prose,
                is_substantial: false,
                has_markup: facts.has_markup,
                rest,
            });
        }
    }
    all.reverse();
    // Of several messages before the first reply, only the last is the user's.
    let unanswered = all.iter().take_while(|typed| !typed.has(history, Role::Assistant)).count();
    all.drain(..unanswered.min(all.len().saturating_sub(1)));
    let mut task_size = 0;
    for typed in &mut all {
        typed.is_substantial = typed.size >= (task_size / 3).clamp(SUBSTANTIAL, ASIDE);
        task_size = if typed.is_substantial { typed.size } else { task_size };
    }
    all
}

impl Typed {
    fn has(&self, history: &History, role: Role) -> bool {
        self.rest.clone().any(|at| history.item(at).role == role)
    }

    /// Whether the model called a tool for it.
    fn is_work(&self, history: &History) -> bool {
        let is_result = |at: usize| {
            history.item(at).role == Role::User && history.facts(at).speaker == Speaker::Tool
        };
        self.has(history, Role::Tool) || self.rest.clone().any(is_result)
    }

    /// Whether it only hands over material, as a message with files does in aider.
    fn is_material(&self, history: &History) -> bool {
        let reply = || self.rest.clone().map(|at| history.whole_cost(at)).sum::<f64>();
        self.rest.len() == 1
            && reply() <= ACKNOWLEDGEMENT
            && history.whole_cost(self.at) >= ACKNOWLEDGED
    }
}

/// The typed messages from the newest substantial one on, or all if none is substantial. Only
/// the latest, if the conversation has moved on from that one.
pub(super) fn current<'a>(history: &'a History) -> &'a [Typed] {
    let all = &history.typed;
    let current = &all[all.iter().rposition(|it| it.is_substantial).unwrap_or(0)..];
    let follow_ups = current.get(1..).unwrap_or_default();
    let is_work = current.iter().any(|it| it.is_work(history));
    let beyond_nudges = follow_ups.iter().filter(|it| it.size > NUDGE).count();
    let kept = match is_work {
        true if beyond_nudges > MAX_WORK_FOLLOW_UPS => LATEST_WORK,
        false if follow_ups.len() > MAX_CHAT_FOLLOW_UPS => 1,
        _ => current.len(),
    };
    &current[current.len() - kept..]
}

/// The message that states the current task, the user's newest, and the reply that it answers.
pub(super) fn statement(history: &History) -> Vec<usize> {
    let current = current(history);
    let newest = current.last().into_iter().flat_map(|it| with_question(history, it));
    newest.chain(current.first().map(|it| it.at)).collect()
}

/// What the user has typed since, each with the reply that it answers, from the newest back. One
/// without its reply would keep that anyway, so that roles alternate.
pub(super) fn follow_ups(history: &History) -> Vec<usize> {
    let mut left = FOLLOW_UPS * history.room;
    let exchanges =
        current(history).iter().rev().map(|it| Vec::from_iter(with_question(history, it)));
    let fits = |exchange: &Vec<usize>| {
        left -= exchange.iter().map(|&at| history.cost_of_keeping(at)).sum::<f64>();
        left >= 0.0
    };
    exchanges.take_while(fits).flatten().collect()
}

fn with_question(history: &History, typed: &Typed) -> impl Iterator<Item = usize> {
    let mut earlier = (history.first_shown..typed.at).rev();
    let reply = earlier.find(|&at| matches!(history.item(at).role, Role::Assistant | Role::Tool));
    let asks = |at| {
        history
            .texts(at)
            .last()
            .is_some_and(|text| text.iter().rev().take(QUESTION).any(|&it| it == b'?'))
    };
    let is_answered = |at| !typed.is_substantial || typed.size < ASIDE && asks(at);
    let question = reply.filter(|&at| history.item(at).role == Role::Assistant && is_answered(at));
    [typed.at].into_iter().chain(question)
}

/// The user messages up to the first task, and later ones that only hand over material.
pub(super) fn opening(history: &History) -> Vec<usize> {
    let typed = &history.typed;
    if !history.policy.keep_first || history.request.is_sliding {
        return Vec::new();
    }
    let start = &typed[..typed.len().min(MAX_OPENING_TURNS)];
    let cost = |typed: &Typed| history.whole_cost(typed.at);
    let is_greeted = matches!(start, [first, second, ..] if cost(first) < ACKNOWLEDGEMENT.min(cost(second) / GREETING));
    // For an agent, the first task is the first message that leads to a call.
    let worked_on = start.iter().position(|it| it.is_work(history));
    let (own, later) = typed.split_at(start.len().min(1 + worked_on.unwrap_or(is_greeted.into())));
    let is_finished = |it: &Typed| {
        !it.has_markup && it.is_work(history) && later.iter().any(|it| it.is_substantial)
    };
    let mut material: Vec<&Typed> =
        later.iter().filter(|it| it.is_material(history)).take(MAX_ACKNOWLEDGED + 1).collect();
    if material.len() > MAX_ACKNOWLEDGED {
        // A client that hands over files does so before the user's first long message.
        material.truncate(usize::from(
            cost(&typed[0]) < ACKNOWLEDGED && material[0].at <= start[start.len() - 1].at,
        ));
    }

    let before_reply = (history.first_shown..history.len())
        .take_while(|&at| history.item(at).role != Role::Assistant);
    let set_up = before_reply
        .filter(|&at| history.item(at).role == Role::User && own.iter().all(|it| it.at != at));
    own.iter().filter(|it| !is_finished(it)).chain(material).map(|it| it.at).chain(set_up).collect()
}
