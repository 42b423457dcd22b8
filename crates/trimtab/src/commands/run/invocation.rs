//! The command as the user typed it, and the surroundings in which it would run alone.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::environment::Environment;

/// Programs that start the one which their arguments name, and the subcommands by which they do.
const LAUNCHERS: &str = "npx npm bun bunx pnpm pnpx yarn uv uvx pipx python python3 nice nohup time \
    timeout stdbuf caffeinate run exec dlx x tool";
/// The flags of those programs whose value is the next argument.
const LAUNCHER_FLAGS: &str = "-p --package --from --spec --with --python -s --signal";

#[derive(Clone)]
pub(super) struct Invocation {
    /// The words that start the agent, such as `npx @openai/codex`. Never empty.
    pub(super) start: Vec<OsString>,
    /// The agent's own arguments.
    pub(super) arguments: Vec<OsString>,
    pub(super) environment: Environment,
    pub(super) variables: Variables,
    pub(super) home: PathBuf,
    pub(super) folder: PathBuf,
}

#[derive(Clone, Default)]
pub(super) struct Variables(HashMap<String, String>);

impl Invocation {
    /// `is_agent` tells the name of a known agent among a launcher's arguments.
    pub(super) fn new(mut command: Vec<OsString>, is_agent: impl Fn(&str) -> bool) -> Result<Self> {
        let (mut environment, mut at) = (Environment::default(), 0);
        while let Some(word) = command.get(at) {
            let (name, word) = (program_name(word), word.to_string_lossy());
            if name == "env" {
                let end = at + 1 + environment.read(&command[at + 1..])?;
                if end == command.len() {
                    // An `env` with no command prints the variables.
                    command.truncate(at + 1);
                    break;
                }
                command.drain(at..end);
            } else if LAUNCHER_FLAGS.split(' ').any(|flag| flag == word) {
                at += 2;
            } else if LAUNCHERS.split(' ').any(|launcher| launcher == name)
                || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
            {
                at += 1;
            } else {
                break;
            }
        }
        let is_known = command.get(at).is_some_and(|word| is_agent(&program_name(word)));
        let variables = environment.variables();
        let here = std::env::current_dir().context("cannot find the working directory")?;
        let folder = match environment.folder.as_os_str().is_empty() {
            true => here,
            false => environment.folder.canonicalize().with_context(|| {
                format!("cannot change to the folder {}", environment.folder.display())
            })?,
        };
        Ok(Self {
            arguments: command.split_off(if is_known { at + 1 } else { 1 }),
            start: command,
            home: variables
                .get("HOME")
                .map(Into::into)
                .or(std::env::home_dir())
                .unwrap_or_default(),
            folder,
            environment,
            variables,
        })
    }

    pub(super) fn name(&self) -> String {
        self.start.last().map(|word| program_name(word)).unwrap_or_default()
    }

    pub(super) fn has_flag(&self, spellings: &[&str]) -> bool {
        self.options().iter().any(|word| spellings.iter().any(|it| word == it))
    }

    /// Whether it is given this subcommand, or this flag with or without a value.
    pub(super) fn has_mode(&self, mode: &str) -> bool {
        match mode.starts_with('-') {
            true => self.has_flag(&[mode]) || self.flag(&[mode]).is_some(),
            false => self.arguments.first().is_some_and(|first| first == mode),
        }
    }

    /// The last value of a flag.
    pub(super) fn flag(&self, spellings: &[&str]) -> Option<String> {
        self.flags(spellings).pop().map(|(_, value)| value)
    }

    /// Each value of a flag, with the index of the argument that holds it.
    pub(super) fn flags(&self, spellings: &[&str]) -> Vec<(usize, String)> {
        let words: Vec<_> = self.options().iter().map(|it| it.to_string_lossy()).collect();
        let value = |(index, word): (usize, &str)| match word.split_once('=') {
            Some((flag, value)) if spellings.contains(&flag) => Some((index, value.to_owned())),
            _ if spellings.contains(&word) => Some((index + 1, words.get(index + 1)?.to_string())),
            // A short flag may be joined to its value, as in `-mNAME`.
            _ => (word.split_at_checked(2).filter(|(flag, _)| spellings.contains(flag)))
                .map(|(_, value)| (index, value.to_owned())),
        };
        words.iter().map(|it| &**it).enumerate().filter_map(value).collect()
    }

    /// The arguments before any `--`.
    pub(super) fn options(&self) -> &[OsString] {
        self.arguments.split(|it| it == "--").next().unwrap_or_default()
    }

    /// The folder that `variable` names, or else `usual` under the home folder.
    pub(super) fn own_folder(&self, variable: &str, usual: &str) -> PathBuf {
        self.variables.get(variable).map_or_else(|| self.home.join(usual), PathBuf::from)
    }

    pub(super) fn git_root(&self) -> Option<&Path> {
        self.folder.ancestors().find(|folder| folder.join(".git").exists())
    }
}

impl Variables {
    /// A blank value counts as unset.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        let is_off = |value: &str| ["0", "false", "no", "off"].contains(&&*value.to_lowercase());
        self.get(name).is_some_and(|value| !is_off(value))
    }

    /// Whether it is set at all, even to a blank value.
    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(super) fn overridden_by(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// `codex` for `/usr/bin/codex`, `Codex.exe` and `@openai/codex@0.177`.
pub(super) fn program_name(word: &OsStr) -> String {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.split('@').next().unwrap_or_default();
    name.trim_end_matches(".exe").trim_end_matches(".cmd").to_owned()
}
