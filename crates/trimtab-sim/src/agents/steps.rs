//! What each call of a session proves about files. It shares nothing with the proxy's own reading
//! of them, so that it can find that one's mistakes. A call that it cannot read proves nothing.

use std::collections::HashMap;

use serde_json::Value;
use trimtab_core::loss::quotes::{self, PATCH};

use super::session::is_reply;
use crate::api::text_of;

/// How the agents of the corpus say that an edit was made. A script fails if its patch does.
const SUCCESSES: [&str; 6] = [
    "has been updated",
    "created successfully",
    "Edit applied successfully",
    "Wrote file successfully",
    "Success. Updated",
    "Script completed",
];
const HARMLESS_TOOLS: [&str; 7] =
    ["read", "grep", "glob", "todowrite", "taskcreate", "taskupdate", "update_plan"];
const READERS: [&str; 5] = ["cat ", "nl ", "sed -n ", "head ", "tail "];
const OTHER_HARMLESS: [&str; 9] =
    ["rg ", "grep ", "ls ", "wc ", "git status", "git diff", "git log", "git show", "go test"];
/// A tool that reads a file stops after this many lines.
const MAX_READ: usize = 2_000;

#[derive(Default)]
pub(super) struct Step {
    /// Of its call. A user's message has none.
    pub(super) id: String,
    /// The index of the first step of the reply that made its call.
    pub(super) first_of_reply: usize,
    /// Its call's arguments, as text.
    pub(super) call: String,
    pub(super) facts: Vec<(String, Fact)>,
    /// Texts that may hold lines of any file that the call names.
    pub(super) texts: Vec<String>,
    /// Whether it may have changed files in a way that its facts do not tell.
    pub(super) may_change: bool,
}

/// About the file at a path.
pub(super) enum Fact {
    /// Some of it was read.
    Read,
    /// This is all of it.
    Whole(String),
    /// This became all of it.
    Written(String),
    Edited {
        old: String,
        new: String,
        is_everywhere: bool,
    },
}

/// A tool result in any API, as its call's id and its content.
pub(super) fn results(item: &Value) -> impl Iterator<Item = (&str, &Value)> {
    item["content"].as_array().into_iter().flatten().chain([item]).filter_map(|it| {
        let id =
            ["tool_use_id", "tool_call_id", "call_id"].iter().find_map(|key| it[key].as_str())?;
        Some((id, it.get("output").or(it.get("content"))?))
    })
}

pub(super) fn of(items: &[Value]) -> Vec<Step> {
    let outputs: HashMap<&str, &Value> = items.iter().flat_map(results).collect();
    let (mut steps, mut first_of_reply, mut folder) = (Vec::new(), 0, String::new());
    for item in items {
        if !is_reply(item) {
            // The user can change files too.
            if results(item).next().is_none() {
                let text = text_of(&item["content"]);
                folder = between(&text, "<cwd>", "</cwd>").map_or(folder, str::to_owned);
                steps.push(Step { may_change: true, ..Step::default() });
            }
            first_of_reply = steps.len();
            continue;
        }
        let lists = [&item["content"], &item["tool_calls"]].map(Value::as_array);
        for call in lists.into_iter().flatten().flatten().chain([item]) {
            let (function, id) =
                (call.get("function").unwrap_or(call), call.get("call_id").unwrap_or(&call["id"]));
            let (Some(name), Some(id)) = (function["name"].as_str(), id.as_str()) else { continue };
            let input = function.get("input").unwrap_or(&function["arguments"]);
            let parsed = input.as_str().and_then(|it| it.parse::<Value>().ok());
            let output = outputs.get(id).map_or(String::new(), |it| text_of(it));
            let step =
                Step::of(&name.to_lowercase(), parsed.as_ref().unwrap_or(input), output, &folder);
            steps.push(Step { id: id.to_owned(), first_of_reply, ..step });
        }
    }
    steps
}

impl Step {
    fn of(tool: &str, input: &Value, output: String, folder: &str) -> Self {
        let field =
            |keys: &[&str]| keys.iter().find_map(|key| input[key].as_str()).map(str::to_owned);
        let (mut strings, script) = (Vec::new(), input.as_str().unwrap_or_default());
        quotes::strings(input, &mut strings);
        let folder = field(&["workdir"]).or(literal(script, "workdir")).unwrap_or(folder.into());
        let path = field(&["file_path", "filePath"]).unwrap_or_default();
        // What a script prints is a command's output only if that is all it does.
        let is_plain = script.matches("tools.").count() == 1 && script.contains(".output);");
        let command = field(&["command", "cmd"]).or(literal(script, "cmd").filter(|_| is_plain));
        let has_succeeded =
            output.lines().next().is_some_and(|line| SUCCESSES.iter().any(|it| line.contains(it)))
                || output.contains("\nOutput:\nSuccess. Updated");
        let patches = || strings.iter().filter(|it| it.starts_with(PATCH));

        let mut step = Self { call: strings.join("\n"), ..Self::default() };
        match (tool, command) {
            ("read", _) => {
                step.facts.push((path, listed(input, &output).map_or(Fact::Read, Fact::Whole)))
            }
            ("write", _) if has_succeeded => {
                step.facts.push((path, Fact::Written(text_of(&input["content"]))))
            }
            ("edit", _) if has_succeeded => {
                let [old, new] = [["old_string", "oldString"], ["new_string", "newString"]]
                    .map(|keys| field(&keys).unwrap_or_default());
                let is_everywhere = input["replace_all"] == true || input["replaceAll"] == true;
                step.facts.push((path, Fact::Edited { old, new, is_everywhere }));
            }
            (_, None) if has_succeeded && patches().next().is_some() => {
                step.facts = patches().flat_map(|it| patched(it)).collect();
                step.may_change = script.matches("tools.").count() > 1;
            }
            (_, Some(command)) => {
                step.facts = printed(&command, &output);
                step.may_change = !is_harmless(&command);
                // A command can write the lines that it holds.
                step.texts.push(command);
            }
            _ => step.may_change = !HARMLESS_TOOLS.contains(&tool),
        }
        for (path, fact) in &mut step.facts {
            *path = resolve(&folder, path);
            if !path.starts_with('/') {
                step.may_change |= !matches!(fact, Fact::Read | Fact::Whole(_));
                step.texts.extend(fact.text().map(str::to_owned));
                *fact = Fact::Read;
            }
        }
        if !step.facts.iter().any(|(_, fact)| matches!(fact, Fact::Whole(_))) {
            step.texts.extend(quotes::nested(&output).into_iter().chain([output]));
        }
        step
    }
}

