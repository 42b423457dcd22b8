//! Named clients: who spent what, what they reach, and caps that hold.

use crate::support::*;

const ANN: (&str, &str) = ("authorization", "Bearer ann-key");
const UNNAMED: (&str, &str) = ("authorization", "Bearer old-key");
const CHAT: &str = "/v1/chat/completions";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// Ann has a cap of 1,000 tokens.
fn team(folder: &Folder, general: &str) -> String {
    let key = folder.write("key", "\u{FEFF}ann-key\r\n");
    folder.write("team.toml", format!("client_keys = ['old-key']\n{general}\n[clients.ann]\nkey_file = '{key}'\nmax_prompt_tokens = '1k'"))
}

async fn post(proxy: &Proxy, path: &str, key: (&str, &str), body: Value) -> Answer {
    Client::default().post(&format!("{}{path}", proxy.url), &[key], body.to_string()).await.unwrap()
}

#[tokio::test]
async fn a_client_has_its_own_cap_and_is_named_with_its_requests_ids() {
    let folder = Folder::new();
    let flags =
        ["--config", &team(&folder, ""), "--events", &folder.path("events"), "--window=100k"];
    let (_upstream, mut proxy) = simulated(Behaviour::new(100_000), &flags);
    let parent = format!("00-{TRACE}-00f067aa0ba902b7-01");
    let headers =
        [ANN, ("x-request-id", "req-7"), ("traceparent", &parent), ("x-trimtab-mode", "observe")];
    let capped = ask_with(&proxy, &headers, turns(40).to_string()).await;
    assert!(
        capped.figure("budget").unwrap() == 1_000 && capped.figure("estimate").unwrap() <= 1_000
    );
    assert_eq!(
        ask_with(&proxy, &[UNNAMED], turns(40).to_string()).await.figure("dropped").unwrap(),
        0
    );
    assert_eq!(ask(&proxy, &turns(1)).await.status, 401);

    let usage = &capped.json()["usage"];
    for (name, expected) in [
        ("requests_total", &json!(1)),
        ("prompt_tokens_total", &usage["prompt_tokens"]),
        ("output_tokens_total", &usage["completion_tokens"]),
    ] {
        assert_eq!(Some(metric(&proxy, name, "client=\"ann\"").await), expected.as_f64(), "{name}");
    }
    assert_eq!(metric(&proxy, "requests_total", "client=\"none\"").await, 1.0);
    logged(&proxy, &format!("client=\"ann\" client_request_id=\"req-7\" trace_id=\"{TRACE}\""))
        .await;
    terminate(&mut proxy).await;
    let events = folder.read("events");
    let first: Value = events.lines().next().unwrap().parse().unwrap();
    assert_eq!(
        [&first["client"], &first["client_request_id"], &first["trace_id"]],
        ["ann", "req-7", TRACE]
    );
    assert!(!events.contains("ann-key"));
}

#[tokio::test]
async fn tokens_are_counted_for_requests_that_pass_unfitted() {
    let usage = json!({"input_tokens": 70, "input_tokens_details": {"cached_tokens": 50}, "output_tokens": 9});
    let event = format!(
        "event: response.completed\ndata: {}\n\n",
        json!({"type": "response.completed", "response": {"usage": usage}})
    );
    let embedding = json!({"data": [], "usage": {"prompt_tokens": 5}});
    let (server, folder) = (MockServer::start().await, Folder::new());
    for (path, answer) in [
        (
            "/v1/responses",
            ResponseTemplate::new(200).set_body_raw(event.clone(), "text/event-stream"),
        ),
        ("/v1/embeddings", reply(200, &embedding)),
    ] {
        wiremock::Mock::given(wiremock::matchers::path(path))
            .respond_with(answer)
            .mount(&server)
            .await;
    }
    let proxy = in_front_of(&server, &["--config", &team(&folder, "")]);
    let continued = json!({"previous_response_id": "r", "input": "Go on.", "stream": true});
    assert_eq!(post(&proxy, "/v1/responses", ANN, continued).await.text(), event);
    assert_eq!(post(&proxy, "/v1/embeddings", ANN, json!({"input": "x"})).await.json(), embedding);
    for (name, expected) in
        [("prompt_tokens_total", 75.0), ("cached_tokens_total", 50.0), ("output_tokens_total", 9.0)]
    {
        assert_eq!(metric(&proxy, name, "client=\"ann\"").await, expected, "{name}");
    }
}

