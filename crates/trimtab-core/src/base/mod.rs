//! Tools that know nothing of conversations: JSON, text counts, hashes, patches and caches.

pub(crate) mod cache;
pub(crate) mod escape;
pub(crate) mod hash;
pub(crate) mod json;
pub(crate) mod patch;
pub(crate) mod rates;
pub(crate) mod simd;
pub(crate) mod text;
pub(crate) mod unreadable;
