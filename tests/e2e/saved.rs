//! The logs and exports that `trimtab replay` reads.

use crate::replay::{conversations, lines, replay};
use crate::support::*;

#[tokio::test]
async fn it_reads_logs_and_exports_with_their_counts() {
    let messages = || chat(1, 20).into_iter().skip(1).zip(0_u32..);
    let claude = messages().flat_map(|(mut message, at)| {
        message["usage"] =
            json!({"input_tokens": 9, "cache_read_input_tokens": 30 + 70 * at, "output_tokens": 5});
        let line = json!({"type": message["role"], "sessionId": "s", "message": message});
        [json!({"type": "file-history-snapshot", "messageId": "m"}), line]
    });
    let codex = messages().flat_map(|(message, at)| {
        let count = json!({"type": "token_count", "info": {"last_token_usage": {"input_tokens": 39 + 70 * at}}});
        [json!({"type": "response_item", "payload": message}), json!({"type": "event_msg", "payload": count})]
    });
    let tree = messages().map(|(mut message, at)| {
        (message["parentId"], message["usage"]) = (
            json!(at.checked_sub(1).map(|it| it.to_string())),
            json!({"prompt_tokens": 39 + 70 * at}),
        );
        (at.to_string(), message)
    });
    let export = json!([{"chat": {"models": ["m"], "history": {"currentId": "40", "messages": tree.collect::<Value>()}}}]);
    for (text, format) in
        [(lines(claude), "messages"), (lines(codex), "responses"), (export.to_string(), "chat")]
    {
        let played = &conversations(format!("\u{FEFF}{text}")).await[0];
        assert_eq!(
            (&played["format"], played["requests"].as_array().unwrap().len()),
            (&json!(format), 21)
        );
        let size = played["requests"][19]["tokens"].as_f64().unwrap();
        assert!((size - f64::from(39 + 70 * 39)).abs() < 90.0, "{format}: {size}");
    }
}

