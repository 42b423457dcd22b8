//! Notes: excerpts of all that a cut takes out, chosen at the cut and unchanged until the next.
//!
//! The user's [`words`] are inserted in a message of theirs. The [`log`] and what is [`in_hand`] are
//! inserted in a result.

mod in_hand;
mod log;
mod words;

use std::sync::Arc;

use super::{Block, MIN_TOKENS, USUAL_BYTES_PER_TOKEN};
use crate::estimate::Estimator;
use crate::types::addition::{Addition, Purpose};
use crate::types::plan::Fate;
use crate::types::request::Request;
use crate::types::transcript::{Role, Transcript};

/// However large the window, a model gains little from more notes than this.
pub(crate) const MAX_TOKENS: f64 = 48_000.0;
/// The user's words take up to this share of the room, and beside notes of work up to this share of the notes.
const WORDS_OF_ROOM: f64 = 0.25;
const WORDS_OF_NOTES: f64 = 0.6;
const LOG_OF_ROOM: f64 = 0.2;
/// Beside ordinary history, notes of work are worth having up to this share of what was cut, and of the room.
const WORK_OF_CUT: f64 = 0.7;
const WORK_OF_ROOM: f64 = 0.35;

/// What a cut has for its notes, in tokens.
#[derive(Clone, Copy)]
pub(crate) struct Space {
    pub(crate) room: f64,
    pub(crate) most: f64,
    /// Only what the newest steps have used may take the notes past this.
    pub(crate) usual: f64,
    /// The index of the message that states the current task.
    pub(crate) task: usize,
    /// What a finished task used stays in hand for this many steps.
    pub(crate) lingers: usize,
}

/// About the tokens that notes could put to use. `fates` has one entry for each item.
pub(crate) fn demand(estimator: &Estimator, fates: &[Fate], room: f64) -> f64 {
    let (request, transcript) = (estimator.request, &estimator.request.transcript);
    let words =
        words_host(transcript, fates).map_or(0, |at| words::Said::of(request, fates, at).size());
    let mut demand = (words as f64 / USUAL_BYTES_PER_TOKEN).min(WORDS_OF_ROOM * room);
    if work_host(transcript, fates).is_some() {
        for (index, &fate) in fates.iter().enumerate().rev() {
            let is_work = matches!(transcript[index].role, Role::Assistant | Role::Tool);
            if is_work && fate != Fate::Kept && demand < WORK_OF_ROOM * room {
                demand += WORK_OF_CUT
                    * (estimator.item_cost(index, Fate::Kept) - estimator.item_cost(index, fate));
            }
        }
    }
    if demand > 0.0 { (demand + MIN_TOKENS).min(WORK_OF_ROOM * room) } else { 0.0 }
}

pub(crate) fn take(estimator: &Estimator, fates: &[Fate], space: Space) -> Vec<Arc<Addition>> {
    let (request, transcript) = (estimator.request, &estimator.request.transcript);
    let work_host = work_host(transcript, fates);
    let block = |purpose, host: Option<usize>, tokens| {
        Some(Block { estimator, purpose, host: host.filter(|_| tokens >= MIN_TOKENS)?, tokens })
    };
    let beside_work = if work_host.is_some() { WORDS_OF_NOTES * space.most } else { space.most };
    let for_words =
        beside_work.min(WORDS_OF_ROOM * space.room).max(MIN_TOKENS).min(space.most.max(0.0));
    let words = block(Purpose::Words, words_host(transcript, fates), for_words).and_then(|block| {
        let said = words::Said::of(request, fates, block.host);
        block.fill(|bytes| said.choose(bytes))
    });
    let taken = words.as_ref().map_or(0.0, |words| words.tokens.into());
    let work = block(Purpose::Work, work_host, space.most - taken).and_then(|block| {
        let frame = f64::from(block.of(Vec::new()).tokens);
        let for_log = (LOG_OF_ROOM * space.room).min(space.usual.max(2.0 * MIN_TOKENS));
        let mut pieces = log::pieces(&block, fates, space, for_log.min(block.tokens - frame));
        let taken = taken + frame + block.cost(&pieces);
        let left = Space { most: space.most - taken, usual: space.usual - taken, ..space };
        pieces.extend(in_hand::pieces(&block, fates, left));
        (!pieces.is_empty()).then(|| Arc::new(block.of(pieces)))
    });
    words.into_iter().chain(work).collect()
}

/// The first user message that is kept after the last that is dropped, so that they stay in order.
fn words_host(transcript: &Transcript, fates: &[Fate]) -> Option<usize> {
    let is_users = |&at: &usize| transcript[at].role == Role::User;
    let last = (0..fates.len()).filter(is_users).rfind(|&at| fates[at] == Fate::Dropped)?;
    (last + 1..fates.len()).filter(is_users).find(|&at| has_prose(transcript, at))
}

/// The result nearest to the cut, where a change costs the least of the cached prefix.
fn work_host(transcript: &Transcript, fates: &[Fate]) -> Option<usize> {
    let is_result = |&at: &usize| transcript[at].role == Role::Tool;
    let cut = (0..fates.len()).filter(is_result).rfind(|&at| is_lost(fates[at]))?;
    let can_host =
        |at: &usize| is_result(at) && fates[*at] != Fate::Dropped && has_prose(transcript, *at);
    (cut..fates.len()).find(can_host).or_else(|| (0..cut).rfind(can_host))
}

/// A client that slides will soon stop sending its oldest items, and notes of those would have to change.
/// Fewer go before the next cut than are kept now.
fn oldest_quoted(request: &Request, fates: &[Fate]) -> usize {
    let kept = || fates.iter().filter(|&&it| it != Fate::Dropped).count();
    request.transcript.first_shown() + if request.is_sliding { kept() } else { 0 }
}

fn is_lost(fate: Fate) -> bool {
    matches!(fate, Fate::Cleared | Fate::Dropped)
}

fn has_prose(transcript: &Transcript, index: usize) -> bool {
    transcript.prose_of(&transcript[index]).next().is_some()
}
