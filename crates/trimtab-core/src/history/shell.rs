//! What a shell command does to files, and whether its output is the text of one.

use tree_sitter::Node;

use super::conventions::Sign;
use super::text::Text;
use super::{path, syntax};
use crate::types::facts::{Change, File};

/// With any other node, such as a loop or a variable, a command's output is not surely one file's text.
const PLAIN_NODES: &str = "program list pipeline command command_name word number string string_content \
    raw_string comment redirected_statement file_redirect file_descriptor && | ; \" > >&";

#[derive(Default)]
pub(super) struct Shell {
    pub(super) changes: Vec<Change>,
    /// It does more than print or find something.
    pub(super) runs: bool,
    /// Its output may hold lines of files.
    pub(super) shows_files: bool,
    pub(super) has_printer: bool,
    pub(super) prints: Option<Print>,
    pub(super) moves: bool,
    /// Its exit code is that of only the last of several commands.
    pub(super) hides_status: bool,
}

/// A call's order to print consecutive lines of one file.
#[derive(Clone)]
pub(super) struct Print {
    pub(super) file: File,
    /// The number of the first line, and the most lines that it prints.
    pub(super) first: Option<u32>,
    pub(super) most: Option<u32>,
    /// `None` if only the output can tell.
    pub(super) is_numbered: Option<bool>,
}

/// One program with its arguments.
struct Command {
    /// Its words without their quotes, joined by spaces.
    line: String,
    /// `None` for a word that the shell would expand.
    words: Vec<Option<Text>>,
    is_piped_into: bool,
}

pub(super) fn read(script: &Text, folder: Option<&Text>) -> Shell {
    let Some(tree) = syntax::parse(script, tree_sitter_bash::LANGUAGE) else {
        return Shell {
            changes: vec![Change::Anything],
            runs: true,
            shows_files: true,
            ..Shell::default()
        };
    };
    let (mut shell, mut commands) = (Shell::default(), Vec::new());
    let (mut is_plain, mut is_piped_into) = (true, false);
    for node in syntax::nodes(&tree) {
        is_plain = is_plain && PLAIN_NODES.split(' ').any(|kind| kind == node.kind());
        match node.kind() {
            "command" => {
                commands.push(Command::of(script, node, std::mem::take(&mut is_piped_into)))
            }
            "file_redirect" => {
                shell.changes.extend(redirection(script, node));
                is_plain &= script.slice(node.byte_range()).starts_with("2>");
            }
            "|" | "|&" => (is_piped_into, shell.hides_status) = (true, true),
            "||" | ";" => shell.hides_status = true,
            _ => {}
        }
    }
    shell.hides_status |= script.trim().contains('\n') && commands.len() > 1;
    commands.iter().for_each(|command| shell.add(command));
    shell.runs |= !shell.changes.is_empty();
    shell.prints = (is_plain && !shell.runs).then(|| print(&commands, folder)).flatten();
    // A call that names its folder gets a shell of its own.
    shell.moves &= folder.is_none();
    shell
}

impl Shell {
    fn add(&mut self, command: &Command) {
        let line = &command.line;
        self.moves |= line.starts_with("cd ");
        if Sign::Rewriter.is_in(line) {
            self.changes.extend(command.operands());
        } else if Sign::WritesAfterAll.is_in(line)
            && !line.starts_with("git commit ")
            && !is_search(line)
        {
            self.changes.push(Change::Anything);
        } else if Sign::Printer.is_in(line) || Sign::Finder.is_in(line) {
            self.has_printer |= !command.is_piped_into && Sign::Printer.is_in(line);
            self.shows_files |= self.has_printer || !command.is_piped_into && is_search(line);
        } else if Sign::Checker.is_in(line) {
            self.runs = true;
        } else {
            self.changes.push(Change::Anything);
        }
    }
}

/// The words that such a program looks for are no flags or scripts of its own.
fn is_search(line: &str) -> bool {
    ["rg ", "grep ", "git grep "].iter().any(|it| line.starts_with(it))
}

impl Command {
    fn of(script: &Text, node: Node, is_piped_into: bool) -> Self {
        let name = node.child_by_field_name("name").and_then(|it| it.named_child(0));
        let nodes = Vec::from_iter(
            name.into_iter().chain(node.children_by_field_name("argument", &mut node.walk())),
        );
        let (mut line, mut words) = (String::new(), Vec::new());
        for node in nodes {
            let word = literal(script, node);
            line.push_str(&word.clone().unwrap_or_else(|| script.slice(node.byte_range())));
            line.push(' ');
            words.push((line.len(), word));
        }
        let start = Sign::Wrapper.find(&line).map_or(0, |it| it.end);
        let words = words.into_iter().filter(|&(end, _)| end > start).map(|it| it.1).collect();
        Self {
            line: line.get(start..).unwrap_or_default().trim_end().replace('\n', " "),
            words,
            is_piped_into,
        }
    }

