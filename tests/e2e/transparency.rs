//! What passes through arrives as it was sent.

use std::io::Write;

use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::mpsc;

use crate::support::*;

const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":40}}\n\n";
const FILTER: &str = "data: {\"choices\":[],\"prompt_filter_results\":[]}\n\n";
const DONE: &str = "data: [DONE]\n\n";

fn compress(coding: &str, bytes: &[u8]) -> Vec<u8> {
    let mut output = Vec::new();
    let level = flate2::Compression::fast();
    let mut writer: Box<dyn Write> = match coding {
        "gzip" => Box::new(flate2::write::GzEncoder::new(&mut output, level)),
        "deflate" => Box::new(flate2::write::ZlibEncoder::new(&mut output, level)),
        "Deflate" => Box::new(flate2::write::DeflateEncoder::new(&mut output, level)),
        "br" => Box::new(brotli::CompressorWriter::new(&mut output, 4_096, 1, 20)),
        _ => Box::new(zstd::Encoder::new(&mut output, 1).unwrap().auto_finish()),
    };
    writer.write_all(bytes).unwrap();
    drop(writer);
    output
}

const CODINGS: [&str; 5] = ["gzip", "deflate", "Deflate", "br", "zstd"];

#[tokio::test]
async fn bodies_that_cannot_be_read_are_forwarded_as_they_came_and_counted() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&WINDOW);
    let long = turns(40).to_string();
    for (body, reason) in [
        (long[..long.len() - 1].to_owned(), "malformed"),
        (r#"{"messages":"hello"}"#.into(), "no_messages"),
        (long.replacen('{', r#"{"messages":[{}],"#, 1), "repeated_field"),
        (
            long.replacen(
                '{',
                &format!(r#"{{"x":{}{},"#, "[".repeat(50_000), "]".repeat(50_000)),
                1,
            ),
            "too_deep",
        ),
        (format!(r#"{{"messages":[{}{{}}]}}"#, "{},".repeat(100_000)), "too_many_messages"),
    ] {
        assert_eq!(ask_with(&proxy, &[], body.clone()).await.status, 200);
        assert_eq!(mock.last().body, body);
        assert_eq!(metric(&proxy, "unread_requests_total", reason).await, 1.0);
    }
    ask_with(&proxy, &[("content-encoding", "gzip")], "not gzip").await;
    assert_eq!(mock.last().body, "not gzip");
}

#[tokio::test]
async fn only_the_usage_chunk_that_trimtab_caused_is_hidden() {
    let mock = Mock::new(|_| http::events(events_of(&[FILTER, EVENT, USAGE, DONE])));
    let proxy = mock.proxy(&WINDOW);
    for (options, sent, is_hidden) in [
        ("", r#","stream_options":{"include_usage":true}"#, true),
        (r#","stream_options":null"#, r#","stream_options":{"include_usage":true}"#, true),
        (r#","stream_options":{"x":1}"#, r#","stream_options":{"x":1,"include_usage":true}"#, true),
        (
            r#","stream_options":{"include_usage":false}"#,
            r#","stream_options":{"include_usage":true}"#,
            true,
        ),
        (
            r#","stream_options":{"include_usage":true}"#,
            r#","stream_options":{"include_usage":true}"#,
            false,
        ),
    ] {
        let body = |options| {
            format!(r#"{{"stream":true,"messages":[{{"role":"user","content":"Hi"}}]{options}}}"#)
        };
        let answer = ask_with(&proxy, &[], body(options)).await;
        assert_eq!(mock.last().body, body(sent));
        assert_eq!(
            answer.text(),
            [FILTER, EVENT, if is_hidden { "" } else { USAGE }, DONE].concat()
        );
    }
    assert_eq!(metric(&proxy, "prompt_tokens_total", "").await, 200.0);
    let quiet = mock.proxy(&["--window", "2000", "--ask-usage", "false"]);
    ask(&quiet, &with(turns(0), "stream", true)).await;
    assert_eq!(mock.last().json(), with(turns(0), "stream", true));
}

#[tokio::test]
async fn each_event_is_delivered_before_the_next_exists() {
    let (events, queue) = mpsc::channel::<&str>(1);
    let queue = parking_lot::Mutex::new(Some(queue));
    let mock = Mock::new(move |_| {
        let next = async |mut queue: mpsc::Receiver<&'static str>| {
            Some((Ok(queue.recv().await?.into()), queue))
        };
        http::events(stream::unfold(queue.lock().take().unwrap(), next))
    });
    let proxy = mock.proxy(&WINDOW);
    events.send(EVENT).await.unwrap();
    let mut body = begin_stream(&proxy).await.into_body();
    for _ in 0..3 {
        assert_eq!(soon(body.frame()).await.unwrap().unwrap().into_data().unwrap(), EVENT);
        events.send(EVENT).await.unwrap();
    }
}

#[tokio::test]
async fn compressed_requests_are_forwarded_as_they_came_or_trimmed_and_plain() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&WINDOW);
    for coding in CODINGS {
        let small = compress(coding, turns(1).to_string().as_bytes());
        let answer = ask_with(&proxy, &[("content-encoding", coding)], small.clone()).await;
        let received = mock.last();
        assert!(answer.figure("estimate").unwrap() > 100, "{coding}");
        assert_eq!(
            (&received.body[..], received.header("content-encoding")),
            (&small[..], Some(coding))
        );

        ask_with(
            &proxy,
            &[("content-encoding", coding)],
            compress(coding, turns(40).to_string().as_bytes()),
        )
        .await;
        let received = mock.last();
        assert!(
            received.json()["messages"].as_array().unwrap().len() < 30
                && received.header("content-encoding").is_none()
        );
        assert_eq!(received.header("content-length").unwrap(), received.body.len().to_string());
    }
}

#[tokio::test]
async fn compressed_responses_are_read_and_relayed_consistently() {
    const REPLY: &str = r#"{"usage":{"prompt_tokens":40}}"#;
    for coding in CODINGS {
        let mock = Mock::new(move |request| {
            let (status, media_type, text) = match request.json() {
                _ if request.body.len() > 9_000 => {
                    (400, "application/json", "maximum context length is 1000 tokens".to_owned())
                }
                body if body["stream"] == true => {
                    (200, "text/event-stream", [EVENT, USAGE, DONE].concat())
                }
                _ => (200, "application/json", REPLY.to_owned()),
            };
            let pieces: Vec<_> = compress(coding, text.as_bytes())
                .chunks(7)
                .map(|it| Ok(Bytes::copy_from_slice(it)))
                .collect();
            with_headers(
                http::respond(status, media_type, http::streamed(stream::iter(pieces))),
                &[("content-encoding", coding)],
            )
        });
        let proxy = mock.proxy(&["--window", "9000"]);
        let whole = ask(&proxy, &turns(0)).await;
        assert_eq!(
            (whole.body.to_vec(), whole.header("content-encoding")),
            (compress(coding, REPLY.as_bytes()), coding)
        );
        let hidden = ask(&proxy, &with(turns(0), "stream", true)).await;
        assert_eq!(
            (hidden.text(), hidden.header("content-encoding")),
            ([EVENT, DONE].concat(), "")
        );
        let asked = ask(
            &proxy,
            &with(with(turns(0), "stream", true), "stream_options", json!({"include_usage": true})),
        )
        .await;
        assert_eq!(asked.body, compress(coding, [EVENT, USAGE, DONE].concat().as_bytes()));
        assert_eq!(metric(&proxy, "prompt_tokens_total", "").await, 120.0);
        assert_eq!(ask(&proxy, &turns(30)).await.figure("retries"), Some(1));
    }
}

#[tokio::test]
async fn end_to_end_headers_cross_and_hop_by_hop_ones_do_not() {
    let headers = [
        ("set-cookie", "a"),
        ("set-cookie", "b"),
        ("retry-after", "7"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
    ];
    let mock =
        Mock::new(move |_| with_headers(http::json(429, &json!({"error": "slow down"})), &headers));
    let proxy = mock.proxy(&WINDOW);
    for path in ["/v1/chat/completions?a=%20&a=2", "/v1/embeddings?"] {
        let headers = [
            ("x-twice", "1"),
            ("x-twice", "2"),
            ("authorization", "Bearer k"),
            ("connection", "x-hop"),
            ("x-hop", "1"),
            ("te", "trailers"),
        ];
        let answer = Client::default()
            .post(&format!("{}{path}", proxy.url), &headers, turns(0).to_string())
            .await
            .unwrap();
        assert_eq!(
            (answer.status, answer.header("retry-after"), answer.header("x-hop")),
            (429, "7", "")
        );
        assert_eq!(
            (answer.headers.get_all("set-cookie").iter().count(), answer.json()),
            (2, json!({"error": "slow down"}))
        );
        let received = mock.last();
        assert_eq!(received.head.uri, path);
        assert_eq!(received.head.headers.get_all("x-twice").iter().collect::<Vec<_>>(), ["1", "2"]);
        assert_eq!(
            ["authorization", "x-hop", "te"].map(|name| received.header(name)),
            [Some("Bearer k"), None, None]
        );
        assert!(mock.url().ends_with(received.header("host").unwrap()));
    }
}

#[tokio::test]
async fn redirects_preflights_and_head_requests_are_relayed() {
    let mock = Mock::new(|request| match request.head.method.as_str() {
        "OPTIONS" => with_headers(
            http::respond(204, "", http::whole("")),
            &[("access-control-allow-origin", "*")],
        ),
        _ => with_headers(
            http::respond(307, "text/plain", http::whole("moved")),
            &[("location", "/elsewhere")],
        ),
    });
    let proxy = mock.proxy(&WINDOW);
    assert_eq!(ask(&proxy, &turns(0)).await.header("location"), "/elsewhere");
    let ask = |method| {
        format!(
            "{method} /v1/chat/completions HTTP/1.1\r\nhost: a\r\norigin: http://app\r\nconnection: close\r\n\r\n"
        )
    };
    assert!(raw(&proxy.url, &ask("OPTIONS")).await.contains("access-control-allow-origin: *"));
    let head = raw(&proxy.url, &ask("HEAD")).await;
    assert!(head.contains("content-length: 5") && head.ends_with("\r\n\r\n"), "{head}");
    assert_eq!(mock.take().len(), 3);
}

#[tokio::test]
async fn chunked_uploads_that_expect_to_continue_arrive_whole() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&WINDOW);
    let body = turns(1).to_string();
    for path in ["/v1/chat/completions", "/v1/audio/transcriptions"] {
        let mut connection = connect(&proxy.url).await;
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ntransfer-encoding: chunked\r\n\r\n"
        );
        connection.write_all(head.as_bytes()).await.unwrap();
        assert!(read_until(&mut connection, "\r\n\r\n").await.contains("100 Continue"));
        let chunks =
            [&body[..9], &body[9..], ""].map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len()));
        connection.write_all(chunks.concat().as_bytes()).await.unwrap();
        assert!(read_until(&mut connection, "\r\n\r\n").await.contains("200 OK"));
        assert_eq!(mock.last().body, body);
    }
}

#[tokio::test]
async fn large_uploads_and_downloads_stream_past_the_size_limit() {
    let echo = Server::start(0, async |request| {
        Ok(Response::new(request.into_body().map_err(std::io::Error::other).boxed_unsync()))
    })
    .unwrap();
    let proxy = Proxy::start(&echo.url(), &["--max-body-size", "1MiB"]).unwrap();
    let audio: Bytes = (0..8 << 20).map(|index: u32| (index * 7 / 8) as u8).collect();
    let request = Request::post(format!("{}/v1/audio/transcriptions", proxy.url))
        .header("content-type", "multipart/form-data; boundary=x");
    let response =
        Client::default().send(request.body(http::whole(audio.clone())).unwrap()).await.unwrap();
    assert!(soon(Answer::of(response)).await.unwrap().body == audio);
}

#[tokio::test]
async fn a_slow_reader_slows_the_upstream() {
    let (listener, url) = listen().await;
    let proxy = Proxy::start(&url, &WINDOW).unwrap();
    let mut client = connect(&proxy.url).await;
    client.write_all(b"GET /v1/files/large HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
    let (mut server, _) = soon(listener.accept()).await.unwrap();
    read_until(&mut server, "\r\n\r\n").await;
    server.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 1000000000\r\n\r\n").await.unwrap();
    let mut megabytes = 0;
    while tokio::time::timeout(
        std::time::Duration::from_secs(1),
        server.write_all(&vec![0; 1 << 20]),
    )
    .await
    .is_ok()
    {
        megabytes += 1;
        assert!(megabytes < 100, "the proxy reads on although its client does not");
    }
}

#[tokio::test]
async fn a_websocket_is_tunnelled() {
    let (listener, url) = listen().await;
    let proxy = Proxy::start(&url, &[]).unwrap();
    let mut client = connect(&proxy.url).await;
    let upgrade = "connection: Upgrade\r\nupgrade: websocket\r\n";
    client.write_all(format!("GET /v1/realtime?model=m HTTP/1.1\r\nhost: a\r\n{upgrade}sec-websocket-key: k\r\n\r\n").as_bytes()).await.unwrap();
    let (mut server, _) = soon(listener.accept()).await.unwrap();
    let head = read_until(&mut server, "\r\n\r\n").await;
    assert!(
        ["upgrade: websocket", "connection: upgrade", "sec-websocket-key: k"]
            .iter()
            .all(|line| head.contains(line))
    );
    server
        .write_all(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\nearly").as_bytes())
        .await
        .unwrap();
    assert!(read_until(&mut client, "\r\n\r\nearly").await.starts_with("HTTP/1.1 101"));
    client.write_all(b"ping").await.unwrap();
    assert_eq!(read_until(&mut server, "ping").await, "ping");
}

#[tokio::test]
async fn clients_may_speak_http2() {
    let (_upstream, proxy) = simulated(Behaviour::new(2_000), &WINDOW);
    let io = TokioIo::new(connect(&proxy.url).await);
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), io).await.unwrap();
    tokio::spawn(connection);
    let request = Request::post(proxy.chat_url())
        .body(http::whole(with(turns(40), "stream", true).to_string()))
        .unwrap();
    let answer = Answer::of(sender.send_request(request).await.unwrap()).await.unwrap();
    assert!(answer.figure("dropped").unwrap() > 0 && answer.text().ends_with(DONE));
}
