//! Real conversations, played from their first request to their last.

use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::contender::Contender;
use super::load::{Load, Measures};
use crate::corpus::{Conversation, Script};

/// Contenders alternate after as many conversations as there are connections.
pub(super) async fn play(
    load: &Load<'_>,
    conversations: &[Conversation],
    window: u32,
    entries: &mut [(Contender, Measures)],
) -> Result<()> {
    for batch in conversations.chunks(load.connections) {
        for (contender, measures) in &mut *entries {
            let url = format!("{}{}", contender.url, load.api.path());
            let (cpu, started) = (contender.cpu_seconds()?, Instant::now());
            let plays = batch.iter().map(async |conversation| {
                let (script, mut latencies) = (Script::new(conversation, load.api), Vec::new());
                for length in (1..conversation.messages.len())
                    .filter(|&at| conversation.messages[at]["role"] == "assistant")
                {
                    let body = script.body("bench", length, window / 8);
                    latencies.push(load.post(&url, vec![body.into()], false).await?.0);
                }
                anyhow::Ok(latencies)
            });
            measures.latencies.extend(try_join_all(plays).await?.concat());
            measures.wall_seconds += started.elapsed().as_secs_f64();
            measures.cpu_seconds += contender.cpu_seconds()? - cpu;
        }
    }
    Ok(())
}
