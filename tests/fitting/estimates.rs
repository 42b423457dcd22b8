//! Anchors, calibration and margins.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;

fn calibrated(window: u32, count: impl Fn(&Prompt) -> u32) -> Bench {
    let bench = Bench::new(window);
    (0..12).for_each(|turns| drop(bench.report(&request(&chat(900, turns)), &count)));
    bench
}

fn times(factor: f64) -> impl Fn(&Prompt) -> u32 {
    move |prompt| (f64::from(prompt.tokens()) * factor) as u32
}

#[test]
fn higher_usage_drops_more_and_lower_usage_keeps_more() {
    // The overflow comes from measured messages in one case, and from new ones in the other.
    for measured in [11, 2] {
        let dropped = [0.7, 1.0, 1.4].map(|factor| {
            let mut bench = Bench::new(100_000);
            bench.report(&request(&chat(1, measured)), times(factor));
            (bench.policy.max_prompt_tokens, bench.policy.notes) = (900.try_into().ok(), 0.0);
            bench.send(&request(&chat(1, 12))).cuts.dropped
        });
        assert!(dropped[0] < dropped[1] && dropped[1] < dropped[2], "{dropped:?}");
    }
}

#[test]
fn an_anchor_holds_only_for_the_same_prefix_model_and_tools() {
    // The calibration is settled, so only an anchor can carry the extra 20% over.
    let extra = |first: &dyn Fn(&Prompt) -> Answer, edit: &dyn Fn(&mut Value)| {
        let bench = calibrated(100_000, times(1.0));
        bench.exchange(request(&chat(1, 10)).to_string(), first);
        let mut next = request(&chat(1, 11));
        edit(&mut next);
        let sent = bench.send(&next);
        f64::from(sent.estimate) / f64::from(sent.prompt.tokens())
    };
    let high = |prompt: &Prompt| Ok(usage(times(1.3)(prompt)));
    assert!(extra(&high, &|_| {}) > 1.25);
    for voided in [
        extra(&|_| Ok(json!({})), &|_| {}),
        extra(&|_| Ok(usage(0)), &|_| {}),
        extra(&high, &|body| body["model"] = "other".into()),
        extra(&high, &|body| body["tools"] = json!([{"name": "f"}])),
        extra(&high, &|body| body["messages"][2]["content"] = "Edited.".into()),
        extra(&high, &|body| body["messages"][0]["content"] = prose(5, 100).into()),
    ] {
        assert!((0.85..1.17).contains(&voided), "{voided}");
    }
}

#[test]
fn overhead_is_learned_as_a_term_and_not_as_a_ratio() {
    for overhead in [35, 500, 1_500] {
        let bench = Bench::new(100_000);
        bench.report(&asking("Hi"), |prompt| prompt.tokens() + overhead);
        let long = request(&chat(1, 100)[1..]);
        let truth =
            bench.counter.read(Api::Chat, long.to_string().as_bytes()).unwrap().tokens() + overhead;
        assert!(
            off(bench.estimate(&long), truth) < 0.12,
            "{overhead}: {} for {truth}",
            bench.estimate(&long)
        );
        assert!(off(bench.estimate(&asking("Hello")), 8 + overhead) < 0.2, "{overhead}");
    }
}

#[test]
fn replies_of_only_calls_or_reasoning_cost_what_they_hold() {
    let text = prose(1, 2_000);
    let call = json!({"role": "assistant", "content": null, "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": text}}]});
    let legacy = json!({"role": "assistant", "function_call": {"name": "f", "arguments": text}});
    let reasoning = json!({"role": "assistant", "content": "", "reasoning_content": text});
    for reply in [call, legacy, reasoning] {
        let bench = calibrated(100_000, times(1.0));
        let mut messages = vec![message("user", "Go")];
        bench.send(&request(&messages));
        messages.extend([reply, message("user", "And?")]);
        assert!(bench.send(&request(&messages)).error() < 0.05, "after the measured prefix");
        messages.extend([message("assistant", "So."), message("user", "Well?")]);
        assert!(bench.send(&request(&messages)).error() < 0.01, "inside it");
    }
}

#[test]
fn tools_are_counted_once() {
    let bench = Bench::new(100_000);
    let tools =
        json!([{"type": "function", "function": {"name": "f", "description": prose(1, 4_000)}}]);
    let body = |turns| json!({"messages": chat(1, turns), "tools": tools});
    assert!(bench.send(&body(0)).error() < 0.15);
    assert!(bench.send(&body(1)).error() < 0.01);
}

