//! Takes from an overflow error what it says about the window.

use memchr::memmem;

use super::evidence::Evidence;
use super::sent::Sent;
use crate::overflow::Overflow;
use crate::types::event::{Event, OverflowKind};

/// Notes the limit that an overflow states, and returns it if it can be believed.
///
/// An error can quote the request, and with it any limit that the user's text mentions. So a limit
/// counts only if the request's `body` is at hand and does not hold the same words.
pub(crate) fn from_refusal(
    sent: &Sent,
    overflow: &Overflow,
    body: Option<&[u8]>,
    evidence: &mut Evidence,
) -> Option<u32> {
    let quote = overflow.quote.as_bytes();
    let is_own_words =
        quote.is_empty() || body.is_some_and(|body| memmem::find(body, quote).is_none());
    let limit = overflow.limit.filter(|_| is_own_words)?;
    evidence.refresh(sent.window, sent.now);
    evidence.note_limit(limit, overflow.limits_input_only, sent.expiry);
    Some(limit)
}

/// Learns from an overflow that comes after the reply has begun, when it is too late for a resend.
pub(crate) fn from_late_refusal(
    sent: &Sent,
    overflow: &Overflow,
    body: Option<&[u8]>,
    evidence: &mut Evidence,
) -> Option<Event> {
    let estimate = sent.basis.estimate.tokens();
    let refused = estimate.saturating_add(sent.allowance);
    evidence.refresh(sent.window, sent.now);
    if !overflow.is_about_window(sent.reserve)
        || overflow.is_suspected && !evidence.is_largest_yet(refused)
    {
        return None;
    }
    let stated_limit = from_refusal(sent, overflow, body, evidence);
    // An error that only quotes the request may be about anything, and no resend can test it.
    if stated_limit.is_none() && overflow.limit.is_some() && body.is_some() {
        return None;
    }
    if stated_limit.is_none() && !sent.basis.has_unmeasured_media() {
        // Each refusal here costs the client a turn, so the window is not searched for.
        let guess = evidence.guess_below(refused, 0);
        evidence.note_bounds(guess, guess, sent.expiry);
    }
    let window = evidence.window(sent.window);
    Some(Event::Overflow {
        kind: OverflowKind::Refused,
        estimate,
        reported_tokens: overflow.prompt,
        stated_limit,
        window: window.tokens,
        source: window.source,
        resent: false,
    })
}
