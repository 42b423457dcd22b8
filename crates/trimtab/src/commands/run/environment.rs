//! What an `env` in the command asks for.
//!
//! trimtab does that itself and drops the `env`, which would undo the variables that it sets.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::invocation::Variables;

#[derive(Clone, Default)]
pub(super) struct Environment {
    starts_empty: bool,
    /// The changes to variables, in order. `None` unsets the variable.
    changes: Vec<(OsString, Option<OsString>)>,
    pub(super) folder: PathBuf,
}

impl Environment {
    /// Takes in the arguments of an `env`, and returns how many of them precede its command.
    pub(super) fn read(&mut self, arguments: &[OsString]) -> Result<usize> {
        let mut words = arguments.iter().enumerate();
        while let Some((index, word)) = words.next() {
            let Some(word) = word.to_str().filter(|it| it.starts_with('-') || it.contains('='))
            else {
                return Ok(index);
            };
            let (name, joined) = match word.split_at_checked(2) {
                Some((flag @ ("-u" | "-C"), value)) if !value.is_empty() => (flag, Some(value)),
                _ => word.split_once('=').map_or((word, None), |(name, it)| (name, Some(it))),
            };
            let mut value = || {
                let value = joined.map(OsString::from).or_else(|| Some(words.next()?.1.clone()));
                value.with_context(|| format!("env {name} needs a value"))
            };
            match name {
                "--" => {}
                "-" | "-i" | "--ignore-environment" => {
                    self.starts_empty = true;
                    self.changes.clear();
                }
                "-u" | "--unset" => self.changes.push((value()?, None)),
                "-C" | "--chdir" => self.folder.push(value()?),
                _ if name.starts_with('-') => bail!(
                    "it is not clear which variables `env {name}` leaves to the command; put that \
                     env before trimtab"
                ),
                _ => self.changes.push((name.into(), Some(value()?))),
            }
        }
        Ok(arguments.len())
    }

    /// The variables that the command would have alone.
    pub(super) fn variables(&self) -> Variables {
        let inherited = std::env::vars_os().filter(|_| !self.starts_empty);
        let changed = self.changes.iter().cloned().map(|(name, it)| (name, it.unwrap_or_default()));
        let text = |(name, value): (OsString, OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        inherited.chain(changed).filter_map(text).collect()
    }

    pub(super) fn apply_to(&self, command: &mut Command) {
        if self.starts_empty {
            command.env_clear();
        }
        for (name, value) in &self.changes {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if !self.folder.as_os_str().is_empty() {
            command.current_dir(&self.folder);
        }
    }
}
