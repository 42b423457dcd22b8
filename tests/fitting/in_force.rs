//! What governs the task outlasts every cut: instructions, settings, the task and decisions.

use std::num::NonZeroU32;

use fastrand::Rng;

use super::growing::{APIS, call, grow, reads};
use super::*;

/// Without excerpts, so that what is found in a prompt was kept and not just quoted.
fn bench(api: (Format, Api)) -> Bench {
    let mut bench = Bench { api: Some(api), ..Bench::new(8_192) };
    (bench.policy.notes, bench.policy.recall) = (0.0, 0.0);
    bench
}

/// In each API, all of `texts` must be in every request that follows `start`.
fn assert_outlasts(start: &[Value], rest: &[Value], texts: &[&str]) {
    for api in APIS {
        let all = grow(&bench(api), &[], &[start, rest, &reads(100..190)].concat());
        assert!(
            all.last().unwrap().1.cuts.dropped > 20,
            "{api:?}: {:?}",
            all.last().unwrap().1.cuts
        );
        for (length, sent) in all.iter().filter(|(length, _)| *length >= start.len()) {
            let lost: Vec<_> = texts.iter().filter(|text| !sent.says(text)).collect();
            assert!(lost.is_empty(), "{api:?}, {length} messages: {lost:?}");
            assert!(sent.prompt.tokens() <= sent.budget.effective_budget);
        }
    }
}

fn first_task() -> Vec<Value> {
    let task = format!("Do not edit anything yet. {}", prose(1, 60));
    [vec![message("user", task)], reads(0..4)].concat()
}

#[test]
fn a_later_instruction_outlasts_a_step_that_fills_the_room() {
    let start = [
        vec![message("system", "Plan only.")],
        first_task(),
        vec![
            message("assistant", "Here is the plan."),
            message("user", "Good."),
            message("system", "Planning has ended."),
        ],
    ];
    assert_outlasts(&start.concat(), &call(50, "read", prose(5, 9_000)), &["Planning has ended."]);
}

#[test]
fn a_later_instruction_is_sent_behind_a_long_first_one_whenever_it_fits() {
    let large_result = call(50, "read", prose(5, 16_000));
    let mut large_call = call(50, "write", "Written.");
    large_call[0]["tool_calls"][0]["function"]["arguments"] =
        json!({"text": prose(5, 15_000)}).to_string().into();
    for (api, filling) in APIS.into_iter().flat_map(|it| [(it, &large_result), (it, &large_call)]) {
        for words in [0, 900] {
            let repeal = format!("Planning has ended. {}", prose(7, words));
            let start = [
                vec![message("system", format!("Plan only. {}", prose(6, 13_500)))],
                first_task(),
                vec![
                    message("assistant", "A plan."),
                    message("user", "Good."),
                    message("system", &*repeal),
                ],
                reads(10..12),
            ]
            .concat();
            let bench = Bench { api: Some(api), ..Bench::new(32_768) };
            let all = grow(&bench, &[], &[&start[..], filling, &reads(100..140)].concat());
            let lacking =
                all.iter().filter(|(length, sent)| *length >= start.len() && !sent.says(&repeal));
            let lacking = Vec::from_iter(lacking.map(|(length, _)| length - start.len()));
            assert!(
                lacking.is_empty() || words > 0 && lacking == [2],
                "{api:?}, {words}: {lacking:?}"
            );
        }
    }
}

#[test]
fn a_later_instruction_returns_for_a_client_that_sends_only_its_newest_messages() {
    let repeal = format!("Planning has ended. {}", prose(7, 900));
    let mut large = call(50, "write", "Written.");
    large[0]["tool_calls"][0]["function"]["arguments"] =
        json!({"text": prose(5, 15_000)}).to_string().into();
    let mut messages = chat(1, 140);
    messages[0] = message("system", format!("Plan only. {}", prose(6, 13_500)));
    messages.extend([message("assistant", "A plan."), message("user", "Good.")]);
    messages.push(message("system", &*repeal));
    let bench = Bench::new(32_768);
    let steps = [reads(10..14), large.into(), reads(100..104)].concat();
    let has_repeal = Vec::from_iter(steps.chunks(2).map(|step| {
        messages.drain(1..3);
        messages.extend_from_slice(step);
        bench.send(&request(&messages)).says(&repeal)
    }));
    assert_eq!(has_repeal, [true, true, true, true, false, true, true, true, true]);
}

