//! What a call asks for, by its tool's name and its arguments.

use super::conventions::Sign;
use super::shell::{self, Print};
use super::syntax::Value;
use super::text::Text;
use super::{edits, path};
use crate::types::facts::{Change, Kind};

/// A list of more commands or files is one unknown call.
const MAX_LISTED: usize = 64;
const MAX_NAME: usize = 128;

#[derive(Clone)]
pub(super) struct Call {
    pub(super) tool: Text,
    pub(super) subject: Vec<Text>,
    pub(super) kind: Kind,
    pub(super) changes: Vec<Change>,
    pub(super) prints: Option<Print>,
    pub(super) shows_files: bool,
    pub(super) moves: bool,
    pub(super) hides_status: bool,
    pub(super) is_in_background: bool,
    /// If it asks after jobs or stops them, its arguments, among which are their ids.
    pub(super) ids: Vec<Text>,
    pub(super) stops: bool,
}

/// One for each command or file, if the arguments list several.
pub(super) fn read(tool: &Text, arguments: &Value) -> Vec<Call> {
    let (name, call) = (words_of(tool), Call::new(tool, arguments));
    let folder = arguments.text(Sign::FolderKey);
    let listed = |key| {
        arguments.get(key).map(Value::children).filter(|it| (1..=MAX_LISTED).contains(&it.len()))
    };
    if let Some(commands) = listed(Sign::CommandsKey) {
        return commands.into_iter().map(|it| call.clone().running(it, folder)).collect();
    }
    if let Some(files) = listed(Sign::PathsKey).filter(|_| Sign::ReadingTool.is_in(&name)) {
        return files
            .into_iter()
            .map(|it| call.clone().reading(it, it.as_text().or(it.text(Sign::PathKey))))
            .collect();
    }
    vec![call.of_tool(&name, arguments)]
}

impl Call {
    /// A call of which nothing is known.
    pub(super) fn new(tool: &Text, arguments: &Value) -> Self {
        let named =
            [Sign::QueryKey, Sign::PathKey].into_iter().filter_map(|key| arguments.text(key));
        let mut subject = Vec::from_iter(named.cloned());
        if subject.is_empty() {
            let longest = || arguments.leaves().into_iter().max_by_key(|it| it.len());
            subject.extend(arguments.text(Sign::DescriptionKey).or_else(longest).cloned());
        }
        Self {
            tool: tool.clone(),
            subject,
            kind: Kind::Other,
            changes: vec![Change::Anything],
            prints: None,
            shows_files: false,
            moves: false,
            hides_status: false,
            is_in_background: arguments.text(Sign::BackgroundKey).is_some_and(|it| &**it == "true"),
            ids: Vec::new(),
            stops: false,
        }
    }

