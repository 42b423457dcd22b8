//! Adds up what an agent would have had to work without.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use serde_json::Value;
use trimtab_core::loss::{History, Words, quotes};

use super::session::Session;
use super::stale::{Files, Notes};
use crate::replay::bill::{Bills, Caches};
use crate::replay::{Played, Share, Stage, Tape};

#[derive(Default)]
pub struct Score {
    /// With a request's number, it names that request.
    name: String,
    /// Where to write each request that follows a cut.
    folder: Option<PathBuf>,
    /// Of the system prompt and tools, as the agent sends them.
    pub fixed_tokens: u32,
    /// These two are of all requests.
    pub refused: Share,
    pub resent: Share,
    /// Of the edits that quote the history, those that quote something which was not sent.
    pub blind_edits: Share,
    /// How many lines the notes show as a file's, and a report on each that is stale.
    pub file_lines: usize,
    pub stale: Vec<String>,
    /// Of the requests that were cut, those whose reply repeats a line of the history that was not sent.
    pub lacking_line: Share,
    /// The same for a path or an identifier.
    pub lacking_name: Share,
    /// Of the requests that follow a short answer to a question, those without the question.
    pub question_lost: Share,
    /// Of the messages that the user has typed before each request, those not sent whole.
    pub typed_lost: Share,
    /// Replies that are longer than the allowance that was sent, or than what the window has left.
    pub cut_off: Share,
    /// These two are of the requests that were cut.
    pub window_used: Share,
    pub prefix_reused: Share,
    /// Tokens after the part that repeats the request before, for each request.
    pub prefill: Share,
    /// Requests that do not extend the one before.
    pub cuts: u32,
    pub bills: Bills,
    /// The share of tokens that the real provider read from its cache.
    pub reported_hits: Share,
}

/// An item of a request, which is read once however often it is sent.
struct Item {
    words: Words,
    /// The indexes of the sought texts that it holds.
    holds: Vec<usize>,
    notes: Vec<Notes>,
}

/// The items of one session, by their JSON.
struct Items {
    /// The texts whose loss is counted: what the user typed, and the questions that they answered.
    sought: Vec<String>,
    read: HashMap<String, Rc<Item>>,
}

impl Items {
    fn new(session: &Session, tape: &Tape) -> Self {
        let typed = session.typed(tape.items.len()).map(|(_, text)| text.to_owned());
        let questions = tape.replies.iter().filter_map(|reply| session.question(reply.start));
        let sought: HashSet<String> = typed.chain(questions).collect();
        Self { sought: sought.into_iter().collect(), read: HashMap::new() }
    }

    fn get(&mut self, json: &str) -> Rc<Item> {
        if let Some(known) = self.read.get(json) {
            return Rc::clone(known);
        }
        let (value, mut texts) = (json.parse::<Value>().unwrap_or_default(), Vec::new());
        quotes::strings(&value, &mut texts);
        let is_held = |&at: &usize| texts.iter().any(|it| it.contains(&self.sought[at]));
        let holds = (0..self.sought.len()).filter(is_held).collect();
        let item = Rc::new(Item { words: Words::of(&value), holds, notes: Notes::all_in(&value) });
        self.read.insert(json.to_owned(), Rc::clone(&item));
        item
    }
}

impl Score {
    pub(super) const HEADER: &str = "prompt and tools | requests | refused | resent | blind edits | stale lines | \
        lacking a line | lacking a name | question lost | typed text lost | replies cut off | window used | \
        prefix reused | prefill | cuts | bill, writes at 1.25 / 2 | direct: cached for 5m / 1h / as reported";

    pub(super) fn new(name: String, folder: Option<PathBuf>) -> Self {
        Self { name, folder, ..Self::default() }
    }

