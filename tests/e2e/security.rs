//! Keys, origins and what is kept.

use crate::support::*;

fn holding_key(upstream: &str, flags: &[&str]) -> std::process::Command {
    let mut command = command(upstream);
    command.env("HELD_KEY", "sk-held").args(["--api-key-env", "HELD_KEY"]).args(WINDOW).args(flags);
    command
}

#[tokio::test]
async fn an_open_listener_with_a_key_needs_client_keys() {
    let (code, _, error) = finish(holding_key(NOWHERE, &["--listen", "0.0.0.0:0"])).await;
    assert!(code == Some(2) && error.contains("client keys"), "{error}");
    let (code, _, error) = run(&format!("{NOWHERE}/v1?key=k"), &["--listen", "0.0.0.0:0"]).await;
    assert!(code == Some(2) && error.contains("client keys"), "{error}");
}

#[tokio::test]
async fn a_client_key_is_checked_and_swapped_for_the_upstreams() {
    let mock = Mock::accepting();
    let proxy = Proxy::spawn(&mut holding_key(&mock.url(), &["--client-keys", "one,two"])).unwrap();
    for (header, status) in [
        (("x-other", "two"), 401),
        (("authorization", "Bearer tw"), 401),
        (("authorization", "bearer two"), 200),
        (("api-key", "one"), 200),
    ] {
        assert_eq!(ask_with(&proxy, &[header], turns(0).to_string()).await.status, status);
    }
    let preflight = "OPTIONS /v1/models HTTP/1.1\r\nhost: a\r\norigin: http://app\r\naccess-control-request-method: GET\r\nconnection: close\r\n\r\n";
    assert!(raw(&proxy.url, preflight).await.contains("access-control-allow-origin: http://app"));
    let received = mock.take();
    assert_eq!(received.len(), 2);
    assert!(
        received.iter().all(|it| it.header("authorization") == Some("Bearer sk-held")
            && it.header("api-key").is_none())
    );
}

#[tokio::test]
async fn a_web_page_cannot_spend_a_held_key() {
    let mock = Mock::accepting();
    let flags = ["--allowed-origins", "http://localhost:3000", "--allowed-hosts", "trimtab"];
    let proxy = Proxy::spawn(&mut holding_key(&mock.url(), &flags)).unwrap();
    for (header, status) in [
        (("host", "rebound.example:8484"), 403),
        (("origin", "https://page.example"), 403),
        (("origin", "null"), 403),
        (("sec-fetch-site", "cross-site"), 403),
        (("origin", "http://localhost:3000"), 200),
        (("host", "trimtab:8484"), 200),
        (("host", "[::1]:8484"), 200),
    ] {
        assert_eq!(
            ask_with(&proxy, &[header], turns(0).to_string()).await.status,
            status,
            "{header:?}"
        );
    }
    assert_eq!(mock.take().len(), 3);
}

#[tokio::test]
async fn the_admin_port_checks_the_host_and_the_token() {
    let proxy = Proxy::start(NOWHERE, &["--admin-token", "s3cret"]).unwrap();
    for (path, headers, status) in [
        ("/healthz", "host: pod.example", "200"),
        ("/metrics", "host: localhost", "401"),
        ("/", "host: localhost\r\nauthorization: Bearer wrong", "401"),
        ("/metrics", "host: localhost\r\nauthorization: Bearer s3cret", "200"),
        ("/models?token=s3cret", "host: localhost", "200"),
        ("/models?token=s3cret", "host: rebound.example", "403"),
    ] {
        let response = raw(
            &proxy.admin_url,
            &format!("GET {path} HTTP/1.1\r\n{headers}\r\nconnection: close\r\n\r\n"),
        )
        .await;
        assert_eq!(&response[9..12], status, "{path} {headers}");
    }
}

#[tokio::test]
async fn nothing_sends_a_request_outside_the_upstreams_base() {
    let (mock, other) = (Mock::accepting(), Mock::accepting());
    let proxy = Proxy::spawn(&mut holding_key(&format!("{}/team/v1", mock.url()), &[])).unwrap();
    let elsewhere = other.url().replace("http://", "");
    for line in [
        "GET /v1/../../admin".to_owned(),
        "GET /%2e%2e/admin".to_owned(),
        format!("GET http://{elsewhere}/v1/models"),
        format!("GET //{elsewhere}/v1/models"),
        format!("CONNECT {elsewhere}"),
    ] {
        raw(
            &proxy.url,
            &format!("{line} HTTP/1.1\r\nhost: {elsewhere}\r\nconnection: close\r\n\r\n"),
        )
        .await;
    }
    let paths: Vec<String> = mock.take().iter().map(|it| it.path().to_owned()).collect();
    assert_eq!(paths, ["/team/v1/models".to_owned(), format!("/team//{elsewhere}/v1/models")]);
    assert!(other.take().is_empty());
}

#[tokio::test]
async fn a_request_that_comes_back_round_is_refused() {
    let (listener, url) = listen().await;
    let proxy = Proxy::start(&url, &WINDOW).unwrap();
    let back = proxy.url.clone();
    tokio::spawn(async move {
        tokio::io::copy_bidirectional(&mut listener.accept().await?.0, &mut connect(&back).await)
            .await
    });
    assert_eq!(ask(&proxy, &turns(0)).await.json()["error"]["code"], "proxy_loop");
}

#[tokio::test]
#[cfg_attr(not(unix), ignore = "needs signals")]
async fn no_key_or_prompt_text_is_logged_or_stored() {
    let folder = Folder::new();
    let mock = Mock::new(|request| match request.body.len() {
        ..9_000 => http::json(200, &json!({"usage": {"prompt_tokens": 700}, "echo": "SECRET"})),
        _ => http::json(400, &json!({"error": "SECRET: maximum context length is 1000 tokens"})),
    });
    let flags = [
        "--log-level",
        "trace",
        "--events",
        &folder.path("events"),
        "--state",
        &folder.path("state"),
    ];
    let mut proxy = Proxy::start(&format!("{}/v1?key=SECRET", mock.url()), &flags).unwrap();
    let body = turns(40).to_string().replace("the", "SECRET");
    for body in [&body[..], &body[..500]] {
        assert_eq!(
            ask_with(&proxy, &[("authorization", "Bearer SECRET")], body.to_owned()).await.status,
            200
        );
    }
    let shown = [admin(&proxy, "/metrics").await.text(), admin(&proxy, "/models").await.text()];
    terminate(&mut proxy).await;
    logged(&proxy, "stopping").await;
    for text in shown.into_iter().chain([proxy.log(), folder.read("events"), folder.read("state")])
    {
        assert!(text.contains("1000") && !text.contains("SECRET"), "{text}");
    }
}
