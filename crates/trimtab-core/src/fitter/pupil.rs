//! Decides what one reported count is worth, and takes that from it.

use std::sync::Arc;

use super::{Fitter, Receipt, Sample};
use crate::base::text::Feature;
use crate::estimate::{
    self, Anchor, Basis, Estimate, History, SURPRISE, Shortfall, Unexplained, Verdict,
};
use crate::memory::{Account, Model, PRIOR};
use crate::model::budget::Source;
use crate::model::event::{Event, OverflowKind};
use crate::model::usage::Usage;

/// New messages that cost this many times the most that their text could hold something else too.
const HIDDEN_CONTENT: f64 = 2.5;
/// A calibration of so few samples is made of little but the ones that turned out false.
const FEW_SAMPLES: u32 = 8;
/// A fall by more than this share of a count makes it, or the one before it, plainly false.
const CLEAR_FALL: f64 = 0.04;
/// However wrong the rates are, a count grows by this share of what they say was added.
const LEAST_GROWTH: f64 = 0.6;
/// A count beyond the window, and this many times what was expected, was not this prompt's.
const IMPOSSIBLE: f64 = 2.0;

pub(super) struct Pupil<'a> {
    pub(super) fitter: &'a Fitter,
    pub(super) receipt: &'a Receipt,
    pub(super) usage: &'a Usage,
    pub(super) model: &'a mut Model,
    pub(super) account: &'a mut Account,
}

