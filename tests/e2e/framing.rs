//! HTTP/1.1 as upstreams really speak it, byte by byte.

use crate::support::*;

const REPLY: &str = r#"{"usage":{"prompt_tokens":40}}"#;

async fn proxy_and_listener() -> (Proxy, TcpListener) {
    let (listener, url) = listen().await;
    (Proxy::start(&url, &WINDOW).unwrap(), listener)
}

/// `|` stands for a line break.
async fn say(connection: &mut TcpStream, text: &str) {
    connection.write_all(text.replace('|', "\r\n").as_bytes()).await.unwrap();
}

#[tokio::test]
async fn a_reply_is_relayed_and_learned_from_however_it_is_framed() {
    let (proxy, listener) = proxy_and_listener().await;
    let (start, end) = REPLY.split_at(10);
    let responses = [
        format!("HTTP/1.1 200 OK|Connection: close|Content-Length: 30||{REPLY}"),
        format!("HTTP/1.1 200 OK|connection: close|content-length: 30, 30||{REPLY}"),
        format!("HTTP/1.0 200 OK||{REPLY}"),
        format!("HTTP/1.1 200 OK|connection: close|x-spaced : a||{REPLY}"),
        format!(
            "HTTP/1.1 100 Continue||HTTP/1.1 103 Early Hints|link: a||HTTP/1.1 200 OK||{REPLY}"
        ),
        format!(
            "HTTP/1.1 200 OK|connection: close|transfer-encoding: chunked||A;a=b|{start}|14|{end}|0|a: b||"
        ),
    ];
    let mut answered = 0.0;
    for response in responses.map(|it| it.replace('|', "\r\n")) {
        for piece_size in [response.len(), 3] {
            let upstream = async {
                let mut connection = receive(&listener).await;
                connection.set_nodelay(true).unwrap();
                for piece in response.as_bytes().chunks(piece_size) {
                    connection.write_all(piece).await.unwrap();
                    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                }
            };
            let answer = tokio::join!(upstream, async { ask(&proxy, &turns(0)).await }).1;
            assert_eq!((answer.status, answer.text().as_str()), (200, REPLY), "{response}");
            answered += 1.0;
            assert_eq!(metric(&proxy, "prompt_tokens_total", "").await, 40.0 * answered);
        }
    }
}

#[tokio::test]
async fn a_response_that_is_not_http_gives_a_502_that_says_so() {
    let (proxy, listener) = proxy_and_listener().await;
    for response in [
        "SSH-2.0-OpenSSH|",
        "HTTP/1.1 200 OK|content-length: 2|content-length: 3||{} ",
        &format!("HTTP/1.1 200 OK|long: {}", "a".repeat(128 << 10)),
    ] {
        let upstream = async {
            let mut connection = receive(&listener).await;
            // The proxy may hang up before all is written.
            let _ = connection.write_all(response.replace('|', "\r\n").as_bytes()).await;
            assert_closes(connection).await;
        };
        let answer = tokio::join!(upstream, async { ask(&proxy, &turns(0)).await }).1;
        assert!(
            answer.status == 502 && answer.text().contains("not valid HTTP"),
            "{}",
            answer.text()
        );
    }
}

#[tokio::test]
async fn a_connection_in_doubt_is_not_used_again() {
    let (proxy, listener) = proxy_and_listener().await;
    for response in [
        "HTTP/1.1 200 OK|content-length: 2||{}HTTP/1.1 200 OK|content-length: 5||stray",
        "HTTP/1.1 200 OK|connection: close|content-length: 2||{}",
        "HTTP/1.0 200 OK|content-length: 2||{}",
        "HTTP/1.1 200 OK|content-length: 9|transfer-encoding: chunked||2|{}|0||",
    ] {
        let upstream = async {
            let mut connection = receive(&listener).await;
            say(&mut connection, response).await;
            assert_closes(connection).await;
        };
        let answer = tokio::join!(upstream, async { ask(&proxy, &turns(0)).await }).1;
        assert_eq!(answer.text(), "{}", "{response}");
    }
}

