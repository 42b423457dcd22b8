//! Traffic that could slip past unfitted, go astray or be sent twice.

use crate::support::*;

#[tokio::test]
async fn a_websocket_to_a_fitted_path_is_refused_or_counted() {
    for (setting, path, agent, is_refused) in [
        ("auto", "responses", "codex_exec/0.177.3", true),
        ("auto", "responses", "other", false),
        ("refuse", "responses", "other", true),
        ("refuse", "realtime", "codex", false),
        ("tunnel", "responses", "codex", false),
    ] {
        let mock = Mock::accepting();
        let proxy = mock.proxy(&["--websockets", setting]);
        let mut client = connect(&proxy.url).await;
        let request = format!(
            "GET /v1/{path} HTTP/1.1\r\nhost: a\r\nuser-agent: {agent}\r\nconnection: upgrade\r\nupgrade: WebSocket\r\n\r\n"
        );
        client.write_all(request.as_bytes()).await.unwrap();
        assert_eq!(read_until(&mut client, "\r\n").await.contains("426"), is_refused);
        assert_eq!(mock.take().is_empty(), is_refused);
        // Codex goes on over HTTP, so for it a refusal is no failure.
        let failures = admin(&proxy, "/status").await.json()["report"]["failures"].to_string();
        assert_eq!(failures.contains("WebSocket"), is_refused && agent == "other");
        if path == "responses" && !is_refused {
            assert_eq!(metric(&proxy, "unread_requests_total", "websocket").await, 1.0);
            logged(&proxy, "over a WebSocket").await;
        }
    }
}

#[tokio::test]
async fn a_request_to_compact_is_fitted() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--window", "4000"]);
    let body = json!({"model": "m", "input": chat(1, 150)}).to_string();
    Client::default()
        .post(&format!("{}/v1/responses/compact", proxy.url), &[], body)
        .await
        .unwrap();
    assert!(mock.last().body.len() < 25_000);
}

#[tokio::test]
async fn a_passing_post_that_was_read_is_not_sent_again() {
    let (listener, url) = listen().await;
    let proxy = Proxy::start(&url, &["--connect-timeout", "1h"]).unwrap();
    let upstream = async {
        let mut connection = receive(&listener).await;
        connection.write_all(OK).await.unwrap();
        read_request(&mut connection).await;
    };
    let url = format!("{}/v1/fine_tuning/jobs", proxy.url);
    let post = async || soon(Client::default().post(&url, &[], "{}")).await.unwrap().status;
    assert_eq!(tokio::join!(upstream, async { [post().await, post().await] }).1, [200, 502]);
}

#[tokio::test]
async fn a_form_goes_to_the_upstream_of_its_model() {
    let (general, speech, folder) = (Mock::accepting(), Mock::accepting(), Folder::new());
    let config = format!("[upstreams.speech]\nurl = '{}'\nmodels = ['whisper*']", speech.url());
    let proxy = general.proxy(&["--config", &folder.write("config", config)]);
    let field = |name, value: &str| {
        format!("--b\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    let form =
        format!("{}{}--b--\r\n", field("file", &"x".repeat(200_000)), field("model", "whisper-1"));
    let request = Request::post(format!("{}/v1/audio/transcriptions", proxy.url))
        .header("content-type", "multipart/form-data; boundary=b");
    Client::default().send(request.body(http::whole(form.clone())).unwrap()).await.unwrap();
    assert!(speech.last().body == form && general.take().is_empty());
}

#[tokio::test]
async fn a_broken_or_stalled_upload_is_not_blamed_on_the_upstream() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--first-byte-timeout", "2s"]);
    let head = "POST /v1/files HTTP/1.1\r\nhost: a\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n";
    for (rest, code) in [("broken\r\n", "request_incomplete"), ("", "request_timeout")] {
        let response = raw(&proxy.url, &format!("{head}{rest}")).await;
        assert!(response.contains(code), "{response}");
    }
}
