//! Windows that are learned from refusals and truncations.

use trimtab_core::Mode;
use trimtab_sim::corpus::read_lines;

use super::*;

fn refusing(window: u32, wording: &'static str) -> impl Fn(&Prompt) -> Answer {
    move |prompt| match prompt.tokens() {
        tokens if tokens + prompt.allowance <= window => Ok(usage(tokens)),
        tokens => Err(wording
            .replace("WINDOW", &window.to_string())
            .replace("TOKENS", &tokens.to_string())),
    }
}

const STATED: &str = "This model's maximum context length is WINDOW tokens. However, your messages resulted in TOKENS tokens.";
const BARE: &str = "Your input exceeds the context window of this model.";

fn long_chat(seed: usize, turns: usize) -> String {
    json!({"messages": chat(seed, turns), "max_tokens": 200}).to_string()
}

#[test]
fn a_stated_window_stays_with_its_caller_expires_and_can_rise() {
    let mut bench = Bench::without_window();
    let sent = bench.exchange(long_chat(1, 100), refusing(4_096, STATED));
    assert_eq!(
        (sent.resends, sent.budget.window, sent.budget.source),
        (1, 4_096, Source::OverflowError)
    );
    assert!(matches!(
        sent.events[0],
        Event::Overflow { stated_limit: Some(4_096), resent: true, .. }
    ));
    assert_eq!(bench.exchange(long_chat(2, 100), refusing(4_096, STATED)).resends, 0);

    bench.caller = "someone else";
    assert_eq!(bench.send(&asking("Hi")).budget.source, Source::Fallback);
    bench.caller = "someone";
    bench.now += bench.policy.evidence_ttl;
    assert_eq!(bench.exchange(long_chat(2, 101), refusing(8_192, STATED)).budget.window, 8_192);
}

#[test]
fn evidence_only_ever_lowers_an_explicit_window() {
    let overlong = asking(prose(1, 9_000)).to_string();
    for (stated, expected) in [(8_192, 4_096), (2_048, 2_048)] {
        let bench = Bench::new(4_096);
        assert_eq!(bench.exchange(overlong.clone(), refusing(stated, STATED)).resends, 0);
        assert_eq!(bench.send(&asking("Hi")).budget.window, expected);
    }
}

#[test]
fn an_allowance_that_causes_the_overflow_is_lowered() {
    for wording in [STATED, BARE] {
        let body = json!({"messages": chat(1, 5), "max_tokens": 8_000});
        let sent = Bench::without_window().exchange(body.to_string(), refusing(8_192, wording));
        assert!(
            sent.sample.is_some() && sent.cuts.is_empty() && sent.prompt.allowance > 3_000,
            "{sent:?}"
        );
    }
}

#[test]
fn bounds_close_in_on_a_window_that_is_never_stated() {
    for (window, first_turn) in [(3_000, 0), (5_000, 0), (4_000, 400)] {
        let bench = Bench::without_window();
        let all: Vec<Sent> = (first_turn..first_turn + 150)
            .map(|turns| bench.exchange(long_chat(1, turns), refusing(window, BARE)))
            .collect();
        assert!(all.iter().all(|sent| sent.sample.is_some()));
        assert!(all.iter().map(|sent| sent.resends).sum::<u32>() <= 8);
        let learned = all.last().unwrap().budget.window;
        assert!(off(learned, window) < 0.12, "{learned} for {window}");
    }
}

#[test]
fn a_refusal_that_no_resend_mends_is_no_evidence() {
    let bench = Bench::without_window();
    let sent = bench.exchange(long_chat(1, 400), |_| Err(BARE.into()));
    assert_eq!((sent.resends, sent.sample), (3, None));
    assert_eq!(bench.send(&asking("Hi")).budget.source, Source::Fallback);
}

#[test]
fn a_shared_cache_error_and_an_echo_are_no_evidence() {
    let bench = Bench::without_window();
    let sent = bench.exchange(long_chat(1, 30), refusing(3_500, "Context size has been exceeded."));
    assert!(sent.resends > 0 && sent.sample.is_some());
    let quote = "maximum context length is 100 tokens";
    bench.exchange(asking(quote).to_string(), |_| Err(format!("Invalid value: {quote}")));
    assert_eq!(bench.send(&asking("Hi")).budget.source, Source::Fallback);
}

#[test]
fn an_upstream_that_refuses_by_its_own_guess_bounds_the_conversation() {
    let by_guess = |prompt: &Prompt| match prompt.tokens() * 3 / 2 {
        guess if guess + 200 <= 4_096 => Ok(usage(prompt.tokens())),
        guess => Err(format!(
            "This endpoint's maximum context length is 4096 tokens. However, you requested about 0 tokens ({guess} of text input)"
        )),
    };
    let bench = Bench::new(4_096);
    assert!(
        (0..100).map(|turns| bench.exchange(long_chat(1, turns), by_guess).resends).sum::<u32>()
            <= 2
    );
    assert!(
        bench.exchange(long_chat(1, 100), by_guess).budget.effective_budget < 3_000,
        "the bound shows"
    );
}

