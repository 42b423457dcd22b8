//! The event feed and `/models`.

use tokio::io::BufReader;

use crate::support::*;

async fn follow(proxy: &Proxy, last_id: &str) -> TcpStream {
    let mut feed = connect(&proxy.admin_url).await;
    feed.write_all(
        format!("GET /events HTTP/1.0\r\nhost: localhost\r\nlast-event-id: {last_id}\r\n\r\n")
            .as_bytes(),
    )
    .await
    .unwrap();
    feed
}

async fn next(feed: &mut (impl AsyncReadExt + Unpin)) -> (String, Value) {
    read_until(feed, "\nid: ").await;
    let id = read_until(feed, "\ndata: ").await.replace("\ndata: ", "");
    (id, read_until(feed, "\n").await.parse().unwrap())
}

#[tokio::test]
async fn the_feed_replays_then_follows_and_resumes_from_an_id() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&WINDOW);
    ask(&proxy, &turns(1)).await;
    let mut feed = follow(&proxy, "").await;
    let (first_id, first) = next(&mut feed).await;
    let answer = ask(&proxy, &turns(40)).await;
    let second = next(&mut feed).await;
    assert_eq!(
        (&first["event"], &second.1["event"]),
        (&json!("context:budget"), &json!("context:trim"))
    );
    assert_eq!(second.1["request_id"], answer.header("x-trimtab-request-id"));
    assert_eq!(next(&mut follow(&proxy, &first_id).await).await, second);

    let model = &admin(&proxy, "/models").await.json()["models"][0];
    assert_eq!(
        [&model["model"], &model["window"], &model["trimmed"]],
        [&json!("m"), &json!(2_000), &json!(1)]
    );
}

#[tokio::test]
async fn a_stalled_subscriber_holds_nothing_up() {
    let mock = Mock::accepting();
    let (proxy, client) =
        (mock.proxy(&["--window", "100", "--log-level", "error"]), Client::default());
    let mut stalled = follow(&proxy, "").await;
    read_until(&mut stalled, "retry").await;
    // More than the kernel's buffers and the replay together can hold.
    const EVENTS: usize = 14_000;
    for seed in 0..EVENTS {
        let body = json!({"model": "\n".repeat(128), "messages": chat(seed, 1)}).to_string();
        soon(client.post(&proxy.chat_url(), &[], body)).await.unwrap();
    }
    assert_eq!(metric(&proxy, "plans_total", "moved").await, EVENTS as f64);

    // That it has missed some shows that the proxy could not write to it.
    let mut feed = BufReader::new(stalled);
    let mut next_id = async || next(&mut feed).await.0.parse::<usize>().unwrap();
    let first = next_id().await;
    let mut received = 1;
    while next_id().await == first + received {
        received += 1;
        assert!(received < EVENTS, "the subscriber never stalled");
    }
}
