//! `trimtab replay`: what trimtab would have done with saved conversations, without calling any model.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use walkdir::WalkDir;

use crate::offline::replay::{self, Replay, Script};
use crate::offline::{self, saved};
use crate::settings::Sources;

const EXTENSIONS: [&str; 4] = ["json", "jsonl", "ndjson", "gz"];
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// Play saved conversations through the fitter, offline, and compare the traffic with and without it
///
/// --window may list several, as in 16384,32768. The exit status is 2 if any file is not understood.
#[derive(Args)]
pub(super) struct Options {
    /// Request bodies or messages in any format, Claude Code's or Codex's logs, an Open WebUI
    /// export, or folders of these; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The price of a cached token, as a share of the full price
    #[arg(long, value_name = "F", default_value = "0.1", value_parser = price)]
    cached_price: f64,
    /// The model to assume, in place of those that the files name
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Print JSON, with every request
    #[arg(long)]
    json: bool,
}

fn price(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|it| (0.0..=1.0).contains(it))
        .ok_or("expected a number from 0 to 1")
}

pub(super) fn run(options: &Options, sources: &Sources) -> Result<ExitCode> {
    let all = sources
        .for_each_window()
        .iter()
        .map(Sources::load_without_keys)
        .collect::<Result<Vec<_>>>()?;
    all.iter()
        .take(1)
        .flat_map(|it| &it.warnings)
        .for_each(|warning| eprintln!("trimtab: {warning}"));
    let mut replays: Vec<Replay> = all.into_iter().map(Replay::new).collect();
    let files =
        options.files.iter().map(|path| files_in(path)).collect::<Result<Vec<_>>>()?.concat();
    let (mut progress, mut has_failed) =
        (Progress { last: Instant::now(), files: files.len() }, false);
    for (number, path) in (1..).zip(&files) {
        if let Err(error) =
            play(path, options, &mut replays, |done, all| progress.show(number, done, all))
        {
            Progress::clear();
            eprintln!(
                "trimtab: {}",
                format!("{error:#}").replace(offline::is_unprintable, "\u{FFFD}")
            );
            has_failed = true;
        }
    }
    Progress::clear();
    let is_empty = replays.iter().all(Replay::is_empty);
    ensure!(has_failed || !is_empty, "the files hold no conversation with a request in it");
    let mut out = io::stdout().lock();
    match () {
        () if is_empty => {}
        () if options.json => writeln!(
            out,
            "{}",
            offline::json_line(&json!({"cached_price": options.cached_price, "replays": replays}))?
        )?,
        () => replay::text::write(&mut out, &replays, options.cached_price)?,
    }
    Ok(if has_failed { ExitCode::from(2) } else { ExitCode::SUCCESS })
}

/// Nothing of a file counts unless all of it is understood.
fn play(
    path: &Path,
    options: &Options,
    replays: &mut [Replay],
    mut show: impl FnMut(usize, usize),
) -> Result<()> {
    let (name, mut documents) = saved::read(path)?;
    documents.dedup_by(|later, earlier| {
        let is_continued = replay::is_continued(earlier, later);
        if is_continued {
            std::mem::swap(earlier, later);
        }
        is_continued
    });
    let script =
        |document| Script::new(document).with_context(|| format!("{name}: line {}", document.line));
    let scripts = documents.iter().map(script).collect::<Result<Vec<_>>>()?;
    for (done, (script, document)) in scripts.iter().zip(&documents).enumerate() {
        for replay in &mut *replays {
            show(done, scripts.len());
            replay.play(
                script,
                (&name, document.line),
                options.model.as_deref(),
                options.cached_price,
            )?;
        }
    }
    Ok(())
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_shown = |it: &walkdir::DirEntry| {
        it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown);
    let mut files = entries.map(|entry| Ok(entry?.into_path())).collect::<Result<Vec<_>>>()?;
    files.retain(|it| {
        it.is_file()
            && it
                .extension()
                .is_some_and(|it| EXTENSIONS.iter().any(|known| it.eq_ignore_ascii_case(known)))
    });
    ensure!(!files.is_empty(), "{} holds no .json, .jsonl, .ndjson or .gz file", path.display());
    Ok(files)
}

/// On standard error, once the work has taken a while.
struct Progress {
    last: Instant,
    files: usize,
}

impl Progress {
    fn show(&mut self, file: usize, done: usize, conversations: usize) {
        if self.last.elapsed() >= PROGRESS_EVERY {
            Self::clear();
            let ending = if io::stderr().is_terminal() { "" } else { "\n" };
            eprint!(
                "replaying file {file} of {}, conversation {} of {conversations}{ending}",
                self.files,
                done + 1
            );
            self.last = Instant::now();
        }
    }

    fn clear() {
        if io::stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }
    }
}
