//! Learns from the usage that a reply reports.

use super::pupil::Pupil;
use super::{Fitter, Receipt, Sample};
use crate::model::event::{Event, OverflowKind};
use crate::model::usage::Usage;
use crate::overflow::{Cause, Refusal};

/// After a false count, this many true ones restore the trust.
const COUNTS_IN_DOUBT: u8 = 12;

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

        model.counting.has_fallen = false;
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
        let is_false = model.counting.has_fallen
            || matches!(
                sample,
                Sample::Zero | Sample::Undercounted | Sample::Inflated | Sample::CachedAboveTotal
            );
        let erratic_for = &mut model.knowledge.habits.erratic_for;
        *erratic_for = if is_false { COUNTS_IN_DOUBT } else { erratic_for.saturating_sub(1) };
        // A count that looks like the new part of the prompt may yet be what a truncation left.
        if receipt.was_accepted && !matches!(sample, Sample::Truncated | Sample::Undercounted) {
            let count = usage.prompt.filter(|_| sample.is_believed());
            let prompt = count.unwrap_or(receipt.basis.estimate.tokens());
            account.evidence.note_success(prompt, receipt.allowance);
        }
        Lesson { sample, event, scale: model.knowledge.calibration.scale() }
    }

    /// Learns from a reply that began well and then turned into an error, too late for a resend.
    /// Call it in place of [`Self::learn`]. It returns an event for an overflow.
    pub fn learn_error(&self, receipt: Receipt, refusal: Option<&Refusal>) -> Option<Event> {
        let Cause::Overflow(overflow) = &refusal?.0 else { return None };
        let estimate = receipt.basis.estimate.tokens();
        let refused = estimate.saturating_add(receipt.allowance);
        let evidence = &mut receipt.account.lock().evidence;
        evidence.refresh(receipt.window, receipt.now);
        if !overflow.is_about_window(receipt.reserve)
            || overflow.is_suspected && !evidence.is_largest_yet(refused)
        {
            return None;
        }
        match overflow.limit {
            Some(limit) => evidence.note_limit(limit, overflow.limits_input_only, receipt.expiry),
            None if receipt.basis.has_unmeasured_media() => {}
            None => {
                // Each refusal here costs the client a turn, so the window is not searched for.
                let guess = evidence.guess_below(refused, 0);
                evidence.note_bounds(guess, guess, receipt.expiry);
            }
        }
        let window = evidence.window(receipt.window);
        Some(Event::Overflow {
            kind: OverflowKind::Refused,
            estimate,
            reported_tokens: overflow.prompt,
            stated_limit: overflow.limit,
            window: window.tokens,
            source: window.source,
            resent: false,
        })
    }
}
