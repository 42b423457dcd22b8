//! The log of an agent that shortens its own history, and keeps all of it in the log. Only the
//! counts tell what was sent.

use serde_json::Value;

use super::{Count, Document};
use crate::offline::is_reply;

/// A count below this share of the last one shows that something was left out.
const FALL: f64 = 0.95;

/// Starts a new document at each fall of the counts, with as many of the newest steps as that count holds.
pub(super) fn split(document: Document) -> Vec<Document> {
    let mut body: Value = serde_json::from_slice(&document.body).unwrap_or_default();
    let list = document.format.list();
    let all = body[list].as_array_mut().map(std::mem::take).unwrap_or_default();
    let Some(first) = document.counts.first() else { return vec![document] };
    // The opening is always sent.
    let opening = all.iter().position(is_reply).unwrap_or(all.len());
    let mut bytes_before = vec![0];
    for message in &all {
        bytes_before.push(bytes_before[bytes_before.len() - 1] + message.to_string().len());
    }
    let bytes = |from: usize, to: usize| bytes_before[to].saturating_sub(bytes_before[from]) as f64;
    let history =
        |it: &Count| f64::from(it.prompt_tokens.saturating_sub(first.prompt_tokens).max(1));

    let stretches = Vec::from_iter(document.counts.chunk_by(|before, now| {
        f64::from(now.prompt_tokens) >= FALL * f64::from(before.prompt_tokens)
    }));
    let (mut documents, mut from, mut inherited) = (Vec::new(), opening, document.inherited);
    for (number, counts) in stretches.iter().enumerate() {
        let (last, next) = (&counts[counts.len() - 1], stretches.get(number + 1).map(|it| &it[0]));
        let end = next.map_or(all.len(), |_| last.messages + 1).clamp(from, all.len());
        let moved =
            |it: &Count| Count { messages: it.messages.saturating_sub(from - opening), ..*it };
        body[list] = [&all[..opening], &all[from..end]].concat().into();
        documents.push(Document {
            body: body.to_string().into(),
            counts: counts.iter().map(moved).collect(),
            inherited,
            trims_itself: true,
            seconds: Default::default(),
            ..document
        });
        let Some(next) = next else { break };
        let sent = bytes(from, last.messages) * history(next) / history(last);
        let mut replies = (from..next.messages).filter(|&at| is_reply(&all[at]));
        from = replies.find(|&at| bytes(at, next.messages) <= sent).unwrap_or(next.messages);
        inherited = next.messages.saturating_sub(from - opening);
    }
    documents
}
