//! What must hold for any bytes. The fuzz targets and the seeded tests both call these.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::SystemTime;

use base64::Engine;
use bytes::Bytes;
use serde_json::Value;
use trimtab_core::{
    Fitter, Format, Oversize, Policy, Refusal, ReplyStart, Source, StreamReader, Target,
    Unreadable, Usage, Window,
};

const FORMATS: [Format; 4] = [Format::Chat, Format::Responses, Format::Messages, Format::Ollama];

static FITTER: LazyLock<Fitter> = LazyLock::new(|| Fitter::new(7));

fn target(window: u32) -> Target<'static> {
    Target::new("upstream", "model", Some(Window::new(window, Source::Explicit)))
}

/// The reader agrees with serde_json on what is JSON, and recognising a prefix changes nothing.
pub fn reader(data: &[u8]) {
    // Long enough to be remembered, so that each input meets what earlier ones left.
    let padded = [data, &[b' '; 2_100]].concat();
    for format in FORMATS {
        let caller = FITTER.caller(b"");
        let plain = FITTER.read(format, caller, Bytes::copy_from_slice(data));
        if serde_json::from_slice::<Value>(data).is_ok_and(|value| value.is_object()) {
            assert_ne!(plain.as_ref().err(), Some(&Unreadable::Malformed));
        }
        let json = data.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(data);
        assert!(plain.is_err() || serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok());

        let policy = Policy::default();
        let summary = |request: &trimtab_core::Request| {
            let exchange = FITTER.fit(request, target(300), &policy, SystemTime::UNIX_EPOCH);
            (
                request.identity(),
                format!("{:?}", exchange.breakdown()),
                exchange.body().pieces.concat().trim_ascii_end().to_vec(),
            )
        };
        let expected = plain.as_ref().map(summary).map_err(|&error| error);
        for _ in 0..2 {
            let recalled = FITTER.read(format, caller, padded.clone().into());
            assert_eq!(recalled.map(|request| summary(&request)), expected);
        }
    }
}

