//! Scores passages against a question, by BM25 and by what stands around them.

use crate::types::facts::IndexedPassage;
use crate::types::transcript::Role;

/// BM25's saturation of repeats, and its weight of a passage's length.
const SATURATION: f32 = 0.7;
const LENGTH_WEIGHT: f32 = 0.55;
/// A message of more bytes has more matches by chance.
const USUAL_MESSAGE: f32 = 400.0;
/// What a passage gains of the scores of the two beside it, and of the best in its own message, in
/// the message before, in the one after, and in those two beyond them.
const BESIDE: f32 = 0.3;
const OWN: f32 = 0.3;
const EARLIER: f32 = 0.75;
const LATER: f32 = 0.3;
const BEYOND: f32 = 0.2;
/// No passage is taken with less than this share of the best score.
const LEAST: f32 = 0.18;

pub(super) struct Passage<'a> {
    pub(super) indexed: &'a IndexedPassage,
    pub(super) terms: &'a [u32],
    /// How much a match in it counts.
    pub(super) prior: f32,
    pub(super) is_users: bool,
    pub(super) visibility: Visibility,
    /// A bit for each of the question's terms that it has.
    pub(super) matched: u64,
    pub(super) score: f32,
    /// The weight of the question's terms that it has.
    pub(super) weight: f32,
}

/// Whether the model sees a passage without a recall.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Visibility {
    Sent,
    /// It is cut, but notes or an earlier recall have it.
    Quoted,
    Lost,
}

/// One of the question's terms in one passage.
pub(super) struct Hit {
    pub(super) passage: u32,
    pub(super) term: u8,
    pub(super) times: u8,
}

/// How much a match counts in a text of so many bytes.
pub(super) fn prior(role: Role, bytes: usize) -> f32 {
    let length = (bytes as f32 / USUAL_MESSAGE).max(1.0);
    if role == Role::User { 1.1 * length.powf(-0.2) } else { length.powf(-0.3) }
}

/// Returns the weight of all the question's terms that the conversation has.
pub(super) fn score(passages: &mut [Passage], hits: &[Hit], terms: usize) -> f32 {
    let (mut spreads, count) = (vec![0.0_f32; terms], passages.len() as f32);
    hits.iter().for_each(|hit| spreads[usize::from(hit.term)] += 1.0);
    let weigh = |&spread: &f32| ((count - spread + 0.5) / (spread + 0.5)).ln_1p() * spread.min(1.0);
    let weights: Vec<f32> = spreads.iter().map(weigh).collect();
    let usual = passages.iter().map(|it| it.indexed.words as f32).sum::<f32>() / count;
    for &Hit { passage, term, times } in hits {
        let passage = &mut passages[passage as usize];
        let (weight, times) = (weights[usize::from(term)], f32::from(times));
        let length = 1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * passage.indexed.words as f32 / usual;
        let repeats = times * (SATURATION + 1.0) / (times + SATURATION * length);
        passage.score += weight * repeats * passage.prior;
        passage.weight += weight;
        passage.matched |= 1 << term;
    }
    weights.iter().sum()
}

/// The indexes of the `most` best of those that are lost. An answer often stands beside the words that
/// match, so a passage gains from its neighbours. `passages` has the newest message first.
pub(super) fn best_first(passages: &[Passage], most: usize) -> Vec<usize> {
    let messages: Vec<_> =
        passages.chunk_by(|a, b| a.indexed.quote.item == b.indexed.quote.item).collect();
    let bests: Vec<f32> =
        messages.iter().map(|it| it.iter().map(|it| it.score).fold(0.0, f32::max)).collect();
    let (mut scored, mut first) = (Vec::new(), 0);
    for (number, message) in messages.iter().enumerate() {
        let best = |by| bests.get(number.wrapping_add_signed(by)).copied().unwrap_or(0.0);
        let around = EARLIER * best(1) + LATER * best(-1) + BEYOND * (best(2) + best(-2));
        let shared = OWN * best(0) + around / (message.len() as f32).sqrt();
        for (at, passage) in
            message.iter().enumerate().filter(|(_, it)| it.visibility == Visibility::Lost)
        {
            let beside = |by| message.get(at.wrapping_add_signed(by)).map_or(0.0, |it| it.score);
            scored.push((passage.score + BESIDE * (beside(-1) + beside(1)) + shared, first + at));
        }
        first += message.len();
    }
    let least = LEAST * scored.iter().map(|it| it.0).fold(0.0, f32::max);
    scored.retain(|&(score, _)| score >= least);
    let by_score = |a: &(f32, usize), b: &(f32, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if scored.len() > most {
        scored.select_nth_unstable_by(most, by_score);
        scored.truncate(most);
    }
    scored.sort_unstable_by(by_score);
    scored.into_iter().map(|(_, at)| at).collect()
}
