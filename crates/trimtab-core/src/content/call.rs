//! What a call does: its main argument, the files that it names, and what it writes to them.

use std::ops::Range;

use memchr::memmem;

use super::command::Command;
use super::source::{Encoding, Source};
use crate::types::request::Request;
use crate::types::transcript::Call;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Query,
    Command,
    Path,
    Description,
    /// The text that an edit replaces, what it puts there, and all of a file's text.
    Old,
    New,
    Content,
    Other,
}

/// Parameters by their usual names, in lower case and without underscores.
const FIELDS: [(&str, Field); 7] = [
    ("pattern regex query url", Field::Query),
    ("command cmd script", Field::Command),
    ("filepath path file filename absolutepath targetfile notebookpath", Field::Path),
    ("description subject title", Field::Description),
    ("oldstring oldstr oldtext", Field::Old),
    ("newstring newstr newtext", Field::New),
    ("content contents filetext", Field::Content),
];
/// A tool changes its file if its name or its mode has one of these.
const CHANGING: [&str; 8] =
    ["edit", "write", "replace", "insert", "patch", "diff", "delete", "remove"];
const PATCH: &[u8] = b"*** Begin Patch";
const UPDATED: &[u8] = b"*** Update File: ";
const ADDED: &[u8] = b"*** Add File: ";
const DELETED: &[u8] = b"*** Delete File: ";

const MAX_FIELDS: usize = 256;
const MAX_CHANGES: usize = 256;

/// Its ranges are in `arguments`.
pub(crate) struct Action<'a> {
    pub(crate) tool: Source<'a>,
    pub(crate) arguments: Source<'a>,
    /// The argument that says most about it.
    pub(crate) subject: Option<Range<usize>>,
    pub(crate) kind: Kind,
    pub(crate) paths: Vec<Range<usize>>,
    /// Its result shows the text of its only path.
    pub(crate) prints_file: bool,
    /// The number in that file of the first line, where its command tells that.
    pub(crate) first_line: Option<u32>,
    pub(crate) changes: Vec<Change>,
    /// The files that it changes in a way that it does not spell out.
    pub(crate) rewrites: Vec<Range<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// It runs a command. One that only finds or prints something has no verdict in its output.
    Command {
        has_verdict: bool,
    },
    /// It changes a file, and not by a command.
    Change,
    Other,
}

/// Text that a call writes to a file.
pub(crate) struct Change {
    pub(crate) path: Range<usize>,
    pub(crate) text: Range<usize>,
    pub(crate) replaces: Replaced,
    /// Each line starts with its sign, as in a diff.
    pub(crate) is_patch: bool,
}

pub(crate) enum Replaced {
    File,
    /// In a patch, that is the same range as the new text.
    Text(Range<usize>),
}

impl<'a> Action<'a> {
    pub(crate) fn of(request: &'a Request, call: &Call) -> Option<Self> {
        let (transcript, index) = (&request.transcript, call.item as usize);
        let text = |ordinal: Option<u16>| {
            let place = &transcript.texts_of(&transcript[index]).get(usize::from(ordinal?))?.place;
            let offset = request.span(place).start;
            Source::all(request, index.checked_sub(transcript.lead())?)
                .find(|it| it.offset == offset)
        };
        Some(Self::with(text(call.name)?, text(call.arguments)?))
    }

    fn with(tool: Source<'a>, arguments: Source<'a>) -> Self {
        let fields: Vec<(Field, Range<usize>)> = match arguments.encoding {
            Encoding::Plain => vec![(Field::Other, arguments.whole())],
            _ => arguments
                .fields()
                .take(MAX_FIELDS)
                .map(|(key, value)| (field(key), value))
                .collect(),
        };
        let all = |wanted| {
            fields
                .iter()
                .filter(move |it| it.0 == wanted && !it.1.is_empty())
                .map(|it| it.1.clone())
        };
        let (path, query) = (all(Field::Path).next(), all(Field::Query).next());
        // Beside a path, a command is only a mode, such as "view". In a list, the shell comes first.
        let command = all(Field::Command).next_back().filter(|_| path.is_none());
        let is_patch = |value: &Range<usize>| {
            memmem::find(&arguments[&arguments.start_of(value.clone(), 64)], PATCH).is_some()
        };
        let patch = all(Field::Other).chain(all(Field::Command)).find(is_patch);
        let changes = match (patch, &path) {
            (Some(patch), _) => hunks(arguments, patch),
            (_, Some(path)) => edits(&fields, path),
            _ => Vec::new(),
        };
        let command = command
            .filter(|_| changes.is_empty())
            .map(|range| Command { source: arguments, range });
        let mut paths: Vec<_> =
            path.iter().cloned().chain(changes.iter().map(|it| it.path.clone())).collect();
        paths.extend(command.iter().flat_map(Command::paths));
        let mode = all(Field::Command).next().map_or(tool.bytes, |it| &arguments.bytes[it]);
        let rewrites = match &command {
            Some(command) => paths.iter().filter(|it| command.writes(it)).cloned().collect(),
            None => Vec::from_iter(path.filter(|_| changes.is_empty() && is_changing(mode))),
        };
        paths.dedup_by(|a, b| arguments[&*a] == arguments[&*b]);
        let prints =
            rewrites.is_empty() && query.is_none() && command.as_ref().is_none_or(Command::prints);
        let kind = match &command {
            Some(command) => Kind::Command { has_verdict: !prints && !command.finds() },
            None if changes.is_empty() && rewrites.is_empty() => Kind::Other,
            None => Kind::Change,
        };
        let subject = [query, command.as_ref().map(|it| it.range.clone()), paths.first().cloned()]
            .into_iter()
            .flatten();
        Self {
            tool,
            arguments,
            subject: subject
                .chain(all(Field::Description))
                .next()
                .or(all(Field::Other).max_by_key(Range::len)),
            kind,
            // After a change of folder, the path alone no longer tells which file it is.
            prints_file: prints
                && paths.len() == 1
                && !command.as_ref().is_some_and(Command::changes_folder),
            first_line: command.as_ref().and_then(Command::first_line),
            paths,
            changes,
            rewrites,
        }
    }
}

