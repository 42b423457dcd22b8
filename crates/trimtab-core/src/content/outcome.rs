//! How a call ended, by what its result says.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use super::call::Kind;
use super::markup;
use super::source::{Encoding, Source};

/// How the line with a command's exit code starts, in lower case and after any bracket.
const EXIT_CODES: [&str; 8] = [
    "exit code",
    "command exited with code",
    "exit status",
    "process exited with code",
    "the command completed with exit code",
    "command finished with exit code",
    "command failed with exit code",
    "<returncode>",
];
/// Where a result is JSON, the code follows this.
const EXIT_CODE_KEY: &[u8] = br#"exit_code\":"#;
/// A result that starts with one of these, in lower case, is the tool's own report of an error.
const ERRORS: [&str; 10] = [
    "error:",
    "failed:",
    "mcp error",
    "<tool_use_error>",
    "<error>",
    "failed to ",
    "file not found",
    "the tool execution failed",
    "aborted",
    "exec_command failed",
];
/// Tools that change a file have no common way to say that they did not, but their first line has one of these.
const DENIALS: &str = "error failed not cannot can't couldn't must unable denied invalid multiple";
/// A line of a command's output that starts with one of these tells of a failure.
const FAILURES: [&str; 10] = [
    "FAIL",
    "--- FAIL",
    "(fail)",
    "error",
    "Error",
    "ERROR",
    "fatal",
    "panic",
    "Traceback",
    "npm ERR",
];
/// Agents put up to so many lines and bytes of their own before a command's output, or after it.
const OWN_LINES: usize = 8;
const HEADER_BYTES: usize = 2_048;
const TRAILER_BYTES: usize = 512;
/// Codex writes a header also when it only waits for a command that was started earlier.
const START_OF_HEADER: &[u8] = b"Chunk ID: ";
const END_OF_HEADER: &[u8] = b"Output:";
const STILL_RUNNING: &[u8] = b"Process running";
/// Qwen Code labels each part of a result, and writes the second before any exit code.
const START_OF_LABELS: &[u8] = b"Command: ";
const NO_ERROR: &[u8] = b"Error: (none)";
/// After a count, these tell of failed tests, unlike the same words in a test's name.
const AFTER_FAILURES: [&str; 8] = [",", ";", ".", " in ", " |", " (", " test", r"\"];
/// Only the start of a long line, and of a long output, is searched.
const MAX_LINE: usize = 256;
const MAX_SEARCHED: usize = 64 << 10;

/// A result tells of the user's refusal with one of these, after "user" or before "by user".
const REFUSALS: [&str; 11] = [
    "rejected",
    "denied",
    "declined",
    "refused",
    "n't want",
    "not want",
    "cancelled",
    "canceled",
    "not allow",
    "not approve",
    "disapproved",
];
/// A refusal says so within so many bytes, and with its reason takes no more than the second number.
const REFUSAL_HEAD: usize = 160;
const MAX_REFUSAL: usize = 4_096;

/// Its ranges are in `source`.
pub(crate) struct Outcome<'a> {
    pub(crate) source: Source<'a>,
    /// What the tool printed, without the agent's header.
    pub(crate) output: Range<usize>,
    /// The line that gives the exit code, or says that there is none yet.
    pub(crate) status: Option<Range<usize>>,
    /// It failed or was refused.
    pub(crate) has_failed: bool,
}

impl<'a> Outcome<'a> {
    /// `is_error` is the client's own mark, which few formats have.
    pub(crate) fn of(source: Source<'a>, is_error: bool, kind: Kind) -> Self {
        let output = markup::result_heading(source.bytes)..source.bytes.len();
        let mut outcome = Self { source, output, status: None, has_failed: false };
        let reports_failure = if source.encoding == Encoding::Nested {
            outcome.output = source.fields().next().map_or(0..0, |(_, value)| value);
            let rest = &source.bytes[outcome.output.end..];
            memmem::find(rest, EXIT_CODE_KEY)
                .and_then(|at| code(&rest[at + EXIT_CODE_KEY.len()..]))
                .is_some_and(|it| it != b'0')
        } else if matches!(kind, Kind::Command { .. }) || source.bytes.starts_with(START_OF_HEADER)
        {
            outcome.read_header();
            if outcome.status.is_none() {
                outcome.read_trailer();
            }
            outcome
                .status
                .as_ref()
                .and_then(|line| exit_code(&source[line]))
                .is_some_and(|it| it != b'0')
        } else {
            outcome.reports_error(kind)
        };
        Self { has_failed: is_error || reports_failure || is_refusal(source.bytes), ..outcome }
    }

