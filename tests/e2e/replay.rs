//! `trimtab replay`.

use trimtab_sim::upstream::PROMPT_TOKENS;

use crate::support::*;

async fn replay(contents: impl AsRef<[u8]>, flags: &[&str]) -> (Option<i32>, String, String) {
    let folder = Folder::new();
    run(NOWHERE, &[&["replay", &folder.write("saved.json", contents)], &WINDOW[..], flags].concat())
        .await
}

async fn conversations(contents: impl AsRef<[u8]>) -> Value {
    let (code, report, error) = replay(contents, &["--json"]).await;
    assert_eq!(code, Some(0), "{error}");
    report.parse::<Value>().unwrap()["replays"][0]["conversations"].take()
}

fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\r\n")).collect()
}

#[tokio::test]
async fn it_agrees_with_the_proxy_cut_for_cut() {
    let (_upstream, proxy) = simulated(Behaviour::new(100_000), &WINDOW);
    let played = conversations(turns(70).to_string()).await;
    let requests = played[0]["requests"].as_array().unwrap();
    assert!(requests.len() == 71 && requests.iter().filter(|it| it["moved"] == true).count() > 10);
    for (length, request) in requests.iter().enumerate() {
        let count = request["sent_tokens"].to_string();
        let told =
            [(PROMPT_TOKENS, count.as_str()), (trimtab_sim::upstream::COMPLETION_TOKENS, "0")];
        let answer = ask_with(&proxy, &told, turns(length).to_string()).await;
        for rung in ["dropped", "cleared", "clipped"] {
            assert_eq!(json!(answer.figure(rung)), request[rung], "request {length}");
        }
    }
}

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
        ("[{\"role\":\"user\"},\n{\"speaker\":\"me\"}]", "line 2"),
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

#[tokio::test]
async fn it_compares_windows_and_says_when_it_would_cost_more() {
    let (_, out, _) =
        replay(turns(30).to_string(), &["--window", "2000,9000", "--cached-price", "0"]).await;
    for said in [
        "Window 2000",
        "would cost",
        "% more",
        "Window 9000",
        "Nothing would be cut",
        "All sizes are estimates",
    ] {
        assert!(out.contains(said), "{out}");
    }
}