#[test]
fn a_returning_reply_is_priced_by_its_completion_tokens_unless_edited() {
    let estimate = |completion_tokens: u32| {
        let bench = Bench::new(100_000);
        let details = json!({"reasoning_tokens": 1_000});
        let reply = json!({"usage": {"prompt_tokens": 40, "completion_tokens": completion_tokens + 1_000, "completion_tokens_details": details}});
        bench.exchange(request(&chat(1, 0)).to_string(), |_| Ok(reply.clone()));
        bench.estimate(&request(&chat(1, 1)))
    };
    assert_eq!(estimate(80) - estimate(70), 10);
    assert_eq!(estimate(800), estimate(700));
}

#[test]
fn an_upstream_that_counts_double_is_learned_exactly() {
    let bench = Bench::new(4_096);
    for turns in 0..60 {
        let sent = bench.report(&request(&chat(1, turns)), times(2.0));
        assert!(2 * sent.prompt.tokens() <= sent.budget.effective_budget);
    }
    let sent = bench.send(&request(&chat(2, 5)));
    assert!(off(sent.estimate, 2 * sent.prompt.tokens()) < 0.05);
}

#[test]
fn a_change_of_tokenizer_is_followed() {
    for (factor, renames) in [(1.35, false), (0.75, false), (1.35, true)] {
        let bench = Bench::new(100_000);
        for turns in 0..50 {
            let (factor, name) = if turns < 30 {
                (1.0, "old")
            } else {
                (factor, if renames { "new" } else { "old" })
            };
            let reply = |prompt: &Prompt| {
                Ok(json!({"model": name, "usage": {"prompt_tokens": times(factor)(prompt)}}))
            };
            assert_eq!(
                bench.exchange(request(&chat(1, turns)).to_string(), reply).budget.window,
                100_000
            );
        }
        let sent = bench.exchange(request(&chat(2, 30)).to_string(), |_| Err("no".into()));
        assert!(
            off(sent.estimate, times(factor)(&sent.prompt)) < 0.07,
            "{factor}: {}",
            sent.estimate
        );
    }
}

#[test]
fn reasoning_is_learned_to_be_rendered_or_left_out() {
    for is_rendered in [true, false] {
        let count = |prompt: &Prompt| {
            prompt.tokens()
                - if is_rendered { 0 } else { prompt.messages.iter().map(|it| it.reasoning).sum() }
        };
        let bench = Bench::new(100_000);
        let mut messages = chat(1, 20);
        for (index, reply) in messages.iter_mut().enumerate().skip(2).step_by(2) {
            reply["reasoning_content"] = prose(index, 100 + index * 53 % 400).into();
        }
        for end in (2..=messages.len()).step_by(2) {
            let sent = bench.report(&request(&messages[..end]), count);
            assert!(sent.sample.unwrap().is_believed());
            assert!(
                end < 20 || off(sent.estimate, count(&sent.prompt)) < 0.03,
                "{is_rendered} at {end}"
            );
        }
    }
}

#[test]
fn text_that_breaks_length_over_four_still_fits_after_english() {
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..300).map(|_| random.u8(..)).collect();
    let samples = [
        "今天早上车站的工程师仔细检查了每一列火车。".repeat(8),
        "今朝、駅の技師はすべての列車を丁寧に点検しました。".repeat(8),
        "오늘 아침 역의 기술자가 모든 열차를 점검했습니다. ".repeat(8),
        "आज सुबह स्टेशन के इंजीनियर ने हर ट्रेन की जाँच की। ".repeat(4),
        "இன்று காலை பொறியாளர் ஒவ்வொரு ரயிலையும் சோதித்தார். ".repeat(3),
        "ዛሬ ጠዋት መሐንዲሱ እያንዳንዱን ባቡር መረመረ። ".repeat(4),
        "ᏌᏊ ᎢᏳᎾᎵᏍᏔᏅ ᏍᎦᏚᎩ ".repeat(8),
        "🚂🧑‍🔧🇯🇵🫠 ".repeat(15),
        bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
        STANDARD.encode(&bytes),
        json!(
            (0..20)
                .map(|id| json!({"id": id * 7_919, "ok": true, "t": [1.5, null]}))
                .collect::<Vec<_>>()
        )
        .to_string(),
        format!("{}return x\n", " ".repeat(40)).repeat(10),
        "a".repeat(1_500),
    ];
    for tokenizer in ["o200k", "cl100k", "r50k"] {
        for sample in &samples {
            let mut bench = Bench::new(8_192);
            bench.counter = Counter::new(tokenizer.parse().unwrap());
            (0..10).for_each(|turns| drop(bench.send(&request(&chat(900, turns)))));
            let messages: Vec<Value> = ["user", "assistant"]
                .iter()
                .cycle()
                .zip(0..301)
                // Notes would quote a repeated message only once.
                .map(|(role, at)| message(role, format!("{at} {sample}")))
                .collect();
            let sent = bench.send(&request(&messages));
            let used = f64::from(sent.prompt.tokens()) / f64::from(sent.budget.effective_budget);
            assert!(used <= 1.0, "{tokenizer} uses {used} for {sample}");
            // A first cut may be very cautious, but not for good.
            let used = [(); 3].map(|()| bench.send(&request(&messages)).prompt.tokens())[2];
            assert!(
                (7_168 / 3..=7_168).contains(&used),
                "{tokenizer} settles on {used} for {sample}"
            );
        }
    }
}

