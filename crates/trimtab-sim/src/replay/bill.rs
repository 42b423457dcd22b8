//! What a session's prompts cost at providers' prices, through the proxy and direct.

use super::{Played, Share};
use crate::upstream::{Cache, Prompt};

const READ_PRICE: f64 = 0.1;
/// The price of writing a token to the cache, and the seconds for which that buys it.
const TARIFFS: [(f64, u32); 2] = [(1.25, 300), (2.0, 3_600)];

/// In tokens at the full price, if `read` of a prompt's tokens come from the cache.
pub(crate) fn price(tokens: u32, read: u32, write_price: f64) -> f64 {
    READ_PRICE * f64::from(read) + write_price * f64::from(tokens - read)
}

/// For each tariff.
#[derive(Default)]
pub struct Bills {
    pub against_direct: [Share; 2],
    /// The share of tokens that is read from the cache when going direct.
    pub direct_hits: [Share; 2],
}

/// The caches of one session: for each tariff, that of the proxy's requests and that of the client's own.
pub(crate) struct Caches([[Cache; 2]; 2]);

impl Default for Caches {
    fn default() -> Self {
        Self(TARIFFS.map(|(_, lifetime)| [Cache::new(lifetime), Cache::new(lifetime)]))
    }
}

impl Bills {
    /// `now` is in seconds, and `scale` multiplies every count.
    pub(crate) fn add(&mut self, caches: &mut Caches, played: &Played, now: u32, scale: f64) {
        let (sent, direct) = (&played.sent.prompt, &played.original);
        for (at, [sent_cache, direct_cache]) in caches.0.iter_mut().enumerate() {
            let price = |prompt: &Prompt, read| scale * price(prompt.tokens(), read, TARIFFS[at].0);
            let (read, read_direct) =
                (sent_cache.serve(sent, now), direct_cache.serve(direct, now));
            self.against_direct[at].add(price(sent, read), price(direct, read_direct));
            self.direct_hits[at].add(read_direct, direct.tokens());
        }
    }
}
