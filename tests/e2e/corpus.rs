//! Real conversations and recorded traffic.

use std::sync::Arc;

use trimtab_sim::corpus::{self, read_lines};
use trimtab_sim::scoreboard::{self, Score, estimates};
use trimtab_sim::upstream::{Api, Counter, Tokenizer};
use trimtab_sim::{agents, chats};

use crate::support::*;

/// The half that the priors were not fitted on.
fn odd_half() -> corpus::Options {
    corpus::Options { corpus: trimtab_tests::corpus(), half: Some(corpus::Half::Odd) }
}

async fn score(options: scoreboard::Options) -> Score {
    let (conversations, counter) = (odd_half().load().unwrap(), Counter::new(Tokenizer::default()));
    let score = scoreboard::score(&conversations, &counter.into(), &options).await.unwrap().total;
    assert!(score.accepted.whole > 3_000.0);
    assert_eq!(score.broken, 0);
    score
}

async fn claude(window: u32, options: agents::Options) -> agents::Score {
    let options = agents::Options { corpus: odd_half(), ..options };
    agents::score(&options, agents::Agent::Claude, window).await.unwrap()
}

fn with_flag(flag: &str) -> agents::Options {
    agents::Options { flags: vec![flag.into()], ..Default::default() }
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn the_scoreboard_holds_in_both_apis() {
    for api in [Api::Chat, Api::Responses] {
        let score = score(scoreboard::Options { api, ..Default::default() }).await;
        let figures = [
            score.accepted,
            score.first_time,
            score.budget_used,
            score.prefix_reused,
            score.first_kept,
        ]
        .map(|it| it.percent());
        assert!(
            figures
                .iter()
                .zip([100.0, 99.95, 78.0, 87.0, 90.0])
                .all(|(&figure, least)| figure >= least),
            "{figures:?}"
        );
        assert!(score.needless.percent() <= 0.2);
    }
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn a_question_about_a_long_chat_is_sent_with_its_evidence() {
    let options = chats::Options { corpus: odd_half(), ..Default::default() };
    let sets = chats::score(&options, 8_192).await.unwrap();
    assert_eq!(sets.len(), 2);
    for (set, (seen, reused)) in sets.values().zip([(45.0, 50.0), (66.0, 85.0)]) {
        assert!(set.evidence.percent() >= seen && set.failed == 0);
        assert!(set.prefix_reused.percent() >= reused);
    }
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn an_agent_keeps_the_users_words_for_less_prefill_and_would_not_without_notes() {
    let score = claude(32_768, Default::default()).await;
    let without_notes = claude(32_768, with_flag("--notes=0")).await;
    // Each limit lies between the two, or it would not show that the notes work.
    let [prefill, typed] = [
        [score.prefill, without_notes.prefill].map(|it| it.part / it.whole),
        [score.typed_lost, without_notes.typed_lost].map(|it| it.percent()),
    ];
    assert!(prefill[0] <= 1_750.0 && 1_750.0 < prefill[1], "{prefill:?}");
    assert!(typed[0] <= 2.0 && 2.0 < typed[1], "{typed:?}");
    assert!(score.blind_edits.percent() <= 31.0, "{:?}", score.blind_edits);
    let shares = [score.refused, score.question_lost, score.cut_off].map(|it| it.percent());
    assert!(shares.iter().zip([0.0, 2.0, 0.3]).all(|(&share, most)| share <= most), "{shares:?}");
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn the_notes_show_no_stale_line_in_any_agents_sessions() {
    let corpus = corpus::Options { corpus: trimtab_tests::corpus(), half: None };
    let options = agents::Options { corpus, ..Default::default() };
    let mut stale = Vec::new();
    for agent in agents::Agent::ALL {
        let score = agents::score(&options, agent, 32_768).await.unwrap();
        assert!(score.file_lines > 0, "the notes show no file of {agent}");
        stale.extend(score.stale);
    }
    assert!(stale.is_empty(), "{}", stale.join("\n"));
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn a_cap_lowers_the_bill_at_either_price_of_a_write() {
    let agents::Score { bills, reported_hits, .. } =
        claude(1_000_000, with_flag("--max-prompt-tokens=80k")).await;
    let [brief, long] = bills.direct_hits.map(|it| it.percent());
    assert!(
        bills.against_direct.iter().all(|it| it.percent() < 95.0),
        "{:?}",
        bills.against_direct
    );
    assert!((brief..long).contains(&reported_hits.percent()));
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn replay_finds_a_saving_and_no_overflow_in_sessions_that_were_served() {
    let path = trimtab_tests::corpus().join("sessions.jsonl.gz");
    let output = command(NOWHERE)
        .args(["replay", "--json", "--max-prompt-tokens=120k"])
        .arg(path)
        .output()
        .unwrap();
    let replay = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["replays"][0];
    assert!(
        replay["without"]["overflows"] == 0 && replay["saving"].as_f64() > Some(0.05),
        "{}",
        replay["saving"]
    );
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn the_scoreboard_holds_with_no_window() {
    for (overflow, accepted, used) in
        [(Overflow::Stated, 100.0, 78.0), (Overflow::Bare, 99.5, 65.0)]
    {
        let score =
            score(scoreboard::Options { hide_window: Some(overflow), ..Default::default() }).await;
        assert!(score.accepted.percent() >= accepted && score.budget_used.percent() >= used);
    }
}

#[tokio::test]
#[cfg(unix)]
#[ignore = "needs TRIMTAB_CORPUS and redis-server"]
async fn no_request_fails_when_redis_is_killed_in_the_middle_of_the_scoreboard() {
    let redis = crate::replicas::Redis::start().await;
    let options = scoreboard::Options {
        replicas: 3,
        flags: vec!["--state".into(), redis.url()],
        ..Default::default()
    };
    let chaos = async {
        eventually(async || redis.command(&["DBSIZE"]).trim().parse::<u32>().unwrap() > 100).await;
        redis.restart().await
    };
    let (score, _redis) = tokio::join!(score(options), chaos);
    assert_eq!(score.accepted.percent(), 100.0);
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn estimates_match_what_deepseek_reported() {
    let errors = estimates::measure(&odd_half().load().unwrap(), "deepseek").await.unwrap();
    let quantile = trimtab_sim::quantile;
    assert!(quantile(&errors.anchored, 0.5) <= 0.0005 && quantile(&errors.anchored, 0.99) <= 0.019);
    assert!(quantile(&errors.unseen, 0.5) <= 0.03);
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn recorded_traffic_passes_unchanged_and_its_usage_is_found() {
    let records: Arc<Vec<Value>> =
        Arc::new(read_lines(&trimtab_tests::corpus().join("recorded.jsonl.gz")).unwrap());
    let mock = playing(Arc::clone(&records));
    let (proxy, client) = (mock.proxy(&["--window", "10000000"]), Client::default());
    let mut reported = 0;
    for (index, record) in records.iter().enumerate() {
        let (body, number) = (record["request"].to_string(), index.to_string());
        // A caller of its own, so that the few recorded refusals do not shrink the window for the rest.
        let answer = client
            .post(
                &proxy.chat_url(),
                &[("x-record", &number), ("authorization", &number)],
                body.clone(),
            )
            .await;
        let answer =
            answer.unwrap_or_else(|error| panic!("request {index}: {error}\n{}", proxy.log()));
        let received = &mock.take()[0];
        let was_asked = received.body != body;
        if was_asked {
            let mut expected = record["request"].clone();
            expected["stream_options"]["include_usage"] = true.into();
            assert!(expected["stream"] == true && received.json() == expected, "request {index}");
            let without = String::from_utf8_lossy(&received.body)
                .replace(r#","stream_options":{"include_usage":true}"#, "");
            assert!(
                without == body || record["request"].get("stream_options").is_some(),
                "request {index}"
            );
        }
        let is_hidden = |event: &&str| {
            let data = event
                .strip_prefix("data:")
                .and_then(|data| data.parse::<Value>().ok())
                .unwrap_or_default();
            was_asked && data["choices"] == json!([]) && data["usage"].is_object()
        };
        let expected: String = record["response"]
            .as_str()
            .unwrap()
            .split_inclusive("\n\n")
            .filter(|event| !is_hidden(event))
            .collect();
        assert_eq!(
            (json!(answer.status), answer.text()),
            (record["status"].clone(), expected),
            "response {index}"
        );

        let response = record["response"].as_str().unwrap();
        let tokens = record["prompt_tokens"].as_u64().filter(|_| answer.status == 200);
        if tokens.is_none() && response.contains("cache_n") {
            reported = metric(&proxy, "prompt_tokens_total", "").await as u64;
        }
        reported += tokens.unwrap_or(0);
        if index % 50 == 0 || index + 1 == records.len() {
            assert_eq!(
                metric(&proxy, "prompt_tokens_total", "").await as u64,
                reported,
                "usage up to {index}"
            );
        }
    }
    assert_eq!(metric(&proxy, "unread_requests_total", "").await, 0.0);
    assert!(
        metric(&proxy, "samples_total", "searched").await > 0.0
            && metric(&proxy, "samples_total", "cached_above_total").await > 0.0
    );
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn sessions_are_served_by_an_upstream_that_binds_signatures() {
    let score = claude(32_768, agents::Options { signatures: true, ..Default::default() }).await;
    let [refused, resent, reused] =
        [score.refused, score.resent, score.prefix_reused].map(|it| it.percent());
    assert!(refused == 0.0 && resent <= 2.0 && reused >= 87.0, "{refused} {resent} {reused}");
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn recorded_messages_and_ollama_chats_pass_unchanged_and_their_counts_are_found() {
    let records: Arc<Vec<Value>> =
        Arc::new(read_lines(&trimtab_tests::corpus().join("recorded-formats.jsonl.gz")).unwrap());
    let mock = playing(Arc::clone(&records));
    let (proxy, client, mut total) =
        (mock.proxy(&["--window", "10000000"]), Client::default(), 0.0);
    for (index, record) in records.iter().enumerate() {
        let (body, number) = (record["request"].to_string(), index.to_string());
        let url = format!("{}{}", proxy.url, record["path"].as_str().unwrap());
        let answer = client
            .post(&url, &[("x-record", &number), ("x-api-key", &number)], body.clone())
            .await
            .unwrap();
        assert!(mock.take().iter().map(|it| &it.body).eq([&body]), "request {index}");
        assert!(
            record["status"] == answer.status && record["response"] == answer.text(),
            "response {index}"
        );

        // The first count is the prompt's, unless that is 0, or a reply lists the model's runs.
        let runs = &answer.json()["usage"]["iterations"];
        let first_run = runs[0].as_object().filter(|_| runs.get(1).is_some()).map(|run| {
            run.iter()
                .filter(|(key, _)| key.ends_with("input_tokens"))
                .filter_map(|(_, it)| it.as_f64())
                .sum()
        });
        let counts =
            ["prompt_tokens", "prompt_tokens_last"].iter().filter_map(|it| record[it].as_f64());
        let expected = first_run.into_iter().chain(counts).find(|&count| count > 0.0);
        total += expected
            .filter(|_| answer.status == 200 && !url.ends_with("count_tokens"))
            .unwrap_or(0.0);
        assert_eq!(metric(&proxy, "prompt_tokens_total", "").await, total, "usage {index}");
    }
    assert_eq!(
        metric(&proxy, "unread_requests_total", "").await,
        metric(&proxy, "unread_requests_total", "no_messages").await
    );
    assert_eq!(metric(&proxy, "truncations_total", "").await, 0.0);
}

/// An upstream that gives the recorded response which a header names, in random pieces.
fn playing(tape: Arc<Vec<Value>>) -> Mock {
    Mock::new(move |request| {
        let index: usize = request.header("x-record").unwrap().parse().unwrap();
        let (record, mut random) = (&tape[index], fastrand::Rng::with_seed(index as u64));
        let mut rest = Bytes::copy_from_slice(record["response"].as_str().unwrap().as_bytes());
        let longest = 2 + rest.len() / 8;
        let pieces = std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| Ok(rest.split_to(random.usize(1..longest).min(rest.len()))))
        });
        let mut response = Response::builder().status(record["status"].as_u64().unwrap() as u16);
        if let Some(media_type) = record["content_type"].as_str() {
            response = response.header("content-type", media_type);
        }
        response.body(http::streamed(stream::iter(pieces))).unwrap()
    })
}
