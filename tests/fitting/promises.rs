//! For any conversation and budget, the promises hold.

use fastrand::Rng;
use trimtab_core::Oversize;
use trimtab_sim::upstream::structure::damage;

use super::*;

/// Turns of every shape, some of which break rules themselves.
pub(super) fn any_conversation(random: &mut Rng) -> Vec<Value> {
    let text = |random: &mut Rng| {
        let words = *random.choice(&[1, 5, 20, 20, 60, 150, 900]).unwrap();
        let text =
            prose(random.usize(..), words) + random.choice(["", " 日本語😀", "\n\t\"\\"]).unwrap();
        if random.u8(..5) == 0 { json!([{"type": "text", "text": text}]) } else { text.into() }
    };
    let mut messages: Vec<Value> = ["system", "developer"][..random.usize(..3)]
        .iter()
        .map(|role| message(role, "Rules."))
        .collect();
    if random.u8(..8) == 0 {
        messages.push(message("assistant", "Hello!"));
    }
    let is_odd = random.u8(..4) == 0;
    for _ in 0..random.usize(1..9) {
        messages.push(message("user", text(random)));
        if is_odd && random.u8(..3) == 0 {
            messages.push(message(random.choice(["system", "user"]).unwrap(), text(random)));
        }
        for _ in 0..random.usize(..5) {
            // Ids repeat from step to step, and results come in any order.
            let mut ids: Vec<usize> = (0..random.usize(1..4)).collect();
            let calls: Vec<Value> =
                ids.iter().map(|&id| step(id, "")[0]["tool_calls"][0].take()).collect();
            messages.push(json!({"role": "assistant", "content": null, "tool_calls": calls, "reasoning_content": "hm"}));
            random.shuffle(&mut ids);
            messages.extend(ids.iter().map(|&id| step(id, text(random))[1].take()));
        }
        if !is_odd || random.u8(..4) > 0 {
            messages.push(message("assistant", text(random)));
        }
    }
    messages
}

#[test]
fn every_request_is_whole_or_validly_cut() {
    let (mut cut, mut whole) = (0, 0);
    let mut bench = Bench::new(0);
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let conversation = any_conversation(&mut random);
        bench.fitter = Fitter::new(seed.into());
        bench.window = Some(Window::new(random.u32(50..4_000), Source::Explicit));
        bench.policy.keep_first = random.bool();
        (bench.policy.notes, bench.policy.recall) = [(0.0, 0.0), (0.25, 0.12)][random.usize(..2)];
        bench.policy.trim_to = random.choice([Some(0.3), None, Some(1.0)]).unwrap();
        let ends: Vec<usize> = (2..conversation.len())
            .filter(|&end| conversation[end]["role"] == "assistant")
            .collect();
        // Forwards, and then back again as a user who regenerates old answers would go.
        let mut previous: Option<Sent> = None;
        for (index, &end) in ends.iter().chain(ends.iter().rev()).enumerate() {
            let body = request(&conversation[..end]).to_string();
            let original = bench.counter.read(Api::Chat, body.as_bytes()).unwrap();
            let sent = bench.send(&request(&conversation[..end]));
            let context = format!("seed {seed}, {end} messages, {:?}", sent.cuts);
            assert!(
                damage(&original, &sent.prompt).is_empty(),
                "{context}: {:?}",
                damage(&original, &sent.prompt)
            );
            assert_eq!(sent.cuts.is_empty(), sent.bytes == body.as_bytes(), "{context}");
            assert!(
                sent.cuts.is_empty()
                    || 2 * original.tokens()
                        > sent.budget.effective_budget - 30.min(sent.budget.effective_budget),
                "{context}"
            );

            let is_verbatim = |it: &&std::sync::Arc<_>| {
                original.messages.iter().any(|theirs| std::sync::Arc::ptr_eq(it, theirs))
            };
            let verbatim = sent.prompt.messages.iter().filter(is_verbatim).count() as u32;
            let Cuts { dropped, cleared, clipped, .. } = sent.cuts;
            let untouched = end as u32 - dropped - cleared - clipped;
            let blocks = String::from_utf8_lossy(&sent.bytes).matches("[End of excerpts]").count();
            assert!((verbatim..=verbatim + blocks as u32).contains(&untouched), "{context}");
            if let Some(previous) = previous.filter(|it| {
                index < ends.len()
                    && !sent.has_moved()
                    && (it.cuts.is_empty() || !sent.cuts.is_empty())
            }) {
                let is_alike = previous
                    .prompt
                    .messages
                    .iter()
                    .zip(&sent.prompt.messages)
                    .all(|(a, b)| a.hash == b.hash);
                assert!(is_alike, "{context}: the prefix changed without an event");
            }
            *if sent.cuts.is_empty() { &mut whole } else { &mut cut } += 1;
            previous = Some(sent);
        }
    }
    assert!(cut > 1_000 && whole > 500, "{cut} cut and {whole} whole");
}

