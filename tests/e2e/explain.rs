//! `trimtab explain` and `POST /explain`.

use crate::support::*;

async fn explain(contents: impl AsRef<[u8]>, flags: &[&str]) -> (Option<i32>, String, String) {
    let folder = Folder::new();
    run(
        NOWHERE,
        &[&["explain", &folder.write("request.json", contents)], &WINDOW[..], flags].concat(),
    )
    .await
}

#[tokio::test]
async fn it_gives_the_proxys_plan() {
    let mock = Mock::accepting();
    let answer = ask(&mock.proxy(&WINDOW), &turns(40)).await;
    assert_eq!(explain(turns(40).to_string(), &["--emit"]).await.1.trim_end(), mock.last().body);
    let report: Value = explain(turns(40).to_string(), &["--json"]).await.1.parse().unwrap();
    assert_eq!(
        [&report["estimate"], &report["dropped"]],
        [&json!(answer.figure("estimate")), &json!(answer.figure("dropped"))]
    );
    let table = explain(turns(40).to_string(), &[]).await.1;
    assert_eq!(table.matches("  dropped  ").count() as u32, answer.figure("dropped").unwrap());
    assert!(table.contains("1750") && table.contains("You are a helpful assistant."));
}

#[tokio::test]
async fn it_compares_budgets() {
    let report: Value = explain(turns(40).to_string(), &["--budgets", "100000,3000, 60", "--json"])
        .await
        .1
        .parse()
        .unwrap();
    let sent: Vec<u64> = report["budgets"]
        .as_array()
        .unwrap()
        .iter()
        .map(|trial| trial["sent"].as_u64().unwrap())
        .collect();
    assert!(sent[0] == 82 && (20..50).contains(&sent[1]) && sent[2] == 2, "{sent:?}");
}

#[tokio::test]
async fn it_reads_files_as_people_save_them() {
    let body = json!({"messages": chat(1, 40)});
    let pretty = serde_json::to_string_pretty(&body).unwrap().replace('\n', "\r\n");
    let lines: String = chat(1, 40).iter().map(|message| format!("\r\n{message}\r\n")).collect();
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{FEFF}{pretty}").encode_utf16().flat_map(order).collect::<Vec<u8>>()
    };
    let expected = explain(body.to_string(), &["--json"]).await;
    assert_eq!(expected.0, Some(0));
    for variant in [
        format!("\u{FEFF}{pretty}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        lines.into(),
        body["messages"].to_string().into(),
    ] {
        assert_eq!(explain(variant, &["--json"]).await, expected);
    }
    let two = format!("{body}\n\n{}\n", json!({"input": chat(1, 40)}));
    assert_eq!(
        explain(two, &["--json"])
            .await
            .1
            .lines()
            .filter(|line| line.contains("\"dropped\""))
            .count(),
        2
    );
}

#[tokio::test]
async fn a_broken_file_gets_its_line_and_column() {
    for (text, said) in [
        ("{\n  \"messages\": [\n    {\"role\" \"user\"}]}", "line 3 column 13"),
        ("\n", "empty"),
        ("\n{\"a\":1}", "line 2"),
    ] {
        let (code, _, error) = explain(text, &[]).await;
        assert!(
            code == Some(2) && error.contains("request.json") && error.contains(said),
            "{error}"
        );
    }
}

#[tokio::test]
async fn the_admin_port_uses_the_live_state_and_changes_none_of_it() {
    let (_upstream, proxy) = simulated(Behaviour { scale: 1.4, ..Behaviour::new(2_000) }, &[]);
    for length in 0..20 {
        ask(&proxy, &turns(length)).await;
    }
    let explain = async |length| {
        Client::default()
            .post(&format!("{}/explain", proxy.admin_url), &[], turns(length).to_string())
            .await
            .unwrap()
            .json()
    };
    let (before, report) = (admin(&proxy, "/models").await.json(), explain(20).await);
    explain(90).await;
    assert_eq!(admin(&proxy, "/models").await.json(), before);
    let answer = ask(&proxy, &turns(20)).await;
    assert_eq!(
        [&report["estimate"], &report["dropped"]],
        [&json!(answer.figure("estimate")), &json!(answer.figure("dropped"))]
    );
    assert_eq!(report["budget"]["source"], "overflow_error");
}

#[tokio::test]
async fn it_needs_no_key_and_no_outbound_proxy() {
    let (folder, mut command) = (Folder::new(), command("https://localhost:9"));
    command.args([
        "explain",
        &folder.write("request", turns(1).to_string()),
        "--api-key-env",
        "UNSET_KEY",
    ]);
    command.env("ALL_PROXY", "socks5://127.0.0.1:9");
    assert_eq!(finish(command).await.0, Some(0));
}

#[tokio::test]
async fn it_names_calls_and_prints_nothing_that_a_terminal_would_act_on() {
    let call =
        json!({"type": "tool_use", "id": "a", "name": "read", "input": {"path": "src/lib.rs"}});
    let body = json!({"model": "m\u{9B}", "messages": [
        {"role": "user", "content": "a\u{202E}b"}, {"role": "assistant", "content": [call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]},
    ]});
    let (table, json) =
        (explain(body.to_string(), &[]).await.1, explain(body.to_string(), &["--json"]).await.1);
    assert!(table.contains(r#"read {"path":"src/lib.rs"}"#), "{table}");
    assert!(!(table + &json).contains(['\u{9B}', '\u{202E}']));
}
