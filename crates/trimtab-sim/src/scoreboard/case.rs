//! Turns a conversation into the requests that are scored.

use anyhow::{Context, Result};

use crate::corpus::{Conversation, Script};
use crate::upstream::{Api, Counter, Kind, Prompt};

pub(super) const WINDOWS: [u32; 6] = [2_048, 4_096, 8_192, 16_384, 32_768, 65_536];
const MAX_MESSAGES: usize = 400;

/// One conversation at one window.
pub(super) struct Case {
    pub(super) id: String,
    pub(super) kind: String,
    pub(super) window: u32,
    pub(super) script: Script,
    pub(super) steps: Vec<Step>,
}

/// A history that precedes an assistant message.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) length: usize,
    pub(super) prompt: Prompt,
    /// What that assistant message costs, less its framing.
    pub(super) reply_tokens: u32,
}

impl Case {
    /// The second largest window that suits the conversation, or with `every_window` all that do.
    pub(super) fn all(
        conversation: &Conversation,
        counter: &Counter,
        api: Api,
        every_window: bool,
    ) -> Result<Vec<Self>> {
        let script = Script::new(conversation, api);
        let read = |length| {
            counter
                .read(api, script.body("", length, 0).as_bytes())
                .context(conversation.id.clone())
        };
        let length = conversation.messages.len().min(MAX_MESSAGES);
        let (opening, whole) = (f64::from(read(length.min(2))?.tokens()), read(length)?);
        let suits = |&window: &u32| {
            f64::from(whole.tokens()) >= 1.5 * f64::from(window)
                && opening <= 0.55 * f64::from(window)
        };
        let mut windows: Vec<u32> = WINDOWS.into_iter().filter(suits).collect();
        if !every_window {
            windows = windows.get(windows.len().saturating_sub(2)).copied().into_iter().collect();
        }

        let mut steps = Vec::new();
        let mut items = 0;
        for (index, message) in conversation.messages[..length].iter().enumerate() {
            let own = &whole.messages[items..items + script.items_in(index)];
            if index > 0 && message["role"] == "assistant" {
                let prompt = Prompt { messages: whole.messages[..items].to_vec(), ..whole.clone() };
                let reply_tokens =
                    own.iter().map(|item| item.tokens).sum::<u32>().saturating_sub(4);
                steps.push(Step { length: index, prompt, reply_tokens });
            }
            items += own.len();
        }
        let kind = conversation.kind.clone().unwrap_or("all".into());
        let case = |window| Self {
            id: conversation.id.clone(),
            kind: kind.clone(),
            window,
            script: script.clone(),
            steps: steps.clone(),
        };
        Ok(windows.into_iter().map(case).collect())
    }

    pub(super) fn allowance(&self) -> u32 {
        self.window / 8
    }

    pub(super) fn budget(&self) -> u32 {
        self.window - self.allowance()
    }
}

/// The tokens of what is always kept, less tool results.
pub(crate) fn indispensable(prompt: &Prompt) -> u32 {
    let messages = &prompt.messages;
    let leading = messages.iter().take_while(|message| message.kind == Kind::System);
    let question = prompt.newest_user().map(|index| &messages[index]);
    let before_results = messages.iter().rev().skip_while(|message| message.kind == Kind::Result);
    let last_reply = before_results
        .take_while(|message| matches!(message.kind, Kind::Assistant | Kind::Reasoning));
    prompt.fixed_tokens
        + leading.chain(question).chain(last_reply).map(|message| message.tokens).sum::<u32>()
}