    fn of_tool(self, name: &str, arguments: &Value) -> Self {
        let harmless = |kind| Self { kind, changes: Vec::new(), ..self.clone() };
        let (path, folder) = (arguments.text(Sign::PathKey), arguments.text(Sign::FolderKey));
        let (command, folders) = (arguments.get(Sign::CommandKey), Vec::from_iter(folder.cloned()));
        let is = |sign: Sign| sign.is_in(name);
        if is(Sign::PlanTool) {
            return harmless(Kind::Plans);
        } else if (is(Sign::AskingTool) || is(Sign::SkillTool)) && !is(Sign::ManagingTool) {
            return harmless(if is(Sign::AskingTool) { Kind::Asks } else { Kind::LoadsSkill });
        } else if (is(Sign::PollingTool) || is(Sign::StoppingTool))
            && path.is_none()
            && command.is_none()
        {
            return self.polling(arguments, is(Sign::StoppingTool));
        }
        // Beside a path, a command is only a mode of the tool, such as "view".
        let mode =
            command.and_then(Value::as_text).filter(|_| path.is_some()).map(|it| words_of(it));
        let is = |sign: Sign| sign.is_in(mode.as_deref().unwrap_or(name));
        let content =
            arguments.text(Sign::ContentKey).filter(|_| arguments.get(Sign::RangeKey).is_none());
        let changes = match (path.map(|it| path::file(&folders, it)), content) {
            (None, _)
                if let Some(patch) =
                    arguments.leaves().into_iter().find(|it| edits::is_patch(it)) =>
            {
                edits::patch(patch, &folders)
            }
            (Some(file), Some(text)) if is(Sign::WritingTool) => vec![edits::whole(file, text)],
            _ => edits::replacements(arguments, &folders, None),
        };
        match (path, command) {
            _ if !changes.is_empty() => Self { kind: Kind::Changes, changes, ..self },
            (None, Some(command)) => self.running(command, folder),
            (Some(_), _) if is(Sign::ReadingTool) && arguments.get(Sign::QueryKey).is_none() => {
                self.reading(arguments, path)
            }
            (Some(path), _)
                if is(Sign::ChangingTool) && !name.contains("move") && !name.contains("rename") =>
            {
                Self {
                    kind: Kind::Changes,
                    changes: vec![Change::Touches(path::file(&folders, path))],
                    ..self
                }
            }
            _ if is(Sign::PatchTool) => {
                let headings = arguments
                    .leaves()
                    .into_iter()
                    .filter(|it| it.starts_with("*** ") && it.contains(" File: "));
                Self { kind: Kind::Changes, subject: headings.cloned().collect(), ..self }
            }
            _ if is(Sign::ChangingTool) => self,
            _ if is(Sign::SearchingTool) => Self { shows_files: true, ..harmless(Kind::Searches) },
            _ if is(Sign::HarmlessTool) => {
                Self { shows_files: path.is_some(), ..harmless(Kind::Other) }
            }
            _ => Self { shows_files: path.is_some(), ..self },
        }
    }

    fn running(self, command: &Value, folder: Option<&Text>) -> Self {
        let script = match &command.children()[..] {
            [] => command.as_text(),
            [_, Value::String(flags), script] if flags.starts_with('-') && flags.ends_with('c') => {
                script.as_text()
            }
            _ => command.text(Sign::CommandKey).filter(|_| command.children().len() == 1),
        };
        let Some(script) = script else {
            let subject = command.leaves().into_iter().take(MAX_LISTED).cloned().collect();
            return Self { kind: Kind::Runs, shows_files: true, subject, ..self };
        };
        let shell::Shell { changes, runs, shows_files, has_printer, prints, moves, hides_status } =
            shell::read(script, folder);
        let kind = match (runs, has_printer) {
            (true, _) => Kind::Runs,
            (false, true) => Kind::Prints,
            (false, false) => Kind::Searches,
        };
        Self {
            subject: vec![script.clone()],
            kind,
            changes,
            prints,
            shows_files,
            moves,
            hides_status,
            ..self
        }
    }

    fn reading(self, arguments: &Value, path: Option<&Text>) -> Self {
        let first = arguments.get(Sign::RangeKey).is_none().then_some(1);
        let prints = path.map(|it| Print {
            file: path::file(&[], it),
            first,
            most: None,
            is_numbered: None,
        });
        let subject = Vec::from_iter(path.cloned());
        Self { kind: Kind::Prints, changes: Vec::new(), shows_files: true, subject, prints, ..self }
    }

    /// What a job changes is known from the call that started it, unless this one gives it new input.
    fn polling(self, arguments: &Value, stops: bool) -> Self {
        let has_input =
            arguments.text(Sign::InputKey).is_some_and(|it| !it.trim_matches('\u{3}').is_empty());
        let ids = arguments.leaves().into_iter().take(MAX_LISTED).cloned().collect();
        let subject = Vec::from_iter(arguments.leaves().first().copied().cloned());
        let changes = Vec::from_iter(has_input.then_some(Change::Anything));
        Self { kind: Kind::Runs, changes, subject, ids, stops, ..self }
    }
}

/// `AskUserQuestion` and `ask_user_question` are both "ask user question".
fn words_of(name: &str) -> String {
    let name = &name.as_bytes()[..name.len().min(MAX_NAME)];
    let words = name.chunk_by(|last, next| {
        last.is_ascii_alphabetic()
            && (next.is_ascii_lowercase() || last.is_ascii_uppercase() && next.is_ascii_uppercase())
    });
    let words = Vec::from_iter(words.filter(|it| it[0].is_ascii_alphabetic()));
    String::from_utf8_lossy(&words.join(&b' ')).to_lowercase()
}
