//! Divides what was read or written, and is lost, into runs of lines. What a later edit has replaced is left out.

use std::ops::{Range, RangeInclusive};

use foldhash::{HashMap, HashSet};
use memchr::memmem;

use super::history::{History, Step};
use super::log::first_line;
use super::scan;
use super::usage::Usage;
use crate::content::call::{Change, Kind, Replaced};
use crate::content::source::Source;
use crate::types::addition::{Piece, Style};

/// A run ends at the first blank line in this range of lengths, or else with it.
const RUN_LINES: Range<usize> = 10..20;
/// A longer line is data, not code.
const MAX_LINE_BYTES: usize = 600;
const MAX_ORIGIN_BYTES: usize = 300;
/// A shorter line, such as a closing brace, stands in too many places to tell where an edit was.
const MIN_TELLING_BYTES: usize = 16;
/// So many of a file's newest edits within one line are looked for in what was read before them.
const MAX_FRAGMENTS: usize = 16;
const MAX_REREADS: usize = 16;

/// Text that the model has seen in one piece: a result, or what a call wrote.
pub(super) struct View {
    /// Which of the history's texts and steps it is from.
    pub(super) text: usize,
    pub(super) step: usize,
    /// The only file that its call names, and whether it is that file's own text.
    pub(super) file: Option<usize>,
    pub(super) is_of_file: bool,
    pub(super) is_written: bool,
    pub(super) origin: Piece,
    pub(super) style: Style,
    pub(super) lines: usize,
    pub(super) runs: Vec<Run>,
}

pub(super) struct Run {
    /// From the start of its first line to the end of its last.
    pub(super) range: Range<usize>,
    /// Which of the view's lines it has, and the numbers of the first and the last in their file.
    pub(super) lines: Range<usize>,
    pub(super) numbers: Option<(u32, u32)>,
}

struct Line {
    range: Range<usize>,
    number: Option<u32>,
    /// Of its text, and of that with the line before it. Blank lines have neither.
    own: Option<u64>,
    pair: Option<u64>,
}

/// What later calls have changed in a file.
#[derive(Default)]
struct Changed<'a> {
    is_rewritten: bool,
    /// Lines, and pairs of lines, that are no longer there.
    removed: HashSet<u64>,
    fragments: Vec<&'a [u8]>,
    /// The numbers of the lines that were read again, and the step that did so.
    reread: Vec<(RangeInclusive<u32>, usize)>,
}

#[derive(Default)]
struct Reader<'a> {
    /// The pairs of lines that are sent, or that a newer view has.
    seen: HashSet<u64>,
    changed: HashMap<usize, Changed<'a>>,
    views: Vec<View>,
}

/// Newest first.
pub(super) fn views(history: &History, usage: &Usage) -> Vec<View> {
    let mut reader = Reader::default();
    for (number, step) in history.steps.iter().enumerate() {
        let (arguments, results) =
            (&history.texts[step.texts.start], &history.texts[step.texts.clone()][1..]);
        let written =
            step.action.changes.iter().filter(|_| arguments.lost.is_empty() && !step.has_failed());
        let written = written.map(|it| lines(arguments.source, it.text.clone(), sign(it, b'-')));
        let read = results
            .iter()
            .flat_map(|text| text.kept.clone().map(|it| lines(text.source, it, None)));
        reader.seen.extend(written.flatten().filter_map(|line| line.pair));
        let file = step.action.paths.first().filter(|_| step.action.prints_file);
        let file = file.and_then(|it| usage.file(&arguments.source[it]));
        read.for_each(|lines| reader.note(file, number, &lines));
    }
    for (number, step) in history.steps.iter().enumerate() {
        reader.read_results(history, usage, number);
        for change in step.action.changes.iter().rev().filter(|_| !step.has_failed()) {
            reader.read_change(history, usage, number, change);
        }
        // A command that ends in failure may have written first.
        let rewrites = step
            .action
            .rewrites
            .iter()
            .filter(|_| !step.has_failed() || step.action.kind != Kind::Change);
        for file in rewrites.filter_map(|it| usage.file(&step.action.arguments[it])) {
            reader.changed.entry(file).or_default().is_rewritten = true;
        }
    }
    reader.views
}

