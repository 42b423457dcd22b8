//! Chooses the windows at which a conversation is scored.

use anyhow::{Context, Result};

use crate::corpus::Conversation;
use crate::replay::{Stage, Tape};
use crate::upstream::Api;

pub(super) const WINDOWS: [u32; 6] = [2_048, 4_096, 8_192, 16_384, 32_768, 65_536];
const MAX_MESSAGES: usize = 400;

/// A conversation's first messages, and each window that suits them, from the smallest.
pub(super) fn of(conversation: &Conversation, stage: &Stage, api: Api) -> Result<(Tape, Vec<u32>)> {
    let first = |count| {
        let messages = conversation.messages.iter().take(count).cloned().collect();
        let tools = conversation.tools.clone();
        let tape = Tape::of(&Conversation { messages, tools, ..Conversation::default() }, api);
        let prompt = stage.read(&tape, &tape.items).context(conversation.id.clone())?;
        anyhow::Ok((tape, f64::from(prompt.tokens())))
    };
    let ((_, opening), (tape, whole)) = (first(2)?, first(MAX_MESSAGES)?);
    let suits =
        |&window: &u32| whole >= 1.5 * f64::from(window) && opening <= 0.55 * f64::from(window);
    Ok((tape, WINDOWS.into_iter().filter(suits).collect()))
}
