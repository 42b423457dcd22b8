//! Plays saved conversations through a fitter, request by request, with an upstream that only counts.

mod script;
mod sent;
pub(crate) mod text;

use std::rc::Rc;
use std::time::SystemTime;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use trimtab_core::loss::{History, Loss, Words};
use trimtab_core::{Caller, Cuts, Fitter, Format, Source, Usage};

pub(crate) use script::{Script, is_continued};

use self::sent::{Catalogue, Sent};
use crate::resolve::{Arrival, Route};
use crate::settings::Settings;

/// All the conversations under one set of settings. What one teaches serves the next, as in a proxy.
#[derive(Serialize)]
pub(crate) struct Replay {
    #[serde(skip)]
    settings: Settings,
    #[serde(skip)]
    fitter: Fitter,
    /// Several if none is set and the models differ.
    windows: Vec<(u32, Source)>,
    without: Traffic,
    with: Traffic,
    cuts: u64,
    /// Over the requests that were cut.
    loss: Loss,
    conversations: Vec<Conversation>,
}

#[derive(Default, Serialize)]
struct Traffic {
    requests: u64,
    /// Requests that the window could not hold beside the reply's reserve.
    overflows: u64,
    tokens: f64,
    /// Those that repeat the start of the previous request.
    reused_tokens: f64,
    /// In tokens at full price.
    cost: f64,
}

#[derive(Serialize)]
struct Conversation {
    file: String,
    line: usize,
    format: &'static str,
    /// If not, all its sizes are estimates.
    has_counts: bool,
    unlogged_tokens: u32,
    requests: Vec<Played>,
}

#[derive(Serialize)]
struct Played {
    messages: usize,
    tokens: u32,
    sent_tokens: u32,
    moved: bool,
    #[serde(flatten)]
    cuts: Cuts,
}

impl Replay {
    pub(crate) fn new(settings: Settings) -> Self {
        let (without, with, loss) = Default::default();
        Self {
            settings,
            fitter: Fitter::new(0),
            windows: Vec::new(),
            without,
            with,
            cuts: 0,
            loss,
            conversations: Vec::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.with.requests == 0
    }

    /// `model` stands in for the one that the script names.
    pub(crate) fn play(
        &mut self,
        script: &Script,
        (file, line): (&str, usize),
        model: Option<&str>,
        cached_price: f64,
    ) -> Result<()> {
        // So that a second copy of a conversation does not find the first one's cuts.
        let caller: Caller = self.fitter.caller(&self.conversations.len().to_le_bytes());
        let (mut history, mut known, mut catalogue) =
            (History::default(), 0, Catalogue::new(script));
        let (mut requests, mut previous, mut previous_size) =
            (Vec::new(), None::<Vec<Rc<Sent>>>, 0.0);
        for &(length, reply_end) in &script.turns {
            let request = self.fitter.read(script.format, caller, script.body(length))?;
            let route = Route::of(
                &self.settings,
                &request,
                model.or(request.model()),
                "",
                Arrival::default(),
            );
            let exchange = self.fitter.fit(
                &request,
                route.target(None),
                &route.policy,
                SystemTime::UNIX_EPOCH,
            );
            let (budget, cuts, moved, body) =
                (*exchange.budget(), exchange.cuts(), exchange.has_moved(), exchange.body());
            let sent = if body.is_edited {
                catalogue.find(&body.pieces.concat())?
            } else {
                catalogue.whole[..length].to_vec()
            };
            let cost = |messages: &[Rc<Sent>]| {
                script.fixed_tokens + messages.iter().map(|it| it.tokens(script)).sum::<f64>()
            };
            let (size, sent_size) = (cost(&catalogue.whole[..length]), cost(&sent));
            self.fitter.learn(exchange.delivered().receipt, usage(sent_size).as_ref());

            let alike = |previous: Vec<_>| {
                cost(
                    &sent[..sent
                        .iter()
                        .zip(&previous)
                        .take_while(|(a, b)| Rc::ptr_eq(a, b))
                        .count()],
                )
            };
            let (reused, limit) = (previous.map_or(0.0, alike), f64::from(budget.derived_budget));
            self.without.add(
                size,
                std::mem::replace(&mut previous_size, size),
                limit,
                cached_price,
            );
            self.with.add(sent_size, reused, limit, cached_price);
            self.cuts += u64::from(moved);
            script.words[std::mem::replace(&mut known, length)..length]
                .iter()
                .for_each(|it| history.push(it));
            if !cuts.is_empty() {
                let seen: Vec<&Words> = sent.iter().map(|it| it.words(script)).collect();
                self.loss.judge(&history, &seen, &script.words[length..reply_end]);
            }
            self.windows.extend(
                Some((budget.window, budget.source)).filter(|it| !self.windows.contains(it)),
            );
            requests.push(Played {
                messages: length,
                tokens: size as u32,
                sent_tokens: sent_size as u32,
                moved,
                cuts,
            });
            previous = Some(sent);
        }
        let (format, has_counts, unlogged_tokens) =
            (script.format.label(), script.has_counts, script.unlogged_tokens as u32);
        self.conversations.push(Conversation {
            file: file.to_owned(),
            line,
            format,
            has_counts,
            unlogged_tokens,
            requests,
        });
        Ok(())
    }
}

fn usage(tokens: f64) -> Option<Usage> {
    Usage::of_reply(
        Format::Chat,
        json!({"usage": {"prompt_tokens": tokens as u32}}).to_string().as_bytes(),
    )
}

impl Traffic {
    fn add(&mut self, tokens: f64, reused: f64, limit: f64, cached_price: f64) {
        let (tokens, reused) = (tokens.floor(), reused.floor());
        self.requests += 1;
        self.overflows += u64::from(tokens > limit);
        self.tokens += tokens;
        self.reused_tokens += reused;
        self.cost += tokens - (1.0 - cached_price) * reused;
    }
}