#[test]
fn what_is_not_edited_keeps_its_bytes() {
    let old = format!(
        r#"{{"role":"user","content":"{0}"}} , {{"role":"assistant","content":"{0}"}} ,"#,
        prose(1, 60)
    );
    let head =
        r#" { "seed":9007199254740993, "z":1e400, "enable_thinking" : false, "messages": [ "#;
    let tail = r#"{ "content":"caf\u00e9 \ud83d TASK", "role":"user", "x":{"b":1,"a":18446744073709551617} } ] , "a":0.10 } "#;
    let tail = tail.replace("TASK", &prose(2, 40));
    let mut bench = Bench::new(200);
    (bench.policy.keep_first, bench.policy.notes) = (false, 0.0);
    let sent = bench.exchange(format!(r#"{head}{old}{tail}"#), |_| Err("no".into()));
    assert_eq!(String::from_utf8(sent.bytes).unwrap(), format!("{head}{tail}"));
}

#[test]
fn a_call_and_all_its_results_go_or_stay_together() {
    let mut messages = vec![message("user", "Start")];
    let calls: Vec<Value> = (0..3).map(|id| step(id, "")[0]["tool_calls"][0].take()).collect();
    messages.push(json!({"role": "assistant", "content": prose(1, 300), "tool_calls": calls}));
    messages.extend(
        [(2, 5), (0, 2_000), (1, 5)].map(|(id, words)| step(id, prose(id, words))[1].take()),
    );
    messages.extend([
        json!({"role": "assistant", "function_call": {"name": "old", "arguments": prose(2, 300)}}),
        message("function", "fine"),
    ]);
    messages.extend(step(9, "done"));
    let dropped = |window| {
        let mut bench = Bench::new(window);
        bench.policy.trim_to = Some(0.75);
        bench.send(&request(&messages)).cuts.dropped
    };
    let seen: std::collections::BTreeSet<u32> = (100..3_000).step_by(50).map(dropped).collect();
    assert_eq!(seen, [0, 4, 6].into());
}

#[test]
fn system_and_developer_messages_stay_in_place() {
    let mut messages = chat(1, 200);
    messages.insert(1, message("developer", "Answer in French."));
    let sent = Bench::new(2_000).send(&request(&messages)).json();
    assert_eq!(sent["messages"].as_array().unwrap()[..4], messages[..4]);
}

#[test]
fn what_is_always_kept_is_forwarded_or_clipped_if_it_is_too_large() {
    let mut messages = chat(1, 3);
    messages.extend([message("assistant", "Go on."), message("user", "😀".repeat(3_000))]);
    let mut bench = Bench::new(1_000);
    assert_eq!(
        bench.send(&request(&messages)).json()["messages"],
        json!([messages[0], messages[9]])
    );
    bench.policy.oversize = Some(Oversize::Clip);
    let sent = bench.send(&request(&messages));
    assert!(sent.prompt.tokens() < sent.budget.effective_budget);
    assert!(sent.json().to_string().contains("😀\\n[... "));
}

#[test]
fn five_huge_parallel_results_share_the_room() {
    let calls: Vec<Value> = (0..5).map(|id| step(id, "")[0]["tool_calls"][0].take()).collect();
    let mut messages =
        vec![message("user", "Compare these."), json!({"role": "assistant", "tool_calls": calls})];
    messages.extend((0..5).map(|id| step(id, prose(id, 37_000))[1].take()));
    let sent = Bench::new(128_000).send(&request(&messages));
    assert_eq!((sent.cuts.clipped, sent.cuts.dropped), (5, 0));
    assert!(
        sent.prompt.messages[2..].iter().all(|result| (14_000..20_000).contains(&result.tokens))
    );
}

#[test]
fn an_agent_whose_results_come_as_user_messages_keeps_its_task() {
    let bench = Bench::new(4_096);
    let mut messages = vec![message("system", "You run commands."), message("user", prose(0, 400))];
    for turn in 1..60 {
        messages.extend([
            message("assistant", "cat next.txt"),
            message("user", prose(turn, 50 + turn * 97 % 900)),
        ]);
        let sent = bench.send(&request(&messages));
        assert!(sent.prompt.tokens() <= sent.budget.effective_budget);
        assert_eq!(sent.json()["messages"][1], messages[1]);
    }
}

#[test]
fn tools_and_a_system_prompt_may_take_most_of_the_budget() {
    let mut bench = Bench::new(8_192);
    bench.policy.fold_tools = false;
    let tools =
        json!([{"type": "function", "function": {"name": "f", "description": prose(1, 2_600)}}]);
    let mut moves = 0;
    for turns in 0..60 {
        let mut body = json!({"model": "m", "messages": chat(1, turns), "tools": tools});
        body["messages"][0]["content"] = prose(2, 2_600).into();
        let sent = bench.send(&body);
        assert!((5_600..=7_168).contains(&sent.prompt.tokens()), "{}", sent.prompt.tokens());
        moves += usize::from(sent.has_moved());
    }
    assert!((5..=20).contains(&moves), "{moves}");
}

#[test]
fn an_allowance_that_fills_the_window_is_lowered_and_costs_no_history() {
    let body =
        json!({"messages": chat(1, 5), "max_tokens": 8_192, "max_completion_tokens": 100_000});
    let sent = Bench::new(8_192).send(&body);
    assert!(sent.cuts.is_empty());
    assert!((7_000..=8_192 - sent.prompt.tokens()).contains(&sent.prompt.allowance));
    assert_eq!(sent.json()["max_tokens"], sent.json()["max_completion_tokens"]);
    let beyond_a_guess = json!({"messages": chat(1, 5), "max_tokens": 300_000});
    assert_eq!(Bench::without_window().send(&beyond_a_guess).json(), beyond_a_guess);
}

#[test]
fn odd_messages_are_priced_and_forwarded() {
    let body = request(&[
        json!({"role": "user", "content": [{"type": "reasoning", "whatever": [prose(1, 100), 1, null]}, "bare", 7]}),
        json!({"role": "assistant", "content": null, "tool_calls": null, "function_call": null}),
        json!({"role": "critic", "tool_calls": [null, {}], "content": {"text": "<|endoftext|>"}}),
        json!({"role": "user"}),
    ]);
    let sent = Bench::new(8_192).send(&body);
    assert_eq!(sent.json(), body);
    assert!(sent.estimate > 110);
}
