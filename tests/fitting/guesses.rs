//! Neither a prompt nor its reply is shortened on a guess.

use std::cell::Cell;

use trimtab_tests::foreign_texts;

use super::growing::reads;
use super::*;

const WINDOW: u32 = 32_768;

fn ollama(prompt: &Prompt) -> Answer {
    match prompt.tokens() {
        tokens if tokens <= WINDOW => Ok(usage(tokens)),
        _ if prompt.may_truncate => Ok(usage(WINDOW / 2)),
        _ => Err("the input length exceeds the context length".into()),
    }
}

/// A server that checks the prompt and the allowance together.
fn checking(states_figures: bool) -> impl Fn(&Prompt) -> Answer {
    move |prompt| match (prompt.tokens(), prompt.allowance) {
        (tokens, allowance) if tokens + allowance <= WINDOW => Ok(usage(tokens)),
        (tokens, allowance) if states_figures => Err(format!(
            "maximum context length is {WINDOW} tokens ({tokens} in the messages, {allowance} in the completion)"
        )),
        _ => Err("Your input exceeds the context window of this model.".into()),
    }
}

fn truncating(api: (Format, Api)) -> Bench {
    Bench { api: Some(api), may_truncate: true, ..Bench::new(WINDOW) }
}

#[test]
fn a_first_document_in_any_script_reaches_ollama_whole() {
    for api in [(Format::Ollama, Api::Ollama), (Format::Chat, Api::Chat)] {
        for text in foreign_texts(20_000) {
            let body = asking(&*text);
            let sent = truncating(api).exchange(body.to_string(), ollama);
            assert!((16_000..26_000).contains(&sent.prompt.tokens()), "{}", sent.prompt.tokens());
            assert_eq!((&sent.json()["messages"], sent.resends), (&body["messages"], 0));
            assert_eq!(sent.prompt.may_truncate, api.0 == Format::Chat);
        }
    }
}

#[test]
fn a_document_that_ollama_refuses_is_clipped_and_teaches_no_window() {
    for text in foreign_texts(40_000) {
        let bench = truncating((Format::Ollama, Api::Ollama));
        let sent = bench.exchange(asking(text).to_string(), ollama);
        assert!((6_000..WINDOW).contains(&sent.prompt.tokens()), "{}", sent.prompt.tokens());
        assert_eq!((sent.cuts.clipped, sent.budget.window), (1, WINDOW));
    }
}

#[test]
fn a_foreign_document_costs_no_history_that_fits_beside_it() {
    for api in [(Format::Ollama, Api::Ollama), (Format::Chat, Api::Chat)] {
        let bench = Bench { may_truncate: api.0 == Format::Ollama, ..truncating(api) };
        (0..20).for_each(|turns| drop(bench.send(&request(&chat(1, turns)))));
        let mut messages = chat(1, 20);
        messages.last_mut().unwrap()["content"] = foreign_texts(20_000)[0].as_str().into();
        let sent = bench.send(&request(&messages));
        assert_eq!(sent.json()["messages"], json!(messages));
    }
}

#[test]
fn a_reply_gets_all_that_the_true_prompt_leaves() {
    for text in foreign_texts(8_000) {
        let body = json!({"messages": [message("user", text)], "max_tokens": 32_000});
        let sent = Bench::new(WINDOW).exchange(body.to_string(), checking(true));
        let left = WINDOW - sent.prompt.tokens();
        assert!(
            (left - 250..=left).contains(&sent.prompt.allowance),
            "{left}: {}",
            sent.prompt.allowance
        );
        let is_told = |it: &Event| matches!(it, Event::Budget { allowance, .. } if *allowance == Some(sent.prompt.allowance));
        assert!(sent.events.iter().any(is_told));

        let unchecked = Bench::new(WINDOW).send(&body);
        assert!(unchecked.prompt.allowance >= left && unchecked.resends == 0);

        let bench = Bench::new(WINDOW);
        let sent = bench.exchange(body.to_string(), checking(false));
        assert!(
            sent.sample.is_some() && sent.prompt.allowance > 16_000,
            "{}",
            sent.prompt.allowance
        );
        assert_eq!(bench.send(&asking("Hello")).budget.window, WINDOW);
    }
}

