//! What a shell command does to files, as far as its words show.

use std::ops::Range;

use super::source::Source;

/// Commands that print a file.
const PRINTERS: [&str; 6] = ["cat ", "sed -n", "nl ", "head ", "tail ", "Get-Content "];
/// Commands that change or remove the files that they name.
const WRITERS: [&str; 10] = [
    "sed -i",
    "perl -i",
    "perl -pi",
    "tee ",
    "rm ",
    "mv ",
    "git rm ",
    "git mv ",
    "git checkout ",
    "git restore ",
];
/// Commands whose output is what they have found, and no verdict.
const FINDERS: [&str; 7] =
    ["grep ", "rg ", "find ", "git grep ", "git log", "git diff", "git show"];
/// Paths are looked for in so many bytes of a command.
const MAX_COMMAND: usize = 1_024;

/// Its ranges are in `source`.
pub(super) struct Command<'a> {
    pub(super) source: Source<'a>,
    pub(super) range: Range<usize>,
}

impl<'a> Command<'a> {
    pub(super) fn prints(&self) -> bool {
        runs(self.last(), &PRINTERS)
    }

    pub(super) fn finds(&self) -> bool {
        runs(self.last(), &FINDERS)
    }

    pub(super) fn changes_folder(&self) -> bool {
        runs(&self.source[&self.range], &["cd "])
    }

    /// The number of the first line that `cat FILE` or `sed -n '40,80p' FILE` prints.
    pub(super) fn first_line(&self) -> Option<u32> {
        let last =
            str::from_utf8(self.last()).ok().filter(|it| !it.contains(['|', ';']))?.trim_start();
        match last.strip_prefix("sed -n ") {
            Some(range) => {
                range.trim_start_matches(['\\', '"', '\'']).split_once(',')?.0.parse().ok()
            }
            None => last.starts_with("cat ").then_some(1),
        }
    }

    /// Whether it sends its output to this path, or hands it to one of the [`WRITERS`].
    pub(super) fn writes(&self, path: &Range<usize>) -> bool {
        let line = self.source.lines(self.range.start..path.start).last().unwrap_or_default();
        let before = &self.source[&line];
        let own = before
            .windows(2)
            .rposition(|it| matches!(it, [b'&' | b';' | b'|', b' ']))
            .map_or(0, |at| at + 1);
        runs(&before[own..], &WRITERS)
            || matches!(before.trim_ascii_end(), [.., last, b'>'] if *last != b'>')
    }

    /// The words that end with a file's extension.
    pub(super) fn paths(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let (source, start) = (self.source, self.source.start_of(self.range.clone(), MAX_COMMAND));
        let is_in_path = |byte: u8| byte.is_ascii_alphanumeric() || b"_./-~@+".contains(&byte);
        let words = source.bytes[start.clone()].split(move |&byte| !is_in_path(byte));
        let places = words.scan(start.start, |at, word| {
            let start = std::mem::replace(at, *at + word.len() + 1);
            Some(start..start + word.len())
        });
        places.filter(move |word| {
            let mut parts = source[word].rsplitn(2, |&it| it == b'.');
            let (extension, stem) =
                (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            let follows_escape = source.bytes[..word.start].ends_with(br"\");
            !stem.is_empty()
                && stem != b"."
                && !follows_escape
                && extension.first().is_some_and(u8::is_ascii_lowercase)
                && extension.iter().all(u8::is_ascii_alphanumeric)
        })
    }

    /// Of several that are joined by `&&`.
    fn last(&self) -> &[u8] {
        self.source[&self.range].rsplit(|&it| it == b'&').next().unwrap_or_default()
    }
}

fn runs(command: &[u8], programs: &[&str]) -> bool {
    programs.iter().any(|it| command.trim_ascii_start().starts_with(it.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::content::source::Encoding;
    use crate::types::transcript::TextKind;

    #[test]
    fn a_command_tells_where_its_lines_start_unless_it_filters_them() {
        let first_line = |text: &str| {
            let source = Source {
                item: 0,
                text: 0,
                kind: TextKind::Arguments,
                encoding: Encoding::Plain,
                offset: 0,
                bytes: text.as_bytes(),
            };
            Command { source, range: source.whole() }.first_line()
        };
        let commands = ["cat a.go", "sed -n '40,80p' a.go", "sed -n 7,9p a.go", "cat a.go | tail"];
        assert_eq!(commands.map(first_line), [Some(1), Some(40), Some(7), None]);
    }
}