#[test]
fn observing_learns_from_a_refusal_but_resends_nothing() {
    let mut bench = Bench::without_window();
    bench.policy.mode = Mode::Observe;
    assert_eq!(bench.exchange(long_chat(1, 100), refusing(4_096, STATED)).resends, 0);
    let sent = bench.exchange(long_chat(1, 100), |_| Ok(json!({})));
    assert!(sent.cuts.dropped > 0 && sent.bytes == long_chat(1, 100).as_bytes());
}

#[test]
fn silent_truncation_is_noticed_from_usage_alone() {
    type Truncation = fn(&Prompt, u32) -> u32;
    let by_message: Truncation = |prompt, window| {
        let newest_first =
            prompt.messages[1..].iter().rev().scan(prompt.messages[0].tokens + 3, |sum, it| {
                *sum += it.tokens;
                Some(*sum)
            });
        newest_first.take_while(|&sum| sum <= window).last().unwrap()
    };
    for truncate in [by_message, |_, window| window, |_, window| window / 2] {
        for (seed, window, first_turn) in
            [(1, 1_024, 0), (2, 2_048, 0), (3, 4_096, 0), (4, 3_000, 0), (5, 2_048, 80)]
        {
            let bench = Bench::without_window();
            let count = |prompt: &Prompt| {
                if prompt.tokens() > window { truncate(prompt, window) } else { prompt.tokens() }
            };
            let all: Vec<Sent> = (first_turn..first_turn + 150)
                .map(|turns| bench.report(&request(&chat(seed, turns)), count))
                .collect();
            let truncated = all.iter().filter(|sent| sent.prompt.tokens() > window).count();
            let last = all.last().unwrap();
            assert!((1..=4).contains(&truncated), "{truncated} prompts were cut at {window}");
            assert!(
                all.iter()
                    .flat_map(|sent| &sent.events)
                    .any(|event| matches!(event, Event::Overflow { .. }))
            );
            assert_eq!(last.budget.source, Source::ObservedTruncation);
            assert!((window / 2..=window).contains(&last.budget.window) && last.error() < 0.05);
        }
    }
}

#[test]
fn a_server_that_always_reports_a_tiny_count_gets_no_tiny_window() {
    let bench = Bench::without_window();
    assert!((0..30).all(|turns| bench.report(&request(&chat(1, turns)), |_| 29).cuts.is_empty()));
}

#[test]
fn signed_reasoning_from_before_a_cut_is_removed_once_it_is_refused() {
    let signed = |turns| {
        let mut messages = chat(1, turns);
        for reply in messages.iter_mut().filter(|it| it["role"] == "assistant") {
            reply["reasoning_details"] =
                json!([{"type": "reasoning.text", "text": "hm", "signature": "c2ln"}]);
        }
        request(&messages).to_string()
    };
    let (bench, attempts) = (Bench::new(2_000), std::cell::Cell::new(0));
    let refuses_once = |prompt: &Prompt| {
        match attempts.replace(1) {
        0 => Err("Invalid `signature` in `thinking` block. The block is bound to a different conversation.".into()),
        _ => Ok(usage(prompt.tokens())),
    }
    };
    let signatures = |sent: &Sent| sent.json().to_string().matches("c2ln").count();
    let sent = bench.exchange(signed(30), refuses_once);
    assert_eq!((sent.resends, signatures(&sent)), (1, 0));
    assert_eq!(
        signatures(&bench.exchange(signed(31), refuses_once)),
        1,
        "what was signed after the cut stays"
    );
    let later = bench.exchange(signed(50), refuses_once);
    assert_eq!((later.has_moved(), later.resends, signatures(&later)), (true, 0, 0));
}

#[test]
#[ignore = "needs TRIMTAB_CORPUS"]
fn corpus_errors_are_classed_correctly() {
    let read = |file| read_lines::<Value>(&trimtab_tests::corpus().join(file)).unwrap();
    let rows = ["overflow-errors.jsonl", "format-errors.jsonl"].map(read).concat();
    assert!(rows.len() >= 115);
    for row in rows {
        let text = row["body"].as_str().or(row["message"].as_str()).unwrap();
        let refusal = Refusal::of(row["status"].as_u64().unwrap_or(400) as u16, text.as_bytes())
            .and_then(|it| it.figures());
        assert_eq!(json!(refusal.is_some()), row["overflow"], "{text}");
        assert_eq!(json!(refusal.and_then(|it| it.0)), row["window"], "{text}");
        if row.get("prompt_is_lower_bound").or(row.get("prompt_is_estimate")).is_none() {
            assert_eq!(json!(refusal.and_then(|it| it.1)), row["prompt_tokens"], "{text}");
        }
    }
}

