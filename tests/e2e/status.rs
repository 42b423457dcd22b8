//! `trimtab status`.

use crate::support::*;

#[tokio::test]
async fn it_tells_of_the_newest_conversation_and_not_of_a_side_request() {
    let (_upstream, proxy) = simulated(
        Behaviour::new(100_000),
        &[&WINDOW[..], &["--admin-token", "a&b", "--oversize=reject"]].concat(),
    );
    let admin = ["status", "--admin-listen", proxy.admin_url.trim_start_matches("http://")];
    let status = async |flags: &[&str]| {
        run(NOWHERE, &[&admin[..], &["--admin-token", "a&b"], flags].concat()).await.1
    };
    assert_eq!(status(&[]).await, "trimtab: no conversation yet\n");

    let answer = ask(
        &proxy,
        &with(turns(40), "tools", json!([{"type": "function", "function": {"name": "f"}}])),
    )
    .await;
    for _ in 0..2 {
        ask(&proxy, &json!({"model": "sim", "messages": chat(7, 0)})).await;
    }
    ask(
        &proxy,
        &with(
            turns(41),
            "messages",
            [chat(1, 41), vec![json!({"role": "user", "content": prose(1, 120_000)})]].concat(),
        ),
    )
    .await;
    let (sent, total) =
        (answer.figure("estimate").unwrap(), answer.figure("original-estimate").unwrap());
    let figures: Value = status(&["--json"]).await.parse().unwrap();
    let prefill = figures["prefill_tokens"].as_f64().unwrap();
    let [sent_k, total_k, prefill_k] = [sent.into(), total.into(), prefill].map(|it| it / 1e3);
    assert_eq!(
        status(&[]).await,
        format!(
            "trimtab: sent {sent_k:.1}k of {total_k:.1}k tokens, 1 cut; {prefill_k:.1}k tokens of prefill\n"
        )
    );
    assert!(figures["bill_ratio"].is_null() && figures["saved_tokens"] == total - sent);
    assert!(
        figures["sent_tokens"] == sent
            && figures["conversation"] == answer.header("x-trimtab-conversation")
    );

    let (code, _, error) = run(NOWHERE, &admin).await;
    assert!(code == Some(2) && error.contains("admin token"), "{error}");
}

