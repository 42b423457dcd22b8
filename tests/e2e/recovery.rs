//! Refusals that the client never sees, and those that it must.

use crate::support::*;

#[tokio::test]
async fn an_unknown_window_is_learned_before_the_client_notices() {
    for (overflow, path, is_stream) in [
        (Overflow::Stated, "/v1/chat/completions", false),
        (Overflow::Bare, "/v1/chat/completions", true),
        (Overflow::Bare, "/v1/responses", true),
        (Overflow::Bare, "/v1/responses", false),
    ] {
        let (_upstream, proxy) = simulated(Behaviour { overflow, ..Behaviour::new(3_000) }, &[]);
        let list = if path.ends_with("responses") { "input" } else { "messages" };
        let body = json!({"model": "m", "stream": is_stream, list: chat(1, 40)}).to_string();
        let answer =
            Client::default().post(&format!("{}{path}", proxy.url), &[], body).await.unwrap();
        assert_eq!((answer.status, answer.figure("retries")), (200, Some(1)), "{}", answer.text());
        assert!(
            !answer.text().contains("context_length_exceeded")
                && answer.text().matches("response.created").count() <= 2
        );
        assert_eq!(answer.header("x-trimtab-budget-source"), "overflow_error");
        assert_eq!(metric(&proxy, "overflows_total", "\"recovered").await, 1.0);
        assert_eq!(metric(&proxy, "samples_total", "absent").await, 0.0);
    }
}

#[tokio::test]
async fn a_refusal_that_opens_a_200_stream_is_recovered_from() {
    const REFUSAL: &str = r#"data: {"error":{"type":"exceed_context_size_error","n_prompt_tokens":5000,"n_ctx":1000}}"#;
    let mock = Mock::new(|request| {
        http::events(events_of(&[
            ": ping\n\n",
            if request.body.len() > 9_000 { REFUSAL } else { EVENT },
            "\n\n",
        ]))
    });
    let answer = ask(&mock.proxy(&["--window", "9000"]), &with(turns(40), "stream", true)).await;
    assert_eq!(
        (answer.text(), answer.figure("budget")),
        (format!(": ping\n\n{EVENT}\n\n"), Some(875))
    );
}

#[tokio::test]
async fn when_nothing_helps_the_client_gets_the_last_error_after_three_smaller_tries() {
    let mock = scripted(|request| {
        reply(400, &json!({"error": "prompt is too long", "size": request.body.len()}))
    })
    .await;
    let proxy = in_front_of(&mock, &["--window", "90000"]);
    let answer = ask(&proxy, &turns(400)).await;
    let sizes: Vec<usize> = received(&mock).await.iter().map(|it| it.body.len()).collect();
    assert!(sizes.len() == 4 && sizes.is_sorted_by(|a, b| 10 * b < 9 * a), "{sizes:?}");
    assert_eq!(
        (answer.status, &answer.json()["size"], answer.figure("retries")),
        (400, &json!(sizes[3]), Some(3))
    );
    assert_eq!(metric(&proxy, "overflows_total", "unrecovered").await, 1.0);
}

#[tokio::test]
async fn a_request_too_large_for_the_worker_thread_recovers_too() {
    let mock = Mock::new(|request| match request.body.len() {
        ..1_000_000 => http::json(200, &json!({})),
        _ => http::json(400, &json!({"error": "maximum context length is 8000 tokens"})),
    });
    let body = json!({"model": "m", "messages": chat(1, 6_000)});
    assert!(body.to_string().len() > 2 << 20);
    let answer = ask(&mock.proxy(&["--window", "9000000", "--threads", "1"]), &body).await;
    assert_eq!(
        (answer.status, answer.figure("retries"), answer.figure("budget")),
        (200, Some(1), Some(7_000))
    );
}

#[tokio::test]
async fn look_alikes_are_relayed_untouched_and_teach_nothing() {
    const QUOTA: &str = "Request too large on tokens per minute (TPM): Limit 6000, please reduce the length of the messages";
    let mock = Mock::new(|_| http::respond(413, "text/plain", http::whole(QUOTA)));
    let proxy = mock.proxy(&["--window", "9000"]);
    for _ in 0..2 {
        let answer = ask(&proxy, &turns(40)).await;
        assert_eq!(
            (answer.status, answer.text().as_str(), answer.figure("budget"), mock.take().len()),
            (413, QUOTA, Some(7_875), 1)
        );
    }
}

