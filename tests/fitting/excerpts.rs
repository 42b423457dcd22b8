//! Notes and recall add nothing but markers and the request's own words, each where it may stand.

use fastrand::Rng;
use trimtab_core::Mode;
use trimtab_sim::upstream::text_of;

use super::*;

const END: &str = "[End of excerpts]";
const LABELS: [&str; 6] =
    ["User: ", "Assistant: ", "[Result] ", "[Failed] ", "[Output] run ", "[Call] run "];

/// Every sentence has a name that tells who wrote it, and some share a subject with earlier ones.
fn telling_conversation(random: &mut Rng) -> Vec<Value> {
    let text = |random: &mut Rng, author: &str| {
        let sentence = |_| {
            let (subject, odd) = (random.u8(..40), ["", "\n", " 日本語😀", "\n\t\"\\"]);
            let (words, odd) = (prose(random.usize(..), 8), random.choice(odd).unwrap());
            format!("{author}_{} on topic{subject} {words}.{odd}", random.u32(..))
        };
        let sentences: Vec<String> = (0..40).map(sentence).collect();
        sentences[..random.choice([1, 1, 2, 6, 40]).unwrap()].join(" ")
    };
    let mut messages = vec![message("system", text(random, "system"))];
    for turn in 0..14 {
        messages.push(message("user", text(random, "user")));
        let steps = random.choice([0, 0, 1, 4]).unwrap();
        for id in 0..steps {
            let [mut call, result] = step(10 * turn + id, text(random, "secret"));
            call["tool_calls"][0]["function"]["arguments"] =
                json!({"path": format!("src/file_{turn}_{id}.rs")}).to_string().into();
            messages.extend([call, result]);
        }
        // A reply can echo what its tools returned.
        messages
            .push(message("assistant", text(random, if steps > 0 { "secret" } else { "reply" })));
    }
    messages
}

fn all_text(message: &Value) -> String {
    let function = &message["tool_calls"][0]["function"];
    [&message["content"], &function["name"], &function["arguments"]].map(text_of).join(" ")
}

#[test]
fn what_is_added_is_a_marker_or_an_excerpt_and_each_request_extends_the_last() {
    let (mut bench, mut markers, mut extended) =
        (Bench::new(0), std::collections::BTreeSet::new(), 0);
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let conversation = telling_conversation(&mut random);
        bench.fitter = Fitter::new(seed.into());
        bench.window = Some(Window::new(random.u32(3_000..7_000), Source::Explicit));
        let mut previous: Option<Sent> = None;
        for end in (2..conversation.len()).filter(|&end| conversation[end]["role"] == "assistant") {
            let sent = bench.send(&request(&conversation[..end]));
            assert!(sent.prompt.tokens() <= sent.budget.effective_budget, "seed {seed}");
            let history: String = conversation[..end].iter().map(all_text).collect();
            for message in sent.json()["messages"].as_array().unwrap() {
                let text = text_of(&message["content"]);
                let Some((added, _)) = text.rsplit_once(END) else { continue };
                assert!(
                    message["role"] == "tool"
                        || message["role"] == "user" && !added.contains("secret_")
                );
                assert!(!added.contains("system_"));
                for line in added.lines() {
                    let bare = LABELS.iter().find_map(|it| line.strip_prefix(it)).unwrap_or(line);
                    // Counts of lines and of tokens are markers too.
                    let is_count = line.starts_with("[The window") || line.starts_with("[Lines ");
                    let bare = if is_count { "" } else { bare.split(" (").next().unwrap() };
                    if line.starts_with("[Excerpts")
                        || line.starts_with("[Old tool")
                        || line.starts_with("[The user")
                    {
                        markers.insert(line.to_owned());
                    } else {
                        assert!(
                            bare.split("[...]").all(|it| history.contains(it.trim())),
                            "seed {seed}: {line}"
                        );
                    }
                }
            }
            if let Some(previous) = previous.filter(|_| !sent.has_moved() && !sent.cuts.is_empty())
            {
                assert_eq!(
                    sent.prompt.tokens_shared_with(&previous.prompt),
                    previous.prompt.tokens()
                );
                extended += 1;
            }
            previous = Some(sent);
        }
    }
    assert!((4..=6).contains(&markers.len()) && extended > 200, "{markers:?} {extended}");
}

