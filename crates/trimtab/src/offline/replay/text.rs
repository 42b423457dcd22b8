//! A replay as a table for people.

use std::io::{Result, Write};

use trimtab_core::Source;
use trimtab_core::bill::Traffic;
use trimtab_core::loss::Share;

use super::advice::{self, MAX_LOSS, MIN_SAVING};
use super::hour;
use super::play::{Conversation, Replay};
use crate::offline::is_unprintable;

const MAX_LISTED: usize = 5;
const HOUR_ROW: &str = "one-hour cache, no cap";

pub(crate) struct Report<'a> {
    pub(crate) replays: &'a [Replay],
    /// Files in folders that hold something other than conversations.
    pub(crate) passed_over: usize,
    pub(crate) other_flags: &'a str,
    /// Whether `--price` was given.
    pub(crate) has_price: bool,
}

impl Report<'_> {
    pub(crate) fn write(&self, out: &mut impl Write) -> Result<()> {
        let Some(first) = self.replays.first() else { return Ok(()) };
        write!(
            out,
            "Conversations: {}. Requests: {}.",
            first.conversations.len(),
            first.with.requests
        )?;
        match self.passed_over {
            0 => writeln!(out, "\n")?,
            files => writeln!(out, " Other files passed over: {files}.\n")?,
        }
        self.table(out)?;
        self.method(out, first)?;
        hour_advice(out, first)?;
        let Some(best) = advice::best(self.replays) else {
            return writeln!(out, "\n{}", self.objection());
        };
        self.gains(out, best)?;
        let gain = match best.saving.zip(best.expected_saving) {
            Some((saving, expected)) if expected < saving => format!(
                "It would cost {:.1}% less than sending everything, or about {:.0}% less if the agent \
                 reads again what was cut, as it did in live trials.",
                100.0 * saving,
                100.0 * expected
            ),
            Some((saving, _)) => {
                format!("It would cost {:.1}% less than sending everything.", 100.0 * saving)
            }
            None => format!(
                "Without trimtab {} requests would overflow, and with it {} would.",
                best.without.overflows, best.with.overflows
            ),
        };
        writeln!(out, "\nRecommended: {}. {gain}", name(best))?;
        if best.has_unmeasured_loss() {
            writeln!(
                out,
                "What the agent would lose cannot be measured, since no edit in these logs quotes its file. \
                 So this is the row with the fewest cuts, and not the cheapest."
            )?;
        }
        if best.loss() > MAX_LOSS {
            writeln!(
                out,
                "The model would lose much, as the table shows. Give it more room if you can."
            )?;
        }
        writeln!(out, "\n  {}", best.command(self.other_flags))
    }

    fn table(&self, out: &mut impl Write) -> Result<()> {
        let has_several_windows = self.replays.iter().any(|it| it.window != self.replays[0].window);
        let without = |replay: &Replay| match replay.window.filter(|_| has_several_windows) {
            Some(window) => format!("without trimtab, at {window}"),
            None => "without trimtab".into(),
        };
        let width = self
            .replays
            .iter()
            .map(|it| name(it).len().max(without(it).len()) + 2)
            .chain(self.replays.iter().filter_map(|it| it.for_an_hour).map(|_| HOUR_ROW.len()))
            .fold(0, usize::max);
        let mut row = |name: &str, [bill, change, cuts, blind, words, overflow]: [&str; 6]| {
            writeln!(
                out,
                "{name:<width$}{bill:>12}{change:>9}{cuts:>7}{blind:>13}{words:>12}{overflow:>10}"
            )
        };
        let percent =
            |it: Share| if it.whole > 0.0 { format!("{:.1}%", it.percent()) } else { "-".into() };
        row("", ["bill", "change", "cuts", "blind edits", "words lost", "overflow"])?;
        // Each window refuses other requests of those that are sent directly.
        for alike in self.replays.chunk_by(|a, b| a.window == b.window) {
            let direct = alike[0].without;
            let bill = if direct.overflows == 0 { self.money(&direct) } else { "-".into() };
            row(&without(&alike[0]), [&bill, "", "", "", "", &direct.overflows.to_string()])?;
            if let Some(longer) = alike[0].for_an_hour {
                let change = change(alike[0].hour_saving());
                row(HOUR_ROW, [&self.money(&longer), &change, "0", "", "", "0"])?;
            }
            for replay in alike {
                let bill =
                    if replay.with.overflows == 0 { self.money(&replay.with) } else { "-".into() };
                let change = change(replay.saving);
                let (blind, words) = (percent(replay.loss.blind_edits), percent(replay.loss.words));
                row(
                    &name(replay),
                    [
                        &bill,
                        &change,
                        &replay.cuts.to_string(),
                        &blind,
                        &words,
                        &replay.over_budget.to_string(),
                    ],
                )?;
            }
        }
        Ok(())
    }

    fn method(&self, out: &mut impl Write, first: &Replay) -> Result<()> {
        let conversations = &first.conversations;
        let mean = |price: fn(&Conversation) -> f64| {
            let weighted = conversations.iter().map(|it| price(it) * it.without.tokens);
            weighted.sum::<f64>() / first.without.tokens.max(1.0)
        };
        let unit = match first.without.money() {
            _ if self.has_price => "in the currency of --price",
            Some(_) => "in dollars at the models' list prices",
            None => "in full-price tokens; --price shows money",
        };
        writeln!(out, "\nThe bill is for input, {unit}.")?;
        writeln!(
            out,
            "A cached token costs {} (--cached-price), and any other {:.2} (--write-price).",
            (1e3 * mean(|it| it.cached_price)).round() / 1e3,
            mean(|it| it.write_price)
        )?;
        writeln!(
            out,
            "A blind edit quotes lines that were not sent. Words lost are the user's messages that were not sent."
        )?;
        if self.replays.iter().any(|it| it.over_budget + it.without.overflows > 0) {
            writeln!(
                out,
                "A request that overflows the window is refused. One that overflows only a cap is sent and paid for, unless the cap is strict."
            )?;
        }
        match conversations.iter().filter(|it| it.has_counts).count() {
            all if all == conversations.len() => {
                writeln!(out, "Sizes follow the token counts in the files.")?
            }
            0 => writeln!(out, "All sizes are estimates, since the files hold no token counts.")?,
            counted => writeln!(
                out,
                "Sizes follow the token counts in {counted} of {} conversations; the rest are estimates.",
                conversations.len()
            )?,
        }
        if let trimmed @ 1.. = conversations.iter().filter(|it| it.was_trimmed).count() {
            writeln!(
                out,
                "Conversations that were already trimmed, as by trimtab: {trimmed}. They are sized as if they had been sent whole."
            )?;
        }
        if let Some(most @ 1..) = conversations.iter().map(|it| it.unlogged_tokens).max() {
            writeln!(
                out,
                "They include up to {most} tokens of system prompt and tools that the files lack."
            )?;
        }
        for (tokens, source) in
            first.windows.iter().filter(|(_, source)| *source != Source::Explicit)
        {
            let source = if *source == Source::Fallback { "a guess" } else { source.label() };
            writeln!(out, "The window is taken to be {tokens} ({source}); --window sets it.")?;
        }
        Ok(())
    }

    fn gains(&self, out: &mut impl Write, replay: &Replay) -> Result<()> {
        let gain = |it: &Conversation| self.amount(&it.without) - self.amount(&it.with);
        let mut gaining: Vec<_> = replay.conversations.iter().filter(|it| gain(it) > 0.0).collect();
        gaining.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
        if replay.saving.is_some() && replay.conversations.len() > 1 {
            writeln!(out, "\nThe conversations that gain most with {}:", name(replay))?;
            for it in gaining.into_iter().take(MAX_LISTED) {
                let (file, share) = (
                    it.file.replace(is_unprintable, "\u{FFFD}"),
                    100.0 * gain(it) / self.amount(&it.without),
                );
                writeln!(
                    out,
                    "{:>12} ({share:.0}%)  {file}, line {}",
                    self.written(gain(it)),
                    it.line
                )?;
            }
        }
        Ok(())
    }

    fn objection(&self) -> &'static str {
        if self.replays.iter().any(|it| it.hour_saving() >= Some(MIN_SAVING)) {
            "Recommended: the one-hour cache. No cap saves more."
        } else if !self.replays.iter().any(Replay::holds) {
            "trimtab would not help enough: what is always kept does not fit in some requests. They need a larger window or cap."
        } else if self.replays.iter().any(Replay::cuts_anything) {
            "trimtab would not help: each cut is written to the cache again, and these conversations end before that and reading again are paid for."
        } else {
            "Nothing would be cut, so trimtab would not help."
        }
    }

    /// Money needs the price of every conversation.
    fn shows_money(&self) -> bool {
        self.replays.iter().all(|it| it.without.money().is_some())
    }

    fn amount(&self, traffic: &Traffic) -> f64 {
        if self.shows_money() { traffic.dollars } else { traffic.cost }
    }

    fn money(&self, traffic: &Traffic) -> String {
        self.written(self.amount(traffic))
    }

    fn written(&self, amount: f64) -> String {
        format!("{amount:.*}", if self.shows_money() { 2 } else { 0 })
    }
}

fn change(saving: Option<f64>) -> String {
    saving.map_or("-".into(), |saving| format!("{:+.1}%", 0.0 - 100.0 * saving))
}

fn hour_advice(out: &mut impl Write, replay: &Replay) -> Result<()> {
    let Some(saving) = replay.hour_saving() else { return Ok(()) };
    let paused = replay.conversations.iter().find(|it| matches!(it.for_an_hour, Some((_, true))));
    let setting = hour::setting(paused.and_then(|it| it.agent));
    match saving {
        MIN_SAVING.. => writeln!(
            out,
            "\nThe one-hour cache would cost {:.1}% less, and cut nothing. To use it, {setting}.",
            100.0 * saving
        ),
        _ => writeln!(
            out,
            "\nThe one-hour cache would gain little or nothing. To try it, {setting}."
        ),
    }
}

fn name(replay: &Replay) -> String {
    match (replay.window, replay.max_prompt_tokens) {
        (Some(window), Some(cap)) => format!("window {window}, cap {cap}"),
        (Some(window), None) => format!("window {window}"),
        (None, Some(cap)) => format!("cap {cap}"),
        (None, None) => "your settings".into(),
    }
}
