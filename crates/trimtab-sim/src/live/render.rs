//! Turns a request into the text that a reader sees. Nothing that a model would read is left out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a reader's calls are checked against.
pub(super) type Tools = BTreeMap<String, Tool>;

#[derive(Clone, Deserialize, Serialize)]
pub(super) enum Tool {
    /// Takes arguments, whose JSON schemas these are.
    Function(Value),
    /// Takes one text.
    Custom,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Rendered {
    /// One for each tool, text, call and result, so that a longer prompt starts with the same ones.
    pub(super) sections: Vec<String>,
    pub(super) tools: Tools,
}

impl Rendered {
    /// Reads a request of Chat Completions, Responses or Messages.
    pub(super) fn of(body: &Value) -> Self {
        let mut rendered = Self::default();
        rendered.add_tools("", &body["tools"]);
        rendered.add_content("system", &body["system"]);
        rendered.add_content("system", &body["instructions"]);
        for message in list(&body["messages"]).iter().chain(list(&body["input"])) {
            rendered.add_message(message);
        }
        rendered
    }

    pub(super) fn extends(&self, earlier: &Self) -> bool {
        self.sections.starts_with(&earlier.sections)
    }

    fn add(&mut self, heading: &str, text: &str) {
        self.sections.push(format!("━━━ {heading} ━━━\n{text}\n"));
    }

    fn add_tools(&mut self, namespace: &str, tools: &Value) {
        for tool in list(tools).iter().map(|it| it.get("function").unwrap_or(it)) {
            let name = format!("{namespace}{}", text(tool.get("name").unwrap_or(&tool["type"])));
            let schema = tool.get("parameters").unwrap_or(&tool["input_schema"]);
            let description = text(&tool["description"]);
            if tool["type"] == "namespace" {
                self.add(&format!("namespace {name}"), &description);
                // The tools in `functions` are called by their own names.
                let prefix = if name == "functions" { String::new() } else { format!("{name}.") };
                self.add_tools(&prefix, &tool["tools"]);
            } else if tool["type"] == "custom" {
                let format = text(&tool["format"]);
                self.add(
                    &format!("tool {name}, which takes raw text"),
                    &format!("{description}\n{format}"),
                );
                self.tools.insert(name, Tool::Custom);
            } else {
                self.add(&format!("tool {name}"), &format!("{description}\nArguments: {schema}"));
                self.tools.insert(name, Tool::Function(schema["properties"].clone()));
            }
        }
    }

    fn add_message(&mut self, message: &Value) {
        match (message["type"].as_str(), text(&message["role"]).as_str()) {
            (Some("additional_tools"), _) => self.add_tools("", &message["tools"]),
            (Some("function_call" | "custom_tool_call"), _) => {
                self.add_call(&message["call_id"], message)
            }
            (Some("function_call_output" | "custom_tool_call_output"), _) => {
                self.add_result(&message["call_id"], &message["output"], false);
            }
            (_, "tool") => self.add_result(&message["tool_call_id"], &message["content"], false),
            (_, "") => self.add(&text(&message["type"]), &message.to_string()),
            (_, role) => {
                self.add_content(role, &message["content"]);
                for call in list(&message["tool_calls"]) {
                    self.add_call(&call["id"], &call["function"]);
                }
            }
        }
    }

    fn add_content(&mut self, role: &str, content: &Value) {
        for part in content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice) {
            match (part["type"].as_str(), text(part)) {
                (Some("tool_use"), _) => self.add_call(&part["id"], part),
                (Some("tool_result"), _) => {
                    self.add_result(
                        &part["tool_use_id"],
                        &part["content"],
                        part["is_error"] == true,
                    );
                }
                (_, text) if text.is_empty() => {}
                (_, text) => self.add(role, &text),
            }
        }
    }

    /// Shows a call in the form in which a reader writes one.
    fn add_call(&mut self, id: &Value, call: &Value) {
        let input = match &call["arguments"] {
            Value::String(json) => json.parse().unwrap_or_else(|_| json.as_str().into()),
            _ => call["input"].clone(),
        };
        let argument = |(name, value): (&String, &Value)| match value {
            Value::String(text) if text.contains('\n') => format!("::arg {name}\n{text}"),
            Value::String(text) => format!("::arg {name} {text}"),
            other => format!("::arg {name} {other}"),
        };
        let input = match &input {
            Value::Object(arguments) => Vec::from_iter(arguments.iter().map(argument)).join("\n"),
            other => text(other),
        };
        self.add(
            &format!("assistant, {}", text(id)),
            &format!("::call {}\n{input}", text(&call["name"])),
        );
    }

    fn add_result(&mut self, id: &Value, content: &Value, is_error: bool) {
        let kind = if is_error { "error from" } else { "result of" };
        self.add(&format!("{kind} {}", text(id)), &text(content));
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What is not text is shown as JSON.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) => Vec::from_iter(parts.iter().map(text)).join("\n"),
        other => other["text"].as_str().map_or_else(|| other.to_string(), str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_moved_cache_mark_is_no_cut_but_a_changed_text_is() {
        let of = |messages| Rendered::of(&json!({"system": "Rules", "messages": messages}));
        let marked =
            json!([{"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}]);
        let first = of(json!([{"role": "user", "content": marked}]));
        let next = |text| {
            of(json!([{"role": "user", "content": text}, {"role": "assistant", "content": "Hi"}]))
        };
        assert!(next("Hello").extends(&first));
        assert!(!next("Hell").extends(&first));
    }
}
