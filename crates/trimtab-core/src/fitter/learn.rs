//! Learns from the usage that a reply reports.

use std::sync::Arc;

use super::{Fitter, Receipt, Sample};
use crate::base::text::Feature;
use crate::estimate::{self, Anchor, Basis, Estimate, History, SURPRISE, Shortfall, Verdict};
use crate::memory::{Account, Model};
use crate::model::budget::Source;
use crate::model::event::{Event, OverflowKind};
use crate::model::usage::Usage;

/// New messages that cost this many times the most that their text could hold something else too.
const HIDDEN_CONTENT: f64 = 2.5;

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

impl Fitter {
    /// Learns from a finished reply. Pass `None` if it reported no usage.
    pub fn learn(&self, receipt: Receipt, usage: Option<&Usage>) -> Lesson {
        let no_usage = Usage::default();
        let usage = usage.unwrap_or(&no_usage);
        let (mut model, mut account) = (receipt.model.lock(), receipt.account.lock());
        model.knowledge.lessons = model.knowledge.lessons.saturating_add(1);
        model.knowledge.habits.has_timings = usage.has_timings;
        model.knowledge.habits.may_truncate |= usage.may_truncate;
        account.evidence.refresh(receipt.window, receipt.now);

        let mut pupil = Pupil {
            fitter: self,
            receipt: &receipt,
            usage,
            model: &mut model,
            account: &mut account,
        };
        let (sample, event) = match receipt.count(usage) {
            Ok(count) => pupil.study(count),
            Err(sample) => (sample, None),
        };
        if receipt.was_accepted && sample != Sample::Truncated {
            let count = usage.prompt.filter(|_| sample.is_believed());
            let prompt = count.unwrap_or(receipt.basis.estimate.tokens());
            account.evidence.note_success(prompt, receipt.allowance);
        }
        Lesson { sample, event, scale: model.knowledge.calibration.scale() }
    }
}

struct Pupil<'a> {
    fitter: &'a Fitter,
    receipt: &'a Receipt,
    usage: &'a Usage,
    model: &'a mut Model,
    account: &'a mut Account,
}

