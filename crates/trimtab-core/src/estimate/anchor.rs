//! Counts that an upstream reported, filed under the hash of the prompt that they were for.

use serde::{Deserialize, Serialize};

use crate::base::cache::Tiered;

pub(crate) type Anchors = Tiered<Anchor>;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Anchor {
    pub(crate) tokens: f32,
    /// 0 for a count as it was reported.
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
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shortfall {
    pub(crate) counted: f32,
    /// It was clear enough to be taken for a truncation.
    pub(crate) is_sighting: bool,
}
