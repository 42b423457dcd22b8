//! A cut breaks no valid request, takes nothing that would have fitted, and frees a stuck session.

use trimtab_core::Oversize;
use trimtab_sim::corpus::restate;

use super::growing::{APIS, reads};
use super::*;

fn in_messages(window: u32) -> Bench {
    Bench { api: Some(APIS[2]), ..Bench::new(window) }
}

fn restated(messages: &[Value], api: Api) -> Vec<Value> {
    messages.iter().flat_map(|it| restate::message(it, api)).collect()
}

fn text(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

fn list(sent: &Sent) -> Vec<Value> {
    sent.json()["messages"].as_array().unwrap().clone()
}

#[test]
fn text_beside_the_openings_last_result_leaves_no_two_user_messages_in_a_row() {
    let mut messages =
        restated(&[vec![message("user", prose(1, 60))], reads(0..2)].concat(), Api::Messages);
    messages[4]["content"].as_array_mut().unwrap().push(text(prose(2, 60)));
    let bench = in_messages(4_096);
    for turn in 0..40 {
        messages.extend([message("assistant", prose(turn, 200)), message("user", prose(turn, 60))]);
        let sent = list(&bench.send(&request(&messages)));
        assert!(sent.windows(2).all(|pair| pair[0]["role"] != pair[1]["role"]), "turn {turn}");
    }
}

#[test]
fn no_citation_outlives_the_position_of_its_document() {
    let document =
        |seed| json!({"type": "document", "source": {"type": "text", "data": prose(seed, 900)}});
    let (bench, mut messages, mut cut) = (in_messages(4_096), Vec::new(), 0);
    for turn in 0..12 {
        messages.push(message("user", vec![document(turn), text(prose(turn, 60))]));
        let sent = bench.send(&request(&messages));
        let blocks: Vec<Value> =
            list(&sent).iter().flat_map(|it| it["content"].as_array().unwrap().clone()).collect();
        let documents: Vec<&Value> = blocks.iter().filter(|it| it["type"] == "document").collect();
        for index in blocks.iter().filter_map(|it| it["citations"][0]["document_index"].as_u64()) {
            assert_eq!(documents.get(index as usize), Some(&&document(index as usize)));
        }
        cut += sent.cuts.dropped;
        let citation =
            json!({"type": "char_location", "document_index": turn, "cited_text": "the"});
        messages.push(message(
            "assistant",
            vec![json!({"type": "text", "text": "So.", "citations": [citation]})],
        ));
    }
    assert!(cut > 0);
}

#[test]
fn an_open_call_stays_and_the_steps_before_its_result_go() {
    let result = |status| {
        message(
            "user",
            vec![
                json!({"type": "tool_result", "tool_use_id": "job", "status": status, "content": status}),
            ],
        )
    };
    let job = message(
        "assistant",
        vec![json!({"type": "tool_use", "id": "job", "name": "build", "input": {}})],
    );
    let (bench, mut messages) =
        (in_messages(8_192), vec![message("user", prose(1, 60)), job.clone(), result("running")]);
    let steps = reads(0..150);
    let last = vec![message("assistant", "Waiting."), result("completed")];
    for step in steps.chunks(2).map(|it| restated(it, Api::Messages)).chain([last]) {
        messages.extend(step);
        let sent = bench.send(&request(&messages));
        assert!(sent.prompt.tokens() <= sent.budget.effective_budget && list(&sent).contains(&job));
    }
}

#[test]
fn a_retry_for_credit_is_cut_as_the_first_try_was() {
    let (bench, mut first) = (in_messages(4_096), Value::Null);
    let messages =
        restated(&[vec![message("user", prose(1, 60))], reads(0..30)].concat(), Api::Messages);
    for length in (1..=messages.len()).step_by(2) {
        first = bench.send(&request(&messages[..length])).json();
    }
    let retry =
        bench.send(&json!({"model": "other", "fallback_credit_token": "t", "messages": messages}));
    assert!(!retry.cuts.is_empty() && retry.json()["messages"] == first["messages"]);
}

#[test]
fn an_explicit_breakpoint_moves_with_the_cut() {
    let mut messages = chat(1, 60);
    let marked =
        json!({"type": "text", "text": "Hello.", "prompt_cache_breakpoint": {"mode": "explicit"}});
    messages[11]["content"] = json!([marked]);
    let sent = Bench::new(4_096).send(&request(&messages));
    assert!(sent.cuts.dropped > 20);
    assert_eq!(sent.json().to_string().matches("prompt_cache_breakpoint").count(), 1);
}

#[test]
fn thinking_that_a_forgotten_cut_voided_is_taken_out_of_a_whole_request() {
    let thinking =
        json!({"type": "thinking", "thinking": "Hm.", "signature": "made over a cut history"});
    let messages = [
        message("user", "Hello."),
        message("assistant", vec![thinking, text("Hi.")]),
        message("user", "Well?"),
    ];
    let sent = in_messages(200_000).exchange(request(&messages).to_string(), |prompt| {
        let refusal = trimtab_sim::upstream::blocks::refusal(prompt, true);
        refusal.map_or(Ok(usage(prompt.tokens())), |why| Err(why.into()))
    });
    assert!(sent.sample.is_some() && sent.resends == 1 && sent.says("Hi."));
}

#[test]
fn what_the_model_is_never_shown_is_not_counted() {
    let tool = |n| json!({"name": format!("t{n}"), "description": prose(n, 400), "input_schema": {}, "defer_loading": true});
    let mut deferring = request(&chat(1, 10)[1..]);
    deferring["tools"] = (0..40).map(tool).collect();
    let summary =
        message("assistant", vec![json!({"type": "compaction", "content": prose(1, 200)})]);
    let compacted = request(&[&chat(1, 200)[1..], &[summary, message("user", "Go on.")]].concat());
    for body in [deferring, compacted] {
        let sent = in_messages(8_192).exchange(body.to_string(), |_| Err("no".into()));
        assert!(sent.cuts.is_empty() && sent.estimate < 2_500, "{}", sent.estimate);
    }
}

#[test]
fn a_paste_is_clipped_only_if_the_window_cannot_hold_it_and_then_little() {
    let bench = Bench { may_truncate: true, ..Bench::new(8_192) };
    (0..8).for_each(|seed| _ = bench.send(&asking(prose(seed, 1_000 + 100 * seed))));
    let (whole, clipped) =
        (bench.send(&asking(prose(10, 7_000))), bench.send(&asking(prose(11, 9_000))));
    assert!(whole.cuts.is_empty() && whole.prompt.tokens() > whole.budget.effective_budget);
    assert!((6_000..7_200).contains(&clipped.prompt.tokens()), "{}", clipped.prompt.tokens());
}

#[test]
fn old_images_go_first_once_a_body_is_refused_for_its_bytes() {
    const LIMIT: usize = 100_000;
    let (data, seen) = ("A".repeat(16_000), message("assistant", "Seen."));
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}});
    let screenshot = json!({"type": "computer_screenshot", "image_url": format!("data:image/png;base64,{data}")});
    let output = json!({"type": "computer_call_output", "call_id": "c", "output": screenshot});
    let too_large = Refusal::of(413, br#"{"error":{"type":"request_too_large"}}"#).unwrap();
    for ((format, api), step) in [
        (APIS[1], [json!({"type": "computer_call", "call_id": "c"}), output]),
        (APIS[2], [seen.clone(), message("user", vec![image, text("Look.")])]),
        (APIS[3], [seen, json!({"role": "user", "content": "Look.", "images": [data]})]),
    ] {
        let (bench, mut messages, mut refusals) =
            (Bench::new(200_000), vec![message("user", "Go.")], 0);
        for _ in 0..20 {
            messages.extend(step.clone());
            let body = json!({api.list(): messages}).to_string().into();
            let read = bench.fitter.read(format, bench.fitter.caller(b""), body).unwrap();
            let mut exchange = bench.fitter.fit(
                &read,
                Target::new("upstream", "m", bench.window),
                &bench.policy,
                bench.now,
            );
            while exchange.body().pieces.concat().len() > LIMIT {
                assert!(exchange.refused(&too_large).resend, "{api:?}");
                refusals += 1;
            }
            exchange.delivered();
            let sent: Value = serde_json::from_slice(&exchange.body().pieces.concat()).unwrap();
            assert_eq!(sent[api.list()].get(messages.len() - 1), messages.last());
        }
        assert!((1..=2).contains(&refusals), "{api:?}: {refusals}");
    }
}

