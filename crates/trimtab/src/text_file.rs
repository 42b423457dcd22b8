//! Reads text as editors and shells save it (UTF-8, or UTF-16 with a byte order mark), and opens
//! files to write.

use std::path::Path;

use anyhow::{Context, Result, ensure};

pub(crate) fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(Into::into);
    bytes
        .and_then(|bytes| decode(&bytes))
        .with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let line =
        || text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
    ensure!(!is_damaged, "line {} is not UTF-8; save the file as UTF-8", line());
    Ok(text.into_owned())
}

/// For a file that only its owner may read.
pub(crate) fn private() -> std::fs::OpenOptions {
    let mut options = std::fs::OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}
