//! Tells a client to compact its history.
//!
//! An agent whose requests are fitted never sees a reason to, so its requests grow without end.

use super::context::Context;
use crate::store::CompactionCall;

/// A client is told when its body reaches this share of the largest that can be taken.
const TOLD_AT: f64 = 0.75;
/// A client that just goes on is told again after growing by this share.
const TOLD_AGAIN: f64 = 0.1;
/// No smaller body is ever told to compact, in bytes.
const MIN_SIZE: usize = 16 << 10;

/// Whether to tell the client now. Its next request is then taken for the one for a summary.
pub(super) fn call(context: &Context, max_body_size: usize) -> bool {
    let share = |share| (share * max_body_size as f64) as usize;
    let (size, calls) = (context.body_size, &context.memory.compaction_calls);
    let is_large = size >= share(TOLD_AT).max(MIN_SIZE);
    // A first request has not grown, and is not failed for what later ones might come to.
    if !is_large || !context.is_trimming() || context.is_summary || context.earlier.is_none() {
        return false;
    }
    let is_told = calls
        .peek(&context.origin_key())
        .is_some_and(|it| it.size.abs_diff(size) < share(TOLD_AGAIN));
    if !is_told {
        calls.insert(context.origin_key(), CompactionCall { size, is_due: true });
    }
    !is_told
}

/// Notes that the request for a summary has been delivered.
pub(super) fn settle(context: &Context) {
    let calls = &context.memory.compaction_calls;
    if let Some(call) = calls.peek(&context.origin_key()).filter(|_| context.is_summary) {
        calls.insert(context.origin_key(), CompactionCall { is_due: false, ..call });
    }
}
