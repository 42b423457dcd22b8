//! The folder through which a reader plays the model. It holds the waiting prompt and nothing else
//! of the trial.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::answer::Answer;
use super::render::Rendered;

const POLL: Duration = Duration::from_millis(100);
/// Readers are often agents, whose shells show 30,000 characters at most.
const MAX_PAGE_BYTES: usize = 28_000;

const WAITING: &str = ".waiting.json";
/// The trial holds a lock on this file for as long as it has prompts to come.
const LOCK: &str = ".lock";
const PAGES: &str = "pages";

const OVER: &str = "STOP: the trial is over.";
const REPLACED: &str = "STOP: a new reader must take over. Run no more commands.";

#[derive(Deserialize, Serialize)]
pub(super) struct Waiting {
    pub(super) number: u32,
    pub(super) prompt: Rendered,
    /// How many sections the last prompt had, if this one extends it.
    pub(super) known_sections: Option<usize>,
    pub(super) max_calls: Option<usize>,
}

/// The trial's side of the folder. Dropping it tells the reader that the trial is over.
pub(super) struct Desk {
    folder: PathBuf,
    _lock: File,
}

impl Desk {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let is_empty = fs::read_dir(folder)?.flatten().all(|it| it.file_name() == LOCK);
        ensure!(is_empty, "{} is not empty", folder.display());
        let lock = File::create(folder.join(LOCK))?;
        lock.try_lock().with_context(|| format!("another trial uses {}", folder.display()))?;
        Ok(Self { folder: folder.into(), _lock: lock })
    }

    pub(super) async fn ask(&self, waiting: &Waiting) -> Result<Answer> {
        save(&self.folder.join(WAITING), waiting)?;
        let path = answer_path(&self.folder, waiting.number);
        loop {
            if let Some(answer) = load(&path)? {
                // A later reader must find nothing that a cut has removed.
                fs::remove_file(self.folder.join(WAITING))?;
                fs::remove_file(path)?;
                clear_pages(&self.folder)?;
                return Ok(answer);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

pub(super) async fn show(desk: &Path) -> Result<()> {
    match wait_for_prompt(desk, 0).await? {
        Some(waiting) => print(desk, &waiting, 0)?,
        None => println!("{OVER}"),
    }
    Ok(())
}

/// Giving an answer twice is harmless, so a reader whose wait was cut short can repeat the command.
pub(super) async fn answer(desk: &Path, number: u32) -> Result<()> {
    let written = io::read_to_string(io::stdin())?;
    if let Some(waiting) = wait_for_prompt(desk, 0).await? {
        let due = waiting.number;
        ensure!(
            number == due || number.checked_add(1) == Some(due),
            "prompt {due} is waiting, not {number}"
        );
        if number == due {
            let answer =
                Answer::parse(&written, &waiting.prompt.tools).context("nothing was sent")?;
            let (count, limit) = (answer.call_count(), waiting.max_calls.unwrap_or(usize::MAX));
            ensure!(
                count <= limit,
                "nothing was sent: {count} calls are more than the {limit} allowed"
            );
            save(&answer_path(desk, number), &answer)?;
        }
    }
    match wait_for_prompt(desk, number).await? {
        Some(next @ Waiting { known_sections: Some(known), .. }) => print(desk, &next, known)?,
        Some(_) => println!("{REPLACED}"),
        None => println!("{OVER}"),
    }
    Ok(())
}

/// The next prompt with a higher number, or none if the trial is over.
async fn wait_for_prompt(desk: &Path, after: u32) -> Result<Option<Waiting>> {
    let lock = File::open(desk.join(LOCK))
        .with_context(|| format!("no trial has its desk at {}", desk.display()))?;
    while lock.try_lock_shared().is_err() {
        match load::<Waiting>(&desk.join(WAITING))? {
            Some(waiting) if waiting.number > after => return Ok(Some(waiting)),
            _ => tokio::time::sleep(POLL).await,
        }
    }
    Ok(None)
}

fn print(desk: &Path, waiting: &Waiting, known_sections: usize) -> Result<()> {
    let (number, text) = (waiting.number, waiting.prompt.sections[known_sections..].concat());
    let extent = if known_sections == 0 { "whole" } else { "which is the last one and then this" };
    println!("PROMPT {number}, {extent}:");
    if let pages @ [_, _, ..] = &pages(&text)[..] {
        println!("It has {} pages. Read each one whole, with a command of its own:", pages.len());
        fs::create_dir_all(desk.join(PAGES))?;
        for (page, at) in pages.iter().zip(1..) {
            let path = desk.join(PAGES).join(format!("{number}-{at}.txt"));
            fs::write(&path, page)?;
            println!("cat {}", path.display());
        }
    } else {
        print!("{text}");
    }
    let calls = match waiting.max_calls {
        _ if waiting.prompt.tools.is_empty() => "Call no tool.".into(),
        Some(0) => "Call no tool.".into(),
        Some(limit) => format!("Make {limit} calls at most, counting those in a script."),
        None => "Batch your calls: make all that you can in one answer.".into(),
    };
    println!("END OF PROMPT {number}. {calls}");
    Ok(())
}

/// Splits at line ends where there are any.
fn pages(mut text: &str) -> Vec<&str> {
    let mut pages = Vec::new();
    while text.len() > MAX_PAGE_BYTES {
        let most = text.floor_char_boundary(MAX_PAGE_BYTES);
        let (page, rest) = text.split_at(text[..most].rfind('\n').map_or(most, |at| at + 1));
        pages.push(page);
        text = rest;
    }
    pages.push(text);
    pages
}

fn clear_pages(desk: &Path) -> io::Result<()> {
    let pages = desk.join(PAGES);
    if pages.exists() { fs::remove_dir_all(pages) } else { Ok(()) }
}

fn answer_path(desk: &Path, number: u32) -> PathBuf {
    desk.join(format!(".answer-{number}.json"))
}

/// The other side never sees half a file.
fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let unfinished = path.with_extension("part");
    fs::write(&unfinished, serde_json::to_vec(value)?)?;
    Ok(fs::rename(unfinished, path)?)
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_small_and_lose_nothing() {
        let text = format!("{}{}", "a line\n".repeat(9_000), "€".repeat(20_000));
        let pages = pages(&text);
        assert_eq!(pages.concat(), text);
        assert!(pages.iter().all(|it| it.len() <= MAX_PAGE_BYTES) && pages[0].ends_with('\n'));
    }
}
