//! How a call ended, the lines that show it, and whether its output is a file's text.

use std::ops::Range;

use super::call::Call;
use super::conventions::Sign;
use super::report::Report;
use super::shell::Print;
use super::step;
use super::text::{Text, numbered};
use crate::types::facts::{Change, Edit, Job, Kind, Listing, Outcome, Output};
use crate::types::position::Quote;

/// A result tells how it ended within this many bytes of its start, and a command within the second
/// number of its end.
const OPENING: usize = 400;
const SEARCHED: usize = 64 << 10;
const MAX_COMPLAINTS: usize = 3;
/// A tool puts up to this many lines of its own before a numbered listing.
const TOOLS_LINES: usize = 8;
/// A tool may end a longer listing without a word, so that is not known to be the whole file.
const MAX_WHOLE_LINES: u32 = 1_000;

pub(super) fn of(call: &Call, report: &Report) -> Outcome {
    let opening = report.output.trimmed().head(OPENING);
    let first_line = opening.lines().next().unwrap_or_default();
    let has_failures =
        || call.kind == Kind::Runs && Sign::Failure.is_in(&report.output.tail(SEARCHED));
    let job =
        || Sign::Running.groups(&opening).next().map(step::job).filter(|_| !call.kind.only_looks());
    match report.stated {
        Some(Outcome::Succeeded) if call.hides_status && has_failures() => Outcome::Failed,
        None | Some(Outcome::Failed)
            if report.exit_code.is_none() && Sign::Refusal.is_in(&opening) =>
        {
            Outcome::Refused
        }
        Some(stated) => stated,
        None if Sign::Error.is_in(first_line) => Outcome::Failed,
        None if let Some(job) = job() => Outcome::Running(job),
        None if call.is_in_background => {
            let is_id = |word: &&str| word.contains(|it: char| it.is_ascii_digit());
            let mut words = opening.split(|it: char| !it.is_alphanumeric() && !"_-".contains(it));
            Outcome::Running(words.find(is_id).map_or(Job(0), step::job))
        }
        None if call.kind == Kind::Changes && Sign::NotChanged.is_in(first_line) => Outcome::Failed,
        None if call.kind == Kind::Changes && Sign::Changed.is_in(first_line) => Outcome::Succeeded,
        None if has_failures() => Outcome::Failed,
        None => Outcome::Unknown,
    }
}

/// A command ends with its verdict, and other tools start with theirs. What was read or found has none.
pub(super) fn evidence(call: &Call, outcome: Outcome, output: &Text) -> Vec<Text> {
    let has_failed = matches!(outcome, Outcome::Failed | Outcome::Refused);
    let end =
        if call.kind == Kind::Runs { output.tail(SEARCHED) } else { output.head(4 * OPENING) };
    let has_content = |line: &Text| line.contains(char::is_alphanumeric) && !line.starts_with("</");
    let lines = Vec::from_iter(end.split_lines().map(|it| it.trimmed()).filter(has_content));
    let find =
        |sign: Sign| (0..lines.len()).filter(|&at| sign.is_in(&lines[at])).collect::<Vec<_>>();
    let mut shown = match call.kind {
        Kind::Runs => {
            let mut shown = if has_failed {
                [find(Sign::Failure), find(Sign::Complaint)]
            } else {
                Default::default()
            };
            shown[0].truncate(MAX_COMPLAINTS);
            shown[1].truncate((MAX_COMPLAINTS - shown[0].len()).max(1));
            // The last line of a file that it prints would pass for a verdict.
            let last = lines.len().checked_sub(1).filter(|_| !call.shows_files);
            let verdict = (0..lines.len()).rfind(|&at| Sign::Verdict.is_in(&lines[at]));
            shown.concat().into_iter().chain(verdict.or(last)).collect()
        }
        Kind::Prints | Kind::Searches | Kind::Changes
            if has_failed && outcome != Outcome::Refused =>
        {
            Vec::from_iter(
                find(Sign::Error)
                    .first()
                    .copied()
                    .or((call.prints.is_some() || !call.shows_files).then_some(0)),
            )
        }
        Kind::Asks => vec![0, 1, 2],
        _ if has_failed => vec![0, 1, 2],
        Kind::Changes if outcome == Outcome::Unknown => vec![0],
        Kind::Other if !call.shows_files => vec![0],
        _ => Vec::new(),
    };
    shown.sort_unstable();
    shown.dedup();
    shown.into_iter().filter_map(|at| lines.get(at).cloned()).collect()
}

