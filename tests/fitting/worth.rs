//! What the model most needs outlasts what is merely newer.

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
        let sent = bench.send(&request(&messages)).json()["messages"].as_array().unwrap().clone();
        assert_eq!(sent[sent.len() - 5..], messages[messages.len() - 5..], "round {round}");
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
