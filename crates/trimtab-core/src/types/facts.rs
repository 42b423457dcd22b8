//! What an item of the history means: who is speaking, what a call did, and how it ended.
//!
//! `history/` reads these once for each item. They hold offsets, counts and hashes, and no text.

use std::ops::Range;

use super::position::Quote;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Facts {
    pub(crate) speaker: Speaker,
    /// What the user typed. In a result, those are the words that it passes on.
    pub(crate) typed: Vec<Quote>,
    /// How many bytes of a user's message read like their own prose, and not like something pasted.
    pub(crate) prose: usize,
    /// The client has put rules or an environment of its own in the message.
    pub(crate) has_markup: bool,
    /// The same for a user's messages that differ only in numbers and dates.
    pub(crate) likeness: u64,
    /// For a result, what its call did. One call can hold several commands.
    pub(crate) actions: Vec<Action>,
    /// The jobs that it asks after or tells of, and whether it shows them to be over.
    pub(crate) jobs: Vec<Job>,
    pub(crate) ends_jobs: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Speaker {
    User,
    /// The program that sends the request, or the model.
    #[default]
    Client,
    /// A tool, in whichever role the client sends results.
    Tool,
}

/// A message's passages with the keyed hashes of their terms. It is never stored or shared.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Index {
    pub(crate) passages: Box<[IndexedPassage]>,
    pub(crate) terms: Box<[u32]>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IndexedPassage {
    pub(crate) quote: Quote,
    pub(crate) hash: u32,
    pub(crate) words: u32,
    /// Where its terms stand in the index.
    pub(crate) terms: Range<u32>,
    pub(crate) retraction: Retraction,
}

/// Whether the user's words take something back.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Retraction {
    None,
    /// They say no to whatever they name, as "Don't delete anything" does.
    Negation,
    /// They need not name it, as "Never mind" does not.
    Outright,
}

/// Work that goes on after its call has returned, by the hash of its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Job(pub(crate) u64);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Action {
    pub(crate) tool: Quote,
    /// The arguments that say most about it.
    pub(crate) subject: Vec<Quote>,
    pub(crate) kind: Kind,
    pub(crate) changes: Vec<Change>,
    /// The names that are defined in the text of a command which may write files.
    pub(crate) defines: Vec<Quote>,
    /// It leaves its shell in another folder.
    pub(crate) moves: bool,
    pub(crate) outcome: Outcome,
    pub(crate) exit_code: Option<i32>,
    /// The lines of its output that show how it ended.
    pub(crate) evidence: Vec<Quote>,
    pub(crate) output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// It prints files, and at most searches too.
    Prints,
    Searches,
    /// It edits or writes files, and is no command.
    Changes,
    /// It runs a command, whose output ends in a verdict.
    Runs,
    Asks,
    LoadsSkill,
    /// It holds the agent's todo list or plan.
    Plans,
    Other,
}

impl Kind {
    pub(crate) fn only_looks(self) -> bool {
        matches!(self, Self::Prints | Self::Searches)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
    Refused,
    Running(Job),
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Output {
    None,
    /// Consecutive lines of one file, and nothing else.
    Listing(Listing),
    /// A notice that this file has not changed since it was read.
    Unchanged(File),
    /// Any other text, with its number of lines. `shows_files` if some of those may be a file's.
    Text {
        quote: Quote,
        lines: u32,
        shows_files: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listing {
    pub(crate) file: File,
    pub(crate) quote: Quote,
    /// The number of its first line, if that is known, and how many it has.
    pub(crate) first: Option<u32>,
    pub(crate) lines: u32,
    pub(crate) is_numbered: bool,
    pub(crate) is_whole: bool,
    /// A shell printed it, so a relative path starts from wherever that shell was.
    pub(crate) is_from_shell: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    /// It may have changed any file.
    Anything,
    /// It may have changed this file, or any in this folder, in a way that it does not spell out.
    Touches(File),
    Edits(Edit),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Edit {
    pub(crate) file: File,
    pub(crate) text: Replacement,
    /// Lines that it puts in and takes out, and the names that it defines.
    pub(crate) added: u32,
    pub(crate) removed: u32,
    pub(crate) defines: Vec<Quote>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Replacement {
    /// Either may start or end in the middle of a line. With `is_all`, every occurrence is replaced.
    Text { old: Quote, new: Quote, is_all: bool },
    /// Lines that each start with their sign, as in a diff.
    Hunk(Quote),
    /// All of the file's new text. With `is_signed`, each line starts with a plus.
    Whole { text: Quote, is_signed: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct File {
    /// The hash of each part of its path, with `.` and `..` resolved.
    pub(crate) parts: Vec<u64>,
    pub(crate) base: Base,
    /// The path as the call gave it: any folders, and then the rest.
    pub(crate) name: Vec<Quote>,
}

/// Where a path starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Base {
    Root,
    WorkingFolder,
    /// Somewhere above that, or in a home folder.
    Elsewhere,
}

impl File {
    /// Whether a change to this file or folder may reach `other`. A relative path may start anywhere.
    pub(crate) fn may_cover(&self, other: &Self) -> bool {
        let (own, others) = (&self.parts[..], &other.parts[..]);
        let is_within = || (0..=others.len()).any(|at| others[at..].starts_with(own));
        let leads_to = || (0..own.len()).any(|at| others.starts_with(&own[at..]));
        match (self.base, other.base) {
            (Base::Root, Base::Root) => others.starts_with(own),
            (_, Base::Root) => is_within(),
            _ => is_within() || leads_to(),
        }
    }

    /// Whether the two are surely the same file.
    pub(crate) fn is(&self, other: &Self, working_folder: Option<&Self>) -> bool {
        let is_below = |absolute: &Self, relative: &Self| {
            working_folder.and_then(|it| absolute.parts.strip_prefix(&it.parts[..]))
                == Some(&relative.parts[..])
        };
        match (self.base, other.base) {
            (Base::Elsewhere, _) | (_, Base::Elsewhere) => false,
            (Base::Root, Base::WorkingFolder) => is_below(self, other),
            (Base::WorkingFolder, Base::Root) => is_below(other, self),
            _ => self.parts == other.parts,
        }
    }
}
