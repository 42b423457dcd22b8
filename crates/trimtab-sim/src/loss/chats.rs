//! Whether the evidence for a question about a chat's past is sent with that question.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::stage::{Stage, Traffic};
use super::{Options, Way};
use crate::corpus::{Conversation, Script};
use crate::scoreboard::Share;
use crate::upstream::{Api, text_of};

/// So many turns are played before the questions, and the prefix reused is theirs.
const LAST_TURNS: usize = 20;

#[derive(Deserialize)]
struct Chat {
    /// The data set's name, a slash and a number.
    id: String,
    messages: Vec<Value>,
    questions: Vec<Question>,
}

#[derive(Deserialize)]
struct Question {
    question: String,
    evidence: Vec<usize>,
    quotes: Option<Vec<String>>,
}

#[derive(Default)]
pub struct ChatLoss {
    /// The share of each question's evidence, by the length of its sentences, that was sent.
    pub evidence: Share,
    pub traffic: Traffic,
}

impl ChatLoss {
    /// For each data set.
    pub async fn measure(
        options: &Options,
        window: u32,
        way: Way<'_>,
    ) -> Result<BTreeMap<String, Self>> {
        let (mut stage, mut sets) = (Stage::new(options, window, way)?, BTreeMap::<_, Self>::new());
        for chat in options.corpus.load_from::<Chat>("questions.jsonl.gz")? {
            let set = chat.id.split('/').next().unwrap_or_default().to_owned();
            sets.entry(set).or_default().play(&mut stage, chat).await?;
        }
        Ok(sets)
    }

    async fn play(
        &mut self,
        stage: &mut Stage,
        Chat { messages, questions, .. }: Chat,
    ) -> Result<()> {
        let replies: Vec<usize> =
            (1..messages.len()).filter(|&at| messages[at]["role"] == "assistant").collect();
        let end = replies.last().map_or(0, |last| last + 1);
        let played = Conversation { messages: messages[..end].to_vec(), ..Conversation::default() };
        let script = Script::new(&played, Api::Chat);
        self.traffic.start_conversation();
        for &length in &replies[replies.len().saturating_sub(LAST_TURNS)..] {
            stage.send(&script, length, &mut self.traffic).await?;
        }
        for Question { question, evidence, quotes } in questions {
            let (script, mut traffic) =
                (script.and(&json!({"role": "user", "content": question})), Traffic::default());
            let Some(sent) = stage.send(&script, end + 1, &mut traffic).await? else { continue };
            let whole_messages = || {
                evidence
                    .iter()
                    .filter_map(|&at| Some(text_of(&messages.get(at)?["content"])))
                    .collect()
            };
            let mut seen = Share::default();
            for sentence in
                quotes.unwrap_or_else(whole_messages).iter().flat_map(|text| sentences(text))
            {
                let is_sent = sent.iter().any(|it| it.text().contains(sentence));
                seen.add(if is_sent { sentence.len() as f64 } else { 0.0 }, sentence.len() as f64);
            }
            self.evidence.add(seen.part / seen.whole.max(1.0), 1);
            self.traffic.failed += traffic.failed;
        }
        Ok(())
    }
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.lines().flat_map(|line| line.split_inclusive(". "));
    let parts =
        parts.flat_map(|it| it.split_inclusive("! ")).flat_map(|it| it.split_inclusive("? "));
    parts.map(str::trim).filter(|sentence| !sentence.is_empty())
}
