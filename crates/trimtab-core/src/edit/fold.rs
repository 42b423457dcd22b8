//! Shortens the prose of a tool's definition. Its name and all that constrains a call stay.

use crate::base::escape;
use crate::base::hash::join;
use crate::base::json::Span;
use crate::base::patch::Patch;
use crate::types::folding::{Depth, Folding};
use crate::types::request::Request;
use crate::types::transcript::Call;
use crate::wire::tools::{self, Tool};

const MARKER: &str = " [shortened]";
/// A tool that would lose fewer bytes is left whole.
const MIN_SAVED: usize = 64;

pub(crate) fn tools<'a>(request: &'a Request, folding: &Folding) -> impl Iterator<Item = Tool<'a>> {
    tools::of(request).into_iter().filter(|tool| folding.has(Call::short_hash(tool.name)))
}

pub(crate) fn digest(folding: &Folding) -> u64 {
    let Depth { tool, parameter } = folding.depth;
    folding.tools.iter().map(|&name| name.into()).fold(join(tool.into(), parameter.into()), join)
}

/// A parameter's description may end up empty, but its key stays, since some chat templates need it.
pub(crate) fn patches(body: &[u8], tool: &Tool, depth: Depth) -> Vec<Patch> {
    let rest =
        |text: &Span, most: u16| text.start + kept(&body[text.clone()], most.into())..text.end;
    let description =
        tool.description.iter().map(|text| Patch::new(rest(text, depth.tool), MARKER));
    let parameters = tool.parameters.iter().map(|text| Patch::new(rest(text, depth.parameter), ""));
    let patches: Vec<Patch> =
        description.chain(parameters.filter(|it| !it.span.is_empty())).collect();
    let saved: usize = patches.iter().map(|patch| patch.span.len()).sum();
    if saved >= MIN_SAVED { patches } else { Vec::new() }
}

/// The length of a text's start: its whole sentences within `most` bytes, or else its whole words.
fn kept(text: &[u8], most: usize) -> usize {
    if text.len() <= most {
        return text.len();
    }
    let is_break = |&at: &usize| {
        (text[at] == b' ' || text[at..].starts_with(b"\\n"))
            && escape::floor_boundary(text, at) == at
    };
    let mut breaks = (most / 4..=most).rev().filter(is_break);
    let ends_sentence = |&at: &usize| text[at] != b' ' || text[..at].ends_with(b".");
    let end = breaks.clone().find(ends_sentence).or_else(|| breaks.next());
    end.unwrap_or_else(|| escape::floor_boundary(text, most))
}
