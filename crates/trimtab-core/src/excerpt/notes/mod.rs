//! Notes: excerpts of all that a cut takes out, chosen at the cut and unchanged until the next.

#[cfg(feature = "unstable-notes")]
pub mod fitting;
mod history;
mod log;
mod rank;
mod runs;
mod scan;
mod usage;
mod weights;
mod words;
mod work;

use std::sync::Arc;

use super::{Block, MIN_TOKENS, USUAL_BYTES_PER_TOKEN};
use crate::estimate::Estimator;
use crate::types::addition::{Addition, Purpose};
use crate::types::plan::Fate;
use crate::types::transcript::{Role, Transcript};

/// However large the window, a model gains little from more notes than this.
pub(crate) const MAX_TOKENS: f64 = 32_000.0;
/// Beside notes of work, the user's words claim up to this share of the notes first.
const WORDS_SHARE: f64 = 0.85;
/// In a chat they take this share of the room at most, or little would be left for its newest turns.
const WORDS_OF_ROOM: f64 = 0.25;
/// Notes of work are worth having up to this share of what was cut.
const WORK_SHARE: f64 = 0.7;

/// About the tokens that notes could put to use. `fates` has one entry for each item of the history.
pub(crate) fn demand(estimator: &Estimator, fates: &[Fate], room: f64) -> f64 {
    let (request, transcript) = (estimator.request, &estimator.request.transcript);
    let words =
        words_carrier(transcript, fates).map_or(0, |at| words::Said::of(request, fates, at).size());
    let mut demand = (words as f64 / USUAL_BYTES_PER_TOKEN).min(WORDS_OF_ROOM * room);
    if work_carrier(transcript, fates).is_some() {
        for (index, &fate) in (transcript.lead()..transcript.lead() + fates.len()).zip(fates).rev()
        {
            let is_work = matches!(transcript[index].role, Role::Assistant | Role::Tool);
            if is_work && fate != Fate::Kept && demand < MAX_TOKENS {
                demand += WORK_SHARE
                    * (estimator.item_cost(index, Fate::Kept) - estimator.item_cost(index, fate));
            }
        }
    }
    if demand > 0.0 { demand + MIN_TOKENS } else { 0.0 }
}

/// The notes of a cut, in so many tokens at most.
pub(crate) fn take(
    estimator: &Estimator,
    fates: &[Fate],
    tokens: f64,
    room: f64,
) -> Vec<Arc<Addition>> {
    if tokens.is_nan() || tokens < MIN_TOKENS {
        return Vec::new();
    }
    let (request, transcript) = (estimator.request, &estimator.request.transcript);
    let work_carrier = work_carrier(transcript, fates);
    let block = |purpose, carrier: Option<usize>, tokens| {
        Some(Block {
            estimator,
            purpose,
            carrier: carrier.filter(|_| tokens >= MIN_TOKENS)?,
            tokens,
        })
    };
    let for_words =
        if work_carrier.is_some() { WORDS_SHARE * tokens } else { WORDS_OF_ROOM * room };
    let for_words = for_words.clamp(MIN_TOKENS, tokens);
    let words =
        block(Purpose::Words, words_carrier(transcript, fates), for_words).and_then(|block| {
            let said = words::Said::of(request, fates, block.carrier);
            block.fill(|bytes| said.choose(bytes))
        });
    let left = tokens - words.as_ref().map_or(0.0, |words| words.tokens.into());
    let work = block(Purpose::Work, work_carrier, left).and_then(|block| {
        let work = work::Work::of(request, fates, left);
        block.fill(|bytes| work.choose(bytes))
    });
    words.into_iter().chain(work).collect()
}

/// The first user message that is kept after the last that is dropped, so that they stay in order.
fn words_carrier(transcript: &Transcript, fates: &[Fate]) -> Option<usize> {
    let is_users = |&at: &usize| transcript[transcript.lead() + at].role == Role::User;
    let last = (0..fates.len()).filter(is_users).rfind(|&at| fates[at] == Fate::Dropped)?;
    (last + 1..fates.len()).filter(is_users).find(|&at| has_prose(transcript, at))
}

/// The result nearest to the cut, where a change costs the least of the cached prefix.
fn work_carrier(transcript: &Transcript, fates: &[Fate]) -> Option<usize> {
    let is_result = |&at: &usize| transcript[transcript.lead() + at].role == Role::Tool;
    let cut = (0..fates.len()).filter(is_result).rfind(|&at| fates[at] != Fate::Kept)?;
    let cut =
        (0..=cut).rfind(|&at| matches!(fates[at], Fate::Cleared | Fate::Dropped)).unwrap_or(cut);
    let can_carry =
        |at: &usize| is_result(at) && fates[*at] != Fate::Dropped && has_prose(transcript, *at);
    (cut..fates.len()).find(can_carry).or_else(|| (0..cut).rfind(can_carry))
}

fn has_prose(transcript: &Transcript, position: usize) -> bool {
    transcript.prose_of(&transcript[transcript.lead() + position]).next().is_some()
}
