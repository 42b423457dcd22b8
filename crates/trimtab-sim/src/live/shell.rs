//! Short jobs for other programs.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs a program to its end. If it fails, the error has its own words.
pub(super) fn execute(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot start {name}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Copies what is in one folder into another.
pub(super) fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    execute(Command::new("cp").arg("-R").arg(from.join(".")).arg(to))
}
