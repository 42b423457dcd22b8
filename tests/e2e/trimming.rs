//! The main path.

use crate::support::*;

#[tokio::test]
async fn a_conversation_goes_on_long_past_its_window() {
    for is_stream in [false, true] {
        let folder = Folder::new();
        let (upstream, mut proxy) = simulated(
            Behaviour::new(2_000),
            &["--window", "2000", "--events", &folder.path("events")],
        );
        let mut last = None;
        for length in 0..80 {
            let answer = ask(&proxy, &with(turns(length), "stream", is_stream)).await;
            let seen = upstream.take_seen();
            assert_eq!((answer.status, seen.len()), (200, 1), "{}", answer.text());
            assert_eq!(
                answer.figure("dropped").unwrap() as usize + seen[0].prompt.messages.len(),
                2 * length + 2
            );
            assert!(
                length < 10 || answer.figure("estimate").unwrap().abs_diff(seen[0].tokens) < 40
            );
            assert_eq!(answer.text().contains("prompt_tokens"), !is_stream);
            last = Some(answer);
        }
        let last = last.unwrap();
        assert_eq!(
            (last.figure("budget"), last.header("x-trimtab-budget-source")),
            (Some(1_750), "explicit")
        );
        assert_eq!(
            [last.figure("cleared"), last.figure("clipped"), last.figure("retries")],
            [Some(0); 3]
        );
        assert!(last.figure("original-estimate").unwrap() > 9_000);
        assert_eq!(metric(&proxy, "samples_total", "taken").await, 80.0);
        let moved = metric(&proxy, "plans_total", "moved").await as usize;

        terminate(&mut proxy).await;
        let events: Vec<Value> =
            folder.read("events").lines().map(|line| line.parse().unwrap()).collect();
        let names: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
        assert_eq!(names, [vec!["context:budget"], vec!["context:trim"; moved]].concat());
        assert!(
            (10..25).contains(&moved)
                && events.iter().all(|it| it["conversation"] == events[0]["conversation"])
        );
        logged(&proxy, events[1]["request_id"].as_str().unwrap()).await;
    }
}

#[tokio::test]
async fn observing_reports_cuts_and_makes_none() {
    let mock = Mock::accepting();
    let (observer, trimmer) =
        (mock.proxy(&["--window", "2000", "--mode", "observe"]), mock.proxy(&WINDOW));
    let body = with(turns(40), "max_tokens", 1_900).to_string();
    for (proxy, headers) in [(&observer, &[][..]), (&trimmer, &[("x-trimtab-mode", "Observe")])] {
        let answer = ask_with(proxy, headers, body.clone()).await;
        let received = mock.last();
        assert!(
            answer.figure("dropped").unwrap() > 0
                && received.body == body
                && received.header("x-trimtab-mode").is_none()
        );
    }
    assert_eq!(ask_with(&trimmer, &[("x-trimtab-mode", "off")], body).await.status, 400);
}

#[tokio::test]
async fn a_header_can_only_lower_the_cap() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--window", "8000", "--max-prompt-tokens", "1000"]);
    for (header, budget) in [
        ("500", Some(500)),
        ("5000", Some(1_000)),
        ("0", None),
        ("-5", None),
        ("1.5", None),
        ("lots", None),
    ] {
        let answer =
            ask_with(&proxy, &[("x-trimtab-max-prompt-tokens", header)], turns(1).to_string())
                .await;
        assert_eq!((answer.figure("budget"), answer.status == 400), (budget, budget.is_none()));
        assert_eq!(answer.text().contains("x-trimtab-max-prompt-tokens"), budget.is_none());
    }
}

#[tokio::test]
async fn headers_pin_messages_and_list_what_was_cut() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--window", "3000", "--keep-text", "#pin, remember:"]);
    let mut body = turns(60);
    body["messages"][41]["content"] = "Please remember: tea, not coffee.".into();
    let pinning =
        async |pins| ask_with(&proxy, &[("x-trimtab-keep", pins)], body.to_string()).await;
    let answer = pinning("21-22, 900").await;
    let cut = answer.header("x-trimtab-cut");
    let dropped = Vec::from_iter(cut.trim_start_matches("dropped=").split(',').flat_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<usize>().unwrap()..=last.parse().unwrap()
    }));
    assert!([21, 22, 41].iter().all(|it| !dropped.contains(it)) && dropped.contains(&30), "{cut}");
    let sent = mock.last();
    assert_eq!(sent.json()["messages"].as_array().unwrap().len(), 122 - dropped.len());
    assert!(sent.header("x-trimtab-keep").is_none());

    for (pins, complaint) in [("1-100", "pins_do_not_fit"), ("last", "x-trimtab-keep must list")] {
        let answer = pinning(pins).await;
        assert!(answer.status == 400 && answer.text().contains(complaint), "{}", answer.text());
    }
}

