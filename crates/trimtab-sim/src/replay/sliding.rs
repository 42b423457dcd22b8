//! The plain way to trim, to compare with. It keeps the system prompt and the newest whole steps
//! that it believes to fit, behind the user message that opens their turn.

use crate::upstream::{Kind, Prompt};

/// How a sliding window judges the size of a prompt.
#[derive(Clone, Copy)]
pub enum Sliding {
    Exact,
    /// By a quarter of its length.
    Length,
    /// By that times the last ratio that was measured, against 75% of the window.
    Ratio,
    /// By the last size that was measured, plus a quarter of the change in length.
    Anchored,
}

impl Sliding {
    /// `previous` is the last prompt that was served, whose true size is therefore known.
    pub(super) fn estimate(self, prompt: &Prompt, previous: Option<&Prompt>) -> f64 {
        let known = previous.map(|prompt| (f64::from(prompt.tokens()), quarter_length(prompt)));
        match (self, known) {
            (Self::Exact, _) => prompt.tokens().into(),
            (Self::Ratio, Some((tokens, then))) => quarter_length(prompt) * tokens / then.max(1.0),
            (Self::Anchored, Some((tokens, then))) => tokens + quarter_length(prompt) - then,
            _ => quarter_length(prompt),
        }
    }

    /// The indexes of the items to send. `fixed` is the request without any.
    pub(super) fn keep(
        self,
        fixed: &Prompt,
        items: &[Prompt],
        previous: Option<&Prompt>,
        window: f64,
    ) -> Vec<usize> {
        let limit = window * if matches!(self, Self::Ratio) { 0.75 } else { 0.875 };
        let fits = |kept: &[usize]| {
            self.estimate(&fixed.and(kept.iter().map(|&at| &items[at])), previous) <= limit
        };
        let kind = |at: usize| items[at].messages.first().map_or(Kind::User, |it| it.kind);
        let is_reply = |at: usize| matches!(kind(at), Kind::Assistant | Kind::Reasoning);
        let lead = (0..items.len()).take_while(|&at| kind(at) == Kind::System).count();
        let from = |start: usize| {
            let opener = (0..start).rfind(|&at| kind(at) == Kind::User && is_reply(start));
            Vec::from_iter((0..lead).chain(opener).chain(start..items.len()))
        };
        let opens_step = |&at: &usize| kind(at) == Kind::User || is_reply(at) && !is_reply(at - 1);
        let starts: Vec<usize> = (lead + 1..items.len()).filter(opens_step).collect();
        let all = Vec::from_iter(0..items.len());
        if starts.is_empty() || fits(&all) {
            return all;
        }
        from(starts[starts.partition_point(|&start| !fits(&from(start))).min(starts.len() - 1)])
    }
}

fn quarter_length(prompt: &Prompt) -> f64 {
    let messages: usize = prompt.messages.iter().map(|message| message.characters).sum();
    (prompt.fixed_characters + messages) as f64 / 4.0
}
