//! Counts that an upstream reported, filed under the hash of the prompt that they were for.

use serde::{Deserialize, Serialize};

/// A surplus is no passing spike once this many counts in a row have held it.
const CONFIRMED: u8 = 4;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Anchor {
    pub(crate) tokens: f32,
    /// The variance of `tokens`, which is 0 for a count as it was reported.
    pub(crate) variance: f32,
    /// The length of the reply, and how much of that was reasoning. 0 where unknown.
    pub(crate) completion: u32,
    pub(crate) reasoning: u32,
    /// The key leaves the system prompt out, so that a clock in it does not void the anchor.
    pub(crate) system_hash: u64,
    pub(crate) system_tokens: f32,
    /// The model that the reply named.
    pub(crate) served: u64,
    /// Set when the upstream counted suspiciously little. `tokens` is then what was expected.
    pub(crate) shortfall: Option<Shortfall>,
    #[serde(default)]
    pub(crate) unexplained: Unexplained,
}

/// What a conversation's counts have held, or lacked, that its text does not account for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Unexplained {
    pub(crate) surplus: f32,
    /// Counts in a row that have held that surplus.
    pub(crate) confirmations: u8,
    /// The sum of the latest dips, which noise pays back and a truncation does not.
    pub(crate) deficit: f32,
}

impl Unexplained {
    /// The tokens that may yet turn out to be a passing spike.
    pub(crate) fn in_doubt(self) -> f64 {
        if self.confirmations < CONFIRMED { self.surplus.into() } else { 0.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shortfall {
    pub(crate) counted: f32,
    /// The shortfall was clear enough to be taken for a truncation.
    pub(crate) is_sighting: bool,
    /// The count looked like a count that leaves cached tokens out.
    #[serde(default)]
    pub(crate) is_undercount: bool,
}
