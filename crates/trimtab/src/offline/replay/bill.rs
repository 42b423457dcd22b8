//! What a conversation's prompts cost, in tokens at the full input price.
//!
//! Where a log says what the provider had cached, that decides the bill without trimtab. It also tells
//! when the cache was cold, which it would have been with trimtab too.

use serde::Serialize;

use super::script::Turn;
use crate::offline::saved::Count;

/// The price of writing a token to the cache for minutes and for an hour, and the seconds that each buys.
const WRITE_PRICES: [f64; 2] = [1.25, 2.0];
const LIFETIMES: [f64; 2] = [300.0, 3_600.0];
/// Providers cache no shorter prefix.
const MIN_CACHED: f64 = 1_024.0;

/// As multiples of the full price.
#[derive(Clone, Copy)]
pub(crate) struct Prices {
    pub(crate) cached: f64,
    /// Of every other token. Unset, it is what each log shows.
    pub(crate) written: Option<f64>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Traffic {
    pub(super) requests: u64,
    /// Requests that the window could not hold beside the reply's reserve, or that a strict cap refuses.
    pub(super) overflows: u64,
    pub(super) tokens: f64,
    /// Those that are read from the cache.
    pub(super) reused_tokens: f64,
    pub(super) cost: f64,
}

/// One request, in tokens.
pub(super) struct Sizes {
    pub(super) whole: f64,
    pub(super) sent: f64,
    /// What it shares with the last request that was sent; `None` if it extends that one.
    pub(super) shared: Option<f64>,
    /// Whether the window cannot hold it as it came, and as it is sent.
    pub(super) overflows: [bool; 2],
}

pub(super) struct Bill {
    pub(super) without: Traffic,
    pub(super) with: Traffic,
    pub(super) write_price: f64,
    cached_price: f64,
    /// The last request's size as it came and as it was sent, and when it was made.
    last: (f64, f64, Option<f64>),
}

impl Bill {
    pub(super) fn new(prices: Prices, counts: &[Count]) -> Self {
        let write_price =
            prices.written.or_else(|| logged_write_price(counts)).unwrap_or(WRITE_PRICES[0]);
        let (without, with, last) = Default::default();
        Self { without, with, write_price, cached_price: prices.cached, last }
    }

    pub(super) fn add(
        &mut self,
        Sizes { whole, sent, shared, overflows }: Sizes,
        &Turn { count, seconds: now, has_new_system, .. }: &Turn,
    ) {
        let (last_whole, last_sent, then) = std::mem::replace(&mut self.last, (whole, sent, now));
        let lifetime =
            LIFETIMES[usize::from(self.write_price > WRITE_PRICES[0].midpoint(WRITE_PRICES[1]))];
        let is_warm = last_whole >= MIN_CACHED
            && !has_new_system
            && now.zip(then).is_none_or(|(now, then)| now - then <= lifetime);
        let cached = count
            .and_then(|it| it.cached_tokens)
            .map_or(if is_warm { last_whole } else { 0.0 }, f64::from);
        let reused = match shared {
            // A warm cache misses the same newest tokens either way.
            None if 2.0 * cached >= last_whole => last_sent - (last_whole - cached),
            shared => shared.unwrap_or(last_sent).min(cached),
        };
        for (traffic, tokens, reused, overflows) in [
            (&mut self.without, whole, cached, overflows[0]),
            (&mut self.with, sent, reused, overflows[1]),
        ] {
            let reused = reused.min(tokens).max(0.0);
            let cost = self.cached_price * reused + self.write_price * (tokens - reused);
            *traffic += Traffic {
                requests: 1,
                overflows: overflows.into(),
                tokens,
                reused_tokens: reused,
                cost,
            };
        }
    }
}

/// The mean price of the tokens that were not read from the cache.
fn logged_write_price(counts: &[Count]) -> Option<f64> {
    let (mut tokens, mut surcharge) = (0.0, 0.0);
    for (count, written) in counts.iter().filter_map(|it| Some((it, it.written?))) {
        tokens += f64::from(count.prompt_tokens.saturating_sub(count.cached_tokens.unwrap_or(0)));
        surcharge += written
            .iter()
            .zip(WRITE_PRICES)
            .map(|(&it, price)| f64::from(it) * (price - 1.0))
            .sum::<f64>();
    }
    (tokens > 0.0).then(|| 1.0 + surcharge / tokens)
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.overflows += other.overflows;
        self.tokens += other.tokens;
        self.reused_tokens += other.reused_tokens;
        self.cost += other.cost;
    }
}
