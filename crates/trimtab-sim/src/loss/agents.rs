//! Whether an agent could have written the reply that it really gave.

use std::collections::HashSet;

use anyhow::Result;

use super::stage::{Stage, Traffic};
use super::words::Words;
use super::{Options, Way};
use crate::corpus::{self, Conversation, Script};
use crate::scoreboard::Share;
use crate::upstream::Api;

const TYPED_CHARACTERS: std::ops::RangeInclusive<usize> = 20..=1_000;

/// Over oversized requests.
#[derive(Default)]
pub struct AgentLoss {
    /// Steps whose reply uses a name, or a line, that is in the history and was not sent.
    pub names: Share,
    pub lines: Share,
    /// Typed messages of the user's that were not sent.
    pub words: Share,
    pub traffic: Traffic,
}

impl AgentLoss {
    pub async fn measure(options: &Options, window: u32, way: Way<'_>) -> Result<Self> {
        let (mut stage, mut loss) = (Stage::new(options, window, way)?, Self::default());
        for mut session in options.corpus.load_from::<Conversation>("sessions.jsonl.gz")? {
            session.messages = corpus::restate::as_chat(&session.messages);
            loss.play(&mut stage, &session).await?;
        }
        Ok(loss)
    }

    async fn play(&mut self, stage: &mut Stage, session: &Conversation) -> Result<()> {
        let script = Script::new(session, Api::Chat);
        let all: Vec<Words> = session.messages.iter().map(Words::of).collect();
        let (mut known, mut history, mut typed) = (HashSet::new(), String::new(), Vec::new());
        self.traffic.start_conversation();
        for (index, (message, words)) in session.messages.iter().zip(&all).enumerate() {
            if message["role"] == "assistant"
                && let Some(sent) = stage.send(&script, index, &mut self.traffic).await?
            {
                let has = |text: &str| sent.iter().any(|it| it.text.contains(text));
                let has_name = |name: &String| sent.iter().any(|it| it.names.contains(name));
                self.names
                    .count(words.names.iter().any(|name| known.contains(name) && !has_name(name)));
                self.lines.count(words.lines().any(|line| !has(line) && history.contains(line)));
                typed.iter().for_each(|&text| self.words.count(!has(text)));
            }
            let text = words.text.trim();
            if message["role"] == "user"
                && TYPED_CHARACTERS.contains(&text.chars().count())
                && !text.starts_with(['<', '['])
            {
                typed.push(text);
            }
            known.extend(&words.names);
            history.extend([text, "\n"]);
        }
        Ok(())
    }
}
