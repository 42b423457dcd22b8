//! Room for an agent: unused tools are folded, and the reserve goes by what replies need.

use fastrand::Rng;

use super::growing::{APIS, call, grow, reads};
use super::*;

fn tool(name: &str, words: usize) -> Value {
    let about = |seed| format!("Caf\u{e9} \"{name}\"\n\u{1F600} {}", prose(seed, words / 4));
    let data = json!({"description": about(1)});
    let properties = json!({
        "description": {"type": "string", "description": about(2), "maxLength": 9},
        "mode": {"enum": [data], "default": data, "description": about(3)},
        "items": {"type": "array", "items": {"anyOf": [{"description": about(4), "minimum": 1}]}},
    });
    let parameters = json!({"type": "object", "properties": properties, "required": ["mode"]});
    json!({"type": "function", "function": {"name": name, "description": prose(words, words), "parameters": parameters}})
}

/// About 4,500 tokens.
fn tools() -> Vec<Value> {
    let others = (0..7).map(|n| tool(&format!("tool_{n}"), 100 + 20 * n));
    [tool("read", 200)].into_iter().chain(others).collect()
}

fn definitions(sent: &Sent) -> Vec<Value> {
    let all = sent.json()["tools"].as_array().unwrap().clone();
    all.iter().map(|it| it.get("function").unwrap_or(it).clone()).collect()
}

