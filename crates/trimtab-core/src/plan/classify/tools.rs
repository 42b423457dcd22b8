//! Finds the results that a tool could not give again: what the user decided, skills, the plan, and running jobs.

use foldhash::{HashMap, HashSet};

use super::History;
use crate::types::facts::{Action, Kind, Outcome, Speaker};
use crate::types::transcript::{Call, Role};

/// A larger result than this share of the room does not stay just for words of the user's in it, since
/// the notes quote those.
const MAX_BESIDE_WORDS: f64 = 0.03;

/// Newest first.
pub(super) fn decisions(history: &History) -> Vec<usize> {
    let mut planners = HashSet::default();
    let is_decision = |&at: &usize| match history.item(at).role {
        Role::User => relays_user(history, at) || is_skill_text(history, at),
        Role::Tool
            if is_kept_tool(history, at)
                || any_action(history, at, |it| it.kind == Kind::Plans) =>
        {
            planners.insert(tool(history, at)) || is_users_answer(history, at)
        }
        Role::Tool => {
            is_users_answer(history, at)
                || any_action(history, at, |it| it.kind == Kind::LoadsSkill)
        }
        _ => false,
    };
    history.newest_first().map(|(at, _)| at).filter(is_decision).collect()
}

/// The results that started jobs which have not been seen to end, newest first.
pub(super) fn running_jobs(history: &History) -> Vec<usize> {
    let mut started = HashMap::default();
    for at in (history.first_shown..history.len())
        .filter(|&at| matches!(history.item(at).role, Role::Tool | Role::User))
    {
        let facts = history.facts(at);
        let running = || {
            facts.actions.iter().filter_map(|it| {
                if let Outcome::Running(job) = it.outcome { Some(job) } else { None }
            })
        };
        let ended =
            facts.jobs.iter().filter(|job| facts.ends_jobs && running().all(|it| it != **job));
        // A job that another has handed on to was started by that one's call.
        let starter = ended.filter_map(|job| started.remove(job)).min().unwrap_or(at);
        running().for_each(|job| _ = started.entry(job).or_insert(starter));
    }
    let mut starters = Vec::from_iter(started.into_values());
    starters.sort_unstable_by(|a, b| b.cmp(a));
    starters
}

/// Without its result, such a call would look as if it had simply been carried out.
pub(super) fn is_never_cleared(history: &History, at: usize) -> bool {
    is_kept_tool(history, at) || is_users_answer(history, at)
}

/// Claude Code puts a skill's instructions in the user's role, right after the result of loading it.
pub(super) fn is_skill_text(history: &History, at: usize) -> bool {
    let follows_skill = || {
        at > 0
            && history.item(at - 1).role == Role::Tool
            && any_action(history, at - 1, |it| it.kind == Kind::LoadsSkill)
    };
    history.item(at).role == Role::User
        && follows_skill()
        && history.whole_cost(at) > 4.0 * history.whole_cost(at - 1)
}

fn is_users_answer(history: &History, at: usize) -> bool {
    any_action(history, at, |it| it.kind == Kind::Asks || it.outcome == Outcome::Refused)
        || relays_user(history, at)
}

fn relays_user(history: &History, at: usize) -> bool {
    let facts = history.facts(at);
    let is_quoted = history.policy.notes > 0.0 && history.item(at).role == Role::Tool;
    let is_mostly_output = || {
        let words: usize = facts.typed.iter().map(|it| it.len()).sum();
        history.whole_cost(at) > MAX_BESIDE_WORDS * history.room
            && 2 * words < history.texts(at).map(<[u8]>::len).sum()
    };
    facts.speaker == Speaker::Tool && !facts.typed.is_empty() && !(is_quoted && is_mostly_output())
}

fn any_action(history: &History, at: usize, holds: fn(&Action) -> bool) -> bool {
    history.facts(at).actions.iter().any(holds)
}

/// The tool that a result is from, by the hash of its name.
fn tool(history: &History, at: usize) -> Option<u32> {
    history.transcript().call_of(history.item(at)).map(|call| call.tool)
}

fn is_kept_tool(history: &History, at: usize) -> bool {
    history
        .policy
        .keep_tools
        .iter()
        .any(|kept| tool(history, at) == Some(Call::short_hash(kept.as_bytes())))
}
