//! Takes from a reported count what its explanation allows: a calibration, an anchor, or evidence.

use std::sync::Arc;

use super::evidence::Evidence;
use super::explanation::Explanation;
use super::knowledge::Knowledge;
use super::observation::Observation;
use super::sample::Sample;
use super::sent::Sent;
use super::trust::LEAST_GROWTH;
use crate::base::text::Feature;
use crate::estimate::{
    Anchor, Basis, Estimate, ORDINARY_OVERHEAD, PRIOR, SURPRISE, Shortfall, Unexplained,
};
use crate::types::event::{Event, OverflowKind};
use crate::types::usage::Usage;

/// If new messages cost this many times the most that their text could, they hold hidden content.
const HIDDEN_CONTENT: f64 = 2.5;
/// A calibration of so few samples is made of little but the ones that turned out false.
const FEW_SAMPLES: u32 = 8;
/// A count under this share of the learned overhead is too low to be noise.
const BELOW_OVERHEAD: f64 = 0.8;

/// What a reply taught.
#[derive(Debug)]
#[non_exhaustive]
pub struct Lesson {
    /// What became of its count.
    pub sample: Sample,
    /// Set when the upstream seems to have cut the prompt.
    pub event: Option<Event>,
    /// What English prose now costs this model, against a typical one.
    pub scale: f64,
}

/// Also returns the anchors to file, by their keys.
pub(crate) fn from_usage(
    sent: &Sent,
    usage: &Usage,
    knowledge: &mut Knowledge,
    evidence: &mut Evidence,
) -> (Lesson, Vec<(u64, Anchor)>) {
    knowledge.lessons = knowledge.lessons.saturating_add(1);
    knowledge.quirks.has_timings = usage.has_timings;
    knowledge.quirks.may_truncate |= usage.may_truncate;
    evidence.refresh(sent.window, sent.now);

    let mut learner =
        UsageLearner { sent, usage, knowledge, evidence, anchors: Vec::new(), event: None };
    let sample = match sent.count(usage) {
        Ok(count) => learner.learn(count),
        Err(sample) => {
            learner
                .knowledge
                .trust
                .tally(matches!(sample, Sample::Zero | Sample::CachedAboveTotal));
            sample
        }
    };
    let UsageLearner { anchors, event, .. } = learner;
    // A count that looks like the new part of the prompt may yet be what a truncation left.
    if sent.was_accepted && !matches!(sample, Sample::Truncated | Sample::Undercounted) {
        let count = usage.prompt.filter(|_| sample.is_believed());
        evidence.note_success(count.unwrap_or(sent.basis.estimate.tokens()), sent.allowance);
    }
    (Lesson { sample, event, scale: knowledge.calibration.scale() }, anchors)
}

struct UsageLearner<'a> {
    sent: &'a Sent,
    usage: &'a Usage,
    knowledge: &'a mut Knowledge,
    evidence: &'a mut Evidence,
    anchors: Vec<(u64, Anchor)>,
    event: Option<Event>,
}

