//! Whether an agent could have written the reply that it really gave.

use anyhow::Result;
use trimtab_core::loss::{History, Loss, Words};

use super::stage::{Stage, Traffic};
use super::{Options, Way};
use crate::corpus::{self, Conversation, Script};
use crate::upstream::Api;

/// Over oversized requests.
#[derive(Default)]
pub struct AgentLoss {
    pub lost: Loss,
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
        let mut history = History::default();
        self.traffic.start_conversation();
        for (index, (message, words)) in session.messages.iter().zip(&all).enumerate() {
            if message["role"] == "assistant"
                && let Some(sent) = stage.send(&script, index, &mut self.traffic).await?
            {
                let sent: Vec<&Words> = sent.iter().map(|it| &**it).collect();
                self.lost.judge(&history, &sent, std::slice::from_ref(words));
            }
            history.push(words);
        }
        Ok(())
    }
}
