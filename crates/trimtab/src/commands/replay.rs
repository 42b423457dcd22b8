//! `trimtab replay`: what trimtab would have done with saved conversations, without calling any model.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde_json::json;

use crate::offline::replay::text::Report;
use crate::offline::replay::{GivenPrices, Replay, Script, advice};
use crate::offline::saved::{UnknownFormat, places};
use crate::offline::{self, saved};
use crate::settings::Sources;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// Tried when neither a window nor a cap is set.
const USUAL_CAPS: &str = "40k,60k,80k,120k,160k,240k";
const CAP: &str = "max_prompt_tokens";
/// The most windows and caps that are compared. Each has a thread and a fitter of its own.
const MAX_REPLAYS: usize = 64;

/// Play saved conversations through the fitter, offline, and find the cap or the window that serves them
///
/// --max-prompt-tokens and --window may list several, as in 60k,80k,120k. With neither, a range of
/// caps is tried. The exit status is 2 if a file cannot be read.
#[derive(Args)]
pub(super) struct Options {
    /// Request bodies or messages in any format, agents' logs, an Open WebUI export, or folders
    /// of these; - for standard input [default: the agents' usual folders]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The price of a million input tokens, to show the bill as money [default: the model's list price]
    #[arg(long, value_name = "F", value_parser = within(0.0..=1e9))]
    price: Option<f64>,
    /// The price of a cached token, as a share of the full price [default: the model's, or 0.1]
    #[arg(long, value_name = "F", value_parser = within(0.0..=1.0))]
    cached_price: Option<f64>,
    /// The price of a token that is written to the cache, as a multiple of the full price [default: the model's, or 1.25]
    #[arg(long, value_name = "F", value_parser = within(1.0..=10.0))]
    write_price: Option<f64>,
    /// The model to assume, in place of those that the files name
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Print JSON, with every request
    #[arg(long)]
    json: bool,
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number =
            text.trim().trim_start_matches('$').parse().ok().filter(|it| range.contains(it));
        number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
    }
}

pub(super) fn run(options: &Options, sources: &Sources) -> Result<ExitCode> {
    let first = variants(sources)?[0].load_without_keys()?;
    first.warnings.iter().for_each(|warning| eprintln!("trimtab: {warning}"));
    let tries_range = !first.models.has_cap() && !first.models.has_window();
    let other_flags = &sources.fitting_flags(&["window", CAP]);
    let sources =
        variants(&if tries_range { sources.with(CAP, USUAL_CAPS) } else { sources.clone() })?;
    let mut replays = sources
        .iter()
        .map(|it| it.load_without_keys().map(Replay::new))
        .collect::<Result<Vec<_>>>()?;

    let files = files(&options.files)?;
    let mut progress = Progress { last: Instant::now(), files: files.len() };
    let (mut has_failed, mut unknown, mut seen) = (false, Vec::new(), HashSet::new());
    for (number, path) in (1..).zip(&files) {
        match play(path, options, &mut replays, &mut seen, |done, all| {
            progress.show(number, done, all)
        }) {
            Ok(()) => {}
            Err(error) if error.is::<UnknownFormat>() && !options.files.contains(path) => {
                unknown.push(error)
            }
            Err(error) => {
                Progress::clear();
                eprintln!("trimtab: {}", printable(&error));
                has_failed = true;
            }
        }
    }
    Progress::clear();
    replays.iter_mut().for_each(Replay::finish);
    if replays.iter().all(Replay::is_empty) {
        let why =
            unknown.first().map(|first| format!(". {}", printable(first))).unwrap_or_default();
        ensure!(has_failed, "the files hold no conversation with a request in it{why}");
        return Ok(ExitCode::from(2));
    }
    if tries_range {
        replays.truncate(replays.iter().filter(|it| it.cuts_anything()).count().max(1));
    }
    let price = options.price;
    let (mut out, passed_over) = (io::stdout().lock(), unknown.len());
    if options.json {
        let command = advice::best(&replays).map(|it| it.command(other_flags));
        let report = json!({"cached_price": options.cached_price, "price": price, "passed_over": passed_over, "recommended": command, "replays": replays});
        writeln!(out, "{}", offline::json_line(&report)?)?;
    } else {
        Report { replays: &replays, passed_over, other_flags, has_price: price.is_some() }
            .write(&mut out)?;
    }
    Ok(if has_failed { ExitCode::from(2) } else { ExitCode::SUCCESS })
}

/// One copy of the sources for each window and each cap that they list.
fn variants(sources: &Sources) -> Result<Vec<Sources>> {
    let all = sources
        .for_each("window")?
        .iter()
        .map(|it| it.for_each(CAP))
        .collect::<Result<Vec<_>>>()?
        .concat();
    ensure!(
        all.len() <= MAX_REPLAYS,
        "at most {MAX_REPLAYS} windows and caps can be compared at once"
    );
    Ok(all)
}

fn printable(text: &impl std::fmt::Display) -> String {
    format!("{text:#}").replace(offline::is_unprintable, "\u{FFFD}")
}

/// Nothing of a file counts unless all of it is understood.
fn play(
    path: &Path,
    options: &Options,
    replays: &mut [Replay],
    seen: &mut HashSet<u64>,
    mut show: impl FnMut(usize, usize),
) -> Result<()> {
    let (name, documents) = saved::read(path)?;
    if let Some(lines @ 1..) = documents.first().map(|it| it.damaged_lines) {
        Progress::clear();
        eprintln!("trimtab: {}: damaged lines passed over: {lines}", printable(&name));
    }
    let mut scripts = Script::all(&documents).with_context(|| name.clone())?;
    scripts.retain_mut(|script| script.keep_unseen(seen));
    let (model, prices) = (
        options.model.as_deref(),
        GivenPrices {
            full: options.price,
            cached: options.cached_price,
            written: options.write_price,
        },
    );
    for (done, script) in scripts.iter().enumerate() {
        show(done, scripts.len());
        std::thread::scope(|scope| {
            let playing = replays
                .iter_mut()
                .map(|replay| scope.spawn(|| replay.play(script, &name, model, prices)));
            Vec::from_iter(playing)
                .into_iter()
                .try_for_each(|it| it.join().map_err(|_| anyhow!("{name}: replaying it failed"))?)
        })?;
    }
    Ok(())
}

/// The files at the paths that were `named`, or else the agents' logs.
fn files(named: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let warn = |error: walkdir::Error| eprintln!("trimtab: passed over: {}", printable(&error));
    let mut files = Vec::new();
    for path in named {
        let found = places::files_at(path, warn);
        ensure!(!found.is_empty(), "{} holds no {} file", path.display(), places::KINDS);
        files.extend(found);
    }
    if named.is_empty() {
        let usual = places::usual();
        for path in usual.iter().filter(|it| it.exists()) {
            eprintln!("trimtab: reading {}", printable(&path.display()));
            files.extend(places::files_at(path, warn));
        }
        let usual = Vec::from_iter(usual.iter().map(|it| it.display().to_string())).join(", ");
        ensure!(!files.is_empty(), "no agent's log is in {usual}; name the files to replay");
    }
    Ok(files)
}

/// Shows progress on standard error, once the work has taken a while.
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