fn chat_with(fact: &str, question: &str) -> Value {
    let mut messages = chat(1, 110);
    messages[20]["content"] = format!("{} {fact} {}", prose(1, 24), prose(2, 24)).into();
    *messages.last_mut().unwrap() = message("user", question);
    request(&messages)
}

#[test]
fn a_fact_from_200_messages_ago_is_recalled_in_any_script() {
    for (fact, question) in [
        ("The locker's combination is 4417.", "What was the combination of my locker?"),
        ("你的护照号码是 E4417，放在蓝色抽屉里。", "我的护照号码是多少？"),
        ("Вашу собаку зовут Бублик.", "Как зовут мою собаку?"),
    ] {
        let (mut bench, body) = (Bench::new(4_096), chat_with(fact, question));
        let sent = bench.send(&body).json();
        let last = text_of(&sent["messages"].as_array().unwrap().last().unwrap()["content"]);
        assert!(last.contains(fact) && last.ends_with(question), "{last}");
        bench.policy.recall = 0.0;
        assert!(!bench.send(&body).json().to_string().contains(fact));
    }
}

#[test]
fn nothing_is_added_when_both_are_off_or_cuts_are_only_observed() {
    let body = chat_with("The locker's combination is 4417.", "What was the combination?");
    let mut bench = Bench::new(4_096);
    bench.policy.mode = Mode::Observe;
    assert_eq!(bench.send(&body).json(), body);
    let mut bench = Bench::new(4_096);
    (bench.policy.notes, bench.policy.recall) = (0.0, 0.0);
    let (sent, all) = (bench.send(&body).json(), body["messages"].as_array().unwrap());
    assert!(sent["messages"].as_array().unwrap().iter().all(|it| all.contains(it)));
}

#[test]
fn a_replica_writes_the_same_bytes_from_records_that_hold_no_text() {
    let body =
        chat_with("The locker's combination is 4417.", "What was the combination?").to_string();
    let Bench { fitter, policy, window, now, .. } = Bench::new(4_096);
    let (replica, target) = (Fitter::new(1), Target::new("upstream", "m", window));
    let request = fitter.read(Format::Chat, fitter.caller(b""), body.into()).unwrap();
    let exchange = fitter.fit(&request, target, &policy, now);
    let (sent, footprint) = (exchange.body().pieces.concat(), exchange.footprint());
    assert!(exchange.notes_tokens() > 0 && exchange.recalled_tokens() > 0);
    let count = usage(exchange.estimate()).to_string();
    fitter.learn(
        exchange.delivered().receipt,
        Usage::of_reply(Format::Chat, count.as_bytes()).as_ref(),
    );
    for record in fitter.records(&footprint, now) {
        let (key, Some(value)) = (record.key, record.value) else { continue };
        assert!(replica.absorb(key, &value) && !String::from_utf8_lossy(&value).contains("locker"));
    }
    // With other shares, only the shared plan can give the same bytes.
    let mut other = policy.clone();
    (other.notes, other.trim_to) = (0.1, Some(0.5));
    assert!(replica.fit(&request, target, &other, now).body().pieces.concat() == sent);
}

#[test]
fn excerpts_stay_the_same_when_their_texts_move_in_the_body() {
    let mut body = chat_with("The locker's combination is 4417.", "What was the combination?");
    let bench = Bench::new(4_096);
    let history = |body: String| {
        let sent = bench.exchange(body, |prompt| Ok(usage(prompt.tokens())));
        sent.json()["messages"].as_array().unwrap()[1..].to_vec()
    };
    let first = history(body.to_string());
    assert_eq!(json!(first).to_string().matches(END).count(), 2);
    assert_eq!(history(serde_json::to_string_pretty(&body).unwrap()), first);
    body["messages"][0]["content"] = "Help.".into();
    assert_eq!(history(body.to_string()), first);
}

#[test]
fn what_was_said_many_times_is_not_recalled_for_each() {
    let question = "What happened next?";
    let turn = |turn| [message("user", question), message("assistant", prose(turn, 150))];
    let mut messages: Vec<Value> = (0..60).flat_map(turn).collect();
    messages.push(message("user", question));
    let sent = Bench::new(4_096).send(&request(&messages)).json();
    let last = text_of(&sent["messages"].as_array().unwrap().last().unwrap()["content"]);
    assert_eq!(last.matches(question).count(), 1, "{last}");
}
