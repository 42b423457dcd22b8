//! When `context:budget` fires.

use super::*;

fn announcements(
    bench: &Bench,
    bodies: impl IntoIterator<Item = Value>,
) -> Vec<(u32, Option<u32>)> {
    let events = bodies.into_iter().flat_map(|body| bench.send(&body).events);
    let budget = |event| match event {
        Event::Budget { budget, previous_budget, .. } => {
            Some((budget.effective_budget, previous_budget))
        }
        _ => None,
    };
    events.filter_map(budget).collect()
}

fn allowing(tokens: usize, messages: Vec<Value>) -> Value {
    json!({"messages": messages, "max_tokens": tokens})
}

#[test]
fn a_steady_conversation_gives_one_whether_trimmed_or_not() {
    let bodies = (0..40).map(|turns| allowing(100, chat(1, turns)));
    assert_eq!(announcements(&Bench::new(2_000), bodies), [(1_900, None)]);
}

#[test]
fn budgets_a_b_a_give_three() {
    let bodies = [100, 200, 100]
        .into_iter()
        .enumerate()
        .map(|(turns, tokens)| allowing(tokens, chat(1, turns)));
    assert_eq!(
        announcements(&Bench::new(2_000), bodies),
        [(1_900, None), (1_800, Some(1_900)), (1_900, Some(1_800))]
    );
}

#[test]
fn a_thousand_like_requests_give_one_and_two_steady_clients_two() {
    assert_eq!(
        announcements(&Bench::new(2_000), (0..1_000).map(|seed| allowing(100, chat(seed, 0))))
            .len(),
        1
    );
    let bodies = (0..20).map(|index| allowing(100 + index % 2, chat(index % 2, index / 2)));
    assert_eq!(announcements(&Bench::new(2_000), bodies).len(), 2);
}

#[test]
fn a_batch_of_allowances_gives_a_few_dozen_but_a_new_window_is_always_news() {
    let mut bench = Bench::new(8_000);
    assert_eq!(announcements(&bench, (1..500).map(|seed| allowing(seed, chat(seed, 0)))).len(), 49);
    for (seed, window) in [(501, 9_000), (502, 8_000), (503, 9_000)] {
        bench.window = Some(Window::new(window, Source::Explicit));
        assert_eq!(announcements(&bench, [allowing(1, chat(seed, 0))]).len(), 1);
    }
}

#[test]
fn a_failed_request_leaves_no_event_and_no_plan() {
    let bench = Bench::new(2_000);
    let failed =
        bench.exchange(request(&chat(1, 40)).to_string(), |_| Err("Internal error".into()));
    assert!(failed.events.is_empty() && !failed.cuts.is_empty());
    let next = bench.send(&request(&chat(1, 40)));
    assert!(next.has_moved() && next.events.len() == 2);
}

#[test]
fn the_cap_applies_to_the_fallback_too() {
    let mut bench = Bench::without_window();
    bench.policy.max_prompt_tokens = 6_000.try_into().ok();
    let event = serde_json::to_value(&bench.send(&asking("Hi")).events[0]).unwrap();
    let expected = json!({
        "event": "context:budget", "source": "fallback", "window": 200_000, "input_limit": null, "reserve": 16_384,
        "derived_budget": 183_616, "max_prompt_tokens": 6_000, "fallback_window": 200_000, "capped": true,
        "effective_budget": 6_000, "previous_budget": null, "allowance": null,
    });
    assert_eq!(event, expected);
}

#[test]
fn a_rewritten_ending_leaves_the_rest_of_the_prefix_reused() {
    let (fitter, policy, mut sketch) = (Fitter::new(1), Policy::default(), Default::default());
    let mut draw = |ending: &str| {
        let body = request(&[chat(1, 20), vec![message("assistant", ending)]].concat()).to_string();
        let request = fitter.read(Format::Chat, fitter.caller(b""), body.into()).unwrap();
        let exchange =
            fitter.fit(&request, Target::new("u", "m", None), &policy, SystemTime::UNIX_EPOCH);
        f64::from(exchange.update_view(&mut sketch).sent.unwrap()) / f64::from(exchange.estimate())
    };
    assert_eq!(draw("One."), 0.0);
    assert!((0.9..1.0).contains(&draw("Two.")));
}
