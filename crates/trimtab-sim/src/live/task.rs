//! A task is some of the changes between two releases of a Python package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Deserialize;

use super::shell::{copy_folder, execute};

const BUILT_IN: [(&str, &str); 3] = [
    ("click", include_str!("tasks/click.toml")),
    ("packaging", include_str!("tasks/packaging.toml")),
    ("tomlkit", include_str!("tasks/tomlkit.toml")),
];

/// pytest needs `packaging`, and a newer one would give away the task of that name.
const TEST_TOOLS: [&str; 3] = ["pytest==9.2.0", "pretend==1.0.9", "packaging==25.0"];

#[derive(Args)]
pub struct Choice {
    /// click, packaging, tomlkit, or the path of a task's TOML file
    #[arg(long)]
    task: String,
    /// Only the task's first turns
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    turns: Option<u8>,
    /// Where releases and pytest are kept once pip has fetched them
    #[arg(long, env = "TRIMTAB_LIVE_CACHE", default_value = "target/live")]
    cache: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    package: String,
    older: String,
    newer: String,
    turns: Vec<Turn>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Turn {
    pub(super) ask: String,
    /// Test functions of the newer release, as pytest names them.
    pub(super) tests: Vec<String>,
}

pub(super) struct Task {
    pub(super) name: String,
    pub(super) turns: Vec<Turn>,
    pub(super) older: PathBuf,
    pub(super) newer: PathBuf,
    pub(super) test_tools: PathBuf,
    pub(super) cache: PathBuf,
}

impl Choice {
    pub(super) fn fetch(&self) -> Result<Task> {
        let text = match BUILT_IN.iter().find(|(name, _)| *name == self.task) {
            Some((_, text)) => (*text).to_owned(),
            None => fs::read_to_string(&self.task).with_context(|| {
                format!("{} is neither click, packaging, tomlkit nor a file", self.task)
            })?,
        };
        let Definition { package, older, newer, mut turns } = toml::from_str(&text)?;
        turns.truncate(self.turns.map_or(usize::MAX, usize::from));
        ensure!(turns.iter().any(|it| !it.tests.is_empty()), "the task names no tests");
        fs::create_dir_all(&self.cache)?;
        let cache = self.cache.canonicalize()?;
        // Trials that start together fetch one after another.
        let lock = fs::File::create(cache.join("lock"))?;
        lock.lock()?;
        let release = |version: &str| {
            let requirement = format!("{package}=={version}");
            cached(&cache, &requirement, |folder| unpack_release(&requirement, folder))
        };
        let install =
            |folder: &Path| execute(pip("install").arg("--target").arg(folder).args(TEST_TOOLS));
        Ok(Task {
            name: Path::new(&self.task).file_stem().unwrap_or_default().to_string_lossy().into(),
            turns,
            older: release(&older)?,
            newer: release(&newer)?,
            test_tools: cached(&cache, &TEST_TOOLS.join(","), install)?,
            cache,
        })
    }
}

impl Task {
    /// Makes a repository of the older release.
    pub(super) fn check_out(&self, project: &Path) -> Result<()> {
        copy_folder(&self.older, project)?;
        let git = |arguments: &[&str]| {
            let mut git = Command::new("git");
            git.current_dir(project).env("GIT_CONFIG_GLOBAL", "/dev/null");
            execute(
                git.args(["-c", "user.name=dev", "-c", "user.email=dev@example.com"])
                    .args(arguments),
            )
        };
        git(&["init", "--initial-branch=main"])?;
        fs::create_dir_all(project.join(".git/info"))?;
        fs::write(project.join(".git/info/exclude"), "__pycache__\n.pytest_cache\n")?;
        git(&["add", "--all"])?;
        git(&["commit", "--message=Import the release"])
    }
}

/// A folder of the cache. It gets its name only once `fill` has succeeded.
fn cached(cache: &Path, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache.join(name);
    if !folder.exists() {
        let unfinished = tempfile::tempdir_in(cache)?;
        fill(unfinished.path())?;
        fs::rename(unfinished.keep(), &folder)?;
    }
    Ok(folder)
}

fn unpack_release(requirement: &str, folder: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    let package = requirement.split("==").next().unwrap_or_default();
    let only_source = ["--no-deps", "--no-binary", package, requirement];
    execute(pip("download").args(only_source).arg("--dest").arg(downloads.path()))?;
    let archive = fs::read_dir(downloads.path())?.next().context("pip fetched nothing")??.path();
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--no-same-owner", "--strip-components=1", "--file"]).arg(archive);
    execute(tar.current_dir(folder))
}

fn pip(action: &str) -> Command {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", action]);
    pip
}
