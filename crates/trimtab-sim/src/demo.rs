//! Plays a long agent run against the simulated upstream, direct and through the proxy.

use anyhow::{Result, ensure};
use clap::Parser;
use serde_json::{Value, json};

use crate::http::{Answer, Client};
use crate::proxy::{BINARY, Proxy};
use crate::upstream::{Api, Behaviour, Upstream};

const WINDOW: u32 = 8_192;
const TURNS: usize = 60;

/// Play a long agent run, direct and through the proxy
#[derive(Parser)]
#[command(bin_name = "cargo demo")]
struct Options {
    /// Stay up afterwards, on the usual ports if they are free, for a client of your own
    #[arg(long)]
    stay: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(binary: &str) -> Result<()> {
    let options = Options::parse();
    BINARY.get_or_init(|| binary.into());
    let behaviour = Behaviour::new(WINDOW);
    let upstream = Upstream::start(behaviour.clone(), 0)?;
    let folder = tempfile::tempdir()?;
    let (events, window) = (folder.path().join("events.jsonl"), WINDOW.to_string());
    let events_flag = format!("--events={}", events.display());
    let mut flags = vec!["--window", &window, &events_flag];
    let is_free = |address| std::net::TcpListener::bind(address).is_ok();
    if options.stay && ["127.0.0.1:8484", "127.0.0.1:8485"].into_iter().all(is_free) {
        flags.extend(["--listen", "127.0.0.1:8484", "--admin-listen", "127.0.0.1:8485"]);
    }
    let (proxy, client) = (Proxy::start(&upstream.url(), &flags)?, Client::default());

    println!(
        "\nAn agent reads {TURNS} files, on a simulated model with a window of {WINDOW} tokens.\n"
    );
    println!("turn  tokens  messages sent  estimate / reported  {:<26}direct", "cut");
    let tools = json!([{"type": "function", "function": {"name": "read_next_file", "description": "Returns the next source file."}}]);
    let mut messages = vec![
        json!({"role": "system", "content": "You are a careful code reviewer."}),
        json!({"role": "user", "content": "Read every file and list what can panic."}),
    ];
    let mut refused = 0;
    for turn in 1..=TURNS {
        // Near the end the client asks for a longer answer, which changes the budget.
        let allowance = if turn > TURNS - 5 { 2_048 } else { 1_024 };
        let body =
            json!({"model": "sim", "messages": messages, "tools": tools, "max_tokens": allowance})
                .to_string();
        let size = behaviour.counter.read(Api::Chat, body.as_bytes())?;
        let direct = client
            .post(&format!("{}/v1/chat/completions", upstream.url()), &[], body.clone())
            .await?;
        let answer = client.post(&proxy.chat_url(), &[], body).await?;
        ensure!(answer.status == 200, "turn {turn} failed through the proxy: {}", answer.text());
        refused += usize::from(direct.status != 200);
        if turn == 1 || turn.is_multiple_of(5) {
            print_row(turn, size.tokens(), size.messages.len(), &answer, &direct);
        }
        let reply = answer.json()["choices"][0]["message"].take();
        let result = json!({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": source_file(turn)});
        messages.extend([reply, result]);
    }
    println!("\nDirect, {refused} of {TURNS} turns failed; through trimtab, none.\n");
    println!("The budget events. The second is for a client that has raised max_tokens:\n");
    let events = std::fs::read_to_string(events)?;
    events
        .lines()
        .filter(|line| line.contains("context:budget"))
        .for_each(|line| println!("{line}\n"));

    if options.stay {
        println!("Still running; Ctrl-C stops it. The status page is at {}/\n", proxy.admin_url);
        println!("  export OPENAI_BASE_URL={}/v1 OPENAI_API_KEY=none", proxy.url);
        tokio::signal::ctrl_c().await?;
    } else {
        println!("To keep it running for a client of your own: cargo demo --stay");
    }
    Ok(())
}

fn print_row(turn: usize, size: u32, messages: usize, answer: &Answer, direct: &Answer) {
    let figure = |name| answer.figure(name).unwrap_or(0);
    let cuts = ["dropped", "cleared", "clipped"].into_iter().filter(|&rung| figure(rung) > 0);
    let cuts: Vec<String> = cuts.map(|rung| format!("{} {rung}", figure(rung))).collect();
    let cuts = if cuts.is_empty() { "-".to_owned() } else { cuts.join(", ") };
    let reported: Value = answer.json()["usage"]["prompt_tokens"].take();
    let direct =
        if direct.status == 200 { "ok".to_owned() } else { format!("{} too long", direct.status) };
    let sent = messages - figure("dropped") as usize;
    println!(
        "{turn:>4}{size:>8}{sent:>15}{:>10} / {:<10}{cuts:<26}{direct}",
        figure("estimate"),
        reported.to_string()
    );
}

/// Made-up code of varying length.
pub fn source_file(seed: usize) -> String {
    const NOUNS: [&str; 8] =
        ["order", "invoice", "customer", "shipment", "ledger", "refund", "session", "quota"];
    const VERBS: [&str; 6] = ["load", "check", "merge", "render", "expire", "count"];
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let function = |_| {
        let (noun, verb) = (NOUNS[random.usize(..NOUNS.len())], VERBS[random.usize(..VERBS.len())]);
        format!(
            "/// Will {verb} the {noun} with this id, or fail if there is none.\n\
             pub fn {verb}_{noun}(store: &Store, id: u64) -> Result<usize> {{\n    \
             let {noun} = store.{noun}s.get(&id).ok_or(Error::Missing({}))?;\n    Ok({noun}.{verb}()?.len())\n}}\n\n",
            random.u16(..)
        )
    };
    (0..4 + seed * 7 % 11).map(function).collect()
}
