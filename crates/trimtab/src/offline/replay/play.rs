//! Plays saved conversations through a fitter, request by request, with an upstream that only counts.

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use trimtab_core::bill::{Bill, Meter, Retention, Traffic};
use trimtab_core::loss::{History, Loss, Words};
use trimtab_core::{Caller, Cuts, Exchange, Fitter, Format, Source, Usage, Window};

use super::hour::HourCache;
use super::prices::GivenPrices;
use super::script::{Script, Turn};
use super::sent::{Catalogue, metered, size};
use crate::discovery;
use crate::resolve::{Arrival, Route};
use crate::settings::Settings;

/// Stands for a window that nobody has set, where a cap is tried or a log shows that every request was served.
const AMPLE_WINDOW: u32 = 1 << 30;
/// In the live trials, an agent took this many more requests for each cut, to read again what it needed.
const REQUESTS_PER_CUT: f64 = 1.5;

/// All the conversations under one set of settings. What one teaches serves the next, as in a proxy.
#[derive(Serialize)]
pub(crate) struct Replay {
    #[serde(skip)]
    settings: Settings,
    #[serde(skip)]
    fitter: Fitter,
    /// As they are set for all models.
    pub(super) window: Option<u32>,
    pub(super) max_prompt_tokens: Option<NonZeroU32>,
    /// Several if none is set and the models differ.
    pub(super) windows: Vec<(u32, Source)>,
    pub(super) without: Traffic,
    pub(super) with: Traffic,
    /// The share of the bill that is saved. There is none if either way has requests that would be refused.
    pub(super) saving: Option<f64>,
    /// The same, if agents read again after each cut as they did in the live trials.
    pub(super) expected_saving: Option<f64>,
    /// Going direct on the one-hour cache. There is none unless that would outlast some pause.
    pub(super) for_an_hour: Option<Traffic>,
    pub(super) cuts: u64,
    /// Requests that no cut brings within the window and the cap.
    pub(super) over_budget: u64,
    pub(super) loss: Loss,
    pub(super) conversations: Vec<Conversation>,
}

#[derive(Serialize)]
pub(super) struct Conversation {
    pub(super) file: String,
    pub(super) line: usize,
    format: &'static str,
    pub(super) agent: Option<&'static str>,
    /// If not, all its sizes are estimates.
    pub(super) has_counts: bool,
    /// Its counts are of prompts that were trimmed, so its whole size is worked out from their growth.
    pub(super) was_trimmed: bool,
    pub(super) unlogged_tokens: u32,
    pub(super) has_calls: bool,
    /// As multiples of the full price.
    pub(super) cached_price: f64,
    pub(super) write_price: f64,
    pub(super) without: Traffic,
    pub(super) with: Traffic,
    /// `with`, and the requests in which an agent would read again.
    #[serde(skip)]
    expected: Traffic,
    /// If it is on Anthropic's five-minute cache: going direct on the one-hour cache, and whether
    /// that outlasts a pause.
    #[serde(skip)]
    pub(super) for_an_hour: Option<(Traffic, bool)>,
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
        let (general, (without, with, loss)) = (settings.models.general(), Default::default());
        Self {
            window: general.window.map(|it| it.tokens),
            max_prompt_tokens: general.policy.max_prompt_tokens,
            settings,
            fitter: Fitter::new(0),
            windows: Vec::new(),
            without,
            with,
            saving: None,
            expected_saving: None,
            for_an_hour: None,
            cuts: 0,
            over_budget: 0,
            loss,
            conversations: Vec::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.with.requests == 0
    }

    pub(crate) fn cuts_anything(&self) -> bool {
        self.cuts > 0
    }