    /// Parts a command's output from the lines that the agent has put before it.
    fn read_header(&mut self) {
        let (source, whole) = (self.source, self.source.trimmed(self.output.clone()));
        let header = || source.lines(source.start_of(whole.clone(), HEADER_BYTES)).take(OWN_LINES);
        let is_labelled = source[&whole].starts_with(START_OF_LABELS);
        let ends = |line: &Range<usize>| {
            source[line]
                .strip_prefix(END_OF_HEADER)
                .is_some_and(|rest| rest.is_empty() || is_labelled)
        };
        let last = header().find(ends).map(|line| line.start);
        // Without a header, a later line would be the command's own.
        self.status = header()
            .take_while(|line| line.start <= last.unwrap_or(whole.start))
            .find(|line| is_status(&source[line]));
        if let Some(end) = last.map(|start| start + END_OF_HEADER.len()) {
            self.output.start = end + if source.bytes[end..].starts_with(br"\n") { 2 } else { 0 };
        }
    }

    /// The same for the lines after it.
    fn read_trailer(&mut self) {
        let (source, start) = (self.source, self.output.start);
        let lines = Vec::from_iter(source.lines(source.end_of(self.output.clone(), TRAILER_BYTES)));
        let is_labelled = source.bytes.starts_with(START_OF_LABELS);
        let is_agents =
            |line: &&Range<usize>| is_labelled || matches!(source[line], [] | [b'[', .., b']']);
        // The status may be a bare line, but the command's own lines never follow it.
        let own = lines.iter().rev().take(OWN_LINES).take_while(is_agents).count();
        self.status = lines[lines.len().saturating_sub(own + 1)..]
            .iter()
            .find(|line| is_status(&source[line]))
            .cloned();
        if let Some(status) = &self.status {
            let printed = source.trimmed(start..status.start);
            let label = if source[&printed].ends_with(NO_ERROR) { NO_ERROR.len() } else { 0 };
            self.output = source.trimmed(printed.start..printed.end - label);
        }
    }

    /// By the first line of a result that is no command's, or by the key of an error if it is JSON.
    fn reports_error(&self, kind: Kind) -> bool {
        let source = self.source;
        let start = source.start_of(source.trimmed(self.output.clone()), MAX_LINE);
        let line =
            source[&source.lines(start.clone()).next().unwrap_or_default()].to_ascii_lowercase();
        let mut words = line
            .split(|&it| it == b' ')
            .map(|it| it.strip_suffix(b":").or(it.strip_suffix(b".")).unwrap_or(it));
        let has_error_key = || {
            let key = br#"\"error\":"#;
            let value = memmem::find(&source[&start], key)
                .map(|at| source[&start][at + key.len()..].trim_ascii_start());
            source[&start].starts_with(b"{")
                && matches!(value, Some([b'{', ..] | [b'\\', b'"', b'A'..=b'Z' | b'a'..=b'z', ..]))
        };
        // In capitals, it would be the first line of a log that was read.
        source[&start].starts_with(b"Error ")
            || ERRORS.iter().any(|it| line.starts_with(it.as_bytes()))
            || kind == Kind::Change
                && words.any(|word| DENIALS.split(' ').any(|it| it.as_bytes() == word))
            || has_error_key()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.status.as_ref().is_some_and(|line| self.source[line].starts_with(STILL_RUNNING))
    }

    /// The first line of the output that reports a failure. A pipe can hide the exit code.
    pub(crate) fn complaint(&self) -> Option<Range<usize>> {
        static FAIL: LazyLock<Finder> = LazyLock::new(|| Finder::new(" fail"));
        let source = self.source;
        let lines = source.lines(source.start_of(self.output.clone(), MAX_SEARCHED));
        lines.map(|line| source.trimmed(line)).find(|line| {
            let text = &source[line][..line.len().min(MAX_LINE)];
            let counts_failures = |at: usize| {
                let word = text[at + 1..].iter().take_while(|it| it.is_ascii_lowercase()).count();
                let after = &text[at + 1 + word..];
                !matches!(text[..at], [] | [b'0'] | [.., b' ', b'0'])
                    && text[at - 1].is_ascii_digit()
                    && (after.is_empty()
                        || AFTER_FAILURES.iter().any(|it| after.starts_with(it.as_bytes())))
            };
            tells_of_failure(text)
                || FAIL.find(text).is_some_and(counts_failures)
                || self.has_failed && points_to_line(text)
        })
    }
}

pub(crate) fn tells_of_failure(line: &[u8]) -> bool {
    FAILURES
        .iter()
        .any(|it| line.first() == it.as_bytes().first() && line.starts_with(it.as_bytes()))
}

fn is_status(line: &[u8]) -> bool {
    exit_code(line).is_some() || line.starts_with(STILL_RUNNING)
}

