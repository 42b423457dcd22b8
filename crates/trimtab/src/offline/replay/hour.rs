//! What a conversation would have cost on the one-hour cache, with no cut at all.

use trimtab_core::bill::{Counted, Meter, Metered, Prices, Retention, Traffic};

pub(super) struct HourCache {
    meter: Meter,
    /// The last request's size and time.
    last: (f64, Option<f64>),
    traffic: Traffic,
    /// Whether a pause has emptied the cache that an hour would have outlasted.
    has_helped: bool,
}

impl HourCache {
    pub(super) fn new() -> Self {
        let (last, traffic) = Default::default();
        Self { meter: Meter::new(Retention::Hour), last, traffic, has_helped: false }
    }

    pub(super) fn add(&mut self, request: &Metered, prices: &Prices) {
        let (last, then) =
            std::mem::replace(&mut self.last, (request.direct.tokens, request.seconds));
        let pause = request.seconds.zip(then).map_or(0.0, |(now, then)| now - then);
        let Counted { mut cached, written } = request.counted;
        let is_outlasted =
            Retention::Minutes.seconds() < pause && pause <= Retention::Hour.seconds();
        let repeated = request.direct.shared.unwrap_or(last);
        if is_outlasted && f64::from(cached.unwrap_or(0)) < request.fixed_tokens.midpoint(repeated)
        {
            (cached, self.has_helped) = (Some(repeated as u32), true);
        }
        let counted = Counted { cached, written: written.map(|(it, _)| (it, Retention::Hour)) };
        self.traffic += self.meter.add(&Metered { counted, ..*request }, prices).without;
    }

    /// The traffic, and whether the conversation has a pause that the hour outlasts.
    pub(super) fn end(self) -> (Traffic, bool) {
        (self.traffic, self.has_helped)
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
