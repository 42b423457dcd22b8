//! Chooses which tools to fold, and how far.
//!
//! The choice depends on the tools, their use and the budget, and on nothing that is learned. So it
//! seldom changes, and conversations that are alike in those share their cached prefix.

use foldhash::HashSet;

use crate::base::escape;
use crate::base::rates::Vector;
use crate::base::text::{self, Counts};
use crate::edit::fold;
use crate::estimate::PRIOR;
use crate::history::{self, source::Source};
use crate::types::facts::Outcome;
use crate::types::folding::{Depth, Folding};
use crate::types::policy::Policy;
use crate::types::request::Request;
use crate::types::transcript::Call;
use crate::wire::tools::{self, Tool};

/// Tools are folded until they take no more than this share of the budget.
const SHARE: f64 = 0.2;
/// Each is tried in turn, so the longest texts are shortened first.
const DEPTHS: [Depth; 5] = [
    Depth { tool: 2_048, parameter: 512 },
    Depth { tool: 1_024, parameter: 256 },
    Depth { tool: 512, parameter: 128 },
    Depth { tool: 256, parameter: 64 },
    Depth { tool: 128, parameter: 48 },
];
/// A longer text is pasted material, whose words say nothing about which tool the user wants.
const MAX_NAMING_TEXT: usize = 16 << 10;

pub(super) fn choose(request: &Request, policy: &Policy, budget: u32) -> Option<Folding> {
    let mut counts = request.frame.counts.clone();
    request.leading_settings().for_each(|item| counts += &item.counts);
    let excess = PRIOR.cost_of(&counts) - SHARE * f64::from(budget);
    let transcript = &request.transcript;
    if !policy.fold_tools || excess <= 0.0 || transcript.len() == transcript.lead() {
        return None;
    }
    let calls = transcript.range(0..transcript.len()).flat_map(|item| transcript.calls_of(item));
    let kept = policy.keep_tools.iter().map(|name| Call::short_hash(name.as_bytes()));
    let in_use: HashSet<u32> =
        calls.map(|call| call.tool).chain(kept).chain(named(request)).collect();
    let mut unused = tools::of(request);
    unused.retain(|tool| !in_use.contains(&Call::short_hash(tool.name)));

    let list = request.tools_hash();
    let foldings = DEPTHS.into_iter().map(|depth| folded(&request.body, &unused, list, depth));
    let mut deepest = None;
    for folding in foldings.filter(|it| !it.tools.is_empty()) {
        if PRIOR.cost(&deepest.insert(folding).removed.clone().into()) >= excess {
            break;
        }
    }
    deepest
}

/// Whether a folded tool cannot wait for the next cut: it is asked for by name, or a call to it has
/// just failed.
pub(super) fn is_missed(request: &Request, folding: &Folding) -> bool {
    let transcript = &request.transcript;
    let has_failed = |index: usize| {
        transcript.call_of(&transcript[index]).is_some_and(|call| folding.has(call.tool))
            && history::facts(request, index).actions.iter().any(|it| it.outcome == Outcome::Failed)
    };
    (transcript.ending()..transcript.len()).any(has_failed)
        || named(request).into_iter().any(|name| folding.has(name))
}

fn folded(body: &[u8], unused: &[Tool], list: u64, depth: Depth) -> Folding {
    let (mut tools, mut before, mut after) = (Vec::new(), Counts::default(), Counts::default());
    for tool in unused {
        for patch in fold::patches(body, tool, depth) {
            text::count(&body[patch.span], &mut before);
            text::count(&patch.text, &mut after);
            tools.push(Call::short_hash(tool.name));
        }
    }
    tools.sort_unstable();
    tools.dedup();
    let mut removed = Vector::from(&before);
    removed.add_scaled(&Vector::from(&after), -1.0);
    Folding { list, tools, depth, removed: removed.into() }
}

/// The hash of each word in `tool_choice` and in the user's newest message. What a client has put
/// there in tags, such as a reminder that lists tools, is not the user's.
fn named(request: &Request) -> Vec<u32> {
    let typed = request
        .transcript
        .newest_user()
        .into_iter()
        .flat_map(|at| &history::facts(request, at).typed);
    let typed = typed.filter_map(|it| Some(&Source::of(request, it)?.bytes[it.range()]));
    let texts = typed.chain(request.tool_choice.clone().map(|span| &request.body[span]));
    let mut names = Vec::new();
    for text in texts.filter(|it| it.len() <= MAX_NAMING_TEXT) {
        let text: String = escape::characters(text).collect();
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"_-.".contains(it));
        names.extend(words.map(|word| Call::short_hash(word.trim_matches('.').as_bytes())));
    }
    names
}
