//! Anthropic's Messages API.

use fastrand::Rng;
use trimtab_core::{ReplyStart, StreamReader, Unreadable};
use trimtab_sim::upstream::blocks::refusal;
use trimtab_sim::upstream::structure::damage;

use super::*;

fn bench(window: u32) -> Bench {
    Bench { api: Some((Format::Messages, Api::Messages)), ..Bench::new(window) }
}

fn text(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

fn thinking(signature: &str) -> Value {
    json!({"type": "thinking", "thinking": prose(7, 60), "signature": signature})
}

fn block_step(id: usize, before: &[Value], words: usize) -> [Value; 2] {
    let call = json!({"type": "tool_use", "id": format!("c{id}"), "name": "run", "input": {"path": format!("src/f{id}.rs")}});
    let result = json!({"type": "tool_result", "tool_use_id": format!("c{id}"), "content": prose(id, words)});
    [message("assistant", [before, &[call]].concat()), message("user", vec![result])]
}

fn mark(message: &mut Value) {
    if message["content"].is_string() {
        message["content"] = json!([{"type": "text", "text": message["content"]}]);
    }
    let last = message["content"].as_array_mut().unwrap().last_mut().unwrap();
    last["cache_control"] = json!({"type": "ephemeral"});
}

fn strictly(binds: bool) -> impl Fn(&Prompt) -> Answer {
    move |prompt| refusal(prompt, binds).map_or(Ok(usage(prompt.tokens())), |why| Err(why.into()))
}

fn any_conversation(random: &mut Rng) -> Vec<Value> {
    let mut messages = Vec::new();
    for turn in 0..random.usize(2..8) {
        messages.push(message("user", prose(turn, random.usize(3..200))));
        for id in 10 * turn..10 * turn + random.usize(..6) {
            messages.extend((random.u8(..6) == 0).then(|| message("system", prose(id, 40))));
            let mut before = vec![thinking("s"); random.usize(..2)];
            if random.u8(..6) == 0 {
                before.push(json!({"type": "server_tool_use", "id": format!("s{id}"), "name": "web_search", "input": {}}));
            }
            let [call, mut result] = block_step(id, &before, random.choice([5, 80, 700]).unwrap());
            result["content"]
                .as_array_mut()
                .unwrap()
                .extend((random.u8(..4) == 0).then(|| text(prose(id, 9))));
            messages.extend([call, result]);
            if before.last().is_some_and(|it| it["type"] == "server_tool_use") {
                let found = json!({"type": "web_search_tool_result", "tool_use_id": format!("s{id}"), "content": []});
                messages.extend(block_step(1_000 + id, &[found], 5));
            }
        }
        messages.push(message("assistant", prose(turn, 50)));
    }
    messages
}

#[test]
fn every_cut_keeps_the_rules_and_a_moving_mark_moves_none() {
    let (mut plain, mut marked, mut cut) = (bench(0), bench(0), 0);
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let conversation = any_conversation(&mut random);
        let window = Some(Window::new(random.u32(900..4_000), Source::Explicit));
        for bench in [&mut plain, &mut marked] {
            (bench.fitter, bench.window) = (Fitter::new(1), window);
        }
        for end in (1..conversation.len()).filter(|&end| conversation[end]["role"] == "assistant") {
            let mut messages = conversation[..end].to_vec();
            let unmarked = plain.send(&request(&messages));
            (0..3)
                .map(|_| random.usize(..end))
                .chain([end - 1])
                .for_each(|at| mark(&mut messages[at]));
            let (body, context) =
                (request(&messages).to_string(), format!("seed {seed}, {end} messages"));
            let original = marked.counter.read(Api::Messages, body.as_bytes()).unwrap();
            let sent = marked.exchange(body, strictly(false));
            assert_eq!(refusal(&sent.prompt, false), None, "{context}");
            assert_eq!(damage(&original, &sent.prompt), [].into(), "{context}");
            assert_eq!((sent.cuts, sent.estimate), (unmarked.cuts, unmarked.estimate), "{context}");
            let text = sent.json().to_string();
            for id in (0..80).map(|id| format!("\"s{id}\"")) {
                let uses = |text: &str| text.matches(&id).count();
                assert!(
                    [0, uses(&json!(messages).to_string())].contains(&uses(&text)),
                    "{context}"
                );
            }
            cut += usize::from(sent.cuts.dropped > 0);
        }
    }
    assert!(cut > 200, "{cut}");
}