/// Its first character, if this is the line that gives it.
fn exit_code(line: &[u8]) -> Option<u8> {
    let line = line.strip_prefix(b"[").unwrap_or(line);
    let starts = |words: &&&str| {
        line.get(..words.len()).is_some_and(|it| it.eq_ignore_ascii_case(words.as_bytes()))
    };
    let rest = &line[EXIT_CODES.iter().find(starts)?.len()..];
    let rest = rest.strip_prefix(b":").unwrap_or(rest).trim_ascii_start();
    let is_sentence = rest.iter().find(|it| !it.is_ascii_digit()) == Some(&b' ');
    code(rest).filter(|_| !is_sentence)
}

fn code(text: &[u8]) -> Option<u8> {
    text.trim_ascii_start().first().copied().filter(|&it| it.is_ascii_digit() || it == b'-')
}

/// Whether it starts as a compiler's message does, with `FILE:LINE`.
fn points_to_line(line: &[u8]) -> bool {
    let word = line.split(|&it| it == b' ').next().unwrap_or_default();
    word.contains(&b'.') && word.windows(2).any(|it| it[0] == b':' && it[1].is_ascii_digit())
}

pub(crate) fn is_refusal(text: &[u8]) -> bool {
    let head = text[..text.len().min(REFUSAL_HEAD)].to_ascii_lowercase();
    let find = |words: &str| memmem::find(&head, words.as_bytes());
    let refusal = find("user")
        .filter(|_| text.len() <= MAX_REFUSAL)
        .and_then(|_| REFUSALS.into_iter().filter_map(find).min());
    let Some(refusal) = refusal else { return false };
    let is_subject = head[..refusal].split(|&it| it == b' ').any(|word| word == b"user");
    is_subject || find("by user").or(find("by the user")).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::transcript::TextKind;

    #[test]
    fn a_failure_is_told_from_output_that_only_mentions_one() {
        const RUN: Kind = Kind::Command { has_verdict: true };
        let qwen = |output, code| {
            format!(
                "Command: make\nDirectory: (root)\nOutput: {output}\nError: (none)\nExit Code: {code}\nSignal: (none)"
            )
        };
        for (result, kind, has_failed, complaint) in [
            (
                "Exit code 1\nmain.go:7:2: undefined: total",
                RUN,
                true,
                "main.go:7:2: undefined: total",
            ),
            ("Wall time: 1s\nProcess exited with code 2\nOutput:\nno", RUN, true, ""),
            ("Process exited with code 0\nOutput:\nExit code 1", RUN, false, ""),
            (&qwen("error: no rule", 2), RUN, true, "error: no rule"),
            (&qwen("12 passed", 0), RUN, false, ""),
            (
                "KeyError\n[The command completed with exit code 1.]\n[Current working directory: /w]",
                RUN,
                true,
                "",
            ),
            ("[main 1a2b3c] Return exit code 2 on bad input", RUN, false, ""),
            ("Usage\nExit code 2 means that it is missing.", RUN, false, ""),
            ("=== RUN TestChild\nexit status 1\nPASS", RUN, false, ""),
            ("make: no rule\n\nCommand exited with code 2", RUN, true, ""),
            ("a1b2c3d Let the user cancel an upload", RUN, false, ""),
            ("ok\n--- FAIL: TestTotal\nok", RUN, false, "--- FAIL: TestTotal"),
            ("10 passed, 0 failed", RUN, false, ""),
            ("✓ locks after 3 failed logins", RUN, false, ""),
            ("8 passed, 10 failed", RUN, false, "8 passed, 10 failed"),
            ("<tool_use_error>File does not exist.</tool_use_error>", Kind::Other, true, ""),
            ("The user doesn't want to proceed with this tool use.", Kind::Other, true, ""),
            ("{\n  \"error\": \"mailbox unavailable\"}", Kind::Other, true, ""),
            ("{\"error\": null}", Kind::Other, false, ""),
            ("1\tfunc rejectUser() error {", Kind::Other, false, ""),
            ("Error reading the file", Kind::Other, true, "Error reading the file"),
            ("main.go\nnot_found.go", Kind::Other, false, ""),
            ("Could not find oldString in the file.", Kind::Change, true, ""),
            ("[write_to_file for 'a'] Result:\nThe tool execution failed", Kind::Change, true, ""),
            ("The file src/error.rs has been updated.", Kind::Change, false, ""),
        ] {
            let quoted = serde_json::Value::from(result).to_string();
            let bytes = &quoted.as_bytes()[1..quoted.len() - 1];
            let source = Source {
                item: 0,
                text: 0,
                kind: TextKind::Prose,
                encoding: Encoding::Plain,
                offset: 0,
                bytes,
            };
            let outcome = Outcome::of(source, false, kind);
            let found = &bytes[outcome.complaint().unwrap_or_default()];
            assert_eq!((outcome.has_failed, found), (has_failed, complaint.as_bytes()), "{result}");
        }
    }
}