/// What is spliced is JSON, has only lost messages, keeps calls with their results,
/// and is the same bytes if nothing was edited.
pub fn splice(data: &[u8]) {
    let Some((&[size, options], body)) = data.split_first_chunk() else { return };
    let mut policy = Policy::default();
    policy.oversize = Some(if options & 1 == 0 { Oversize::Forward } else { Oversize::Clip });
    policy.keep_first = options & 2 == 0;
    for (format, list) in FORMATS.into_iter().zip(["messages", "input", "messages", "messages"]) {
        let fitter = Fitter::new(7);
        let Ok(request) = fitter.read(format, fitter.caller(b""), Bytes::copy_from_slice(body))
        else {
            continue;
        };
        // Later rounds meet the plan, the anchor and the calibration that earlier ones left.
        for round in 0..3 {
            let window = 4 * u32::from(size) + 1;
            let mut exchange =
                fitter.fit(&request, target(window), &policy, SystemTime::UNIX_EPOCH);
            if options & 4 != 0 && round == 0 {
                exchange.refused(
                    &Refusal::of(400, b"The block is bound to a different conversation").unwrap(),
                );
            }
            let sent = exchange.body();
            assert!(sent.is_edited || sent.pieces.concat() == body);
            assert!(fitter.read(format, fitter.caller(b""), sent.pieces.concat().into()).is_ok());
            check_splice(format, list, body, &sent.pieces.concat(), exchange.cuts().dropped);
            // From nothing to nearly twice the estimate.
            let count = u64::from(exchange.estimate()) * u64::from(options >> 3) / 16;
            let usage = format!(r#"{{"usage":{{"prompt_tokens":{count}}}}}"#);
            fitter.learn(
                exchange.delivered().receipt,
                Usage::of_reply(Format::Chat, usage.as_bytes()).as_ref(),
            );
        }
    }
}

fn check_splice(format: Format, list: &str, body: &[u8], sent: &[u8], dropped: u32) {
    let Ok(Value::Object(original)) = serde_json::from_slice(body) else { return };
    let sent: Value = serde_json::from_slice(sent).expect("a splice is JSON");
    let length = |list: &Value| list.as_array().map_or(1, Vec::len);
    assert_eq!(length(&sent[list]) + dropped as usize, length(&original[list]));
    let [before, after] = [&original[list], &sent[list]].map(|it| pairings(format, it));
    for (id, _) in before.iter().filter(|(_, uses)| uses[..] == [Use::Call, Use::Result]) {
        assert!(after.get(id).is_none_or(|uses| uses.len() == 2), "{id} has lost its pair");
    }
    if format == Format::Ollama && pairs_by_position(&original[list]) {
        assert!(pairs_by_position(&sent[list]), "a call or a result stands alone");
    }
    let is_editable = |key: &str| key == list || key == "stream_options" || key.starts_with("max_");
    assert!(original.iter().all(|(key, value)| is_editable(key) || sent[key] == *value));
}

/// Ollama's calls have no ids: each reply is followed by as many results as it has calls.
fn pairs_by_position(messages: &Value) -> bool {
    let messages = messages.as_array().map_or(&[][..], Vec::as_slice);
    messages.chunk_by(|_, next| next["role"] == "tool").all(|step| {
        let calls = step[0]["tool_calls"].as_array().map_or(0, Vec::len);
        step[0]["role"] != "tool" && calls == step.len() - 1
    })
}

#[derive(PartialEq)]
enum Use {
    Call,
    Result,
}

/// How each call's id is used, in order.
fn pairings(format: Format, messages: &Value) -> HashMap<&str, Vec<Use>> {
    let mut uses: HashMap<&str, Vec<Use>> = HashMap::new();
    for message in messages.as_array().into_iter().flatten() {
        let calls = message["tool_calls"].as_array().into_iter().flatten().map(|call| &call["id"]);
        let mut found: Vec<_> = calls.map(|id| (id, Use::Call)).collect();
        if matches!(format, Format::Messages | Format::Ollama) {
            let blocks = message["content"].as_array().filter(|_| format == Format::Messages);
            found = Vec::from_iter(blocks.into_iter().flatten().filter_map(|block| {
                match block["type"].as_str()? {
                    "tool_use" => Some((&block["id"], Use::Call)),
                    "tool_result" => Some((&block["tool_use_id"], Use::Result)),
                    _ => None,
                }
            }));
        }
        match message["type"].as_str().or(message["role"].as_str()) {
            _ if matches!(format, Format::Messages | Format::Ollama) => {}
            Some("function_call") => found.push((&message["call_id"], Use::Call)),
            Some("function_call_output") => found.push((&message["call_id"], Use::Result)),
            Some("tool") => found.push((&message["tool_call_id"], Use::Result)),
            _ => {}
        }
        for (id, kind) in found {
            if let Some(id) = id.as_str().filter(|id| !id.is_empty()) {
                uses.entry(id).or_default().push(kind);
            }
        }
    }
    uses
}

/// The lines of every event that does not speak of usage.
fn answer_lines(stream: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(stream).replace("\r\n", "\n").replace('\r', "\n");
    let answers = text.split("\n\n").filter(|it| !it.contains("usage") && !it.contains("timings"));
    answers.flat_map(str::lines).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

/// However a stream is split, all of the answer is relayed, in the same bytes, and
/// the same usage is found.
pub fn stream(data: &[u8]) {
    let Some((&size, stream)) = data.split_first() else { return };
    for (format, hides) in FORMATS.map(|it| (it, false)).into_iter().chain([(Format::Chat, true)]) {
        let run = |size: usize| {
            let (mut reader, mut relayed) = (StreamReader::new(format, hides), Vec::new());
            stream.chunks(size).for_each(|piece| {
                reader.push(Bytes::copy_from_slice(piece), |it| relayed.extend(it))
            });
            relayed.extend(reader.finish());
            (relayed, reader.usage().and_then(Usage::prompt_tokens))
        };
        let whole = run(usize::MAX);
        assert_eq!(run(usize::from(size) + 1), whole);
        assert!(hides || whole.0 == stream);
        assert_eq!(answer_lines(&whole.0), answer_lines(stream));
        let _ = (ReplyStart::of(format, stream), Usage::of_reply(format, stream));
    }
}

/// No refusal leads to more than three resends, or to a larger request.
pub fn error(data: &[u8]) {
    assert_eq!(Refusal::of(429, data), None);
    let Some(refusal) = Refusal::of(400, data) else { return };
    let turn =
        r#"{"role":"user","content":"one two three four"},{"role":"assistant","content":"five"},"#;
    let body = format!(
        r#"{{"max_tokens":100,"messages":[{}{{"role":"user","content":"six"}}]}}"#,
        turn.repeat(60)
    );
    let (fitter, policy) = (Fitter::new(7), Policy::default());
    let request = fitter.read(Format::Chat, fitter.caller(b""), body.into()).unwrap();
    let mut exchange = fitter.fit(&request, target(2_000), &policy, SystemTime::UNIX_EPOCH);
    let mut dropped = 0;
    while exchange.refused(&refusal).resend {
        assert!(exchange.resends() <= 3 && exchange.cuts().dropped >= dropped);
        dropped = exchange.cuts().dropped;
    }
    assert!((1..=2_000).contains(&exchange.budget().effective_budget));
}

/// An image's cost is bounded, whatever its header says.
pub fn image(data: &[u8]) {
    let url =
        format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(data));
    for detail in ["auto", "original"] {
        let part =
            serde_json::json!({"type": "image_url", "image_url": {"url": url, "detail": detail}});
        let body =
            serde_json::json!({"messages": [{"role": "user", "content": [part]}]}).to_string();
        let request = FITTER.read(Format::Chat, FITTER.caller(b""), body.into()).unwrap();
        assert!(
            FITTER
                .fit(&request, target(100_000), &Policy::default(), SystemTime::UNIX_EPOCH)
                .estimate()
                < 12_100
        );
    }
}