#[tokio::test]
async fn a_refused_request_for_usage_is_withdrawn_and_not_made_again() {
    let mock = Mock::new(|request| match request.json().get("stream_options") {
        Some(_) => http::json(
            422,
            &json!({"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}),
        ),
        None => http::events(events_of(&[EVENT])),
    });
    let (proxy, body) = (mock.proxy(&WINDOW), with(turns(0), "stream", true));
    for attempts in [2, 1] {
        assert_eq!(
            (ask(&proxy, &body).await.text().as_str(), mock.take().len()),
            (EVENT, attempts)
        );
    }
    let own = with(body, "stream_options", json!({"include_usage": true}));
    assert_eq!((ask(&proxy, &own).await.status, mock.take().len()), (422, 1));
}

#[tokio::test]
async fn llama_cpp_is_not_asked_for_usage_and_keeps_its_timings() {
    const TIMINGS: &str =
        "data: {\"choices\":[{\"delta\":{}}],\"timings\":{\"cache_n\":30,\"prompt_n\":12}}\n\n";
    let mock = Mock::new(|request| match request.path() {
        "/v1/models" => http::json(
            200,
            &json!({"data": [{"id": "smol", "owned_by": "llamacpp", "meta": {"n_ctx": 1_024}}]}),
        ),
        _ => http::events(events_of(&[TIMINGS])),
    });
    let (proxy, body) = (mock.proxy(&[]), with(turns(0), "stream", true));
    assert_eq!(
        (ask(&proxy, &body).await.text().as_str(), mock.last().json()),
        (TIMINGS, body.clone())
    );
    assert_eq!(ask(&proxy, &body).await.figure("estimate"), Some(42));
}

#[tokio::test]
async fn a_server_that_truncates_silently_cuts_at_most_4_of_150_prompts() {
    let (upstream, proxy) =
        simulated(Behaviour { overflow: Overflow::Truncate, ..Behaviour::new(2_048) }, &[]);
    for length in 0..150 {
        assert_eq!(ask(&proxy, &turns(length)).await.status, 200);
    }
    let truncated = upstream.take_seen().iter().filter(|seen| !seen.is_accepted).count();
    println!("{truncated} of 150 prompts were cut by the server");
    assert!((1..=4).contains(&truncated));
    logged(&proxy, "context:overflow").await;
}

#[tokio::test]
async fn timings_that_asking_for_usage_has_moved_still_reach_the_client() {
    const MOVED: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":42},\"timings\":{\"cache_n\":30,\"prompt_n\":12}}\n\n";
    let mock = Mock::new(|_| http::events(events_of(&[EVENT, MOVED])));
    let text = ask(&mock.proxy(&WINDOW), &with(turns(0), "stream", true)).await.text();
    let last: Value = text.strip_prefix(EVENT).unwrap()["data:".len()..].parse().unwrap();
    assert!(last["timings"]["prompt_n"] == 12 && last["usage"].is_null(), "{text}");
    assert_eq!(last["choices"][0]["delta"], json!({}));
}

#[tokio::test]
async fn an_overflow_under_status_200_is_recovered_before_the_client_sees_a_byte() {
    const ERROR: &str = r#"{"error":{"message":"prompt is too long"}}"#;
    const FULL: &str = r#"{"choices":[{"message":{"content":""},"finish_reason":"model_context_window_exceeded"}]}"#;
    const FAILED: &str = "data: {\"type\":\"response.created\"}\n\ndata: {\"type\":\"keepalive\"}\n\n\
        data: {\"type\":\"response.failed\",\"response\":{\"error\":{\"code\":\"context_length_exceeded\"}}}\n\n";
    let full_event = format!("data: {FULL}\n\n");
    for (path, refusal) in [
        ("chat/completions", ERROR),
        ("chat/completions", FULL),
        ("chat/completions", &full_event),
        ("responses", FAILED),
    ] {
        let (refusal, is_stream) = (refusal.to_owned(), refusal.starts_with("data"));
        let mock = Mock::new(move |request| match request.body.len() {
            ..20_000 => ok(),
            _ if is_stream => http::events(events_of(&[&refusal])),
            _ => {
                http::respond(200, "application/json", http::streamed(events_of(&["\n", &refusal])))
            }
        });
        let proxy = mock.proxy(&["--window", "90000"]);
        let list = if path == "responses" { "input" } else { "messages" };
        let body = json!({"model": "m", "stream": is_stream, list: chat(1, 40)}).to_string();
        let answer =
            Client::default().post(&format!("{}/v1/{path}", proxy.url), &[], body).await.unwrap();
        assert!(
            answer.figure("retries") == Some(1) && answer.text().contains("ok"),
            "{}",
            answer.text()
        );
    }
}

#[tokio::test]
async fn a_reply_that_fills_the_window_after_its_reserve_is_no_failure() {
    let full = json!({
        "choices": [{"message": {"content": "ok"}, "finish_reason": "model_context_window_exceeded"}],
        "usage": {"prompt_tokens": 20, "completion_tokens": 8_980},
    });
    let body = full.clone();
    let mock = scripted(move |_| reply(200, &body)).await;
    let proxy = in_front_of(&mock, &["--window", "9000"]);
    assert_eq!(ask(&proxy, &turns(0)).await.json(), full);
    assert_eq!(metric(&proxy, "requests_total", "upstream_error").await, 0.0);
    assert_eq!(metric(&proxy, "requests_total", "").await, 1.0);
}

#[tokio::test]
async fn an_overflow_late_in_a_stream_fails_one_turn_only() {
    for late in [
        r#"{"error":{"message":"maximum context length is 4096 tokens"}}"#,
        r#"{"error":"prompt is too long"}"#,
        r#"{"choices":[{"delta":{},"finish_reason":"model_context_window_exceeded"}]}"#,
    ] {
        let mock = Mock::new(move |request| {
            let last = if request.body.len() > 24_000 { late } else { "[DONE]" };
            http::events(events_of(&[EVENT, "data: ", last, "\n\n"]))
        });
        let proxy = mock.proxy(&["--window", "90000"]);
        let mut failures = 0;
        for length in 25..80 {
            let answer = ask(&proxy, &with(turns(length), "stream", true)).await;
            failures += usize::from(answer.text().contains(late));
        }
        assert_eq!(
            (failures, metric(&proxy, "overflows_total", "unrecovered").await),
            (1, 1.0),
            "{late}"
        );
    }
}

#[tokio::test]
async fn an_error_under_status_200_does_not_erase_a_learned_limit() {
    const BUSY: &str = r#"{"error":{"message":"The server is busy."}}"#;
    let mock = Mock::new(|request| match request.header("x-act") {
        Some("whole") => http::respond(200, "application/json", http::whole(BUSY)),
        Some("late") => http::events(events_of(&[EVENT, "data: ", BUSY, "\n\n"])),
        Some(_) => http::json(400, &json!("maximum context length is 4096 tokens")),
        None => ok(),
    });
    let proxy = mock.proxy(&["--window", "90000"]);
    let huge = json!({"model": "m", "messages": [{"role": "user", "content": prose(1, 9_000)}]});
    for act in ["refuse", "whole", "late"] {
        ask_with(&proxy, &[("x-act", act)], huge.to_string()).await;
        assert_eq!(ask(&proxy, &turns(0)).await.figure("budget"), Some(3_584), "{act}");
    }
}

#[tokio::test]
async fn a_lowered_allowance_shows_in_a_header_an_event_and_a_metric() {
    let folder = Folder::new();
    let flags = ["--window", "32768", "--events", &folder.path("events")];
    let (upstream, mut proxy) = simulated(Behaviour::new(32_768), &flags);
    assert_eq!(ask(&proxy, &with(turns(0), "max_tokens", 32_000)).await.figure("allowance"), None);

    let [russian, ..] = trimtab_tests::foreign_texts(8_000);
    let messages = json!([{"role": "user", "content": russian}]);
    let answer =
        ask(&proxy, &json!({"model": "m", "messages": messages, "max_tokens": 32_000})).await;
    let seen = upstream.take_seen().pop().unwrap();
    assert!(seen.is_accepted && seen.tokens + seen.prompt.allowance > 32_600);
    assert_eq!(answer.figure("allowance"), Some(seen.prompt.allowance));
    assert_eq!(metric(&proxy, "lowered_allowances_total", "").await, 1.0);
    terminate(&mut proxy).await;
    assert!(folder.read("events").contains(&format!("\"allowance\":{}", seen.prompt.allowance)));
}
