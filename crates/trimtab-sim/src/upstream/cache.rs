//! A provider's prompt cache, with a minimum size and with expiry.
//!
//! In the Messages API a prefix is stored only at a cache mark, and found only from a mark at most
//! [`LOOK_BACK`] blocks later. The other APIs store and find every prefix by themselves.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::prompt::{Message, Prompt};
use crate::api::Api;

const MIN_TOKENS: u32 = 1_024;
const LOOK_BACK: usize = 20;

pub struct Cache {
    lifetime: u32,
    /// When each prefix was last used, in seconds.
    used_at: HashMap<u64, u32>,
}

#[derive(Clone, Copy)]
struct Prefix {
    hash: u64,
    tokens: u32,
    blocks: usize,
    is_marked: bool,
}

impl Cache {
    /// An entry lasts for `lifetime` seconds after its last use.
    pub fn new(lifetime: u32) -> Self {
        Self { lifetime, used_at: HashMap::new() }
    }

    /// Returns how many of the prompt's tokens were read from the cache, and stores the rest.
    pub fn serve(&mut self, prompt: &Prompt, now: u32) -> u32 {
        self.used_at.retain(|_, used_at| now.saturating_sub(*used_at) <= self.lifetime);
        let prefixes = prefixes(prompt);
        let marks = || prefixes.iter().filter(|it| it.is_marked && it.tokens >= MIN_TOKENS);
        let is_in_reach = |it: &&Prefix| {
            marks().any(|mark| (it.blocks..=it.blocks + LOOK_BACK).contains(&mark.blocks))
        };
        let found = prefixes
            .iter()
            .rev()
            .filter(|it| self.used_at.contains_key(&it.hash))
            .find(is_in_reach);
        self.used_at.extend(marks().chain(found).map(|it| (it.hash, now)));
        found.map_or(0, |it| it.tokens)
    }
}

/// The tools and the system prompt, which every agent marks, and then one for each message.
fn prefixes(prompt: &Prompt) -> Vec<Prefix> {
    let mut last =
        Prefix { hash: prompt.fixed_hash, tokens: prompt.fixed_tokens, blocks: 0, is_marked: true };
    let mut prefixes = vec![last];
    let mut extend = |messages: &[std::sync::Arc<Message>], blocks: usize, is_marked: bool| {
        for message in messages {
            last.hash =
                BuildHasherDefault::<DefaultHasher>::new().hash_one((last.hash, message.hash));
            last.tokens += message.tokens;
        }
        last = Prefix { blocks: last.blocks + blocks, is_marked, ..last };
        prefixes.push(last);
    };
    match prompt.api {
        Api::Messages => {
            prompt.blocks.iter().for_each(|it| extend(&it.messages, it.count, it.marks > 0))
        }
        _ => prompt.messages.chunks(1).for_each(|it| extend(it, 1, true)),
    }
    prefixes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::upstream::{Counter, Tokenizer};

    #[test]
    fn a_prefix_is_found_if_it_is_large_recent_and_near_a_mark() {
        let counter = Counter::new(Tokenizer::default());
        let prompt = |messages: usize, words: usize| {
            let message = |_| json!({"role": "user", "content": [{"type": "text", "text": "word ".repeat(words)}]});
            let mut messages = Vec::from_iter((0..messages).map(message));
            messages.last_mut().unwrap()["content"][0]["cache_control"] =
                json!({"type": "ephemeral"});
            counter
                .read(Api::Messages, json!({"messages": messages}).to_string().as_bytes())
                .unwrap()
        };
        for (words, messages, seconds, is_found) in [
            (2_000, 21, 300, true),
            (2_000, 22, 1, false),
            (2_000, 2, 301, false),
            (900, 2, 1, false),
        ] {
            let (mut cache, first) = (Cache::new(300), prompt(1, words));
            assert_eq!(cache.serve(&first, 0), 0);
            assert_eq!(
                cache.serve(&prompt(messages, words), seconds),
                if is_found { first.tokens() } else { 0 }
            );
        }
    }
}