#[test]
fn an_unknown_wording_is_tested_by_one_smaller_resend() {
    const UNKNOWN: &str = "E42: the conversation holds more tokens than this plan permits";
    let bench = Bench::without_window();
    let all: Vec<Sent> = (60..160)
        .map(|turns| bench.exchange(long_chat(1, turns), refusing(5_000, UNKNOWN)))
        .collect();
    assert!(all.iter().all(|sent| sent.sample.is_some()) && all[99].budget.window > 4_000);

    let bench = Bench::without_window();
    let resends = |turns| bench.exchange(long_chat(1, turns), |_| Err(UNKNOWN.into())).resends;
    assert_eq!(resends(100), 1);
    assert_eq!(
        bench.exchange(long_chat(1, 100), refusing(u32::MAX, "")).budget.source,
        Source::Fallback
    );
    assert_eq!(resends(90), 0, "a larger prompt has been accepted");
}

#[test]
fn the_limits_that_gateways_state_are_read() {
    for (status, text) in [
        (
            413,
            r#"{"error":{"code":"tokens_limit_reached","message":"Request body too large for M model. Max size: 8192 tokens."}}"#,
        ),
        (400, "litellm.ContextWindowExceededError: Model=m, Max Input Tokens=8192, Got=9000"),
        (403, "maximum context length is 8192 tokens"),
    ] {
        assert_eq!(Refusal::of(status, text.as_bytes()).unwrap().figures().unwrap().0, Some(8_192));
    }
}

#[test]
#[ignore = "needs TRIMTAB_CORPUS"]
fn corpus_look_alikes_cause_no_resend() {
    for file in ["overflow-errors.jsonl", "format-errors.jsonl"] {
        let rows: Vec<Value> = read_lines(&trimtab_tests::corpus().join(file)).unwrap();
        // A limit on size or on images is no overflow either, but only a smaller request helps there.
        let is_relayed = |row: &&Value| {
            let is_limit =
                row["status"] == 413 || row["kind"] == "size_limit" || row["kind"] == "image_limit";
            row["overflow"] == false && row["status"] != 429 && !is_limit
        };
        let texts = rows.iter().filter(is_relayed);
        for text in texts.map(|row| row["body"].as_str().or(row["message"].as_str()).unwrap()) {
            assert_eq!(
                Bench::without_window().exchange(long_chat(1, 100), |_| Err(text.into())).resends,
                0,
                "{text}"
            );
        }
    }
}

#[test]
fn a_distrusted_fallback_cuts_nothing_until_the_upstream_refuses() {
    for refusal in ["prompt is too long: {} tokens > 9000 maximum", "prompt is too long"] {
        let mut bench = Bench { distrusts_fallback: true, ..Bench::without_window() };
        bench.policy.fallback_window = 2_000;
        let mut resends = 0;
        for turns in (10..120).step_by(5) {
            let sent = bench.exchange(request(&chat(1, turns)).to_string(), |prompt| match prompt
                .tokens()
            {
                ..=9_000 => Ok(usage(prompt.tokens())),
                tokens => Err(refusal.replace("{}", &tokens.to_string())),
            });
            resends += sent.resends;
            assert!(sent.sample.is_some() && sent.estimate <= sent.budget.effective_budget);
            assert!(sent.cuts.is_empty() || resends > 0 && sent.prompt.tokens() > 3_000);
        }
        assert!((1..=3).contains(&resends), "{resends}");
    }

    let mut capped = Bench { distrusts_fallback: true, ..Bench::without_window() };
    (capped.policy.fallback_window, capped.policy.max_prompt_tokens) =
        (2_000, 5_000.try_into().ok());
    assert!((3_000..5_000).contains(&capped.send(&request(&chat(1, 100))).prompt.tokens()));
}

#[test]
fn a_refusal_is_read_alike_with_any_kind_of_quotes() {
    for text in [
        "Invalid ‘signature’ in ‘thinking’ block",
        "Expected ‘thinking’ or ‘redacted_thinking’, but found ‘text’",
        "‘inputs’ must have less than 4096 tokens. Given: 5000",
        "‘inputs’ tokens + ‘max_new_tokens’ must be <= 4096. Given: 5000",
    ] {
        let plain = Refusal::of(400, text.replace(['‘', '’'], "`").as_bytes());
        assert!(plain.is_some(), "{text}");
        // A refusal keeps the words that state its limit, with their own marks.
        let read = format!("{:?}", Refusal::of(400, text.as_bytes())).replace('’', "`");
        assert_eq!(read, format!("{plain:?}"));
    }
}
