//! Keyed hashing. Hashes stand in for text and credentials wherever either must be remembered.

use twox_hash::XxHash3_64;

const SECRET_WORDS: usize = 24;

/// XXH3 under a secret derived from the key, so that callers cannot prepare collisions.
#[derive(Clone)]
pub(crate) struct Hasher {
    secret: [u8; SECRET_WORDS * 8],
}

impl Hasher {
    pub(crate) fn new(key: u128) -> Self {
        let mut secret = [0; SECRET_WORDS * 8];
        for (seed, word) in (0..).zip(secret.chunks_exact_mut(8)) {
            let derived = XxHash3_64::oneshot_with_seed(seed, &key.to_le_bytes());
            word.copy_from_slice(&derived.to_le_bytes());
        }
        Self { secret }
    }

    pub(crate) fn bytes(&self, bytes: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_secret(&self.secret, bytes)
            .expect("the secret is longer than XXH3's minimum")
    }

    /// Extends `chain` by `bytes`.
    pub(crate) fn extend(&self, chain: u64, bytes: &[u8]) -> u64 {
        join(chain, self.bytes(bytes))
    }
}

/// Combines two hashes, in order.
pub(crate) fn join(first: u64, second: u64) -> u64 {
    let pair = u128::from(first) << 64 | u128::from(second);
    XxHash3_64::oneshot(&pair.to_le_bytes())
}

/// An unkeyed hash for names, which are no secret.
pub(crate) fn name(name: &[u8]) -> u64 {
    XxHash3_64::oneshot(name)
}