#[test]
fn tools_that_pass_the_cap_by_themselves_leave_a_working_history() {
    let tool = |id: usize| {
        let values = Vec::from_iter((0..200).map(|it| format!("choice_{id}_{it}")));
        let parameters = json!({"type": "object", "properties": {"a": {"enum": values}}});
        json!({"type": "function", "function": {"name": format!("t{id}"), "parameters": parameters}})
    };
    let mut bench = Bench::new(200_000);
    bench.policy.max_prompt_tokens = NonZeroU32::new(8_000);
    let all =
        grow(&bench, &Vec::from_iter((0..10).map(tool)), &[first_task(), reads(10..110)].concat());
    assert!(all.iter().all(|(_, sent)| sent.prompt.fixed_tokens > 8_000));
    let history = all[40..].iter().map(|(_, it)| it.prompt.tokens() - it.prompt.fixed_tokens).max();
    assert!((8_000..14_000).contains(&history.unwrap()), "{history:?}");
    assert!((1..15).contains(&all.iter().filter(|(_, sent)| sent.has_moved()).count()));
}

#[test]
fn a_cap_holds_in_a_resumed_conversation_whose_system_prompt_the_rates_overprice() {
    let mut bench = Bench::new(200_000);
    bench.policy.max_prompt_tokens = NonZeroU32::new(24_000);
    // The history costs twice what the system prompt does, and it alone teaches the rates.
    let count = |it: &Prompt| 2 * it.tokens() - 13_000;
    let messages =
        [vec![message("system", prose(0, 13_000))], first_task(), reads(10..90)].concat();
    let lengths = (6..=messages.len()).step_by(2);
    let counts = lengths.map(|end| count(&bench.report(&request(&messages[..end]), count).prompt));
    let largest = counts.max().unwrap();
    assert!((20_000..=24_000).contains(&largest), "{largest}");
}

#[test]
fn a_short_answer_keeps_its_question_and_the_finished_task_goes() {
    let proposal = format!("A: {} B: {} A or B?", prose(2, 80), prose(3, 80));
    let start = [first_task(), vec![message("assistant", &*proposal), message("user", "Do B.")]];
    assert_outlasts(&start.concat(), &[], &[&proposal, "Do B."]);
    let at_length =
        [message("assistant", &*proposal), message("user", format!("Do B. {}", prose(5, 40)))];
    assert_outlasts(&[&first_task(), &at_length[..]].concat(), &[], &[&proposal]);

    let second = [message("assistant", "Done."), message("user", prose(4, 300))];
    let all = grow(&bench(APIS[0]), &[], &[&first_task(), &second[..], &reads(100..190)].concat());
    assert!(!all.last().unwrap().1.says("Do not edit anything yet"));
}

#[test]
fn a_second_task_stays_whole_behind_a_reminder_or_a_nudge() {
    let task = prose(4, 300);
    let start =
        [first_task(), vec![message("assistant", "Done."), message("user", &*task)]].concat();
    let reminder = [message("user", "<system-reminder>The list is empty.</system-reminder>")];
    let nudge = [message("assistant", "Half of it is done."), message("user", "go on")];
    let aside = [message("assistant", "Half of it is done."), message("user", prose(5, 40))];
    let in_users_role = [
        message("assistant", "<read_file>a</read_file>"),
        message("user", format!("[read_file for 'a'] Result:\n{}", prose(6, 300))),
    ];
    for between in [&reminder[..], &nudge, &aside, &in_users_role] {
        assert_outlasts(&start, &[&reads(10..15), between].concat(), &[&task]);
    }
}

#[test]
fn answers_refusals_and_skills_outlast_results() {
    let refusal =
        format!("The user doesn't want to proceed with this tool use. They said: {}", prose(6, 50));
    for (tool, result) in [
        ("AskUserQuestion", prose(5, 60)),
        ("ask_followup_question", prose(5, 60)),
        ("bash", refusal),
        (
            "attempt_completion",
            format!("The user has given feedback.\n<feedback>\n{}\n</feedback>", prose(8, 300)),
        ),
        ("plan_mode_respond", prose(5, 60)),
        ("skill_view", prose(7, 480)),
    ] {
        let failure = format!("FAILED tests/test_user.py::test_access_denied {}", prose(9, 400));
        let failures = (60..70).flat_map(|id| call(id, "bash", &*failure));
        let rest: Vec<Value> = failures.chain(call(51, tool, "Noted.")).collect();
        assert_outlasts(
            &[&first_task(), &call(50, tool, &*result)[..]].concat(),
            &rest,
            &[&result],
        );
    }
}

