//! Replicas that share a real Redis.
#![cfg(unix)]

use std::process::{Command, Stdio};

use tokio::net::UnixStream;
use trimtab_sim::proxy::Process;

use crate::support::*;

/// So that a busy machine does not make Redis look absent.
const PATIENT: &str = "--redis-timeout=3s";

/// It listens on a Unix socket, behind a port that stays bound through any restart.
pub(crate) struct Redis {
    process: Process,
    port: u16,
    folder: Folder,
}

impl Redis {
    pub(crate) async fn start() -> Self {
        let (listener, folder) =
            (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Folder::new());
        let (port, socket) = (listener.local_addr().unwrap().port(), folder.path("socket"));
        // On a thread of its own, since starting a proxy blocks this one.
        std::thread::spawn(move || forward(listener, socket));
        Self::start_in(folder, port).await
    }

    async fn start_in(folder: Folder, port: u16) -> Self {
        let (mut server, socket) = (Command::new("redis-server"), folder.path("socket"));
        server.args(["--port", "0", "--unixsocket", &socket, "--save", ""]).stdout(Stdio::null());
        let process = Process(server.spawn().unwrap());
        eventually(async || UnixStream::connect(&socket).await.is_ok()).await;
        Self { process, port, folder }
    }

    /// Kills it, and a little later starts an empty one in its place.
    pub(crate) async fn restart(self) -> Self {
        drop(self.process);
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        Self::start_in(self.folder, self.port).await
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> String {
        let output = Command::new("redis-cli")
            .args(["-s", &self.folder.path("socket")])
            .args(arguments)
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    /// Asks through a replica, and waits until that has stored what it knows.
    async fn ask(&self, proxy: &Proxy, body: &Value) -> Answer {
        let before = self.command(&["KEYS", "*:conversation:*"]);
        let answer = ask(proxy, body).await;
        eventually(async || self.command(&["KEYS", "*:conversation:*"]) != before).await;
        answer
    }
}

#[tokio::main(flavor = "current_thread")]
async fn forward(listener: std::net::TcpListener, socket: String) {
    listener.set_nonblocking(true).unwrap();
    let listener = TcpListener::from_std(listener).unwrap();
    while let Ok((mut client, _)) = listener.accept().await {
        let Ok(mut server) = UnixStream::connect(&socket).await else { continue };
        client.set_nodelay(true).unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_share_windows_anchors_and_plans() {
    let redis = Redis::start().await;
    let upstream = Upstream::start(Behaviour::new(2_000), 0).unwrap();
    let proxies = [(); 3]
        .map(|()| Proxy::start(&upstream.url(), &["--state", &redis.url(), PATIENT]).unwrap());
    let (mut resends, mut cuts) = (0, Vec::new());
    for length in 0..60 {
        let answer = redis.ask(&proxies[length % 3], &turns(length)).await;
        resends += answer.figure("retries").unwrap();
        cuts.push(answer.figure("dropped").unwrap());
    }
    assert!(cuts.is_sorted() && resends == 1, "{cuts:?} after {resends} resends");
    cuts.dedup();
    assert!((8..=16).contains(&cuts.len()), "{cuts:?}");
    for key in redis.command(&["KEYS", "*"]).lines() {
        assert!(
            key.starts_with("trimtab:v2:")
                && redis.command(&["TTL", key]).trim().parse::<i64>().unwrap() > 0
        );
        assert!(!redis.command(&["GET", key]).contains("harbour"));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_pin_brings_back_what_another_replica_has_cut() {
    let (redis, mock) = (Redis::start().await, Mock::accepting());
    let proxies =
        [(); 2].map(|()| mock.proxy(&["--window=2000", "--state", &redis.url(), PATIENT]));
    let cut = redis.ask(&proxies[0], &turns(40)).await;
    assert_eq!(
        ask(&proxies[1], &turns(40)).await.header("x-trimtab-cut"),
        cut.header("x-trimtab-cut")
    );
    let pinned = &turns(40)["messages"][22];
    assert!(!mock.last().json()["messages"].as_array().unwrap().contains(pinned));
    for proxy in proxies.iter().rev() {
        let answer = ask_with(proxy, &[("x-trimtab-keep", "22")], turns(41).to_string()).await;
        assert!(mock.last().json()["messages"].as_array().unwrap().contains(pinned));
        assert!(answer.header("x-trimtab-cut").starts_with("dropped="));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_carry_on_without_redis_and_catch_up() {
    let redis = Redis::start().await;
    let upstream = Upstream::start(Behaviour::new(2_000), 0).unwrap();
    let url = redis.url();
    let start =
        || Proxy::start(&upstream.url(), &["--window", "2000", "--state", &url, PATIENT]).unwrap();
    let early = start();
    redis.process.signal("STOP").unwrap();
    let late = start();
    for proxy in [&early, &late] {
        assert_eq!(ask(proxy, &turns(40)).await.status, 200);
        logged(proxy, "carries on from memory").await;
    }
    let redis = redis.restart().await;
    for proxy in [&early, &late] {
        logged(proxy, "answering again").await;
    }
    let first = redis.ask(&early, &turns(41)).await;
    assert_eq!(
        json!(ask(&late, &turns(41)).await.figure("estimate")),
        first.json()["usage"]["prompt_tokens"]
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_that_starts_on_an_emptied_redis_makes_no_other_forget() {
    let redis = Redis::start().await;
    let (upstream, running) = simulated(Behaviour::new(2_000), &["--state", &redis.url(), PATIENT]);
    assert_eq!(redis.ask(&running, &turns(40)).await.figure("retries"), Some(1));
    let key = || redis.command(&["GET", "trimtab:v2:key"]);
    let before = key();
    redis.command(&["FLUSHALL"]);
    let _late = Proxy::start(&upstream.url(), &["--state", &redis.url(), PATIENT]).unwrap();
    eventually(async || key() == before).await;
    assert_eq!(ask(&running, &turns(41)).await.figure("retries"), Some(0));
}

/// Each fixture holds the keys that a replica of that version left after `turns(40)` and `turns(41)`.
/// Its model refused the first of them, and counts 1.5 times what a typical one does. The evidence
/// was then made to expire in a century.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_every_release_has_shared_opens_whole() {
    for version in ["0.1", "0.2"] {
        let path = format!("{}/fixtures/redis-{version}.json", env!("CARGO_MANIFEST_DIR"));
        let fixture: Value = std::fs::read_to_string(path).unwrap().parse().unwrap();
        let (redis, mock) = (Redis::start().await, Mock::accepting());
        for (key, value) in fixture["keys"].as_object().unwrap() {
            redis.command(&["SET", key, value.as_str().unwrap(), "EX", "1000"]);
        }
        // Records are filed under the upstream's URL, so the mock is reached as an outbound proxy.
        let mut command = command("http://upstream.example.test");
        let proxy = Proxy::spawn(command.env("HTTP_PROXY", mock.url()).args([
            "--state",
            &redis.url(),
            PATIENT,
        ]))
        .unwrap();
        let answer = ask(&proxy, &turns(41)).await;
        let figures = ["budget", "dropped", "estimate"].map(|name| answer.figure(name));
        assert_eq!(json!(figures), fixture["figures"], "{version}");
        assert_eq!(answer.header("x-trimtab-budget-source"), "overflow_error");

        let fresh = ask(&mock.proxy(&WINDOW), &json!({"model": "m", "messages": chat(2, 5)})).await;
        let calibrated = ask(&proxy, &json!({"model": "m", "messages": chat(2, 5)})).await;
        assert!(
            10 * calibrated.figure("estimate").unwrap() > 13 * fresh.figure("estimate").unwrap()
        );
        assert_eq!(metric(&proxy, "store_errors_total", "").await, 0.0);
    }
}