#[tokio::test]
async fn a_refusal_during_an_upload_reaches_the_client() {
    let (listener, url) = listen().await;
    let proxy = Proxy::start(&url, &["--window", "100000000"]).unwrap();
    let body = json!({"messages": [{"role": "user", "content": "a ".repeat(8 << 20)}]});
    let upstream = async {
        let (mut connection, _) = soon(listener.accept()).await.unwrap();
        read_until(&mut connection, "\r\n\r\n").await;
        say(&mut connection, "HTTP/1.1 401 No|content-length: 2||{}").await;
        // The rest of that request must not open the next one.
        let mut next = receive(&listener).await;
        next.write_all(OK).await.unwrap();
    };
    let client = async { [ask(&proxy, &body).await.status, ask(&proxy, &turns(0)).await.status] };
    assert_eq!(tokio::join!(upstream, client).1, [401, 200]);
}

#[tokio::test]
async fn an_upload_loses_its_trailers_and_one_that_breaks_off_never_looks_whole() {
    let (proxy, listener) = proxy_and_listener().await;
    for ending in [Some("0|authorization: other||"), None] {
        let mut client = connect(&proxy.url).await;
        say(&mut client, "POST /v1/files HTTP/1.1|host: a|transfer-encoding: chunked||3|abc|")
            .await;
        let (mut server, _) = soon(listener.accept()).await.unwrap();
        let head = read_until(&mut server, "\r\n\r\n3\r\nabc\r\n").await;
        assert!(head.contains("transfer-encoding: chunked") && !head.contains("content-length"));
        let Some(ending) = ending else {
            drop(client);
            return assert_closes(server).await;
        };
        say(&mut client, ending).await;
        assert_eq!(read_until(&mut server, "\r\n\r\n").await, "0\r\n\r\n");
    }
}

#[tokio::test]
async fn a_reason_phrase_trailers_and_a_stated_empty_body_cross() {
    let (proxy, listener) = proxy_and_listener().await;
    let mut client = connect(&proxy.url).await;
    say(&mut client, "POST /v1/batches/1/cancel HTTP/1.1|host: a|te: trailers|content-length: 0||")
        .await;
    let (mut server, _) = soon(listener.accept()).await.unwrap();
    assert!(read_until(&mut server, "\r\n\r\n").await.contains("content-length: 0"));
    say(
        &mut server,
        "HTTP/1.1 200 Gladly|trailer: digest|transfer-encoding: chunked||2|{}|0|digest: 7||",
    )
    .await;
    let response = read_until(&mut client, "0\r\ndigest: 7\r\n\r\n").await;
    assert!(response.starts_with("HTTP/1.1 200 Gladly\r\n"), "{response}");

    say(&mut client, "GET /v1/models HTTP/1.1|host: a|transfer-encoding: chunked||0||").await;
    let (mut server, _) = soon(listener.accept()).await.unwrap();
    let head = read_until(&mut server, "\r\n\r\n").await;
    assert!(!head.contains("content-length") && !head.contains("chunked"), "{head}");
}

#[tokio::test]
async fn an_outbound_proxy_gets_the_whole_url_and_its_own_credentials() {
    let (listener, url) = listen().await;
    let mut command = command("http://models.localhost:9");
    command.args(WINDOW).env("HTTP_PROXY", url.replace("//", "//user:pass@"));
    let proxy = Proxy::spawn(&mut command).unwrap();
    let upstream = async {
        let (mut connection, _) = soon(listener.accept()).await.unwrap();
        let head = read_until(&mut connection, "\r\n\r\n").await;
        connection.write_all(OK).await.unwrap();
        (head, connection)
    };
    let ((head, _), _) = tokio::join!(upstream, async { ask(&proxy, &turns(0)).await });
    assert!(head.starts_with("POST http://models.localhost:9/v1/chat/completions HTTP/1.1\r\n"));
    for line in ["host: models.localhost:9\r\n", "proxy-authorization: Basic dXNlcjpwYXNz\r\n"] {
        assert_eq!(head.matches(line).count(), 1, "{head}");
    }
}

#[tokio::test]
async fn an_upstream_on_this_machine_is_not_asked_through_an_outbound_proxy() {
    let (_outbound, outbound_url) = listen().await;
    let mock = Mock::new(|_| ok());
    for host in ["127.0.0.1", "0.0.0.0"] {
        let mut command = command(&mock.url().replace("127.0.0.1", host));
        command.args(WINDOW).env("HTTP_PROXY", &outbound_url);
        let proxy = Proxy::spawn(&mut command).unwrap();
        assert_eq!(soon(ask(&proxy, &turns(0))).await.status, 200, "{host}");
    }
}