#[test]
fn a_megabyte_of_one_letter_is_estimated() {
    assert!(
        (125_000..500_000).contains(
            &Bench::new(10_000_000)
                .estimate(&json!({"messages": [{"content": "a".repeat(1_000_000)}]}))
        )
    );
}

#[test]
fn media_has_a_bounded_cost_and_teaches_no_text_rate() {
    let png = [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x04\0\0\0\x04\0"[..], &[7; 300_000]].concat();
    let (encoded, url) =
        (STANDARD.encode(&png), format!("data:image/png;base64,{}", STANDARD.encode(&png)));
    for (part, expected) in [
        (json!({"type": "image_url", "image_url": {"url": url}}), 765),
        (json!({"type": "image_url", "image_url": {"detail": "low", "url": url}}), 85),
        (json!({"type": "novel", "source": {"data": encoded}}), 765),
        (json!({"type": "input_audio", "input_audio": {"data": encoded, "format": "wav"}}), 400),
        (json!({"type": "file", "file": {"file_data": url}}), 1_000),
    ] {
        let bench = calibrated(100_000, times(1.0));
        let before = bench.estimate(&request(&chat(1, 20)));
        let sent = bench.report(&asking(json!([part])), |_| 25_000);
        assert!(
            (expected..expected + 25).contains(&sent.estimate),
            "{} for {expected}",
            sent.estimate
        );
        assert_eq!(
            (sent.sample, bench.estimate(&request(&chat(1, 20)))),
            (Some(Sample::Media), before)
        );
    }
}

#[test]
fn samples_that_lie_teach_nothing_and_anchor_nothing() {
    let searched = json!({"usage": {"prompt_tokens": 2_000, "server_tool_use_details": {"web_search_requests": 1}}});
    let cached =
        json!({"usage": {"prompt_tokens": 7, "prompt_tokens_details": {"cached_tokens": 161}}});
    for (reply, reason) in [
        (json!({"usage": {"prompt_tokens": null}}), Sample::Absent),
        (usage(0), Sample::Zero),
        (usage(29), Sample::Truncated),
        (usage(14_100), Sample::Inflated),
        (searched, Sample::Searched),
        (cached, Sample::CachedAboveTotal),
    ] {
        for bench in [Bench::new(100_000), calibrated(100_000, times(1.0))] {
            let estimates =
                || [chat(1, 11), chat(2, 11)].map(|messages| bench.estimate(&request(&messages)));
            let before = estimates();
            assert_eq!(
                bench.exchange(request(&chat(1, 10)).to_string(), |_| Ok(reply.clone())).sample,
                Some(reason)
            );
            assert_eq!(estimates(), before, "{reason:?}");
        }
    }
}

#[test]
fn cached_tokens_are_part_of_the_total() {
    let bench = Bench::new(100_000);
    let reply = json!({"usage": {"prompt_tokens": 1_400, "prompt_tokens_details": {"cached_tokens": 1_390}}});
    bench.exchange(request(&chat(1, 10)).to_string(), |_| Ok(reply.clone()));
    assert_eq!(bench.estimate(&request(&chat(1, 10))), 1_400);
}

#[test]
fn one_caller_cannot_wreck_a_shared_calibration() {
    let mut bench = calibrated(100_000, times(1.0));
    bench.caller = "vandal";
    (0..300).for_each(|seed| drop(bench.report(&request(&chat(seed, 3)), times(2.2))));
    bench.caller = "someone";
    assert!(bench.send(&request(&chat(1, 30))).error() < 0.05);
}
