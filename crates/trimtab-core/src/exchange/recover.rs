//! Learns from a refusal and prepares a request that avoids it.

use super::attempt::{Attempt, Beliefs, MAX_RESENDS};
use super::context::Context;
use super::receipt::Receipt;
use crate::edit;
use crate::learn::{self, Sample};
use crate::overflow::{Cause, Overflow, Refusal};
use crate::plan;
use crate::store::Ceiling;
use crate::types::budget::{Source, Window};
use crate::types::event::{Event, OverflowKind};
use crate::types::usage::Usage;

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
    /// The reply filled the window after using all its reserve, so it is an answer like any other.
    pub is_reply: bool,
    /// Set for an overflow.
    pub event: Option<Event>,
    /// What became of a count that the refusal gave.
    pub sample: Option<Sample>,
}

/// The attempt to send in place of the `last`, if there is one worth sending.
pub(super) fn after(
    context: &Context,
    last: &Attempt,
    refusal: &Refusal,
) -> (Option<Attempt>, Recovery) {
    let (refused, mut recovery) = (Refused { context, attempt: last }, Recovery::default());
    let beliefs = Beliefs { resends: last.beliefs.resends + 1, ..last.beliefs };
    let may_resend = beliefs.resends <= MAX_RESENDS;
    let next = match &refusal.0 {
        // The margin was there for this. Such a refusal says nothing new about the window.
        Cause::Overflow(Overflow { limit: None, completion: 0, .. })
            if last.beliefs.resends == 0
                && last.is_risked(context)
                && let Some(next) = refused.with_margin(beliefs, &mut recovery) =>
        {
            Some(next)
        }
        Cause::Overflow(overflow) if overflow.is_suspected => {
            refused.suspect(beliefs, &mut recovery)
        }
        _ if is_reply(last, refusal) => {
            recovery.is_reply = true;
            None
        }
        Cause::Overflow(overflow) => {
            refused.overflowed(overflow, beliefs, may_resend, &mut recovery)
        }
        Cause::TooLarge => refused.in_fewer_bytes(beliefs),
        Cause::TooMuchMedia { most } => refused.with_less_media(beliefs, *most),
        Cause::TooMuchText { excess } => refused.with_less_text(beliefs, *excess),
        Cause::UsageOption => refused.without_asking(beliefs),
        Cause::SignedReasoning => refused.replanned(beliefs, true),
        Cause::MissingReasoning => refused.replanned(beliefs, false),
    };
    let next = next.filter(|_| may_resend);
    recovery.resend = next.is_some();
    (next, recovery)
}

pub(super) fn is_reply(attempt: &Attempt, refusal: &Refusal) -> bool {
    matches!(&refusal.0, Cause::Overflow(overflow) if overflow.completion >= attempt.budget.reserve.max(1))
}

struct Refused<'a> {
    context: &'a Context,
    attempt: &'a Attempt,
}

