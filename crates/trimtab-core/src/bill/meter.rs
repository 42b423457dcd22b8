//! Prices one conversation, request by request.

use serde::{Deserialize, Serialize};

use super::prices::{Prices, Rates, Retention};
use super::{Bill, Traffic};

/// Providers cache no shorter prefix.
const MIN_CACHED: f64 = 1_024.0;

/// One of the two ways that a request can go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// As the client wrote it.
    Direct,
    /// As trimtab fits it.
    Fitted,
}

/// A request's prompt on one route.
#[derive(Clone, Copy, Debug)]
pub struct Prompt {
    /// Its size.
    pub tokens: f64,
    /// The tokens that it shares with the last prompt; `None` if it extends that one.
    pub shared: Option<f64>,
    /// The window cannot hold it.
    pub overflows: bool,
}

/// What an upstream said of its cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counted {
    /// The tokens that were read from it.
    pub cached: Option<u32>,
    /// The tokens that were written to it, and for how long.
    pub written: Option<(u32, Retention)>,
}

/// One request.
#[derive(Clone, Copy, Debug)]
pub struct Metered {
    /// Its prompt on [`Route::Direct`].
    pub direct: Prompt,
    /// Its prompt on [`Route::Fitted`].
    pub fitted: Prompt,
    /// The fitted prompt is cut in another place than the last.
    pub has_new_cut: bool,
    /// Tools and system prompt. Other conversations keep those cached while this one pauses.
    pub fixed_tokens: f64,
    /// The route that it really took, which `counted` is of.
    pub route: Route,
    /// What the upstream said.
    pub counted: Counted,
    /// When it was made, from any fixed start.
    pub seconds: Option<f64>,
}

/// What one conversation's earlier requests have shown of its cache.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Meter {
    /// The sizes of the last request, direct and fitted, and its time.
    last: (f64, f64, Option<f64>),
    retention: Retention,
    /// Whether the upstream has written to its cache; `None` if it does not say.
    has_written: Option<bool>,
    /// Whether it has shown that it has a cache at all.
    has_cache: bool,
    /// The longest pause that the cache has outlasted. Some keep a prefix for longer than they promise.
    outlasted: f64,
}

impl Meter {
    /// For a cache that keeps prefixes this long, unless its counts say otherwise.
    pub fn new(retention: Retention) -> Self {
        Self { retention, ..Self::default() }
    }

    /// How long the conversation's cache keeps a prefix.
    pub fn retention(&self) -> Retention {
        self.retention
    }

    /// What a token costs that is new to the conversation's cache.
    pub fn write_price(&self, rates: &Rates) -> f64 {
        match self.retention {
            _ if self.has_written == Some(false) => rates.input,
            Retention::Minutes => rates.written,
            Retention::Hour => rates.written_for_an_hour,
        }
    }

    /// Returns the bill of this request alone.
    pub fn add(&mut self, request: &Metered, prices: &Prices) -> Bill {
        let Metered { direct, fitted, counted, route, .. } = *request;
        if let Some((1.., retention)) = counted.written {
            self.retention = retention;
        }
        self.has_written = self.has_written.max(counted.written.map(|(tokens, _)| tokens > 0));
        let (taken_cached, other_cached) = self.cached(request);
        let (taken, direct_cached, fitted_cached) = match route {
            Route::Direct => (direct, taken_cached, other_cached),
            Route::Fitted => (fitted, other_cached, taken_cached),
        };
        // What the client leaves unmarked is neither read nor written, on either route.
        let unwritten = counted.written.map_or(0.0, |(written, _)| {
            (taken.tokens - taken_cached - f64::from(written)).max(0.0)
        });
        let traffic = |Prompt { tokens, overflows, .. }, cached: f64| {
            let (rates, cached) = (prices.rates_for(tokens), cached.min(tokens).max(0.0));
            let unwritten = unwritten.min(tokens - cached);
            let cost = rates.cached * cached
                + rates.input * unwritten
                + self.write_price(&rates) * (tokens - cached - unwritten);
            Traffic {
                requests: 1,
                overflows: overflows.into(),
                tokens,
                reused_tokens: cached,
                cost,
                dollars: prices.per_million.map_or(0.0, |price| cost * price / 1e6),
                priced: prices.per_million.is_some().into(),
            }
        };
        let bill =
            Bill { without: traffic(direct, direct_cached), with: traffic(fitted, fitted_cached) };
        self.last = (direct.tokens, fitted.tokens, request.seconds);
        bill
    }

