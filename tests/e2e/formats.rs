//! What Messages and Ollama's API need of the proxy: routes, windows, keys and errors.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::*;

async fn post(proxy: &Proxy, path: &str, headers: &[(&str, &str)], body: &Value) -> Answer {
    soon(Client::default().post(&format!("{}{path}", proxy.url), headers, body.to_string()))
        .await
        .unwrap()
}

#[tokio::test]
async fn both_go_on_long_past_their_window() {
    for (path, format) in [("/v1/messages?beta=true", "messages"), ("/api/chat", "ollama")] {
        let (upstream, proxy) = simulated(Behaviour::new(2_000), &WINDOW);
        for length in 0..50 {
            let answer =
                post(&proxy, path, &[], &with(turns(length), "stream", length % 2 == 0)).await;
            let seen = upstream.take_seen();
            assert!(
                answer.status == 200 && seen.len() == 1 && seen[0].is_accepted,
                "{}",
                answer.text()
            );
        }
        assert_eq!(metric(&proxy, "samples_total", "taken").await, 50.0);
        assert_eq!(metric(&proxy, "fitted_requests_total", format).await, 50.0);
    }
}

#[tokio::test]
async fn anthropics_list_gives_the_window_and_no_allowance_is_reserved() {
    let mock = Mock::new(|request| match request.path() {
        "/v1/models"
            if request.header("x-api-key") == Some("k")
                && request.header("anthropic-version").is_some() =>
        {
            http::json(
                200,
                &json!({"data": [{"type": "model", "id": "m-20260101", "max_input_tokens": 16_000}]}),
            )
        }
        _ => ok(),
    });
    let (proxy, body) = (mock.proxy(&[]), with(turns(80), "max_tokens", 8_000));
    let headers = [("x-api-key", "k"), ("anthropic-version", "2023-06-01")];
    let answer = post(&proxy, "/v1/messages", &headers, &body).await;
    assert_eq!((answer.figure("budget"), mock.last().json()), (Some(14_000), body));
    for path in ["/v1/messages/count_tokens", "/v1/threads/t/messages"] {
        assert_eq!(post(&proxy, path, &headers, &turns(400)).await.figure("budget"), None);
        assert_eq!(mock.last().json(), turns(400));
    }
}

#[tokio::test]
async fn its_own_errors_are_in_the_clients_envelope() {
    let proxy = Proxy::start(NOWHERE, &["--window", "100", "--oversize", "reject"]).unwrap();
    let long = json!({"messages": [{"role": "user", "content": prose(1, 500)}]});
    let error = post(&proxy, "/v1/messages", &[], &long).await.json();
    assert!(
        error["type"] == "error"
            && error["error"]["message"].as_str().unwrap().starts_with("prompt is too long")
    );
    assert_eq!(
        post(&proxy, "/v1/messages/count_tokens", &[], &long).await.json()["error"]["type"],
        "api_error"
    );
    assert!(post(&proxy, "/api/chat", &[], &turns(0)).await.json()["error"].is_string());
}

/// It runs with the window that it was last asked for, as Ollama does.
fn ollama() -> Mock {
    let loaded = Arc::new(AtomicU64::new(0));
    Mock::new(move |request| {
        let answer = match request.path() {
            "/api/show" => {
                json!({"model_info": {"general.architecture": "llama", "llama.context_length": 8_192}})
            }
            "/api/ps" => {
                json!({"models": [{"name": "m:latest", "context_length": loaded.load(Ordering::Relaxed)}]})
            }
            "/api/chat" | "/api/generate" => {
                loaded.store(
                    request.json()["options"]["num_ctx"].as_u64().unwrap_or(4_096),
                    Ordering::Relaxed,
                );
                json!({"done": true})
            }
            _ => return http::json(404, &json!({})),
        };
        http::json(200, &answer)
    })
}

#[tokio::test]
async fn a_cloud_model_runs_on_its_own_window_whatever_is_asked_for() {
    let info = json!({"general.architecture": "gptoss", "gptoss.context_length": 131_072});
    let mock = Mock::new(move |request| match request.path() {
        "/api/show" => {
            http::json(200, &json!({"remote_host": "https://cloud.example", "model_info": info}))
        }
        "/api/ps" => http::json(200, &json!({"models": []})),
        "/api/chat" => http::json(200, &json!({"done": true})),
        _ => http::json(404, &json!({})),
    });
    let (proxy, mut body) = (mock.proxy(&[]), turns(200));
    body["options"] = json!({"num_ctx": 8_192});
    let answer = post(&proxy, "/api/chat", &[], &body).await;
    assert_eq!((answer.figure("budget"), answer.figure("dropped")), (Some(114_688), Some(0)));
}

#[tokio::test]
async fn each_request_runs_on_the_window_that_it_asks_for() {
    let mock = ollama();
    let proxy = mock.proxy(&[]);
    for (asked, budget) in [
        (Some(2_048), 1_792),
        (Some(32_768), 7_168),
        (Some(1_024), 896),
        (None, 3_584),
        (Some(2_048), 1_792),
    ] {
        let body = with(turns(100), "options", json!({"num_ctx": asked}));
        assert_eq!(post(&proxy, "/api/chat", &[], &body).await.figure("budget"), Some(budget));
        let received = mock.take();
        assert_eq!(received.last().unwrap().json()["options"], body["options"]);
        assert!(asked.is_none() || received.iter().all(|it| it.path() != "/api/generate"));
    }
    let unload = json!({"model": "m", "messages": [], "keep_alive": 0});
    assert_eq!(
        (post(&proxy, "/api/chat", &[], &unload).await.status, mock.last().json()),
        (200, unload)
    );
}

#[tokio::test]
async fn a_name_that_a_web_page_could_own_does_not_reach_ollama_as_a_local_one() {
    let mock = ollama();
    let proxy = mock.proxy(&["--window", "2000", "--allowed-hosts", "llm.example.org"]);
    let foreign = [("host", "rebound.example.com:8484")];
    for path in ["/api/chat", "/api/pull"] {
        assert_eq!(post(&proxy, path, &foreign, &turns(0)).await.status, 403);
    }
    assert!(mock.take().is_empty());
    post(&proxy, "/v1/chat/completions", &foreign, &turns(0)).await;
    assert_eq!(mock.last().header("host"), Some(foreign[0].1));
    for host in ["host.docker.internal:8484", "llm.example.org"] {
        assert_eq!(post(&proxy, "/api/chat", &[("host", host)], &turns(0)).await.status, 200);
        assert!(mock.last().header("host").unwrap().starts_with("127.0.0.1"));
    }
}

#[tokio::test]
async fn the_metrics_have_a_series_for_every_format() {
    let metrics = admin(&Proxy::start(NOWHERE, &[]).unwrap(), "/metrics").await.text();
    assert!(
        trimtab_core::Format::all()
            .all(|it| metrics.contains(&format!("format=\"{}\"", it.label())))
    );
}
