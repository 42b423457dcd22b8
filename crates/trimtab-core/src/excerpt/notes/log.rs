//! The log: what the model said, each call with its main argument, and the line that shows how it ended.

use std::ops::Range;

use foldhash::HashSet;
use memchr::memmem;

use super::history::{Event, History, Step};
use crate::content::call::Kind;
use crate::content::outcome::{self, Outcome};
use crate::content::source::Source;
use crate::excerpt::{size, spend};
use crate::types::addition::{Gaps, Piece, Style};

/// The most that is quoted of each, in bytes.
const MAX_TOOL: usize = 80;
const MAX_SUBJECT: usize = 140;
const MAX_ARGUMENTS: usize = 60;
const MAX_RESULT: usize = 100;
const MAX_FAILURE: usize = 200;
const MAX_SAID: usize = 160;
const MAX_CONCLUSION: usize = 600;
/// The newest steps take this share of the log. Of those before them, only the conclusions are kept.
const STEPS_SHARE: f64 = 0.75;
/// A result's echo of a subject of so many bytes is left out.
const MIN_ECHO: usize = 24;

pub(super) struct Log {
    /// Newest first.
    entries: Vec<Entry>,
}

struct Entry {
    pieces: Vec<Piece>,
    is_conclusion: bool,
    /// A later call did the same, and ended the same way.
    is_repeated: bool,
}

impl Log {
    pub(super) fn of(history: &History) -> Self {
        let mut calls = HashSet::default();
        let entry = |event: &Event| {
            let mut is_repeated = false;
            let pieces = match *event {
                Event::Asked(source) => vec![source.piece(0..0, Style::Turn, Gaps::NONE)],
                Event::Said(source) => said(source, MAX_SAID),
                Event::Concluded(source) => said(source, MAX_CONCLUSION),
                Event::Called(step) => {
                    let (pieces, words): (_, Vec<_>) = called(&history.steps[step])
                        .map(|(it, piece)| (piece, &it.bytes[piece.range()]))
                        .unzip();
                    is_repeated = !calls.insert(words);
                    pieces
                }
            };
            Entry { pieces, is_conclusion: matches!(event, Event::Concluded(_)), is_repeated }
        };
        Self {
            entries: history.events.iter().map(entry).filter(|it| !it.pieces.is_empty()).collect(),
        }
    }

    /// In order. Steps are left out only before all that are shown, so that a failure is never
    /// shown without the later call that mended it.
    pub(super) fn choose(&self, bytes: usize) -> Vec<Piece> {
        let older: usize =
            self.entries.iter().filter(|it| it.is_conclusion).map(|it| size(&it.pieces)).sum();
        let mut for_conclusions = older.min(((1.0 - STEPS_SHARE) * bytes as f64) as usize);
        let (mut left, mut is_recent, mut pieces) =
            (bytes - for_conclusions, true, Vec::<Piece>::new());
        for entry in &self.entries {
            let cost = size(&entry.pieces);
            let is_wanted = !entry.is_repeated && (is_recent || entry.is_conclusion);
            let is_taken = is_wanted
                && (entry.is_conclusion && spend(&mut for_conclusions, cost)
                    || spend(&mut left, cost));
            is_recent &= is_taken || entry.is_repeated;
            if is_taken {
                pieces.extend(entry.pieces.iter().rev());
            } else if pieces.last().is_some_and(|it| it.style != Style::Gap) {
                let first = entry.pieces[0];
                pieces.push(Piece {
                    end: first.start,
                    style: Style::Gap,
                    gaps: Gaps::NONE,
                    ..first
                });
            }
        }
        pieces.dedup_by(|a, b| (a.style, b.style) == (Style::Turn, Style::Turn));
        pieces.pop_if(|oldest| oldest.style == Style::Turn);
        pieces.reverse();
        pieces
    }
}

fn said(source: Source, bytes: usize) -> Vec<Piece> {
    let text = source.trimmed(source.whole());
    let piece = source.part(source.start_of(text.clone(), bytes), text, Style::Passage);
    Vec::from_iter(Some(piece).filter(|it| it.len() > 0))
}

