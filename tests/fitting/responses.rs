//! What is particular to the Responses API.

use trimtab_core::Unreadable;

use super::*;

fn agent_run(steps: usize) -> Vec<Value> {
    let step = |id: usize| {
        let (call, output) = [
            ("function_call", "function_call_output"),
            ("custom_tool_call", "custom_tool_call_output"),
            ("shell_call", "shell_call_output"),
        ][id % 3];
        let result =
            if id % 3 == 2 { json!([{"stdout": prose(id, 150)}]) } else { prose(id, 150).into() };
        [
            json!({"type": "reasoning", "id": format!("rs_{id}"), "summary": []}),
            json!({"type": call, "call_id": format!("c{id}"), "name": "run", "arguments": "{}"}),
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": format!("Step {id}")}]}),
            json!({"type": output, "call_id": format!("c{id}"), "output": result}),
        ]
    };
    [message("user", "Go")].into_iter().chain((0..steps).flat_map(step)).collect()
}

#[test]
fn items_that_need_each_other_go_or_stay_together() {
    let input = agent_run(40);
    for window in (600..6_000).step_by(300) {
        let sent =
            Bench::new(window).exchange(json!({"input": input}).to_string(), |_| Err("no".into()));
        let kept = sent.json()["input"].as_array().unwrap().clone();
        assert!(!sent.cuts.is_empty() && kept[0] == input[0] && kept.len() % 4 == 1);
        for (sent, original) in kept[1..]
            .iter()
            .rev()
            .zip(input.iter().rev())
            .filter(|(sent, original)| sent != original)
        {
            assert!(original["type"].as_str().unwrap().ends_with("_output"));
            assert!(
                sent["call_id"] == original["call_id"]
                    && ["[Old", "[..."]
                        .iter()
                        .any(|mark| sent["output"].to_string().contains(mark))
            );
        }
    }
}

#[test]
fn instructions_tools_and_the_output_format_are_fixed_cost() {
    let bench = Bench::new(100_000);
    let text = prose(1, 1_000);
    for body in [
        json!({"input": text}),
        json!({"input": "Hi", "instructions": text}),
        json!({"input": "Hi", "tools": [{"type": "function", "name": "f", "description": text}]}),
        json!({"input": "Hi", "text": {"format": {"type": "json_schema", "description": text}}}),
    ] {
        assert!((1_000..1_300).contains(&bench.estimate(&body)));
    }
    let sent = bench.send(&json!({"input": "Hi", "max_output_tokens": 3_000}));
    assert_eq!(sent.budget.reserve, 3_000);
}

#[test]
fn encrypted_reasoning_is_priced_by_its_reported_size_and_not_as_text() {
    let bench = Bench::new(100_000);
    let mut input = agent_run(1);
    input[1]["encrypted_content"] = "gAAAAB".repeat(50_000).into();
    assert!(bench.estimate(&json!({"input": input})) < 400);
    let reply = json!({"usage": {"input_tokens": 9, "output_tokens": 3_000, "output_tokens_details": {"reasoning_tokens": 2_980}}});
    bench.exchange(json!({"input": input[..1]}).to_string(), |_| Ok(reply.clone()));
    assert!((3_100..3_400).contains(&bench.estimate(&json!({"input": input}))));
}

#[test]
fn a_history_on_the_server_is_left_alone() {
    let fitter = Fitter::new(1);
    let read = |body: Value| {
        fitter
            .read(Format::Responses, fitter.caller(b""), body.to_string().into())
            .err()
            .map(Unreadable::label)
    };
    for (key, value) in [
        ("previous_response_id", json!("resp_1")),
        ("conversation", json!({"id": "conv_1"})),
        ("prompt", json!({"id": "pmpt_1"})),
        ("truncation", json!("auto")),
        ("context_management", json!([{"type": "compaction"}])),
    ] {
        assert_eq!(read(json!({"input": "Hi", key: value})), Some(key));
        assert_eq!(read(json!({"input": "Hi", key: null})), None);
    }
    assert_eq!(
        read(json!({"input": [{"type": "item_reference", "id": "msg_1"}]})),
        Some("item_reference")
    );
    assert_eq!(read(json!({"input": "Hi", "truncation": "disabled"})), None);
}
