//! `trimtab replay`.

use trimtab_sim::upstream::PROMPT_TOKENS;

use crate::support::*;

pub(crate) async fn replay(
    contents: impl AsRef<[u8]>,
    flags: &[&str],
) -> (Option<i32>, String, String) {
    let folder = Folder::new();
    run(NOWHERE, &[&["replay", &folder.write("saved.json", contents)], &WINDOW[..], flags].concat())
        .await
}

pub(crate) async fn conversations(contents: impl AsRef<[u8]>) -> Value {
    let (code, report, error) = replay(contents, &["--json"]).await;
    assert_eq!(code, Some(0), "{error}");
    report.parse::<Value>().unwrap()["replays"][0]["conversations"].take()
}

pub(crate) fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\r\n")).collect()
}

#[tokio::test]
async fn it_agrees_with_the_proxy_cut_for_cut() {
    let (_upstream, proxy) = simulated(Behaviour::new(100_000), &WINDOW);
    let played = conversations(turns(70).to_string()).await;
    let requests = played[0]["requests"].as_array().unwrap();
    assert!(requests.len() == 71 && requests.iter().filter(|it| it["moved"] == true).count() > 10);
    for (length, request) in requests.iter().enumerate() {
        let count = request["sent_tokens"].to_string();
        let told =
            [(PROMPT_TOKENS, count.as_str()), (trimtab_sim::upstream::COMPLETION_TOKENS, "0")];
        let answer = ask_with(&proxy, &told, turns(length).to_string()).await;
        for rung in ["dropped", "cleared", "clipped"] {
            assert_eq!(json!(answer.figure(rung)), request[rung], "request {length}");
        }
    }
}

/// Claude Code's log of so many steps of 1,000 tokens, with an hour's pause in it, and its bill by its own figures.
fn paid_session(steps: usize) -> (String, f64) {
    let (mut log, mut bill) = (Vec::new(), 0.0);
    for step in 0..steps {
        let (prompt, is_cold) = (20_000 + 1_000 * step, step == 0 || step == 9);
        let cached = if is_cold { 0 } else { prompt - 1_000 };
        let usage = json!({"input_tokens": 0, "cache_read_input_tokens": cached, "cache_creation_input_tokens": prompt - cached,
            "cache_creation": {"ephemeral_1h_input_tokens": prompt - cached}});
        bill += 0.1 * cached as f64 + 2.0 * (prompt - cached) as f64;
        log.push(json!({"type": "user", "message": {"role": "user", "content": "Go on."}}));
        log.push(json!({"type": "assistant", "message": {"role": "assistant", "content": prose(step, 850), "usage": usage}}));
    }
    (lines(log), bill)
}

async fn advice(log: &str, flags: &[&str]) -> String {
    let (code, out, error) = {
        let folder = Folder::new();
        run(
            NOWHERE,
            &[
                &[
                    "replay",
                    &folder.write("a.jsonl", log),
                    &folder.write("b.jsonl", paid_session(3).0),
                ],
                flags,
            ]
            .concat(),
        )
        .await
    };
    assert_eq!(code, Some(0), "{error}");
    out
}

#[tokio::test]
async fn it_prices_the_bill_as_the_log_does_and_recommends_a_cap() {
    let ((log, bill), (_, short_bill)) = (paid_session(110), paid_session(3));
    let out = advice(&log, &["--max-prompt-tokens", "60k,80_000,0.2m", "--price", "$3"]).await;
    let row = |name| {
        Vec::from_iter(out.lines().find_map(|it| it.strip_prefix(name)).unwrap().split_whitespace())
    };
    assert_eq!(row("without trimtab")[0], format!("{:.2}", 3e-6 * (bill + short_bill)), "{out}");
    assert!(
        row("cap 80000")[1].starts_with('-') && row("cap 200000")[1..3] == ["+0.0%", "0"],
        "{out}"
    );
    assert!(
        out.ends_with("trimtab run --max-prompt-tokens 80000 -- claude\n")
            && out.contains("a.jsonl, line 1"),
        "{out}"
    );
}

#[tokio::test]
async fn with_no_cap_it_tries_a_range_and_says_if_none_would_help() {
    let out = advice(&paid_session(22).0, &[]).await;
    assert!(
        out.contains("cap 40000") && !out.contains("cap 60000") && out.contains("would not help"),
        "{out}"
    );
}

#[tokio::test]
async fn it_reports_no_saving_where_requests_would_be_refused() {
    let out = advice(&paid_session(30).0, &["--window", "16k"]).await;
    assert!(
        out.contains("need a larger window")
            && !out.contains("% less")
            && !out.contains("Recommended"),
        "{out}"
    );
    let out = advice(&paid_session(30).0, &["--window", "16k,40k"]).await;
    assert!(
        out.contains("Recommended: window 40000. Without trimtab") && !out.contains("% less"),
        "{out}"
    );
}

#[tokio::test]
async fn a_pause_lets_the_cache_expire_unless_writes_are_paid_for_an_hour() {
    let counts = [(2, 0), (4, 10), (6, 1_000)]
        .map(|(at, seconds)| json!({"n_messages": at, "prompt_tokens": 5_000, "seconds": seconds}));
    let mut body = with(turns(2), "measured", json!(counts));
    body["messages"][0]["content"] = prose(0, 4_000).into();
    for (price, expected) in [("1.25", 6_250.0 + 500.0 + 6_250.0), ("2", 10_000.0 + 500.0 + 500.0)]
    {
        let (_, out, _) = replay(body.to_string(), &["--json", "--write-price", price]).await;
        assert_eq!(out.parse::<Value>().unwrap()["replays"][0]["without"]["cost"], expected);
    }
}

#[tokio::test]
async fn a_cap_that_is_no_number_is_an_error() {
    for cap in ["60,000", "60kb", "1e5", "0.5"] {
        let (code, _, error) = replay(turns(1).to_string(), &["--max-prompt-tokens", cap]).await;
        assert!(
            code == Some(2) && error.contains("--max-prompt-tokens: expected a whole number"),
            "{cap}: {error}"
        );
    }
}

#[tokio::test]
async fn it_recommends_only_a_cap_that_holds_and_with_the_settings_that_were_tried() {
    let out =
        advice(&paid_session(110).0, &["--max-prompt-tokens", "60,80k", "--keep-tools", "a b"])
            .await;
    assert!(out.ends_with("--max-prompt-tokens 80000 --keep-tools 'a b' -- claude\n"), "{out}");
}

#[tokio::test]
async fn one_paste_that_no_cut_can_fit_does_not_undo_the_advice() {
    let paste = json!({"model": "sim", "messages": [{"role": "user", "content": prose(1, 9_000)}]});
    let (_, out, _) = replay(lines([turns(80), paste]), &[]).await;
    assert!(out.contains("and with it 1 would.") && !out.contains("% less"), "{out}");
}
