//! What a session's prompts cost at providers' prices, through the proxy and direct.

use super::session::Measured;
use crate::scoreboard::Share;
use crate::upstream::{Cache, Prompt};

const READ_PRICE: f64 = 0.1;
/// The price of writing a token to the cache, and the seconds for which that buys it.
const TARIFFS: [(f64, u32); 2] = [(1.25, 300), (2.0, 3_600)];

#[derive(Default)]
pub struct Bills {
    /// For each tariff, as a share of going direct.
    pub against_direct: [Share; 2],
    /// The share of tokens that is read from the cache when going direct: as simulated for each
    /// tariff, and as the provider really reported it.
    pub simulated_hits: [Share; 2],
    pub reported_hits: Share,
}

/// The caches of one session: for each tariff, that of the proxy's requests and that of the client's own.
pub(super) struct Caches([[Cache; 2]; 2]);

impl Default for Caches {
    fn default() -> Self {
        Self(TARIFFS.map(|(_, lifetime)| [Cache::new(lifetime), Cache::new(lifetime)]))
    }
}

impl Bills {
    pub(super) fn add(
        &mut self,
        Caches(caches): &mut Caches,
        sent: &Prompt,
        direct: &Prompt,
        measured: Measured,
    ) {
        for (at, ((write_price, _), [sent_cache, direct_cache])) in
            TARIFFS.into_iter().zip(caches).enumerate()
        {
            let price = |prompt: &Prompt, read: u32| {
                READ_PRICE * f64::from(read) + write_price * f64::from(prompt.tokens() - read)
            };
            let (read, read_direct) = (
                sent_cache.serve(sent, measured.seconds),
                direct_cache.serve(direct, measured.seconds),
            );
            self.against_direct[at].add(price(sent, read), price(direct, read_direct));
            self.simulated_hits[at].add(read_direct, direct.tokens());
        }
        self.reported_hits.add(measured.cached_tokens, measured.prompt_tokens);
    }
}
