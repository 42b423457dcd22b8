//! What the model most needs outlasts what is merely newer.

use trimtab_core::{Oversize, Warning};
use trimtab_sim::upstream::text_of;

use super::*;

#[test]
fn every_result_is_seen_once_though_a_note_follows_it() {
    let (bench, mut messages) = (Bench::new(8_192), vec![message("user", "Go")]);
    for round in 0..8 {
        let steps = [0, 1, 2].map(|id| step(3 * round + id, prose(3 * round + id, 1_700)));
        let calls = steps.each_ref().map(|[call, _]| &call["tool_calls"][0]);
        messages.push(json!({"role": "assistant", "tool_calls": calls}));
        messages.extend(steps.map(|[_, result]| result));
        messages.push(message("user", "<environment>Nothing has changed.</environment>"));
        let sent = bench.send(&request(&messages));
        assert!(messages[messages.len() - 4..].iter().all(|it| has(&sent, it)), "round {round}");
    }
}

#[test]
fn the_task_stays_whatever_comes_before_and_after_it() {
    let (task, nudge) = (message("user", prose(0, 150)), message("user", "Keep going."));
    for before in [
        vec![message("user", "Hi"), message("assistant", "Hello!")],
        vec![message("user", prose(9, 400))],
        vec![message("user", prose(9, 400)), message("assistant", "Understood.")],
    ] {
        let (bench, mut messages) =
            (Bench::new(8_192), [&before[..], std::slice::from_ref(&task)].concat());
        for id in 1..60 {
            let [mut call, result] = step(id, prose(id, 1_700));
            call["content"] = prose(id, 200).into();
            messages.extend([call, result]);
            messages.extend((id % 10 == 0).then(|| nudge.clone()));
            let sent = bench.send(&request(&messages));
            assert!(sent.prompt.tokens() <= 7_168);
            assert_eq!(
                sent.json()["messages"].as_array().unwrap()[..=before.len()],
                messages[..=before.len()]
            );
        }
    }
}

fn read(id: usize, words: usize) -> [Value; 2] {
    call(id, "read_file", &format!("src/module_{id}.rs"), prose(id, words))
}

fn call(id: usize, tool: &str, path: &str, result: String) -> [Value; 2] {
    let [mut call, result] = step(id, result);
    call["tool_calls"][0]["function"] =
        json!({"name": tool, "arguments": json!({"path": path}).to_string()});
    [call, result]
}

/// Sends each history of a run, and returns what became of them.
fn run(
    bench: &Bench,
    mut body: Value,
    steps: impl IntoIterator<Item = [Value; 2]>,
) -> (Vec<Sent>, Value) {
    let send = |step| {
        body["messages"].as_array_mut().unwrap().extend(step);
        let sent = bench.send(&body);
        assert!(sent.prompt.tokens() <= sent.budget.effective_budget);
        sent
    };
    (steps.into_iter().map(send).collect(), body)
}

fn has(sent: &Sent, message: &Value) -> bool {
    let text = text_of(&message["content"]);
    sent.json()["messages"]
        .as_array()
        .unwrap()
        .iter()
        .any(|it| text_of(&it["content"]).ends_with(&text))
}

#[test]
fn a_large_opening_outlasts_old_results_and_is_clipped_last() {
    for (words, is_whole) in [(7_900, true), (24_500, false)] {
        let opening = [
            message("system", "Work."),
            message("user", prose(0, words)),
            message("user", "Fix the parser."),
        ];
        let (all, _) =
            run(&Bench::new(32_768), request(&opening), (1..40).map(|id| read(id, 1_200)));
        assert!(
            all.iter().all(|sent| has(sent, &opening[2]))
                && all[38].cuts.dropped + all[38].cuts.cleared > 0
        );
        assert_eq!(has(&all[38], &opening[1]), is_whole);
        assert_eq!(all.iter().any(|sent| sent.warnings == [Warning::OpeningCut]), !is_whole);
        assert!(all[38].prompt.messages[1].tokens > 7_900);
    }
}

#[test]
fn files_that_were_only_acknowledged_outlast_old_chat() {
    let mut opening = vec![message("system", prose(1, 1_200))];
    for (asked, answered) in [(15, 250), (25, 1), (4_600, 14)] {
        opening.extend([
            message("user", prose(asked, asked)),
            message("assistant", prose(answered, answered)),
        ]);
    }
    let files = opening[5].clone();
    opening.push(message("user", "Begin."));
    let turns = (0..30)
        .map(|turn| [message("assistant", prose(turn, 500)), message("user", prose(turn, 30))]);
    let (all, _) = run(&Bench::new(16_384), request(&opening), turns);
    assert!(all[29].cuts.dropped > 20 && all.iter().all(|sent| has(sent, &files)));
}

