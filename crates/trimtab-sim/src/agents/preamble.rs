//! What an agent sends besides its history: its system prompt, its tools and its allowance.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::agent::Agent;
use super::session::Session;
use crate::corpus::restate;
use crate::replay::Tape;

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

const CODE_MODE_TOOLS: [(&str, usize); 3] = [("exec", 130), ("wait", 10), ("spawn_agent", 70)];
const OPENCODE_TOOLS: [(&str, usize); 8] = [
    ("bash", 70),
    ("read", 14),
    ("edit", 18),
    ("write", 8),
    ("grep", 10),
    ("glob", 8),
    ("task", 45),
    ("todowrite", 40),
];

pub(super) struct Preamble {
    agent: Agent,
    request: Value,
}

impl Preamble {
    pub(super) fn of(agent: Agent, recorded: Option<&Path>) -> Result<Self> {
        let Some(folder) = recorded else { return Ok(Self { agent, request: stand_in(agent) }) };
        let path = folder.join(format!("{agent}.json"));
        let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let request = serde_json::from_slice(&text).with_context(|| path.display().to_string())?;
        Ok(Self { agent, request })
    }

    /// The tools and the system prompt where they stand in the list, each with its place there.
    /// Logs have the instructions that follow them.
    fn placed(&self) -> impl Iterator<Item = (usize, &Value)> {
        let list =
            || self.request[self.agent.api().list()].as_array().into_iter().flatten().enumerate();
        let is_tools = |item: &Value| item.get("tools").is_some();
        let is_system = |item: &Value| item["role"] == "system" || item["role"] == "developer";
        let system = list().find(|(_, item)| is_system(item) && !is_tools(item));
        list().find(|(_, item)| is_tools(item)).into_iter().chain(system)
    }

    pub(super) fn items(&self) -> Vec<Value> {
        self.placed().map(|(_, item)| item.clone()).collect()
    }

    /// Inserts its items in the session, and returns the requests of that.
    pub(super) fn put_before(&self, session: &mut Session) -> Tape {
        self.placed().for_each(|(at, item)| session.insert(at, item.clone()));
        let mut fields = json!({"model": "sim"});
        for name in ["system", "instructions", "tools"] {
            self.request.get(name).inspect(|&value| fields[name] = value.clone());
        }
        let allowance =
            self.request["max_tokens"].as_u64().or(self.request["max_output_tokens"].as_u64());
        Tape {
            api: self.agent.api(),
            fields,
            allowance: allowance.map(|it| it as u32),
            items: session.input.clone(),
            replies: session.replies(),
            has_marks: self.agent == Agent::Claude,
        }
    }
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
    let tools = |tools: &[(&str, usize)]| -> Value {
        let tool = |&(name, size): &(&str, usize)| {
            let function = json!({"name": name, "description": prose(size), "parameters": schema});
            restate::tool(&json!({"type": "function", "function": function}), agent.api())
        };
        tools.iter().map(tool).collect()
    };
    match agent {
        Agent::Claude => {
            json!({"system": prose(130), "tools": tools(&CLAUDE_TOOLS), "max_tokens": 32_000})
        }
        Agent::Codex => json!({"instructions": prose(270), "tools": tools(&CODEX_TOOLS)}),
        Agent::CodeMode => json!({"input": [
            {"type": "additional_tools", "role": "developer", "tools": tools(&CODE_MODE_TOOLS)},
            {"type": "message", "role": "developer", "content": prose(230)},
        ]}),
        Agent::Opencode => json!({
            "messages": [{"role": "system", "content": prose(130)}],
            "tools": tools(&OPENCODE_TOOLS),
            "max_tokens": 32_000,
        }),
    }
}
