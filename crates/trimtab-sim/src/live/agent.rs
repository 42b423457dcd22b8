//! How each agent is started for one turn of a session. It reads the user's message from standard
//! input, and writes its reply to standard output.

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::sandbox::{MODEL_ADDRESS, Sandbox};
use super::shell::execute;

/// A reader may take far longer over an answer than an agent waits by default.
const PATIENCE_MS: u32 = 86_400_000;
/// What an agent that knows its window keeps free for the reply.
const REPLY_TOKENS: u32 = 4_096;

#[derive(Clone, Copy, Debug, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Agent {
    Claude,
    Opencode,
    Codex,
}

pub(super) struct Launch<'a> {
    pub(super) model: Option<&'a str>,
    /// An agent that is told its window compacts by itself.
    pub(super) window: Option<u32>,
    pub(super) resumes: bool,
}

impl Agent {
    pub(super) fn check_installed(self, sandbox: &Sandbox) -> Result<()> {
        let programs: &[&str] = match self {
            Self::Claude => &["claude"],
            // Its searches fail without ripgrep, which it cannot download in the sandbox.
            Self::Opencode => &["opencode", "rg"],
            Self::Codex => &["codex"],
        };
        let script = r#"for name; do command -v "$name" || { echo "$name is not installed" >&2; exit 1; }; done"#;
        execute(sandbox.command().args(["sh", "-c", script, "sh"]).args(programs))
    }

    pub(super) fn add_to(self, command: &mut Command, launch: &Launch) {
        match self {
            Self::Claude => claude(command, launch),
            Self::Opencode => opencode(command, launch),
            Self::Codex => codex(command, launch),
        }
    }
}

fn claude(command: &mut Command, launch: &Launch) {
    command.args(["claude", "--print", "--dangerously-skip-permissions"]);
    command.args(launch.resumes.then_some("--continue"));
    command.env("ANTHROPIC_BASE_URL", format!("http://{MODEL_ADDRESS}")).envs([
        ("ANTHROPIC_API_KEY", "none"),
        ("ANTHROPIC_MODEL", launch.model.unwrap_or("live")),
        // In the sandbox it is root, and would not skip permissions without this.
        ("IS_SANDBOX", "1"),
        ("API_FORCE_IDLE_TIMEOUT", "0"),
    ]);
    for name in ["API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS"] {
        command.env(name, PATIENCE_MS.to_string());
    }
    if let Some(window) = launch.window {
        command.env("CLAUDE_CODE_MAX_CONTEXT_TOKENS", window.to_string());
        command.env("CLAUDE_CODE_MAX_OUTPUT_TOKENS", REPLY_TOKENS.to_string());
    }
}

fn opencode(command: &mut Command, launch: &Launch) {
    let model = launch.model.unwrap_or("live");
    let limits = match launch.window {
        Some(window) => json!({"limit": {"context": window, "output": REPLY_TOKENS}}),
        None => json!({}),
    };
    let options = json!({
        "baseURL": format!("http://{MODEL_ADDRESS}/v1"), "apiKey": "none",
        "headerTimeout": PATIENCE_MS, "chunkTimeout": PATIENCE_MS,
    });
    let provider =
        json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {model: limits}});
    let settings = json!({"model": format!("live/{model}"), "permission": "allow", "provider": {"live": provider}});
    command.args(["opencode", "run"]).args(launch.resumes.then_some("--continue"));
    command.env("OPENCODE_CONFIG_CONTENT", settings.to_string());
}

fn codex(command: &mut Command, launch: &Launch) {
    let provider = format!(
        r#"model_providers.live={{name="live",base_url="http://{MODEL_ADDRESS}/v1",wire_api="responses",stream_idle_timeout_ms={PATIENCE_MS}}}"#
    );
    // Codex chooses code mode by the model's name.
    command.args(["codex", "--model", launch.model.unwrap_or("gpt-6.1-sol")]);
    command.args(["-c", "model_provider=live", "-c", &provider]);
    command.args(launch.window.map(|window| format!("--config=model_context_window={window}")));
    command.args(["exec", "--dangerously-bypass-approvals-and-sandbox"]);
    if launch.resumes {
        command.args(["resume", "--last"]);
    }
    command.arg("-");
}
