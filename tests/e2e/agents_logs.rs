//! `trimtab replay` on agents' own logs: each one's shape, where they lie, and what their counts mean.

use crate::replay::lines;
use crate::support::*;

const OLD: &str = "def total(first, second):\n    return first - second";
const STEPS: u32 = 3;

/// The prompt of a step holds 9,000 tokens and 50 for each earlier step, of which 8,000 are cached.
fn size(step: u32) -> u32 {
    9_000 + 50 * step
}

fn opencode_messages() -> Vec<Value> {
    let task = json!({"info": {"role": "user"}, "parts": [{"type": "text", "text": "Fix it."}]});
    let step = |at: u32| {
        let tokens = json!({"input": size(at) - 8_000, "cache": {"read": 8_000, "write": 0}});
        let state = json!({"status": "completed", "input": {"oldString": OLD}, "output": OLD});
        json!({"info": {"role": "assistant", "modelID": "m", "tokens": tokens, "time": {"created": at}},
            "parts": [{"type": "tool", "tool": "edit", "callID": at.to_string(), "state": state}]})
    };
    [task].into_iter().chain((0..STEPS).map(step)).collect()
}

/// Each record follows the one before, apart from a reply that the user has rewound.
fn chained(records: Vec<Value>, [id, parent]: [&str; 2]) -> String {
    let link = |(at, mut record): (usize, Value)| {
        (record[id], record[parent]) =
            (json!(at.to_string()), json!(at.checked_sub(1).map(|it| it.to_string())));
        record
    };
    let mut records = Vec::from_iter(records.into_iter().enumerate().map(link));
    records.insert(2, with(records[1].clone(), id, "rewound"));
    lines(records)
}

fn qwen_log() -> String {
    let said = |role, part| json!({"type": "user", "message": {"role": role, "parts": [part]}});
    let step = |at: u32| {
        let call = json!({"functionCall": {"id": at.to_string(), "name": "edit", "args": {"old_string": OLD}}});
        let usage = json!({"promptTokenCount": size(at), "cachedContentTokenCount": 8_000});
        let result =
            json!({"functionResponse": {"id": at.to_string(), "response": {"output": OLD}}});
        [with(said("model", call), "usageMetadata", usage), said("user", result)]
    };
    let task = said("user", json!({"text": "Fix it."}));
    chained([task].into_iter().chain((0..STEPS).flat_map(step)).collect(), ["uuid", "parentUuid"])
}

fn pi_log() -> String {
    let step = |at: u32| {
        let call = json!({"type": "toolCall", "id": at.to_string(), "name": "edit", "arguments": {"oldText": OLD}});
        let usage = json!({"input": size(at) - 8_000, "cacheRead": 8_000, "cacheWrite": 0});
        [
            json!({"role": "assistant", "content": [call], "usage": usage}),
            json!({"role": "toolResult", "toolCallId": at.to_string(), "content": [{"type": "text", "text": OLD}]}),
        ]
    };
    let messages = [json!({"role": "user", "content": "Fix it."})]
        .into_iter()
        .chain((0..STEPS).flat_map(step));
    let entries = messages.map(|message| json!({"type": "message", "message": message}));
    lines([json!({"type": "session", "id": "s", "cwd": "/"})])
        + &chained(entries.collect(), ["id", "parentId"])
}

fn write_opencode_database(path: &str) {
    let database = rusqlite::Connection::open(path).unwrap();
    let tables = "CREATE TABLE session (id, time_created); INSERT INTO session VALUES ('s', 0);
        CREATE TABLE message (id, session_id, time_created, data); CREATE TABLE part (id, message_id, data)";
    database.execute_batch(tables).unwrap();
    for (at, message) in opencode_messages().iter().enumerate() {
        let [info, part] = [&message["info"], &message["parts"][0]].map(Value::to_string);
        database
            .execute("INSERT INTO message VALUES (?1, 's', ?1, ?2)", [at.to_string(), info])
            .unwrap();
        database.execute("INSERT INTO part VALUES (?1, ?1, ?2)", [at.to_string(), part]).unwrap();
    }
}

async fn first_row(path: &str, flags: &[&str]) -> Value {
    let (code, report, error) = run(NOWHERE, &[&["replay", "--json", path], flags].concat()).await;
    assert_eq!(code, Some(0), "{error}");
    report.parse::<Value>().unwrap()["replays"][0].take()
}

