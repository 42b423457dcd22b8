//! The bill that the proxy reports, against that of an upstream with a prompt cache.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use trimtab_sim::api::marked;
use trimtab_sim::corpus::read_lines;
use trimtab_sim::upstream::{Api, Cache, Counter, Tokenizer};

use crate::support::*;

/// One session through a proxy, and what a provider would charge for it that way and direct.
struct Session {
    proxy: Proxy,
    upstream: Mock,
    counter: Arc<Counter>,
    direct: Cache,
    bills: [f64; 2],
    /// The price of a cached token.
    cached_price: f64,
    /// The system prompt opens with a line that changes, and that the provider passes over.
    has_nonce: bool,
}

impl Session {
    fn start(flags: &[&str], cached_price: f64) -> Self {
        let (counter, cache) =
            (Arc::new(Counter::new(Tokenizer::default())), Mutex::new(Cache::new(300)));
        let reader = Arc::clone(&counter);
        let upstream = Mock::new(move |request| {
            let prompt = {
                let mut body = request.json();
                body["system"].as_array_mut().unwrap().remove(0);
                reader.read(Api::Messages, body.to_string().as_bytes()).unwrap()
            };
            let read =
                cache.lock().serve(&prompt, request.header("x-now").unwrap().parse().unwrap());
            let usage = json!({"input_tokens": 0, "output_tokens": 1, "cache_read_input_tokens": read,
                "cache_creation_input_tokens": prompt.tokens() - read});
            http::json(200, &json!({"type": "message", "content": [], "usage": usage}))
        });
        let proxy = upstream.proxy(&[&["--window=1m"], flags].concat());
        Self {
            proxy,
            upstream,
            counter,
            direct: Cache::new(300),
            bills: [0.0; 2],
            cached_price,
            has_nonce: false,
        }
    }

    async fn send(&mut self, model: &str, messages: &[Value], now: u32) {
        let (last, earlier) = messages.split_last().unwrap();
        let system = json!([{"type": "text", "text": prose(0, 6_000), "cache_control": {"type": "ephemeral"}}]);
        let messages = [earlier, &[marked(last)]].concat();
        let mut body =
            json!({"model": model, "max_tokens": 99, "system": system, "messages": messages});
        let whole = self.counter.read(Api::Messages, body.to_string().as_bytes()).unwrap();
        let line = format!("cch={}", if self.has_nonce { messages.len() } else { 0 });
        body["system"].as_array_mut().unwrap().insert(0, json!({"type": "text", "text": line}));
        let (url, body) = (format!("{}/v1/messages", self.proxy.url), body.to_string());
        let answer = Client::default().post(&url, &[("x-now", &now.to_string())], body).await;
        let usage = answer.unwrap().json()["usage"].take();
        let [read, written] = ["cache_read_input_tokens", "cache_creation_input_tokens"]
            .map(|it| usage[it].as_f64().unwrap());
        let read_direct = f64::from(self.direct.serve(&whole, now));
        self.bills[0] += self.cached_price * read + 1.25 * written;
        self.bills[1] +=
            self.cached_price * read_direct + 1.25 * (f64::from(whole.tokens()) - read_direct);
        self.upstream.take();
    }

    async fn chat(&mut self, model: &str, turns: Range<usize>) {
        let message = |at: usize| json!({"role": (["user", "assistant"][at % 2]), "content": prose(at + 1, 400)});
        let messages = Vec::from_iter((0..2 * turns.end).map(message));
        for turn in turns {
            self.send(model, &messages[..=2 * turn], 0).await;
        }
    }

    /// What the proxy reports, and how far its ratio is above the true one.
    async fn reported(&self) -> (Value, f64) {
        let newest = admin(&self.proxy, "/newest").await.json();
        let error = newest["bill_ratio"].as_f64().unwrap() - self.bills[0] / self.bills[1];
        (newest, error)
    }

    async fn line(&self) -> String {
        run(
            NOWHERE,
            &["status", "--admin-listen", self.proxy.admin_url.trim_start_matches("http://")],
        )
        .await
        .1
    }
}

