//! Estimates a request as a plan would leave it.

use super::{Anchor, Calibration, Estimate};
use crate::base::hash::join;
use crate::base::rates::{Vector, nominal};
use crate::base::text::{Counts, Feature};
use crate::edit::{self, Edit, Recounts};
use crate::types::folding::Folding;
use crate::types::plan::{Fate, Plan};
use crate::types::request::Request;
use crate::types::transcript::Role;

/// A system prompt whose size moves by no more than this, or this share, counts as the same one.
const SYSTEM_DRIFT_TOKENS: f64 = 12.0;
const SYSTEM_DRIFT_SHARE: f64 = 0.02;

/// An estimate in its two parts, from which the reported count can later teach the difference.
#[derive(Clone, Debug, Default)]
pub(crate) struct Basis {
    pub(crate) anchor: Option<Anchor>,
    /// The part that an anchor covers.
    pub(crate) measured: Estimate,
    /// The counts of all the rest. Boxed, since a basis is moved far more often than it is made.
    pub(crate) rest: Box<Vector>,
    /// What those counts were expected to cost.
    pub(crate) added: Estimate,
    pub(crate) estimate: Estimate,
}

impl Basis {
    /// The estimate by anchor and rates alone, which a reported count is compared with.
    pub(crate) fn expected(&self) -> Estimate {
        self.measured + self.added
    }

    /// A file can hold any number of tokens, so the size of its request is no bound on anything.
    pub(crate) fn has_unmeasured_media(&self) -> bool {
        let rest = &self.rest;
        rest[Feature::Opaque] > rest[Feature::OpenReasoning].max(0.0) + rest[Feature::PastReasoning]
    }
}

/// Estimates one request for one model.
#[derive(Clone, Copy)]
pub(crate) struct Estimator<'a> {
    pub(crate) request: &'a Request,
    pub(crate) calibration: &'a Calibration,
    /// Stands for the caller, the upstream and the model.
    pub(crate) scope: u64,
    /// The model that replies have named lately.
    pub(crate) served: u64,
    /// Looks up what the upstream counted for an earlier prompt.
    pub(crate) anchors: &'a dyn Fn(u64) -> Option<Anchor>,
    pub(crate) trusts_anchors: bool,
    /// A new plan takes signed reasoning out.
    pub(crate) strips_reasoning: bool,
    /// Set while a plan is being made.
    pub(crate) recounts: Option<&'a Recounts>,
}

impl<'a> Estimator<'a> {
    pub(crate) fn estimate(&self, plan: &Plan) -> Basis {
        let transcript = &self.request.transcript;
        // A count from before a summary holds all that the summary has since hidden.
        let uncut_from = transcript.index(plan.cut()).max(transcript.first_shown() + 1);
        let mut ends = transcript.earlier_ends().take_while(|&length| length >= uncut_from);
        let anchored = ends.find_map(|length| self.anchored(plan, length));
        anchored.unwrap_or_else(|| self.unanchored(self.whole(plan)))
    }

    /// The estimate from an anchor for the first `length` items, if there is one.
    pub(crate) fn anchored(&self, plan: &Plan, length: usize) -> Option<Basis> {
        let anchor = (self.anchors)(self.key(plan, length))?;
        let measured = self.measured(&anchor)?;
        let rest = Box::new(self.after(plan, length));
        let added = self.calibration.estimate(&rest);
        let mut estimate = measured + added;
        estimate.mean += self.reply_correction(&anchor, length);
        Some(Basis { anchor: Some(anchor), measured, rest, added, estimate })
    }

    /// The estimate from the counts of all that is sent.
    pub(crate) fn unanchored(&self, whole: Vector) -> Basis {
        let (added, measured) = (self.calibration.estimate(&whole), Estimate::default());
        Basis { anchor: None, measured, rest: Box::new(whole), added, estimate: added }
    }

    /// The key of the anchor for the first `length` items, as `plan` leaves them.
    pub(crate) fn key(&self, plan: &Plan, length: usize) -> u64 {
        let frame = join(self.scope, self.request.frame.hash);
        let edits = edit::digest_of_prefix(plan, self.request.transcript.position(length));
        join(join(frame, edits), self.request.transcript.content(length))
    }

    /// An anchor for this request, yet without a count.
    pub(crate) fn blank_anchor(&self) -> Anchor {
        let system_tokens = nominal(&self.request.system_counts()) as f32;
        Anchor { system_hash: self.request.system_hash(), system_tokens, ..Anchor::default() }
    }

