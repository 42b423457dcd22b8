//! Finds lines that the notes show as a file's, although the session proves that the file did not
//! hold them. Either an earlier step had removed them, or the next whole read lacks them and nothing
//! before it can have changed the file.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use serde_json::Value;
use trimtab_core::loss::quotes;

use super::steps::{self, Fact, Step};
use crate::api::text_of;
use crate::upstream::{Kind, Prompt};

const OPENING: &str = "[Excerpts of earlier steps";
const END: &str = "[End of excerpts]";
const FILE: &str = "[From] ";
const OTHER_HEADINGS: [&str; 5] = ["[Output] ", "[Call] ", "[Result] ", "[Failed] ", "[Names] "];
/// A shorter line, such as a closing brace, has copies that no step has shown.
const MIN_LINE: usize = 12;
/// Two copies of a line are told apart by this many lines on each side.
const NEIGHBOURS: usize = 2;

/// A block of notes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Notes {
    /// The id of the call in whose result it stands.
    host: String,
    /// Each line that it shows as a file's, after that file's path.
    lines: Vec<(String, String)>,
}

impl Notes {
    pub(super) fn all_in(item: &Value) -> Vec<Self> {
        steps::results(item)
            .filter_map(|(host, content)| Self::of(host, &text_of(content)))
            .collect()
    }

    fn of(host: &str, text: &str) -> Option<Self> {
        let (block, _) = text.split_once(OPENING)?.1.split_once(END)?;
        let (mut path, mut lines) = (None, Vec::new());
        for line in block.lines() {
            let is_marker = line.starts_with('[') && line.ends_with(']') || line.contains("[...]");
            if let Some(named) = line.strip_prefix(FILE) {
                path = Some(steps::resolve("", named.trim()));
            } else if OTHER_HEADINGS.iter().any(|it| line.starts_with(it)) {
                path = None;
            } else if !is_marker && bare(line).len() >= MIN_LINE {
                lines.extend(path.clone().map(|path| (path, bare(line).to_owned())));
            }
        }
        Some(Self { host: host.to_owned(), lines })
    }
}

/// What one session proves about its files.
pub(super) struct Files {
    steps: Vec<Step>,
    paths: BTreeSet<String>,
    by_path: HashMap<String, File>,
    judged: HashSet<Notes>,
}

impl Files {
    pub(super) fn of(items: &[Value]) -> Self {
        let steps = steps::of(items);
        let paths = steps.iter().flat_map(|it| &it.facts).map(|(path, _)| path.clone()).collect();
        Self { steps, paths, by_path: HashMap::new(), judged: HashSet::new() }
    }

    /// How many lines the notes show, and a report on each that is stale. Notes count only the first
    /// time that they are sent.
    pub(super) fn judge(
        &mut self,
        notes: &Notes,
        original: &Prompt,
        sent: &Prompt,
    ) -> (usize, Vec<String>) {
        if self.judged.contains(notes) {
            return (0, Vec::new());
        }
        self.judged.insert(notes.clone());
        // Notes may show the files as they stood at their own place, or after the last result that was cut.
        let sent: HashSet<u64> = sent.messages.iter().map(|it| it.hash).collect();
        let cut = original
            .messages
            .iter()
            .rfind(|it| it.kind == Kind::Result && !sent.contains(&it.hash));
        let step = |id: &str| self.steps.iter().position(|it| it.id == id);
        let points = [
            step(&notes.host).map(|at| self.steps[at].first_of_reply),
            cut.and_then(|it| step(&it.ids[0])).map(|at| at + 1),
        ];
        let points = Vec::from_iter(points.into_iter().flatten());
        let stale = notes.lines.iter().filter_map(|(path, line)| {
            Some(format!("{path}: {}: {line}", self.proof(path, line, &points)?))
        });
        (notes.lines.len(), stale.collect())
    }

    /// Why the line was in no file that the path may name, before any of these steps.
    fn proof(&mut self, named: &str, line: &str, points: &[usize]) -> Option<String> {
        let is_named = |path: &&String| {
            path.strip_suffix(named).is_some_and(|it| it.is_empty() || it.ends_with('/'))
        };
        let mut proof = None;
        for path in self.paths.iter().filter(is_named) {
            let file =
                self.by_path.entry(path.clone()).or_insert_with(|| File::of(path, &self.steps));
            for &point in points {
                let removal = file.removal(line, point).map(|at| ("removed by", at));
                proof =
                    Some(removal.or_else(|| Some(("not read by", file.next_lack(line, point)?)))?);
            }
        }
        proof.map(|(how, at)| format!("{how} {}", self.steps[at].id))
    }
}

