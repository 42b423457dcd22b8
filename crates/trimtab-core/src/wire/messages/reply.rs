//! Reads a reply or an event of its stream.
//!
//! A stream counts the prompt twice. Some servers guess or say 0 at the start, and Anthropic's
//! count at the end includes what its own tools fetched.

use crate::base::json::{Cursor, Result};
use crate::types::usage::Usage;
use crate::wire::{Sign, openai};

pub(super) fn usage(json: &[u8]) -> Result<Option<Usage>> {
    let mut found = MessagesCounts::default();
    found.read(&mut Cursor::new(json))?;
    let MessagesCounts { mut usage, has_usage, first_iteration, is_event } = found;
    if !is_event && (usage.runs_tools || first_iteration.is_some()) {
        usage.searched |= first_iteration.is_none();
        usage.prompt = first_iteration.or(usage.prompt);
        usage.cached = usage.cached.min(usage.prompt);
        (usage.completion, usage.cache_written) = (None, None);
    }
    Ok((has_usage || usage.runs_tools).then_some(usage))
}

pub(super) fn merge(earlier: Usage, later: Usage) -> Usage {
    let is_counted = |usage: &Usage| usage.prompt.unwrap_or(0) > 0;
    let uncached = |usage: &Usage| usage.prompt.map(|it| it.saturating_sub(usage.cache_traffic()));
    let runs_tools = earlier.runs_tools || later.runs_tools;
    let repeats_in_part = later.cached.is_none() && uncached(&earlier) == later.prompt;
    let stands = is_counted(&earlier) && (runs_tools || repeats_in_part) || !is_counted(&later);
    Usage {
        completion: later.completion.filter(|_| !runs_tools),
        served: earlier.served,
        is_written_for_an_hour: earlier.is_written_for_an_hour || later.is_written_for_an_hour,
        searched: earlier.searched || later.searched || runs_tools && !stands,
        runs_tools,
        is_provisional: earlier.is_provisional && !later.is_final,
        is_final: later.is_final,
        ..if stands { earlier } else { later }
    }
}

pub(super) fn sign(json: &[u8]) -> Sign {
    let event = Cursor::new(json);
    let stop_reason = event.member("delta").unwrap_or(event.clone()).member("stop_reason");
    match super::kind_of(&event) {
        _ if stop_reason.is_some_and(|mut it| it.word().is_ok_and(openai::says_window_is_full)) => {
            Sign::Full
        }
        b"error" => Sign::Error,
        b"message_start" | b"ping" => Sign::Preamble,
        // Other servers refuse in envelopes of their own.
        _ if event.member("error").is_some_and(|mut it| it.is_set() == Ok(true)) => Sign::Error,
        _ => Sign::Reply,
    }
}

#[derive(Default)]
struct MessagesCounts {
    usage: Usage,
    has_usage: bool,
    /// The prompt as it was sent, where the server has run the model more than once.
    first_iteration: Option<u32>,
    is_event: bool,
}

impl MessagesCounts {
    fn read(&mut self, cursor: &mut Cursor) -> Result<()> {
        cursor.members(|cursor, key| match key {
            b"type" => cursor.word().map(|kind| self.note_type(kind)),
            b"model" => cursor.word().map(|name| self.usage.served_by(name)),
            b"message" | b"delta" | b"context_management" => self.read(cursor),
            b"content" => cursor.elements(|block| self.block(block)),
            b"content_block" => self.block(cursor),
            b"applied_edits" => cursor.is_set().map(|is_set| self.usage.searched |= is_set),
            b"usage" if cursor.peek() == b'{' => self.counts(cursor),
            _ => cursor.skip(),
        })
    }

    fn note_type(&mut self, kind: &[u8]) {
        self.usage.is_provisional |= kind == b"message_start";
        self.usage.is_final |= kind == b"message_delta";
        self.is_event |=
            matches!(kind, b"message_start" | b"message_delta" | b"content_block_start");
    }

    fn block(&mut self, block: &mut Cursor) -> Result<()> {
        block.members(|cursor, key| {
            let kind = cursor.word().map(|word| if key == b"type" { word } else { b"" })?;
            self.usage.runs_tools |= kind.ends_with(b"_tool_use")
                || kind.ends_with(b"_tool_result")
                || kind == b"compaction";
            Ok(())
        })
    }

    fn counts(&mut self, cursor: &mut Cursor) -> Result<()> {
        let (usage, mut input) = (&mut self.usage, None);
        self.has_usage = true;
        cursor.object(|cursor, key| match key {
            b"input_tokens" => cursor.count().map(|count| input = count),
            b"cache_read_input_tokens" => cursor.count().map(|count| usage.cached = count),
            b"cache_creation_input_tokens" => {
                cursor.count().map(|count| usage.cache_written = count)
            }
            b"cache_creation" => cursor.members(|cursor, key| {
                let count = cursor.count()?.filter(|_| key == b"ephemeral_1h_input_tokens");
                usage.is_written_for_an_hour |= count > Some(0);
                Ok(())
            }),
            b"output_tokens" => cursor.count().map(|count| usage.completion = count),
            b"iterations" => {
                let mut prompts = Vec::new();
                cursor.elements(|cursor| iteration(cursor).map(|it| prompts.push(it)))?;
                self.first_iteration = prompts.first().copied().filter(|_| prompts.len() > 1);
                Ok(())
            }
            _ => cursor.skip(),
        })?;
        usage.prompt = input.map(|input| input.saturating_add(usage.cache_traffic()));
        usage.is_summed = true;
        Ok(())
    }
}

fn iteration(cursor: &mut Cursor) -> Result<u32> {
    let mut sum = 0_u32;
    cursor.members(|cursor, key| {
        let count = cursor.count()?.filter(|_| key.ends_with(b"input_tokens"));
        sum = sum.saturating_add(count.unwrap_or(0));
        Ok(())
    })?;
    Ok(sum)
}
