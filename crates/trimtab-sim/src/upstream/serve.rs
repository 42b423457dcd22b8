//! Runs the simulated upstream by itself, for real clients.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::{Behaviour, Counter, Errand, Overflow, Prompt, Tokenizer, Upstream};

#[derive(Args)]
pub struct ServeOptions {
    /// On 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    #[arg(long, default_value_t = 4_096)]
    window: u32,
    /// o200k, cl100k, r50k or the path of a tokenizer.json
    #[arg(long, default_value = "o200k")]
    tokenizer: Tokenizer,
    #[arg(long, value_enum, default_value_t)]
    overflow: Overflow,
    /// Refuse only what every provider does
    #[arg(long)]
    lenient: bool,
    /// Have the model call this tool, whenever it is offered
    #[arg(long)]
    call: Option<String>,
    /// With these arguments, in which {n} is the number of the step
    #[arg(long, default_value = "{}")]
    arguments: String,
    /// So many times
    #[arg(long, default_value_t = 45)]
    steps: u32,
    /// Write each request to this file, as a line of JSON
    #[arg(long)]
    record: Option<PathBuf>,
}

pub async fn serve(options: ServeOptions) -> Result<()> {
    let ServeOptions { call, arguments, steps, overflow, .. } = options;
    let behaviour = Behaviour {
        counter: Arc::new(Counter::new(options.tokenizer)),
        overflow,
        is_strict: !options.lenient,
        errand: call.map(|tool| Arc::new(Errand { tool, arguments, steps, done: 0.into() })),
        ..Behaviour::new(options.window)
    };
    let upstream = Upstream::start(behaviour, options.port)?;
    println!("{}/v1", upstream.url());
    let (mut record, mut previous) =
        (options.record.map(File::create).transpose()?, Prompt::default());
    loop {
        tokio::time::sleep(Duration::from_millis(20)).await;
        for seen in upstream.take_seen() {
            let Some(file) = &mut record else { continue };
            let is_alike = seen.prompt.fixed_hash == previous.fixed_hash;
            let reused = if is_alike { seen.prompt.tokens_shared_with(&previous) } else { 0 };
            let line = json!({
                "accepted": seen.is_accepted, "tokens": seen.tokens, "reused": reused,
                "tools": seen.prompt.tools, "body": String::from_utf8_lossy(&seen.body),
            });
            file.write_all(format!("{line}\n").as_bytes())?;
            previous = if seen.is_accepted { seen.prompt } else { previous };
        }
    }
}
