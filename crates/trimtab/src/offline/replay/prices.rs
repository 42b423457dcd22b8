//! The prices that a conversation is replayed at, and what its log says of the cache.

use trimtab_core::bill::{Counted, Prices, Rates, Retention};

use crate::offline::saved::Count;

/// The prices that the user has given, in place of the catalog's.
#[derive(Clone, Copy)]
pub(crate) struct GivenPrices {
    /// Of a million tokens.
    pub(crate) full: Option<f64>,
    /// As multiples of the full price.
    pub(crate) cached: Option<f64>,
    pub(crate) written: Option<f64>,
}

impl GivenPrices {
    pub(super) fn over(&self, listed: Prices) -> Prices {
        let amend = |rates: Rates| {
            let [cached, written] = [self.cached, self.written].map(|it| Some(it? * rates.input));
            Rates {
                input: written.unwrap_or(rates.input),
                cached: cached.unwrap_or(rates.cached),
                written: written.unwrap_or(rates.written),
                written_for_an_hour: written.unwrap_or(rates.written_for_an_hour),
            }
        };
        Prices {
            per_million: self.full.or(listed.per_million),
            rates: amend(listed.rates),
            long_context: listed.long_context.map(|(above, rates)| (above, amend(rates))),
        }
    }

    /// A dear write buys an hour.
    pub(super) fn retention(&self) -> Retention {
        let Rates { written, written_for_an_hour, .. } = Rates::default();
        let is_dear = self.written > Some(written.midpoint(written_for_an_hour));
        if is_dear { Retention::Hour } else { Retention::Minutes }
    }
}

pub(super) fn counted(count: Count) -> Counted {
    let written = |[for_minutes, for_an_hour]: [u32; 2]| {
        let retention =
            if for_an_hour > for_minutes { Retention::Hour } else { Retention::Minutes };
        (for_minutes.saturating_add(for_an_hour), retention)
    };
    Counted { cached: count.cached_tokens, written: count.written.map(written) }
}