impl Pupil<'_> {
    fn study(&mut self, count: u32) -> (Sample, Option<Event>) {
        let Receipt { basis, window, tools_cost, was_accepted, .. } = self.receipt;
        self.note_served_model();
        if basis.anchor.is_some_and(|anchor| anchor.served != self.model.knowledge.habits.served) {
            self.anchor(count);
            return (Sample::Changed, None);
        }
        let history = History {
            largest_whole: self.account.evidence.largest_whole(),
            is_window_guessed: window.source == Source::Fallback,
            tools_cost: *tools_cost,
        };
        let verdict =
            estimate::judge(basis, &self.model.knowledge.calibration, history, count.into());
        let was_inflated =
            std::mem::replace(&mut self.model.was_inflated, verdict == Verdict::Inflated);
        let sample = match verdict {
            // Some gateways report only the part of the prompt that was not cached.
            _ if (self.usage.has_separate_cache || matches!(verdict, Verdict::Short { .. }))
                && self.adds_up_with_cache(count) =>
            {
                return (Sample::CachedAboveTotal, None);
            }
            Verdict::Short { sightings } if *was_accepted => {
                return (Sample::Truncated, self.suspect_truncation(count, sightings));
            }
            Verdict::Short { .. } => return (Sample::Truncated, None),
            // Twice in a row, it is what this model counts.
            Verdict::Inflated if !was_inflated => return (Sample::Inflated, None),
            Verdict::Whole | Verdict::Inflated => self.teach(count),
            Verdict::Acquitted { is_rescaled } => {
                if basis.anchor.and_then(|anchor| anchor.shortfall).is_some_and(|it| it.is_sighting)
                {
                    self.account.evidence.retract_sighting();
                }
                if is_rescaled
                    && self.model.witnesses.admit(self.receipt.caller, true, self.receipt.now)
                {
                    Arc::make_mut(&mut self.model.knowledge.calibration).reopen();
                }
                Sample::Changed
            }
        };
        self.anchor(count);
        (sample, None)
    }

    fn adds_up_with_cache(&self, count: u32) -> bool {
        let (cached, estimate) = (self.usage.cache_traffic(), self.receipt.basis.estimate);
        let error = |tokens: u32| (f64::from(tokens) - estimate.mean).abs();
        error(count.saturating_add(cached)) < error(count).min(SURPRISE * estimate.deviation())
    }

    fn note_served_model(&mut self) {
        let (knowledge, served) = (&mut self.model.knowledge, self.usage.served);
        if served != 0 && std::mem::replace(&mut knowledge.habits.served, served) != served {
            // A calibration that has learned nothing since it was opened is as wide as it gets.
            if knowledge.calibration.samples() > 0 {
                Arc::make_mut(&mut knowledge.calibration).reopen();
            }
        }
    }

    fn teach(&mut self, count: u32) -> Sample {
        let Receipt { basis: Basis { measured, rest, added: expected, .. }, caller, now, .. } =
            self.receipt;
        let observed =
            Estimate { mean: f64::from(count) - measured.mean, variance: measured.variance };
        let calibration = &mut self.model.knowledge.calibration;
        let is_surprise =
            (observed.mean - expected.mean).abs() > SURPRISE * (observed + *expected).deviation();
        let holds_more = measured.mean > 0.0
            && rest[Feature::Images] == 0.0
            && observed.mean > HIDDEN_CONTENT * expected.upper(SURPRISE);
        if rest[Feature::Opaque] > 0.0 || holds_more {
            Sample::Media
        } else if !self.model.witnesses.admit(*caller, is_surprise, *now) {
            Sample::Outvoted
        } else if rest[Feature::Images] > 0.0 {
            Arc::make_mut(calibration).learn_images(rest, observed);
            Sample::Media
        } else {
            Arc::make_mut(calibration).learn(rest, observed);
            Sample::Taken
        }
    }

    fn suspect_truncation(&mut self, count: u32, sightings: u32) -> Option<Event> {
        let Receipt { basis, window, expiry, anchor_key, .. } = self.receipt;
        // The next request is estimated from what was expected, and judged by what was counted.
        let expected = Anchor {
            tokens: basis.estimate.mean as f32,
            variance: basis.estimate.variance as f32,
            shortfall: Some(Shortfall { counted: count as f32, is_sighting: sightings > 0 }),
            ..self.blank_anchor()
        };
        self.fitter.memory.anchors.insert(*anchor_key, expected, self.receipt.is_returning);
        (sightings > 0).then(|| {
            let evidence = &mut self.account.evidence;
            evidence.note_truncation(basis.estimate.tokens(), count, sightings, *expiry);
            let window = evidence.window(*window);
            Event::Overflow {
                kind: OverflowKind::Truncated,
                estimate: basis.estimate.tokens(),
                reported_tokens: Some(count),
                stated_limit: None,
                window: window.tokens,
                source: window.source,
                resent: false,
            }
        })
    }

    fn anchor(&self, count: u32) {
        let Receipt { anchor_key, settled, is_returning, .. } = *self.receipt;
        let anchors = &self.fitter.memory.anchors;
        let anchor = Anchor {
            tokens: count as f32,
            completion: self.usage.completion.unwrap_or(0),
            reasoning: self.usage.reasoning.unwrap_or(0),
            ..self.blank_anchor()
        };
        anchors.insert(anchor_key, anchor, is_returning);
        if let Some((key, tail)) = settled.filter(|(_, tail)| tail.mean < f64::from(count)) {
            let tokens = count as f32 - tail.mean as f32;
            let derived = Anchor { tokens, variance: tail.variance as f32, ..self.blank_anchor() };
            anchors.insert(key, derived, is_returning);
        }
    }

    fn blank_anchor(&self) -> Anchor {
        Anchor { served: self.model.knowledge.habits.served, ..self.receipt.blank_anchor }
    }
}