    /// The counts of all that is sent.
    pub(crate) fn whole(&self, plan: &Plan) -> Vector {
        let mut whole = self.add_from(self.fixed(), plan, self.request.transcript.lead());
        plan.folding().inspect(|it| whole.add_scaled(&it.removed.clone().into(), -1.0));
        whole
    }

    /// What the items from `length` on add to the prompt before them.
    pub(crate) fn after(&self, plan: &Plan, length: usize) -> Vector {
        self.add_from(Counts::default(), plan, length)
    }

    /// What tools and the system prompt cost.
    pub(crate) fn fixed_cost(&self, folding: Option<&Folding>) -> f64 {
        self.calibration.cost_of(&self.fixed()) - self.saved_by(folding)
    }

    pub(crate) fn saved_by(&self, folding: Option<&Folding>) -> f64 {
        folding.map_or(0.0, |it| self.calibration.cost(&it.removed.clone().into()))
    }

    pub(crate) fn item_cost(&self, index: usize, fate: Fate) -> f64 {
        if fate == Fate::Dropped || self.request.transcript.has_lapsed(index) {
            return 0.0;
        }
        let mut counts = Counts::default();
        let stripped_before = if self.strips_reasoning { index + 1 } else { 0 };
        Edit {
            request: self.request,
            items: index..index + 1,
            fate,
            added: &[],
            stripped_before,
            media_from: 0,
            first_shown: 0,
        }
        .count(&mut counts, self.recounts);
        if Some(index) < self.request.transcript.newest_user() {
            let reasoning = std::mem::take(&mut counts[Feature::OpenReasoning]);
            counts.charge(Feature::PastReasoning, reasoning);
        }
        self.calibration.cost_of(&counts).max(0.0)
    }

    fn fixed(&self) -> Counts {
        let mut counts = self.request.system_counts();
        counts += &self.request.frame.counts;
        counts
    }

    fn add_from(&self, mut sum: Counts, plan: &Plan, length: usize) -> Vector {
        let transcript = &self.request.transcript;
        edit::edits(self.request, plan, length..transcript.len())
            .for_each(|it| it.count(&mut sum, self.recounts));
        let mut sum = Vector::from(&sum);
        // System messages that have lapsed were counted just now, or with the first `length` items.
        let first_shown = transcript.first_shown();
        for index in transcript.lapsed(transcript.len()).skip(transcript.lapsed(length).count()) {
            if index >= first_shown && plan.fate(transcript.lead(), index) != Fate::Dropped {
                sum.add_scaled(&Vector::from(&transcript[index].counts.unpack()), -1.0);
            }
        }
        let Some(user) = transcript.newest_user().filter(|&user| user >= length) else {
            return sum;
        };
        let turn = length.checked_sub(1).and_then(|last| transcript[last].turn);
        let open_since = turn.map_or(transcript.lead(), |turn| turn as usize);
        let sent =
            edit::edits(self.request, plan, open_since..user).filter(|it| it.fate != Fate::Dropped);
        let thinking =
            sent.flat_map(|edit| edit.items.clone().filter(move |&at| !edit.strips_reasoning(at)));
        for item in thinking.map(|at| &transcript[at]) {
            let reasoning @ 1.. = item.counts.get(Feature::OpenReasoning) else { continue };
            sum.close_reasoning(reasoning.into());
            // Encrypted reasoning that the server may now drop makes this a change of unknown size.
            if item.counts.get(Feature::Opaque) > 0 {
                sum[Feature::Opaque] = sum[Feature::Opaque].max(1.0);
            }
        }
        sum
    }

    /// What an anchor says about this request's prefix, unless it is void.
    fn measured(&self, anchor: &Anchor) -> Option<Estimate> {
        // A replica may have an anchor from another before it has heard any reply itself.
        if !self.trusts_anchors || self.served != 0 && anchor.served != self.served {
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
        let mut generated = Vector::from(&counts).text_only();
        generated[Feature::Calls] = counts[Feature::Calls].into();
        let ours = self.calibration.estimate(&generated);
        let correction = f64::from(anchor.completion.saturating_sub(unreturned)) - ours.mean;
        if counts[Feature::Opaque] > 0 && anchor.reasoning > 0 {
            // Encrypted reasoning cannot be edited, and only the upstream knows its size.
            return correction - f64::from(counts[Feature::Opaque]);
        }
        if correction.abs() <= 2.5 * ours.deviation() { correction } else { 0.0 }
    }
}