impl Refused<'_> {
    fn with_margin(&self, beliefs: Beliefs, recovery: &mut Recovery) -> Option<Attempt> {
        let next = Some(Attempt::new(self.context, beliefs, None));
        let next = next.filter(|it| it.chosen.plan.is_cut() && self.context.is_trimming())?;
        recovery.event = Some(self.overflow_event(&beliefs, None, None, true));
        Some(next)
    }

    /// An attempt with a smaller body. The error seldom states the limit, so that is guessed, and
    /// more boldly with each resend.
    fn in_fewer_bytes(&self, mut beliefs: Beliefs) -> Option<Attempt> {
        let Self { context, attempt: last } = self;
        let size = |attempt: &Attempt| edit::size(&context.request, attempt.sent_plan(context));
        let (refused, share) = (size(last), BACK_OFF.get(last.beliefs.resends as usize)?);
        let limit = (share * refused as f64) as usize;
        beliefs.size_trial = Some(limit);
        let mut next = Attempt::new(context, beliefs, Some(&last.chosen));
        if size(&next) > limit {
            // There were too few images to take out, so this conversation gets a smaller window.
            let prompt = next.sent.mean * limit as f64 / size(&next) as f64;
            beliefs.ceiling = Some(self.ceiling_for(prompt));
            next = Attempt::new(context, beliefs, Some(&next.chosen));
        }
        (size(&next) <= limit).then_some(next)
    }

    /// The `most` that the error states may count pages too, so it is believed only if it explains the
    /// refusal. Otherwise each resend takes out more, and the last all but those that are needed now.
    fn with_less_media(&self, mut beliefs: Beliefs, most: Option<u32>) -> Option<Attempt> {
        let Self { context, attempt: last } = self;
        let count =
            |it: &Attempt| plan::media_sent(&context.request, it.sent_plan(context)).count();
        let refused = count(last) as u32;
        let stated = most.filter(|&most| most < refused);
        let guesses = [refused.checked_sub(1)?, refused / 2, 0];
        beliefs.max_media = stated.or(beliefs.max_media).or(Some(u32::MAX));
        beliefs.media_trial = stated.or(guesses.get(last.beliefs.resends as usize).copied());
        let next = Attempt::new(context, beliefs, Some(&last.chosen));
        (count(&next) < count(last)).then_some(next)
    }

    /// A limit on messages or on characters says nothing of the window, so it binds this conversation alone.
    fn with_less_text(&self, mut beliefs: Beliefs, excess: Option<(u32, u32)>) -> Option<Attempt> {
        let Self { context, attempt: last } = self;
        let stated = excess.map_or(1.0, |(most, found)| f64::from(most) / f64::from(found));
        let prompt = stated * BACK_OFF.get(last.beliefs.resends as usize)? * last.sent.mean;
        beliefs.ceiling = Some(self.ceiling_for(prompt));
        beliefs.has_overflowed = true;
        let next = Attempt::new(context, beliefs, Some(&last.chosen));
        (next.sent.mean < CLEARLY_SMALLER * last.sent.mean).then_some(next)
    }

    /// The window that leaves a prompt this many tokens.
    fn ceiling_for(&self, prompt: f64) -> Ceiling {
        let reserve = self.attempt.budget.reserve.min(prompt as u32 / 7);
        let tokens = (prompt as u32).saturating_add(reserve).max(1);
        Ceiling { tokens, expires: self.context.expiry() }
    }

    fn without_asking(&self, mut beliefs: Beliefs) -> Option<Attempt> {
        let Self { context, attempt } = self;
        attempt.usage_request(context)?;
        beliefs.quirks.refuses_usage_until = context.expiry();
        Some(Attempt::of(context, beliefs, attempt.budget, attempt.chosen.clone()))
    }

    /// The same cuts, for an upstream that binds reasoning to the history or one that wants it back.
    fn replanned(&self, mut beliefs: Beliefs, binds_reasoning: bool) -> Option<Attempt> {
        let Self { context, attempt: Attempt { budget, chosen, .. } } = self;
        // A request that is whole is tried too: an earlier cut, now forgotten, may have voided its signatures.
        if !context.is_trimming() {
            return None;
        }
        beliefs.quirks.binds_reasoning = binds_reasoning;
        let next = beliefs.with_planner(context, budget, |planner| plan::replan(planner, chosen));
        let differs = next.plan.stripped_before() != chosen.plan.stripped_before();
        differs.then(|| Attempt::of(context, beliefs, *budget, next))
    }

    /// One resend tests whether an unknown wording means an overflow, so it is a bold one.
    fn suspect(&self, mut beliefs: Beliefs, recovery: &mut Recovery) -> Option<Attempt> {
        let Self { context, attempt: last } = self;
        let refused = last.sent.tokens().saturating_add(last.allowance);
        let is_first = beliefs.trial.is_none() && beliefs.resends <= MAX_RESENDS;
        let is_telling =
            beliefs.evidence.is_largest_yet(refused) && !last.chosen.basis.has_unmeasured_media();
        if !is_first || !is_telling || !context.is_trimming() {
            return None;
        }
        beliefs.trial = Some((refused, beliefs.evidence.guess_below(refused, 1)));
        let next = Attempt::new(context, beliefs, Some(&last.chosen));
        let is_smaller = next.sent.mean < CLEARLY_SMALLER * last.sent.mean;
        recovery.event = is_smaller.then(|| self.overflow_event(&beliefs, None, None, true));
        is_smaller.then_some(next)
    }

    fn overflow_event(
        &self,
        beliefs: &Beliefs,
        reported_tokens: Option<u32>,
        stated_limit: Option<u32>,
        resent: bool,
    ) -> Event {
        let Window { tokens: window, source, .. } = beliefs.window(self.context);
        let (kind, estimate) = (OverflowKind::Refused, self.attempt.sent.tokens());
        Event::Overflow { kind, estimate, reported_tokens, stated_limit, window, source, resent }
    }

    fn overflowed(
        &self,
        overflow: &Overflow,
        mut beliefs: Beliefs,
        may_resend: bool,
        recovery: &mut Recovery,
    ) -> Option<Attempt> {
        let context = self.context;
        // A window that is only guessed at is no reason to clip the user's text, until little else is left.
        let Attempt { sent, budget, .. } = self.attempt;
        beliefs.has_overflowed |=
            overflow.limit.is_some() || sent.tokens() > budget.effective_budget;
        let mut receipt = Receipt::new(context, self.attempt);
        receipt.sent.was_accepted = false;
        let limit = {
            let evidence = &mut receipt.account.lock().evidence;
            let limit =
                learn::from_refusal(&receipt.sent, overflow, Some(&context.request.body), evidence);
            limit.inspect(|_| beliefs.evidence = *evidence)
        };
        let is_too_long_alone =
            overflow.prompt.zip(limit).is_some_and(|(prompt, limit)| prompt > limit);
        beliefs.quirks.checks_allowance |= beliefs.takes_any_allowance(context)
            && self.attempt.allowance > self.attempt.budget.reserve
            && overflow.completion == 0
            && !is_too_long_alone;
        let (count, sample) = self.learn_count(&receipt, overflow, limit);
        let next = (may_resend && context.is_trimming())
            .then(|| self.smaller(overflow, beliefs, limit, count))
            .flatten();
        let beliefs = next.as_ref().map_or(beliefs, |next| next.beliefs);
        recovery.sample = sample;
        recovery.event = Some(self.overflow_event(&beliefs, count, limit, next.is_some()));
        next
    }

    /// Takes an exact count in a refusal as a sample, and returns it if it can be trusted.
    fn learn_count(
        &self,
        receipt: &Receipt,
        overflow: &Overflow,
        limit: Option<u32>,
    ) -> (Option<u32>, Option<Sample>) {
        let Some(count) = overflow.prompt.filter(|_| limit.is_some()) else {
            return (None, overflow.guess.map(|_| Sample::InexactError));
        };
        // Some servers stop counting just past the limit.
        let is_at_limit = limit.is_some_and(|limit| count.abs_diff(limit) < limit / 100);
        if is_at_limit && f64::from(count) < self.attempt.sent.upper(-1.0) {
            return (None, Some(Sample::InexactError));
        }
        let usage = Usage { prompt: Some(count), ..Usage::default() };
        let sample = receipt.learn(&self.context.memory, &usage).sample;
        if sample.is_believed() {
            (Some(count), Some(sample))
        } else {
            (None, Some(Sample::InexactError))
        }
    }

    /// An attempt that is smaller than the one refused, whose exact size may be known as `count`.
    fn smaller(
        &self,
        overflow: &Overflow,
        mut beliefs: Beliefs,
        limit: Option<u32>,
        count: Option<u32>,
    ) -> Option<Attempt> {
        let Self { context, attempt: last } = self;
        let (estimate, round) = (last.sent.mean, last.beliefs.resends);
        let is_lenient = beliefs.takes_any_allowance(context);
        // An allowance that is not checked is no part of what was refused.
        let checked = |allowance: u32| {
            if is_lenient { allowance.min(last.budget.reserve) } else { allowance }
        };
        let refused = count.unwrap_or(last.sent.tokens()).saturating_add(checked(last.allowance));
        let has_unmeasured_media = last.chosen.basis.has_unmeasured_media();
        let is_passing = overflow.is_shared_cache || has_unmeasured_media && limit.is_none();
        let expires = if is_passing { context.now } else { context.expiry() };
        let lower_ceiling = |beliefs: &mut Beliefs, tokens: f64| {
            let tokens = (tokens as u32).min(beliefs.ceiling.map_or(u32::MAX, |it| it.tokens));
            beliefs.ceiling = Some(Ceiling { tokens: tokens.max(1), expires });
        };
        // A request that was sent although the known window might not hold it shows no smaller one.
        let was_expected = last.budget.source != Source::Fallback
            && count.is_none()
            && last.sent.upper(context.policy.margin) + f64::from(checked(last.allowance))
                > f64::from(last.budget.window);
        let counted_along = if overflow.is_tier { last.allowance } else { 0 };
        match (limit, overflow.guess.map(|guess| guess.saturating_sub(counted_along))) {
            (None, _) if !overflow.is_shared_cache && !was_expected => {
                let guess = beliefs.evidence.guess_below(refused, round);
                if has_unmeasured_media {
                    lower_ceiling(&mut beliefs, guess.into());
                } else {
                    beliefs.trial = Some((refused, guess));
                }
            }
            // The upstream goes by a guess of its own, so this conversation must pass that too.
            (Some(limit), Some(guess)) if f64::from(guess) > estimate => {
                let reserve = f64::from(last.allowance.min(limit / 2));
                let prompt = (f64::from(limit) - reserve) * estimate / f64::from(guess);
                lower_ceiling(&mut beliefs, prompt + reserve);
            }
            _ => {}
        }
        let share = if count.is_some() { 1.0 } else { CLEARLY_SMALLER };
        let is_smaller = |next: &Attempt| {
            (next.chosen.plan.digest, next.allowance) != (last.chosen.plan.digest, last.allowance)
                && next.sent.mean + f64::from(checked(next.allowance)) < share * f64::from(refused)
        };
        let next = Attempt::new(context, beliefs, Some(&last.chosen));
        if is_smaller(&next) {
            return Some(next);
        }
        lower_ceiling(&mut beliefs, BACK_OFF[round as usize] * f64::from(refused));
        Some(Attempt::new(context, beliefs, Some(&next.chosen))).filter(is_smaller)
    }
}