fn is_changing(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    CHANGING.iter().any(|word| memmem::find(&name, word.as_bytes()).is_some())
}

fn field(key: &[u8]) -> Field {
    let letters = || key.iter().filter(|it| it.is_ascii_alphabetic()).map(u8::to_ascii_lowercase);
    let has_key = |names: &str| names.split(' ').any(|name| name.bytes().eq(letters()));
    FIELDS.iter().find(|(names, _)| has_key(names)).map_or(Field::Other, |&(_, field)| field)
}

fn edits(fields: &[(Field, Range<usize>)], path: &Range<usize>) -> Vec<Change> {
    let all = |wanted| fields.iter().filter(move |it| it.0 == wanted).map(|it| it.1.clone());
    let replaced = all(Field::New).zip(all(Field::Old).map(Replaced::Text));
    let written = all(Field::Content).map(|text| (text, Replaced::File));
    let change = |(text, replaces)| Change { path: path.clone(), text, replaces, is_patch: false };
    replaced.chain(written).map(change).collect()
}

fn hunks(source: Source, patch: Range<usize>) -> Vec<Change> {
    let (mut changes, mut file, mut is_open) = (Vec::<Change>::new(), None, false);
    for line in source.lines(patch) {
        let text = &source[&line];
        if text.starts_with(b"***") || text.starts_with(b"@@") {
            let heading = [UPDATED, ADDED].into_iter().find(|it| text.starts_with(it));
            file = heading.map(|it| (line.start + it.len()..line.end, it == ADDED)).or(file);
            is_open = false;
            if text.starts_with(DELETED) && changes.len() < MAX_CHANGES {
                let (path, text) = (line.start + DELETED.len()..line.end, line.end..line.end);
                changes.push(Change { path, text, replaces: Replaced::File, is_patch: true });
            }
        } else if let Some(hunk) = changes.last_mut().filter(|_| is_open) {
            hunk.text.end = line.end;
            if let Replaced::Text(old) = &mut hunk.replaces {
                old.end = line.end;
            }
        } else if let Some((path, is_new)) = file.clone().filter(|_| changes.len() < MAX_CHANGES) {
            let replaces = if is_new { Replaced::File } else { Replaced::Text(line.clone()) };
            changes.push(Change { path, text: line, replaces, is_patch: true });
            is_open = true;
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::types::transcript::TextKind;

    #[test]
    fn the_subject_and_the_files_are_found_whatever_the_agent() {
        let patch = "*** Begin Patch\n*** Update File: a.go\n@@\n x\n-y\n@@\n+z\n*** Add File: b.go\n+w\n*** End Patch";
        for (arguments, subject, paths, prints_file, changes) in [
            (json!({"file_path": "/p/a.go", "limit": 3}), "/p/a.go", "/p/a.go", true, 0),
            (json!({"command": "view", "path": "a.py"}), "a.py", "a.py", true, 0),
            (json!({"path": "a.go", "pattern": "total"}), "total", "a.go", false, 0),
            (json!({"cmd": "sed -n '1,9p' p/a.go"}), "sed -n '1,9p' p/a.go", "p/a.go", true, 0),
            (
                json!({"command": ["sh", "-c", "cd p && cat a.c"]}),
                "cd p && cat a.c",
                "a.c",
                false,
                0,
            ),
            (json!({"command": "cat a1.c b1.c"}), "cat a1.c b1.c", "a1.c b1.c", false, 0),
            (json!({"command": "go test ./..."}), "go test ./...", "", false, 0),
            (
                json!({"filePath": "a.ts", "newString": "b", "oldString": "a"}),
                "a.ts",
                "a.ts",
                true,
                1,
            ),
            (json!({"input": patch}), "a.go", "a.go b.go", false, 3),
        ] {
            let text = arguments.to_string();
            let (kind, encoding) = (TextKind::Object, Encoding::Object);
            let source =
                Source { item: 0, text: 0, kind, encoding, offset: 0, bytes: text.as_bytes() };
            let action = Action::with(source, source);
            let found = Vec::from_iter(action.paths.iter().map(|it| &text[it.clone()])).join(" ");
            assert_eq!(
                (
                    &text[action.subject.unwrap()],
                    &found[..],
                    action.prints_file,
                    action.changes.len()
                ),
                (subject, paths, prints_file, changes)
            );
        }
    }
}
