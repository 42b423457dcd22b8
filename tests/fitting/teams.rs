//! Strict caps, and callers who share a model.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use trimtab_core::Oversize;
use trimtab_sim::corpus::{Conversation, Script};

use super::growing::{APIS, reads};
use super::*;

fn capped(oversize: Option<Oversize>) -> Bench {
    let mut bench = Bench::new(200_000);
    (bench.policy.max_prompt_tokens, bench.policy.oversize) = (8_000.try_into().ok(), oversize);
    bench
}

/// Why a strict cap of 8,000 cannot hold the request.
fn reason(format: Format, body: impl ToString) -> Option<&'static str> {
    let Bench { fitter, window, policy, now, .. } = capped(Some(Oversize::Reject));
    let request = fitter.read(format, fitter.caller(b""), body.to_string().into()).unwrap();
    let exchange = fitter.fit(&request, Target::new("upstream", "m", window), &policy, now);
    assert_eq!(exchange.is_rejected(), exchange.uncappable().is_some());
    exchange.uncappable().map(|(_, reason)| reason)
}

fn with_part(format: Format, part: &Value) -> Value {
    json!({format.list(): [message("user", json!([part]))]})
}

#[test]
fn a_strict_cap_refuses_attachments_of_unknown_cost() {
    let data = STANDARD.encode("%PDF-1.7 ".repeat(50));
    let url = format!("data:application/pdf;base64,{data}");
    let source = json!({"type": "base64", "media_type": "application/pdf", "data": data});
    let document = json!({"type": "document", "source": source});
    for (format, part, kind) in [
        (Format::Chat, json!({"type": "file", "file": {"file_data": url}}), "file"),
        (
            Format::Chat,
            json!({"type": "image_url", "image_url": {"url": url, "detail": "low"}}),
            "file",
        ),
        (Format::Chat, json!({"type": "input_audio", "input_audio": {"data": data}}), "audio"),
        (Format::Chat, json!({"video_url": {"url": "https://example.com/a"}}), "video"),
        (Format::Responses, json!({"type": "input_file", "file_id": "f"}), "file"),
        (
            Format::Messages,
            json!({"type": "document", "source": {"url": "u", "type": "url"}}),
            "file",
        ),
        (
            Format::Messages,
            json!({"type": "tool_result", "tool_use_id": "c", "content": [document]}),
            "file",
        ),
        (Format::Messages, document, "file"),
    ] {
        assert_eq!(reason(format, with_part(format, &part)), Some(kind), "{part}");
    }
}

