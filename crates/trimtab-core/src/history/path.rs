//! Resolves the paths that calls name.

use super::conventions::Sign;
use super::text::Text;
use crate::base::hash;
use crate::types::facts::{Base, File};
use crate::types::request::Request;
use crate::types::transcript::Role;

/// Only this many parts of a path are told apart.
const MAX_PARTS: usize = 64;

/// The file at `path`, after changing to each of `folders` in turn.
pub(super) fn file(folders: &[Text], path: &Text) -> File {
    let mut file = File { parts: Vec::new(), base: Base::WorkingFolder, name: Vec::new() };
    for path in folders.iter().chain([path]) {
        if path.starts_with(['/', '\\']) || path.get(1..2) == Some(":") {
            file = File { parts: Vec::new(), base: Base::Root, name: Vec::new() };
        }
        file.name.push(path.part(path.trim_end_matches('/')).quote());
        for part in path.split(['/', '\\']).take(MAX_PARTS) {
            match part {
                "" | "." => {}
                ".." if file.parts.pop().is_some() => {}
                ".." | "~" => (file.parts, file.base) = (Vec::new(), Base::Elsewhere),
                _ => file.parts.push(hash::name(part.as_bytes())),
            }
        }
    }
    file
}

/// The folder that relative paths start from, as the client last named it before the first reply.
pub(super) fn working_folder(request: &Request) -> Option<File> {
    let transcript = &request.transcript;
    let opening = (0..transcript.len()).take_while(|&at| transcript[at].role != Role::Assistant);
    let named = opening.flat_map(|at| Text::prose(request, at)).filter_map(|text| {
        let folder = Sign::WorkingFolder.groups(&text).next()?;
        Some(file(&[], &text.part(folder.trim())))
    });
    named.last()
}
