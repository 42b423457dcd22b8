//! Upstreams that fail, and clients that leave.

use crate::support::*;

const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

/// A stream through a new proxy, with the upstream's end of it, after its first event.
async fn open_stream(flags: &[&str]) -> (Proxy, TcpStream, hyper::body::Incoming) {
    let (listener, url) = listen().await;
    let proxy = Proxy::start(&url, &[&WINDOW, flags].concat()).unwrap();
    let upstream = async {
        let mut server = receive(&listener).await;
        server.write_all(format!("{STREAM_HEAD}{}", chunk(EVENT)).as_bytes()).await.unwrap();
        server
    };
    let (server, response) = tokio::join!(upstream, begin_stream(&proxy));
    let mut body = response.into_body();
    assert_eq!(soon(body.frame()).await.unwrap().unwrap().into_data().unwrap(), EVENT);
    (proxy, server, body)
}

async fn assert_idle(proxy: &Proxy) {
    for gauge in ["requests_in_flight", "open_streams", "buffered_bytes"] {
        eventually(async || metric(proxy, gauge, "").await == 0.0).await;
    }
}

#[tokio::test]
async fn an_unreachable_upstream_gives_a_502_that_names_the_cause() {
    let answer = ask(&Proxy::start(NOWHERE, &[]).unwrap(), &turns(0)).await;
    let error = &answer.json()["error"];
    assert_eq!(
        (answer.status, &error["type"], &error["code"]),
        (502, &json!("server_error"), &json!("upstream_unreachable"))
    );
    assert!(
        [NOWHERE, "refused"].iter().all(|text| error["message"].as_str().unwrap().contains(text)),
        "{error}"
    );
}

#[tokio::test]
async fn each_wait_has_its_own_limit() {
    let (_listener, url) = listen().await;
    let silent =
        Proxy::start(&url, &["--window", "2000", "--first-byte-timeout", "200ms"]).unwrap();
    let answer = ask(&silent, &turns(0)).await;
    assert!(answer.status == 504 && answer.text().contains("first_byte_timeout"));

    let no_handshake = Proxy::start(
        &url.replace("http", "https"),
        &["--window", "2000", "--connect-timeout", "200ms"],
    )
    .unwrap();
    assert!(ask(&no_handshake, &turns(0)).await.text().contains("connect_timeout"));

    let (proxy, _server, body) = open_stream(&["--idle-timeout", "200ms"]).await;
    assert!(soon(body.collect()).await.is_err());
    logged(&proxy, "idle_timeout").await;
}

#[tokio::test]
async fn a_stream_that_dies_delivers_what_it_had_and_looks_dead() {
    let (proxy, mut server, mut body) = open_stream(&[]).await;
    server.write_all(chunk(&format!("{EVENT}data: {{\"cho")).as_bytes()).await.unwrap();
    drop(server);
    let mut rest = Vec::new();
    while let Ok(frame) = soon(body.frame()).await.expect("the stream does not end cleanly") {
        rest.extend(frame.into_data().unwrap());
    }
    assert_eq!(rest, format!("{EVENT}data: {{\"cho").as_bytes());
    assert_idle(&proxy).await;
}

#[tokio::test]
async fn a_stream_is_recorded_once_and_by_how_it_ends() {
    let error = chunk("data: {\"error\":{\"message\":\"overloaded\"}}\n\n") + "0\r\n\r\n";
    for (last, outcome, ending) in [
        (Some(chunk("data: [DONE]\n\n") + "0\r\n\r\n"), "untouched", json!("served")),
        (Some(error), "upstream_error", json!("interrupted")),
        (Some("garbled\r\n".into()), "failed", json!({"failed": "upstream_disconnected"})),
        (Some(String::new()), "failed", json!({"failed": "upstream_timeout"})),
        (None, "cancelled", json!("abandoned")),
    ] {
        let idle = if last.as_deref() == Some("") { "300ms" } else { "1m" };
        let (proxy, mut server, body) = open_stream(&["--idle-timeout", idle]).await;
        assert!(idle != "1m" || metric(&proxy, "requests_total", "").await == 0.0);
        let _reading = last.is_some().then(|| tokio::spawn(body.collect()));
        server.write_all(last.unwrap_or_default().as_bytes()).await.unwrap();
        let recorded = async || {
            admin(&proxy, "/status").await.json()["report"]["one_shots"]["rows"][0]["last"]["ending"]
                .clone()
        };
        eventually(async || !recorded().await.is_null()).await;
        assert_eq!(recorded().await, ending);
        let counted = [
            metric(&proxy, "requests_total", outcome).await,
            metric(&proxy, "requests_total", "").await,
        ];
        assert_eq!(counted, [1.0; 2], "{outcome}");
    }
}

