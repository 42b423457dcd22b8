//! Measures, word for word, what a model no longer sees after a cut. That is what it could know,
//! not how well it answers. This module may change in any release.

pub mod quotes;
mod words;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use self::quotes::Pairs;
pub use self::words::Words;

/// A part of a whole.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Share {
    /// What is counted.
    pub part: f64,
    /// What it is counted among.
    pub whole: f64,
}

impl Share {
    /// Adds to both.
    pub fn add(&mut self, part: impl Into<f64>, whole: impl Into<f64>) {
        self.part += part.into();
        self.whole += whole.into();
    }

    /// Adds one case.
    pub fn count(&mut self, is_so: bool) {
        self.add(is_so, 1);
    }

    /// NaN if there is no whole.
    pub fn percent(self) -> f64 {
        100.0 * self.part / self.whole
    }
}

/// A conversation up to the reply that is about to be judged.
#[derive(Default)]
pub struct History<'a> {
    names: HashSet<&'a str>,
    lines: HashSet<&'a str>,
    shown: Pairs,
    /// By its first line, each text that was typed and how often.
    typed: HashMap<&'a str, HashMap<&'a str, u32>>,
    typed_count: u32,
}

impl<'a> History<'a> {
    /// Adds the next message.
    pub fn push(&mut self, message: &'a Words) {
        self.names.extend(message.names());
        self.lines.extend(message.lines.iter().map(|line| &**line));
        self.shown.extend(&message.shown);
        for text in &message.typed {
            let first_line = text.lines().next().unwrap_or_default().trim();
            *self.typed.entry(first_line).or_default().entry(text).or_default() += 1;
            self.typed_count += 1;
        }
    }

    /// Whether a reply uses a path or an identifier that it has, and that was not `sent`.
    pub fn lacks_name(&self, sent: &[&Words], reply: &[Words]) -> bool {
        let mut used = reply.iter().flat_map(|it| it.names()).filter(|it| self.names.contains(it));
        used.any(|name| !sent.iter().any(|it| it.names.contains(name)))
    }

    /// Whether a reply repeats a long line that it has, and that was not `sent`.
    pub fn lacks_line(&self, sent: &[&Words], reply: &[Words]) -> bool {
        let mut used =
            reply.iter().flat_map(|it| &it.lines).filter(|it| self.lines.contains(&***it));
        used.any(|line| {
            !sent.iter().any(|it| it.lines.contains(line))
                && !sent.iter().any(|it| it.text().contains(&**line))
        })
    }

    /// For each of a reply's edits that quotes it, whether that quotes anything which was not `sent`.
    pub fn blind_edits(&self, sent: &[&Words], reply: &[Words]) -> impl Iterator<Item = bool> {
        let edits = reply.iter().flat_map(|it| &it.edits).filter(|it| !it.is_disjoint(&self.shown));
        edits.map(|edit| {
            edit.intersection(&self.shown)
                .any(|pair| !sent.iter().any(|it| it.shown.contains(pair)))
        })
    }

    /// How many of the texts that were typed start a line of what was `sent`, or follow a speaker's name there.
    fn typed_in(&self, sent: &[&Words]) -> u32 {
        let mut found = HashMap::<&&str, &u32>::default();
        for text in sent.iter().map(|it| it.text()) {
            let mut rest = text;
            while let Some((line, after)) = rest.split_once('\n') {
                let named = line.split_once(": ").map_or("", |(_, said)| said);
                for said in [line, named].map(str::trim_start) {
                    let alike = self.typed.get(said.trim_end()).into_iter().flatten();
                    found.extend(
                        alike.filter(|(typed, _)| {
                            rest[line.len() - said.len()..].starts_with(**typed)
                        }),
                    );
                }
                rest = after;
            }
        }
        found.into_values().sum()
    }
}

/// Over the requests that were judged.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Loss {
    /// Steps whose reply uses a path or identifier that is in the history and was not sent.
    pub names: Share,
    /// The same for whole lines of 24 characters or more.
    pub lines: Share,
    /// Typed messages of the user's that were not sent.
    pub words: Share,
    /// Of the edits that quote the history, those that quote something which was not sent.
    pub blind_edits: Share,
}

impl Loss {
    /// Judges what was `sent` of a history by the `reply` that was really given to all of it.
    pub fn judge(&mut self, history: &History, sent: &[&Words], reply: &[Words]) {
        if !reply.is_empty() {
            self.names.count(history.lacks_name(sent, reply));
            self.lines.count(history.lacks_line(sent, reply));
        }
        history.blind_edits(sent, reply).for_each(|is_blind| self.blind_edits.count(is_blind));
        self.words.add(history.typed_count - history.typed_in(sent), history.typed_count);
    }

    /// Counts a request that was sent whole. Only edits are counted among all requests.
    pub fn judge_whole(&mut self, history: &History, reply: &[Words]) {
        self.blind_edits.add(0, history.blind_edits(&[], reply).count() as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_what_the_history_had_can_be_lacking() {
        let line = "let total = first_part + second_part;";
        let [asked, result, other, reply] = [
            json!({"role": "user", "content": "Please rename the totals."}),
            json!({"role": "user", "content": [{"type": "tool_result", "content": format!("7\t{line}")}]}),
            json!({"role": "user", "content": "first_part second_part"}),
            json!({"type": "function_call", "arguments": json!({"old": line, "new": "brand_new"}).to_string()}),
        ].each_ref().map(Words::of);
        let (mut history, reply) = (History::default(), [reply]);
        [&asked, &result].into_iter().for_each(|it| history.push(it));
        for (sent, expected) in [
            (&[&asked, &result][..], [0.0; 3]),
            (&[&asked, &other], [0.0, 1.0, 0.0]),
            (&[], [1.0; 3]),
        ] {
            let mut loss = Loss::default();
            loss.judge(&history, sent, &reply);
            assert_eq!([loss.names, loss.lines, loss.words].map(|it| it.part), expected);
        }
    }
}
