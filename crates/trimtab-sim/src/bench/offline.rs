//! How long the commands take that read saved conversations.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::corpus::Conversation;
use crate::proxy;

/// They call no upstream.
const NOWHERE: &str = "http://127.0.0.1:9";

pub(super) fn run(sessions: &[Conversation]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let replay = |copies: usize| {
        for (number, session) in sessions.iter().cycle().take(copies * sessions.len()).enumerate() {
            let body = json!({"model": format!("m{}", number / sessions.len()), "max_tokens": 4_096, "messages": session.messages});
            std::fs::write(folder.path().join(format!("{number}.json")), body.to_string())?;
        }
        seconds("replay", folder.path())
    };
    let (once, tenfold) = (replay(1)?, replay(10)?);
    println!(
        "| `replay` of {} sessions at 32k; ten times as many against that | {once:.1} s; {:.1}x |",
        sessions.len(),
        tenfold / once
    );

    let explain = |lines: usize| {
        let line = |number: usize| {
            json!({"messages": [{"role": "user", "content": format!("Question {number}")}]})
                .to_string()
                + "\n"
        };
        let path = folder.path().join("lines.jsonl");
        std::fs::write(&path, (0..lines).map(line).collect::<String>())?;
        seconds("explain", &path)
    };
    println!("| `explain` of 2,000 lines against 200 | {:.1}x |", explain(2_000)? / explain(200)?);
    Ok(())
}

fn seconds(command: &str, path: &Path) -> Result<f64> {
    let started = Instant::now();
    let output = proxy::command(NOWHERE).args([command, "--window", "32768"]).arg(path).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(started.elapsed().as_secs_f64())
}
