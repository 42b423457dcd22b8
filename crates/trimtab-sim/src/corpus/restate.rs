//! Restates conversations from one API's terms in another's.

use serde_json::{Value, json};

use crate::api::{Api, text_of};

/// What an API makes of a chat message.
pub fn message(message: &Value, api: Api) -> Vec<Value> {
    let (role, text) = (&message["role"], text_of(&message["content"]));
    let calls = message["tool_calls"].as_array().into_iter().flatten().map(|call| {
        let input = text_of(&call["function"]["arguments"]).parse().ok().filter(Value::is_object);
        (&call["id"], &call["function"]["name"], input.unwrap_or(json!({})))
    });
    vec![match api {
        Api::Chat => message.clone(),
        Api::Responses => return items(message),
        Api::Messages if role == "tool" => {
            let result = json!({"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text});
            json!({"role": "user", "content": [result]})
        }
        Api::Messages => {
            let mut blocks: Vec<Value> = calls.map(|(id, name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input})).collect();
            if !text.is_empty() || blocks.is_empty() {
                blocks.insert(
                    0,
                    json!({"type": "text", "text": if text.is_empty() { "-" } else { &text }}),
                );
            }
            json!({"role": role, "content": blocks})
        }
        Api::Ollama => {
            let calls: Vec<Value> = calls
                .map(|(_, name, input)| json!({"function": {"name": name, "arguments": input}}))
                .collect();
            let mut own = json!({"role": role, "content": text});
            if !calls.is_empty() {
                own["tool_calls"] = calls.into();
            }
            own
        }
    }]
}

pub fn tool(tool: &Value, api: Api) -> Value {
    match (tool["function"].clone(), api) {
        (mut flat @ Value::Object(_), Api::Responses) => {
            flat["type"] = "function".into();
            flat
        }
        (flat @ Value::Object(_), Api::Messages) => {
            json!({"name": flat["name"], "description": flat["description"], "input_schema": flat["parameters"]})
        }
        _ => tool.clone(),
    }
}

/// A chat message, restated as items of the Responses API.
fn items(message: &Value) -> Vec<Value> {
    let (role, text) = (&message["role"], text_of(&message["content"]));
    if role == "tool" {
        return vec![
            json!({"type": "function_call_output", "call_id": message["tool_call_id"], "output": text}),
        ];
    }
    let calls = message["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
    let mut items = Vec::new();
    if let Some(reasoning) = message["reasoning_content"].as_str().filter(|text| !text.is_empty()) {
        items.push(
            json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": reasoning}]}),
        );
    }
    if !text.is_empty() || calls.is_empty() {
        let kind = if role == "assistant" { "output_text" } else { "input_text" };
        items.push(
            json!({"type": "message", "role": role, "content": [{"type": kind, "text": text}]}),
        );
    }
    items.extend(calls.iter().map(|call| {
        let function = &call["function"];
        json!({"type": "function_call", "call_id": call["id"], "name": function["name"], "arguments": function["arguments"]})
    }));
    items
}

/// Messages of Anthropic's API, restated as Chat's.
pub fn as_chat(messages: &[Value]) -> Vec<Value> {
    let mut chat = Vec::new();
    for message in messages {
        let blocks = |kind: &'static str| {
            message["content"].as_array().into_iter().flatten().filter(move |it| it["type"] == kind)
        };
        let joined =
            |kind| blocks(kind).filter_map(|it| it[kind].as_str()).collect::<Vec<_>>().join("\n");
        chat.extend(blocks("tool_result").map(|result| {
            json!({"role": "tool", "tool_call_id": result["tool_use_id"], "content": text_of(&result["content"])})
        }));
        let call = |it: &Value| json!({"id": it["id"], "type": "function", "function": {"name": it["name"], "arguments": it["input"].to_string()}});
        let text = message["content"].as_str().map_or_else(|| joined("text"), str::to_owned);
        let mut own = json!({"role": message["role"], "content": text});
        if blocks("thinking").next().is_some() {
            own["reasoning_content"] = joined("thinking").into();
        }
        if blocks("tool_use").next().is_some() {
            own["tool_calls"] = blocks("tool_use").map(call).collect();
        }
        chat.extend((message["role"] != "user" || !text.is_empty()).then_some(own));
    }
    chat
}
