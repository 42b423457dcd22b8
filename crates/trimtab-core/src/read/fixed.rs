//! The parts of a prompt that stand outside the history: tools, output schemas and instructions.

use std::sync::Arc;

use memchr::memmem;
use quick_cache::sync::Cache;

use crate::base::cache;
use crate::base::hash::Hasher;
use crate::base::json::{Cursor, Result};
use crate::base::text::{Counts, Feature};
use crate::types::request::Fixed;
use crate::types::transcript::Call;

const MAX_HEADS: usize = 2_048;
/// Values are filed by their first bytes, and several can start alike.
const HEAD: usize = 512;
/// More deferred tools than this are counted like any others.
const MAX_DEFERRED: usize = 4_096;
const MAX_PER_HEAD: usize = 4;

/// Recognises a value that was read before, by its length and hash.
pub(super) struct FixedMemo {
    by_head: Cache<u64, Arc<[(usize, Fixed)]>>,
}

impl FixedMemo {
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
        let mut deferred = Vec::new();
        if memmem::find(value, b"\"defer_loading\"").is_some() {
            find_deferred(Cursor::new(value), true, &mut deferred)?;
            deferred.iter().for_each(|(_, own)| counts -= own);
        }
        if counts[Feature::SchemaNodes] == 0 && deferred.is_empty()
            || matches!(value, b"null" | b"\"\"")
        {
            return Ok(Fixed::default());
        }
        let fixed = Fixed { counts, hash: hasher.bytes(value), deferred: deferred.into() };
        if let Some(key) = key.filter(|_| value.len() >= HEAD) {
            let newest_first =
                [(value.len(), fixed.clone())].into_iter().chain(known.iter().cloned());
            self.by_head.insert(key, newest_first.take(MAX_PER_HEAD).collect());
        }
        Ok(fixed)
    }
}

/// Looks through a list of tools, and with `descends` through the lists of its namespaces.
fn find_deferred(mut tools: Cursor, descends: bool, found: &mut Vec<(u32, Counts)>) -> Result<()> {
    tools.elements(|tool| {
        let is_deferred =
            tool.member("defer_loading").is_some_and(|mut it| it.is_set() == Ok(true));
        if is_deferred && found.len() < MAX_DEFERRED {
            let name = tool.member("name").and_then(|mut it| it.word().ok()).unwrap_or_default();
            let mut counts = Counts::default();
            return tool
                .structure(&mut counts)
                .map(|()| found.push((Call::short_hash(name), counts)));
        }
        if let Some(members) = tool.member("tools").filter(|_| descends) {
            find_deferred(members, false, found)?;
        }
        tool.skip()
    })
}
