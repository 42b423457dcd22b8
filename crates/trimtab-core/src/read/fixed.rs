//! The parts of a prompt that are never cut: tools, output schemas and instructions.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::base::cache;
use crate::base::hash::Hasher;
use crate::base::json::{Cursor, Result};
use crate::base::text::{Counts, Feature};
use crate::types::request::Fixed;

const MAX_HEADS: usize = 2_048;
/// Values are filed by their first bytes, and several can start alike.
const HEAD: usize = 512;
const MAX_PER_HEAD: usize = 4;

/// Recognises a value that was read before, by its length and hash.
pub(super) struct Memo {
    by_head: Cache<u64, Arc<[(usize, Fixed)]>>,
}

impl Memo {
    pub(super) fn new() -> Self {
        Self { by_head: cache::bounded(MAX_HEADS) }
    }

    pub(super) fn read(&self, hasher: &Hasher, scope: u64, cursor: &mut Cursor) -> Result<Fixed> {
        let start = cursor.start();
        let rest = &cursor.bytes()[start..];
        let key = rest.get(..HEAD).map(|head| hasher.extend(scope, head));
        let known = key.and_then(|key| self.by_head.get(&key)).unwrap_or_default();
        for (length, fixed) in known.iter() {
            if rest.get(..*length).is_some_and(|value| hasher.bytes(value) == fixed.hash) {
                cursor.seek(start + length);
                return Ok(fixed.clone());
            }
        }

        let mut counts = Counts::default();
        cursor.structure(&mut counts)?;
        let value = &rest[..cursor.position() - start];
        if counts[Feature::SchemaNodes] == 0 || matches!(value, b"null" | b"\"\"") {
            return Ok(Fixed::default());
        }
        let fixed = Fixed { counts, hash: hasher.bytes(value) };
        if let Some(key) = key.filter(|_| value.len() >= HEAD) {
            let newest_first =
                [(value.len(), fixed.clone())].into_iter().chain(known.iter().cloned());
            self.by_head.insert(key, newest_first.take(MAX_PER_HEAD).collect());
        }
        Ok(fixed)
    }
}