#[tokio::test]
async fn a_resend_that_breaks_has_recovered_nothing() {
    let (listener, url) = listen().await;
    let proxy = Proxy::start(&url, &["--window", "8000"]).unwrap();
    let upstream = async {
        let refusal = "prompt is too long: 5200 tokens > 2000 maximum";
        let head = format!(
            "HTTP/1.1 400 No\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            refusal.len()
        );
        receive(&listener).await.write_all((head + refusal).as_bytes()).await.unwrap();
        receive(&listener)
            .await
            .write_all(format!("{STREAM_HEAD}{}", chunk(EVENT)).as_bytes())
            .await
            .unwrap();
    };
    let (client, url) = (Client::default(), proxy.chat_url());
    let asking = client.post(&url, &[], with(turns(40), "stream", true).to_string());
    assert!(tokio::join!(upstream, soon(asking)).1.is_err());
    assert_eq!(admin(&proxy, "/status").await.json()["report"]["totals"]["recovered"], 0);
    assert_eq!(metric(&proxy, "overflows_total", "unrecovered").await, 1.0);
}

#[tokio::test]
async fn open_streams_do_not_use_up_the_room_for_bodies() {
    let (proxy, _server, _body) = open_stream(&["--max-buffered-size", "1KB"]).await;
    assert_eq!(metric(&proxy, "buffered_bytes", "").await, 0.0);
}

