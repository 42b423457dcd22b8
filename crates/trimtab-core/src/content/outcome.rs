//! How a call ended, by what its result says.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use super::source::{Encoding, Source};

/// What stands before a command's exit code, in lower case.
const EXIT_CODES: [&str; 6] = [
    "exit code ",
    "exit code: ",
    "exited with code ",
    "exit status ",
    "exit_code\\\":",
    "<returncode>",
];
/// A result that starts with one of these is the tool's own report of an error.
const ERRORS: [&str; 6] = [
    "error",
    "<tool_use_error>",
    "<error>",
    "failed",
    "apply_patch verification failed",
    "aborted",
];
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
/// Agents put a header of up to so many lines and bytes before a command's output.
const HEADER_LINES: usize = 8;
const HEADER_BYTES: usize = 2_048;
/// Codex writes such a header also when it only waits for a command that was started earlier.
const START_OF_HEADER: &[u8] = b"Chunk ID: ";
const END_OF_HEADER: &[u8] = b"Output:";
const STILL_RUNNING: &[u8] = b"Process running";
/// Only the start of a long line, and of a long output, is searched.
const MAX_LINE: usize = 256;
const MAX_SEARCHED: usize = 64 << 10;

/// A result tells of the user's refusal with one of these, after "user" or before "by user".
const REFUSALS: [&str; 10] = [
    "reject",
    "denied",
    "declin",
    "refus",
    "n't want",
    "not want",
    "cancel",
    "not allow",
    "not approve",
    "disapprov",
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
    pub(crate) fn of(source: Source<'a>, is_error: bool, is_command: bool) -> Self {
        let (mut output, mut status) = (source.whole(), None);
        if source.encoding == Encoding::Nested {
            output = source.fields().next().map_or(0..0, |(_, value)| value);
        } else if is_command || source.bytes.starts_with(START_OF_HEADER) {
            let header = || source.lines(0..source.boundary(HEADER_BYTES)).take(HEADER_LINES);
            let end = header().find(|line| &source[line] == END_OF_HEADER).map(|line| line.end);
            let is_status = |line: &Range<usize>| {
                exit_code(&source[line]).is_some() || source[line].starts_with(STILL_RUNNING)
            };
            // Without a header, a later line would be the command's own.
            status = header().take_while(|line| line.start <= end.unwrap_or(0)).find(is_status);
            output.start = end.map_or(0, |end| (end + br"\n".len()).min(output.end));
        }
        let code = match &status {
            None if source.encoding == Encoding::Nested => exit_code(&source.bytes[output.end..]),
            line => line.as_ref().and_then(|line| exit_code(&source[line])),
        };
        let reports_error = |word: &&str| {
            source
                .bytes
                .get(..word.len())
                .is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()))
        };
        let has_failed = is_error
            || code.is_some_and(|code| code != b'0')
            || !is_command && ERRORS.iter().any(reports_error)
            || is_refusal(source.bytes);
        Self { source, output, status, has_failed }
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
                !matches!(text[..at], [] | [b'0'] | [.., b' ', b'0'])
                    && text[at - 1].is_ascii_digit()
            };
            FAILURES
                .iter()
                .any(|it| text.first() == it.as_bytes().first() && text.starts_with(it.as_bytes()))
                || FAIL.find(text).is_some_and(counts_failures)
                || self.has_failed && points_to_line(text)
        })
    }
}

/// Its first character.
fn exit_code(line: &[u8]) -> Option<u8> {
    let line = line[..line.len().min(MAX_LINE)].to_ascii_lowercase();
    let after = |words: &&str| line.get(memmem::find(&line, words.as_bytes())? + words.len());
    EXIT_CODES.iter().filter_map(after).copied().find(|&it| it.is_ascii_digit() || it == b'-')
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
        for (result, is_command, has_failed, complaint) in [
            (
                "Exit code 1\nmain.go:7:2: undefined: total",
                true,
                true,
                "main.go:7:2: undefined: total",
            ),
            ("Wall time: 1s\nProcess exited with code 2\nOutput:\nno", true, true, ""),
            ("Process exited with code 0\nOutput:\nExit code 1", true, false, ""),
            ("ok\n--- FAIL: TestTotal\nok", true, false, "--- FAIL: TestTotal"),
            ("10 passed, 0 failed", true, false, ""),
            ("8 passed, 10 failed", true, false, "8 passed, 10 failed"),
            ("<tool_use_error>File does not exist.</tool_use_error>", false, true, ""),
            ("The user doesn't want to proceed with this tool use.", false, true, ""),
            ("1\tfunc rejectUser() error {", false, false, ""),
        ] {
            let quoted = serde_json::Value::from(result).to_string();
            let bytes = &quoted.as_bytes()[1..quoted.len() - 1];
            let (kind, encoding) = (TextKind::Prose, Encoding::Plain);
            let outcome = Outcome::of(
                Source { item: 0, text: 0, kind, encoding, offset: 0, bytes },
                false,
                is_command,
            );
            let found = &bytes[outcome.complaint().unwrap_or_default()];
            assert_eq!((outcome.has_failed, found), (has_failed, complaint.as_bytes()), "{result}");
        }
    }
}
