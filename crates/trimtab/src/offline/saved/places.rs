//! Where saved conversations are found.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

const EXTENSIONS: [&str; 6] = ["json", "jsonl", "ndjson", "gz", "zst", "db"];
pub(crate) const KINDS: &str = ".json, .jsonl, .ndjson, .gz, .zst or .db";

/// For each agent: the variable that moves its folder, that folder in the home, and its logs there.
const AGENTS: [(&str, &str, &str); 6] = [
    ("CLAUDE_CONFIG_DIR", ".claude", "projects"),
    ("CODEX_HOME", ".codex", "sessions"),
    ("XDG_DATA_HOME", ".local/share", "opencode/opencode.db"),
    ("QWEN_HOME", ".qwen", "projects"),
    ("QWEN_RUNTIME_DIR", ".qwen", "projects"),
    ("PI_CODING_AGENT_DIR", ".pi/agent", "sessions"),
];

/// Where agents keep their logs.
pub(crate) fn usual() -> Vec<PathBuf> {
    let place = |(variable, folder, logs)| {
        let moved = std::env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
        Some(moved.or_else(|| Some(std::env::home_dir()?.join(folder)))?.join(logs))
    };
    let mut places = Vec::from_iter(AGENTS.into_iter().filter_map(place));
    places.dedup();
    places
}

/// The file at `path`, or those under it that may hold conversations. Links are followed, and a
/// file that several lead to is listed once. `warn` hears of what cannot be opened.
pub(crate) fn files_at(path: &Path, warn: impl Fn(walkdir::Error)) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let mut seen = HashSet::new();
    let is_wanted = |it: &DirEntry| {
        let is_hidden = it.depth() > 0 && it.file_name().as_encoded_bytes().starts_with(b".");
        !is_hidden && it.path().canonicalize().map_or(true, |real| seen.insert(real))
    };
    let has_extension = |path: &PathBuf| {
        let own = path.extension().unwrap_or_default();
        EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known))
    };
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    walk.into_iter()
        .filter_entry(is_wanted)
        .filter_map(|entry| entry.map_err(&warn).ok())
        .filter(|entry| entry.file_type().is_file())
        .map(DirEntry::into_path)
        .filter(has_extension)
        .collect()
}
