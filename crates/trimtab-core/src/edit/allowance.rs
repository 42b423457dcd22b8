//! Lowers the output allowance, and what is bound to it.

use crate::base::patch::Patch;
use crate::types::request::Request;

/// Anthropic takes no smaller budget for thinking.
const MIN_THINKING: u32 = 1_024;

/// The least that the allowance may be lowered to.
pub(crate) fn least(request: &Request) -> u32 {
    let above_bound = request.bound.iter().map(|&(tokens, _)| tokens.min(MIN_THINKING) + 1);
    above_bound.fold(request.format.wire().min_allowance(), u32::max)
}

/// The patches that lower every allowance above `tokens` to it. What no longer stays under that is
/// lowered in proportion, so that the answer keeps its share beside the thinking.
pub(crate) fn lower(request: &Request, tokens: u32) -> impl Iterator<Item = Patch> {
    let asked = request.allowance().unwrap_or(u32::MAX);
    let scaled = move |bound: u32| {
        let scaled = u64::from(bound) * u64::from(tokens) / u64::from(asked);
        (scaled as u32).max(MIN_THINKING).min(tokens - 1)
    };
    let allowances = request.allowances.iter().filter(move |(asked, _)| *asked > tokens);
    let bound = request.bound.iter().filter(move |(bound, _)| *bound >= tokens);
    let lowered = allowances.map(move |(_, span)| (tokens, span));
    let lowered = lowered.chain(bound.map(move |(bound, span)| (scaled(*bound), span)));
    lowered.map(|(tokens, span)| Patch::new(span.clone(), tokens.to_string()))
}
