//! Sizes and loads.

use crate::support::*;

#[tokio::test]
async fn a_body_past_the_limit_gets_a_413_however_it_arrives() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--max-body-size", "100KB", "--window", "2000"]);
    let large = vec![b' '; 8_000_000];
    let chunked = Request::post(proxy.chat_url())
        .body(http::streamed(stream::iter([Ok(large.clone().into())])))
        .unwrap();
    for answer in [
        ask_with(&proxy, &[], large.clone()).await,
        ask_with(&proxy, &[("content-encoding", "zstd")], zstd::encode_all(&large[..], 1).unwrap())
            .await,
        Answer::of(Client::default().send(chunked).await.unwrap()).await.unwrap(),
    ] {
        assert_eq!(
            (answer.status, &answer.json()["error"]["code"]),
            (413, &json!("request_too_large"))
        );
    }
    let mut connection = connect(&proxy.url).await;
    connection.write_all(b"POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 999999999999\r\n\r\n").await.unwrap();
    assert!(read_until(&mut connection, "\r\n").await.contains("413"));
    assert!(mock.take().is_empty());
}

async fn assert_overloaded_until_closed(proxy: &Proxy, hog: TcpStream) {
    let answer = ask(proxy, &turns(40)).await;
    assert_eq!(
        (answer.status, answer.header("retry-after"), &answer.json()["error"]["code"]),
        (503, "1", &json!("overloaded"))
    );
    drop(hog);
    eventually(async || ask(proxy, &turns(40)).await.status == 200).await;
}

#[tokio::test]
async fn too_many_buffered_bytes_give_a_503() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--max-buffered-size", "100KB", "--window", "2000"]);
    let mut hog = connect(&proxy.url).await;
    let request = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\ncontent-length: 99000\r\n\r\n{}",
        " ".repeat(90_000)
    );
    hog.write_all(request.as_bytes()).await.unwrap();
    eventually(async || metric(&proxy, "buffered_bytes", "").await == 90_000.0).await;
    assert_overloaded_until_closed(&proxy, hog).await;
}

#[tokio::test]
async fn too_many_connections_give_a_503() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--max-connections", "1", "--window", "2000"]);
    assert_overloaded_until_closed(&proxy, connect(&proxy.url).await).await;
}

#[tokio::test]
async fn a_client_that_stalls_is_let_go() {
    let proxy =
        Proxy::start(NOWHERE, &["--header-timeout", "1s", "--idle-timeout", "200ms"]).unwrap();
    let openings = ["", "PRI * HT", "POST /v1/chat/completions HTTP/1.1\r\nhost"];
    for response in
        futures_util::future::join_all(openings.map(|opening| raw(&proxy.url, opening))).await
    {
        assert!(!response.contains("200"));
    }
    let unfinished = "POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n{";
    assert!(raw(&proxy.url, unfinished).await.contains("408"));
}

#[tokio::test]
async fn model_names_do_not_become_endless_labels() {
    let mock = Mock::new(|request| {
        if request.json()["model"].as_str().unwrap().starts_with("typo") {
            http::json(404, &json!({}))
        } else {
            ok()
        }
    });
    let (proxy, client) = (mock.proxy(&WINDOW), Client::default());
    for name in (0..600).map(|number| {
        format!("{}-{number}-{}", ["typo", "\"real\"\n"][number % 2], "x".repeat(number))
    }) {
        client
            .post(&proxy.chat_url(), &[], with(turns(0), "model", name).to_string())
            .await
            .unwrap();
    }
    let metrics = admin(&proxy, "/metrics").await.text();
    assert_eq!(metrics.matches("outcome=\"untouched\"").count(), 65);
    assert!(
        !metrics.contains("typo")
            && metrics.lines().all(|line| line.len() < 300 && line.starts_with(['#', 't']))
    );
    assert_eq!(metric(&proxy, "requests_total", "").await, 600.0);
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
async fn a_length_that_is_only_declared_takes_no_memory() {
    let proxy = Proxy::start(NOWHERE, &[]).unwrap();
    let (before, mut uploads) = (proxy.process.megabytes("VmSize").unwrap(), Vec::new());
    for _ in 0..40 {
        let mut upload = connect(&proxy.url).await;
        let head = b"POST /v1/responses HTTP/1.1\r\nhost: a\r\ncontent-length: 60000000\r\n\r\n{";
        upload.write_all(head).await.unwrap();
        uploads.push(upload);
    }
    eventually(async || metric(&proxy, "buffered_bytes", "").await == 40.0).await;
    assert!(proxy.process.megabytes("VmSize").unwrap() < before + 600.0);
}

#[tokio::test]
async fn a_transcript_counts_towards_what_is_buffered() {
    let (listener, url) = listen().await;
    let proxy = Proxy::start(&url, &["--window", "9000000"]).unwrap();
    let body = json!({"messages": vec![json!({"role": "user", "content": "a"}); 20_000]});
    let buffered = async {
        let _held = receive(&listener).await;
        metric(&proxy, "buffered_bytes", "").await
    };
    assert!(tokio::join!(ask(&proxy, &body), buffered).1 > 4.0 * body.to_string().len() as f64);
}

#[tokio::test]
async fn a_client_that_stops_reading_is_let_go() {
    let mock = Mock::new(|_| http::events(stream::repeat_with(|| Ok(EVENT.repeat(1_000).into()))));
    let proxy = mock.proxy(&["--window", "2000", "--idle-timeout", "1s"]);
    let _unread = begin_stream(&proxy).await;
    let started = std::time::Instant::now();
    eventually(async || metric(&proxy, "open_streams", "").await == 0.0).await;
    // The system's own limit on a connection is a minute at least.
    assert!(started.elapsed().as_secs() < 55);
}
