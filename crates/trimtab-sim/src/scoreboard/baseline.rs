//! Plain ways to trim, to compare with. Each keeps the system prompt and the newest messages that
//! it believes to fit, in whole steps and behind the user message that opens their turn.

use super::case::Case;
use super::score::Outcome;
use crate::upstream::{Kind, Prompt};

#[derive(Clone, Copy)]
pub(super) enum Baseline {
    Sliding,
    Ratio,
    Anchored,
}

impl Baseline {
    pub(super) const ALL: [(Self, &str); 3] = [
        (Self::Sliding, "length/4"),
        (Self::Ratio, "length/4 x ratio, 75%"),
        (Self::Anchored, "anchor + length/4"),
    ];

    /// `previous` is the last prompt that was accepted, whose true size is therefore known.
    pub(super) fn fit(self, case: &Case, original: &Prompt, previous: Option<&Prompt>) -> Outcome {
        let known = previous.map(|prompt| (f64::from(prompt.tokens()), quarter_length(prompt)));
        let estimate = |quarter: f64| match (self, known) {
            (Self::Ratio, Some((tokens, then))) => quarter * tokens / then.max(1.0),
            (Self::Anchored, Some((tokens, then))) => tokens + quarter - then,
            _ => quarter,
        };
        let limit = if matches!(self, Self::Ratio) {
            0.75 * f64::from(case.window)
        } else {
            case.budget().into()
        };

        let messages = &original.messages;
        let lead = messages.iter().take_while(|message| message.kind == Kind::System).count();
        let is_reply =
            |index: usize| matches!(messages[index].kind, Kind::Assistant | Kind::Reasoning);
        let opens_step = |index: usize| {
            messages[index].kind != Kind::Result && !(is_reply(index) && is_reply(index - 1))
        };
        let from = |start: usize| {
            let opener = messages[..start]
                .iter()
                .rfind(|it| it.kind == Kind::User)
                .filter(|_| is_reply(start));
            let kept = messages[..lead].iter().chain(opener).chain(&messages[start..]);
            Prompt { messages: kept.cloned().collect(), ..original.clone() }
        };
        let starts: Vec<usize> =
            (lead + 1..messages.len()).filter(|&index| opens_step(index)).collect();
        let fits = |prompt: &Prompt| estimate(quarter_length(prompt)) <= limit;
        let sent = match starts.len() {
            count @ 1.. if !fits(original) => {
                from(starts[starts.partition_point(|&start| !fits(&from(start))).min(count - 1)])
            }
            _ => original.clone(),
        };
        Outcome {
            is_accepted: sent.tokens() <= case.budget(),
            attempts: 1,
            estimate: estimate(quarter_length(&sent)),
            sent,
        }
    }
}

fn quarter_length(prompt: &Prompt) -> f64 {
    (prompt.fixed_characters
        + prompt.messages.iter().map(|message| message.characters).sum::<usize>()) as f64
        / 4.0
}