#[tokio::test]
async fn a_strict_cap_refuses_what_cannot_be_held_to_it() {
    let (upstream, folder) = (Mock::accepting(), Folder::new());
    let proxy = upstream.proxy(&[
        "--config",
        &team(&folder, "oversize = 'reject'\nwebsockets = 'tunnel'\nwindow = 100_000"),
    ]);
    for (path, body, code) in [
        (
            "/v1/responses",
            json!({"model": "m", "previous_response_id": "r", "input": "Go on."}),
            "cannot_be_capped",
        ),
        (
            "/v1/chat/completions",
            json!({"model": "m", "messages": [], "system": prose(1, 2_000)}),
            "cannot_be_capped",
        ),
        ("/v1/completions", json!({"model": "m", "prompt": prose(1, 2_000)}), "cannot_be_capped"),
        (
            "/v1/responses",
            json!({"model": "m", "input": [], "previous_response_id": "r"}),
            "cannot_be_capped",
        ),
        ("/v1/threads/t/runs", json!({"assistant_id": "a"}), "cannot_be_capped"),
        (
            "/v1/chat/completions",
            json!({"messages": [{"role": "user", "content": prose(1, 2_000)}]}),
            "context_length_exceeded",
        ),
    ] {
        let refused = post(&proxy, path, ANN, body.clone()).await;
        assert!(
            refused.status == 400
                && refused.json()["error"]["code"] == code
                && upstream.take().is_empty(),
            "{path}"
        );
        assert!(
            post(&proxy, path, UNNAMED, body).await.status == 200 && upstream.take().len() == 1,
            "{path}"
        );
    }
    assert_eq!(
        post(&proxy, "/v1/embeddings", ANN, json!({"input": prose(1, 2_000)})).await.status,
        200
    );
    assert_eq!(
        post(&proxy, "/api/chat", ANN, json!({"model": "m", "messages": []})).await.status,
        200
    );
    assert_eq!(post(&proxy, "/v1/threads/t/runs/r/cancel", ANN, json!({})).await.status, 200);
    assert_eq!(metric(&proxy, "requests_total", "outcome=\"rejected\"").await, 6.0);
    for path in ["/v1/responses", "/v1/realtime"] {
        let request = format!(
            "GET {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer ann-key\r\nconnection: upgrade, close\r\nupgrade: websocket\r\n\r\n"
        );
        assert!(raw(&proxy.url, &request).await.starts_with("HTTP/1.1 426"));
    }
}

#[tokio::test]
async fn a_client_without_a_key_of_its_own_stops_the_start() {
    let folder = Folder::new();
    let key = format!("key_file = '{}'", folder.write("key", "SECRET"));
    for (text, said) in [
        ("[clients.ann]\nmax_prompt_tokens = 9".to_owned(), "has no key_env or key_file"),
        ("[clients.ann]\nkey_env = 'SECRET'".to_owned(), "no environment variable"),
        (format!("[clients.ann]\n{key}\n[clients.bo]\n{key}"), "the same key"),
        (
            format!("[clients.ann]\n{key}\nmax_prompt_tokens = 'lots'"),
            "max_prompt_tokens of [clients.\"ann\"]",
        ),
        (format!("[clients.ann]\n{key}\nallowed_endpoints = '/v1'"), "expected an endpoint"),
        (format!("[clients.none]\n{key}"), "is not \"none\""),
    ] {
        let (code, _, error) = run(NOWHERE, &["--config", &folder.write("bad.toml", text)]).await;
        assert!(code == Some(2) && error.contains(said) && !error.contains("SECRET"), "{error}");
    }
}