#[tokio::test]
async fn a_saving_is_told_at_the_models_own_prices() {
    let mut session = Session::start(&["--max-prompt-tokens=16k", "--trim-to=0.3"], 0.05);
    session.chat("claude-opus-5-5", 0..70).await;
    let (newest, error) = session.reported().await;
    assert!(error.abs() < 0.02 && newest["bill_ratio"].as_f64() < Some(0.95), "{error} {newest}");
    let dollars = session.bills[0] * 4e-6;
    let line = session.line().await;
    assert!(
        line.contains(&format!("input bill ${dollars:.2}, ")) && line.contains("% less than"),
        "{line}"
    );
    for (name, expected) in [
        ("billed_dollars_total", dollars),
        ("billed_tokens_total", session.bills[0]),
        ("direct_billed_tokens_total", session.bills[1]),
    ] {
        let counted = metric(&session.proxy, name, "").await;
        assert!((counted / expected - 1.0).abs() < 0.02, "{name}: {counted}, not {expected}");
    }
}

#[tokio::test]
async fn a_loss_is_told_as_a_loss() {
    let mut session = Session::start(&["--max-prompt-tokens=16k"], 0.1);
    session.chat("unlisted", 0..14).await;
    let (newest, error) = session.reported().await;
    assert!(error.abs() < 0.02 && newest["bill_dollars"].is_null(), "{error} {newest}");
    assert!(session.line().await.ends_with("% more than direct\n"), "{newest}");
}

#[tokio::test]
#[cfg(unix)]
async fn a_resumed_conversation_keeps_its_bill() {
    let folder = Folder::new();
    let flags = ["--window=1m", "--max-prompt-tokens=16k", "--state", &folder.path("state")];
    let mut session = Session::start(&flags, 0.1);
    for turns in [0..14, 14..15, 15..18, 18..19, 19..30] {
        session.chat("unlisted", turns.clone()).await;
        let (newest, error) = session.reported().await;
        assert!(error.abs() < 0.02 && newest["requests"] == turns.end, "{error} {newest}");
        terminate(&mut session.proxy).await;
        session.proxy = session.upstream.proxy(&flags);
    }
}

#[tokio::test]
async fn a_line_that_the_provider_passes_over_changes_nothing() {
    let mut session =
        Session { has_nonce: true, ..Session::start(&["--max-prompt-tokens=16k"], 0.1) };
    session.chat("unlisted", 0..30).await;
    let (newest, error) = session.reported().await;
    assert!(error.abs() < 0.02, "{error} {newest}");
}

#[tokio::test]
async fn what_is_recalled_is_no_part_of_the_direct_bill() {
    let (mut session, mut messages) =
        (Session::start(&["--max-prompt-tokens=12k"], 0.1), Vec::new());
    for turn in 0..60 {
        let asked = match turn {
            ..30 => format!("Note the code of k{turn}x, w{turn}x and z{turn}x."),
            _ => format!("What is k{0}x, w{0}x or z{0}x?", turn - 30),
        };
        messages.push(json!({"role": "user", "content": asked}));
        session.send("unlisted", &messages, 0).await;
        messages.push(json!({"role": "assistant", "content": prose(turn + 1, 250)}));
    }
    let (newest, error) = session.reported().await;
    assert!(metric(&session.proxy, "recalled_tokens_total", "").await > 10_000.0);
    assert!(error.abs() < 0.03, "{error} {newest}");
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn the_ratio_is_near_the_true_one_in_the_corpus_sessions() {
    let sessions: Vec<Value> =
        read_lines(&trimtab_tests::corpus().join("sessions.jsonl.gz")).unwrap();
    let every = std::env::var("EVERY").map_or(6, |it| it.parse().unwrap());
    let mut errors = Vec::new();
    for recorded in sessions.iter().step_by(every) {
        let mut session = Session::start(&["--max-prompt-tokens=32k"], 0.1);
        for request in recorded["measured"].as_array().unwrap() {
            let [length, now] = ["n_messages", "seconds"].map(|it| request[it].as_u64().unwrap());
            let messages = &recorded["messages"].as_array().unwrap()[..length as usize];
            session.send("unlisted", messages, now as u32).await;
        }
        errors.push(session.reported().await.1);
    }
    println!("{errors:.3?}");
    assert!(errors.iter().all(|it| it.abs() <= 0.05), "{errors:.3?}");
}