#[derive(Default)]
struct File {
    lines: HashMap<String, Line>,
    /// Each step that may have changed the file, with `None`, or that read all of it, with its lines.
    events: Vec<(usize, Option<HashSet<String>>)>,
}

/// Counts a line's copies generously, so that it is gone only when all that were ever shown are.
#[derive(Default)]
struct Line {
    /// The surroundings in which it was seen.
    places: HashSet<u64>,
    /// The copies that edits have added, less those that they have removed.
    added: isize,
    /// From each step that removed its last copy, to the step that showed it again.
    absences: Vec<Range<usize>>,
}

impl Line {
    fn is_gone(&self) -> bool {
        self.absences.last().is_some_and(|it| it.end == usize::MAX)
    }

    fn remove(&mut self, step: usize) {
        (self.places, self.added) = Default::default();
        self.absences.extend((!self.is_gone()).then_some(step..usize::MAX));
    }

    fn bring_back(&mut self, step: usize) {
        self.absences.iter_mut().for_each(|it| it.end = it.end.min(step));
    }
}

impl File {
    fn of(path: &str, steps: &[Step]) -> Self {
        let (mut file, name) = (Self::default(), path.rsplit('/').next().unwrap_or(path));
        for (at, step) in steps.iter().enumerate() {
            file.events.extend(step.may_change.then_some((at, None)));
            for (_, fact) in step.facts.iter().filter(|(own, _)| own == path) {
                match fact {
                    Fact::Read => continue,
                    Fact::Whole(text) | Fact::Written(text) => file.replace(text, at),
                    Fact::Edited { old, new, is_everywhere } => {
                        file.edit(old, new, *is_everywhere, at)
                    }
                }
                let read = if let Fact::Whole(text) = fact { Some(lines(text)) } else { None };
                file.events.push((at, read.map(|it| it.map(str::to_owned).collect())));
            }
            step.texts.iter().filter(|_| step.call.contains(name)).for_each(|it| file.see(it, at));
        }
        file
    }

    fn see(&mut self, text: &str, step: usize) {
        let (lines, mut copies) = (Vec::from_iter(lines(text)), HashMap::<_, u32>::new());
        for (at, &text) in lines.iter().enumerate() {
            let around =
                &lines[at.saturating_sub(NEIGHBOURS)..lines.len().min(at + NEIGHBOURS + 1)];
            let copy = *copies.entry((text, around)).and_modify(|it| *it += 1).or_default();
            let line = self.lines.entry(text.to_owned()).or_default();
            line.places.insert(BuildHasherDefault::<DefaultHasher>::new().hash_one((around, copy)));
            line.bring_back(step);
        }
    }

    fn replace(&mut self, text: &str, step: usize) {
        self.lines.values_mut().for_each(|line| line.remove(step));
        self.see(text, step);
    }

    fn edit(&mut self, old: &str, new: &str, is_everywhere: bool, step: usize) {
        // An edit that starts or ends in mid-line can make a longer line that was there before.
        let ends =
            [lines(new).next(), lines(new).last()].map(|it| it.filter(|_| !new.ends_with('\n')));
        let is_fragment = !old.contains('\n') && !old.trim().is_empty() && !new.contains(old);
        for (text, line) in &mut self.lines {
            if is_fragment && text != old && text.contains(old) {
                line.remove(step);
            } else if ends.iter().flatten().any(|it| text.contains(it)) {
                line.bring_back(step);
            }
        }
        for text in lines(new) {
            let line = self.lines.entry(text.to_owned()).or_default();
            line.added += if is_everywhere { isize::from(i16::MAX) } else { 1 };
            line.bring_back(step);
        }
        let kept: HashSet<&str> = lines(new).collect();
        for text in lines(old) {
            let line = self.lines.entry(text.to_owned()).or_default();
            line.added -= 1;
            if kept.contains(text) {
                line.added = line.added.max(1 - line.places.len() as isize);
            } else if line.places.len() as isize + line.added <= 0 {
                line.remove(step);
            }
        }
    }

    /// The step that had removed the line, if it was still gone before the step at `point`.
    fn removal(&self, line: &str, point: usize) -> Option<usize> {
        let mut absences = self.lines.get(line)?.absences.iter();
        absences.find(|it| it.start < point && point <= it.end).map(|it| it.start)
    }

