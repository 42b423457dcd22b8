//! An agent whose requests are fitted never sees a reason to compact, so they grow without end.

use super::Exchange;
use super::context::MIN_OUTGROWN;
use crate::memory::Outgrown;

/// A client is told at this share of the largest body that can be taken, and again after growing by the second.
const TOLD_AT: f64 = 0.75;
const TOLD_AGAIN: f64 = 0.1;

impl Exchange<'_> {
    /// Whether to refuse the request as an overflow, so that its client compacts the history before
    /// that passes `max_body_size` bytes. The request that follows is taken for the one for a summary.
    pub fn calls_for_compaction(&self, max_body_size: usize) -> bool {
        let (context, share) = (&self.context, |share| (share * max_body_size as f64) as usize);
        let (size, outgrown) = (context.request.body.len(), &context.fitter.memory.outgrown);
        let is_large = size >= share(TOLD_AT).max(MIN_OUTGROWN) && !self.cuts().is_empty();
        // A first request has not grown, and is not failed for what later ones might come to.
        if !is_large || !context.is_trimming() || context.is_summary || context.earlier.is_none() {
            return false;
        }
        let is_told = outgrown
            .peek(&context.origin_key())
            .is_some_and(|it| it.size.abs_diff(size) < share(TOLD_AGAIN));
        if !is_told {
            outgrown.insert(context.origin_key(), Outgrown { size, is_due: true });
        }
        !is_told
    }

    pub(super) fn note_summary(&self) {
        let outgrown = &self.context.fitter.memory.outgrown;
        if self.context.is_summary
            && let Some(told) = outgrown.peek(&self.context.origin_key())
        {
            outgrown.insert(self.context.origin_key(), Outgrown { is_due: false, ..told });
        }
    }
}