pub(super) fn output(call: &Call, outcome: Outcome, output: &Text) -> Output {
    let is_complete = matches!(outcome, Outcome::Succeeded | Outcome::Unknown);
    let output = output.part(output.strip_suffix('\n').unwrap_or(output));
    if let Some(print) = call.prints.as_ref().filter(|_| is_complete) {
        if let Some(listing) = listing(print, &output) {
            return Output::Listing(listing);
        } else if is_notice(&output) {
            return Output::Unchanged(print.file.clone());
        }
    }
    // Some tools answer an edit with the numbered lines around it.
    if let ([Change::Edits(Edit { file, .. })], Outcome::Succeeded) = (&call.changes[..], outcome) {
        let print = Print { file: file.clone(), first: None, most: None, is_numbered: None };
        return listing(&print, &output)
            .filter(|it| it.is_numbered)
            .map_or(Output::None, Output::Listing);
    }
    match call.kind {
        Kind::Prints | Kind::Searches | Kind::Runs | Kind::Other if !output.trim().is_empty() => {
            let lines = output.lines().count() as u32;
            Output::Text {
                quote: output.quote(),
                lines,
                shows_files: call.shows_files || call.kind.only_looks(),
            }
        }
        _ => Output::None,
    }
}

fn is_notice(output: &str) -> bool {
    output.len() <= 2 * OPENING && Sign::Unchanged.is_in(output.lines().next().unwrap_or_default())
}

fn listing(print: &Print, output: &Text) -> Option<Listing> {
    let all = Vec::from_iter(output.split('\n'));
    let number = |at: usize| Some(numbered(all.get(at)?)?.0);
    let start = (0..TOOLS_LINES)
        .find(|&at| number(at).is_some())
        .filter(|_| print.is_numbered != Some(false));
    let run = start.map(|start| {
        let is_next = |&at: &usize| {
            number(at).is_some() && number(at) == number(at - 1).and_then(|it| it.checked_add(1))
        };
        start..start + 1 + (start + 1..all.len()).take_while(is_next).count()
    });
    // The run must hold every numbered line, and most lines or else all but the tool's own few.
    let is_all = |run: &Range<usize>| {
        (run.end..all.len()).all(|at| number(at).is_none())
            && (2 * run.len() > all.len() || all[0].starts_with('<'))
    };
    let (lines, first, is_numbered) = match run.clone().filter(is_all) {
        Some(run) => (run.clone(), number(run.start), true),
        None if print.is_numbered == Some(true) || run.is_some_and(|it| it.len() > 2) => {
            return None;
        }
        None if output.trim().is_empty() || is_notice(output) || Sign::Error.is_in(output) => {
            return None;
        }
        None if Sign::NotVerbatim.is_in(output) => return None,
        None => (0..all.len(), print.first, false),
    };
    let (count, is_from_shell) = (lines.len() as u32, print.is_numbered.is_some());
    let (head, last) =
        (output.part(all[lines.start]).quote(), output.part(all[lines.end - 1]).quote());
    let has_end = print.most.map_or(print.first == Some(1), |most| count < most);
    Some(Listing {
        file: print.file.clone(),
        quote: Quote { end: last.end, ..head },
        // Some agents strip blank lines from the start of a command's output.
        first: first.filter(|&first| is_numbered || first == 1 || print.most == Some(count)),
        lines: count,
        is_numbered,
        is_whole: first == Some(1)
            && has_end
            && count <= MAX_WHOLE_LINES
            && all.len() - lines.end <= 1,
        is_from_shell,
    })
}
