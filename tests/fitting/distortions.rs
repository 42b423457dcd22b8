//! Upstreams that accept everything and miscount it.

use std::cell::{Cell, RefCell};

use fastrand::Rng;

use super::*;

/// From the true count, the true count of the request before, and the turn.
type Distortion<'a> = &'a dyn Fn(u32, u32, usize) -> u32;

fn play(
    bench: &Bench,
    seed: usize,
    turns: impl Iterator<Item = usize> + Clone,
    count: Distortion,
) -> Vec<Sent> {
    let (before, messages) = (Cell::new(0), chat(seed, turns.clone().max().unwrap()));
    let send = |(turn, length): (usize, usize)| {
        let report =
            |prompt: &Prompt| count(prompt.tokens(), before.replace(prompt.tokens()), turn);
        bench.report(&request(&messages[..2 * length + 2]), report)
    };
    turns.enumerate().map(send).collect()
}

#[test]
fn no_conversation_under_its_known_window_is_cut() {
    for seed in 0..12 {
        let random = RefCell::new(Rng::with_seed(seed));
        let pick = |range: std::ops::Range<u32>| random.borrow_mut().u32(range);
        let (noise, block, constant, spike) =
            (pick(10..400), 1 << pick(0..9), pick(1..6_000), pick(500..40_000));
        let (first_spike, spikes) = (pick(0..12) as usize, pick(1..4) as usize);
        let distortions: [(&str, Distortion); 8] = [
            ("noise", &|tokens, _, _| (tokens + pick(0..2 * noise)).saturating_sub(noise)),
            ("cache left out", &|tokens, before, _| tokens - before / block * block),
            ("cache at times", &|tokens, before, _| {
                tokens - if pick(0..3) == 0 { 0 } else { before }
            }),
            ("a run of spikes", &|tokens, _, turn| {
                tokens + if (first_spike..first_spike + spikes).contains(&turn) { spike } else { 0 }
            }),
            ("stray spikes", &|tokens, _, _| tokens + if pick(0..8) == 0 { spike } else { 0 }),
            ("zero", &|_, _, _| 0),
            ("zero at times", &|tokens, _, _| tokens * pick(0..2)),
            ("a constant", &|_, _, _| constant),
        ];
        for (name, distortion) in distortions {
            let (window, stride) = (8_192 << pick(0..2), pick(1..5) as usize);
            let bench = Bench::new(window);
            for conversation in 0..2 {
                // Up to about 85% of the budget.
                let turns = (pick(0..20) as usize..window as usize / 175).step_by(stride);
                for (turn, sent) in play(&bench, conversation, turns, distortion).iter().enumerate()
                {
                    assert!(
                        sent.cuts.is_empty() && sent.budget.window == window,
                        "{name}, seed {seed}, conversation {conversation}, turn {turn}: {} for {} in {:?}",
                        sent.estimate,
                        sent.prompt.tokens(),
                        sent.budget.window,
                    );
                }
            }
        }
    }
}

#[test]
fn counts_that_wander_and_at_times_fall_still_teach() {
    for bench in [Bench::new(1_000_000), Bench::without_window()] {
        let random = RefCell::new(Rng::with_seed(1));
        let all =
            play(&bench, 1, 250..330, &|tokens, _, _| tokens + random.borrow_mut().u32(..400));
        assert!(all.iter().all(|sent| sent.sample.unwrap().is_believed() && sent.cuts.is_empty()));
        assert!(all.iter().filter(|sent| sent.sample == Some(Sample::Taken)).count() > 70);
    }
}

#[test]
fn evidence_is_withdrawn_if_counts_stay_low_after_a_cut() {
    let bench = Bench::without_window();
    // It counts the newest turns only, once the prompt is long enough to be cached.
    let count = |tokens: u32, _, turn| if turn < 8 { tokens } else { 480 + tokens % 50 };
    let all = play(&bench, 1, 0..60, &count);
    assert!(all.iter().any(|sent| sent.budget.source == Source::ObservedTruncation));
    assert!(all[20..].iter().all(|sent| sent.cuts.is_empty()));
}