impl<'a> Reader<'a> {
    fn read_results(&mut self, history: &History, usage: &Usage, number: usize) {
        let step @ Step { action, .. } = &history.steps[number];
        let path = action.paths.first().filter(|_| action.paths.len() == 1);
        let is_of_file = action.prints_file && !step.has_failed();
        let Some(origin) = path.filter(|_| is_of_file).or(action.subject.as_ref()) else { return };
        for at in step.texts.clone().skip(1) {
            let (source, lost) = (history.texts[at].source, &history.texts[at].lost);
            let outcome = step.outcome.as_ref().filter(|it| it.source.text == source.text);
            let output = outcome.map_or(source.whole(), |it| it.output.clone());
            let start = lost.start.max(output.start);
            let mut lines = lines(source, start..lost.end.min(output.end).max(start), None);
            // A clip leaves parts of lines at its ends.
            lines.truncate(lines.len() - usize::from(lost.end < output.end));
            lines.drain(..usize::from(lost.start > output.start).min(lines.len()));
            // Among numbered lines the others are the tool's own words, as is all that an edit returns otherwise.
            let numbered = lines.iter().filter(|it| it.number.is_some()).count();
            let needs_number =
                2 * numbered > lines.len() && path.is_some() || action.kind == Kind::Change;
            if let Some(first) =
                action.first_line.filter(|_| is_of_file && !needs_number && start == output.start)
            {
                lines
                    .iter_mut()
                    .zip(first..=u32::MAX)
                    .for_each(|(line, number)| line.number = Some(number));
            }
            let view = View {
                text: at,
                step: number,
                file: path.and_then(|it| usage.file(&action.arguments[it])),
                is_of_file,
                is_written: false,
                origin: first_line(action.arguments, origin, MAX_ORIGIN_BYTES, Style::Origin),
                style: Style::Lines,
                lines: lines.len(),
                runs: Vec::new(),
            };
            self.add(view, source, &lines, needs_number);
        }
    }

    fn read_change(
        &mut self,
        history: &History<'a>,
        usage: &Usage,
        number: usize,
        change: &Change,
    ) {
        let step = &history.steps[number];
        let (source, at) = (step.action.arguments, step.texts.start);
        let Some(file) = usage.file(&source[&change.path]) else { return };
        let new = lines(source, change.text.clone(), sign(change, b'-'));
        if change.text.end <= history.texts[at].lost.end {
            let view = View {
                text: at,
                step: number,
                file: Some(file),
                is_of_file: true,
                is_written: true,
                origin: first_line(source, &change.path, MAX_ORIGIN_BYTES, Style::Origin),
                style: if change.is_patch { Style::Patched } else { Style::Lines },
                lines: new.len(),
                runs: Vec::new(),
            };
            self.add(view, source, &new, false);
        }
        let changed = self.changed.entry(file).or_default();
        let Replaced::Text(old) = &change.replaces else { return changed.is_rewritten = true };
        let old = lines(source, old.clone(), sign(change, b'+'));
        let stays: HashSet<u64> = new.iter().flat_map(|it| [it.own, it.pair]).flatten().collect();
        let is_telling =
            |line: &&Line| source.trimmed(line.range.clone()).len() >= MIN_TELLING_BYTES;
        let marks = old
            .iter()
            .filter_map(|it| it.pair)
            .chain(old.iter().filter(is_telling).filter_map(|it| it.own));
        changed.removed.extend(marks.filter(|it| !stays.contains(it)));
        if let [only] = &old[..]
            && !change.is_patch
            && changed.fragments.len() < MAX_FRAGMENTS
        {
            changed.fragments.extend(
                Some(&source.bytes[source.trimmed(only.range.clone())]).filter(|it| !it.is_empty()),
            );
        }
    }

