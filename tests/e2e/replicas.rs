//! Replicas that share a real Redis.

use std::process::{Command, Stdio};

use trimtab_sim::proxy::Process;

use crate::support::*;

/// So that a busy machine does not make Redis look absent.
const PATIENT: &str = "--redis-timeout=3s";

pub(crate) struct Redis {
    process: Process,
    port: u16,
}

impl Redis {
    pub(crate) async fn start() -> Self {
        let port = listen().await.0.local_addr().unwrap().port();
        Self::start_on(port).await
    }

    async fn start_on(port: u16) -> Self {
        let mut server = Command::new("redis-server");
        server
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .stdout(Stdio::null());
        let redis = Self { process: Process(server.spawn().unwrap()), port };
        eventually(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        redis
    }

    /// Kills it, and a little later starts an empty one in its place.
    pub(crate) async fn restart(self) -> Self {
        drop(self.process);
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        Self::start_on(self.port).await
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> String {
        let output = Command::new("redis-cli")
            .args(["-p", &self.port.to_string()])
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
    assert!((10..=16).contains(&cuts.len()), "{cuts:?}");
    for key in redis.command(&["KEYS", "*"]).lines() {
        assert!(
            key.starts_with("trimtab:v1:")
                && redis.command(&["TTL", key]).trim().parse::<i64>().unwrap() > 0
        );
        assert!(!redis.command(&["GET", key]).contains("harbour"));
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