#[test]
fn a_cache_that_stops_advancing_is_not_taken_for_a_cheaper_tokenizer() {
    let (bench, cached) = (Bench::without_window(), Cell::new(0));
    let count = |tokens: u32, before, turn| {
        if (3..6).contains(&turn) {
            cached.set(before);
        }
        tokens - cached.get()
    };
    for sent in play(&bench, 1, (10..90).step_by(8), &count) {
        assert!(sent.estimate > sent.prompt.tokens() / 10 * 8, "{}", sent.estimate);
        assert!(sent.cuts.is_empty());
    }
}

#[test]
fn a_count_far_below_even_the_new_messages_is_a_truncation() {
    let bench = Bench::without_window();
    let all = play(&bench, 1, (5..80).step_by(15), &|tokens, _, turn| {
        if turn < 2 { tokens } else { 15 }
    });
    assert_eq!(all[4].budget.source, Source::ObservedTruncation);
}

#[test]
fn a_truncation_is_caught_under_a_window_that_is_set_too_high() {
    for (fingerprint, most) in [("fp_ollama", 2), ("other", 5)] {
        let bench = Bench::new(32_000);
        let reply = |prompt: &Prompt| {
            let usage = json!({"prompt_tokens": prompt.tokens().min(4_096)});
            Ok(json!({"system_fingerprint": fingerprint, "usage": usage}))
        };
        let all = (0..80).map(|turns| bench.exchange(request(&chat(1, turns)).to_string(), reply));
        let truncated = all.filter(|sent| sent.prompt.tokens() > 4_096 + 130).count();
        assert!((1..=most).contains(&truncated), "{truncated} with {fingerprint}");
    }
}

#[test]
fn a_first_prompt_that_was_truncated_teaches_nothing() {
    for left in [0.3, 0.5, 0.65, 0.8] {
        let bench = Bench::without_window();
        let before = bench.estimate(&request(&chat(2, 20)));
        bench.report(&request(&chat(1, 40)), |prompt| (left * f64::from(prompt.tokens())) as u32);
        assert_eq!(bench.estimate(&request(&chat(2, 20))), before, "{left}");
    }
}

#[test]
fn an_attachment_that_costs_more_than_its_nominal_size_is_cut_once() {
    for place in [1, 5] {
        let (bench, mut was_cut) = (Bench::new(8_192), false);
        let has_file = |prompt: &Prompt| prompt.messages.iter().any(|it| it.is_empty);
        let count = |prompt: &Prompt| prompt.tokens() + if has_file(prompt) { 4_000 } else { 0 };
        for turns in 3..45 {
            let mut messages = chat(1, turns);
            messages[place]["content"] = json!([{"type": "file", "file": {"file_id": "f"}}]);
            let sent = bench.report(&request(&messages), count);
            assert!(sent.estimate.max(count(&sent.prompt)) <= 7_168, "{place} at {turns}");
            assert!(!was_cut || !sent.cuts.is_empty(), "{place} at {turns}");
            was_cut = !sent.cuts.is_empty();
        }
        assert!(was_cut);
    }
}

#[test]
fn a_server_that_may_truncate_can_miscount_like_any_other() {
    let distortions: [(&str, Distortion); 3] = [
        ("cache left out", &|tokens, before, _| tokens - before),
        ("a spike", &|tokens, _, turn| tokens + if turn == 6 { 900 } else { 0 }),
        ("a constant", &|_, _, _| 100),
    ];
    for (name, distortion) in distortions {
        let bench = Bench { may_truncate: true, ..Bench::new(16_384) };
        for sent in play(&bench, 1, 10..70, distortion) {
            assert!(
                sent.cuts.is_empty() && sent.budget.window == 16_384,
                "{name}: {:?}",
                sent.budget
            );
        }
    }
}
