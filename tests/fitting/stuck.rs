//! A refusal that a smaller request would pass leads to one, whatever was too large.

use std::cell::Cell;

use super::*;

/// Like [`Bench::exchange`], for a server that judges the body and not its tokens. Returns the body
/// that was accepted, and the number of resends.
fn accepted(
    bench: &Bench,
    body: &Value,
    refuse: impl Fn(&str) -> Option<String>,
) -> Option<(String, u32)> {
    let mut exchange = bench.fit(body);
    loop {
        let sent = String::from_utf8(exchange.body().pieces.concat()).unwrap();
        let Some(refusal) = refuse(&sent) else {
            exchange.delivered();
            return Some((sent, exchange.resends()));
        };
        exchange.refused(&Refusal::of(400, refusal.as_bytes())?).resend.then_some(())?;
    }
}

fn with_attachment(turn: usize, part: Value) -> [Value; 2] {
    let text = json!({"type": "text", "text": format!("Look at number {turn}.")});
    [message("assistant", "Seen."), message("user", json!([text, part]))]
}

fn image(turn: usize) -> Value {
    json!({"type": "image_url", "image_url": {"url": format!("http://pictures.test/{turn}.png")}})
}

#[test]
fn too_many_images_cost_the_oldest_and_no_text() {
    for (most, wording, refusals) in [
        (100, "Too much media: 0 document pages + {n} images > 100", 1),
        (10, "Too many images in request. Max is 10.", 1),
        (1, "At most 1 image(s) may be provided in one prompt.", 1),
        (
            20,
            "At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels",
            25,
        ),
    ] {
        let (bench, mut messages, mut resends) =
            (Bench::new(1_000_000), vec![message("user", "Hi")], 0);
        for turn in 0..140 {
            messages.extend(with_attachment(turn, image(turn)));
            let (sent, tries) = accepted(&bench, &request(&messages), |body| {
                let count = body.matches(".png").count();
                (count > most).then(|| wording.replace("{n}", &count.to_string()))
            })
            .expect(wording);
            assert!(sent.contains(&format!("/{turn}.png")) && sent.contains("number 0."));
            assert!(sent.matches(".png").count() >= (turn + 1).min(most * 7 / 10));
            resends += tries;
        }
        assert!((1..=refusals).contains(&resends), "{wording}: {resends}");
    }
}

#[test]
fn an_attachment_that_is_too_large_fails_only_its_own_turn() {
    let pdf = json!({"type": "file", "file": {"file_data": "data:application/pdf;base64,HUGE"}});
    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,HUGE"}});
    for (part, wording) in [
        (pdf, "Too much media: 120 document pages + 2 images > 100"),
        (
            picture,
            "messages.2.content.1.image.source.base64: image exceeds 5 MB maximum: 6000000 bytes > 5242880 bytes",
        ),
    ] {
        let (bench, mut messages) = (Bench::new(200_000), vec![message("user", "Hi")]);
        for turn in 0..12 {
            messages
                .extend(with_attachment(turn, if turn == 5 { part.clone() } else { image(turn) }));
            let sent = accepted(&bench, &request(&messages), |it| {
                it.contains("HUGE").then(|| wording.into())
            });
            assert_eq!(sent.is_some(), turn != 5, "{wording}, {turn}");
            assert!(
                turn < 7 || sent.is_some_and(|(it, tries)| tries == 0 && it.contains("/6.png"))
            );
        }
    }
}

#[test]
fn too_many_messages_or_bytes_cost_history_in_that_conversation_alone() {
    type Measure = fn(&str) -> usize;
    let limits: [(Measure, usize, &str); 3] = [
        (
            |it| it.matches("role").count(),
            200,
            "Invalid 'messages': array too long. Expected an array with maximum length 200, but got an array with length {n} instead.",
        ),
        (
            |it| it.matches("role").count(),
            200,
            "messages: List should have at most 200 items after validation",
        ),
        (str::len, 60_000, "too many total text bytes: {n} > 60000"),
    ];
    for (measure, most, wording) in limits {
        let bench = Bench::new(200_000);
        let refuse = |body: &str| {
            (measure(body) > most).then(|| wording.replace("{n}", &measure(body).to_string()))
        };
        for turns in 80..160 {
            let (sent, _) = accepted(&bench, &request(&chat(1, turns)), refuse).expect(wording);
            assert!(measure(&sent) > most / 4);
        }
        assert!(bench.send(&request(&chat(2, 300))).cuts.is_empty());
    }
}

#[test]
fn a_history_that_is_sent_as_one_message_for_a_summary_gets_all_that_fits() {
    let history =
        format!("[User]: Fix the ledger.\n{}\n[Assistant]: The newest step.", prose(1, 50_000));
    for (system, text) in [
        (
            "You are a helper.",
            format!("{history}\n\nCreate a new anchored summary from the conversation history."),
        ),
        (
            "You are a context summarization assistant.",
            format!("<conversation>\n{history}\n</conversation>\n\nUse this format."),
        ),
    ] {
        let (bench, tries) = (Bench::new(32_768), Cell::new(0));
        let body = request(&[message("system", system), message("user", text)]);
        let sent = bench.exchange(body.to_string(), |prompt| match prompt.tokens() {
            tokens @ ..=32_768 => Ok(usage(tokens)),
            tokens => {
                tries.set(tries.get() + 1);
                Err(format!("prompt is too long: {tokens} tokens > 32768 maximum"))
            }
        });
        assert!(sent.sample.is_some() && tries.get() == 1, "{system}: {:?}", sent.events);
        assert!(
            sent.prompt.tokens() > sent.budget.effective_budget * 8 / 10,
            "{}",
            sent.prompt.tokens()
        );
        assert!(sent.says("Fix the ledger.") && sent.says("The newest step."));
    }
}