    /// Each is taken apart from any folder, since a `cd` before it may not have run.
    fn operands(&self) -> Vec<Change> {
        let change = |word: &Option<Text>| match word {
            Some(flag) if flag.starts_with('-') => {
                flag.contains(['=', '/']).then_some(Change::Anything)
            }
            Some(path) => (!path.is_empty()).then(|| Change::Touches(path::file(&[], path))),
            None => Some(Change::Anything),
        };
        let changes = Vec::from_iter(self.words.iter().skip(1).filter_map(change));
        // With no operand, a formatter takes the whole folder.
        let subcommands = usize::from(self.line.starts_with("ruff "));
        if changes.len() > subcommands { changes } else { vec![Change::Anything] }
    }
}

/// A word's text, unless the shell would expand or unescape any of it.
fn literal(script: &Text, node: Node) -> Option<Text> {
    let text = script.slice(node.byte_range());
    let inside = || text.slice(1..text.len().saturating_sub(1));
    match node.kind() {
        "word" | "number" => (!text.contains(['*', '?', '[', '{', '~', '\\'])).then_some(text),
        "raw_string" => Some(inside()),
        "string" => (!text.contains(['$', '`', '\\'])).then(inside),
        _ => None,
    }
}

fn redirection(script: &Text, node: Node) -> Option<Change> {
    let text = script.slice(node.byte_range());
    let targets = Vec::from_iter(node.children_by_field_name("destination", &mut node.walk()));
    match &targets[..] {
        _ if !text.contains('>') => None,
        [target] if target.kind() == "number" && text.contains(">&") => None,
        [target] => match literal(script, *target) {
            Some(path) if path.starts_with("/dev/") => None,
            Some(path) => Some(Change::Touches(path::file(&[], &path))),
            None => Some(Change::Anything),
        },
        _ => Some(Change::Anything),
    }
}

/// For any `cd`s, and then one printer with at most one filter that picks consecutive lines.
fn print(commands: &[Command], folder: Option<&Text>) -> Option<Print> {
    let moves = commands.iter().take_while(|it| it.line.starts_with("cd ")).count();
    let cds = commands[..moves].iter().map(|it| it.words.get(1)?.clone().filter(|it| &**it != "-"));
    let folders: Vec<Text> =
        folder.cloned().map(Some).into_iter().chain(cds).collect::<Option<_>>()?;
    let (printer, filter) = match &commands[moves..] {
        [printer] => (printer, None),
        [printer, filter] if filter.is_piped_into => (printer, Some(filter)),
        _ => return None,
    };
    let path = printer.words.last()?.as_ref().filter(|it| !it.starts_with('-'))?;
    let program = printer.line.strip_suffix(&**path)?.trim_end();
    let is_numbered = matches!(program, "cat -n" | "nl -ba");
    let (first, most) = match (is_numbered || program == "cat", filter) {
        (true, None) => (Some(1), None),
        (true, Some(filter)) => selection(&filter.line)?,
        (false, None) => selection(program)?,
        (false, Some(_)) => return None,
    };
    Some(Print { file: path::file(&folders, path), first, most, is_numbered: Some(is_numbered) })
}

/// The first line that `head`, `tail` or `sed -n` picks, and how many at most.
fn selection(command: &str) -> Option<(Option<u32>, Option<u32>)> {
    let (program, arguments) = command.split_once(' ').unwrap_or((command, "-10"));
    let arguments = arguments.strip_prefix("-n").or(arguments.strip_prefix('-'))?.trim_start();
    match program {
        "head" => Some((Some(1), Some(arguments.parse().ok()?))),
        "tail" => arguments.parse::<u32>().ok().map(|_| (None, None)),
        "sed" if command.starts_with("sed -n ") => {
            let range = arguments.strip_suffix('p')?;
            let (first, last) = range.split_once(',').unwrap_or((range, range));
            let first: u32 = first.parse().ok()?;
            let last = if last == "$" { u32::MAX } else { last.parse().ok()? };
            Some((Some(first), Some(last.checked_sub(first)?.saturating_add(1))))
        }
        _ => None,
    }
}
