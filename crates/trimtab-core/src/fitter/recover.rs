//! Learns from a refusal and prepares a request that avoids it.

use std::sync::Arc;

use memchr::memmem;

use super::{Ceiling, Exchange, Receipt, Sample};
use crate::overflow::{Cause, Overflow};
use crate::text::Feature;
use crate::{Event, OverflowKind, Refusal, Usage};

const MAX_RESENDS: u32 = 3;

/// Without exact figures, a resend is worth making only at this share of the last size or less.
const CLEARLY_SMALLER: f64 = 0.97;
/// How far to back off when a refusal contradicts all that is known, by resends already made.
const BACK_OFF: [f64; MAX_RESENDS as usize] = [0.9, 0.7, 0.5];

/// What came of a refusal.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether the exchange has a new body to send. If not, the refusal is the answer.
    pub resend: bool,
    /// Set for an overflow.
    pub event: Option<Event>,
    /// What became of a count that the refusal gave.
    pub sample: Option<Sample>,
}

impl Exchange<'_> {
    /// Records that the upstream refused the body, and fits the request again if that can help.
    pub fn refused(&mut self, refusal: &Refusal) -> Recovery {
        let may_resend = self.resends < MAX_RESENDS;
        let recovery = match &refusal.0 {
            Cause::Overflow(overflow) => {
                self.overflowed(overflow, may_resend && self.is_trimming())
            }
            Cause::UsageOption => {
                Recovery { resend: may_resend && self.stop_asking(), ..Recovery::default() }
            }
            Cause::SignedReasoning => {
                Recovery { resend: may_resend && self.unsign(), ..Recovery::default() }
            }
        };
        self.resends += u32::from(recovery.resend);
        recovery
    }

    fn stop_asking(&mut self) -> bool {
        let was_asking = self.usage_request().is_some();
        if was_asking {
            self.habits.refuses_usage_until = self.expiry();
        }
        was_asking
    }

    fn unsign(&mut self) -> bool {
        if !self.is_trimming() || !self.choice.plan.is_cut() {
            return false;
        }
        self.habits.binds_reasoning = true;
        let unsigned = self.chooser(&self.calibration()).unsigned(&self.choice);
        let differs = unsigned.plan.digest != self.choice.plan.digest;
        if differs {
            self.choice = unsigned;
        }
        differs
    }

    fn overflowed(&mut self, overflow: &Overflow, may_resend: bool) -> Recovery {
        let estimate = self.estimate();
        let allowance = self.sent_allowance();
        // An error can quote the request, and with it whatever limit the user's text mentions.
        let is_echo = memmem::find(&self.request.body, overflow.quote.as_bytes()).is_some();
        let limit = overflow.limit.filter(|_| !is_echo);
        if let Some(limit) = limit {
            self.update_evidence(|it, expires| {
                it.note_limit(limit, overflow.limits_input_only, expires)
            });
        }
        let (count, sample) = self.learn_count(overflow, limit);
        let refused = count.unwrap_or(estimate).saturating_add(allowance);

        let as_sent = (self.budget, self.choice.clone(), self.ceiling, self.trial);
        let stated_window = self.window();
        let resend = may_resend && self.shrink(overflow, limit, refused, count.is_some());
        if !resend {
            (self.budget, self.choice, self.ceiling, self.trial) = as_sent;
        }
        let window = if resend { self.window() } else { stated_window };
        let event = Event::Overflow {
            kind: OverflowKind::Refused,
            estimate,
            reported_tokens: count,
            stated_limit: limit,
            window: window.tokens,
            source: window.source,
            resent: resend,
        };
        Recovery { resend, event: Some(event), sample }
    }

    /// Takes an exact count in a refusal as a sample, and returns it if it can be trusted.
    fn learn_count(
        &mut self,
        overflow: &Overflow,
        limit: Option<u32>,
    ) -> (Option<u32>, Option<Sample>) {
        let Some(count) = overflow.prompt.filter(|_| limit.is_some()) else {
            return (None, overflow.guess.map(|_| Sample::InexactError));
        };
        // Some servers stop counting just past the limit.
        let is_at_limit = limit.is_some_and(|limit| count.abs_diff(limit) < limit / 100);
        if is_at_limit && f64::from(count) < self.sent().upper(-1.0) {
            return (None, Some(Sample::InexactError));
        }
        let usage = Usage { prompt: Some(count), ..Usage::default() };
        let receipt = Receipt::new(self).refused();
        self.model = Some(Arc::clone(&receipt.model));
        let sample = self.fitter.learn(receipt, Some(&usage)).sample;
        if sample.is_believed() {
            (Some(count), Some(sample))
        } else {
            (None, Some(Sample::InexactError))
        }
    }

    /// Fits the request again and says whether that made it smaller than `refused`.
    fn shrink(
        &mut self,
        overflow: &Overflow,
        limit: Option<u32>,
        refused: u32,
        is_exact: bool,
    ) -> bool {
        let (estimate, allowance) = (self.sent().mean, self.sent_allowance());
        let last = (self.choice.plan.digest, allowance);
        // A file can hold any number of tokens, so the size of its request is no bound on anything.
        let rest = &self.choice.basis.rest;
        let has_unmeasured_media = rest[Feature::Opaque]
            > rest[Feature::OpenReasoning].max(0.0) + rest[Feature::PastReasoning];
        let is_passing = overflow.is_shared_cache || has_unmeasured_media && limit.is_none();
        let share = if is_exact { 1.0 } else { CLEARLY_SMALLER };
        let is_smaller = |exchange: &Self| {
            let allowance = exchange.sent_allowance();
            (exchange.choice.plan.digest, allowance) != last
                && exchange.sent().mean + f64::from(allowance) < share * f64::from(refused)
        };
        match (limit, overflow.guess) {
            (None, _) if !overflow.is_shared_cache => {
                let guess = self.evidence.guess_below(refused, self.resends);
                if has_unmeasured_media {
                    self.lower_ceiling(guess.into())
                } else {
                    self.trial = Some((refused, guess))
                }
            }
            // The upstream goes by a guess of its own, so this conversation must pass that too.
            (Some(limit), Some(guess)) if f64::from(guess) > estimate => {
                let reserve = f64::from(allowance.min(limit / 2));
                self.lower_ceiling(
                    (f64::from(limit) - reserve) * estimate / f64::from(guess) + reserve,
                );
            }
            _ => {}
        }
        self.refit();
        if !is_smaller(self) {
            self.lower_ceiling(BACK_OFF[self.resends as usize] * f64::from(refused));
            self.refit();
        }
        if let Some(ceiling) = self.ceiling.as_mut().filter(|_| is_passing) {
            ceiling.expires = self.now;
        }
        is_smaller(self)
    }

    fn lower_ceiling(&mut self, tokens: f64) {
        let tokens = (tokens as u32).min(self.ceiling.map_or(u32::MAX, |it| it.tokens)).max(1);
        self.ceiling = Some(Ceiling { tokens, expires: self.expiry() });
    }
}
