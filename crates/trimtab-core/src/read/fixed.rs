//! The parts of a prompt that are never cut: tools, output schemas and instructions.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::cache;
use crate::hash::Hasher;
use crate::json::{Cursor, Result};
use crate::text::{Counts, Feature};

const MAX_OPENINGS: usize = 2_048;
/// Values are filed by their first bytes, and several can open alike.
const OPENING: usize = 512;
const MAX_PER_OPENING: usize = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Fixed {
    pub(crate) counts: Counts,
    /// 0 where there is nothing.
    pub(crate) hash: u64,
}

impl Fixed {
    pub(super) fn add(&mut self, other: &Self) {
        self.counts += &other.counts;
        self.hash = self.hash.wrapping_add(other.hash);
    }
}

/// Recognises a value that was read before, by its length and hash.
pub(super) struct Memo {
    by_opening: Cache<u64, Arc<[(usize, Fixed)]>>,
}

impl Memo {
    pub(super) fn new() -> Self {
        Self { by_opening: cache::bounded(MAX_OPENINGS) }
    }

    pub(super) fn read(&self, hasher: &Hasher, scope: u64, cursor: &mut Cursor) -> Result<Fixed> {
        let start = cursor.start();
        let rest = &cursor.bytes()[start..];
        let key = rest.get(..OPENING).map(|opening| hasher.extend(scope, opening));
        let known = key.and_then(|key| self.by_opening.get(&key)).unwrap_or_default();
        for (length, fixed) in known.iter() {
            if rest.get(..*length).is_some_and(|value| hasher.bytes(value) == fixed.hash) {
                cursor.seek(start + length);
                return Ok(fixed.clone());
            }
        }

        let mut counts = Counts::default();
        count_schema(cursor, &mut counts)?;
        let value = &rest[..cursor.position() - start];
        if counts[Feature::SchemaNodes] == 0 || matches!(value, b"null" | b"\"\"") {
            return Ok(Fixed::default());
        }
        let fixed = Fixed { counts, hash: hasher.bytes(value) };
        if let Some(key) = key.filter(|_| value.len() >= OPENING) {
            let newest_first =
                [(value.len(), fixed.clone())].into_iter().chain(known.iter().cloned());
            self.by_opening.insert(key, newest_first.take(MAX_PER_OPENING).collect());
        }
        Ok(fixed)
    }
}

/// Counts keys and values, but not the layout between them, which templates replace by their own.
fn count_schema(cursor: &mut Cursor, counts: &mut Counts) -> Result<()> {
    match cursor.peek() {
        b'[' => return cursor.array(|cursor| count_schema(cursor, counts)),
        b'{' => {
            return cursor.sequence(b'{', b'}', |cursor| {
                counts[Feature::SchemaNodes] += 1;
                cursor.text(counts)?;
                cursor.expect(b':')?;
                count_schema(cursor, counts)
            });
        }
        b'"' => drop(cursor.text(counts)?),
        _ => drop(crate::text::count(cursor.raw()?, counts)),
    }
    counts[Feature::SchemaNodes] += 1;
    Ok(())
}
