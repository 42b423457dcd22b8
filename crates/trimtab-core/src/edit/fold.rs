//! Shortens the prose of a tool's definition. Its name and all that constrains a call stay.

use super::abridge;
use crate::base::hash::join;
use crate::base::json::Span;
use crate::base::patch::Patch;
use crate::types::folding::{Depth, Folding};
use crate::types::request::Request;
use crate::types::transcript::Call;
use crate::wire::tools::{self, Tool};

const MARKER: &str = " [shortened]";
/// A shorter part is not worth its marker.
const MIN_GAP: usize = 3 * MARKER.len();
/// A tool that would lose fewer bytes is left whole.
const MIN_SAVED: usize = 64;

pub(crate) fn tools<'a>(request: &'a Request, folding: &Folding) -> impl Iterator<Item = Tool<'a>> {
    tools::of(request).into_iter().filter(|tool| folding.has(Call::short_hash(tool.name)))
}

pub(crate) fn digest(folding: &Folding) -> u64 {
    let Depth { tool, parameter } = folding.depth;
    folding.tools.iter().map(|&name| name.into()).fold(join(tool.into(), parameter.into()), join)
}

pub(crate) fn patches(body: &[u8], tool: &Tool, depth: Depth) -> Vec<Patch> {
    let own = tool.description.iter().map(|text| (text, depth.tool));
    let texts = own.chain(tool.parameters.iter().map(|text| (text, depth.parameter)));
    let gaps = texts.flat_map(|(text, most)| gaps(body, text, most, depth.parameter));
    let patches: Vec<Patch> = gaps.map(|gap| Patch::new(gap, MARKER)).collect();
    let saved: usize = patches.iter().map(|patch| patch.span.len() - MARKER.len()).sum();
    if saved >= MIN_SAVED { patches } else { Vec::new() }
}

/// The parts of a description that a marker replaces.
fn gaps(body: &[u8], text: &Span, most: u16, per_entry: u16) -> Vec<Span> {
    let kept = abridge::kept(&body[text.clone()], most.into(), per_entry.into());
    let (mut gaps, mut end) = (Vec::new(), 0);
    for part in kept.into_iter().chain(std::iter::once(text.len()..text.len())) {
        if part.start >= end + MIN_GAP {
            gaps.push(text.start + end..text.start + part.start);
        }
        end = end.max(part.end);
    }
    gaps
}
