//! Finding the window, and `trimtab doctor`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

fn listing(entry: Value) -> Value {
    json!({"/v1/models": {"data": [with(entry.clone(), "id", "another"), with(entry, "id", "gpt-4o")]}})
}

async fn budget(proxy: &Proxy) -> (u32, String) {
    let answer = ask(proxy, &with(with(turns(0), "model", "gpt-4o"), "max_tokens", 100)).await;
    (answer.figure("budget").unwrap(), answer.header("x-trimtab-budget-source").to_owned())
}

#[tokio::test]
async fn each_kind_of_server_gives_its_running_window() {
    let props =
        |n_ctx: u32| json!({"default_generation_settings": {"n_ctx": n_ctx}, "total_slots": 4});
    let llama =
        |meta| listing(json!({"owned_by": "llamacpp", "context_length": 99_000, "meta": meta}));
    let instances = json!([{"id": "gpt-4o", "config": {"context_length": 3_000}}]);
    for (name, answers) in [
        ("vLLM", listing(json!({"owned_by": "vllm", "max_model_len": 3_000}))),
        ("SGLang", listing(json!({"owned_by": "sglang", "max_model_len": 3_000}))),
        ("llama.cpp", llama(json!({"n_ctx": 3_000, "n_ctx_train": 99_000}))),
        ("llama.cpp", with(llama(json!({"n_ctx_train": 99_000})), "/props", props(3_000))),
        (
            "llama.cpp",
            with(with(llama(json!(null)), "/props", props(0)), "/props?model=gpt-4o", props(3_000)),
        ),
        (
            "Ollama",
            with(
                listing(json!({"owned_by": "library"})),
                "/api/ps",
                json!({"models": [{"name": "gpt-4o:latest", "context_length": 3_000}]}),
            ),
        ),
        (
            "LM Studio",
            with(
                listing(json!({})),
                "/api/v1/models",
                json!({"models": [{"key": "k", "max_context_length": 99_000, "loaded_instances": instances}]}),
            ),
        ),
        (
            "Text Generation Inference",
            with(
                listing(json!({})),
                "/info",
                json!({"max_input_tokens": 2_900, "max_total_tokens": 4_096}),
            ),
        ),
        (
            "OpenRouter",
            listing(json!({"context_length": 99_000, "top_provider": {"context_length": 3_000}})),
        ),
        ("Groq", listing(json!({"context_window": 3_000}))),
        ("Mistral", listing(json!({"max_context_length": 3_000}))),
        ("Together", json!({"/v1/models": [{"id": "gpt-4o", "context_length": 3_000}]})),
    ] {
        let mock = publishing(answers).await;
        assert_eq!(
            budget(&in_front_of(&mock, &[])).await,
            (2_900, "provider_model_info".into()),
            "{name}"
        );
        let (code, report, _) = run(&mock.uri(), &["doctor"]).await;
        assert!(
            code == Some(0)
                && [name, "provider_model_info", "export OPENAI_BASE_URL="]
                    .iter()
                    .all(|it| report.contains(it)),
            "{report}"
        );
    }
}

#[tokio::test]
async fn the_catalog_never_speaks_for_a_self_hosted_server() {
    let (hosted, own) = (
        publishing(listing(json!({"owned_by": "system"}))).await,
        publishing(listing(json!({"owned_by": "vllm", "max_model_len": null}))).await,
    );
    assert_eq!(budget(&in_front_of(&hosted, &[])).await, (127_900, "catalog".into()));
    let proxy = in_front_of(&own, &[]);
    assert_eq!(budget(&proxy).await, (199_900, "fallback".into()));
    logged(&proxy, "set it with --window").await;
    assert!(run(&own.uri(), &["doctor"]).await.1.contains("the window is a guess"));
}

#[tokio::test]
async fn a_crowd_causes_one_probe_with_its_credential_and_a_miss_is_remembered() {
    for answers in [listing(json!({"max_model_len": 3_000})), json!({})] {
        let mock = publishing(answers).await;
        let (proxy, body) =
            (in_front_of(&mock, &[]), with(turns(0), "model", "gpt-4o").to_string());
        for _ in 0..2 {
            futures_util::future::join_all(
                (0..20).map(|_| ask_with(&proxy, &[("authorization", "Bearer k")], body.clone())),
            )
            .await;
        }
        let received = received(&mock).await;
        assert_eq!(received.iter().filter(|it| it.url.path() == "/v1/models").count(), 1);
        assert!(
            received.len() <= 45
                && received.iter().all(|it| it.headers["authorization"] == "Bearer k")
        );
    }
}