#[tokio::test]
async fn each_agents_log_is_read_with_its_counts_and_its_edits() {
    let folder = Folder::new();
    write_opencode_database(&folder.path("opencode.db"));
    let export = json!({"info": {"id": "s"}, "messages": opencode_messages()});
    for (agent, path) in [
        ("opencode", folder.path("opencode.db")),
        ("opencode", folder.write("export.json", format!("\u{FEFF}{export:#}"))),
        ("qwen", folder.write("qwen.jsonl", qwen_log())),
        ("pi", folder.write("pi.jsonl", pi_log())),
    ] {
        let row = first_row(&path, &[]).await;
        let session = &row["conversations"][0];
        let sizes = session["requests"].as_array().unwrap().iter().map(|it| it["tokens"].clone());
        assert!(sizes.take(STEPS as usize).eq((0..STEPS).map(size)), "{path}: {session}");
        assert!(session["agent"] == agent && session["requests"][3]["messages"] == 7, "{path}");
        assert_eq!(row["loss"]["blind_edits"]["whole"], 2.0, "{path}");
    }
}

#[tokio::test]
#[cfg(unix)]
async fn alone_it_looks_in_the_usual_folders_and_follows_links() {
    let (home, elsewhere) = (Folder::new(), Folder::new());
    let replay = async || {
        let mut command = command(NOWHERE);
        command.env_clear().env("HOME", home.path("")).args(["replay", "--json"]);
        finish(command).await
    };
    let (code, _, error) = replay().await;
    assert!(code == Some(2) && error.contains(".pi/agent/sessions; name the files"), "{error}");

    elsewhere.write("log.jsonl", pi_log());
    std::fs::create_dir_all(home.path(".pi/agent/sessions")).unwrap();
    for link in ["one", "two"] {
        let link = home.path(&format!(".pi/agent/sessions/{link}"));
        std::os::unix::fs::symlink(elsewhere.path(""), link).unwrap();
    }
    std::os::unix::fs::symlink(elsewhere.path(""), elsewhere.path("loop")).unwrap();
    let (code, report, error) = replay().await;
    assert_eq!(code, Some(0), "{error}");
    let report: Value = report.parse().unwrap();
    assert_eq!(report["replays"][0]["conversations"].as_array().unwrap().len(), 1);
}

/// Turns of about 1,000 tokens, as a pair of messages each. `reply` adds what the log has of a turn.
fn turns_of(count: u32, reply: impl Fn(u32, Value) -> Value) -> impl Iterator<Item = Value> {
    (0..count).flat_map(move |at| {
        let asked = json!({"role": "user", "content": prose(at as usize, 850)});
        [asked, reply(at, json!({"role": "assistant", "content": "Done."}))]
    })
}

fn claude_log(count: u32, usage: impl Fn(u32) -> Value, seconds: impl Fn(u32) -> u32) -> String {
    let messages = turns_of(count, |at, reply| with(reply, "usage", usage(at)));
    lines((0..).zip(messages).map(|(at, message)| {
        let (minute, second) = (seconds(at / 2) / 60, seconds(at / 2) % 60);
        let time = format!("2026-01-01T{:02}:{:02}:{second:02}Z", minute / 60, minute % 60);
        json!({"type": message["role"], "message": message, "timestamp": time})
    }))
}

#[tokio::test]
async fn a_session_that_ran_through_trimtab_is_sized_as_if_it_had_not() {
    let capped = |at| json!({"input_tokens": 20_000 + 1_000 * (at % 20)});
    // An agent that drops its old reasoning shortens a prompt too.
    let dipping = |at| json!({"input_tokens": 20_000 + 1_000 * at - 6_000 * u32::from(at > 30)});
    for (log, last) in
        [(claude_log(60, capped, |it| it), 79_000.0), (claude_log(60, dipping, |it| it), 73_000.0)]
    {
        let folder = Folder::new();
        let row = first_row(&folder.write("log.jsonl", log), &["--max-prompt-tokens=1m"]).await;
        let size = row["conversations"][0]["requests"][59]["tokens"].as_f64().unwrap();
        assert!((size - last).abs() < 1_000.0, "{size}, not {last}");
    }
}

#[tokio::test]
async fn a_cap_that_no_request_of_clines_reached_saves_nothing() {
    let size = |at: u32| 12_000 + 1_000 * if at < 30 { at } else { 15 + at % 15 };
    let counted = turns_of(90, |at, reply| {
        with(reply, "metrics", json!({"tokens": {"prompt": 9, "cached": size(at)}}))
    });
    let mut early = Vec::from_iter(turns_of(90, |_, reply| reply));
    for (at, message) in (0..).zip(early.iter_mut().step_by(2).skip(1)) {
        let usage = format!("# Context Window Usage\n{},000 / 128K tokens used", size(at) / 1_000);
        message["content"] = format!("{}\n{usage}", message["content"].as_str().unwrap()).into();
    }
    for history in [Value::from_iter(counted), early.into()] {
        let folder = Folder::new();
        let path = folder.write("api_conversation_history.json", history.to_string());
        let row = first_row(&path, &["--max-prompt-tokens=50k"]).await;
        assert!(row["without"]["requests"] == 90 && row["saving"] == 0.0, "{}", row["cuts"]);
        assert!(first_row(&path, &["--max-prompt-tokens=30k"]).await["cuts"].as_u64() > Some(0));
    }
}