    fn add(&mut self, mut view: View, source: Source, lines: &[Line], needs_number: bool) {
        let changed = view.file.and_then(|file| self.changed.get(&file));
        if changed.is_some_and(|it| it.is_rewritten) {
            return;
        }
        let is_stale = |line: &Line| {
            changed.is_some_and(|changed| {
                [line.own, line.pair].iter().flatten().any(|it| changed.removed.contains(it))
                    || line.number.is_some_and(|it| {
                        changed
                            .reread
                            .iter()
                            .any(|(numbers, step)| *step < view.step && numbers.contains(&it))
                    })
                    || changed
                        .fragments
                        .iter()
                        .any(|it| memmem::find(&source[&line.range], it).is_some())
            })
        };
        let stale: Vec<bool> = lines.iter().map(is_stale).collect();
        let is_usable = |at: usize| {
            !stale[at]
                && lines[at].range.len() <= MAX_LINE_BYTES
                && (lines[at].number.is_some() || !needs_number)
        };
        let mut start = 0;
        while start < lines.len() {
            let ends_before = |&at: &usize| {
                !is_usable(at)
                    || at - start >= RUN_LINES.end
                    || at - start >= RUN_LINES.start && lines[at - 1].own.is_none()
            };
            let end = (start..lines.len()).find(ends_before).unwrap_or(lines.len());
            let run = &lines[start..end];
            let is_news =
                run.iter().filter_map(|it| it.pair).any(|pair| !self.seen.contains(&pair));
            if let ([first, ..], [.., last], true) = (run, run, is_news) {
                view.runs.push(Run {
                    range: first.range.start..last.range.end,
                    lines: start..end,
                    numbers: first.number.zip(last.number),
                });
            }
            start = end.max(start + 1);
        }
        let is_quotable = !needs_number || lines.iter().any(|it| it.number.is_some());
        self.note(
            view.file.filter(|_| view.is_of_file),
            view.step,
            if is_quotable { lines } else { &[] },
        );
        self.views.extend(Some(view).filter(|it| !it.runs.is_empty()));
    }

    /// These lines need no quoting from an older view. If they are a file's, they replace what that showed in their place.
    fn note(&mut self, file: Option<usize>, step: usize, lines: &[Line]) {
        self.seen.extend(lines.iter().filter_map(|it| it.pair));
        let mut numbers = lines.iter().filter_map(|it| it.number);
        if let (Some(file), Some(first), Some(last)) = (file, numbers.next(), numbers.next_back()) {
            // Several stretches of a file do not show what lies between them.
            let is_unbroken = (last.saturating_sub(first) as usize) < lines.len();
            let reread = &mut self.changed.entry(file).or_default().reread;
            reread.extend(
                (is_unbroken && reread.len() < MAX_REREADS).then_some((first..=last, step)),
            );
        }
    }
}

/// The sign of the lines to pass over, if the change is a patch.
fn sign(change: &Change, sign: u8) -> Option<u8> {
    change.is_patch.then_some(sign)
}

/// With `skipped`, the text is a patch, and its lines that have this sign are passed over.
fn lines(source: Source, range: Range<usize>, skipped: Option<u8>) -> Vec<Line> {
    let mut before = None::<u64>;
    let line = |range: Range<usize>| {
        let (number, text) = match (&source[&range], skipped) {
            ([first, ..], Some(sign)) if *first == sign => return None,
            ([b'+' | b'-', text @ ..] | text, Some(_)) => (None, text),
            (text, None) => scan::numbered(text),
        };
        let own = scan::fingerprint(text);
        let pair =
            own.and_then(|own| before.replace(own).map(|before| before.rotate_left(1) ^ own));
        Some(Line { range, number, own, pair })
    };
    source.lines(range).filter_map(line).collect()
}