impl UsageLearner<'_> {
    fn learn(&mut self, count: u32) -> Sample {
        let sent = self.sent;
        self.note_served_model();
        let has_lost_overhead = self.disproves_overhead(count);
        if has_lost_overhead {
            self.knowledge.calibration = Arc::clone(&PRIOR);
        }
        let served = self.knowledge.quirks.served;
        if has_lost_overhead || sent.basis.anchor.is_some_and(|anchor| anchor.served != served) {
            self.knowledge.trust.tally(false);
            self.anchor(count, Unexplained::default());
            return Sample::Changed;
        }
        let explanation = self.knowledge.trust.observe(&Observation {
            count,
            usage: self.usage,
            sent,
            evidence: self.evidence,
            is_young: self.knowledge.calibration.is_young(),
            may_truncate: sent.may_truncate || self.knowledge.quirks.may_truncate,
        });
        let sample = self.act_on(explanation, count);
        if sample.is_believed() {
            self.anchor(count, self.unexplained(count, explanation));
        }
        sample
    }

    /// Whether the whole prompt cost less than the server was believed to add to every prompt.
    fn disproves_overhead(&self, count: u32) -> bool {
        let overhead = self.knowledge.calibration.overhead(&self.sent.basis.rest);
        let count = f64::from(count) + f64::from(self.usage.cache_traffic());
        overhead > ORDINARY_OVERHEAD && count < BELOW_OVERHEAD * overhead
    }

    fn act_on(&mut self, explanation: Explanation, count: u32) -> Sample {
        match explanation {
            Explanation::Honest | Explanation::Dip => self.calibrate(count, explanation),
            Explanation::Undecided => Sample::Unconfirmed,
            Explanation::ShortfallDisproved { is_rescaled } => {
                self.retract_shortfall(is_rescaled);
                Sample::Changed
            }
            Explanation::Spike => Sample::Inflated,
            Explanation::SpikeEnded => {
                self.unlearn();
                Sample::Changed
            }
            Explanation::Constant => {
                self.evidence.withdraw_truncation();
                self.unlearn();
                Sample::Undercounted
            }
            Explanation::CacheApart => Sample::CachedAboveTotal,
            Explanation::CacheLeftOut { is_habit } => {
                if is_habit {
                    self.evidence.withdraw_truncation();
                }
                self.anchor_expected(Shortfall {
                    counted: count as f32,
                    is_sighting: false,
                    is_undercount: true,
                });
                Sample::Undercounted
            }
            Explanation::Truncated { sightings } => {
                if self.sent.was_accepted {
                    self.suspect_truncation(count, sightings);
                }
                Sample::Truncated
            }
        }
    }

    /// Another model behind the same name has another tokenizer.
    fn note_served_model(&mut self) {
        let (knowledge, served) = (&mut *self.knowledge, self.usage.served);
        let has_changed =
            served != 0 && std::mem::replace(&mut knowledge.quirks.served, served) != served;
        // A calibration that has learned nothing since it was opened is as wide as it gets.
        if has_changed && knowledge.calibration.samples() > 0 {
            Arc::make_mut(&mut knowledge.calibration).reopen();
        }
    }

    fn calibrate(&mut self, count: u32, explanation: Explanation) -> Sample {
        let Sent { basis: Basis { measured, rest, added, .. }, caller, now, .. } = self.sent;
        let Knowledge { calibration, trust, votes, teacher, .. } = self.knowledge;
        let (error, has_anchor, is_dip) =
            (self.sent.error(count), measured.mean > 0.0, explanation == Explanation::Dip);
        let noise = trust.noise().max(if is_dip { -error } else { 0.0 });
        let variance = measured.variance + noise * noise;
        let observed = Estimate { mean: f64::from(count) - measured.mean, variance };
        let is_surprise = error.abs() > SURPRISE * (observed + *added).deviation();
        if has_anchor && !is_dip && !self.sent.has_new_media() {
            trust.note_error(error, is_surprise);
        }
        let holds_more = has_anchor
            && rest[Feature::Images] == 0.0
            && observed.mean > HIDDEN_CONTENT * added.upper(SURPRISE) + noise;
        if rest[Feature::Opaque] > 0.0 || holds_more {
            Sample::Media
        } else if is_surprise && trust.ignores_low_counts(*now) {
            Sample::Changed
        } else if !votes.admit(*caller, is_surprise, *now) {
            Sample::Outvoted
        } else if rest[Feature::Images] > 0.0 {
            Arc::make_mut(calibration).learn_images(rest, observed);
            *teacher = Some(caller.0);
            Sample::Media
        } else {
            Arc::make_mut(calibration).learn(rest, observed);
            *teacher = Some(caller.0);
            Sample::Taken
        }
    }

    fn retract_shortfall(&mut self, is_rescaled: bool) {
        let Sent { basis, caller, now, .. } = self.sent;
        if basis.anchor.and_then(|anchor| anchor.shortfall).is_some_and(|it| it.is_sighting) {
            self.evidence.retract_sighting();
        }
        if is_rescaled && self.knowledge.votes.admit(*caller, true, *now) {
            Arc::make_mut(&mut self.knowledge.calibration).reopen();
        }
    }

    fn unlearn(&mut self) {
        if self.knowledge.calibration.samples() <= FEW_SAMPLES {
            self.knowledge.calibration = Arc::clone(&PRIOR);
        }
    }

    fn suspect_truncation(&mut self, count: u32, sightings: u32) {
        let (estimate, is_sighting) = (self.sent.basis.estimate.tokens(), sightings > 0);
        self.anchor_expected(Shortfall {
            counted: count as f32,
            is_sighting,
            is_undercount: false,
        });
        if is_sighting {
            self.evidence.note_truncation(estimate, count, sightings, self.sent.expiry);
            let window = self.evidence.window(self.sent.window);
            self.event = Some(Event::Overflow {
                kind: OverflowKind::Truncated,
                estimate,
                reported_tokens: Some(count),
                stated_limit: None,
                window: window.tokens,
                source: window.source,
                resent: false,
            });
        }
    }

    /// What the conversation's text leaves unexplained once this count is believed.
    fn unexplained(&self, count: u32, explanation: Explanation) -> Unexplained {
        let (basis, error) = (&self.sent.basis, self.sent.error(count));
        let Unexplained { surplus, confirmations, deficit } = self.unexplained_before();
        let is_rise = error > SURPRISE * basis.expected().deviation() && !self.sent.has_new_media();
        let changes = is_rise && self.sent.was_accepted
            || matches!(explanation, Explanation::SpikeEnded | Explanation::Dip);
        let change = if changes { error as f32 } else { 0.0 };
        let lag = basis.measured.mean + LEAST_GROWTH * basis.added.mean - f64::from(count);
        let owes =
            explanation == Explanation::Dip || explanation == Explanation::Honest && deficit > 0.0;
        Unexplained {
            surplus: (surplus + change).max(0.0),
            confirmations: if change > surplus { 1 } else { confirmations.saturating_add(1) },
            deficit: if owes { (0.9 * deficit + lag as f32).max(0.0) } else { 0.0 },
        }
    }

    fn unexplained_before(&self) -> Unexplained {
        self.sent.basis.anchor.map(|anchor| anchor.unexplained).unwrap_or_default()
    }

    /// Makes the anchor for a count that is too low. The next request is then estimated from what
    /// was expected, and its count is compared with this one.
    fn anchor_expected(&mut self, shortfall: Shortfall) {
        let estimate = self.sent.basis.estimate;
        let expected = Anchor {
            tokens: estimate.mean as f32 + self.unexplained_before().deficit,
            variance: estimate.variance as f32,
            shortfall: Some(shortfall),
            ..self.blank_anchor()
        };
        self.anchors.push((self.sent.anchor_key, expected));
    }

    fn anchor(&mut self, count: u32, unexplained: Unexplained) {
        let blank = Anchor { unexplained, ..self.blank_anchor() };
        let (completion, reasoning) =
            (self.usage.completion.unwrap_or(0), self.usage.reasoning.unwrap_or(0));
        self.anchors.push((
            self.sent.anchor_key,
            Anchor { tokens: count as f32, completion, reasoning, ..blank },
        ));
        if let Some((key, tail)) =
            self.sent.settled.filter(|(_, tail)| tail.mean < f64::from(count))
        {
            let (tokens, variance) = (count as f32 - tail.mean as f32, tail.variance as f32);
            self.anchors.push((key, Anchor { tokens, variance, ..blank }));
        }
    }

    fn blank_anchor(&self) -> Anchor {
        Anchor { served: self.knowledge.quirks.served, ..self.sent.blank_anchor }
    }
}
