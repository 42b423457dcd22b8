//! Recognises bytes that were read before, so that a request costs only what is new in it.
//!
//! The length of the known part is not known beforehand. So the body is hashed in blocks, and a
//! transcript is filed under the chain of those hashes at a block boundary near its end.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::base::cache;
use crate::base::hash::Hasher;
use crate::types::transcript::Transcript;

pub(super) const MAX_BYTES: u64 = 64 << 20;
const TYPICAL_ENTRIES: usize = 8_192;
/// An entry may take half of a shard, and the longest conversations gain most from having one.
const SHARDS: usize = 1;

/// Reading less than this is as quick as recognising it.
const MIN_LENGTH: usize = 1_024;
const FIRST_BLOCK: usize = 256;
const MAX_BLOCK: usize = 8_192;

/// How many of the last messages may still change. Clients move cache markers over the last few
/// messages, so a transcript is also filed before those.
const RESTLESS_MESSAGES: usize = 5;

pub(crate) struct TranscriptMemo {
    entries: Cache<u64, Filed, BySize>,
}

#[derive(Clone)]
enum Filed {
    Here(Remembered),
    /// Only one key holds a transcript, so that the cache's weight is its true size.
    Under(u64),
}

#[derive(Clone)]
struct Remembered {
    transcript: Arc<Transcript>,
    /// The key that holds it, and an earlier one that leads there. They may be the same.
    key: u64,
    earlier_key: u64,
    /// Where the checkpoint of `key` stands, and the hash from there to the end of the last message.
    tail: (usize, u64),
}

/// What is known of a list: the part that needs no reading, and where to file the whole.
#[derive(Default)]
pub(crate) struct Recognised {
    pub(crate) transcript: Transcript,
    checkpoints: Vec<Checkpoint>,
    /// The list continues a conversation, and does not just open like one.
    is_returning: bool,
}

#[derive(Clone, Copy)]
struct Checkpoint {
    offset: usize,
    chain: u64,
}

impl TranscriptMemo {
    pub(crate) fn new() -> Self {
        Self { entries: cache::weighted(TYPICAL_ENTRIES, MAX_BYTES, Some(SHARDS), BySize) }
    }

    /// `list` runs from the list's opening bracket to the end of the body.
    pub(crate) fn recognise(&self, hasher: &Hasher, scope: u64, list: &[u8]) -> Recognised {
        if list.len() < MIN_LENGTH {
            return Recognised::default();
        }
        let checkpoints = checkpoints(hasher, scope, list);
        let mut newest_first = checkpoints.iter().rev();
        let Some((entry, offset)) =
            newest_first.find_map(|at| Some((self.get(at.chain)?, at.offset)))
        else {
            return Recognised { checkpoints, ..Recognised::default() };
        };

        let (known, length) =
            (entry.transcript.messages(), entry.shared_messages(hasher, list, offset));
        // With the memo's own copy gone, a conversation that has moved on is extended in place.
        let is_returning = length == known.len()
            || length > RESTLESS_MESSAGES && length + RESTLESS_MESSAGES >= known.len();
        if is_returning {
            self.entries.remove(&entry.key);
            if entry.earlier_key != entry.key {
                self.entries.remove(&entry.earlier_key);
            }
        }
        Recognised { transcript: entry.transcript.into_prefix(length), checkpoints, is_returning }
    }

    /// Files the finished transcript.
    pub(crate) fn remember(
        &self,
        hasher: &Hasher,
        list: &[u8],
        known: Recognised,
    ) -> Arc<Transcript> {
        let Recognised { transcript, checkpoints, is_returning } = known;
        let transcript = Arc::new(transcript);
        let messages = transcript.messages();
        let Some(last) = messages.last().filter(|_| !checkpoints.is_empty()) else {
            return transcript;
        };
        let before = |offset: u32| {
            checkpoints[checkpoints.partition_point(|at| at.offset <= offset as usize) - 1]
        };
        let restless = &messages[messages.len().saturating_sub(RESTLESS_MESSAGES)];
        let Checkpoint { offset, chain: key } = before(last.place.end);
        let earlier_key = before(restless.place.start).chain;
        let tail = (offset, hasher.bytes(&list[offset..last.place.end as usize]));
        let file = |key, filed| {
            self.entries.insert(key, filed);
            // The cache keeps half its room for entries in use, but these are removed when used.
            // Without this use beforehand, that half would stay with conversations that have ended.
            if is_returning {
                self.entries.get(&key);
            }
        };
        if earlier_key != key {
            file(earlier_key, Filed::Under(key));
        }
        let entry = Remembered { transcript: Arc::clone(&transcript), key, earlier_key, tail };
        file(key, Filed::Here(entry));
        transcript
    }

    fn get(&self, key: u64) -> Option<Remembered> {
        let filed = match self.entries.get(&key)? {
            Filed::Under(later_key) => self.entries.get(&later_key)?,
            here => here,
        };
        match filed {
            Filed::Here(entry) => Some(entry),
            Filed::Under(_) => None,
        }
    }
}

impl Remembered {
    /// How many of its messages `list` opens with, given that the two agree up to `offset`.
    fn shared_messages(&self, hasher: &Hasher, list: &[u8], offset: usize) -> usize {
        let known = self.transcript.messages();
        let end =
            |length: usize| length.checked_sub(1).map_or(0, |at| known[at].place.end as usize);
        let holds = |span, hash| list.get(span).is_some_and(|bytes| hasher.bytes(bytes) == hash);
        let (tail_start, tail_hash) = self.tail;
        if tail_start == offset && holds(offset..end(known.len()), tail_hash) {
            return known.len();
        }
        let mut length = (0..=known.len()).rfind(|&length| end(length) <= offset).unwrap_or(0);
        while length < known.len() && holds(end(length)..end(length + 1), known[length].bytes_hash)
        {
            length += 1;
        }
        length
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
struct BySize;

impl Weighter<u64, Filed> for BySize {
    fn weight(&self, _: &u64, filed: &Filed) -> u64 {
        const OVERHEAD: usize = 256;
        let Filed::Here(entry) = filed else { return OVERHEAD as u64 };
        (OVERHEAD + entry.transcript.heap_size()) as u64
    }
}