impl Pupil<'_> {
    pub(super) fn study(&mut self, count: u32) -> (Sample, Option<Event>) {
        let Receipt { basis, was_accepted, .. } = self.receipt;
        self.note_served_model();
        if basis.anchor.is_some_and(|anchor| anchor.served != self.model.knowledge.habits.served) {
            self.anchor(count, Unexplained::default());
            return (Sample::Changed, None);
        }
        if self.is_stuck(count) {
            self.model.knowledge.habits.is_stuck = true;
            self.account.evidence.withdraw_truncation();
            self.unlearn();
            return (Sample::Undercounted, None);
        }
        let verdict = self.judge(count);
        let was_inflated =
            std::mem::replace(&mut self.model.counting.was_inflated, verdict == Verdict::Inflated);
        let is_low =
            matches!(verdict, Verdict::Short { .. } | Verdict::Undercounted | Verdict::Dip);
        self.model.counting.has_fallen = matches!(verdict, Verdict::Dip | Verdict::Deflated)
            && self.error(count) < -CLEAR_FALL * f64::from(count);
        let sample = match verdict {
            _ if (self.usage.has_separate_cache || is_low) && self.adds_up_with_cache(count) => {
                return (Sample::CachedAboveTotal, None);
            }
            Verdict::Short { .. } | Verdict::Undercounted if !was_accepted => {
                return (Sample::Truncated, None);
            }
            Verdict::Short { .. } | Verdict::Undercounted if self.stays_low_after_cut(count) => {
                self.distrust();
                return (self.undercounted(count), None);
            }
            Verdict::Undercounted => return (self.undercounted(count), None),
            Verdict::Short { sightings } => {
                return (Sample::Truncated, self.suspect_truncation(count, sightings));
            }
            // Twice in a row, it is what this model counts.
            Verdict::Inflated if !was_inflated => return (Sample::Inflated, None),
            _ if self.is_impossible(count) => return (Sample::Inflated, None),
            Verdict::Whole | Verdict::Inflated | Verdict::Dip => self.teach(count, verdict),
            Verdict::Unconfirmed => Sample::Unconfirmed,
            Verdict::Deflated => {
                self.unlearn();
                Sample::Changed
            }
            Verdict::Acquitted { is_rescaled } => self.acquit(is_rescaled),
        };
        self.anchor(count, self.unexplained(count, verdict));
        (sample, None)
    }

    fn judge(&self, count: u32) -> Verdict {
        let Receipt { basis, tools_cost, now, .. } = self.receipt;
        let history = History {
            largest_whole: self.account.evidence.largest_whole(),
            is_window_guessed: self.is_window_guessed(),
            may_truncate: self.may_truncate(),
            is_distrusted: *now < self.model.knowledge.habits.distrusted_until,
            wander: self.model.counting.wander(self.is_window_guessed()),
            tools_cost: *tools_cost,
        };
        estimate::judge(basis, &self.model.knowledge.calibration, history, count.into())
    }

    /// Whether the count is the only one that this model has given, though the prompt has changed.
    fn is_stuck(&mut self, count: u32) -> bool {
        let (counting, basis) = (&mut self.model.counting, &self.receipt.basis);
        let Some(last) = counting.last.replace(count) else { return false };
        counting.has_varied |= last != count;
        self.model.knowledge.habits.is_stuck &= !counting.has_varied;
        if counting.has_varied {
            return false;
        }
        let (expected, error) = (basis.expected(), self.error(count));
        // A server that cuts every prompt down to its window gives one count too.
        let may_be_cut = (self.is_window_guessed() || self.may_truncate())
            && error < 0.0
            && self.earlier().surplus == 0.0;
        self.model.knowledge.habits.is_stuck
            || error.abs() > SURPRISE * expected.deviation() && !may_be_cut
    }

    fn is_impossible(&self, count: u32) -> bool {
        let Receipt { window, basis, was_accepted, .. } = self.receipt;
        let is_plain = basis.rest[Feature::Opaque] + basis.rest[Feature::Images] == 0.0;
        *was_accepted
            && is_plain
            && count > window.tokens
            && f64::from(count) > IMPOSSIBLE * basis.expected().upper(SURPRISE)
    }

    /// Whether a prompt that the supposed window has held is counted short too.
    fn stays_low_after_cut(&self, count: u32) -> bool {
        let expected = self.receipt.basis.estimate;
        self.account.evidence.would_hold(expected.upper(2.0) as u32)
            && self.receipt.basis.anchor.is_some()
            && f64::from(count) < 0.8 * expected.mean
            && !self.may_truncate()
    }

    fn distrust(&mut self) {
        self.model.knowledge.habits.distrusted_until = self.receipt.expiry;
        self.account.evidence.withdraw_truncation();
    }

    fn undercounted(&mut self, count: u32) -> Sample {
        let earlier = self.receipt.basis.anchor.and_then(|anchor| anchor.shortfall);
        if earlier.is_some_and(|it| it.is_undercount) && !self.is_window_guessed() {
            self.distrust();
        }
        let counted = count as f32;
        self.anchor_expected(Shortfall { counted, is_sighting: false, is_undercount: true });
        Sample::Undercounted
    }

    fn acquit(&mut self, is_rescaled: bool) -> Sample {
        let Receipt { basis, caller, now, .. } = self.receipt;
        if basis.anchor.and_then(|anchor| anchor.shortfall).is_some_and(|it| it.is_sighting) {
            self.account.evidence.retract_sighting();
        }
        if is_rescaled && self.model.witnesses.admit(*caller, true, *now) {
            Arc::make_mut(&mut self.model.knowledge.calibration).reopen();
        }
        Sample::Changed
    }

    fn unlearn(&mut self) {
        if self.model.knowledge.calibration.samples() <= FEW_SAMPLES {
            self.model.knowledge.calibration = Arc::clone(&PRIOR);
        }
    }

    /// What the text leaves unexplained once this count is believed.
    fn unexplained(&self, count: u32, verdict: Verdict) -> Unexplained {
        let (basis, error) = (&self.receipt.basis, self.error(count));
        let Unexplained { surplus, confirmations, deficit } = self.earlier();
        let has_media = basis.rest[Feature::Opaque] + basis.rest[Feature::Images] > 0.0;
        let is_rise = error > SURPRISE * basis.expected().deviation() && !has_media;
        let changes = is_rise && self.receipt.was_accepted
            || matches!(verdict, Verdict::Deflated | Verdict::Dip);
        let change = if changes { error as f32 } else { 0.0 };
        let lag = basis.measured.mean + LEAST_GROWTH * basis.added.mean - f64::from(count);
        let owes = verdict == Verdict::Dip || verdict == Verdict::Whole && deficit > 0.0;
        Unexplained {
            surplus: (surplus + change).max(0.0),
            confirmations: if change > surplus { 1 } else { confirmations.saturating_add(1) },
            deficit: if owes { (0.9 * deficit + lag as f32).max(0.0) } else { 0.0 },
        }
    }

    fn earlier(&self) -> Unexplained {
        self.receipt.basis.anchor.map(|anchor| anchor.unexplained).unwrap_or_default()
    }

    fn error(&self, count: u32) -> f64 {
        f64::from(count) - self.receipt.basis.expected().mean
    }

    fn is_window_guessed(&self) -> bool {
        self.receipt.window.source == Source::Fallback
    }

    fn may_truncate(&self) -> bool {
        self.receipt.may_truncate || self.model.knowledge.habits.may_truncate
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

    fn teach(&mut self, count: u32, verdict: Verdict) -> Sample {
        let Receipt { basis: Basis { measured, rest, added: expected, .. }, caller, now, .. } =
            self.receipt;
        let (error, has_anchor) = (self.error(count), measured.mean > 0.0);
        if verdict == Verdict::Dip {
            self.model
                .counting
                .note_dip(measured.mean + LEAST_GROWTH * expected.mean - f64::from(count));
        }
        let noise =
            self.model.counting.noise.max(if verdict == Verdict::Dip { -error } else { 0.0 });
        let variance = measured.variance + noise * noise;
        let observed = Estimate { mean: f64::from(count) - measured.mean, variance };
        let calibration = &mut self.model.knowledge.calibration;
        let is_surprise = error.abs() > SURPRISE * (observed + *expected).deviation();
        if has_anchor
            && verdict != Verdict::Dip
            && rest[Feature::Opaque] + rest[Feature::Images] == 0.0
        {
            self.model.counting.note(error, is_surprise);
        }
        let holds_more = has_anchor
            && rest[Feature::Images] == 0.0
            && observed.mean > HIDDEN_CONTENT * expected.upper(SURPRISE) + noise;
        if rest[Feature::Opaque] > 0.0 || holds_more {
            Sample::Media
        } else if is_surprise && *now < self.model.knowledge.habits.distrusted_until {
            Sample::Changed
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
        let Receipt { basis, window, expiry, .. } = self.receipt;
        let (counted, is_sighting) = (count as f32, sightings > 0);
        self.anchor_expected(Shortfall { counted, is_sighting, is_undercount: false });
        is_sighting.then(|| {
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

    /// The next request is estimated from what was expected, and judged by what was counted.
    fn anchor_expected(&self, shortfall: Shortfall) {
        let Receipt { basis, anchor_key, is_returning, .. } = self.receipt;
        let expected = Anchor {
            tokens: basis.estimate.mean as f32 + self.earlier().deficit,
            variance: basis.estimate.variance as f32,
            shortfall: Some(shortfall),
            ..self.blank_anchor()
        };
        self.fitter.memory.anchors.insert(*anchor_key, expected, *is_returning);
    }

    fn anchor(&self, count: u32, unexplained: Unexplained) {
        let Receipt { anchor_key, settled, is_returning, .. } = *self.receipt;
        let anchors = &self.fitter.memory.anchors;
        let anchor = Anchor {
            tokens: count as f32,
            completion: self.usage.completion.unwrap_or(0),
            reasoning: self.usage.reasoning.unwrap_or(0),
            unexplained,
            ..self.blank_anchor()
        };
        anchors.insert(anchor_key, anchor, is_returning);
        if let Some((key, tail)) = settled.filter(|(_, tail)| tail.mean < f64::from(count)) {
            let tokens = count as f32 - tail.mean as f32;
            let variance = tail.variance as f32;
            let derived = Anchor { tokens, variance, unexplained, ..self.blank_anchor() };
            anchors.insert(key, derived, is_returning);
        }
    }

    fn blank_anchor(&self) -> Anchor {
        Anchor { served: self.model.knowledge.habits.served, ..self.receipt.blank_anchor }
    }
}
