//! Notes: excerpts of all that a cut takes out, chosen at the cut and unchanged until the next.

mod index;
mod rank;
mod words;
mod work;

use std::sync::Arc;

use super::{Block, MIN_TOKENS};
use crate::estimate::Estimator;
use crate::types::addition::{Addition, Purpose};
use crate::types::plan::Fate;
use crate::types::transcript::{Role, Transcript};

/// However large the window, a model gains little from more notes than this.
pub(crate) const MAX_TOKENS: f64 = 32_000.0;
/// The user's words claim this much of the room first, and all of it where there is no work to note.
const WORDS_SHARE: f64 = 0.6;
/// Notes of work are worth having up to this share of what was cut.
const WORK_SHARE: f64 = 0.5;

/// About the tokens that notes could put to use. `fates` has one entry for each item of the history.
pub(crate) fn demand(estimator: &Estimator, fates: &[Fate]) -> f64 {
    let transcript = &estimator.request.transcript;
    let notes_work = work_carrier(transcript, fates).is_some();
    let notes_words = words_carrier(transcript, fates).is_some();
    let mut demand = 0.0;
    for (index, &fate) in (transcript.lead()..transcript.lead() + fates.len()).zip(fates).rev() {
        let lost = || estimator.item_cost(index, Fate::Kept) - estimator.item_cost(index, fate);
        demand += match transcript[index].role {
            _ if fate == Fate::Kept || demand > MAX_TOKENS => 0.0,
            Role::User if notes_words => lost().min(words::MAX_TOKENS),
            Role::Assistant | Role::Tool if notes_work => WORK_SHARE * lost(),
            _ => 0.0,
        };
    }
    if demand > 0.0 { demand + MIN_TOKENS } else { 0.0 }
}

/// The notes of a cut, in so many tokens at most.
pub(crate) fn take(estimator: &Estimator, fates: &[Fate], tokens: f64) -> Vec<Arc<Addition>> {
    if tokens < MIN_TOKENS {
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
    let for_words = if work_carrier.is_some() {
        (WORDS_SHARE * tokens).max(MIN_TOKENS).min(tokens)
    } else {
        tokens
    };
    let words =
        block(Purpose::Words, words_carrier(transcript, fates), for_words).and_then(|block| {
            let said = words::Said::of(request, fates);
            block.fill(|bytes| said.choose(bytes, work_carrier.is_some()))
        });
    let left = tokens - words.as_ref().map_or(0.0, |words| words.tokens.into());
    let work = block(Purpose::Work, work_carrier, left).and_then(|block| {
        let work = work::Work::of(request, fates);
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