#[tokio::test]
#[cfg(unix)]
async fn a_reloaded_idle_timeout_lets_go_of_a_client_that_stops_reading() {
    let (listener, url) = listen().await;
    let folder = Folder::new();
    let proxy = Proxy::start(&url, &["--config", &folder.write("config", "")]).unwrap();
    folder.write("config", "idle_timeout = '1s'");
    proxy.process.signal("HUP").unwrap();
    logged(&proxy, "reloaded").await;
    let mut client = connect(&proxy.url).await;
    client.write_all(b"GET /v1/files/large HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
    let (mut server, piece) = (receive(&listener).await, chunk(&"x".repeat(1 << 16)));
    server.write_all(STREAM_HEAD.as_bytes()).await.unwrap();
    soon(async { while server.write_all(piece.as_bytes()).await.is_ok() {} }).await;
    assert_idle(&proxy).await;
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_upstream_at_any_stage() {
    let (proxy, server, body) = open_stream(&[]).await;
    drop(body);
    assert_closes(server).await;
    assert_idle(&proxy).await;

    for (is_stream, said) in [(false, ""), (true, ""), (true, STREAM_HEAD)] {
        let (listener, url) = listen().await;
        let proxy = Proxy::start(&url, &WINDOW).unwrap();
        let body = with(turns(40), "stream", is_stream);
        let mut server = tokio::select! {
            server = receive(&listener) => server,
            _ = ask(&proxy, &body) => unreachable!(),
        };
        let _ = server.write_all(said.as_bytes()).await;
        assert_closes(server).await;
        assert_idle(&proxy).await;
        assert_eq!(metric(&proxy, "requests_total", "cancelled").await, 1.0);
        assert_eq!(metric(&proxy, "budget_changes_total", "").await, 0.0);
    }
}

#[tokio::test]
async fn a_stale_connection_costs_no_request_and_nothing_else_is_resent() {
    let (listener, url) = listen().await;
    // A fifth of this is how soon a connection must fail to count as stale.
    let proxy = Proxy::start(&url, &["--window", "2000", "--connect-timeout", "1h"]).unwrap();
    let upstream = async {
        let mut first = receive(&listener).await;
        first.write_all(OK).await.unwrap();
        // It is reused, and closed just as it is.
        read_request(&mut first).await;
        drop(first);
        let mut second = receive(&listener).await;
        second.write_all(OK).await.unwrap();
        // Now the response has begun.
        read_request(&mut second).await;
        second.write_all(b"HTTP/1.1 2").await.unwrap();
        drop(second);
        // And this one is new.
        drop(receive(&listener).await);
    };
    let client = async {
        for status in [200, 200, 502, 502] {
            assert_eq!(ask(&proxy, &turns(0)).await.status, status);
        }
    };
    tokio::join!(upstream, client);
}

#[tokio::test]
#[cfg_attr(not(unix), ignore = "needs signals")]
async fn sigterm_turns_readiness_off_and_lets_streams_finish_up_to_a_limit() {
    let (mut proxy, mut server, body) = open_stream(&[]).await;
    assert_eq!(admin(&proxy, "/readyz").await.status, 200);
    proxy.process.signal("TERM").unwrap();
    eventually(async || admin(&proxy, "/readyz").await.status == 503).await;
    assert_eq!(admin(&proxy, "/healthz").await.status, 200);
    server.write_all([chunk(EVENT), chunk("")].concat().as_bytes()).await.unwrap();
    assert_eq!(soon(body.collect()).await.unwrap().to_bytes(), EVENT);
    exited(&mut proxy).await;

    let (mut proxy, _server, body) = open_stream(&["--shutdown-timeout", "200ms"]).await;
    terminate(&mut proxy).await;
    assert!(soon(body.collect()).await.is_err());
}

#[tokio::test]
#[cfg_attr(not(unix), ignore = "needs signals")]
async fn sighup_reloads_without_dropping_a_stream_and_a_bad_file_changes_nothing() {
    let folder = Folder::new();
    let config = folder.write("trimtab.toml", "max_prompt_tokens = 900");
    let (proxy, mut server, body) = open_stream(&["--config", &config]).await;
    proxy.process.signal("HUP").unwrap();
    logged(&proxy, "reloaded").await;
    server.write_all([chunk(EVENT), chunk("")].concat().as_bytes()).await.unwrap();
    assert_eq!(soon(body.collect()).await.unwrap().to_bytes(), EVENT);

    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--window", "2000", "--config", &config]);
    assert_eq!(ask(&proxy, &turns(0)).await.figure("budget"), Some(900));
    for (text, said) in [("max_prompt_tokens = 800", "reloaded"), ("trim_to = 7", "trim_to of")] {
        folder.write("trimtab.toml", text);
        proxy.process.signal("HUP").unwrap();
        logged(&proxy, said).await;
        assert_eq!(ask(&proxy, &turns(1)).await.figure("budget"), Some(800));
    }
    assert_eq!(metric(&proxy, "budget_changes_total", "").await, 2.0);
}

#[tokio::test]
#[cfg_attr(not(unix), ignore = "needs ulimit")]
async fn running_out_of_file_descriptors_does_not_end_the_process() {
    let mock = Mock::accepting();
    let trimtab = command(&mock.url());
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", r#"ulimit -n 40 && exec "$0" "$@""#])
        .arg(trimtab.get_program())
        .args(trimtab.get_args());
    limited.envs(trimtab.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let proxy = Proxy::spawn(limited.args(WINDOW)).unwrap();
    let crowd = futures_util::future::join_all((0..60).map(|_| connect(&proxy.url))).await;
    logged(&proxy, "cannot accept").await;
    drop(crowd);
    eventually(async || ask(&proxy, &turns(0)).await.status == 200).await;
}

#[tokio::test]
async fn a_short_soak_ends_every_request_clearly() {
    let report = trimtab_sim::soak::soak(2_000).await.unwrap();
    assert_eq!(report.endings.values().sum::<usize>(), 2_000);
    assert!(report.endings["its own answer"] > 500 && report.endings["502 from trimtab"] > 0);
}

#[tokio::test]
async fn a_request_that_the_server_had_begun_to_work_on_is_not_sent_again() {
    let (listener, url) = listen().await;
    let proxy = Proxy::start(&url, &["--window", "2000", "--connect-timeout", "5s"]).unwrap();
    let upstream = async {
        let mut connection = receive(&listener).await;
        connection.write_all(OK).await.unwrap();
        read_request(&mut connection).await;
        tokio::time::sleep(std::time::Duration::from_millis(1_100)).await;
    };
    let client =
        async { [ask(&proxy, &turns(0)).await.status, ask(&proxy, &turns(0)).await.status] };
    assert_eq!(tokio::join!(upstream, client).1, [200, 502]);
}