#[tokio::test]
async fn a_probe_that_hangs_does_not_hold_up_the_request_for_good() {
    let mock =
        Mock::new(
            |request| if request.body.is_empty() { http::events(stream::pending()) } else { ok() },
        );
    let proxy = mock.proxy(&[]);
    assert_eq!(ask(&proxy, &turns(0)).await.header("x-trimtab-budget-source"), "fallback");
    assert_eq!(metric(&proxy, "probes_total", "failed").await, 1.0);
}

/// `running` is its window once loaded, and 0 before.
async fn ollama(running: &Arc<AtomicU32>, loads_with: u32) -> MockServer {
    let running = Arc::clone(running);
    scripted(move |request| match (request.url.path(), running.load(Ordering::Relaxed)) {
        ("/api/generate", _) if request.body_json::<Value>().unwrap() == json!({"model": "m"}) => {
            running.store(loads_with, Ordering::Relaxed);
            reply(200, &json!({}))
        }
        ("/api/ps", 0) => reply(200, &json!({"models": []})),
        ("/api/ps", window) => {
            reply(200, &json!({"models": [{"name": "m:latest", "context_length": window}]}))
        }
        ("/v1/models", _) => reply(200, &json!({"data": [{"id": "m", "owned_by": "library"}]})),
        ("/v1/chat/completions", window) => reply(
            200,
            &json!({"usage": {"prompt_tokens": (request.body.len() as u32 / 6).min(window)}}),
        ),
        _ => reply(404, &json!({})),
    })
    .await
}

#[tokio::test]
async fn ollama_is_made_to_load_the_model_and_else_assumed_small() {
    for (loads_with, expected) in [(8_000, 7_000), (0, 3_584)] {
        let mock = ollama(&Arc::default(), loads_with).await;
        assert!(run(&mock.uri(), &["doctor"]).await.1.contains("OLLAMA_CONTEXT_LENGTH"));
        let answer = ask(
            &in_front_of(&mock, &[]),
            &json!({"model": "m", "messages": [{"role": "user", "content": prose(1, 20_000)}]}),
        )
        .await;
        assert_eq!((answer.figure("budget"), answer.figure("clipped")), (Some(expected), Some(1)));
    }
}

#[tokio::test]
async fn a_truncation_makes_it_ask_the_upstream_again() {
    let running = Arc::new(AtomicU32::new(32_000));
    let mock = ollama(&running, 0).await;
    let proxy = in_front_of(&mock, &[]);
    assert_eq!(ask(&proxy, &turns(60)).await.figure("budget"), Some(28_000));
    running.store(2_000, Ordering::Relaxed);
    ask(&proxy, &turns(61)).await;
    let answer = ask(&proxy, &turns(62)).await;
    assert_eq!(
        (answer.figure("budget"), answer.header("x-trimtab-budget-source")),
        (Some(1_750), "provider_model_info")
    );
    assert_eq!(metric(&proxy, "truncations_total", "").await, 1.0);
}

#[tokio::test]
async fn doctor_names_the_agents_that_a_window_is_too_small_for() {
    for (window, is_too_small) in [(8_192, true), (32_768, false)] {
        let mock = ollama(&Arc::new(AtomicU32::new(window)), 0).await;
        let (code, report, _) = run(&mock.uri(), &["doctor"]).await;
        let warns = report.contains("for claude") && report.contains("allow at least 16384");
        assert_eq!((code, warns), (Some(0), is_too_small), "{report}");
    }
}

#[tokio::test]
async fn doctor_fails_for_an_upstream_that_is_down_or_is_trimtab() {
    let proxy = Proxy::start(NOWHERE, &[]).unwrap();
    for (upstream, said) in [
        (NOWHERE, "cannot reach"),
        (&proxy.url, "trimtab itself"),
        (&proxy.admin_url, "URL's path"),
    ] {
        let (code, report, _) = run(upstream, &["doctor"]).await;
        assert!(code == Some(1) && report.contains(said), "{report}");
    }
}

