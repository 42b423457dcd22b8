//! Finds the results that a tool could not give again: what the user decided, skills, and the plan.

use foldhash::HashSet;

use super::History;
use crate::content::source::Source;
use crate::content::{markup, outcome};
use crate::types::transcript::Role;

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// It asks the user something.
    Question,
    /// It loads instructions.
    Skill,
    /// It holds the agent's todo list or plan, so only its newest call counts.
    Plan,
}

/// Agents name their tools in many ways, so a tool is known by a word in its name: `AskUserQuestion`,
/// `ask_followup_question` and `request_user_input` are all questions. The first row that fits counts.
const TOOLS: [(&str, Option<Purpose>); 4] = [
    ("list search create manage", None),
    (
        "ask question questions clarify input confirm approval human elicit respond",
        Some(Purpose::Question),
    ),
    ("skill skills", Some(Purpose::Skill)),
    ("todo todos todowrite plan", Some(Purpose::Plan)),
];

/// Newest first.
pub(super) fn decisions(history: &History) -> Vec<usize> {
    let mut planners = HashSet::default();
    let is_decision = |&at: &usize| match tool_name(history, at) {
        _ if relays_user(history, at) => true,
        None => is_skill_text(history, at),
        Some(_) if is_refusal(history, at) => true,
        Some(name) if is_kept_tool(history, name) || purpose(name) == Some(Purpose::Plan) => {
            planners.insert(name)
        }
        Some(name) => purpose(name).is_some(),
    };
    history.newest_first().map(|(at, _)| at).filter(is_decision).collect()
}

/// Without its result, such a call would look as if it had simply been carried out.
pub(super) fn is_never_cleared(history: &History, at: usize) -> bool {
    let is_kept = |name| is_kept_tool(history, name) || purpose(name) == Some(Purpose::Question);
    tool_name(history, at).is_some_and(is_kept)
        || is_refusal(history, at)
        || relays_user(history, at)
}

fn relays_user(history: &History, at: usize) -> bool {
    Source::is_result(history.request, at) && history.texts(at).take(2).any(markup::relays_user)
}

/// Claude Code puts a skill's instructions in the user's role, right after the result of loading it.
pub(super) fn is_skill_text(history: &History, at: usize) -> bool {
    let follows_skill = || tool_name(history, at.checked_sub(1)?).and_then(purpose);
    let is_longer = || history.whole_cost(at) > 4.0 * history.whole_cost(at - 1);
    history.item(at).role == Role::User && follows_skill() == Some(Purpose::Skill) && is_longer()
}

/// The name of the tool that a result is from.
fn tool_name<'a>(history: &History<'a>, at: usize) -> Option<&'a [u8]> {
    let (request, transcript) = (history.request, history.transcript());
    let call = transcript.call_of(history.item(at))?;
    let name = transcript.texts_of(&transcript[call.item as usize]).get(usize::from(call.name?))?;
    Some(&request.body[request.span(&name.place)])
}

fn is_kept_tool(history: &History, name: &[u8]) -> bool {
    history.policy.keep_tools.iter().any(|kept| kept.as_bytes() == name)
}

fn purpose(name: &[u8]) -> Option<Purpose> {
    let words = name.chunk_by(|last, next| last.is_ascii_alphabetic() && next.is_ascii_lowercase());
    let has = |known: &str| words.clone().any(|word| word.eq_ignore_ascii_case(known.as_bytes()));
    let fits = |(known, _): &&(&str, _)| known.split(' ').any(has);
    // `update_todo_list` writes the list, and lists nothing.
    TOOLS.iter().skip(usize::from(has("todo"))).find(fits)?.1
}

fn is_refusal(history: &History, at: usize) -> bool {
    history.texts(at).next().is_some_and(outcome::is_refusal)
}