#[test]
fn a_strict_cap_refuses_text_wherever_it_stands() {
    for (words, expected) in [(20_000, Some("uncounted_text")), (1_000, None)] {
        let (text, hello) = (prose(1, words), [message("user", "Hello.")]);
        let list: Vec<&str> = text.split(' ').collect();
        let schema = json!({"properties": {"cache_control": {"description": text}}});
        for body in [
            json!({"messages": hello, "chat_template_kwargs": {"context": text}}).to_string(),
            json!({"messages": hello, "chat_template_kwargs": {"id": list}}).to_string(),
            json!({"messages": hello, "chat_template": text}).to_string(),
            json!({"messages": hello, "Messages": [message("user", &*text)]}).to_string(),
            json!({"messages": hello, "tools": [{"function": {"parameters": schema}}]}).to_string(),
            json!({"messages": [{"role": "user", "content": "Hello.", "context": text}]})
                .to_string(),
            format!(r#"{{"messages":[{{"role":"user","\u0063ontent":"{text}"}}]}}"#),
        ] {
            assert_eq!(reason(Format::Chat, &body), expected, "{}", &body[..100]);
        }
    }
}

#[test]
fn a_strict_cap_passes_what_it_can_bound() {
    let png = [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x04\0\0\0\x04\0"[..], &[7; 90_000]].concat();
    let (data, text) = (STANDARD.encode(png), prose(1, 5_000));
    let image = json!({"type": "base64", "media_type": "image/png", "data": data});
    let plain = json!({"type": "text", "media_type": "text/plain", "data": text});
    for (format, part) in [
        (
            Format::Chat,
            json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{data}")}}),
        ),
        (Format::Chat, json!({"type": "text", "text": data[..2_000]})),
        (Format::Responses, json!({"type": "input_image", "image_url": "https://example.com/a"})),
        (Format::Messages, json!({"type": "image", "source": image})),
        (Format::Messages, json!({"type": "document", "source": plain})),
        (Format::Messages, json!({"type": "thinking", "thinking": text, "signature": data})),
        (Format::Messages, json!({"type": "redacted_thinking", "data": data})),
        (
            Format::Messages,
            json!({"type": "tool_use", "id": "c", "name": "f", "input": {"file": {"video": 1}}}),
        ),
    ] {
        assert_eq!(reason(format, with_part(format, &part)), None, "{}", part["type"]);
    }
    let hello = message("user", "Hello.");
    let deferred = json!({"name": "f", "description": prose(1, 20_000), "defer_loading": true});
    let thought =
        json!({"role": "assistant", "reasoning": text, "reasoning_details": [{"text": text}]});
    let schema = json!({"properties": {"audio": {"type": "string"}}});
    let file = message("user", json!([{"type": "file", "file": {"file_id": "f"}}]));
    for (format, body) in [
        (Format::Ollama, json!({"messages": [{"role": "user", "images": [data]}]})),
        (
            Format::Responses,
            json!({"input": [hello, {"type": "reasoning", "encrypted_content": data}]}),
        ),
        (Format::Messages, json!({"messages": [hello], "tools": [deferred]})),
        (Format::Chat, json!({"messages": [hello, thought], "response_format": schema})),
        (Format::Chat, request(&[chat(1, 3), vec![file], chat(2, 200).split_off(2)].concat())),
    ] {
        assert_eq!(reason(format, body), None, "{format:?}");
    }
}

#[test]
fn a_strict_cap_refuses_no_request_of_an_agent_that_grows_past_it() {
    let messages = [vec![message("user", "Go.")], reads(0..40)].concat();
    let conversation = Conversation { messages, ..Conversation::default() };
    for (format, api) in APIS {
        let script = Script::new(&conversation, api);
        for length in (1..=81).step_by(2) {
            assert_eq!(reason(format, script.body("m", length, 500)), None, "{api:?} {length}");
        }
    }
}

/// The server adds 20,000 tokens to each of this caller's prompts.
fn send_dear(bench: &mut Bench, requests: usize) {
    bench.caller = "dear";
    for seed in 0..requests {
        bench.report(&asking(prose(seed, 10 + seed)), |prompt| prompt.tokens() + 20_000);
    }
}

#[test]
fn one_callers_counts_cost_another_nothing_here_or_after_a_restart_or_on_a_replica() {
    for (oversize, requests) in [(Some(Oversize::Reject), 2), (None, 2), (None, 20)] {
        let (mut bench, restarted, replica) =
            (capped(oversize), capped(oversize), capped(oversize));
        send_dear(&mut bench, requests);
        let saved = serde_json::to_string(&bench.fitter.snapshot()).unwrap();
        restarted.fitter.restore(serde_json::from_str(&saved).unwrap());
        for record in bench.fitter.records(&bench.fit(&asking("Hi")).footprint(), bench.now) {
            assert!(replica.fitter.absorb(record.key, &record.value.unwrap()));
        }
        for mut bench in [bench, restarted, replica] {
            bench.caller = "other";
            assert!(!bench.fit(&asking("hello")).is_rejected());
            for turns in 0..30 {
                let sent = bench.send(&request(&chat(1, turns)));
                assert!(sent.cuts.is_empty() && (turns < 2 || sent.error() < 0.1), "{oversize:?}");
            }
            bench.caller = "dear";
            assert!(bench.estimate(&asking("Again")) > 10_000, "{oversize:?}");
        }
    }
}

#[test]
fn a_caller_is_not_locked_out_by_what_the_server_once_added() {
    let mut bench = capped(Some(Oversize::Reject));
    send_dear(&mut bench, 2);
    assert!(bench.fit(&asking(prose(1, 11))).is_rejected(), "this very prompt was counted");
    assert!(!bench.fit(&asking("hello")).is_rejected());
    bench.send(&asking("hello"));
    let sent = bench.send(&request(&chat(1, 30)));
    assert!(sent.cuts.is_empty() && sent.error() < 0.15);
}

#[test]
fn ordinary_costs_are_shared_with_a_new_caller() {
    let mut bench = Bench::new(100_000);
    let count = |prompt: &Prompt| prompt.tokens() * 5 / 4 + 30;
    (0..12).for_each(|turns| drop(bench.report(&request(&chat(1, turns)), count)));
    bench.caller = "new";
    let sent = bench.report(&request(&chat(2, 20)), count);
    assert!(off(sent.estimate, count(&sent.prompt)) < 0.04);
}