    pub(super) async fn play(
        &mut self,
        stage: &mut Stage,
        tape: &Tape,
        session: &Session,
    ) -> Result<()> {
        let (window, scale) = (stage.behaviour.window, stage.behaviour.scale);
        let (mut items, mut files) = (Items::new(session, tape), Files::of(&tape.items));
        let all: Vec<Rc<Item>> = tape.items.iter().map(|it| items.get(&it.to_string())).collect();
        let (mut history, mut known, mut caches) = (History::default(), 0, Caches::default());
        let judge = |played: &Played| {
            let length = played.reply.start;
            all[std::mem::replace(&mut known, length)..length]
                .iter()
                .for_each(|it| history.push(&it.words));
            let measured = session.measured(length);
            self.bills.add(&mut caches, played, measured.seconds, scale);
            self.reported_hits.add(measured.cached_tokens, measured.prompt_tokens);
            self.add_traffic(played, window, scale)?;

            let sent: Vec<Rc<Item>> = played.items()?.into_iter().map(|it| items.get(it)).collect();
            let held: HashSet<&usize> = sent.iter().flat_map(|it| &it.holds).collect();
            let lacks = |text: &str| !held.iter().any(|&&at| items.sought[at] == text);
            session.question(length).inspect(|it| self.question_lost.count(lacks(it)));
            session.typed(length).for_each(|(_, text)| self.typed_lost.count(lacks(text)));

            for notes in sent.iter().flat_map(|it| &it.notes) {
                let (lines, stale) = files.judge(notes, &played.original, &played.sent.prompt);
                let place = format!("{}-{} ({})", self.name, self.refused.whole, session.id);
                self.file_lines += lines;
                self.stale.extend(stale.iter().map(|it| format!("{place}: {it}")));
            }

            let sent: Vec<&Words> = sent.iter().map(|it| &it.words).collect();
            let reply: Vec<Words> =
                tape.items[played.reply.clone()].iter().map(Words::of).collect();
            history
                .blind_edits(&sent, &reply)
                .for_each(|is_blind| self.blind_edits.count(is_blind));
            if is_cut(played) {
                self.lacking_line.count(history.lacks_line(&sent, &reply));
                self.lacking_name.count(history.lacks_name(&sent, &reply));
            }
            Ok(())
        };
        stage.play(tape, judge).await
    }

    fn add_traffic(&mut self, played: &Played, window: u32, scale: f64) -> Result<()> {
        self.refused.count(!played.is_served);
        self.resent.count(played.attempts > 1);
        if !played.is_served {
            return Ok(());
        }
        let (sent, reused) = (&played.sent, played.reused());
        let allowance = Some(sent.prompt.allowance).filter(|&it| it > 0);
        self.cut_off.count(played.reply_tokens > allowance.unwrap_or(window - sent.tokens));
        self.prefill.add(scale * f64::from(sent.prompt.tokens() - reused), 1);
        if is_cut(played) {
            self.window_used.add(sent.tokens, window);
            self.prefix_reused.add(reused, sent.prompt.tokens());
        }
        if played.previous.is_some_and(|it| reused < it.tokens()) {
            self.cuts += 1;
            if let Some(folder) = &self.folder {
                let name = format!("{}-{}.json", self.name, self.refused.whole);
                std::fs::write(folder.join(name), &sent.body)?;
            }
        }
        Ok(())
    }

    pub(super) fn row(&self) -> String {
        let cases = |it: Share| match it.whole > 0.0 {
            true => format!("{:.2}% of {}", it.percent(), it.whole),
            false => "no cases".into(),
        };
        let mean =
            |it: Share| if it.whole > 0.0 { format!("{:.1}%", it.percent()) } else { "-".into() };
        let [cheap, dear] = self.bills.against_direct.map(|it| it.part / it.whole);
        let [brief, long] = self.bills.direct_hits;
        let lost = [
            self.lacking_line,
            self.lacking_name,
            self.question_lost,
            self.typed_lost,
            self.cut_off,
        ];
        [
            self.fixed_tokens.to_string(),
            [self.refused.whole, self.refused.part, self.resent.part]
                .map(|it| it.to_string())
                .join(" | "),
            cases(self.blind_edits),
            format!("{} of {}", self.stale.len(), self.file_lines),
            lost.map(cases).join(" | "),
            [self.window_used, self.prefix_reused].map(mean).join(" | "),
            format!("{:.0} | {}", self.prefill.part / self.prefill.whole, self.cuts),
            format!("{cheap:.3} / {dear:.3}"),
            [brief, long, self.reported_hits].map(mean).join(" / "),
        ]
        .join(" | ")
    }
}

fn is_cut(played: &Played) -> bool {
    played.sent.prompt.tokens() != played.original.tokens()
}
