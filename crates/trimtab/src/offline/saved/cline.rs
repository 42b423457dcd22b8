//! Cline's `api_conversation_history.json`. It keeps the messages that Cline has stopped sending,
//! so only the count beside each reply tells what was sent.

use anyhow::Result;
use serde_json::{Value, json};
use trimtab_core::Format;

use super::records::JsonRecord;
use super::{Count, Document, tokens};

/// A count below this share of the last one shows that old messages were left out.
const FALL: f64 = 0.95;
/// Cline always sends the task and the first reply.
const ALWAYS_SENT: usize = 2;

pub(super) fn is_its(records: &[&JsonRecord]) -> bool {
    records.iter().any(|it| it.has("role") && reported(it)["prompt"].is_number())
}

fn reported(record: &JsonRecord) -> Value {
    record.get::<Value>("metrics").unwrap_or_default()["tokens"].clone()
}

/// A new one starts wherever Cline has shortened its history.
pub(super) fn documents(records: &[&JsonRecord]) -> Result<Vec<Document>> {
    let figures =
        |record| ["prompt", "cached"].map(|it| tokens(&reported(record)[it]).unwrap_or(0));
    // With Anthropic, `prompt` leaves out the cache, and `cached` is the sum of reads and writes.
    let is_apart = records.iter().map(|it| figures(it)).any(|[prompt, cached]| cached > prompt);
    let model = records.iter().rev().find_map(|it| it.get::<Value>("modelInfo"));
    let model = &model.unwrap_or_default()["modelId"];
    let document = |messages: &[Value], counts, (line, inherited)| {
        let body = json!({"model": model, "messages": messages}).to_string();
        let document = Document::new(Format::Messages, body, line, counts);
        Document { inherited, trims_itself: true, ..document }
    };

    let (mut documents, mut messages, mut counts) = (Vec::new(), Vec::new(), Vec::<Count>::new());
    let (mut start, mut first_count) = ((records[0].line, 0), None);
    for record in records {
        let [prompt, cached] = figures(record);
        let size = if is_apart { prompt.saturating_add(cached) } else { prompt };
        if size > 0 {
            let first = *first_count.get_or_insert(size);
            if let Some(&last) = counts.last()
                && f64::from(size) < FALL * f64::from(last.prompt_tokens)
            {
                let end = (last.messages + 1).min(messages.len());
                documents.push(document(&messages[..end], std::mem::take(&mut counts), start));
                let [now, before] = [size, last.prompt_tokens].map(|it| it.saturating_sub(first));
                keep_newest(
                    &mut messages,
                    last.messages,
                    f64::from(now) / f64::from(before.max(1)),
                );
                start = (record.line, messages.len());
            }
            counts.push(Count {
                messages: messages.len(),
                prompt_tokens: size,
                cached_tokens: (!is_apart).then_some(cached),
                seconds: record.get::<f64>("ts").map(|ms| ms / 1e3),
                ..Count::default()
            });
        }
        let (role, content) =
            (record.require::<String>("role")?, record.require::<Value>("content")?);
        messages.push(json!({"role": role, "content": content}));
    }
    documents.push(document(&messages, counts, start));
    Ok(documents)
}

/// Drops the oldest turns, until the history is this `share` of what the first `counted` messages held.
fn keep_newest(messages: &mut Vec<Value>, counted: usize, share: f64) {
    let sizes = Vec::from_iter(messages.iter().skip(ALWAYS_SENT).map(|it| it.to_string().len()));
    let before: usize = sizes.iter().take(counted.saturating_sub(ALWAYS_SENT)).sum();
    let mut excess = sizes.iter().sum::<usize>() as f64 - share * before as f64;
    let turns = sizes.chunks_exact(2).take_while(|turn| {
        let size = (turn[0] + turn[1]) as f64;
        excess -= size;
        excess > -size / 2.0
    });
    let dropped = 2 * turns.count();
    if dropped > 0 {
        messages.drain(ALWAYS_SENT..ALWAYS_SENT + dropped);
    }
}