#[test]
fn a_mark_that_is_cut_moves_to_the_next_message_that_is_kept() {
    let mut messages = chat(1, 60)[1..].to_vec();
    mark(&mut messages[10]);
    let sent = bench(3_000).send(&request(&messages)).json();
    assert_eq!(sent.to_string().matches("cache_control").count(), 1);
    assert_eq!(sent["messages"][2]["content"][0]["cache_control"], json!({"type": "ephemeral"}));
}

#[test]
fn an_upstream_that_binds_signatures_refuses_once_and_newer_thinking_is_kept() {
    let (mut bench, mut messages) = (bench(6_000), vec![message("user", "Go")]);
    let (mut resends, mut kept) = (0, 0);
    for id in 0..70 {
        // In the end the whole history fits again, and what was signed over a part of it is void.
        bench.window = bench.window.filter(|_| id < 60);
        let sent = bench.exchange(request(&messages).to_string(), strictly(true));
        assert!(sent.sample.is_some_and(|it| it.is_believed()), "step {id}: {:?}", sent.sample);
        if id > 0 && !sent.has_moved() {
            assert_eq!(sent.prompt.blocks[sent.prompt.blocks.len() - 2].signatures.len(), 1);
            kept += 1;
        }
        resends += sent.resends;
        messages.extend(block_step(id, &[thinking(&sent.prompt.signature())], 300));
    }
    assert!(resends == 1 && kept > 45, "{resends} {kept}");
}

#[test]
fn thinking_stays_where_it_is_wanted_back() {
    let (bench, mut messages) = (bench(4_000), vec![message("user", "Go")]);
    for id in 0..30 {
        messages.extend(block_step(id, &[thinking("s")], 300));
        let is_bound = id < 15;
        let sent = bench.exchange(request(&messages).to_string(), |prompt| {
            let signed = prompt.blocks.iter().filter(|it| !it.signatures.is_empty()).count();
            match () {
                () if is_bound && id > 0 && signed == prompt.blocks.len() / 2 && id == 14 => {
                    Err("The block is bound to a different conversation".into())
                }
                () if !is_bound && signed < prompt.blocks.len() / 2 => Err(
                    "The `content[].thinking` in the thinking mode must be passed back to the API."
                        .into(),
                ),
                () => Ok(usage(prompt.tokens())),
            }
        });
        assert!(sent.sample.is_some());
        assert_eq!(sent.resends, u32::from([14, 15].contains(&id)), "step {id}");
    }
}

#[test]
fn what_the_request_means_is_the_last_to_go() {
    let addition =
        message("system", vec![json!({"type": "tool_addition", "tool": {"name": "late"}})]);
    let compaction = json!({"type": "compaction", "content": "So far, all is well."});
    let mut messages = vec![message("user", "Go")];
    messages.extend(block_step(0, &[thinking("first")], 300));
    for id in 1..60 {
        messages.extend((id == 5).then(|| addition.clone()));
        messages.extend(block_step(
            id,
            &[if id == 9 { compaction.clone() } else { text(prose(id, 200)) }],
            300,
        ));
    }
    let body =
        json!({"messages": messages, "thinking": {"type": "enabled", "budget_tokens": 1_024}});
    let sent = bench(4_000).exchange(body.to_string(), strictly(false));
    assert!(sent.cuts.dropped > 70 && sent.sample.is_some());
    let kept = sent.json()["messages"].to_string();
    assert!(
        sent.json()["messages"][1] == messages[1]
            && kept.contains(&addition.to_string())
            && kept.contains(&compaction.to_string())
    );
}

#[test]
fn an_allowance_is_reserved_only_once_it_proves_to_be_checked() {
    let body = json!({"messages": chat(1, 80)[1..], "max_tokens": 8_000, "thinking": {"type": "enabled", "budget_tokens": 7_000}});
    let mut bench = bench(16_000);
    bench.takes_any_allowance = true;
    assert_eq!(bench.send(&body).json(), body);
    let checking = |prompt: &Prompt| match (prompt.tokens(), prompt.allowance) {
        (tokens, allowance) if tokens + allowance <= 16_000 => Ok(usage(tokens)),
        (tokens, allowance) => Err(format!(
            "input length and `max_tokens` exceed context limit: {tokens} + {allowance} > 16000"
        )),
    };
    for resends in [1, 0] {
        let sent = bench.exchange(body.to_string(), checking);
        assert_eq!(
            (sent.resends, sent.budget.reserve, sent.prompt.allowance),
            (resends, 8_000, 8_000)
        );
    }
}

