//! One chat of Open WebUI's export. Its history is a tree, of which the branch on show is taken.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use trimtab_core::Format;

use super::{Count, Document, Record};

pub(super) fn document(record: &Record) -> Result<Option<Document>> {
    let chat = Value::Object(record.require("chat")?);
    let (tree, newest) = (chat["history"]["messages"].as_object(), &chat["history"]["currentId"]);
    let node = |id: &Value| tree?.get(id.as_str()?);
    let ancestors = std::iter::successors(node(newest), |it| node(&it["parentId"]));
    let mut branch: Vec<&Value> = ancestors.take(tree.map_or(0, |tree| tree.len())).collect();
    branch.reverse();
    if branch.is_empty() {
        branch.extend(
            chat["messages"]
                .as_array()
                .with_context(|| format!("line {}: its \"chat\" has no messages", record.line))?,
        );
    }
    let system = chat["params"]["system"].as_str().filter(|it| !it.is_empty());
    let mut messages =
        Vec::from_iter(system.map(|text| json!({"role": "system", "content": text})));
    let mut counts = Vec::new();
    for message in &branch {
        let reported = [
            &message["usage"]["prompt_tokens"],
            &message["usage"]["prompt_eval_count"],
            &message["info"]["prompt_eval_count"],
        ];
        let reported = reported.iter().find_map(|it| it.as_u64()?.try_into().ok());
        counts.extend(
            reported.map(|prompt_tokens| Count { messages: messages.len(), prompt_tokens }),
        );
        messages.push(json!({"role": message["role"], "content": message["content"]}));
    }
    let body = json!({"model": chat["models"][0], "messages": messages});
    Ok((!branch.is_empty()).then(|| Document::new(Format::Chat, &body, record.line, counts)))
}
