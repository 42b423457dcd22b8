//! The command as the user typed it, and the surroundings in which it would run alone.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Programs that start the one which their arguments name, and the subcommands by which they do.
const LAUNCHERS: &str = "npx npm bun bunx pnpm pnpx yarn uv uvx pipx python python3 env nice timeout \
    run exec dlx x tool";

#[derive(Clone)]
pub(super) struct Invocation {
    /// The words that start the agent, such as `npx @openai/codex`. Never empty.
    pub(super) start: Vec<OsString>,
    /// The agent's own arguments.
    pub(super) arguments: Vec<OsString>,
    pub(super) variables: Variables,
    pub(super) home: PathBuf,
    pub(super) folder: PathBuf,
}

#[derive(Clone, Default)]
pub(super) struct Variables(HashMap<String, String>);

impl Invocation {
    /// `is_agent` tells the name of a known agent among a launcher's arguments.
    pub(super) fn new(mut command: Vec<OsString>, is_agent: impl Fn(&str) -> bool) -> Result<Self> {
        let is_launching = |word: &OsString| {
            let (name, word) = (program_name(word), word.to_string_lossy());
            LAUNCHERS.split(' ').any(|launcher| launcher == name)
                || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
                || word.contains('=')
        };
        let launched = command.iter().position(|word| !is_launching(word));
        let agent = launched.filter(|&at| is_agent(&program_name(&command[at])));
        let assigned =
            command[..agent.unwrap_or(0)].iter().filter_map(|word| word.to_str()?.split_once('='));
        let variables: Variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        let variables = variables.overridden_by(&assigned.collect());
        Ok(Self {
            arguments: command.split_off(agent.unwrap_or(0) + 1),
            start: command,
            variables,
            home: std::env::home_dir().unwrap_or_default(),
            folder: std::env::current_dir().context("cannot find the working directory")?,
        })
    }

    pub(super) fn name(&self) -> String {
        self.start.last().map(|word| program_name(word)).unwrap_or_default()
    }

    pub(super) fn has_flag(&self, spellings: &[&str]) -> bool {
        self.options().iter().any(|word| spellings.iter().any(|it| word == it))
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
            _ => None,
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
fn program_name(word: &OsStr) -> String {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.split('@').next().unwrap_or_default();
    name.trim_end_matches(".exe").trim_end_matches(".cmd").to_owned()
}