#[tokio::test]
async fn a_status_line_tells_of_its_own_session_and_not_of_a_subagent() {
    let (_upstream, proxy) = simulated(Behaviour::new(100_000), &["--admin-token", "t"]);
    let mut conversations = Vec::new();
    for (seed, session, agent) in [(1, "a&1", ""), (2, "b", ""), (3, "a&1", "helper")] {
        let headers = [("x-claude-code-session-id", session), ("x-claude-code-agent-id", agent)];
        let body = json!({"model": "m", "messages": chat(seed, 3)}).to_string();
        let answer = ask_with(&proxy, &headers, body).await;
        conversations.push(json!(answer.header("x-trimtab-conversation")));
    }
    let (folder, admin) = (Folder::new(), proxy.admin_url.trim_start_matches("http://"));
    for (input, expected) in [
        (r#"{"session_id": "a&1", "model": {}}"#, &conversations[0]),
        (r#"{"session_id": "b"}"#, &conversations[1]),
        (r#"{"session_id": "new"}"#, &Value::Null),
        ("no JSON", &conversations[2]),
    ] {
        let mut status = command(NOWHERE);
        status.args(["status", "--json", "--admin-token", "t", "--admin-listen", admin]);
        status.stdin(std::fs::File::open(folder.write("input", input)).unwrap());
        let told: Value = finish(status).await.1.parse().unwrap();
        assert_eq!(&told["conversation"], expected, "{input}");
    }
}

#[tokio::test]
async fn it_finds_the_proxy_under_run_and_names_the_address_if_there_is_none() {
    let own = command(NOWHERE).get_program().to_string_lossy().into_owned();
    let (_, out, error) = run(NOWHERE, &["run", "--admin-token", "t", "--", &own, "status"]).await;
    assert_eq!(out, "trimtab: no conversation yet\n", "{error}");
    let (code, _, error) = run(NOWHERE, &["status", "--admin-listen", "127.0.0.1:9"]).await;
    assert!(code == Some(2) && error.contains("127.0.0.1:9"), "{error}");
}

#[tokio::test]
async fn a_branch_keeps_its_conversations_cuts() {
    let (_upstream, proxy) = simulated(Behaviour::new(100_000), &WINDOW);
    for length in 30..50 {
        ask(&proxy, &turns(length)).await;
    }
    let before = admin(&proxy, "/newest").await.json();
    for length in 40..45 {
        let mut edited = turns(length);
        edited["messages"][2 * length + 1]["content"] = "Or else?".into();
        assert!(ask(&proxy, &edited).await.figure("dropped").unwrap() > 0);
        let newest = admin(&proxy, "/newest").await.json();
        assert_eq!(newest["conversation"], before["conversation"]);
        assert!(newest["cuts"].as_u64() >= before["cuts"].as_u64());
    }
}

#[tokio::test]
async fn a_cut_lists_all_of_its_many_cleared_results() {
    let (_upstream, proxy) =
        simulated(Behaviour::new(1_000_000), &["--window=200k", "--trim-to=0.4"]);
    let step = |at: usize| {
        let call = json!({"id": format!("c{at}"), "type": "function", "function": {"name": "f", "arguments": "{}"}});
        [
            json!({"role": "assistant", "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": format!("c{at}"), "content": prose(at, 600)}),
        ]
    };
    let messages = [chat(1, 0), (0..400).flat_map(step).collect()].concat();
    let answer = ask(&proxy, &json!({"model": "sim", "messages": messages})).await;
    let page =
        admin(&proxy, &format!("/status?conversation={}", answer.header("x-trimtab-conversation")))
            .await
            .json();
    let stretches = page["conversation"]["cuts"][0]["stretches"].as_array().unwrap();
    let cleared = stretches.iter().filter(|it| it["fate"] == "cleared").count();
    assert!(cleared > 100 && cleared == answer.figure("cleared").unwrap() as usize, "{cleared}");
}

#[tokio::test]
async fn a_stream_that_just_stops_is_a_failure_and_one_without_usage_is_not() {
    let event = |reason: Value| {
        format!(
            "data: {}\n\n",
            json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": reason}]})
        )
    };
    for (stream, failures) in [(event(Value::Null), 1), (event("stop".into()), 0)] {
        let server = MockServer::start().await;
        let answer = ResponseTemplate::new(200).set_body_raw(stream.clone(), "text/event-stream");
        wiremock::Mock::given(wiremock::matchers::method("POST"))
            .respond_with(answer)
            .mount(&server)
            .await;
        let proxy = in_front_of(&server, &WINDOW);
        assert_eq!(ask(&proxy, &with(turns(1), "stream", true)).await.text(), stream);
        assert_eq!(
            admin(&proxy, "/status").await.json()["report"]["failures"].as_array().unwrap().len(),
            failures
        );
    }
}

#[tokio::test]
async fn a_cut_that_takes_no_message_is_not_counted() {
    let (_upstream, proxy) = simulated(Behaviour::new(100_000), &["--window=8k"]);
    let tool = |id: usize| {
        let function = json!({"name": format!("t{id}"), "description": prose(id, 900)});
        json!({"type": "function", "function": function})
    };
    let answer = ask(&proxy, &with(turns(1), "tools", Vec::from_iter((0..9).map(tool)))).await;
    assert!(answer.figure("folded") > Some(0) && answer.figure("dropped") == Some(0));
    assert_eq!(admin(&proxy, "/newest").await.json()["cuts"], 0);
    assert_eq!(admin(&proxy, "/status").await.json()["report"]["totals"]["cuts"], 0);
}

#[tokio::test]
async fn each_window_names_the_clients_that_have_it() {
    let folder = Folder::new();
    let keys = ["ann", "bo", "cy"]
        .map(|name| format!("[clients.{name}]\nkey_file = {:?}\n", folder.write(name, name)));
    let config = folder.write("team.toml", keys.concat());
    let (_upstream, proxy) =
        simulated(Behaviour::new(3_000), &["--config", &config, "--fallback-window=50k"]);
    for (name, length) in [("ann", 1), ("bo", 60), ("cy", 1)] {
        ask_with(&proxy, &[("x-api-key", name)], turns(length).to_string()).await;
    }
    let windows = admin(&proxy, "/status").await.json()["report"]["windows"].take();
    let listed = windows.as_array().unwrap().iter().map(|it| json!([it["window"], it["clients"]]));
    assert_eq!(Value::from_iter(listed), json!([[3_000, ["bo"]], [50_000, ["ann", "cy"]]]));
}