    /// The tokens that are read from the cache on the route that was taken, and on the other.
    fn cached(&mut self, request: &Metered) -> (f64, f64) {
        let (last_direct, last_fitted, then) = self.last;
        let direct = request.direct.shared.unwrap_or(last_direct);
        let fitted = request.fitted.shared.unwrap_or(last_fitted);
        let (taken, taken_repeated, other_repeated) = match request.route {
            Route::Direct => (request.direct.tokens, direct, fitted),
            Route::Fitted => (request.fitted.tokens, fitted, direct),
        };
        let pause = request.seconds.zip(then).map_or(0.0, |(now, then)| now - then);
        let is_recent = pause <= self.retention.seconds().max(self.outlasted);
        let Some(cached) = request.counted.cached.map(|it| taken.min(it.into())) else {
            let by_the_clock = |it: f64| if is_recent && it >= MIN_CACHED { it } else { 0.0 };
            return (by_the_clock(taken_repeated), by_the_clock(other_repeated));
        };
        self.has_cache |= cached > 0.0 || self.has_written == Some(true);
        let fixed = request.fixed_tokens.min(taken_repeated);
        let is_warm = cached > 0.0 && cached >= fixed.midpoint(taken_repeated);
        if is_warm && !request.has_new_cut {
            self.outlasted = self.outlasted.max(pause);
        }
        // A warm cache misses as many of the repeated tokens on both routes.
        let alike = (other_repeated - (taken_repeated - cached)).max(cached.min(fixed));
        let other_cached = match (request.has_new_cut, request.route) {
            (false, _) if is_warm => alike,
            (false, _) => alike.min(cached),
            (true, Route::Direct) => other_repeated.min(cached),
            // A new cut misses the cache whatever its state, so only the clock tells that.
            (true, Route::Fitted) if is_recent && self.has_cache => other_repeated.max(cached),
            (true, Route::Fitted) => cached,
        };
        (cached, other_cached)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seconds, the direct and the fitted size, and what each finds in a five-minute cache.
    const REQUESTS: [(f64, [f64; 2], [u32; 2]); 7] = [
        (0.0, [30e3, 30e3], [10_000, 10_000]),
        (10.0, [50e3, 50e3], [30_000, 30_000]),
        (20.0, [60e3, 20e3], [50_000, 10_000]),
        (30.0, [62e3, 22e3], [60_000, 20_000]),
        (900.0, [64e3, 24e3], [10_000, 10_000]),
        (910.0, [90e3, 50e3], [64_000, 24_000]),
        (2_000.0, [99e3, 21e3], [10_000, 10_000]),
    ];

    fn bill(route: Route, prices: &Prices, count: impl Fn(u32, f64) -> Counted) -> Bill {
        let (mut meter, mut bill, mut last_cut) = (Meter::default(), Bill::default(), 0.0);
        for (seconds, [direct, fitted], cached) in REQUESTS {
            let has_new_cut = std::mem::replace(&mut last_cut, direct - fitted) != direct - fitted;
            let prompt = |tokens, shared| Prompt { tokens, shared, overflows: false };
            let side = usize::from(route == Route::Fitted);
            let request = Metered {
                direct: prompt(direct, None),
                fitted: prompt(fitted, has_new_cut.then_some(10e3)),
                has_new_cut,
                fixed_tokens: 10e3,
                route,
                counted: count(cached[side], [direct, fitted][side] - f64::from(cached[side])),
                seconds: Some(seconds),
            };
            bill += meter.add(&request, prices);
        }
        bill
    }

    fn reads(cached: u32, _: f64) -> Counted {
        Counted { cached: Some(cached), written: None }
    }

    #[test]
    fn either_routes_counts_give_the_bill_of_both() {
        for route in [Route::Direct, Route::Fitted] {
            let Bill { without, with } = bill(route, &Prices::default(), reads);
            assert_eq!([without.reused_tokens, with.reused_tokens], [234e3, 114e3], "{route:?}");
            assert_eq!([without.cost, with.cost], [23.4e3 + 1.25 * 221e3, 11.4e3 + 1.25 * 103e3]);
        }
    }

    #[test]
    fn an_upstream_that_caches_nothing_charges_every_token_in_full() {
        let nothing = |_, _| Counted { cached: Some(0), written: Some((0, Retention::Minutes)) };
        let Bill { without, with } = bill(Route::Fitted, &Prices::default(), nothing);
        assert_eq!([without.cost, with.cost], [without.tokens, with.tokens]);
    }

    #[test]
    fn an_upstream_that_says_nothing_is_taken_to_cache_for_five_minutes() {
        let Bill { without, with } =
            bill(Route::Fitted, &Prices::default(), |_, _| Counted::default());
        assert_eq!([without.reused_tokens, with.reused_tokens], [204e3, 84e3]);
    }

    #[test]
    fn a_cut_right_after_the_first_write_loses_what_was_written() {
        let mut meter = Meter::default();
        let [_, second] =
            [(100e3, 100e3, None), (125e3, 50e3, Some(0.0))].map(|(direct, fitted, shared)| {
                let request = Metered {
                    direct: Prompt { tokens: direct, shared: None, overflows: false },
                    fitted: Prompt { tokens: fitted, shared, overflows: false },
                    has_new_cut: shared.is_some(),
                    fixed_tokens: 0.0,
                    route: Route::Fitted,
                    counted: Counted {
                        cached: Some(0),
                        written: Some((fitted as u32, Retention::Minutes)),
                    },
                    seconds: None,
                };
                meter.add(&request, &Prices::default())
            });
        assert_eq!(second.without.reused_tokens, 100e3);
    }

    #[test]
    fn writes_for_an_hour_cost_double() {
        let for_an_hour = |cached, new| Counted {
            cached: Some(cached),
            written: Some((new as u32, Retention::Hour)),
        };
        assert_eq!(bill(Route::Fitted, &Prices::default(), for_an_hour).with.cost, 11.4e3 + 206e3);
    }

    #[test]
    fn a_long_prompt_pays_its_tier_for_every_token() {
        let flat =
            |price| Rates { input: price, cached: price, written: price, ..Rates::default() };
        let long_context = Some((80_000, flat(2.0)));
        let prices = Prices { per_million: Some(3.0), rates: flat(1.0), long_context };
        let Bill { without, with } = bill(Route::Fitted, &prices, reads);
        assert_eq!([without.cost, with.cost], [455e3 + 189e3, 217e3]);
        assert!(with.money().is_some_and(|it| (it - 0.651).abs() < 1e-9));
    }
}