#[tokio::test]
async fn nor_does_one_that_claude_code_stayed_under_by_clearing_old_results() {
    let log = claude_log(90, |at| json!({"input_tokens": 12_000 + 1_000 * (at % 30)}), |it| it);
    let mark = json!({"type": "system", "subtype": "microcompact_boundary"});
    let folder = Folder::new();
    let row =
        first_row(&folder.write("log.jsonl", log + &lines([mark])), &["--max-prompt-tokens=50k"])
            .await;
    assert!(row["without"]["requests"] == 90 && row["cuts"] == 0, "{}", row["cuts"]);
}

#[tokio::test]
async fn a_large_system_prompt_stays_one_beside_a_session_with_a_small_one() {
    let mut large = opencode_messages();
    for message in &mut large[1..] {
        message["info"]["tokens"]["cache"]["read"] = 50_000.into();
    }
    let exports = [opencode_messages(), large].map(|it| json!({"info": {}, "messages": it}));
    let folder = Folder::new();
    let row = first_row(&folder.write("exports.jsonl", lines(exports)), &[]).await;
    assert!(row["conversations"][1]["unlogged_tokens"].as_u64() > Some(50_000), "{row}");
}

#[tokio::test]
async fn a_cap_holds_behind_a_system_prompt_that_the_learned_rates_overprice() {
    // The turns cost twice their estimate, and what stands in for the system prompt does not.
    let log = claude_log(40, |at| json!({"input_tokens": 44_000 + 2_400 * at}), |it| it);
    let folder = Folder::new();
    let row = first_row(&folder.write("log.jsonl", log), &["--max-prompt-tokens=60k"]).await;
    assert!(row["over_budget"].as_u64() <= Some(1), "{}", row["over_budget"]);
}

#[tokio::test]
async fn codexs_instructions_count_once() {
    let (folder, rules) = (Folder::new(), prose(1, 3_000));
    let item = |role, text: &str| {
        let content = json!([{"type": "input_text", "text": text}]);
        json!({"type": "response_item", "payload": {"type": "message", "role": role, "content": content}})
    };
    let heading =
        json!({"type": "session_meta", "payload": {"base_instructions": {"text": rules}}});
    let mut sizes = Vec::new();
    for repeated in [None, Some(item("developer", &rules))] {
        let log = lines([heading.clone()].into_iter().chain(repeated).chain([item("user", "Hi")]));
        let row = first_row(&folder.write("log.jsonl", log), &[]).await;
        sizes.push(row["without"]["tokens"].as_f64().unwrap());
    }
    assert!(sizes[0] > 2_500.0 && (sizes[1] - sizes[0]).abs() < 50.0, "{sizes:?}");
}

#[tokio::test]
async fn pauses_on_the_five_minute_cache_get_a_row_for_the_one_hour_cache() {
    for (pause, has_row) in [(10, false), (600, true)] {
        let usage = |at| {
            let read = if at == 0 || pause > 300 { 0 } else { 19_000 + 1_000 * at };
            json!({"cache_read_input_tokens": read, "cache_creation_input_tokens": 20_000 + 1_000 * at - read})
        };
        let folder = Folder::new();
        let path = folder.write("log.jsonl", claude_log(3, usage, |at| pause * at));
        let (_, out, _) = run(NOWHERE, &["replay", &path]).await;
        assert_eq!(out.contains("ENABLE_PROMPT_CACHING_1H=1"), has_row, "{out}");
        assert_eq!(out.contains("Recommended: the one-hour cache"), has_row, "{out}");
        // 22,000 tokens are written for an hour, and 41,000 are read.
        let row = out.lines().find(|it| it.starts_with("one-hour cache"));
        assert_eq!(row.is_some_and(|it| it.contains(" 48100 ")), has_row, "{out}");
    }
}

#[tokio::test]
async fn where_no_edit_can_be_judged_the_advice_says_so_and_is_careful() {
    let step = |at: usize| {
        let call = json!({"id": at.to_string(), "type": "function", "function": {"name": "f", "arguments": "{}"}});
        [
            json!({"role": "assistant", "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": at.to_string(), "content": prose(at, 900)}),
        ]
    };
    let folder = Folder::new();
    let messages = [chat(1, 0), (0..120).flat_map(step).collect()].concat();
    let path =
        folder.write("log.json", json!({"model": "gpt-5", "messages": messages}).to_string());
    let (_, out, _) = run(NOWHERE, &["replay", &path, "--max-prompt-tokens=30k,60k"]).await;
    for said in
        ["cannot be measured", "Recommended: cap 60000", "if the agent reads again", "in dollars"]
    {
        assert!(out.contains(said), "{said}: {out}");
    }
}