#[test]
fn the_count_is_taken_from_the_event_that_tells_the_truth() {
    let start =
        |usage: Value| json!({"type": "message_start", "message": {"content": [], "usage": usage}});
    let delta = |usage: Value| json!({"type": "message_delta", "delta": {}, "usage": usage});
    let input = |tokens: u32| json!({"input_tokens": tokens});
    let cached = json!({"input_tokens": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 10});
    let search =
        json!({"type": "content_block_start", "content_block": {"type": "server_tool_use"}});
    let mut edited = delta(input(100));
    edited["context_management"] = json!({"applied_edits": [{"type": "clear_tool_uses_20250919"}]});
    for (events, sample) in [
        (vec![start(cached.clone()), delta(json!({"output_tokens": 5}))], Sample::Taken),
        (vec![start(cached), delta(input(10))], Sample::Taken),
        (vec![start(input(0)), delta(input(100))], Sample::Taken),
        (vec![start(input(70)), delta(input(100))], Sample::Taken),
        (vec![start(input(100)), search.clone(), delta(input(9_000))], Sample::Taken),
        (vec![start(input(0)), search, delta(input(100))], Sample::Searched),
        (vec![start(input(100)), edited], Sample::Searched),
        (vec![start(input(100))], Sample::Absent),
    ] {
        let mut reader = StreamReader::new(Format::Messages, false);
        events
            .iter()
            .for_each(|event| reader.push(format!("event: e\ndata: {event}\n\n").into(), drop));
        let Bench { fitter, policy, now, window, .. } = bench(8_000);
        let request = fitter
            .read(Format::Messages, fitter.caller(b""), asking(prose(1, 85)).to_string().into())
            .unwrap();
        let receipt =
            fitter.fit(&request, Target::new("", "", window), &policy, now).delivered().receipt;
        assert_eq!(reader.usage().unwrap().prompt_tokens(), Some(100), "{events:?}");
        assert_eq!(fitter.learn(receipt, reader.usage()).sample, sample, "{events:?}");
    }
}

#[test]
fn a_stream_may_open_with_a_refusal_and_a_thread_is_left_alone() {
    let opening = "data: {\"type\":\"message_start\"}\n\ndata: {\"type\":\"ping\"}\n\n";
    assert!(matches!(ReplyStart::of(Format::Messages, opening.as_bytes()), ReplyStart::Undecided));
    for last in [
        json!({"type": "error", "error": {"message": "prompt is too long"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}}),
    ] {
        let opening =
            ReplyStart::of(Format::Messages, format!("{opening}data: {last}\n\n").as_bytes());
        assert!(matches!(opening, ReplyStart::Error(Some(refusal)) if refusal.figures().is_some()));
    }
    let (fitter, body) =
        (Fitter::new(1), json!({"thread": {"type": "continue"}, "messages": chat(1, 0)}));
    let read = fitter.read(Format::Messages, fitter.caller(b""), body.to_string().into());
    assert_eq!(read.err(), Some(Unreadable::OnServer("thread")));
}

#[test]
fn a_reply_that_used_a_servers_tool_is_not_recalled() {
    const FACT: &str = "The locker's combination is 4417.";
    let search = [
        json!({"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}),
        json!({"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}),
    ];
    for before in [&search[..], &[]] {
        let mut messages = chat(1, 110);
        messages.retain(|it| it["role"] != "system");
        messages[21] = message("assistant", [before, &[text(FACT)]].concat());
        *messages.last_mut().unwrap() = message("user", "What was the combination of my locker?");
        let sent = bench(4_096).send(&request(&messages)).json().to_string();
        assert_eq!(sent.contains(FACT), before.is_empty());
    }
}

#[test]
fn tiny_images_in_a_clipped_result_stay_whole() {
    let data = "iVBORw0KGg".repeat(25);
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}});
    let [call, mut result] = block_step(1, &[], 0);
    result["content"][0]["content"] = [vec![image; 3], vec![text(prose(1, 9_000))]].concat().into();
    for window in (300..1_500).step_by(50) {
        let sent =
            bench(window).send(&request(&[message("user", "Go"), call.clone(), result.clone()]));
        let body = sent.json().to_string();
        assert_eq!(
            body.matches(&format!(r#""data":"{data}""#)).count(),
            body.matches("base64").count(),
            "{body}"
        );
    }
}
