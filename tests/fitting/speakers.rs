//! The user's words are known wherever they stand, and a program's are not taken for them.

use std::num::NonZeroU32;

use super::growing::{APIS, call, call_with, grow, reads};
use super::*;

const ORDER: &str = "Leave the billing folder alone.";

/// Each request from the one of `from` messages on has all of `texts`, and the last is cut.
#[track_caller]
fn assert_kept(bench: &Bench, messages: &[Value], from: usize, texts: &[&str]) -> Sent {
    let mut all = grow(bench, &[], messages);
    let lacking = all
        .iter()
        .filter(|(length, sent)| *length >= from && !texts.iter().all(|it| sent.says(it)));
    assert_eq!(Vec::from_iter(lacking.map(|it| it.0)), [0; 0], "{:?}", bench.api);
    all.pop().map(|it| it.1).filter(|last| last.cuts.dropped + last.cuts.cleared > 10).unwrap()
}

#[test]
fn words_that_a_result_passes_on_are_kept_and_stay_in_a_result() {
    let reminder = format!(
        "<system-reminder>\nThe user sent a new message while you were working:\n{ORDER}\n\nAddress it.\n</system-reminder>"
    );
    for result in [
        format!("ok\n\n{reminder}"),
        format!("{}\n\n{reminder}", prose(1, 2_500)),
        format!("{}\n\n{reminder}", prose(1, 9_000)),
        format!("{}\nThe user gave feedback:\n<feedback>\n{ORDER}\n</feedback>", prose(1, 900)),
        json!({"status": "denied", "feedback": ORDER}).to_string(),
    ] {
        for api in APIS {
            let start = [
                vec![message("user", prose(2, 60))],
                reads(0..3),
                call(5, "read", &*result).to_vec(),
            ]
            .concat();
            let bench = Bench { api: Some(api), ..Bench::new(8_192) };
            let last =
                assert_kept(&bench, &[&start[..], &reads(10..70)].concat(), start.len(), &[ORDER]);
            let is_users = |it: &&Value| it["role"] == "user" && it.to_string().contains(ORDER);
            assert!(
                api != APIS[0]
                    || !last.json()["messages"].as_array().unwrap().iter().any(|it| is_users(&it))
            );
        }
    }
}

fn in_users_role(heading: &str, ids: std::ops::Range<usize>) -> Vec<Value> {
    let step = |id| {
        [
            message("assistant", prose(id, 30)),
            message("user", format!("{heading}\n{}", prose(id, 300))),
        ]
    };
    ids.flat_map(step).collect()
}

#[test]
fn feedback_in_a_result_in_the_users_role_is_kept() {
    const HEADING: &str = "[read_file for 'a.py'] Result:";
    let feedback = format!("{HEADING}\n{}\n<feedback>\n{ORDER}\n</feedback>", prose(1, 300));
    let mut messages = [
        vec![message("user", format!("<task>{}</task>", prose(2, 60)))],
        in_users_role(HEADING, 0..3),
    ]
    .concat();
    messages.extend([message("assistant", "Reading."), message("user", feedback)]);
    let from = messages.len();
    messages.extend(in_users_role(HEADING, 10..70));
    assert_kept(&Bench::new(8_192), &messages, from, &[ORDER]);
}

#[test]
fn observations_do_not_end_the_task_before_them() {
    let (finished, task) =
        (format!("New task:\n{}", prose(1, 60)), format!("New task:\n{}", prose(2, 60)));
    let mut messages =
        [vec![message("user", &*finished)], in_users_role("Observation:", 10..13)].concat();
    messages.extend([message("assistant", "Done."), message("user", &*task)]);
    let from = messages.len();
    messages.extend(in_users_role("Observation:", 20..70));
    let mut bench = Bench::new(8_192);
    (bench.policy.notes, bench.policy.recall) = (0.0, 0.0);
    assert!(!assert_kept(&bench, &messages, from, &[&task]).says(&finished));
}

#[test]
fn a_pasted_error_does_not_end_the_plan_before_it() {
    let rules = Vec::from_iter((1..=40).map(|at| format!("{at}. Rule {at}: {}", prose(at, 12))));
    let frames: String = (0..30)
        .map(|at| {
            format!("  File \"/app/mod_{at}.py\", line {at}, in run\n    return step(data, {at})\n")
        })
        .collect();
    let traceback = format!(
        "That fails:\n\nTraceback (most recent call last):\n{frames}ValueError: {}",
        prose(50, 60)
    );
    let mut messages =
        [vec![message("user", "Hello.")], reads(0..1), vec![message("assistant", "Hello.")]]
            .concat();
    messages.push(message("user", format!("Follow this plan.\n{}", rules.join("\n"))));
    messages.extend(
        [reads(1..5), vec![message("assistant", "Done."), message("user", traceback)]].concat(),
    );
    messages.extend((10..190).flat_map(|id| call(id, "read", prose(id, 700))));
    let mut bench = Bench::new(200_000);
    bench.policy.max_prompt_tokens = NonZeroU32::new(80_000);
    assert_kept(&bench, &messages, 5, &Vec::from_iter(rules.iter().map(|it| &**it)));
}

#[test]
fn a_task_that_speaks_of_a_summary_is_cut_like_any_other() {
    let tools = [json!({"type": "function", "function": {"name": "read"}})];
    let start =
        [vec![message("user", prose(1, 60))], reads(0..40), vec![message("assistant", "Done.")]]
            .concat();
    let is_cut_anew = |task: &str| {
        let all =
            grow(&Bench::new(8_192), &tools, &[&start[..], &[message("user", task)]].concat());
        all[all.len() - 1].1.has_moved()
    };
    assert!(is_cut_anew("Now summarize the conversation."));
    assert_eq!(
        is_cut_anew("Add a button to summarize the conversation"),
        is_cut_anew("Add a button to send the conversation")
    );
}

#[test]
fn work_that_still_runs_is_in_force_until_it_ends() {
    let command = |is_background: bool| json!({"command": "./serve --port 81", "run_in_background": is_background});
    for (arguments, started, (tool, id, ended)) in [
        (
            command(true),
            "Command running in background with ID: b7x",
            ("KillShell", json!("b7x"), "Killed."),
        ),
        (command(true), "It is now job 4711.", ("stop_job", json!(4711), "Ok.")),
        (
            command(false),
            "Started in the background, PID 4711",
            ("wait", json!(4711), "It has exited."),
        ),
        (
            command(false),
            "Chunk ID: a\nProcess running with session ID 4711\nOutput:\n",
            ("write_stdin", json!(4711), "Process exited with code 0\nOutput:\n"),
        ),
        (
            command(false),
            r#"{"session_id": 4711, "output": ""}"#,
            ("write_stdin", json!(4711), r#"{"exit_code": 0, "output": ""}"#),
        ),
    ] {
        let mut bench = Bench::new(8_192);
        (bench.policy.notes, bench.policy.clear_after_turns) = (0.0, u32::MAX);
        let start = [
            vec![message("user", prose(1, 60))],
            call_with(0, "Bash", arguments, started).to_vec(),
            reads(1..40),
        ]
        .concat();
        assert_kept(&bench, &start, 3, &["./serve --port 81", started]);
        let rest =
            [call_with(50, tool, json!({"id": id}), ended).to_vec(), reads(60..100)].concat();
        assert!(
            !grow(&bench, &[], &[start, rest].concat()).pop().unwrap().1.says("./serve"),
            "{started}"
        );
    }
}
