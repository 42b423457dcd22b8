//! Finds usage in a reply or a chunk, in each of the places that providers put it.

use crate::base::json::{Cursor, Result};
use crate::types::usage::Usage;

pub(super) fn read(json: &[u8]) -> Result<Option<Usage>> {
    let mut found = ChatCounts::default();
    let mut has_choices = false;
    Cursor::new(json).object(|cursor, key| match key {
        b"model" => cursor.word().map(|name| found.usage.served_by(name)),
        b"system_fingerprint" => {
            cursor.word().map(|name| found.usage.may_truncate = name == b"fp_ollama")
        }
        b"choices" => cursor.elements(|cursor| {
            has_choices = true;
            found.nested(cursor)
        }),
        b"timings" => found.timings(cursor),
        _ => found.field(cursor, key),
    })?;
    let ChatCounts { mut usage, has_usage, timings } = found;
    usage.stands_alone = has_usage && !has_choices;
    usage.has_timings = timings.is_some();
    if let Some(timings) = timings.filter(|_| usage.prompt.is_none()) {
        usage.prompt = Some(timings.cached.saturating_add(timings.processed));
        usage.cached = Some(timings.cached);
        usage.completion = timings.predicted;
    }
    Ok((has_usage || usage.has_timings).then_some(usage))
}

#[derive(Default)]
struct ChatCounts {
    usage: Usage,
    has_usage: bool,
    timings: Option<Timings>,
}

/// llama.cpp's own counts.
#[derive(Clone, Copy)]
struct Timings {
    cached: u32,
    processed: u32,
    predicted: Option<u32>,
}

impl ChatCounts {
    fn nested(&mut self, cursor: &mut Cursor) -> Result<()> {
        cursor.members(|cursor, key| self.field(cursor, key))
    }

    fn field(&mut self, cursor: &mut Cursor, key: &[u8]) -> Result<()> {
        match key {
            b"usage" if cursor.peek() == b'{' => {
                self.has_usage = true;
                self.counts(cursor)
            }
            b"x_groq" | b"message" | b"delta" | b"venice_parameters" => self.nested(cursor),
            b"executed_tools" | b"web_search_citations" => self.search_sign(cursor),
            _ => cursor.skip(),
        }
    }

    fn counts(&mut self, cursor: &mut Cursor) -> Result<()> {
        cursor.members(|cursor, key| {
            self.usage.has_separate_cache |= key.ends_with(b"_input_tokens");
            let count = match key {
                b"prompt_tokens" => &mut self.usage.prompt,
                b"completion_tokens" => &mut self.usage.completion,
                b"reasoning_tokens" => &mut self.usage.reasoning,
                b"cached_tokens" | b"prompt_cache_hit_tokens" | b"cache_read_input_tokens" => {
                    &mut self.usage.cached
                }
                b"cache_creation_input_tokens" => &mut self.usage.cache_written,
                b"prompt_tokens_details" | b"completion_tokens_details" => {
                    return self.counts(cursor);
                }
                b"server_tool_use" | b"server_tool_use_details" => {
                    return cursor.members(|cursor, _| self.search_sign(cursor));
                }
                b"num_sources_used" => return self.search_sign(cursor),
                _ => return cursor.skip(),
            };
            *count = cursor.count()?.or(*count);
            Ok(())
        })
    }

    fn search_sign(&mut self, cursor: &mut Cursor) -> Result<()> {
        cursor.is_set().map(|is_set| self.usage.searched |= is_set)
    }

    fn timings(&mut self, cursor: &mut Cursor) -> Result<()> {
        let (mut cached, mut processed, mut predicted) = (None, None, None);
        cursor.members(|cursor, key| match key {
            b"cache_n" => cursor.count().map(|count| cached = count),
            b"prompt_n" => cursor.count().map(|count| processed = count),
            b"predicted_n" => cursor.count().map(|count| predicted = count),
            _ => cursor.skip(),
        })?;
        // Old builds leave out `cache_n`, and `prompt_n` alone is not the prompt's size.
        self.timings = cached.zip(processed).map(|(cached, processed)| Timings {
            cached,
            processed,
            predicted,
        });
        Ok(())
    }
}