/// Each piece with the text that it is from.
fn called<'a>(step: &Step<'a>) -> impl Iterator<Item = (Source<'a>, Piece)> {
    let (tool, arguments) = (step.action.tool, step.action.arguments);
    let main = match &step.action.subject {
        Some(subject) => first_line(arguments, subject, MAX_SUBJECT, Style::Subject),
        None => arguments.part(
            arguments.start_of(arguments.whole(), MAX_ARGUMENTS),
            arguments.whole(),
            Style::Arguments,
        ),
    };
    let ending = step
        .outcome
        .iter()
        .flat_map(move |it| ending(step, it).into_iter().map(|piece| (it.source, piece)));
    [(tool, first_line(tool, &tool.whole(), MAX_TOOL, Style::Tool)), (arguments, main)]
        .into_iter()
        .chain(ending)
}

pub(super) fn first_line(source: Source, text: &Range<usize>, bytes: usize, style: Style) -> Piece {
    let line = source
        .lines(source.start_of(source.trimmed(text.clone()), bytes))
        .next()
        .unwrap_or_default();
    source.part(line, text.clone(), style)
}

/// Unlike a bracket or a closing tag.
fn says_something(line: &[u8]) -> bool {
    let is_letter = |at: usize| {
        !line[at].is_ascii() || line[at].is_ascii_alphanumeric() && !line[..at].ends_with(br"\")
    };
    (0..line.len()).any(is_letter) && !matches!(line, [b'<', b'/', .., b'>'])
}

/// A command ends with its verdict, and searches and other tools start with theirs. A file that was
/// read has none, but a single line in its place tells why not.
fn ending(step: &Step, outcome: &Outcome) -> Vec<Piece> {
    let (action, source, output) =
        (&step.action, outcome.source, outcome.source.trimmed(outcome.output.clone()));
    let is_command = matches!(action.kind, Kind::Command { .. }) || outcome.status.is_some();
    let has_verdict = outcome.has_failed || action.kind != Kind::Command { has_verdict: false };
    let complaint = (is_command && has_verdict).then(|| outcome.complaint()).flatten();
    let first =
        source.lines(output.clone()).find(|it| says_something(&source[it]) || *it == output);
    let last = || source.last_line(output.clone(), says_something);
    // A pipe hides the exit code, and some agents never give it.
    let seems_failed = complaint.as_ref().is_some_and(|it| {
        [&b"FAIL"[..], b" fail"].iter().any(|word| memmem::find(&source[it], word).is_some())
            || outcome.status.is_none()
                && last().is_some_and(|it| outcome::tells_of_failure(&source[&it]))
    });
    let (style, bytes) = if outcome.has_failed || seems_failed {
        (Style::Failure, MAX_FAILURE)
    } else {
        (Style::Result, MAX_RESULT)
    };
    let lines = match (outcome.has_failed, is_command) {
        (false, _) if action.prints_file && action.changes.is_empty() => {
            [first.filter(|it| *it == output), None, None]
        }
        (false, _) if !is_command || !has_verdict && !outcome.is_running() => [first, None, None],
        (false, _) => [
            outcome.status.clone().filter(|_| output.is_empty() || outcome.is_running()),
            complaint,
            last(),
        ],
        (true, true) => [outcome.status.clone(), complaint.or(first), last()],
        (true, false) => [first, None, last()],
    };
    let mut lines: Vec<_> = lines
        .into_iter()
        .flatten()
        .map(|it| source.trimmed(it))
        .filter(|it| !it.is_empty())
        .collect();
    lines.sort_by_key(|it| it.start);
    lines.dedup();
    let subject =
        action.subject.as_ref().map(|it| &action.arguments[it]).filter(|it| it.len() >= MIN_ECHO);
    let around_echo = |line: Range<usize>| match subject
        .and_then(|it| Some((memmem::find(&source[&line], it)?, it.len())))
    {
        Some((at, length)) if length < line.len() => {
            [line.start..line.start + at, line.start + at + length..line.end]
        }
        _ => [line, 0..0],
    };
    let whole =
        lines.iter().fold(output.clone(), |all, it| all.start.min(it.start)..all.end.max(it.end));
    let parts = lines.into_iter().flat_map(around_echo).map(|it| source.start_of(it, bytes));
    parts.map(|part| source.part(part, whole.clone(), style)).filter(|it| it.len() > 0).collect()
}
