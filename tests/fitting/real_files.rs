//! Random reads, edits and shell commands on real files. No line that the notes show as a file's
//! differs from that file at the cut.
#![cfg(unix)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;

use super::growing::{APIS, call_with, work};
use super::*;

const FILES: [&str; 4] = ["main.go", "sub/main.go", "Makefile", "sub/my notes.txt"];

struct Project {
    root: PathBuf,
    random: Rng,
}

impl Project {
    /// Some lines stand in many places, as they do in code.
    fn lines(&mut self, count: usize) -> String {
        let mut line = |_| match self.random.u8(..8) {
            0 => "}".to_owned(),
            1 => String::new(),
            2 => "\treturn errors.New(\"the same\")".into(),
            _ => format!(
                "\tvalue_{} := \"é\\n{}\"",
                self.random.u32(..),
                prose(self.random.usize(..), 2)
            ),
        };
        Vec::from_iter((0..count).map(&mut line)).join("\n")
    }

    fn step(&mut self, id: usize) -> [Value; 2] {
        let name = self.random.choice(FILES).unwrap();
        let path = self.root.join(name);
        let text = fs::read_to_string(&path).unwrap();
        let spellings = [
            path.display().to_string(),
            format!("{}/sub/../{name}", self.root.display()),
            name.into(),
        ];
        let spelled = spellings[self.random.choice([0, 0, 0, 1, 2]).unwrap()].clone();
        let (tool, arguments, result) = match self.random.u8(..20) {
            0..5 => self.read(&spelled, &text),
            5..10 => self.edit(&path, &spelled, &text),
            10..13 => self.patch(&path, &spelled, &text),
            13 => self.write(&path, &spelled),
            _ => self.shell(name),
        };
        let mut step = call_with(id, tool, arguments, result);
        step[0]["content"] = prose(id, self.random.usize(..400)).into();
        step
    }

    fn read(&mut self, spelled: &str, text: &str) -> (&'static str, Value, String) {
        let (skipped, most) = (self.random.usize(..20), self.random.usize(3..30));
        let (arguments, skipped, most) = match self.random.bool() {
            true => (json!({"file_path": spelled}), 0, usize::MAX),
            false => {
                (json!({"file_path": spelled, "offset": skipped + 1, "limit": most}), skipped, most)
            }
        };
        let lines = (1..)
            .zip(text.lines())
            .skip(skipped)
            .take(most)
            .map(|(at, it)| format!("{at:6}\t{it}"));
        ("Read", arguments, Vec::from_iter(lines).join("\n"))
    }

    fn edit(&mut self, path: &Path, spelled: &str, text: &str) -> (&'static str, Value, String) {
        let start = text.floor_char_boundary(self.random.usize(..=text.len()));
        let length = self.random.choice([3, 20, 150]).unwrap();
        let old = &text[start..text.floor_char_boundary(start + length)];
        let count = self.random.usize(..5);
        let (new, is_all) = (self.lines(count), self.random.u8(..6) == 0);
        let is_valid = !old.is_empty() && (is_all || text.matches(old).count() == 1);
        if is_valid {
            fs::write(path, text.replace(old, &new)).unwrap();
        }
        let arguments = json!({"file_path": spelled, "old_string": old, "new_string": new, "replace_all": is_all});
        (
            "Edit",
            arguments,
            if is_valid { "The file has been updated." } else { "Error: no single match" }.into(),
        )
    }

    /// Like the real tool, it patches the first place that matches.
    fn patch(&mut self, path: &Path, spelled: &str, text: &str) -> (&'static str, Value, String) {
        let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
        lines.resize(lines.len().max(1), String::new());
        let start = self.random.usize(..lines.len());
        let old = lines[start..lines.len().min(start + self.random.usize(1..5))].to_vec();
        let (context, added) = (self.random.usize(..old.len()), self.lines(2));
        let at = lines.windows(old.len()).position(|it| it == old).unwrap();
        lines.splice(at + context..at + old.len(), added.split('\n').map(str::to_owned));
        fs::write(path, lines.join("\n") + "\n").unwrap();
        let signed = old
            .iter()
            .enumerate()
            .map(|(at, it)| format!("{}{it}\n", if at < context { ' ' } else { '-' }));
        let hunk = format!("{}+{}", signed.collect::<String>(), added.replace('\n', "\n+"));
        let patch =
            format!("*** Begin Patch\n*** Update File: {spelled}\n@@\n{hunk}\n*** End Patch");
        ("apply_patch", json!({"input": patch}), "Success.".into())
    }

