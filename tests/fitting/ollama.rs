//! Ollama's own API.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use trimtab_core::{ReplyStart, StreamReader};
use trimtab_sim::corpus::restate;
use trimtab_sim::upstream::structure::damage;

use super::*;

fn bench(window: u32) -> Bench {
    Bench { api: Some((Format::Ollama, Api::Ollama)), ..Bench::new(window) }
}

#[test]
fn results_pair_by_position_and_options_stay_as_they_are() {
    let mut cut = 0;
    let mut bench = bench(0);
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let chat = super::promises::any_conversation(&mut random);
        let mut messages: Vec<Value> =
            chat.iter().flat_map(|it| restate::message(it, Api::Ollama)).collect();
        messages.push(message("user", "And now?"));
        let body = json!({"messages": messages, "options": {"num_predict": 4_000}});
        bench.window = Some(Window::new(random.u32(400..4_000), Source::Explicit));
        let (original, sent) = (
            bench.counter.read(Api::Ollama, body.to_string().as_bytes()).unwrap(),
            bench.send(&body),
        );
        assert_eq!(damage(&original, &sent.prompt), [].into(), "seed {seed}");
        assert_eq!(sent.json()["options"], body["options"]);
        cut += usize::from(sent.cuts.dropped > 0);
    }
    assert!(cut > 50);
}

#[test]
fn a_bare_image_costs_by_its_pixels() {
    let png = [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x40\0\0\0\x40"[..], &[7; 300_000]].concat();
    let body = request(&[
        json!({"role": "USER", "content": "What is this?", "images": [STANDARD.encode(png)]}),
    ]);
    assert!((255..290).contains(&bench(4_096).estimate(&body)));
}

#[test]
fn a_stream_of_lines_is_read_however_it_is_split() {
    let word = r#"{"message":{"content":"\"prompt_eval_count\":1 \"error\""},"done":false}"#;
    let all = format!("{word}\n{word}\n{{\"done\":true,\"prompt_eval_count\":42}}\n");
    for size in 1..all.len() {
        let (mut reader, mut relayed) = (StreamReader::new(Format::Ollama, false), Vec::new());
        all.as_bytes()
            .chunks(size)
            .for_each(|it| reader.push(it.to_vec().into(), |it| relayed.extend(it)));
        assert!(
            reader.is_complete()
                && relayed == all.as_bytes()
                && matches!(reader.outcome(), ReplyStart::Reply)
        );
        assert_eq!(reader.usage().unwrap().prompt_tokens(), Some(42));
    }
    let refusal = ReplyStart::of(
        Format::Ollama,
        b"{\"error\":\"the input length exceeds the context length\"}\n",
    );
    assert!(matches!(refusal, ReplyStart::Error(Some(refusal)) if refusal.figures().is_some()));
}
