//! Which of a request's tools have their prose shortened, and how far.

use serde::{Deserialize, Serialize};

use crate::base::rates::Compact;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Folding {
    /// Identifies the list of tools that it was made for.
    pub(crate) list: u64,
    /// The hashes of the folded tools' names, in ascending order.
    pub(crate) tools: Vec<u32>,
    pub(crate) depth: Depth,
    /// The counts of what it takes out, less those of its markers.
    pub(crate) removed: Compact,
}

/// The most bytes that are kept of the start of a long description.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Depth {
    pub(crate) tool: u16,
    /// Also of what a list says about each of its values.
    pub(crate) parameter: u16,
}

impl Folding {
    pub(crate) fn has(&self, name_hash: u32) -> bool {
        self.tools.binary_search(&name_hash).is_ok()
    }
}