#[test]
fn an_allowance_of_over_half_the_window_is_no_need() {
    let body = json!({"messages": [message("system", prose(0, 6_400)), message("user", "Go")], "max_tokens": 32_000});
    for (reserve, expected) in [(None, 4_096), (Some(2_000), 2_000)] {
        let mut bench = Bench::new(16_384);
        bench.policy.reserve = reserve;
        for sent in run(&bench, body.clone(), (1..20).map(|id| read(id, 1_500))).0 {
            assert_eq!((sent.budget.reserve, sent.cuts.clipped), (expected, 0));
            assert!((13_000..=16_384).contains(&(sent.prompt.tokens() + sent.prompt.allowance)));
        }
    }
}

#[test]
fn in_little_room_the_model_still_knows_of_every_call() {
    let body = request(&[message("system", prose(0, 20_200)), message("user", "Go")]);
    let (all, _) = run(&Bench::new(32_768), body, (1..=16).map(|id| read(id, 1_100)));
    let sent = all[15].json().to_string();
    assert!(
        all[15].cuts.cleared > 0
            && (1..=16).all(|id| sent.contains(&format!("src/module_{id}.rs")))
    );
}

#[test]
fn the_newest_step_of_a_kept_tool_stays() {
    for (tool, kept) in [("todo_write", vec![]), ("jot", vec!["jot".to_owned()])] {
        let mut bench = Bench::new(8_192);
        bench.policy.keep_tools = kept;
        let lists = [0, 1].map(|id| call(id, tool, &prose(id, 80), prose(id, 30)));
        let writes = (2..14).map(|id| call(id, "write", &prose(id, 1_000), "Written.".into()));
        let (all, _) = run(&bench, asking("Go"), lists.clone().into_iter().chain(writes));
        let sent = all[13].json();
        assert_eq!((&sent["messages"][1], has(&all[13], &lists[1][1])), (&lists[1][0], true));
    }
}

#[test]
fn a_first_request_that_should_fit_is_tried_whole() {
    let code: String = (0..14).map(trimtab_sim::demo::source_file).collect();
    let mut bench = Bench::new(0);
    let tokens = bench.counter.tokenizer.count(&code);
    bench.window = Some(Window::new(tokens * 16_384 / 10_500, Source::Explicit));
    bench.policy.oversize = Some(Oversize::Clip);
    let body = request(&[
        message("user", code),
        message("assistant", "Ok."),
        message("user", "Rewrite them."),
    ]);
    assert_eq!(bench.send(&body).json(), body);
}

#[test]
fn a_long_run_keeps_a_steady_share_of_fresh_content() {
    let (all, _) = run(&Bench::new(32_768), asking("Go"), (1..=250).map(|id| read(id, 1_400)));
    let in_view = |sent: &Sent| {
        sent.prompt.messages.iter().filter(|it| it.tokens > 1_400 && it.tokens < 1_700).count()
    };
    let [early, late] =
        [&all[30..60], &all[220..250]].map(|all| all.iter().map(in_view).sum::<usize>());
    assert!(10 * late >= 7 * early && late >= 30 * 5, "{early} {late}");
}

#[test]
fn a_request_for_a_summary_is_given_all_that_fits() {
    let (bench, tools) = (
        Bench::new(32_768),
        json!([{"type": "function", "function": {"name": "read_file", "description": prose(1, 9_000)}}]),
    );
    let (all, body) = run(
        &bench,
        json!({"model": "m", "messages": [message("user", "Go")], "tools": tools}),
        (1..30).map(|id| read(id, 900)),
    );
    let mut asking = body.clone();
    asking["messages"].as_array_mut().unwrap().push(message("user", "Summarise."));
    asking["tool_choice"] = "none".into();
    let summary = bench.send(&asking);
    // The changed field voids the anchor, so its margin is about a tenth.
    assert!(f64::from(summary.prompt.tokens()) > 0.87 * f64::from(summary.budget.effective_budget));
    assert_eq!(run(&bench, body, [read(30, 5)]).0[0].cuts, all[28].cuts);
}

#[test]
fn a_result_that_says_unchanged_gets_the_first_one_back() {
    for (result, is_notice) in
        [("File unchanged since last read.", true), ("deployment/web unchanged", false)]
    {
        let again = call(99, "read_file", "src/module_1.rs", result.into());
        let (all, _) =
            run(&Bench::new(8_192), asking("Go"), (1..20).map(|id| read(id, 700)).chain([again]));
        let last = all[19].json()["messages"].as_array().unwrap().last().unwrap().clone();
        assert_eq!(text_of(&last["content"]).contains(&prose(1, 700)), is_notice, "{last}");
    }
}

#[test]
fn starving_is_warned_of() {
    let (all, _) = run(&Bench::new(4_096), asking("Go"), (1..4).map(|id| read(id, 5_000)));
    assert_eq!(all.iter().map(|sent| sent.warnings.len()).collect::<Vec<_>>(), [0, 0, 1]);
    assert_eq!(all[2].warnings, [Warning::ResultsClipped]);
    let crowded = request(&[message("system", prose(0, 5_000)), message("user", "Go")]);
    let warnings = Bench::new(4_096).send(&crowded).warnings;
    assert!(
        matches!(warnings[..], [Warning::LittleRoom { size: 4_096, needed: 12_288, .. }]),
        "{warnings:?}"
    );
}
