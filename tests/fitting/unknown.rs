//! What is not understood is kept, and what carries a call's id stays with that call.

use fastrand::Rng;

use super::*;

fn typed_step(id: usize, result: String) -> [Value; 2] {
    let id = format!("c{id}");
    [
        json!({"type": "function_call", "call_id": id, "name": "run", "arguments": "{}"}),
        json!({"type": "function_call_output", "call_id": id, "output": result}),
    ]
}

/// What would be sent, which the simulator need not be able to read.
fn fitted(window: u32, list: &str, messages: &[Value]) -> (Vec<Value>, Sent) {
    let sent =
        Bench::new(window).exchange(json!({list: messages}).to_string(), |_| Err("no".into()));
    (sent.json()[list].as_array().unwrap().clone(), sent)
}

#[test]
fn an_unknown_item_or_part_is_never_lost_or_parted_from_its_call() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (list, make): (_, fn(usize, String) -> _) =
            if random.bool() { ("input", typed_step) } else { ("messages", step) };
        let mut messages = vec![message("user", "Go")];
        for id in 0..30 {
            messages.extend(make(id, prose(id, 200)));
            if random.u8(..4) == 0 {
                messages
                    .extend([message("assistant", prose(id, 90)), message("user", prose(id, 30))]);
            }
        }
        let mut planted = Vec::new();
        for number in 0..3 {
            let at = random.usize(..messages.len());
            let mut novel = json!({"type": "novel", "mark": format!("<{number}>")});
            let earlier = messages[..at]
                .iter()
                .rev()
                .filter_map(|it| it.get("call_id").or(it.get("tool_call_id")));
            let call = earlier.take(random.usize(..3)).last().cloned();
            if let Some(id) = &call {
                novel[random.choice(["call_id", "tool_use_id", "toolCallId", "id"]).unwrap()] =
                    id.clone();
            }
            match messages[at]["content"].take() {
                text @ Value::String(_) if messages[at]["role"] != "tool" => {
                    messages[at]["content"] = json!([{"type": "text", "text": text}, novel]);
                }
                content => {
                    messages[at]["content"] = content;
                    messages[at].as_object_mut().unwrap().retain(|_, value| !value.is_null());
                    let whole = json!({"role": "novel", "content": [&novel]});
                    messages.insert(at, if list == "input" { novel } else { whole });
                }
            }
            planted.push((format!("<{number}>"), call));
        }
        let (kept, sent) = fitted(6_000, list, &messages);
        let text = json!(kept).to_string();
        assert!(!sent.cuts.is_empty() && sent.estimate <= 5_250);
        for (mark, call) in planted {
            assert!(text.contains(&mark), "seed {seed}: {mark} is lost");
            assert!(
                call.is_none_or(|id| text.matches(&id.to_string()).count() >= 3),
                "seed {seed}: {mark}"
            );
        }
    }
}

#[test]
fn tools_and_settings_among_the_items_are_counted_and_kept() {
    let tools =
        json!([{"type": "function", "name": "run", "parameters": {"const": prose(1, 2_000)}}]);
    let tools = json!({"type": "additional_tools", "role": "developer", "tools": tools});
    let update = json!({"type": "configuration_update", "reasoning": {"effort": "high"}});
    let mut input = vec![tools.clone(), message("developer", "Rules.")];
    input.extend_from_slice(&chat(1, 150)[1..]);
    input.splice(8..8, [update.clone(), tools.clone()]);
    let (kept, sent) = fitted(8_192, "input", &input);
    assert_eq!((&kept[..4], &kept[4..6]), (&input[..4], &[update, tools][..]));
    assert!(kept.len() < 40 && sent.estimate > 5_000);
}

#[test]
fn only_unknown_items_that_overflow_by_themselves_go_and_the_oldest_first() {
    let note = |id| json!({"type": "novel", "body": prose(id, 300)});
    let input: Vec<Value> = (0..40).flat_map(|id| [message("user", "Go"), note(id)]).collect();
    let (kept, sent) = fitted(4_000, "input", &input);
    let notes: Vec<Value> = kept.into_iter().filter(|it| it["type"] == "novel").collect();
    assert!(sent.estimate <= 3_500 && notes.len() >= 3);
    assert_eq!(notes, (40 - notes.len()..40).map(note).collect::<Vec<_>>());
}

#[test]
fn calls_and_results_that_are_parts_of_chat_messages_are_paired() {
    let mut messages = vec![message("user", "Go")];
    for id in 0..40 {
        let name = format!("c{id}");
        messages.extend([
            message("assistant", json!([{"type": "tool_use", "id": name, "name": "run", "input": {"a": prose(id, 150)}}])),
            message("user", json!([{"type": "tool_result", "tool_use_id": name, "content": prose(id, 300)}])),
        ]);
        let (kept, sent) = fitted(4_096, "messages", &messages);
        assert!(sent.estimate <= 3_584 && kept[0] == messages[0] && kept.len() % 2 == 1);
        assert!(
            kept[1..]
                .chunks(2)
                .all(|it| it[0]["content"][0]["id"] == it[1]["content"][0]["tool_use_id"])
        );
    }
}

#[test]
fn a_result_with_a_shape_of_its_own_is_clipped_inside_that() {
    let output = json!([{"stdout": prose(1, 12_000), "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]);
    for kind in ["shell_call_output", "novel_result"] {
        let call = json!({"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}});
        let input =
            [message("user", "Go"), call, json!({"type": kind, "call_id": "c", "output": output})];
        let (kept, sent) = fitted(8_192, "input", &input);
        assert!(sent.cuts.clipped == 1 && sent.estimate < 7_168, "{kind}");
        assert_eq!(kept[2]["output"][0]["outcome"], output[0]["outcome"]);
    }
}

#[test]
fn a_message_of_many_small_parts_is_clipped() {
    let parts: Vec<Value> =
        (0..4_000).map(|seed| json!({"type": "text", "text": prose(seed, 16)})).collect();
    let mut bench = Bench::new(32_000);
    bench.policy.oversize = Some(trimtab_core::Oversize::Clip);
    let sent = bench.send(&asking(parts.clone()));
    assert!((10_000..28_000).contains(&sent.prompt.tokens()) && sent.error() < 0.15);
    let kept = sent.json()["messages"][0]["content"].as_array().unwrap().clone();
    assert_eq!((kept.first(), kept.last()), (parts.first(), parts.last()));
}

#[test]
fn what_is_bound_to_the_allowance_stays_under_it() {
    for path in [
        "thinking_budget",
        "thinking_token_budget",
        "thinking/budget_tokens",
        "reasoning/max_tokens",
        "chat_template_kwargs/thinking_budget",
        "extra_body/google/thinking_config/thinkingBudget",
    ] {
        let (bench, mut seen) = (Bench::new(8_192), std::collections::BTreeSet::new());
        for turns in 0..40 {
            let mut body = json!({"messages": chat(1, turns), "max_tokens": 6_000});
            *path.split('/').fold(&mut body, |value, key| &mut value[key]) = 5_000.into();
            let sent = bench.send(&body).json();
            let bound = sent.pointer(&format!("/{path}")).unwrap().as_u64();
            assert!(bound < sent["max_tokens"].as_u64(), "{path} at {turns}");
            seen.insert(bound.unwrap());
        }
        assert!(seen.len() > 2 && seen.contains(&5_000), "{seen:?}");
    }
}
