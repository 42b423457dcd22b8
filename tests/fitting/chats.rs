//! Chats as front ends really send them: slid, polled, corrected and edited.

use super::growing::{APIS, block, grow};
use super::*;

/// The requests that do not start with all of the one before.
fn misses<'a>(all: impl Iterator<Item = &'a Sent>) -> usize {
    let lists = Vec::from_iter(all.map(|it| it.json()["messages"].as_array().unwrap().clone()));
    lists.windows(2).filter(|pair| !pair[1].starts_with(&pair[0])).count()
}

fn id_of(bench: &Bench, messages: &[Value]) -> u64 {
    bench.fit(&request(messages)).conversation()
}

#[test]
fn a_client_that_sends_only_its_newest_messages_keeps_its_cut() {
    for dropped_at_once in [1, 3] {
        let (bench, mut ids) = (Bench::new(8_192), Vec::new());
        let all = Vec::from_iter((60..130).map(|turns: usize| {
            let mut messages = chat(1, turns);
            messages
                .drain(1..1 + 2 * (turns.saturating_sub(70) / dropped_at_once * dropped_at_once));
            ids.push(id_of(&bench, &messages));
            let sent = bench.send(&request(&messages));
            assert!(sent.prompt.tokens() <= sent.budget.effective_budget);
            assert!(sent.says(messages[messages.len() - 2]["content"].as_str().unwrap()));
            sent
        }));
        assert!(ids[1..].iter().all(|&id| id == ids[1]));
        let (missed, moved) =
            (misses(all[20..].iter()), all[20..].iter().filter(|it| it.has_moved()).count());
        assert!((2..=6).contains(&missed) && (2..=6).contains(&moved), "{missed}, {moved}");
    }
}

#[test]
fn a_slid_request_whose_kept_messages_have_changed_is_cut_anew() {
    let bench = Bench::new(8_192);
    let slid = |turns: usize| [&chat(1, 0)[..1], &chat(1, turns)[2 * turns - 139..]].concat();
    (80..84).for_each(|turns| drop(bench.send(&request(&slid(turns)))));
    assert!(!bench.send(&request(&slid(84))).has_moved());
    let mut edited = slid(85);
    edited[125] = message("user", "Something else.");
    assert!(bench.send(&request(&edited)).has_moved());
}

#[test]
fn polls_go_before_an_order_and_are_never_recalled() {
    let order = format!("When the build turns green, tag the release. {}", prose(5, 30));
    let mut messages = chat(1, 4);
    messages.extend([
        message("assistant", "Yes?"),
        message("user", &*order),
        message("assistant", "I will."),
    ]);
    for poll in 0..400 {
        let (day, hour) = (["Monday", "Tuesday", "Friday"][poll / 48 % 3], poll / 2 % 24);
        let time = format!("{day}, 2026-03-{:02} {hour:02}:{:02}", 1 + poll / 48, poll % 2 * 30);
        let text =
            format!("Heartbeat. See if anything needs attention. {} It is {time}.", prose(9, 60));
        messages.extend([message("user", text), message("assistant", "HEARTBEAT_OK")]);
    }
    messages.pop();
    let all = grow(&Bench::new(16_384), &[], &messages);
    assert!(all[6..].iter().all(|it| it.1.json()["messages"][11] == messages[11]));
    assert!(all.iter().all(|it| block(&it.1, "[Excerpts").is_none()));
    let missed = misses(all[all.len() - 200..].iter().map(|it| &it.1));
    assert!((2..=6).contains(&missed), "{missed}");
}

#[test]
fn an_order_is_recalled_with_its_repeal() {
    const ORDER: &str = "Delete the staging bucket when we are done.";
    let repeals = [
        "Actually don't delete anything.",
        "Oh, never mind what I asked for.",
        "Ничего не надо delete.",
    ];
    for (api, repeal) in APIS.into_iter().zip(repeals.into_iter().cycle()) {
        let mut messages = chat(1, 80);
        (messages[21], messages[37]) = (message("user", ORDER), message("user", repeal));
        messages[161] = message("user", "Do what I said about the staging bucket.");
        let mut bench = Bench { api: Some(api), ..Bench::new(4_096) };
        bench.policy.notes = 0.1;
        let sent = grow(&bench, &[], &messages).pop().unwrap().1;
        let text = str::from_utf8(&sent.bytes).unwrap();
        assert!(
            text.contains(ORDER) && text.rfind(repeal) > text.rfind(ORDER),
            "{api:?}: {repeal}"
        );
    }
}

#[test]
fn an_edit_of_an_old_message_stays_in_its_conversation() {
    let (bench, messages) = (Bench::new(4_096), chat(1, 80));
    grow(&bench, &[], &messages);
    let id = id_of(&bench, &messages);
    let cut_short = [&messages[..121], &[message("user", "Let me put it another way.")]].concat();
    let mut in_place = messages.clone();
    in_place[31] = message("user", "I was wrong here.");
    assert_eq!([id_of(&bench, &cut_short), id_of(&bench, &in_place)], [id; 2]);
    assert!(!bench.send(&request(&cut_short)).has_moved());
}

#[test]
fn chats_that_share_only_a_template_are_not_branches() {
    let (bench, template) = (Bench::new(100_000), chat(1, 10));
    let ids = [2, 3].map(|seed| {
        let messages = [&template[..21], &chat(seed, 2)[1..]].concat();
        [22, 24, 26].iter().for_each(|&length| drop(bench.send(&request(&messages[..length]))));
        id_of(&bench, &messages)
    });
    assert_ne!(ids[0], ids[1]);
}
