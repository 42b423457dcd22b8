//! The messages of a fitted request, with their words and their cost.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use trimtab_core::Format;
use trimtab_core::bill::{self, Metered, Route};
use trimtab_core::loss::Words;

use super::chains::messages_of;
use super::prices;
use super::script::{Script, Turn};
use crate::offline::saved;

/// A message as it is sent.
pub(super) enum Sent {
    Whole(usize),
    Edited(Words, f64),
}

impl Sent {
    pub(super) fn tokens(&self, script: &Script) -> f64 {
        match self {
            Self::Whole(at) => script.tokens[*at],
            Self::Edited(_, tokens) => *tokens,
        }
    }

    pub(super) fn words<'a>(&'a self, script: &'a Script) -> &'a Words {
        match self {
            Self::Whole(at) => &script.words[*at],
            Self::Edited(words, _) => words,
        }
    }
}

/// Knows each message that is sent by its bytes, so that it is read once however often it is sent.
pub(super) struct Catalogue<'a> {
    script: &'a Script<'a>,
    pub(super) whole: Vec<Rc<Sent>>,
    by_bytes: HashMap<&'a str, Rc<Sent>>,
    /// Those of the last request.
    edited: HashMap<String, Rc<Sent>>,
    tokens_per_byte: f64,
}

impl<'a> Catalogue<'a> {
    /// What a message costs besides its text.
    const FRAMING: f64 = 8.0;

    pub(super) fn new(script: &'a Script) -> Self {
        let mut by_bytes = HashMap::new();
        let first = |(at, json): (usize, &'a Cow<str>)| {
            Rc::clone(by_bytes.entry(&**json).or_insert_with(|| Rc::new(Sent::Whole(at))))
        };
        let whole = script.messages.iter().enumerate().map(first).collect();
        // Replies are left out, since they hold reasoning that is no part of their words.
        let mut asked = (0.0, 1.0);
        let starts =
            [script.added].into_iter().chain(script.turns.iter().map(|turn| turn.reply_end));
        for at in starts.zip(&script.turns).flat_map(|(start, turn)| start..turn.length) {
            asked = (asked.0 + script.tokens[at], asked.1 + script.words[at].text().len() as f64);
        }
        Self {
            script,
            whole,
            by_bytes,
            edited: HashMap::new(),
            tokens_per_byte: (asked.0 / asked.1).min(1.0),
        }
    }

    pub(super) fn find(&mut self, body: &[u8]) -> Result<Vec<Rc<Sent>>> {
        let mut before = std::mem::take(&mut self.edited);
        let messages = messages_of(self.script.document.format, body)?.into_iter();
        let find = |json: &str| {
            if let Some(known) = self.by_bytes.get(json).or(self.edited.get(json)) {
                return Rc::clone(known);
            }
            let (json, sent) = before.remove_entry(json).unwrap_or_else(|| {
                let words = Words::of(&saved::parse(json).unwrap_or_default());
                let tokens = Self::FRAMING + self.tokens_per_byte * words.text().len() as f64;
                (json.to_owned(), Rc::new(Sent::Edited(words, tokens)))
            });
            Rc::clone(self.edited.entry(json).or_insert(sent))
        };
        Ok(messages.map(find).collect())
    }
}

/// The messages that are sent, and the tokens that folding takes off the tools.
type Prompt = (Vec<Rc<Sent>>, u32);

/// By the messages' own sizes. Unlike a log's counts, these never fall as a conversation grows.
pub(super) fn size(script: &Script, messages: &[Rc<Sent>], folded: u32) -> u32 {
    (script.fixed_tokens + messages.iter().map(|it| it.tokens(script)).sum::<f64>()
        - f64::from(folded)) as u32
}

pub(super) fn metered(
    script: &Script,
    turn: &Turn,
    whole: &[Rc<Sent>],
    sent: &Prompt,
    previous: &Prompt,
    window: u32,
) -> Metered {
    let fixed = script.fixed_tokens + script.unlogged_tokens;
    let history = |messages: &[Rc<Sent>]| {
        (messages.iter().map(|it| it.tokens(script)).sum::<f64>() - script.unlogged_tokens).max(0.0)
    };
    let all = history(whole);
    // Whatever the count holds beyond the messages' own sizes is spread over them.
    let counted = turn.count.map_or(fixed + all, |it| it.prompt_tokens.into());
    let cost = |messages| {
        let share = if all > 0.0 { history(messages) / all } else { 1.0 };
        (counted - (counted - fixed).max(0.0) * (1.0 - share) - f64::from(sent.1)).max(0.0).round()
    };
    let alike = sent.0.iter().zip(&previous.0).take_while(|(a, b)| Rc::ptr_eq(a, b)).count();
    let shared = match script.document.format {
        _ if sent.1 != previous.1 || turn.has_new_system => Some(0.0),
        _ if alike == previous.0.len() => None,
        // Only a prefix that ends at a cache mark is found, and after a cut that is the system prompt.
        Format::Messages => Some(cost(&[])),
        _ => Some(cost(&sent.0[..alike])),
    };
    Metered {
        direct: bill::Prompt {
            tokens: counted.round(),
            shared: turn.has_new_system.then_some(0.0),
            overflows: size(script, whole, 0) > window,
        },
        fitted: bill::Prompt {
            tokens: cost(&sent.0),
            shared,
            overflows: size(script, &sent.0, sent.1) > window,
        },
        has_new_cut: shared.is_some(),
        fixed_tokens: fixed,
        route: Route::Direct,
        counted: turn.count.map(prices::counted).unwrap_or_default(),
        seconds: turn.seconds,
    }
}
