//! Runs the newer release's tests on a project.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::sandbox::{Sandbox, finish};
use super::shell::copy_folder;
use super::task::Task;

/// Tests that have not run by then have failed.
const MAX_TEST_TIME: Duration = Duration::from_secs(600);

#[derive(Deserialize, Serialize)]
pub(super) struct Verdict {
    pub(super) passed: Vec<String>,
    pub(super) failed: Vec<String>,
    /// Other tests in the same files that the older release passes, and the project does not.
    pub(super) broken: Vec<String>,
}

pub(super) async fn judge(task: &Task, project: &Path, log: &Path) -> Result<Verdict> {
    let before = passing(task, &task.older, log).await?;
    let after = passing(task, project, log).await?;
    let (passed, failed) = hidden_tests(task).cloned().partition(|it| after.contains(it));
    Ok(Verdict { passed, failed, broken: before.difference(&after).cloned().collect() })
}

pub(super) async fn check(task: &Task) -> Result<()> {
    let log = tempfile::NamedTempFile::new()?;
    let older = passing(task, &task.older, log.path()).await?;
    let newer = passing(task, &task.newer, log.path()).await?;
    let unfit =
        Vec::from_iter(hidden_tests(task).filter(|it| older.contains(*it) || !newer.contains(*it)));
    ensure!(
        unfit.is_empty(),
        "these pass on the older release, or do not on the newer: {unfit:#?}"
    );
    let count = hidden_tests(task).count();
    println!("{count} hidden tests fail on the older release and pass on the newer.");
    Ok(())
}

fn hidden_tests(task: &Task) -> impl Iterator<Item = &String> {
    task.turns.iter().flat_map(|turn| &turn.tests)
}

/// The test functions that pass, in the files that hold hidden tests.
async fn passing(task: &Task, project: &Path, log: &Path) -> Result<BTreeSet<String>> {
    let folder = tempfile::tempdir()?;
    let sandbox = Sandbox::create(folder.path(), task)?;
    copy_folder(project, &sandbox.project())?;
    let tests = sandbox.project().join("tests");
    if tests.exists() {
        fs::remove_dir_all(&tests)?;
    }
    copy_folder(&task.newer.join("tests"), &tests)?;
    let files = BTreeSet::from_iter(hidden_tests(task).filter_map(|it| it.split("::").next()));
    let mut pytest = sandbox.command();
    pytest.args([
        "python3",
        "-m",
        "pytest",
        "--verbose",
        "--tb=short",
        "--continue-on-collection-errors",
    ]);
    let output = File::create(log)?;
    pytest.args(files).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    if let Ok(status) = tokio::time::timeout(MAX_TEST_TIME, finish(&mut pytest)).await {
        status?;
    }
    let output = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    ensure!(
        !output.starts_with("Error") && !output.starts_with("unshare"),
        "pytest did not start: {output}"
    );
    Ok(passing_in(&output))
}

/// A function passes if one of its cases does, and none fails.
fn passing_in(output: &str) -> BTreeSet<String> {
    let mut functions = BTreeMap::new();
    for line in output.lines().filter(|it| it.starts_with("tests/") && it.contains("::")) {
        let says = |word| line.contains(word);
        let has_failed = says(" FAILED") || says(" ERROR");
        if has_failed || says(" PASSED") {
            let name = line.split(['[', ' ']).next().unwrap_or_default();
            *functions.entry(name).or_insert(true) &= !has_failed;
        }
    }
    functions.into_iter().filter(|(_, passes)| *passes).map(|(name, _)| name.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_passes_only_if_no_case_fails() {
        let output = "tests/a.py::whole[x y] PASSED [ 10%]\ntests/a.py::whole[z] SKIPPED (why)\n\
                      tests/a.py::T::part[1] FAILED [ 30%]\ntests/a.py::T::part[2] PASSED [ 40%]\n\
                      tests/a.py::torn PASSED\ntests/a.py::torn ERROR\ntests/a.py::hangs ";
        assert_eq!(Vec::from_iter(passing_in(output)), ["tests/a.py::whole"]);
    }
}
