//! Reads what a history means: who is speaking, what each call did, how it ended, and what is then
//! known of each file. Planning, notes, recall and folding know agents only through this module.
//!
//! - Text is parsed: JSON, shell commands and scripts each go through their own parser.
//! - Structure decides before wording. An exit code outranks any phrase in the output.
//! - The unknown is taken to be harmful. A command that is not known may have changed any file.
//! - What is peculiar to an agent is a row in [`conventions`].

mod call;
mod conventions;
mod edits;
pub(crate) mod files;
mod outcome;
mod path;
mod repeats;
mod report;
mod script;
mod shell;
pub(crate) mod source;
mod speaker;
mod step;
pub(crate) mod summary;
mod syntax;
pub(crate) mod text;
pub(crate) mod view;

use std::sync::{Arc, LazyLock};

pub(crate) use self::repeats::repeats;
pub(crate) use self::speaker::retraction;
use self::text::Text;
use crate::types::facts::{Facts, Speaker};
use crate::types::request::Request;
use crate::types::transcript::Role;

/// Results that are further back than this many items are not read, which bounds the time of a first cut.
pub(crate) const MAX_ITEMS: usize = 4_096;

/// The facts of an item. They are read when they are first asked for, and stay with the transcript.
pub(crate) fn facts(request: &Request, index: usize) -> &Facts {
    static UNREAD: LazyLock<Facts> =
        LazyLock::new(|| Facts { speaker: Speaker::Tool, ..Facts::default() });
    let item = &request.transcript[index];
    if item.role == Role::Tool && index + MAX_ITEMS < request.transcript.len() {
        return &UNREAD;
    }
    item.facts.get_or_init(|| {
        let texts = || Vec::from_iter(Text::prose(request, index));
        Arc::new(match item.role {
            Role::User => speaker::of_message(&texts()),
            Role::Tool => step::read(request, item, &texts()),
            _ => Facts::default(),
        })
    })
}

/// Whether an item is a message in which the user has typed any of these texts.
pub(crate) fn has_typed(request: &Request, index: usize, wanted: &[String]) -> bool {
    let holds_any = |text: Text| {
        let (own, _) = speaker::without_markup(&text);
        own.iter().any(|own| wanted.iter().any(|it| !it.is_empty() && own.contains(it)))
    };
    request.transcript[index].role == Role::User
        && facts(request, index).speaker == Speaker::User
        && Text::prose(request, index).any(holds_any)
}
