//! Estimates a request as a plan would leave it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use super::{Anchor, Anchors, Calibration, Estimate, Vector, nominal};
use crate::hash::join;
use crate::plan::{Fate, Plan, clip};
use crate::read::Request;
use crate::splice::CLEARED;
use crate::text::{self, Counts, Feature};
use crate::transcript::Role;

static CLEARED_COUNTS: LazyLock<Counts> = LazyLock::new(|| {
    let mut counts = text::counts_of(CLEARED.trim_matches('"').as_bytes());
    counts[Feature::Messages] = 1;
    counts[Feature::Results] = 1;
    counts
});

/// A system prompt whose size moves by no more than this, or this share, counts as the same one.
const SYSTEM_DRIFT_TOKENS: f64 = 12.0;
const SYSTEM_DRIFT_SHARE: f64 = 0.02;

/// An estimate in its two parts, from which the reported count can later teach the difference.
#[derive(Clone, Debug, Default)]
pub(crate) struct Basis {
    pub(crate) anchor: Option<Anchor>,
    /// The part that an anchor covers.
    pub(crate) measured: Estimate,
    /// The counts of all the rest.
    pub(crate) rest: Vector,
    /// What those counts were expected to cost.
    pub(crate) added: Estimate,
    pub(crate) estimate: Estimate,
}

/// A request, bound for one model.
#[derive(Clone, Copy)]
pub(crate) struct Prompt<'a> {
    pub(crate) request: &'a Request,
    pub(crate) calibration: &'a Calibration,
    /// Stands for the caller, the upstream and the model.
    pub(crate) scope: u64,
    /// The model that replies have named lately.
    pub(crate) served: u64,
}

impl<'a> Prompt<'a> {
    pub(crate) fn estimate(&self, plan: &Plan, anchors: &Anchors) -> Basis {
        let transcript = &self.request.transcript;
        let uncut_from = transcript.lead() + plan.cut();
        let mut ends = transcript.earlier_ends().take_while(|&length| length >= uncut_from);
        let anchored = ends.find_map(|length| {
            let anchor = anchors.get(self.key(plan, length))?;
            Some((length, anchor, self.measured(&anchor)?))
        });
        let Some((length, anchor, measured)) = anchored else {
            let rest = self.whole(plan);
            let added = self.calibration.estimate(&rest);
            return Basis { estimate: added, added, rest, ..Basis::default() };
        };
        let rest = self.after(plan, length);
        let added = self.calibration.estimate(&rest);
        let mut estimate = measured + added;
        estimate.mean += self.reply_correction(&anchor, length);
        Basis { anchor: Some(anchor), measured, rest, added, estimate }
    }

    /// The key of the anchor for the first `length` items, as `plan` leaves them.
    pub(crate) fn key(&self, plan: &Plan, length: usize) -> u64 {
        let frame = join(self.scope, self.request.frame.hash);
        join(join(frame, plan.digest), self.request.transcript.content(length))
    }

    /// An anchor for this request, yet without a count.
    pub(crate) fn blank_anchor(&self) -> Anchor {
        let system_tokens = nominal(&self.request.system_counts()) as f32;
        Anchor { system_hash: self.request.system_hash(), system_tokens, ..Anchor::default() }
    }

    /// The counts of all that is sent.
    pub(crate) fn whole(&self, plan: &Plan) -> Vector {
        let mut counts = self.fixed();
        counts.add_scaled(&self.after(plan, self.request.transcript.lead()), 1.0);
        counts
    }

    /// The counts of tools and the system prompt.
    pub(crate) fn fixed(&self) -> Vector {
        let mut counts = self.request.system_counts();
        counts += &self.request.frame.counts;
        Vector::from(&counts)
    }

    /// What the items from `length` on add to the prompt before them.
    pub(crate) fn after(&self, plan: &Plan, length: usize) -> Vector {
        let transcript = &self.request.transcript;
        let mut counts = Vector::from(&self.sum(plan, length..transcript.len()));
        if let Some(user) = transcript.newest_user().filter(|&user| user >= length) {
            let turn = length.checked_sub(1).map(|last| transcript[last].turn);
            let open_since = turn.flatten().map_or(transcript.lead(), |turn| turn as usize);
            let kept = plan.fates(transcript.lead(), open_since..user);
            for (index, _) in kept.filter(|&(_, fate)| fate != Fate::Dropped) {
                let item = &transcript[index].counts;
                counts.close_reasoning(item[Feature::OpenReasoning].into());
                // Encrypted reasoning that the server may now drop makes this a change of unknown size.
                if item[Feature::OpenReasoning] > 0 && item[Feature::Opaque] > 0 {
                    counts[Feature::Opaque] = counts[Feature::Opaque].max(1.0);
                }
            }
        }
        counts
    }

