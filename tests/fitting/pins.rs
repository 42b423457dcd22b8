//! What is pinned is never cut.

use trimtab_core::MessageFate;
use trimtab_sim::corpus::{Conversation, Script};

use super::growing::{APIS, grow, reads};
use super::*;

fn contract() -> String {
    format!("Keep \"this\" für später: {}", prose(77, 900))
}

/// The contract is message 24, after the system prompt is left out.
fn chat_with_contract(exchanges: usize) -> Vec<Value> {
    let mut messages = chat(1, exchanges).split_off(1);
    messages[24] = message("user", contract());
    messages
}

#[test]
fn a_pinned_message_outlasts_a_long_chat_in_every_api() {
    let (messages, pins) =
        (chat_with_contract(120), [(vec![24..=24], vec![]), (vec![], vec!["\"this\" für".into()])]);
    for api in APIS {
        let mut bench = Bench { api: Some(api), ..Bench::new(8_192) };
        assert!(!grow(&bench, &[], &messages).pop().unwrap().1.says(&contract()));
        for (by_index, by_text) in pins.clone() {
            (bench.policy.keep_messages, bench.policy.keep_text) = (by_index, by_text);
            // The first of these pins a message that has been cut already.
            assert!(grow(&bench, &[], &messages).pop().unwrap().1.says(&contract()));
            bench.fitter = Fitter::new(1);
            let all = grow(&bench, &[], &messages);
            assert!(
                all.iter().all(|(length, sent)| *length <= 24 || sent.says(&contract())),
                "{api:?}"
            );
            assert!(all.iter().all(|it| it.1.prompt.tokens() <= it.1.budget.effective_budget));
            assert!((4..=16).contains(&all.iter().filter(|it| it.1.has_moved()).count()));
        }
    }
}

#[test]
fn a_pin_brings_back_what_was_cut_at_once() {
    let (mut bench, messages) = (Bench::new(8_192), chat_with_contract(120));
    assert!(!grow(&bench, &[], &messages).pop().unwrap().1.says(&contract()));
    bench.policy.keep_messages = vec![24..=24, 5_000..=u32::MAX];
    assert!(bench.send(&request(&messages)).says(&contract()));
    assert!(!bench.send(&request(&messages)).has_moved());
}

#[test]
fn a_call_and_its_result_are_pinned_together() {
    let messages = [vec![message("user", "Go.")], reads(0..60)].concat();
    for (api, index) in APIS.into_iter().flat_map(|api| [(api, 5), (api, 6)]) {
        let mut bench = Bench { api: Some(api), ..Bench::new(8_192) };
        bench.policy.keep_messages = vec![index..=index];
        let sent = grow(&bench, &[], &messages).pop().unwrap().1;
        assert!(sent.says(&prose(2, 300)) && !sent.says(&prose(3, 300)), "{api:?}, {index}");
    }
}

#[test]
fn only_the_users_own_words_pin() {
    let mut messages = chat(1, 120);
    let marked = |seed| format!("#keep {}", prose(seed, 600));
    messages[20] = message("assistant", marked(1));
    messages[23] =
        message("user", format!("<system-reminder>{}</system-reminder> Go on.", marked(2)));
    messages.splice(24..24, step(0, marked(3)));
    let mut bench = Bench::new(8_192);
    (bench.policy.keep_text, bench.policy.recall) = (vec!["#keep".into()], 0.0);
    let sent = bench.send(&request(&messages));
    assert!((1..=3).all(|seed| !sent.says(&marked(seed))));
}

#[test]
fn pins_that_cannot_fit_are_refused_under_a_cap_too() {
    for cap in [None, Some(4_000)] {
        let mut bench = Bench::new(if cap.is_some() { 100_000 } else { 4_096 });
        bench.policy.max_prompt_tokens = cap.and_then(|it: u32| it.try_into().ok());
        let mut excess = |last| {
            bench.policy.keep_messages = vec![1..=last];
            bench.fit(&request(&chat(1, 100))).excess_pins()
        };
        assert_eq!(excess(10), None);
        assert!(excess(120).is_some_and(|tokens| tokens > 6_000));
    }
}

#[test]
fn the_stretches_name_exactly_the_messages_that_were_cut() {
    let mut messages = [vec![message("user", "Go.")], reads(0..40)].concat();
    // In Anthropic's API these share a message with the result before them.
    messages.insert(21, message("user", "Mind the tests."));
    messages.extend(step(99, prose(99, 9_000)));
    for ((format, api), trim_to) in APIS.into_iter().flat_map(|it| [(it, None), (it, Some(0.75))]) {
        let mut bench = Bench::new(8_192);
        (bench.policy.trim_to, bench.policy.notes) =
            (trim_to, if trim_to.is_some() { 0.0 } else { 0.5 });
        let conversation = Conversation { messages: messages.clone(), ..Conversation::default() };
        let body = Script::new(&conversation, api).body("m", messages.len(), 500);
        let list = |bytes: &[u8]| {
            let body: Value = serde_json::from_slice(bytes).unwrap();
            body.get("messages").unwrap_or(&body["input"]).as_array().unwrap().clone()
        };
        let read =
            bench.fitter.read(format, bench.fitter.caller(b""), body.clone().into()).unwrap();
        let exchange =
            bench.fitter.fit(&read, Target::new("u", "m", bench.window), &bench.policy, bench.now);
        let (stretches, mut sent) =
            (exchange.stretches(), list(&exchange.body().pieces.concat()).into_iter());
        for (index, original) in (0..).zip(list(body.as_bytes())) {
            let fate =
                stretches.iter().find(|it| (it.first..=it.last).contains(&index)).map(|it| it.fate);
            if fate != Some(MessageFate::Dropped) {
                let own = sent.next().unwrap();
                let has_notes = own.to_string().contains("[Excerpts of");
                assert!(
                    has_notes || (own == original) == fate.is_none(),
                    "{api:?}, {index}: {fate:?}"
                );
            }
        }
        assert!(sent.next().is_none() && stretches.len() > 1, "{api:?}");
    }
}