    /// `model` stands in for the one that the script names.
    pub(crate) fn play(
        &mut self,
        script: &Script,
        file: &str,
        model: Option<&str>,
        given: GivenPrices,
    ) -> Result<()> {
        let named = model.or(script.model.as_deref()).unwrap_or_default();
        let prices = given.over(discovery::prices(self.settings.upstreams[0].url.host(), named));
        // So that a second copy of a conversation does not find the first one's cuts.
        let caller = self.fitter.caller(&self.conversations.len().to_le_bytes());
        let (mut history, mut known, mut catalogue) =
            (History::default(), 0, Catalogue::new(script));
        let (mut meter, mut hour) = (Meter::new(given.retention()), HourCache::new());
        let (mut bill, mut between_cuts) = (Bill::default(), Traffic::default());
        let (mut requests, mut previous) = (Vec::new(), (Vec::new(), 0));
        for turn in &script.turns {
            let exchange = self.fit(script, turn, requests.len(), caller, model)?;
            let (budget, cuts, moved, body) =
                (*exchange.budget(), exchange.cuts(), exchange.has_moved(), exchange.body());
            let edited =
                body.is_edited.then(|| catalogue.find(&body.pieces.concat())).transpose()?;
            let whole = &catalogue.whole[..turn.length];
            let sent = (edited.unwrap_or_else(|| whole.to_vec()), exchange.tokens_cut().folded);
            let mut request = metered(script, turn, whole, &sent, &previous, budget.derived_budget);
            request.fitted.overflows |= exchange.is_rejected();
            let (tokens, sent_tokens) =
                (request.direct.tokens as u32, request.fitted.tokens as u32);
            let reported = size(script, &sent.0, sent.1);
            self.fitter.learn(exchange.delivered().receipt, usage(reported).as_ref());
            let own = meter.add(&request, &prices);
            bill += own;
            if !moved && !requests.is_empty() {
                between_cuts += own.with;
            }
            hour.add(&request, &prices);

            script.words.iter().take(turn.length).skip(known).for_each(|it| history.push(it));
            known = known.max(turn.length);
            let reply = &script.words[turn.length..turn.reply_end];
            if cuts.is_empty() {
                self.loss.judge_whole(&history, reply);
            } else {
                let seen: Vec<&Words> = sent.0.iter().map(|it| it.words(script)).collect();
                self.loss.judge(&history, &seen, reply);
            }
            self.cuts += u64::from(moved);
            self.over_budget += u64::from(reported > budget.effective_budget);
            self.windows.extend(
                Some((budget.window, budget.source))
                    .filter(|it| it.0 != AMPLE_WINDOW && !self.windows.contains(it)),
            );
            requests.push(Played {
                messages: turn.length - script.added,
                tokens,
                sent_tokens,
                moved,
                cuts,
            });
            previous = sent;
        }
        let moves = requests.iter().filter(|it| it.moved && script.has_calls).count() as f64;
        let usual = if between_cuts.requests > 0 { between_cuts } else { bill.with };
        let again = REQUESTS_PER_CUT * moves / usual.requests.max(1) as f64;
        let is_claude = named.contains("claude")
            || named.is_empty() && script.document.format == Format::Messages;
        let writes_for_minutes = meter.retention() == Retention::Minutes
            && meter.write_price(&prices.rates) > prices.rates.input;
        self.conversations.push(Conversation {
            file: file.to_owned(),
            line: script.document.line,
            format: script.document.format.label(),
            agent: script.document.agent,
            has_counts: !script.document.counts.is_empty(),
            was_trimmed: script.was_trimmed,
            unlogged_tokens: script.unlogged_tokens as u32,
            has_calls: script.has_calls,
            cached_price: prices.rates.cached,
            write_price: meter.write_price(&prices.rates),
            without: bill.without,
            with: bill.with,
            expected: Traffic {
                cost: bill.with.cost + again * usual.cost,
                dollars: bill.with.dollars + again * usual.dollars,
                ..bill.with
            },
            for_an_hour: hour.end().filter(|_| is_claude && writes_for_minutes),
            requests,
        });
        Ok(())
    }

    /// Works out the totals, once every conversation has been played.
    pub(crate) fn finish(&mut self) {
        let (mut expected, mut for_an_hour, mut has_pause) =
            (Traffic::default(), Traffic::default(), false);
        for conversation in &self.conversations {
            self.without += conversation.without;
            self.with += conversation.with;
            expected += conversation.expected;
            let (traffic, helps) =
                conversation.for_an_hour.unwrap_or((conversation.without, false));
            for_an_hour += traffic;
            has_pause |= helps;
        }
        let is_served = self.without.overflows + self.with.overflows == 0;
        [self.saving, self.expected_saving] = [self.with, expected].map(|with| {
            Bill { without: self.without, with }.ratio().filter(|_| is_served).map(|it| 1.0 - it)
        });
        self.for_an_hour = (has_pause && self.without.overflows == 0).then_some(for_an_hour);
    }

    fn fit(
        &self,
        script: &Script,
        turn: &Turn,
        number: usize,
        caller: Caller,
        model: Option<&str>,
    ) -> Result<Exchange> {
        let request = self.fitter.read(script.document.format, caller, script.body(turn.length))?;
        let route =
            Route::of(&self.settings, &request, model.or(request.model()), "", Arrival::default());
        let mut target = route.target(None);
        let was_served = model.is_none() && !script.document.counts.is_empty();
        let has_cap = route.policy.max_prompt_tokens.is_some();
        if target.profile.window.map_or(has_cap, |it| was_served && it.source != Source::Explicit) {
            target.profile.window = Some(Window::new(AMPLE_WINDOW, Source::Explicit));
        }
        // This upstream never truncates, so whatever its counts seem to show of that is left to expire.
        let now = SystemTime::UNIX_EPOCH
            + (route.policy.evidence_ttl + Duration::from_secs(1)) * number as u32;
        Ok(self.fitter.fit(&request, target, &route.policy, now))
    }
}

fn usage(tokens: u32) -> Option<Usage> {
    Usage::of_reply(
        Format::Chat,
        json!({"usage": {"prompt_tokens": tokens}}).to_string().as_bytes(),
    )
}