    pub(crate) fn item_cost(&self, index: usize, fate: Fate) -> f64 {
        let Some(counts) = self.counts(index, fate) else { return 0.0 };
        let mut counts = Vector::from(&*counts);
        if Some(index) < self.request.transcript.newest_user() {
            counts.close_reasoning(counts[Feature::OpenReasoning]);
        }
        self.calibration.cost(&counts).max(0.0)
    }

    pub(crate) fn cleared_cost(&self) -> f64 {
        self.calibration.cost(&Vector::from(&*CLEARED_COUNTS))
    }

    fn sum(&self, plan: &Plan, indexes: Range<usize>) -> Counts {
        let mut sum = Counts::default();
        let fates = plan.fates(self.request.transcript.lead(), indexes);
        fates.filter_map(|(index, fate)| self.counts(index, fate)).for_each(|it| sum += &it);
        sum
    }

    fn counts(&self, index: usize, fate: Fate) -> Option<Cow<'a, Counts>> {
        let item = &self.request.transcript[index];
        Some(match (fate, self.request.text_span(item)) {
            (Fate::Dropped, _) => return None,
            (Fate::Kept, _) | (_, None) => Cow::Borrowed(&item.counts),
            (Fate::Cleared, _) => Cow::Borrowed(&*CLEARED_COUNTS),
            (Fate::Clipped(share), Some(text)) => {
                Cow::Owned(clip::counts(&self.request.body, text, share, &item.counts))
            }
        })
    }

    /// What an anchor says about this request's prefix, unless it is void.
    fn measured(&self, anchor: &Anchor) -> Option<Estimate> {
        // A replica may have an anchor from another before it has heard any reply itself.
        if self.served != 0 && anchor.served != self.served {
            return None;
        }
        let measured = Estimate { mean: anchor.tokens.into(), variance: anchor.variance.into() };
        if anchor.system_hash == self.request.system_hash() {
            return Some(measured);
        }
        let before = f64::from(anchor.system_tokens);
        let change = nominal(&self.request.system_counts()) - before;
        let drift = Estimate { mean: change, variance: (2.0 + 0.3 * change.abs()).powi(2) };
        (change.abs() <= SYSTEM_DRIFT_TOKENS + SYSTEM_DRIFT_SHARE * before)
            .then(|| measured + drift)
    }

    /// The upstream has counted its own reply. That count stands in for ours if the two agree
    /// roughly; if not, the client has edited the reply.
    fn reply_correction(&self, anchor: &Anchor, length: usize) -> f64 {
        let transcript = &self.request.transcript;
        let following = transcript.range(length..transcript.len());
        let mut counts = Counts::default();
        following
            .take_while(|item| item.role == Role::Assistant)
            .for_each(|it| counts += &it.counts);
        if anchor.completion == 0 || counts[Feature::Messages] + counts[Feature::Calls] == 0 {
            return 0.0;
        }
        let returns_reasoning = counts[Feature::OpenReasoning] > 0;
        let unreturned = if returns_reasoning { 0 } else { anchor.reasoning };
        let is_generated = |feature: Feature| feature.is_text() || feature == Feature::Calls;
        let generated =
            Vector::from_fn(|it| if is_generated(it) { counts[it].into() } else { 0.0 });
        let ours = self.calibration.estimate(&generated);
        let correction = f64::from(anchor.completion.saturating_sub(unreturned)) - ours.mean;
        if counts[Feature::Opaque] > 0 && anchor.reasoning > 0 {
            // Encrypted reasoning cannot be edited, and only the upstream knows its size.
            return correction - f64::from(counts[Feature::Opaque]);
        }
        if correction.abs() <= 2.5 * ours.deviation() { correction } else { 0.0 }
    }
}
