//! Counts and refusals that look like a smaller window or a dearer tokenizer, and are neither.

use std::cell::Cell;

use trimtab_core::{Oversize, Unreadable};

use super::*;

fn assert_unharmed(bench: &Bench) {
    let sent = bench.send(&request(&chat(7, 100)));
    assert!(
        sent.budget.window == 128_000 && sent.error() < 0.2,
        "{:?}, {}",
        sent.budget,
        sent.estimate
    );
}

#[test]
fn a_file_that_is_refused_says_nothing_of_the_window() {
    let bench = Bench::new(128_000);
    let mut messages = chat(1, 3);
    messages[3]["content"] = json!([{"type": "file", "file": {"file_id": "huge"}}]);
    let refuses_file = |prompt: &Prompt| {
        let has_file = prompt.messages.iter().any(|it| it.is_empty);
        if has_file { Err("Input is too long".into()) } else { Ok(usage(prompt.tokens())) }
    };
    assert!(bench.exchange(request(&messages).to_string(), refuses_file).sample.is_some());
    assert_unharmed(&bench);
}

#[test]
fn hidden_reasoning_that_comes_and_goes() {
    let signed_call = json!([{"id": "c0", "function": {"name": "run"}, "extra_content": {"google": {"thought_signature": "abc"}}}]);
    for (key, value, turns) in [
        ("reasoning_details", json!([{"data": "abc"}]), 4),
        ("tool_calls", signed_call, 4),
        ("unheard_of", json!(1), 1),
    ] {
        let (bench, mut messages) = (Bench::new(128_000), Vec::new());
        for turn in 0..turns {
            messages.push(message("user", prose(turn, 50)));
            for steps in 0..7 {
                bench.report(&request(&messages), |prompt| prompt.tokens() + 1_500 * steps);
                let [mut call, result] = step(0, prose(turn, 100));
                call[key] = value.clone();
                messages.extend([call, result]);
            }
            messages.push(message("assistant", "Done."));
        }
        assert_unharmed(&bench);
    }
}

#[test]
fn usage_that_leaves_cached_tokens_out() {
    let (bench, cached) = (Bench::new(128_000), Cell::new(0));
    for turns in [5, 15, 40, 100] {
        bench.exchange(request(&chat(1, turns)).to_string(), |prompt| {
            let cached = cached.replace(prompt.tokens());
            Ok(json!({"usage": {"prompt_tokens": prompt.tokens() - cached, "cache_read_input_tokens": cached}}))
        });
    }
    assert_unharmed(&bench);
}

#[test]
fn tools_that_are_left_out_when_none_may_be_called() {
    let bench = Bench::new(128_000);
    let tools = json!([{"name": "f", "description": prose(1, 2_500)}]);
    for (turns, choice) in ["auto", "auto", "none", "auto", "none", "none"].into_iter().enumerate()
    {
        let body = json!({"model": "m", "messages": chat(1, turns), "tools": tools, "tool_choice": choice});
        bench.report(&body, |prompt| {
            prompt.tokens() - if choice == "none" { prompt.fixed_tokens } else { 0 }
        });
    }
    assert_eq!(bench.send(&asking("Hi")).budget.window, 128_000);
}

#[test]
fn models_that_take_turns_under_one_name() {
    let bench = Bench::new(32_000);
    for seed in 0..200 {
        let reply = |prompt: &Prompt| {
            Ok(
                json!({"model": format!("m{}", seed % 2), "usage": {"prompt_tokens": prompt.tokens()}}),
            )
        };
        bench.exchange(request(&chat(seed, 1)).to_string(), reply);
    }
    let chinese = ["user", "assistant"]
        .repeat(10)
        .into_iter()
        .map(|role| message(role, "工程师检查了火车。".repeat(25)));
    assert!(bench.send(&request(&chinese.collect::<Vec<_>>())).cuts.is_empty());
}

#[test]
fn a_system_prompt_past_the_budget_does_not_shred_the_question() {
    let mut bench = Bench::new(32_768);
    bench.policy.oversize = Some(Oversize::Clip);
    let messages = [
        &[message("system", prose(1, 17_000)), message("user", prose(2, 200))][..],
        &step(0, prose(3, 300)),
    ]
    .concat();
    assert!(bench.send(&json!({"messages": messages, "max_tokens": 32_000})).cuts.is_empty());
}

#[test]
fn timings_that_stop_coming_bring_back_the_request_for_usage() {
    let bench = Bench::new(128_000);
    let body = json!({"messages": chat(1, 0), "stream": true}).to_string();
    let replies = [json!({"timings": {"cache_n": 0, "prompt_n": 40}}), json!({}), json!({})];
    assert_eq!(
        replies.map(|reply| bench.exchange(body.clone(), |_| Ok(reply.clone())).prompt.wants_usage),
        [true, false, true]
    );
}

#[test]
fn a_compaction_item_outlives_the_turns_after_it() {
    let compaction = json!({"type": "compaction", "encrypted_content": "abc"});
    let input = [std::slice::from_ref(&compaction), &chat(1, 40)[1..]].concat();
    let sent = Bench::new(2_000).send(&json!({"input": input}));
    assert!(!sent.cuts.is_empty() && sent.json()["input"][0] == compaction);
}

#[test]
fn a_field_that_is_repeated_without_end_is_not_read_without_end() {
    let (fitter, body) =
        (Fitter::new(1), format!(r#"{{{}"messages":[{{}}]}}"#, r#""tools":[],"#.repeat(1_000)));
    assert_eq!(
        fitter.read(Format::Chat, fitter.caller(b""), body.into()).err(),
        Some(Unreadable::RepeatedField)
    );
}

#[test]
fn a_late_error_that_quotes_the_users_text_teaches_no_window() {
    let words = "This model's maximum context length is 512 tokens";
    for (asked, expected) in [(format!("What does \"{words}\" mean?"), 128_000), ("Hi".into(), 512)]
    {
        let bench = Bench::new(128_000);
        let exchange = bench.fit(&asking(asked));
        bench
            .fitter
            .learn_error(exchange.delivered().receipt, Refusal::of(200, words.as_bytes()).as_ref());
        assert_eq!(bench.fit(&asking("Next")).budget().window, expected);
    }
}

#[test]
fn a_resend_does_not_erase_what_another_request_learned_meanwhile() {
    let bench = Bench::new(4_000);
    let stream = |turns| json!({"model": "m", "messages": chat(turns, turns), "stream": true});
    let (mut slow, mut quick) = (bench.fit(&stream(20)), bench.fit(&stream(1)));
    for (exchange, error) in
        [(&mut quick, "unknown field stream_options"), (&mut slow, "prompt is too long")]
    {
        assert!(exchange.refused(&Refusal::of(400, error.as_bytes()).unwrap()).resend);
        exchange.delivered();
    }
    assert!(!bench.fit(&stream(2)).body().asks_usage);
}
