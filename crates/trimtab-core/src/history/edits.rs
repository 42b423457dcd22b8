//! The changes that a call spells out: replacements, whole files and patches.

use foldhash::HashSet;

use super::conventions::Sign;
use super::path;
use super::syntax::Value;
use super::text::Text;
use crate::types::facts::{Change, Edit, File, Replacement};
use crate::types::position::Quote;

/// A call with more changes may have changed anything.
const MAX_CHANGES: usize = 256;
const MAX_DEFINED: usize = 12;

/// Replacements at any depth of a call's arguments. Each is in its own file, or else in its parent's.
pub(super) fn replacements(
    arguments: &Value,
    folders: &[Text],
    parents: Option<&Text>,
) -> Vec<Change> {
    let path = arguments.text(Sign::PathKey).or(parents);
    let (Some(old), Some(new)) = (arguments.text(Sign::OldKey), arguments.text(Sign::NewKey))
    else {
        return bounded(
            arguments
                .children()
                .into_iter()
                .flat_map(|it| replacements(it, folders, path))
                .collect(),
        );
    };
    let Some(file) = path.map(|it| path::file(folders, it)) else { return vec![Change::Anything] };
    let is_all = arguments.text(Sign::AllKey).is_some_and(|it| !matches!(&**it, "false" | "1"));
    let text = Replacement::Text { old: old.quote(), new: new.quote(), is_all };
    let lines = |text: &Text| Vec::from_iter(text.lines().map(|it| text.part(it)));
    vec![if old.is_empty() {
        Change::Touches(file)
    } else {
        edit(file, text, &lines(old), &lines(new))
    }]
}

pub(super) fn whole(file: File, text: &Text) -> Change {
    let lines = Vec::from_iter(text.lines().map(|it| text.part(it)));
    edit(file, Replacement::Whole { text: text.quote(), is_signed: false }, &[], &lines)
}

pub(super) fn is_patch(text: &str) -> bool {
    text.trim_start().starts_with("*** Begin Patch")
}

/// A patch in the format of `apply_patch`.
pub(super) fn patch(patch: &Text, folders: &[Text]) -> Vec<Change> {
    let (mut changes, mut file, mut is_new) = (Vec::new(), None, false);
    let lines = Vec::from_iter(patch.trimmed().split_lines());
    let is_heading = |line: &Text| line.starts_with("*** ") || line.starts_with("@@");
    for run in lines.chunk_by(|a, b| !is_heading(a) && !is_heading(b)) {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        if let Some((verb, name)) = first.strip_prefix("*** ").and_then(|it| it.split_once(": ")) {
            let named = path::file(folders, &patch.part(name.trim()));
            let moved = file.take().filter(|_| verb == "Move to");
            match verb {
                "Add File" | "Update File" => (file, is_new) = (Some(named), verb == "Add File"),
                _ => changes.extend(moved.into_iter().chain([named]).map(Change::Touches)),
            }
        } else if let Some(file) = file.clone().filter(|_| !is_heading(first)) {
            let hunk = Quote { end: last.quote().end, ..first.quote() };
            let text = if is_new {
                Replacement::Whole { text: hunk, is_signed: true }
            } else {
                Replacement::Hunk(hunk)
            };
            changes.push(edit(file, text, &side(run, '-'), &side(run, '+')));
        }
    }
    bounded(changes)
}

/// A hunk's lines before (`-`) or after (`+`) it is applied, without their signs.
pub(super) fn side(hunk: &[Text], sign: char) -> Vec<Text> {
    let own = hunk.iter().filter(|line| line.is_empty() || line.starts_with([' ', sign]));
    own.map(|line| line.slice(1..line.len())).collect()
}

fn edit(file: File, text: Replacement, old: &[Text], new: &[Text]) -> Change {
    let only_in = |own: &[Text], other: &[Text]| {
        let others: HashSet<&str> = other.iter().map(|it| it.trim()).collect();
        Vec::from_iter(own.iter().filter(|it| !others.contains(it.trim())).cloned())
    };
    let names = |lines: Vec<Text>| Vec::from_iter(lines.iter().flat_map(defined));
    let (added, removed) = (only_in(new, old), only_in(old, new));
    // Lines that only moved, or that stand twice, still change the file's length.
    let taken_out = removed.len().max(old.len().saturating_sub(new.len()));
    let put_in = (new.len() + taken_out).saturating_sub(old.len());
    let known = names(removed.into_iter().take(MAX_CHANGES).collect());
    let defines = names(added).into_iter().filter(|name| !known.iter().any(|it| **it == **name));
    let defines = defines.take(MAX_DEFINED).map(|it| it.quote()).collect();
    Change::Edits(Edit { file, text, added: put_in as u32, removed: taken_out as u32, defines })
}

/// The functions, types and tests that a text defines.
pub(super) fn defined(text: &Text) -> Vec<Text> {
    let names = Sign::Definition.is_in(text).then(|| Sign::Definition.groups(text));
    names.into_iter().flatten().take(MAX_DEFINED).map(|it| text.part(it)).collect()
}

fn bounded(changes: Vec<Change>) -> Vec<Change> {
    if changes.len() > MAX_CHANGES { vec![Change::Anything] } else { changes }
}