#[tokio::test]
async fn rejecting_gives_the_figures_and_sends_nothing() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--window", "2000", "--oversize", "reject"]);
    let answer =
        ask(&proxy, &json!({"messages": [{"role": "user", "content": prose(1, 5_000)}]})).await;
    assert_eq!(
        (answer.status, &answer.json()["error"]["code"]),
        (400, &json!("context_length_exceeded"))
    );
    assert!(
        answer.text().contains("1750")
            && answer.text().contains(answer.header("x-trimtab-estimate"))
    );
    assert!(mock.take().is_empty());
}

#[tokio::test]
async fn folded_tools_are_reported_and_can_be_switched_off() {
    let tool = |n| json!({"type": "function", "function": {"name": format!("t{n}"), "description": prose(n, 400)}});
    let body = json!({"messages": [{"role": "user", "content": "Go"}], "tools": Vec::from_iter((0..12).map(tool))});
    for (setting, folded) in [("true", 12), ("false", 0)] {
        let mock = Mock::accepting();
        let proxy = mock.proxy(&["--window", "4000", "--fold-tools", setting]);
        assert_eq!(ask(&proxy, &body).await.figure("folded"), Some(folded));
        assert_eq!(mock.last().json().to_string().matches("[shortened]").count() as u32, folded);
        assert_eq!(metric(&proxy, "folded_tools_total", "").await, f64::from(folded));
    }
}

#[tokio::test]
async fn results_of_named_tools_are_not_cleared() {
    let mock = Mock::accepting();
    let proxy =
        mock.proxy(&["--window", "4000", "--keep-tools", "plan, notes", "--trim-to", "0.75"]);
    let mut messages = vec![json!({"role": "user", "content": "Go"})];
    for name in ["notes", "read", "read", "read", "read", "read", "read", "read"] {
        messages.push(json!({"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": "{}"}}]}));
        messages.push(json!({"role": "tool", "content": prose(1, 450)}));
    }
    ask(&proxy, &json!({"messages": messages})).await;
    let sent = mock.last().json();
    assert_eq!(
        (&sent["messages"][2], &sent["messages"][4]["content"]),
        (&messages[2], &json!("[Old tool result content cleared]"))
    );
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/full")]
async fn a_full_disk_under_the_events_fails_no_request() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&["--window", "2000", "--events", "/dev/full"]);
    assert_eq!(ask(&proxy, &turns(40)).await.status, 200);
    eventually(async || metric(&proxy, "events_dropped_total", "").await == 2.0).await;
}

#[tokio::test]
async fn a_cut_is_logged_with_its_request() {
    let mock = Mock::accepting();
    let proxy = mock.proxy(&WINDOW);
    let answer = ask(&proxy, &turns(40)).await;
    logged(&proxy, "context:trim").await;
    let log = proxy.log();
    let line = log.lines().find(|line| line.contains("context:trim")).unwrap();
    assert!(line.contains(answer.header("x-trimtab-request-id")));
}

#[tokio::test]
async fn a_body_that_nears_the_limit_is_told_to_compact_and_its_summary_is_served() {
    let (_upstream, proxy) =
        simulated(Behaviour::new(2_000), &["--window", "2000", "--max-body-size", "64KiB"]);
    let mut answers = Vec::new();
    for length in (50..).take_while(|&length| turns(length).to_string().len() < 52 << 10) {
        answers.push(ask(&proxy, &turns(length)).await);
    }
    let refused: Vec<usize> = (0..answers.len()).filter(|&at| answers[at].status != 200).collect();
    let [refused] = refused[..] else { panic!("{refused:?}") };
    assert_eq!(answers[refused].json()["error"]["code"], "context_length_exceeded");
    assert!(answers[refused + 1].figure("estimate").unwrap() > 1_450);
}
