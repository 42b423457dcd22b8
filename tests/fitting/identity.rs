//! Whatever clients do to their requests, a cut moves no more often than growth requires.

use super::*;

const TURNS: usize = 90;

/// How often the cut moves while a chat grows to four times its window.
fn moves(mut disturb: impl FnMut(&Bench, usize, &mut Vec<Value>)) -> usize {
    let bench = Bench::new(3_000);
    let (mut moves, mut last) = (0, Cuts::default());
    for turns in 0..TURNS {
        let mut messages = chat(1, turns);
        disturb(&bench, turns, &mut messages);
        let sent = bench.send(&request(&messages));
        assert!(sent.prompt.tokens() <= sent.budget.effective_budget);
        moves += usize::from(std::mem::replace(&mut last, sent.cuts) != sent.cuts);
    }
    moves
}

fn assert_no_more_moves(disturb: impl FnMut(&Bench, usize, &mut Vec<Value>)) {
    let (plain, disturbed) = (moves(|_, _, _| {}), moves(disturb));
    assert!((8..=14).contains(&plain), "{plain}");
    assert!(disturbed <= plain + 1, "{disturbed} against {plain}");
}

#[test]
fn a_cache_marker_that_moves_to_the_newest_message() {
    assert_no_more_moves(|_, _, messages| {
        let content = &mut messages.last_mut().unwrap()["content"];
        *content =
            json!([{"type": "text", "text": content, "cache_control": {"type": "ephemeral"}}]);
    });
}

#[test]
fn a_clock_in_the_system_prompt() {
    assert_no_more_moves(|_, turn, messages| {
        messages[0] = message("system", format!("It is 10:{turn} now."))
    });
}

#[test]
fn retrieved_text_in_the_last_message_only() {
    assert_no_more_moves(|_, turn, messages| {
        let content = &mut messages.last_mut().unwrap()["content"];
        *content = format!("{}\n\n{}", prose(turn, 150), content.as_str().unwrap()).into();
    });
}

#[test]
fn regenerating_and_editing() {
    assert_no_more_moves(|bench, turn, messages| {
        let mut draft = messages.clone();
        if turn % 2 == 0 {
            *draft.last_mut().unwrap() = message("user", prose(turn, 20));
        }
        bench.send(&request(&draft));
    });
}

#[test]
fn a_title_request_between_turns() {
    assert_no_more_moves(|bench, turn, _| {
        let mut messages = chat(1, turn);
        *messages.last_mut().unwrap() = message("user", "Give this chat a title.");
        bench.send(&json!({"model": "m", "messages": messages, "max_tokens": 20}));
        bench.send(&asking(format!("Name this chat: {}", prose(turn, 40))));
    });
}

#[test]
fn a_hundred_thousand_one_shot_requests() {
    assert_no_more_moves(|bench, turn, _| {
        for number in (0..50_000).filter(|_| [40, 41].contains(&turn)) {
            let body = format!(
                r#"{{"model":"m","messages":[{{"role":"user","content":"{turn} {number}"}}]}}"#
            );
            let request = bench
                .fitter
                .read(Format::Chat, bench.fitter.caller(bench.caller.as_bytes()), body.into())
                .unwrap();
            let exchange = bench.fitter.fit(
                &request,
                Target::new("upstream", "m", bench.window),
                &bench.policy,
                bench.now,
            );
            let reply = format!(r#"{{"usage":{{"prompt_tokens":{}}}}}"#, exchange.estimate());
            bench.fitter.learn(
                exchange.delivered().receipt,
                Usage::of_reply(Format::Chat, reply.as_bytes()).as_ref(),
            );
        }
    });
}

#[test]
fn a_thousand_interleaved_conversations_that_open_alike() {
    let talks: Vec<Vec<Value>> =
        (0..1_000).map(|seed| [&chat(0, 0)[..], &chat(seed, 14)[2..]].concat()).collect();
    let moves = |talks: &[Vec<Value>]| {
        let bench = Bench::new(1_300);
        let requests = (0..=14)
            .flat_map(|turns| talks.iter().map(move |talk| request(&talk[..2 + 2 * turns])));
        requests.filter(|body| bench.send(body).has_moved()).count() as f64 / talks.len() as f64
    };
    let alone = talks[..20].chunks(1).map(moves).sum::<f64>() / 20.0;
    assert!(alone >= 2.0 && moves(&talks) <= alone + 0.2, "{alone}");
}

#[test]
fn a_plan_is_given_up_when_the_budget_has_grown_well_past_it() {
    let mut bench = Bench::new(100_000);
    let mut dropped = |cap: u32| {
        bench.policy.max_prompt_tokens = cap.try_into().ok();
        bench.send(&request(&chat(1, 60))).cuts.dropped
    };
    let [small, a_little_larger, large, ample] = [2_000, 2_200, 4_000, 50_000].map(&mut dropped);
    assert!(small == a_little_larger && large < small && ample == 0);
}

#[test]
fn a_remembered_prefix_gives_exactly_what_reading_it_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let (warm, policy) = (Fitter::new(1), Policy::default());
    let mut messages = chat(1, 30);
    let mut in_flight = Vec::new();
    for round in 0..400 {
        let at = random.usize(1..messages.len());
        match random.u8(..9) {
            8 => messages.last_mut().unwrap()["content"] = prose(round, 30).into(),
            0 => messages.truncate(at + 1),
            1 => messages[at]["content"] = prose(round, random.usize(..2_000)).into(),
            _ => messages.extend(step(round % 3, prose(round, random.usize(..600)))),
        }
        let tools = json!([{"name": "f", "description": prose(1, 300) + &prose(round / 50, 300)}]);
        let (list, padding) = (json!(messages), " ".repeat(round % 3));
        let body = match round % 2 {
            0 => format!(r#"{{"messages":{list},"tools":{tools}}}"#),
            _ => format!(r#"{{{padding}"tools":{tools},"messages":{list}}}"#),
        };
        let [recalled, read] = [&warm, &Fitter::new(1)].map(|fitter| {
            let request =
                fitter.read(Format::Chat, fitter.caller(b""), body.clone().into()).unwrap();
            let exchange = fitter.fit(
                &request,
                Target::new("", "", Some(Window::new(3_000, Source::Explicit))),
                &policy,
                SystemTime::UNIX_EPOCH,
            );
            (format!("{:?}", exchange.breakdown()), exchange.body().pieces.concat())
        });
        assert!(recalled == read, "round {round}");
        // A transcript is copied while a request still holds it, and otherwise extended in place.
        in_flight.clear();
        if random.bool() {
            in_flight.push(warm.read(Format::Chat, warm.caller(b""), body.into()).unwrap());
        }
    }
}

#[test]
fn two_chats_with_the_same_opening_get_different_ids() {
    let bench = Bench::new(100_000);
    let ids = [1, 2].map(|seed| {
        let mut messages = chat(seed, 3);
        messages[1] = message("user", "Hello");
        [2, 4, 6].map(|length| {
            let exchange = bench.fit(&request(&messages[..length]));
            drop(exchange.delivered());
            exchange.conversation()
        })
    });
    assert!(ids.iter().all(|it| *it == [it[0]; 3]) && ids[0] != ids[1], "{ids:?}");
}