#[tokio::test]
async fn a_server_that_fails_at_first_is_asked_again() {
    let is_up = Arc::new(AtomicU32::new(0));
    let state = Arc::clone(&is_up);
    let mock = scripted(move |request| match request.url.path() {
        "/api/ps" if state.load(Ordering::Relaxed) == 0 => reply(503, &json!({})),
        "/api/ps" => reply(200, &json!({"models": [{"name": "m", "context_length": 8_000}]})),
        _ => reply(200, &json!({})),
    })
    .await;
    let proxy = in_front_of(&mock, &[]);
    assert_eq!(ask(&proxy, &turns(0)).await.header("x-trimtab-budget-source"), "fallback");
    is_up.store(1, Ordering::Relaxed);
    eventually(async || ask(&proxy, &turns(0)).await.figure("budget") == Some(7_000)).await;
}

#[tokio::test]
async fn doctor_does_not_make_a_router_load_its_models() {
    let mock = publishing(listing(json!({"owned_by": "llamacpp"}))).await;
    run(&mock.uri(), &["doctor"]).await;
    let queries: Vec<String> =
        received(&mock).await.iter().filter_map(|it| it.url.query().map(str::to_owned)).collect();
    assert!(queries.len() == 2 && queries.iter().all(|query| query.ends_with("autoload=false")));
}

#[tokio::test]
async fn a_truncation_during_a_probe_is_not_forgotten_when_that_probe_ends() {
    let (probes, gate) = (Arc::new(AtomicU32::new(0)), Arc::new(tokio::sync::Semaphore::new(1)));
    let (asked, answers) = (Arc::clone(&probes), Arc::clone(&gate));
    let mock = Mock::new(move |request| match request.path() {
        "/api/ps" => {
            let window = if asked.fetch_add(1, Ordering::Relaxed) < 2 { 32_000 } else { 2_000 };
            let models = json!({"models": [{"name": "m", "context_length": window}]}).to_string();
            let answers = Arc::clone(&answers);
            http::events(stream::once(async move {
                answers.acquire().await.unwrap().forget();
                Ok(models.into())
            }))
        }
        _ if request.header("x-refuse").is_some() => http::json(400, &json!("prompt is too long")),
        _ => http::json(
            200,
            &json!({"usage": {"prompt_tokens": (request.body.len() / 6).min(2_000)}}),
        ),
    });
    let proxy = mock.proxy(&[]);
    // A refusal starts a second probe in the background, which is held up while a prompt is cut.
    ask_with(&proxy, &[("x-refuse", "")], turns(0).to_string()).await;
    ask(&proxy, &turns(60)).await;
    gate.add_permits(9);
    eventually(async || ask(&proxy, &turns(0)).await.figure("budget") == Some(1_750)).await;
    assert_eq!(probes.load(Ordering::Relaxed), 3);
}

#[tokio::test]
async fn a_low_window_needs_proof() {
    let listed = |id: &str, entry: Value| json!({"/v1/models": {"data": [with(entry, "id", id)]}});
    let like_ollama = |list| with(list, "/api/ps", json!({"models": [{"name": "m"}]}));
    let chat = "/v1/chat/completions";
    for (answers, path, model, window) in [
        (like_ollama(listed("m", json!({"context_length": 131_072}))), chat, "m", 131_072),
        (like_ollama(listed("m", json!({}))), chat, "m", 200_000),
        (json!({}), "/openai/deployments/gpt-4.1/chat/completions", "gpt-3.5-turbo", 1_047_576),
        (json!({}), chat, "deepseek-ai/DeepSeek-R1", 200_000),
        (json!({}), chat, "gpt-4", 200_000),
        (listed("gpt-4o", json!({"owned_by": "me"})), chat, "gpt-4o", 200_000),
        (listed("m", json!({"owned_by": "openai", "max_input_tokens": 8_192})), chat, "m", 8_192),
    ] {
        let mock = publishing(answers).await;
        let proxy = in_front_of(&mock, &[]);
        let body = with(with(turns(0), "model", model), "max_tokens", 100).to_string();
        let answer = Client::default().post(&format!("{}{path}", proxy.url), &[], body).await;
        assert_eq!(answer.unwrap().figure("budget"), Some(window - 100), "{model} at {path}");
    }
}