#[tokio::test]
async fn a_strict_cap_goes_by_what_a_body_holds_and_not_by_its_labels() {
    let (upstream, folder) = (Mock::accepting(), Folder::new());
    let settings =
        folder.write("a.toml", "oversize = 'reject'\n[models.small]\nmax_prompt_tokens = 1000");
    let proxy = upstream.proxy(&["--config", &settings]);
    let body = |model| json!({"model": model, "prompt": "word ".repeat(5_000)}).to_string();
    for (model, status) in [("large", 200), ("small", 400)] {
        let (url, packed) = (
            format!("{}/v1/completions", proxy.url),
            zstd::encode_all(body(model).as_bytes(), 1).unwrap(),
        );
        let answer = Client::default().post(&url, &[("content-encoding", "zstd")], packed).await;
        assert_eq!(answer.unwrap().status, status, "{model}");
    }
    for (opening, status) in [("--b\r\n\r\n", "200"), ("", "400")] {
        let body = opening.to_owned() + &body("small");
        let head = "POST /inference HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-type: multipart/form-data; boundary=b";
        let answer =
            raw(&proxy.url, &format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
                .await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
}

#[tokio::test]
async fn a_mistyped_cap_stops_the_start_if_it_was_to_be_strict() {
    let (code, _, error) = run(NOWHERE, &["--max-prompt-tokens=80kk", "--oversize=reject"]).await;
    assert!(code == Some(2) && error.contains("--max-prompt-tokens"), "{error}");
}

#[tokio::test]
async fn a_strict_cap_refuses_files_and_text_that_is_not_counted() {
    let (upstream, folder) = (Mock::accepting(), Folder::new());
    let proxy =
        upstream.proxy(&["--config", &team(&folder, "oversize = 'reject'\nwindow = '100k'")]);
    let file =
        json!({"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0="}});
    let inline = json!({"inlineData": {"mimeType": "application/pdf", "data": "JVBERi0="}});
    let kwargs = json!({"context": prose(1, 2_000)});
    for (path, body, said) in [
        (CHAT, json!({"messages": [{"role": "user", "content": [file]}]}), "(file)"),
        (CHAT, with(turns(0), "chat_template_kwargs", kwargs), "(uncounted_text)"),
        ("/v1/models/m:generateContent", json!({"contents": [{"parts": [inline]}]}), "(file)"),
        ("/v1/responses", json!({"input": null, "previous_response_id": "r"}), "whole history"),
    ] {
        let refused = post(&proxy, path, ANN, body.clone()).await;
        assert!(refused.status == 400 && refused.text().contains(said), "{}", refused.text());
        assert!(
            refused.json()["error"]["code"] == "cannot_be_capped" && upstream.take().is_empty()
        );
        assert!(
            post(&proxy, path, UNNAMED, body).await.status == 200 && upstream.take().len() == 1
        );
    }
    assert_eq!(metric(&proxy, "requests_total", "outcome=\"rejected\"").await, 4.0);
}

/// One client's first two requests cost 20,000 unseen tokens. Then a process ends, and another starts.
#[cfg(unix)]
async fn assert_no_lockout(state: &str, is_stored: impl Fn() -> bool) {
    let upstream = Mock::new(|request| {
        let tokens = if request.json()["user"] == "dear" { 20_000 } else { 9 };
        http::json(200, &json!({"choices": [], "usage": {"prompt_tokens": tokens}}))
    });
    let folder = Folder::new();
    let settings = team(&folder, "oversize = 'reject'\nwindow = '100k'\nmax_prompt_tokens = '8k'");
    let flags = ["--config", &settings, "--state", state, "--redis-timeout=3s"];
    let asking =
        |text: &str| json!({"model": "m", "messages": [{"role": "user", "content": text}]});
    let mut proxy = upstream.proxy(&flags);
    for text in ["One", "Two"] {
        assert_eq!(
            post(&proxy, CHAT, UNNAMED, with(asking(text), "user", "dear")).await.status,
            200
        );
    }
    eventually(async || is_stored()).await;
    for text in ["hello", "good morning"] {
        let answer = post(&proxy, CHAT, ANN, asking(text)).await;
        assert!(answer.status == 200 && answer.figure("estimate").unwrap() < 50);
        terminate(&mut proxy).await;
        proxy = upstream.proxy(&flags);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn one_clients_counts_lock_no_other_out() {
    assert_no_lockout(&Folder::new().path("state"), || true).await;
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_clients_counts_lock_no_other_out_of_a_replica() {
    let redis = crate::replicas::Redis::start().await;
    assert_no_lockout(&redis.url(), || redis.command(&["KEYS", "*:model:*"]).contains("model"))
        .await;
}

/// A team whose upstream key trimtab holds. `own` is added to Ann's table.
fn with_held_key(upstream: &Mock, general: &str, own: &str) -> Proxy {
    let folder = Folder::new();
    let key = folder.write("upstream-key", "secret");
    team(&folder, &format!("api_key_file = '{key}'\nwindow = '100k'\n{general}"));
    let settings = folder.write("held.toml", format!("{}\n{own}", folder.read("team.toml")));
    upstream.proxy(&["--config", &settings])
}

/// The status of a request that is sent just as it is written. `head` may go on with headers.
async fn status_of(proxy: &Proxy, key: (&str, &str), head: &str, body: &str) -> u16 {
    let (line, headers) = head.split_at(head.find("\r\n").unwrap_or(head.len()));
    let request = format!(
        "{line} HTTP/1.1{headers}\r\nhost: localhost\r\nconnection: close\r\n{}: {}\r\ncontent-length: {}\r\n\r\n{body}",
        key.0,
        key.1,
        body.len()
    );
    raw(&proxy.url, &request).await[9..12].parse().unwrap()
}

#[tokio::test]
async fn named_clients_reach_only_endpoints_that_store_nothing() {
    let upstream = Mock::accepting();
    let proxy = with_held_key(&upstream, "", "");
    for head in [
        "GET /v1/files",
        "GET /v1/files/f/content?x=/v1/models",
        "GET /v1/files/models",
        "GET //v1/files",
        "GET /v1/%66iles",
        "GET /openai/deployments/..%2ffiles%3f/models",
        "GET /v1/responses/r",
        "GET /v1/chat/completions",
        "GET /v1/messages/batches",
        "POST /v1/threads/t/messages",
        "POST /v1/files;/chat/completions",
        "POST /v1/responses/r/cancel",
        "POST /v1/chat/completions\r\nx-http-method-override: GET",
        "POST /api/delete",
        "DELETE /v1/models/m",
        "GET /v1/realtime\r\nupgrade: websocket",
    ] {
        assert_eq!(status_of(&proxy, ANN, head, "{}").await, 403, "{head}");
    }
    for (head, status) in [
        ("GET /v1/models/../files", 400),
        ("GET /v1/models/%252e%252e/files", 400),
        ("GET /v1/responses\r\nupgrade: websocket", 426),
    ] {
        assert_eq!(status_of(&proxy, ANN, head, "").await, status, "{head}");
    }
    assert!(upstream.take().is_empty());
    for (key, head, body) in [
        (ANN, "GET /v1/models", ""),
        (ANN, "GET /v1/models/org/m", ""),
        (ANN, "GET /api/tags", ""),
        (ANN, "POST /v1/embeddings/", r#"{"input":["a",[1]]}"#),
        (ANN, "POST /v1/messages/count_tokens?beta=true", "{}"),
        (ANN, "POST /openai/deployments/gpt-4.1/chat/completions", &turns(1).to_string()),
        (
            ANN,
            "POST /v1/audio/transcriptions\r\ncontent-type: multipart/form-data; boundary=b",
            "--b--",
        ),
        (UNNAMED, "GET /v1/files", ""),
    ] {
        assert_eq!(status_of(&proxy, key, head, body).await, 200, "{head}");
    }
}

#[tokio::test]
async fn a_reference_to_something_stored_needs_its_endpoint() {
    let upstream = Mock::accepting();
    let closed = with_held_key(&upstream, "", "");
    let open = with_held_key(
        &upstream,
        "allowed_endpoints = 'responses, conversations'",
        "allowed_endpoints = ['/v1/files/*', 'vector_stores', 'containers', 'prompts']",
    );
    let file = r#"[{"role":"user","content":[{"type":"input_file","file_id":"f"}]}]"#;
    for (path, body) in [
        ("responses", r#"{"input":"Go on.","previous_response_id":"r"}"#),
        ("responses", r#"{"truncation":"auto","Previous_response_\u0069d":"r"}"#),
        ("responses/input_tokens", r#"{"conversation":{"id":"c"}}"#),
        ("responses/compact", r#"{"input":[{"id":"m"}]}"#),
        ("responses", r#"{"input":[{"type":"item_reference","id":"m"}]}"#),
        ("responses", r#"{"prompt":{"id":"p"}}"#),
        ("responses", &format!(r#"{{"input":{file}}}"#)),
        ("messages", &format!(r#"{{"messages":{file}}}"#)),
        (
            "responses",
            r#"{"input":"Hi","tools":[{"type":"file_search","vector_store_ids":["v"]}]}"#,
        ),
        ("responses", r#"{"input":"Hi","tools":[{"type":"code_interpreter","container":"c"}]}"#),
        ("images/edits", r#"{"images":[{"file_id":"f"}]}"#),
    ] {
        let head = format!("POST /v1/{path}");
        assert_eq!(status_of(&closed, ANN, &head, body).await, 403, "{body}");
        assert!(upstream.take().is_empty());
        assert_eq!(status_of(&open, ANN, &head, body).await, 200, "{body}");
        upstream.take();
    }
    for head in ["POST /v1/responses", "POST /v1/responses\r\ncontent-encoding: unknown"] {
        assert_eq!(status_of(&closed, ANN, head, r#"{"top_p":NaN,"conversation":"c"}"#).await, 400);
    }
    for (head, status) in
        [("GET /v1/files/f", 200), ("GET /v1/filesx", 403), ("GET /v1/batches", 403)]
    {
        assert_eq!(status_of(&open, ANN, head, "").await, status, "{head}");
    }

    let call = json!({"type": "tool_use", "id": "c", "name": "f", "input": {"file_id": "mine"}});
    let tool =
        json!({"name": "f", "input_schema": {"properties": {"file_id": {"type": "string"}}}});
    let own_words = json!({"messages": [{"role": "assistant", "content": [call]}], "tools": [tool], "container": null});
    assert_eq!(post(&closed, "/v1/messages", ANN, own_words).await.status, 200);
    let all = with_held_key(&upstream, "allowed_endpoints = '*'", "");
    assert_eq!(status_of(&all, ANN, "GET /v1/batches", "").await, 200);
}
