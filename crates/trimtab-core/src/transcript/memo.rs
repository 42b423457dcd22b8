//! Recognises bytes that were read before, so that a request costs only what is new in it.
//!
//! The length of the known part is not known beforehand. So the body is hashed in blocks, and a
//! transcript is filed under the chain of those hashes at a block boundary near its end.

use std::sync::{Arc, Weak};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::{CHUNK, Call, Item, Transcript};
use crate::cache;
use crate::hash::Hasher;

const MAX_BYTES: u64 = 64 << 20;
const TYPICAL_ENTRIES: usize = 8_192;
/// Few, because an entry must fit one shard.
const SHARDS: usize = 4;

/// Reading less than this is as quick as recognising it.
const MIN_LENGTH: usize = 1_024;
const FIRST_BLOCK: usize = 256;
const MAX_BLOCK: usize = 8_192;

/// Clients move cache markers over the last few messages, so a transcript is also filed before those.
const RESTLESS_ITEMS: usize = 5;

pub(crate) struct Memo {
    entries: Cache<u64, Filed, ByItems>,
}

#[derive(Clone)]
enum Filed {
    Here(Arc<Entry>),
    /// Only one key keeps a transcript alive, so that the cache's weight is its true size.
    Elsewhere(Weak<Entry>),
}

struct Entry {
    transcript: Transcript,
    keys: [u64; 2],
}

/// What is known of a list: the part that needs no reading, and where to file the whole.
#[derive(Default)]
pub(crate) struct Recall {
    pub(crate) transcript: Transcript,
    checkpoints: Vec<Checkpoint>,
    outgrown: Option<[u64; 2]>,
}

#[derive(Clone, Copy)]
struct Checkpoint {
    offset: usize,
    chain: u64,
}

impl Memo {
    pub(crate) fn new() -> Self {
        Self { entries: cache::weighted(TYPICAL_ENTRIES, MAX_BYTES, Some(SHARDS), ByItems) }
    }

    /// `list` runs from the list's opening bracket to the end of the body.
    pub(crate) fn recall(&self, hasher: &Hasher, scope: u64, list: &[u8]) -> Recall {
        if list.len() < MIN_LENGTH {
            return Recall::default();
        }
        let checkpoints = checkpoints(hasher, scope, list);
        let mut newest_first = checkpoints.iter().rev();
        let Some((entry, offset)) =
            newest_first.find_map(|at| Some((self.get(at.chain)?, at.offset)))
        else {
            return Recall { checkpoints, ..Recall::default() };
        };

        // The chain vouches for the items before the checkpoint; later ones are checked one by one.
        let known = &entry.transcript;
        let end = |length: usize| length.checked_sub(1).map_or(0, |at| known[at].span.end as usize);
        let mut length = (0..=known.len()).rfind(|&length| end(length) <= offset).unwrap_or(0);
        while length < known.len()
            && let Some(bytes) = list.get(end(length)..end(length + 1))
            && hasher.bytes(bytes) == known[length].bytes_hash
        {
            length += 1;
        }
        let mut transcript = known.clone();
        transcript.truncate(length);
        let is_outgrown = length == known.len()
            || length > RESTLESS_ITEMS && length + RESTLESS_ITEMS >= known.len();
        Recall { transcript, checkpoints, outgrown: is_outgrown.then_some(entry.keys) }
    }

    /// Files the finished transcript in place of the one that it grew from.
    pub(crate) fn remember(&self, recall: Recall) -> Transcript {
        let Recall { transcript, checkpoints, outgrown } = recall;
        let Some(last) = transcript.last().filter(|_| !checkpoints.is_empty()) else {
            return transcript;
        };
        let key_before = |offset: u32| {
            checkpoints[checkpoints.partition_point(|at| at.offset <= offset as usize) - 1].chain
        };
        let restless = &transcript[transcript.len().saturating_sub(RESTLESS_ITEMS)];
        let keys = [key_before(restless.span.start), key_before(last.span.end)];
        for key in outgrown.iter().flatten().filter(|key| !keys.contains(key)) {
            self.entries.remove(key);
        }
        let entry = Arc::new(Entry { transcript: transcript.clone(), keys });
        if keys[0] != keys[1] {
            self.entries.insert(keys[0], Filed::Elsewhere(Arc::downgrade(&entry)));
        }
        self.entries.insert(keys[1], Filed::Here(entry));
        transcript
    }

    fn get(&self, key: u64) -> Option<Arc<Entry>> {
        match self.entries.get(&key)? {
            Filed::Here(entry) => Some(entry),
            Filed::Elsewhere(entry) => entry.upgrade(),
        }
    }
}

fn checkpoints(hasher: &Hasher, scope: u64, list: &[u8]) -> Vec<Checkpoint> {
    let mut checkpoints = Vec::with_capacity(list.len() / MAX_BLOCK + 8);
    let mut at = Checkpoint { offset: 0, chain: scope };
    loop {
        checkpoints.push(at);
        let end = at.offset + at.offset.clamp(FIRST_BLOCK, MAX_BLOCK);
        let Some(block) = list.get(at.offset..end) else { return checkpoints };
        at = Checkpoint { offset: end, chain: hasher.extend(at.chain, block) };
    }
}

#[derive(Clone)]
struct ByItems;

impl Weighter<u64, Filed> for ByItems {
    fn weight(&self, _: &u64, filed: &Filed) -> u64 {
        const OVERHEAD: usize = 256;
        let Filed::Here(entry) = filed else { return OVERHEAD as u64 };
        let items = entry.transcript.len().next_multiple_of(CHUNK) * size_of::<Item>();
        (OVERHEAD + items + entry.transcript.calls() * size_of::<Call>()) as u64
    }
}