#[test]
fn a_thinking_budget_is_lowered_no_more_than_the_allowance() {
    let thinking = json!({"type": "enabled", "budget_tokens": 63_999});
    let body = json!({"messages": [message("user", prose(1, 2_200))], "max_tokens": 64_000, "thinking": thinking});
    let bench = Bench { api: Some((Format::Messages, Api::Messages)), ..Bench::new(65_536) };
    let sent = bench.send(&body).json();
    let allowance = sent["max_tokens"].as_u64().unwrap();
    assert!((62_000..64_000).contains(&allowance), "{allowance}");
    assert_eq!(sent["thinking"]["budget_tokens"], allowance - 1);
}

#[test]
fn without_an_allowance_the_reserve_grows_to_what_replies_need() {
    for wanted in [6_000, 10_000] {
        let (bench, cut_off) = (Bench::new(WINDOW), Cell::new(0));
        let mut messages = vec![message("user", "Write the reports.")];
        for id in 0..120 {
            // The long replies start once the window is full.
            let wanted = if id < 70 { 50 } else { wanted };
            bench.exchange(request(&messages).to_string(), |prompt| {
                let reply = wanted.min(WINDOW - prompt.tokens());
                cut_off.set(cut_off.get() + u32::from(reply < wanted));
                Ok(json!({"usage": {"prompt_tokens": prompt.tokens(), "completion_tokens": reply}}))
            });
            messages.extend(step(id, prose(id, 900)));
        }
        assert!(cut_off.get() <= wanted / 5_000, "{wanted}: {}", cut_off.get());
    }
}

#[test]
fn a_cache_that_other_requests_have_filled_teaches_nothing_about_the_window() {
    for refusal in [
        r#"{"error":{"code":500,"message":"Context size has been exceeded.","type":"server_error"}}"#,
        r#"{"error":{"code":"context_length_exceeded","message":"Context size has been exceeded."}}"#,
    ] {
        let bench = Bench::new(WINDOW);
        for seed in 0..4 {
            let tries = Cell::new(0);
            bench.exchange(request(&chat(seed, 90)).to_string(), |prompt| {
                let is_full = tries.replace(tries.get() + 1) < 2;
                if is_full { Err(refusal.into()) } else { Ok(usage(prompt.tokens())) }
            });
        }
        for body in [request(&chat(0, 91)), request(&chat(9, 180))] {
            let sent = bench.send(&body);
            assert_eq!((sent.budget.window, sent.cuts.is_empty()), (WINDOW, true));
        }
    }
}

#[test]
fn a_system_message_that_has_lapsed_costs_nothing() {
    let bench = Bench { api: Some((Format::Messages, Api::Messages)), ..Bench::new(8_192) };
    let mut messages = vec![message("user", "Read them all.")];
    for id in 0..16 {
        let step = reads(id..id + 1);
        messages.extend(
            step.iter().flat_map(|it| trimtab_sim::corpus::restate::message(it, Api::Messages)),
        );
        messages.push(json!({"role": "system", "clear_at": "next_user_message", "content": prose(99 + id, 700)}));
        let body = json!({"messages": messages, "max_tokens": 500});
        let shown = |prompt: &Prompt| {
            let earlier = &prompt.messages[..prompt.messages.len() - 1];
            let lapsed = earlier.iter().filter(|it| it.kind == trimtab_sim::upstream::Kind::System);
            prompt.tokens() - lapsed.map(|it| it.tokens).sum::<u32>()
        };
        let sent = bench.report(&body, shown);
        assert_eq!(sent.json(), body, "{id}");
        assert!(id < 2 || off(sent.estimate, shown(&sent.prompt)) < 0.05, "{id}");
    }
}