    /// The next step from `point` on that reads the whole file, if that is unchanged and lacks the line.
    fn next_lack(&self, line: &str, point: usize) -> Option<usize> {
        let (at, read) = self.events.iter().find(|(at, _)| *at >= point)?;
        (!read.as_ref()?.contains(line)).then_some(*at)
    }
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(bare).filter(|line| !line.is_empty())
}

/// A line's own text may start like a line number, so all that look like one are taken off.
fn bare(line: &str) -> &str {
    let rest = quotes::bare(line);
    if rest == line { line } else { bare(rest) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Api;
    use crate::upstream::{Counter, Tokenizer};

    type Call = (&'static str, Value, String);

    const OLD: &str = "timeout = thirty";
    const PATCH: &str = "*** Begin Patch\n*** Update File: /app/cfg.py\n@@\n-timeout = thirty\n+timeout = sixty\n*** End Patch";

    fn read(lines: &[&str]) -> Call {
        let listing = (1..).zip(lines).map(|(number, line)| format!("{number:6}→{line}\n"));
        ("Read", json!({"file_path": "/app/cfg.py"}), listing.collect())
    }

    fn edit(old: &str, new: &str, output: &str) -> Call {
        (
            "edit",
            json!({"filePath": "/app/cfg.py", "oldString": old, "newString": new}),
            output.into(),
        )
    }

    fn shell(command: &str, output: &str) -> Call {
        ("exec_command", json!({"cmd": command, "workdir": "/app"}), output.into())
    }

    /// Whether `OLD` is stale under `heading`, in notes that stand for the calls `before` the others.
    fn is_stale(heading: &str, before: &[Call], after: &[Call]) -> bool {
        let notes = format!("{OPENING}]\n{heading}\n[Lines 1 to 2]\n{OLD}\n{END}\n");
        let session = |host: &str| {
            let host = [shell("ls src", host)];
            let calls = before.iter().chain(&host).chain(after).enumerate();
            Vec::from_iter(calls.flat_map(|(id, (name, input, output))| {
                let id = id.to_string();
                [
                    json!({"type": "function_call", "call_id": id, "name": name, "arguments": input}),
                    json!({"type": "function_call_output", "call_id": id, "output": output}),
                ]
            }))
        };
        let (original, sent) = (session(""), &session(&notes)[2 * before.len()..]);
        let counter = Counter::new(Tokenizer::default());
        let prompt = |items| {
            counter.read(Api::Responses, json!({"input": items}).to_string().as_bytes()).unwrap()
        };
        let (_, stale) = Files::of(&original).judge(
            &Notes::all_in(&sent[1])[0],
            &prompt(&original[..]),
            &prompt(sent),
        );
        !stale.is_empty()
    }

    #[test]
    fn a_line_is_stale_only_if_the_session_proves_it() {
        let done = "Edit applied successfully.";
        let (first, changed) = (read(&["import os", OLD]), edit(OLD, "timeout = sixty", done));
        let script = format!("text(await tools.apply_patch({}));", json!(PATCH));
        let script = |output: &str| ("exec", json!(script), output.to_owned());
        let other = shell("cat cfg.py", "import os\n");
        for (row, (before, after, expected)) in [
            (vec![], vec![], false),
            (vec![changed.clone()], vec![], true),
            (vec![], vec![changed.clone()], false),
            (vec![edit(OLD, "timeout = sixty", "Could not find oldString")], vec![], false),
            (vec![edit("thirty", "sixty", done)], vec![], true),
            (vec![changed.clone(), edit("sixty", "thirty", done)], vec![], false),
            (vec![read(&[OLD, "import os", OLD]), changed.clone()], vec![], false),
            (vec![changed.clone(), shell("git stash && head cfg.py", OLD)], vec![], false),
            (vec![script("Script completed\n")], vec![], true),
            (vec![script("Script failed\n")], vec![], false),
            (vec![shell("python apply.py", "")], vec![other.clone()], true),
            (vec![], vec![shell("python apply.py", ""), other.clone()], false),
            (vec![], vec![shell("sed -n '1,1p' cfg.py", "import os\n")], false),
        ]
        .into_iter()
        .enumerate()
        {
            let before = [vec![first.clone()], before].concat();
            assert_eq!(is_stale("[From] /app/cfg.py", &before, &after), expected, "row {row}");
        }
        for (heading, expected) in [
            ("[From] ./cfg.py", true),
            ("[From] g.py", false),
            ("[From] cfg.py\n[Output] git diff", false),
        ] {
            assert_eq!(
                is_stale(heading, &[first.clone(), changed.clone()], &[]),
                expected,
                "{heading}"
            );
        }
    }
}
