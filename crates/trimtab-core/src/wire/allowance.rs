//! Fields that must stay under the output allowance. Every vendor spells them its own way, so they
//! are known by the words on their path: `thinking_budget`, `reasoning.max_tokens` and the like.

use crate::base::json::{Cursor, Result, Span};

/// As deep as `extra_body.google.thinking_config.thinking_budget`, and a little more.
const MAX_DEPTH: u32 = 5;
const MAX_FOUND: usize = 8;

/// Adds the bound numbers in the top-level field `key` to `found`, and consumes its value.
pub(crate) fn find_bound(
    key: &[u8],
    value: &mut Cursor,
    found: &mut Vec<(u32, Span)>,
) -> Result<()> {
    search(key, value, false, 0, found)
}

fn search(
    key: &[u8],
    value: &mut Cursor,
    is_in_thinking: bool,
    depth: u32,
    found: &mut Vec<(u32, Span)>,
) -> Result<()> {
    let has =
        |word: &str| key.windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
    let is_thinking = || is_in_thinking || has("think") || has("reason");
    match value.peek() {
        b'{' if depth < MAX_DEPTH => {
            let is_thinking = is_thinking();
            value.object(|value, key| search(key, value, is_thinking, depth + 1, found))
        }
        b'1'..=b'9'
            if key == b"min_tokens" || (has("budget") || has("tokens")) && is_thinking() =>
        {
            let (start, tokens) = (value.position(), value.count()?);
            let tokens = tokens.filter(|_| found.len() < MAX_FOUND);
            found.extend(tokens.map(|tokens| (tokens, start..value.position())));
            Ok(())
        }
        _ => value.skip(),
    }
}