#[test]
fn a_request_beyond_the_tier_sets_a_ceiling_and_a_rate_limit_does_not() {
    let error = |figures: String| {
        format!("Request too large for gpt-4o on tokens per min (TPM): {figures}.")
    };
    let bench = Bench::new(128_000);
    let resends = [120, 121].map(|turns| {
        let sent =
            bench.exchange(request(&chat(1, turns)).to_string(), |prompt| match prompt.tokens() {
                tokens @ 12_001.. => Err(error(format!("Limit 12000, Requested {tokens}"))),
                tokens => Ok(usage(tokens)),
            });
        assert!(sent.sample.is_some());
        sent.resends
    });
    assert_eq!(resends, [1, 0]);
    assert!(Refusal::of(429, error("Limit 12000, Requested 14000".into()).as_bytes()).is_some());
    assert!(
        Refusal::of(429, error("Limit 12000, Used 9000, Requested 4000".into()).as_bytes())
            .is_none()
    );
    assert!(Refusal::of(500, b"the context window is full").is_some());
}

#[test]
fn a_huge_text_is_clipped_after_a_refusal_unless_it_stands_alone() {
    let huge = [message("user", prose(1, 20_000))];
    let with_history =
        [&[message("user", "Read it."), message("assistant", "Reading.")], &huge[..]].concat();
    for (messages, oversize, is_served) in [
        (&with_history[..], None, true),
        (&huge, None, false),
        (&with_history, Some(Oversize::Forward), false),
    ] {
        let mut bench = Bench::new(8_192);
        bench.policy.oversize = oversize;
        let sent = bench.exchange(request(messages).to_string(), |prompt| match prompt.tokens() {
            tokens @ 8_193.. => Err(format!("prompt is too long: {tokens} tokens > 8192 maximum")),
            tokens => Ok(usage(tokens)),
        });
        assert_eq!((sent.sample.is_some(), sent.cuts.clipped), (is_served, is_served.into()));
    }
}
