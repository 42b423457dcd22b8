//! What an agent sends besides its history: its system prompt, its tools and its allowance.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::Agent;

const FIELDS: [&str; 5] = ["system", "instructions", "tools", "max_tokens", "max_output_tokens"];

/// Each stand-in tool's name, and the sentences of its description.
const CLAUDE_TOOLS: [(&str, usize); 16] = [
    ("Bash", 40),
    ("Read", 20),
    ("Edit", 12),
    ("Write", 8),
    ("Grep", 12),
    ("Glob", 6),
    ("Task", 50),
    ("TodoWrite", 60),
    ("Skill", 20),
    ("WebFetch", 16),
    ("WebSearch", 16),
    ("AskUserQuestion", 20),
    ("EnterPlanMode", 50),
    ("ExitPlanMode", 24),
    ("NotebookEdit", 10),
    ("Schedule", 100),
];
const CODEX_TOOLS: [(&str, usize); 6] = [
    ("exec_command", 12),
    ("write_stdin", 4),
    ("update_plan", 6),
    ("spawn_agent", 90),
    ("wait_agent", 6),
    ("view_image", 3),
];

pub(super) struct Preamble {
    /// Of a body, without the braces.
    pub(super) members: String,
    /// The part of the system prompt that stands in the list, and its place there.
    pub(super) message: Option<(usize, Value)>,
}

pub(super) fn of(agent: Agent, recorded: Option<&Path>) -> Result<Preamble> {
    let request = match recorded {
        Some(folder) => {
            let path = folder.join(format!("{agent:?}.json").to_lowercase());
            let text =
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            serde_json::from_slice(&text).with_context(|| path.display().to_string())?
        }
        None => stand_in(agent),
    };
    let field = |name: &str| Some((name.to_owned(), request.get(name)?.clone()));
    let mut fields: Map<String, Value> = FIELDS.into_iter().filter_map(field).collect();
    fields.insert("model".into(), "sim".into());
    let text = Value::Object(fields).to_string();
    let list = request[agent.api().list()].as_array().cloned().unwrap_or_default();
    let is_system = |(_, it): &(usize, Value)| it["role"] == "system" || it["role"] == "developer";
    Ok(Preamble {
        members: text[1..text.len() - 1].to_owned(),
        message: list.into_iter().enumerate().find(is_system),
    })
}

fn stand_in(agent: Agent) -> Value {
    let prose = |sentences: usize| {
        let sentence =
            |n| format!("Rule {n} says how this is used, and when it is better left alone. ");
        (0..sentences).map(sentence).collect::<String>()
    };
    let parameter = json!({"type": "string", "description": prose(2)});
    let schema =
        json!({"type": "object", "properties": {"a": parameter, "b": parameter, "c": parameter}});
    match agent {
        Agent::Claude => {
            let tool = |(name, size)| json!({"name": name, "description": prose(size), "input_schema": schema});
            json!({"system": prose(130), "tools": CLAUDE_TOOLS.map(tool), "max_tokens": 32_000})
        }
        Agent::Codex => {
            let tool = |(name, size)| json!({"type": "function", "name": name, "description": prose(size), "parameters": schema});
            json!({"instructions": prose(270), "tools": CODEX_TOOLS.map(tool)})
        }
    }
}