fn folded(sent: &Sent) -> Vec<String> {
    let is_folded = |it: &Value| it.to_string().contains("[shortened]");
    let names = definitions(sent).into_iter().filter(is_folded);
    names.map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

/// The two may differ only in descriptions, each of which keeps its start and marks its gaps.
fn assert_only_prose_differs(key: &str, original: &Value, sent: &Value) {
    match (original, sent) {
        (Value::String(whole), Value::String(start)) if key == "description" => {
            let mut parts = start.split(" [shortened]");
            let rest = whole.strip_prefix(parts.next().unwrap()).unwrap();
            let rest = parts.fold(rest, |rest, part| match part {
                "" => "",
                part => rest.split_once(part).unwrap().1,
            });
            assert_eq!(rest, "", "a gap is not marked");
        }
        (Value::Object(original), Value::Object(sent)) if key != "default" => {
            assert!(original.keys().eq(sent.keys()));
            original.iter().for_each(|(key, it)| assert_only_prose_differs(key, it, &sent[key]));
        }
        (Value::Array(original), Value::Array(sent)) if key != "enum" => {
            assert_eq!(original.len(), sent.len());
            original.iter().zip(sent).for_each(|(a, b)| assert_only_prose_differs("", a, b));
        }
        _ => assert_eq!(original, sent),
    }
}

#[test]
fn only_the_prose_of_unused_tools_changes_and_only_at_a_cut() {
    for (seed, api) in (0..16).zip(APIS.into_iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let names: Vec<String> = (0..random.usize(6..12)).map(|n| format!("tool_{n}")).collect();
        let tools: Vec<Value> = names.iter().map(|it| tool(it, random.usize(20..300))).collect();
        let called: Vec<&str> = (0..30).map(|step| &*names[random.usize(..=step / 10)]).collect();
        let steps = called.iter().enumerate().flat_map(|(id, name)| call(id, name, prose(id, 400)));
        let messages: Vec<Value> = [message("user", "Go.")].into_iter().chain(steps).collect();
        let all = grow(&Bench { api: Some(api), ..Bench::new(10_000) }, &tools, &messages);

        let restated = |it| trimtab_sim::corpus::restate::tool(it, api.1);
        let original: Value = tools.iter().map(restated).collect();
        for pair in all.windows(2) {
            let [(_, before), (length, sent)] = pair else { unreachable!() };
            assert_only_prose_differs("", &original, &sent.json()["tools"]);
            assert_eq!(folded(sent).len() as u32, sent.cuts.folded);
            assert!(sent.prompt.tokens() <= sent.budget.effective_budget && sent.error() < 0.1);
            if sent.has_moved() {
                assert!(folded(sent).iter().all(|it| !called[..length / 2].contains(&&**it)));
            } else {
                assert_eq!(sent.prompt.fixed_hash, before.prompt.fixed_hash, "seed {seed}");
            }
        }
        assert!(all[0].1.json()["tools"] == original && all[30].1.cuts.folded > 0, "seed {seed}");
    }
}

#[test]
fn a_first_request_is_folded_to_fit_and_alike_in_each_conversation() {
    let mut bench = Bench::new(4_096);
    let send = |bench: &Bench, seed| {
        bench.send(&json!({"tools": tools(), "messages": [message("user", prose(seed, 30))]}))
    };
    let (first, second) = (send(&bench, 1), send(&bench, 2));
    assert!(first.prompt.tokens() < first.budget.effective_budget && first.cuts.folded == 8);
    assert_eq!(first.prompt.fixed_hash, second.prompt.fixed_hash);

    bench.policy.keep_tools = vec!["tool_1".into()];
    assert_eq!(send(&bench, 3).cuts.folded, 7);
    bench.policy.fold_tools = false;
    assert_eq!(send(&bench, 1).json()["tools"], json!(tools()));
}

#[test]
fn the_longest_are_folded_first_and_no_further_than_needed() {
    let mut tools = [tool("long", 60), tool("short", 60)];
    tools[0]["function"]["description"] = prose(1, 4_000).into();
    let sent = Bench::new(16_384).send(&json!({"tools": tools, "messages": chat(1, 100)}));
    assert_eq!(folded(&sent), ["long"]);
    assert!(definitions(&sent)[0]["description"].as_str().unwrap().len() > 1_500);
}

#[test]
fn a_tool_that_is_asked_for_or_whose_call_failed_is_whole_at_once() {
    let start = [vec![message("user", "Go.")], reads(0..20)].concat();
    let choice = json!({"type": "function", "function": {"name": "tool_3"}});
    for (ending, choice, stays_folded) in [
        (call(50, "tool_3", "Done.").to_vec(), json!("auto"), true),
        (call(50, "tool_3", "Error: `mode` is required").to_vec(), json!("auto"), false),
        (
            vec![message("assistant", "Done."), message("user", "<task>Now use tool_3.</task>")],
            json!("auto"),
            false,
        ),
        (reads(50..51), choice, false),
    ] {
        let bench = Bench::new(8_192);
        assert!(
            folded(&grow(&bench, &tools(), &start).pop().unwrap().1).contains(&"tool_3".into())
        );
        let messages = [&start[..], &ending].concat();
        let sent = bench.send(&json!({"model": "m", "max_tokens": 500, "tools": tools(), "tool_choice": choice, "messages": messages}));
        assert_eq!(folded(&sent).contains(&"tool_3".into()), stays_folded, "{ending:?}");
    }
}

#[test]
fn the_members_of_a_namespace_are_folded() {
    let members: Vec<Value> =
        tools().iter().map(|it| trimtab_sim::corpus::restate::tool(it, Api::Responses)).collect();
    let tools = json!([{"type": "namespace", "name": "all", "description": "All of them.", "tools": members}]);
    let item = json!({"type": "additional_tools", "role": "developer", "tools": tools});
    let added = Bench::new(4_096).send(&json!({"input": [item, message("user", "Hello.")]}));
    assert_only_prose_differs("", &item, &added.json()["input"][0]);
    assert!(added.cuts.folded == 8 && added.says("[shortened]"));
    let sent = Bench::new(4_096).send(&json!({"tools": tools, "input": "Hello."}));
    assert_only_prose_differs("", &tools, &sent.json()["tools"]);
    assert!(sent.cuts.folded == 8 && sent.prompt.tokens() < sent.budget.effective_budget);
}

/// What is sent of a tool with these descriptions, where tools are folded as far as they go.
fn deepest(api: (Format, Api), description: &str, parameter: &str) -> String {
    let parameters = json!({"type": "object", "properties": {"it": {"description": parameter}}});
    let function = json!({"name": "it", "description": description, "parameters": parameters});
    let tools = [tools(), vec![json!({"type": "function", "function": function})]].concat();
    let messages = [vec![message("user", "Go.")], reads(0..3)].concat();
    let (_, sent) =
        grow(&Bench { api: Some(api), ..Bench::new(4_096) }, &tools, &messages).remove(3);
    assert!(sent.cuts.folded >= 7);
    let tool = definitions(&sent).pop().unwrap();
    let schema = tool.get("parameters").unwrap_or(&tool["input_schema"]);
    let texts = [&tool["description"], &schema["properties"]["it"]["description"]];
    assert_only_prose_differs("description", &description.into(), texts[0]);
    assert_only_prose_differs("description", &parameter.into(), texts[1]);
    texts.map(|it| it.as_str().unwrap()).join("\n\n")
}

#[test]
fn short_descriptions_stay_whole() {
    let short = format!("{}. Irreversible: ask the user first.", prose(1, 18));
    for api in APIS {
        let sent = deepest(api, &prose(2, 300), "In cents, not dollars.");
        assert!(sent.ends_with(" [shortened]\n\nIn cents, not dollars."), "{sent}");
        let sent = deepest(api, &short, &prose(2, 300));
        assert!(
            sent.starts_with(&format!("{short}\n\n")) && sent.ends_with("[shortened]"),
            "{sent}"
        );
    }
}

#[test]
fn lists_of_values_and_warnings_outlast_the_prose_around_them() {
    let about = prose(3, 60);
    let agents = format!(
        "Agent types:\n- explore: {about}\n- **code-reviewer**: {about}\n  * `plan` ({about})"
    );
    let skills =
        format!("<skill>\n  <name>pdf</name>\n  <about>{about}</about>\n<name>\nxlsx\n</name>");
    for (needed, kept) in [
        (&*agents, &["\nAgent types:\n- explore:", "\n- **code-reviewer**:", "\n  * `plan`"][..]),
        (&skills, &["<name>pdf</name>", "<name>\nxlsx\n</name>"]),
        ("Modes:\n\n1. fast\n2. caf\u{e9} \u{2014} slow", &["Modes:\n\n1. fast\n2. caf\u{e9}"]),
        ("One of low, medium or high.", &["One of low, medium or high."]),
        ("Use \"asc\" or \"desc\" here.", &["Use \"asc\" or \"desc\" here."]),
        ("Формат: json | csv", &["Формат: json | csv"]),
        ("Irreversible: ask the user first.", &["Irreversible: ask the user first."]),
    ] {
        let text = format!("{}\n\n{needed}\n{}", prose(1, 120), prose(2, 120));
        let sent = deepest(APIS[0], &text, &text);
        assert!(kept.iter().all(|it| sent.matches(it).count() == 2), "{sent}");
        assert!(sent.len() < text.len() / 2, "{sent}");
    }
}

#[test]
fn tools_that_openai_reserves_are_left_alone() {
    let member = |name| trimtab_sim::corpus::restate::tool(&tool(name, 400), Api::Responses);
    let namespace = |name| json!({"type": "namespace", "tools": [member("spawn")], "name": name});
    let tools =
        json!([namespace("collaboration"), member("web.run"), namespace("own"), member("browser")]);
    let sent = Bench::new(4_096).send(&json!({"tools": tools, "input": "Hello."})).json();
    let is_whole: Vec<bool> = (0..4).map(|at| sent["tools"][at] == tools[at]).collect();
    assert_eq!(is_whole, [true, true, false, false]);
}

#[test]
fn a_large_allowance_reserves_what_replies_have_needed() {
    let (bench, mut messages) = (Bench::new(32_768), vec![message("user", "Go.")]);
    let mut reserve_after = |step: usize, is_cut_off: bool, reply: u32| {
        let body = json!({"model": "m", "max_tokens": 32_000, "messages": messages});
        let sent = bench.exchange(body.to_string(), |prompt| {
            let reply = if is_cut_off { prompt.allowance } else { reply };
            Ok(json!({"usage": {"prompt_tokens": prompt.tokens(), "completion_tokens": reply}}))
        });
        assert!((31_000..=32_768).contains(&(sent.prompt.tokens() + sent.prompt.allowance)));
        messages.extend(reads(step..step + 1));
        sent.budget.reserve
    };
    let replies =
        [(false, 300), (false, 3_000), (false, 9_000), (true, 0), (false, 300), (false, 300)];
    let reserves: Vec<u32> =
        replies.iter().enumerate().map(|(step, it)| reserve_after(step, it.0, it.1)).collect();
    assert_eq!(reserves, [4_096, 4_096, 6_144, 8_192, 12_288, 12_288]);
}