/// Grows `start`, which is in the terms of Messages, by enough steps to drop all that may go.
fn after_many_steps(start: &[Value], tools: &Value) -> Sent {
    let (bench, mut messages) = (bench(APIS[2]), start.to_vec());
    let send = |step: &[Value]| {
        messages.extend(
            step.iter().flat_map(|it| trimtab_sim::corpus::restate::message(it, Api::Messages)),
        );
        bench.send(&json!({"model": "m", "max_tokens": 500, "tools": tools, "messages": messages}))
    };
    let all: Vec<Sent> = reads(100..190).chunks(2).map(send).collect();
    all.into_iter().next_back().filter(|last| last.cuts.dropped > 50).unwrap()
}

#[test]
fn the_newest_setting_stays() {
    let effort =
        |level| json!({"role": "system", "content": [], "output_config": {"effort": level}});
    let start = [
        message("user", prose(1, 60)),
        effort("low"),
        message("assistant", "Done."),
        message("user", "Think harder."),
        effort("max"),
        message("assistant", "Done."),
        message("user", prose(2, 60)),
    ];
    assert!(after_many_steps(&start, &json!([])).json().to_string().contains(r#""effort":"max""#));
}

#[test]
fn a_reference_that_loads_a_tool_stays() {
    let search = json!({"type": "server_tool_use", "id": "s", "name": "tool_search_tool_regex", "input": {}});
    let references = [json!({"type": "tool_reference", "tool_name": "read"})];
    let found = json!({"type": "tool_search_tool_result", "tool_use_id": "s",
        "content": {"type": "tool_search_tool_search_result", "tool_references": references}});
    let start = [
        message("user", prose(1, 60)),
        message("assistant", vec![search, found, json!({"type": "text", "text": "Found."})]),
        message("user", prose(2, 60)),
    ];
    let tools = json!([{"name": "read", "defer_loading": true, "input_schema": {}}]);
    assert!(after_many_steps(&start, &tools).says("tool_reference"));
}

#[test]
fn a_cap_that_cannot_be_met_does_not_cost_the_users_rules() {
    let mut bench = Bench::new(200_000);
    bench.policy.max_prompt_tokens = NonZeroU32::new(3_200);
    let messages = [
        message("system", prose(1, 3_400)),
        message("user", prose(2, 300)),
        message("user", prose(3, 40)),
    ];
    assert!(bench.send(&request(&messages)).cuts.is_empty());
}

#[test]
fn a_call_to_compact_that_still_offers_tools_gets_all_that_fits() {
    let tools = [json!({"type": "function", "function": {"name": "read"}})];
    let asking =
        [message("user", "Your task is to create a detailed summary of the conversation so far.")];
    for api in APIS {
        let messages =
            [&first_task(), &reads(100..140), &[message("assistant", "Done.")][..], &asking];
        let (_, summary) = grow(&bench(api), &tools, &messages.concat()).pop().unwrap();
        let used = f64::from(summary.prompt.tokens()) / f64::from(summary.budget.effective_budget);
        assert!((0.85..=1.0).contains(&used), "{api:?}: {used}");
    }
}

#[test]
fn no_instruction_is_sent_without_the_later_ones_and_roles_alternate() {
    for (seed, api) in (0..48).zip(APIS.into_iter().cycle()) {
        let (mut random, mut messages, mut rules) = (Rng::with_seed(seed), Vec::new(), Vec::new());
        for turn in 0..random.usize(4..12) {
            messages.push(message("user", prose(turn, random.choice([2, 10, 80, 400]).unwrap())));
            if random.bool() {
                rules.push((messages.len(), format!("Rule {turn}.")));
                let words = random.choice([5, 200, 900]).unwrap();
                messages.push(message("system", format!("Rule {turn}. {}", prose(turn, words))));
            }
            for id in 10 * turn..10 * turn + random.usize(..6) {
                let tool = random.choice(["read", "read", "todo_write", "ask_user"]).unwrap();
                messages.extend(call(
                    id,
                    tool,
                    prose(id, random.choice([5, 200, 900, 5_000]).unwrap()),
                ));
            }
            messages.push(message("assistant", prose(turn, random.usize(3..300))));
        }
        messages.pop();
        let bench = Bench { window: Some(Window::new(4_096, Source::Explicit)), ..bench(api) };
        for (length, sent) in grow(&bench, &[], &messages) {
            let given = rules.iter().filter(|(at, _)| *at < length);
            let is_sent: Vec<bool> = given.map(|(_, rule)| sent.says(rule)).collect();
            assert!(is_sent.is_sorted(), "seed {seed}, {length} messages: {is_sent:?}");
        }
    }
}