    fn write(&mut self, path: &Path, spelled: &str) -> (&'static str, Value, String) {
        let (content, is_full) = (self.lines(30) + "\n", self.random.u8(..4) == 0);
        fs::write(path, if is_full { "half" } else { &content }).unwrap();
        (
            "Write",
            json!({"file_path": spelled, "content": content}),
            if is_full { "ENOSPC" } else { "Done." }.into(),
        )
    }

    fn shell(&mut self, name: &str) -> (&'static str, Value, String) {
        let (folder, file) = match name.strip_prefix("sub/").filter(|_| self.random.bool()) {
            Some(file) => (self.root.join("sub"), format!("'{file}'")),
            None => (self.root.clone(), format!("\"{name}\"")),
        };
        let (root, fresh) = (self.root.display(), self.random.u32(..));
        let commands = [
            format!("cat {file}"),
            format!("sed -n '5,20p' {file}"),
            format!("cat -n {file} | head -12"),
            format!("tail -n 9 {file}"),
            format!("cd {root}/sub && cat main.go"),
            format!("echo start && cat {file} main.go"),
            format!("cat {file} | sort"),
            format!("grep -n value {file}"),
            format!("sed -i.bak 's/value/v{fresh}/; s/same/other/' {file}"),
            format!("cat {file}; echo 'x := {fresh}' > {file}"),
            format!("cp {root}/main.go {root}/sub/"),
            "sh -c 'sort -o main.go main.go'".to_owned(),
        ];
        let command = self.random.choice(commands).unwrap();
        let ran = Command::new("sh").args(["-c", &command]).current_dir(&folder).output().unwrap();
        let (code, output) = (ran.status.code().unwrap(), String::from_utf8(ran.stdout).unwrap());
        let result = format!("Process exited with code {code}\nOutput:\n{output}");
        ("exec_command", json!({"cmd": command, "workdir": folder}), result)
    }

    /// Returns how many lines it has checked.
    fn check(&self, notes: &str) -> usize {
        let mut checked = 0;
        for shown in
            notes.split("\n[From] ").skip(1).map(|it| it.split("\n[Output] ").next().unwrap())
        {
            let (name, shown) = shown.split_once('\n').unwrap();
            let text = fs::read_to_string(self.root.join(name)).unwrap();
            let (file, shown) =
                (Vec::from_iter(text.split('\n')), Vec::from_iter(shown.split('\n')));
            for run in shown.split(|it| *it == "[...]").filter(|it| !it.is_empty()) {
                let number = run[0]
                    .strip_prefix("[Lines ")
                    .map(|it| it.split(' ').next().unwrap().parse::<usize>().unwrap());
                let is_there = match number {
                    Some(first) => {
                        file.get(first - 1..).is_some_and(|it| it.starts_with(&run[1..]))
                    }
                    None => file.windows(run.len()).any(|it| it == run),
                };
                assert!(is_there, "{name} lacks {run:#?}\n{text}\n{notes}");
                checked += run.len();
            }
        }
        checked
    }
}

#[test]
fn what_the_notes_show_as_a_files_text_is_in_that_file() {
    let seeds = std::env::var("SEEDS").map_or(24, |it| it.parse().unwrap());
    let mut checked = 0;
    for (seed, api) in (0..seeds).zip(APIS.into_iter().cycle()) {
        let folder = tempfile::tempdir().unwrap();
        let mut project = Project { root: folder.path().into(), random: Rng::with_seed(seed) };
        fs::create_dir(project.root.join("sub")).unwrap();
        for name in FILES {
            fs::write(project.root.join(name), project.lines(40) + "\n").unwrap();
        }
        let bench = Bench { api: Some(api), ..Bench::new(project.random.u32(3_000..6_000)) };
        let place =
            format!("<env>Working directory: {}\n</env> Tidy the code.", project.root.display());
        let mut messages = trimtab_sim::corpus::restate::message(&message("user", place), api.1);
        println!("seed {seed}");
        for id in 0..60 {
            messages.extend(
                project
                    .step(id)
                    .iter()
                    .flat_map(|it| trimtab_sim::corpus::restate::message(it, api.1)),
            );
            let sent = bench.send(&json!({api.1.list(): messages}));
            checked +=
                work(&sent).filter(|_| sent.has_moved()).map_or(0, |notes| project.check(&notes));
        }
    }
    assert!(checked > 50 * seeds as usize, "{checked}");
}