#[tokio::test]
async fn it_tells_bodies_from_messages_and_formats_from_each_other() {
    let bodies = [
        turns(2),
        with(turns(1), "system", "Rules."),
        with(turns(0), "options", json!({})),
        json!({"input": chat(2, 1)}),
    ];
    for text in [json!(bodies).to_string(), lines(bodies)] {
        let played = conversations(text).await;
        assert!(played.as_array().unwrap().iter().map(|it| &it["format"]).eq([
            "chat",
            "messages",
            "ollama",
            "responses"
        ]));
    }
    assert_eq!(conversations(lines((0..9).map(turns))).await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn what_is_not_understood_gets_its_line_and_no_figure() {
    for (text, said) in [
        ("[{\"role\":\"user\",\"content\":\"Hi\"},\n{\"speaker\":\"me\"}]", "line 2"),
        ("\n\n{\"messages\":[{\"text\":\"Hi\"}]}", "line 3"),
        ("[1, 2]", "line 1"),
        ("{\"type\":\"FeatureCollection\"}", "line 1"),
        ("{\"type\":\"user\",\"sessionId\":\"s\"}", "line 1"),
        ("Dear diary", "line 1"),
    ] {
        let (code, out, error) = replay(text, &[]).await;
        assert!(
            code == Some(2)
                && out.is_empty()
                && error.contains("saved.json")
                && error.contains(said),
            "{text}: {error}"
        );
    }
}

/// A line of Claude Code's log. A reply has an id and a count.
fn claude(uuid: &str, parent: Option<&str>, reply: Option<(&str, u32)>, content: Value) -> Value {
    let role = if reply.is_some() { "assistant" } else { "user" };
    let message = json!({"role": role, "content": content, "id": reply.map(|it| it.0), "usage": {"input_tokens": reply.map(|it| it.1)}});
    json!({"type": role, "sessionId": "s", "uuid": uuid, "parentUuid": parent, "message": message})
}

fn short_session() -> Vec<Value> {
    vec![
        claude("u1", None, None, json!("Hello")),
        claude("a1", Some("u1"), Some(("m1", 20)), json!("Hi")),
    ]
}

/// The number of messages in each request of each conversation.
fn lengths(played: &Value) -> Value {
    let requests = |it: &Value| {
        it["requests"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["messages"].clone())
            .collect::<Value>()
    };
    played.as_array().unwrap().iter().map(requests).collect()
}

async fn report_on(folder: &Folder) -> Value {
    let (code, report, error) =
        run(NOWHERE, &["replay", "--json", "--window=200k", &folder.path("")]).await;
    assert_eq!(code, Some(0), "{error}");
    report.parse().unwrap()
}

#[tokio::test]
async fn other_files_in_a_folder_are_passed_over_and_counted() {
    let folder = Folder::new();
    folder.write("session.jsonl", lines(short_session()));
    for (name, text) in [
        ("agent-1.meta.json", r#"{"agentType":"Explore"}"#),
        ("sessions-index.json", r#"{"version":1,"entries":[{"sessionId":"s"}]}"#),
        ("team.json", r#"[{"name":"Ann","role":"admin"},{"name":"Bo","role":"user"}]"#),
        ("empty.json", ""),
        ("room.json", r#"{"messages":[{"type":"message","user":"U1","text":"Hi"}]}"#),
        ("editor.json", r#"{"chat":{"fontSize":12}}"#),
    ] {
        folder.write(name, text);
    }
    folder.write("latin.json", b"{\"n\":\"Gr\xF6\xDFe\"}");
    let report = report_on(&folder).await;
    assert_eq!(
        (&report["passed_over"], lengths(&report["replays"][0]["conversations"])),
        (&json!(7), json!([[1]]))
    );
}

#[tokio::test]
async fn a_half_written_last_line_and_a_lone_surrogate_are_read() {
    let whole = lines(short_session());
    let next = lines([claude("u2", Some("a1"), None, json!("Größe"))]);
    for end in [1, 30, next.find('ö').unwrap() + 1, next.len() - 4] {
        let played = conversations([whole.as_bytes(), &next.as_bytes()[..end]].concat()).await;
        assert_eq!(lengths(&played), json!([[1]]), "{end}");
    }
    let played = conversations(whole.replace("Hello", r"\\ud83d \ud83d\ude00 \ude00 \ud83d")).await;
    assert_eq!(lengths(&played), json!([[1]]));
}

#[tokio::test]
async fn parallel_calls_are_one_reply_and_a_rewound_branch_is_left_out() {
    let call = |id| json!([{"type": "tool_use", "id": id, "name": "Read", "input": {}}]);
    let result =
        |id, words| json!([{"type": "tool_result", "tool_use_id": id, "content": prose(1, words)}]);
    let log = [
        claude("u1", None, None, json!("Read both.")),
        claude("a1", Some("u1"), Some(("m1", 0)), call("c1")),
        claude("r1", Some("a1"), None, result("c1", 500)),
        claude("a2", Some("a1"), Some(("m1", 0)), call("c2")),
        claude("r2", Some("a2"), None, result("c2", 500)),
        claude("a3", Some("r2"), Some(("m2", 0)), json!("Done.")),
        claude("u2", Some("a3"), None, json!(prose(2, 5_000))),
        claude("a4", Some("u2"), Some(("m3", 0)), json!("That was long.")),
        claude("u3", Some("a3"), None, json!("Thanks.")),
        claude("a5", Some("u3"), Some(("m4", 0)), json!("Welcome.")),
    ];
    let played = conversations(lines(log)).await;
    assert_eq!(lengths(&played), json!([[1, 3, 5]]));
    assert!(
        (1_000..1_500).contains(&played[0]["requests"][2]["tokens"].as_u64().unwrap()),
        "{played}"
    );
}

#[tokio::test]
async fn history_from_before_a_log_is_not_taken_for_a_system_prompt() {
    for (parent, later, most) in
        [(Some("elsewhere"), 140_000, 25_000), (None, 30_000, 30_000), (None, 140_000, 25_000)]
    {
        let log = [
            claude("u1", parent, None, json!("Go on.")),
            claude("a1", Some("u1"), Some(("m1", 128_000)), json!("Done.")),
            claude("u2", None, None, json!("A summary.")),
            claude("a2", Some("u2"), Some(("m2", later)), json!("Go on?")),
        ];
        let (_, report, _) = replay(lines(log), &["--json", "--window=100k"]).await;
        let first = &report.parse::<Value>().unwrap()["replays"][0]["conversations"][0];
        assert!((20_000..=most).contains(&first["unlogged_tokens"].as_u64().unwrap()), "{first}");
        assert!(
            first["requests"][0]["tokens"] == 128_000 && first["with"]["overflows"] == 0,
            "{first}"
        );
    }
}

fn codex_turn(text: &str) -> [Value; 2] {
    ["user", "assistant"].map(|role| json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}))
}

#[tokio::test]
async fn a_codex_fork_continues_its_base_and_a_rollback_is_left_out() {
    let turns = |texts: &[&str]| {
        lines(
            texts
                .iter()
                .flat_map(|it| codex_turn(it))
                .map(|it| json!({"type": "response_item", "payload": it})),
        )
    };
    let (folder, shared) = (Folder::new(), turns(&["One", "Two"]));
    let rollback = lines([
        json!({"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 2}}),
    ]);
    folder.write(
        "rollout-1-base.jsonl",
        shared.clone() + &turns(&["Three", "Four"]) + &rollback + &turns(&["Five"]),
    );
    let base = json!({"thread_id": "base", "end_byte_offset": shared.len()});
    folder.write(
        "rollout-2-fork.jsonl",
        lines([json!({"type": "session_meta", "payload": {"history_base": base}})])
            + &turns(&["Six"]),
    );
    assert_eq!(
        lengths(&report_on(&folder).await["replays"][0]["conversations"]),
        json!([[1, 3, 5], [5]])
    );
}

#[tokio::test]
async fn an_early_codex_log_is_read_and_another_agents_is_named_as_unknown() {
    let heading = [
        json!({"id": "1", "timestamp": "2025-08-01T10:00:00Z", "instructions": null}),
        json!({"record_type": "state"}),
    ];
    assert_eq!(
        lengths(&conversations(lines(heading.into_iter().chain(codex_turn("Hi")))).await),
        json!([[1]])
    );
    for other in [
        json!({"type": "message", "id": "1", "message": {"role": "user", "content": "Hi"}}),
        json!({"type": "user", "sessionId": "s", "message": {"role": "user", "parts": [{"text": "Hi"}]}}),
    ] {
        let (code, _, error) = replay(lines([other]), &[]).await;
        assert!(code == Some(2) && error.contains("format is unknown"), "{error}");
    }
}

#[tokio::test]
async fn each_line_of_a_gateways_log_is_one_request() {
    let marked = |at: usize| {
        let mut body = turns(at);
        let last = &mut body["messages"][2 * at + 1]["content"];
        *last = json!([{"type": "text", "text": last, "cache_control": {"type": "ephemeral"}}]);
        body
    };
    let clocked = |at: usize| {
        let mut body = turns(at);
        body["messages"][0]["content"] = format!("It is 10:{at:02}.").into();
        body
    };
    let two_users = |at: usize| json!({"model": "sim", "messages": chat(at % 2, 5 + at / 2)});
    let other_endpoints = [
        json!({"model": "e", "input": "hello"}),
        json!({"model": "e", "input": ["a", "b"]}),
        json!({"model": "m", "prompt": "hello"}),
    ];
    for (log, expected) in [
        (lines((0..40).map(marked)), 1),
        (lines((0..40).map(clocked)), 1),
        (lines((0..40).rev().map(turns).chain(other_endpoints)), 1),
        (lines((0..40).map(two_users)), 2),
    ] {
        let played = lengths(&conversations(log).await);
        let requests = Vec::from_iter(
            played.as_array().unwrap().iter().map(|it| it.as_array().unwrap().len()),
        );
        assert_eq!(requests, vec![40 / expected; expected]);
    }
}

#[tokio::test]
async fn open_webuis_tool_results_are_read() {
    let output = json!([
        {"type": "function_call", "call_id": "c", "name": "fetch", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": prose(1, 18_000)}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It rained."}]},
    ]);
    let messages = json!([{"role": "user", "content": "Fetch it."}, {"role": "assistant", "content": "It rained.", "output": output}]);
    let played =
        conversations(json!([{"chat": {"models": ["m"], "messages": messages}}]).to_string()).await;
    assert_eq!(lengths(&played), json!([[1, 3]]));
    assert!(played[0]["requests"][1]["tokens"].as_u64().unwrap() > 18_000);
}

#[tokio::test]
#[cfg(unix)]
async fn a_file_past_the_limit_is_refused_unread() {
    let folder = Folder::new();
    let path = folder.path("sparse.jsonl");
    std::fs::File::create(&path).unwrap().set_len(3 << 30).unwrap();
    let (code, _, error) = run(NOWHERE, &["replay", &path]).await;
    assert!(code == Some(2) && error.contains("limit of 2 GiB"), "{error}");
}

#[tokio::test]
async fn what_a_resumed_session_has_copied_counts_once() {
    let (folder, mut log) = (Folder::new(), short_session());
    log.extend([
        claude("u2", Some("a1"), None, json!("More")),
        claude("a2", Some("u2"), Some(("m2", 40)), json!("Yes")),
    ]);
    log.iter_mut().for_each(|line| line["timestamp"] = "2026-01-01T10:00:00.000Z".into());
    folder.write("a.jsonl", lines(log[..2].to_vec()));
    folder.write("b.jsonl", lines(log.clone()));
    let tail_first = Folder::new();
    tail_first.write("a.jsonl", lines(log[2..].to_vec()));
    tail_first.write("b.jsonl", lines(log));
    assert_eq!(
        lengths(&report_on(&tail_first).await["replays"][0]["conversations"]),
        json!([[1], [1]])
    );
    assert_eq!(
        lengths(&report_on(&folder).await["replays"][0]["conversations"]),
        json!([[1], [3]])
    );
}

#[tokio::test]
async fn a_line_that_a_crash_has_broken_is_passed_over_in_an_agents_log_only() {
    let later = [
        claude("u2", Some("a1"), None, json!("More")),
        claude("a2", Some("u2"), Some(("m2", 40)), json!("Yes")),
    ];
    let split =
        [lines(short_session()).as_bytes(), b"{\"a\":\"\xE6\n", lines(later.clone()).as_bytes()]
            .concat();
    assert_eq!(lengths(&conversations(split).await), json!([[1, 3]]));
    for broken in ["{\"type\":\"user\",\"mess\n", "\0\0\0\n"] {
        let log = lines(short_session()) + broken + &lines(later.clone());
        let (code, _, said) = replay(&log, &[]).await;
        assert!(code == Some(0) && said.contains("damaged lines passed over: 1"), "{said}");
        assert_eq!(lengths(&conversations(log).await), json!([[1, 3]]));
        let (code, _, error) =
            replay(lines([json!({"type": "summary", "leafUuid": "u"})]) + broken + broken, &[])
                .await;
        assert!(code == Some(2) && error.contains("not valid JSON"), "{error}");
        let (code, _, error) = replay(lines([turns(1)]) + broken + &lines([turns(2)]), &[]).await;
        assert!(code == Some(2) && error.contains("not valid JSON"), "{error}");
    }
}

#[tokio::test]
async fn a_forked_subagent_has_its_parents_history_and_no_huge_system_prompt() {
    let log = [
        json!({"type": "fork-context-ref", "parentLastUuid": "elsewhere"}),
        claude("u1", None, None, json!("Check it.")),
        claude("a1", Some("u1"), Some(("m1", 80_000)), json!("Fine.")),
    ];
    assert_eq!(conversations(lines(log)).await[0]["unlogged_tokens"], 25_000);
}

#[tokio::test]
async fn what_a_codex_fork_or_subagent_has_copied_counts_once() {
    let turn = |text: &str| {
        let count =
            json!({"type": "token_count", "info": {"last_token_usage": {"input_tokens": 90}}});
        let items = codex_turn(text).map(|it| json!({"type": "response_item", "payload": it}));
        items.into_iter().chain([json!({"type": "event_msg", "payload": count})])
    };
    let folder = Folder::new();
    folder.write("1.jsonl", lines(["One", "Two"].into_iter().flat_map(turn)));
    folder.write("2.jsonl", lines(["One", "Two", "Forked"].into_iter().flat_map(turn)));
    let heading = json!({"type": "session_meta", "payload": {"subagent_history_start_ordinal": 4}});
    let subagent = [heading.clone()]
        .into_iter()
        .chain(["Copied", "Own"].into_iter().flat_map(turn))
        .chain([heading]);
    folder.write("3.jsonl", lines(subagent.zip(0..).map(|(line, at)| with(line, "ordinal", at))));
    assert_eq!(
        lengths(&report_on(&folder).await["replays"][0]["conversations"]),
        json!([[1, 3], [5], [3]])
    );
}

#[tokio::test]
async fn a_clock_in_the_system_prompt_and_a_pause_in_an_export_leave_nothing_cached() {
    let log = |has_clock: bool| {
        lines((20..30).map(|at| {
            let mut body = turns(at);
            body["messages"][0]["content"] =
                format!("It is 10:{}.", if has_clock { at } else { 10 }).into();
            body
        }))
    };
    let export = |pause: usize| {
        let messages = chat(1, 30)
            .into_iter()
            .skip(1)
            .zip(0..)
            .map(|(it, at)| with(it, "timestamp", at * pause));
        json!([{"chat": {"models": ["m"], "messages": Value::from_iter(messages)}}]).to_string()
    };
    for (text, is_cached) in
        [(log(false), true), (log(true), false), (export(10), true), (export(3_600), false)]
    {
        assert_eq!(conversations(text).await[0]["without"]["reused_tokens"] != 0.0, is_cached);
    }
}

#[tokio::test]
async fn a_chat_and_its_continued_clone_are_two_conversations() {
    let chat = |turns| json!({"chat": {"models": ["m"], "messages": chat(1, turns)[1..]}});
    assert_eq!(
        lengths(&conversations(json!([chat(1), chat(2)]).to_string()).await),
        json!([[1, 3], [1, 3, 5]])
    );
}

#[tokio::test]
async fn a_count_is_read_however_its_number_is_written() {
    for count in ["9000.0", "\"9000\""] {
        let log = lines(short_session())
            .replace("\"input_tokens\":20", &format!("\"input_tokens\":{count}"));
        assert_eq!(conversations(log).await[0]["requests"][0]["tokens"], 9_000, "{count}");
    }
}
