//! An agent keeps what it has in hand, whole, and nothing is kept to fill the room.

use super::growing::{APIS, call_with, grow, work};
use super::*;

/// Each line takes about 14 tokens.
fn source(name: &str, lines: usize) -> String {
    let line = |at| format!("{name}_{at} = compute_{name}(limit={at}, retries=3)");
    Vec::from_iter((1..=lines).map(line)).join("\n")
}

fn read(id: usize, name: &str, lines: usize) -> [Value; 2] {
    let command = json!({"command": format!("cat {name}.py")});
    call_with(id, "bash", command, source(name, lines))
}

/// Each takes about 1,000 tokens.
fn test_runs(ids: std::ops::Range<usize>) -> Vec<Value> {
    let output = |id| format!("{}\n{id} passed in 1.2s", prose(id, 900));
    ids.flat_map(|id| call_with(id, "bash", json!({"command": "pytest -q"}), output(id))).collect()
}

fn task(seed: usize) -> Value {
    message("user", format!("Task {seed}: {}", prose(seed, 50)))
}

fn first_cut(bench: &Bench, messages: &[Value]) -> Sent {
    grow(bench, &[], messages).into_iter().map(|it| it.1).find(Sent::has_moved).unwrap()
}

#[test]
fn the_current_tasks_file_stays_whole_and_the_finished_tasks_goes() {
    let mut messages = vec![task(1)];
    messages.extend([&read(0, "old", 200)[..], &test_runs(1..11)].concat());
    messages.extend([message("assistant", "That is done."), task(2)]);
    messages.extend([&read(20, "new", 300)[..], &test_runs(21..40)].concat());
    for api in APIS {
        let sent = first_cut(&Bench { api: Some(api), ..Bench::new(32_768) }, &messages);
        let notes = work(&sent).unwrap();
        assert!(notes.contains(&source("new", 300)), "{api:?}: {notes}");
        assert!(!sent.says("old_1 ="), "{notes}");
        assert!(notes.contains("[... only reads, searches and remarks ...]"), "{notes}");
        assert!(notes.contains("22 passed in 1.2s") && sent.says("That is done."), "{notes}");
        assert!(sent.prompt.tokens() < 10_000, "{api:?}: {}", sent.prompt.tokens());
    }
}

#[test]
fn settings_decide_how_much_stays() {
    let messages = [&[task(1)], &read(0, "new", 300)[..], &test_runs(1..40)].concat();
    let cut = |trim_to, notes| {
        let mut bench = Bench::new(32_768);
        (bench.policy.trim_to, bench.policy.notes) = (trim_to, notes);
        first_cut(&bench, &messages)
    };
    let filled = cut(Some(0.8), Policy::default().notes);
    let share = f64::from(filled.prompt.tokens()) / f64::from(filled.budget.effective_budget);
    assert!((0.7..=0.82).contains(&share), "{share}");
    assert!(work(&cut(None, 0.0)).is_none());
    let notes = work(&cut(None, 0.05)).unwrap();
    assert!(notes.contains("[Call]") && !notes.contains("new_1 ="), "{notes}");
}

#[test]
fn a_fresh_result_may_take_the_room_and_a_larger_one_is_a_page() {
    for api in APIS {
        let last = |lines| {
            let messages = [
                &[task(1)],
                &read(0, "small", 200)[..],
                &test_runs(1..16),
                &read(20, "big", lines),
            ]
            .concat();
            let bench = Bench { api: Some(api), ..Bench::new(32_768) };
            grow(&bench, &[], &messages).pop().unwrap().1
        };
        let whole = last(1_250);
        assert!(whole.has_moved() && whole.says(&source("big", 1_250)), "{api:?}");

        let page = last(4_000);
        let shown = (1..=4_000).take_while(|at| page.says(&format!("big_{at} ="))).count();
        let marker = format!("\n[... {} lines cut to fit the context window", 4_000 - shown);
        assert!(page.says(&(source("big", shown) + &marker)), "{api:?}, {shown} lines");
        assert_eq!(str::from_utf8(&page.bytes).unwrap().matches("compute_big").count(), shown);
        let tokens = page.prompt.tokens();
        assert!(tokens > page.budget.effective_budget / 4 * 3, "{api:?}: {tokens}");
    }
}

#[test]
fn a_long_test_run_keeps_its_verdict() {
    let output = format!("{}\n1400 passed in 9.1s", source("case", 4_000));
    let run = call_with(20, "bash", json!({"command": "pytest -v"}), output);
    let messages = [&[task(1)], &test_runs(1..3)[..], &run].concat();
    let sent = grow(&Bench::new(32_768), &[], &messages).pop().unwrap().1;
    assert!(sent.says("case_1 =") && sent.says("1400 passed") && !sent.says("case_2000 ="));
}

#[test]
fn reminders_and_answers_leave_ordinary_history_a_floor() {
    let mut messages = vec![message("system", prose(0, 10_000)), task(1)];
    for id in 0..500 {
        let (tool, result) = match id % 10 {
            9 => ("AskUserQuestion", format!("User has answered: {}", prose(id, 120))),
            _ => ("run", prose(id, 200)),
        };
        messages.extend(call_with(id, tool, json!({"question": prose(id + 1, 20)}), result));
        messages.extend((id % 3 == 2).then(|| message("system", prose(1_000 + id, 100))));
    }
    let sent = grow(&Bench::new(32_768), &[], &messages);
    let moves = sent.iter().rev().take(100).filter(|it| it.1.has_moved()).count();
    assert!((1..=10).contains(&moves), "{moves} of the last 100 requests moved the cut");
}