impl Fact {
    /// Lines that the file holds after the step.
    fn text(&self) -> Option<&str> {
        match self {
            Self::Read => None,
            Self::Whole(text) | Self::Written(text) | Self::Edited { new: text, .. } => Some(text),
        }
    }
}

/// The numbered lines that a tool for reading returned, if they are all of the file.
fn listed(input: &Value, output: &str) -> Option<String> {
    let is_numbered = |line: &&str| quotes::bare(line) != line.trim();
    let lines: Vec<&str> =
        output.lines().skip_while(|it| !is_numbered(it)).take_while(is_numbered).collect();
    let starts = lines.first()?.trim_start().strip_prefix('1')?.starts_with(['→', '\t', ':']);
    let ends = match output.starts_with("<path>") {
        true => output.contains("\n(End of file"),
        false => lines.len() < input["limit"].as_u64().map_or(MAX_READ, |it| it as usize),
    };
    (starts && ends).then(|| lines.join("\n"))
}

/// What a command's output tells of the files that it prints.
fn printed(command: &str, output: &str) -> Vec<(String, Fact)> {
    let text = output.split_once("\nOutput:\n").map_or(output, |(_, text)| text);
    let is_complete =
        !["truncated", "No such file", "still running"].iter().any(|it| output.contains(it));
    let words: Vec<&str> =
        command.split_whitespace().map(|it| it.trim_matches(['\'', '"'])).collect();
    let reaches_end = |range: &str| {
        between(range, "1,", "p")
            .and_then(|it| it.parse().ok())
            .is_some_and(|last: usize| text.lines().count() < last)
            && range.starts_with("1,")
    };
    let whole = match words[..] {
        ["cat", path] | ["nl", "-ba", path] => Some(path),
        ["sed", "-n", range, path] if reaches_end(range) => Some(path),
        _ => None,
    };
    match whole.filter(|_| is_complete) {
        Some(path) => vec![(path.to_owned(), Fact::Whole(text.to_owned()))],
        None => {
            let readers =
                parts(command).filter(|part| READERS.iter().any(|it| part.starts_with(it)));
            let paths = readers.filter_map(|part| part.rsplit(' ').next());
            paths.map(|path| (path.trim_matches(['\'', '"']).to_owned(), Fact::Read)).collect()
        }
    }
}

/// Quotes are not heeded, which can only make a harmless command seem harmful.
fn parts(command: &str) -> impl Iterator<Item = &str> {
    command.split(['|', '&', ';', '\n']).map(str::trim).filter(|it| !it.is_empty())
}

fn is_harmless(command: &str) -> bool {
    let command = command.replace("2>&1", "");
    let is_known =
        |part: &str| READERS.iter().chain(&OTHER_HARMLESS).any(|it| part.starts_with(it));
    !command.contains(['>', '$', '`']) && parts(&command).all(is_known)
}

/// A fact for each hunk of a patch, and for each file that it adds or deletes.
fn patched(patch: &str) -> Vec<(String, Fact)> {
    let side = |hunk: &str, sign: char| {
        Vec::from_iter(hunk.lines().skip(1).filter_map(|line| line.strip_prefix([' ', sign])))
            .join("\n")
            + "\n"
    };
    let mut facts = Vec::new();
    for section in patch.split("\n*** ") {
        let heading = section.lines().next().and_then(|it| it.split_once(": "));
        match heading {
            Some(("Add File" | "Delete File", path)) => {
                facts.push((path.to_owned(), Fact::Written(side(section, '+'))))
            }
            Some(("Update File", path)) => facts.extend(section.split("\n@@").map(|hunk| {
                let (old, new) = (side(hunk, '-'), side(hunk, '+'));
                (path.to_owned(), Fact::Edited { old, new, is_everywhere: false })
            })),
            _ => {}
        }
    }
    facts
}

/// The string that a script gives for a key.
fn literal(script: &str, key: &str) -> Option<String> {
    let value = script.split_once(key)?.1.trim_start_matches('"').strip_prefix(':')?;
    serde_json::Deserializer::from_str(value).into_iter().next()?.ok()
}

fn between<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

/// The path from the root, or from an unknown folder if `folder` is empty.
pub(super) fn resolve(folder: &str, path: &str) -> String {
    let folder = folder.split('/').filter(|_| !folder.is_empty() && !path.starts_with('/'));
    let mut parts = Vec::new();
    for part in folder.chain(path.split('/')) {
        match part {
            "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}
