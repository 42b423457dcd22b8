//! What a conversation would have cost on the one-hour cache, with no cut at all.

use trimtab_core::bill::{Counted, Meter, Metered, Prices, Retention, Traffic};

/// A log times a reply, so its pauses hold the time for writing that. No reply takes as long as this.
const SURELY_EXPIRED: f64 = 900.0;

pub(super) struct HourCache {
    meter: Meter,
    /// The last request's size and time.
    last: (f64, Option<f64>),
    traffic: Traffic,
    /// Whether a pause has emptied the cache that an hour would have outlasted.
    has_helped: bool,
    /// Whether the cache has outlasted such a pause, and so is the one-hour cache already.
    is_in_use: bool,
}

impl HourCache {
    pub(super) fn new() -> Self {
        let (last, traffic) = Default::default();
        Self {
            meter: Meter::new(Retention::Hour),
            last,
            traffic,
            has_helped: false,
            is_in_use: false,
        }
    }

    pub(super) fn add(&mut self, request: &Metered, prices: &Prices) {
        let (last, then) =
            std::mem::replace(&mut self.last, (request.direct.tokens, request.seconds));
        let pause = request.seconds.zip(then).map_or(0.0, |(now, then)| now - then);
        let Counted { mut cached, written } = request.counted;
        let is_outlasted =
            Retention::Minutes.seconds() < pause && pause <= Retention::Hour.seconds();
        let repeated = request.direct.shared.unwrap_or(last);
        let is_cold = f64::from(cached.unwrap_or(0)) < request.fixed_tokens.midpoint(repeated);
        if is_outlasted && is_cold {
            (cached, self.has_helped) = (Some(repeated as u32), true);
        }
        self.is_in_use |= is_outlasted && !is_cold && pause > SURELY_EXPIRED;
        let counted = Counted { cached, written: written.map(|(it, _)| (it, Retention::Hour)) };
        self.traffic += self.meter.add(&Metered { counted, ..*request }, prices).without;
    }

    /// The traffic, and whether the conversation has a pause that the hour outlasts.
    pub(super) fn end(self) -> Option<(Traffic, bool)> {
        (!self.is_in_use).then_some((self.traffic, self.has_helped))
    }
}

/// How an agent is made to ask for the one-hour cache.
pub(super) fn setting(agent: Option<&str>) -> &'static str {
    match agent {
        Some("claude") => "set ENABLE_PROMPT_CACHING_1H=1 for Claude Code",
        Some("pi") => "set PI_CACHE_RETENTION=long for pi",
        _ => r#"have the client add "ttl": "1h" to its cache_control marks"#,
    }
}
