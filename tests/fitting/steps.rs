//! The notes say rightly what each step did, and never show a file as it no longer is.

use super::growing::{APIS, block, call_with, grow, once_cut, thoughts, work};
use super::*;

const CONFIG: &str =
    "import os\nTIMEOUT = 5\nNAME = \"the old name\"\nRETRIES = compute_retries(os.environ)";

type Step = (&'static str, Value, String);

fn bash(command: &str, output: &str) -> Step {
    ("Bash", json!({"command": command}), output.into())
}

fn read(path: &str) -> Step {
    let numbered = (1..).zip(CONFIG.lines()).map(|(at, line)| format!("{at:6}→{line}"));
    ("Read", json!({"file_path": path}), Vec::from_iter(numbered).join("\n"))
}

fn edit(path: &str, old: &str, new: &str) -> Step {
    let arguments = json!({"file_path": path, "old_string": old, "new_string": new});
    ("Edit", arguments, format!("The file {path} has been updated successfully."))
}

fn messages(steps: &[Step]) -> Vec<Value> {
    let step = |(id, (tool, arguments, result)): (usize, &Step)| {
        call_with(id, tool, arguments.clone(), &**result)
    };
    steps.iter().enumerate().flat_map(step).collect()
}

/// In every API, the notes of these steps have all that is `shown` and nothing that is `hidden`.
#[track_caller]
fn assert_notes(steps: &[Step], shown: &[&str], hidden: &[&str]) {
    for api in APIS {
        let notes = work(&once_cut(api, &messages(steps))).unwrap();
        let is_right = shown.iter().all(|it| notes.contains(it))
            && !hidden.iter().any(|it| notes.contains(it));
        assert!(is_right, "{api:?}, {shown:?} without {hidden:?}: {notes}");
    }
}

#[test]
fn a_script_is_read_command_by_command() {
    let script = |id: usize, input: &str, prints: &[String]| {
        let texts = ["Script completed\nWall time 0.1 seconds\nOutput:\n"]
            .into_iter()
            .chain(prints.iter().map(|it| &**it));
        let output = Vec::from_iter(texts.map(|text| json!({"type": "input_text", "text": text})));
        [
            json!({"type": "custom_tool_call", "call_id": format!("s{id}"), "name": "exec", "input": input}),
            json!({"type": "custom_tool_call_output", "call_id": format!("s{id}"), "output": output}),
        ]
    };
    let ran = |code: i32, output: &str| {
        json!({"chunk_id": "a", "exit_code": code, "output": output}).to_string()
    };
    let patch = json!(
        "*** Begin Patch\n*** Update File: /p/cfg.py\n@@\n-TIMEOUT = 5\n+TIMEOUT = 30\n*** End Patch"
    );
    let one_by_one = r#"const [a, b] = await Promise.all([tools.exec_command({cmd: "ruff check"}),
        tools.exec_command({cmd: `pytest -q`})]); text(JSON.stringify(a)); text(JSON.stringify(b));"#;
    let in_a_loop = r#"const cmds = ['ruff check', "pytest -q"];
        const all = await Promise.all(cmds.map(cmd => tools.exec_command({cmd}))); all.forEach(it => text(it));"#;
    for (printed, both) in [("r.output", one_by_one), ("JSON.stringify(r)", in_a_loop)] {
        let cat = format!(
            r#"const r = await tools.exec_command({{cmd: "cat cfg.py", workdir: "/p"}}); text({printed});"#
        );
        let mut input = vec![message("user", "Mend the project.")];
        input.extend(script(
            0,
            &cat,
            &[if printed == "r.output" { CONFIG.into() } else { ran(0, CONFIG) }],
        ));
        input.extend(script(
            1,
            &format!("const patch = {patch};\ntext(await tools.apply_patch(patch));"),
            &["{}".into()],
        ));
        input.extend(script(
            2,
            both,
            &[
                ran(0, "All checks passed!\n"),
                ran(1, "F.\nFAILED test_a.py::test_b\n1 failed, 1 passed\n"),
            ],
        ));
        let (mut bench, mut notes) = (Bench::new(8_192), None);
        bench.policy.clear_after_turns = u32::MAX;
        for step in thoughts(10..16).chunks(2) {
            input.extend(
                step.iter()
                    .flat_map(|it| trimtab_sim::corpus::restate::message(it, Api::Responses)),
            );
            notes = work(&bench.send(&json!({"input": input})));
        }
        let notes = notes.unwrap();
        let log = "[Call] exec_command cat cfg.py, lines 1 to 4\n[Call] apply_patch /p/cfg.py: +1 -1 lines\n\
                   [Call] exec_command ruff check\n[Result] All checks passed!\n[Call] exec_command pytest -q\n\
                   [Failed] Exit code 1 [...] FAILED test_a.py::test_b [...] 1 failed, 1 passed\n";
        let file = format!("[From] /p/cfg.py\n[Lines 1 to 4]\n{}", CONFIG.replace("= 5", "= 30"));
        assert!(
            notes.contains(log) && notes.contains(&file) && !notes.contains("TIMEOUT = 5"),
            "{notes}"
        );
    }
}

#[test]
fn a_patch_is_logged_however_a_script_quotes_it() {
    let patch = "*** Begin Patch\n*** Update File: /p/cfg.py\n@@\n-TIMEOUT = 5\n+TIMEOUT = '~\\d'\n*** End Patch";
    let lines = json!(Vec::from_iter(patch.lines()));
    for (argument, shown, hidden) in [
        (format!("String.raw`{patch}`"), "TIMEOUT = '~\\d'\nNAME", "TIMEOUT = 5"),
        (format!("String.raw`{patch}`.replaceAll('~', '`')"), "/p/cfg.py: +1 -1 lines", "TIMEOUT"),
        (
            format!("{lines}.join('\\n')"),
            "[Call] apply_patch *** Update File: /p/cfg.py",
            "TIMEOUT",
        ),
    ] {
        let script = json!({"input": format!("text(await tools.apply_patch({argument}));")});
        let result = "Script completed\nWall time 0.1 seconds\nOutput:\n{}";
        assert_notes(&[read("/p/cfg.py"), ("exec", script, result.into())], &[shown], &[hidden]);
    }
}

#[test]
fn the_lines_that_an_edit_answers_with_are_the_files() {
    let (tool, arguments, result) = edit("/p/cfg.py", "= 4", "= 5");
    let answer = format!("{result} Here is a snippet:\n{}", read("/p/cfg.py").2);
    assert_notes(&[(tool, arguments, answer)], &[CONFIG, "/p/cfg.py: +1 -1 lines\n"], &["snippet"]);
}

#[test]
fn an_edit_that_found_no_match_leaves_the_rest_of_the_file() {
    let failed = |error: &str| {
        let (tool, arguments, _) = edit("/p/cfg.py", "TIMEOUT = 6", "TIMEOUT = 30");
        [read("/p/cfg.py"), (tool, arguments, format!("Error: {error}"))]
    };
    assert_notes(&failed("String to replace not found in file."), &["RETRIES ="], &["= 30"]);
    assert_notes(&failed("ENOSPC: no space left on device"), &["ENOSPC"], &["RETRIES =", "= 30"]);
}

#[test]
fn outputs_that_a_script_prints_out_of_order_or_edits_are_no_files() {
    for printing in
        ["text(b.output); text(a.output);", "text(a.output.slice(9)); text('b: ' + b.output);"]
    {
        let script = format!(
            "const a = await tools.exec_command({{cmd: 'cat a.py'}}); const b = await tools.exec_command({{cmd: 'cat b.py'}}); {printing}"
        );
        let texts = ["Script completed\nOutput:\n", "one = 1\ntwo = 2", "three = 3\nfour = 4"];
        let result = texts.map(|text| json!({"type": "text", "text": text}));
        let notes = work(&once_cut(APIS[0], &call_with(0, "exec", script.into(), result.to_vec())))
            .unwrap();
        assert!(
            notes.contains("cat a.py") && notes.contains("cat b.py") && !notes.contains("[From]"),
            "{notes}"
        );
    }
}

#[test]
fn a_command_that_may_change_a_file_voids_what_was_read_of_it() {
    for command in [
        "sed -i 's/5/6/' Makefile",
        "sed -i 's/a/b/; s/c/d/' Makefile",
        "cp /tmp/new/Makefile .",
        "cp other Makefile",
        "cat > \"Makefile\" <<'EOF'\nall:\nEOF",
        "echo all: >> ./sub/../Makefile",
        "python apply.py",
        "git checkout main",
        "ls && (cd .. && ./format.sh)",
        "echo $(./rewrite)",
        "find . -name Makefile -exec touch {} +",
        "npm run lint -- --fix",
        "for f in *; do sed -i s/a/b/ $f; done",
        "cat 'unclosed",
    ] {
        let notes =
            work(&once_cut(APIS[0], &messages(&[read("/p/Makefile"), bash(command, "")]))).unwrap();
        assert!(!notes.contains("TIMEOUT"), "{command}: {notes}");
    }
    for command in [
        "git diff --stat",
        "python -m pytest -q 2>&1 | tail -5",
        "rg -n 'rm -rf' . > /tmp/found.txt",
        "rm old.txt",
    ] {
        let notes =
            work(&once_cut(APIS[0], &messages(&[read("/p/Makefile"), bash(command, "")]))).unwrap();
        assert!(notes.contains(CONFIG), "{command}: {notes}");
    }
}

#[test]
fn an_edit_that_was_undone_is_left_out() {
    let steps = [
        read("/p/cfg.py"),
        edit("/p/cfg.py", "TIMEOUT = 5", "A = 1\nTIMEOUT = 30\nB = 2"),
        bash("git reset --hard", "HEAD is now at 1a2b"),
    ];
    assert_notes(&steps[..2], &["import os\nA = 1\nTIMEOUT = 30\nB = 2\nNAME"], &[]);
    assert_notes(&steps, &["git reset --hard"], &["TIMEOUT"]);
}

#[test]
fn an_edit_shows_the_new_text_or_nothing() {
    let patch = "*** Begin Patch\n*** Update File: /p/cfg.py\n@@\n-TIMEOUT = 5\n+TIMEOUT = 30\n*** End Patch";
    for (step, new, old) in [
        (
            edit("/p/cfg.py", "5\nNAME", "30\nTITLE"),
            "\nTIMEOUT = 30\nTITLE = \"the old name\"\n",
            "= 5",
        ),
        (
            edit("/p/cfg.py", "\"the old name\"", "\"a \\\"new\\\" one\""),
            "\nNAME = \"a \\\"new\\\" one\"\n",
            "old name",
        ),
        (edit("/p/src/../cfg.py", "TIMEOUT = 5", "TIMEOUT = 30"), "\nTIMEOUT = 30\n", "= 5"),
        (edit("cfg.py", "TIMEOUT = 5", "TIMEOUT = 30"), "import os\n[...]\nNAME", "= 5"),
        (edit("/p/cfg.py", "TIMEOUT  =  5", "TIMEOUT = 30"), "[Call] Edit", "= 5"),
        (("apply_patch", json!({"input": patch}), "Success.".into()), "\nTIMEOUT = 30\n", "= 5"),
    ] {
        assert_notes(&[read("/p/cfg.py"), step], &[new], &[old]);
    }
}

#[test]
fn a_relative_path_starts_from_the_folder_that_the_system_prompt_names() {
    let opening = [message("system", "Working directory: /p\n"), message("user", "Mend it.")];
    let steps = messages(&[read("/p/cfg.py"), edit("cfg.py", "TIMEOUT = 5", "TIMEOUT = 30")]);
    let all = grow(&Bench::new(8_192), &[], &[&opening[..], &steps, &thoughts(10..16)].concat());
    assert!(all.last().unwrap().1.says("import os\nTIMEOUT = 30\nNAME"));
}

#[test]
fn a_write_counts_only_if_it_is_known_to_have_succeeded() {
    let write = |result: &str| {
        ("Write", json!({"file_path": "/p/cfg.py", "content": "FRESH = 1\n"}), result.to_owned())
    };
    assert_notes(
        &[read("/p/cfg.py"), write("File created successfully")],
        &["[From] /p/cfg.py\n[Lines 1 to 1]\nFRESH = 1"],
        &["TIMEOUT"],
    );
    for result in [
        "ENOSPC: no space left on device, write",
        "ENOSPC",
        r#"{"success": false}"#,
        "Disk quota exceeded",
    ] {
        assert_notes(
            &[read("/p/cfg.py"), write(result)],
            &["[Call] Write /p/cfg.py\n"],
            &["FRESH", "TIMEOUT"],
        );
    }
}

#[test]
fn only_a_files_own_lines_stand_under_its_name() {
    let cat = |folder: &str, text: &str| {
        (
            "exec_command",
            json!({"cmd": "cat main.go", "workdir": folder}),
            format!("Process exited with code 0\nOutput:\n{text}\n"),
        )
    };
    let shown = [
        "[From] /a/main.go\n[Lines 1 to 1]\npackage a\n",
        "[From] /b/main.go\n[Lines 1 to 1]\npackage b",
    ];
    assert_notes(&[cat("/a", "package a"), cat("/b", "package b")], &shown, &[]);
    for command in [
        "make test && cat cfg.py",
        "cat a.json | jq .x",
        "cat a.py b.py",
        "cat $FILE",
        "sed -n '1p;9p' a.py",
    ] {
        assert_notes(&[bash(command, "one\ntwo")], &[command], &["[From]"]);
    }
    assert_notes(&[bash("cd sub", ""), bash("cat a.py", "one\ntwo")], &["one\ntwo"], &["[From]"]);
    assert_notes(&[bash("cat a.py", "one\n... [20 lines truncated] ...\ntwo")], &[], &["[From]"]);
    assert_notes(
        &[bash("cat a.py", "cat: a.py: No such file or directory")],
        &["[Failed] cat: a.py"],
        &["[From]"],
    );
}

#[test]
fn an_output_that_shows_files_loses_the_lines_that_an_edit_replaces() {
    for command in ["cat cfg.py a.py", "grep -n . cfg.py", "make test && cat cfg.py", "cat *.py"] {
        assert_notes(
            &[bash(command, CONFIG), edit("/p/cfg.py", "TIMEOUT = 5", "TIMEOUT = 30")],
            &[],
            &["= 5"],
        );
    }
}

#[test]
fn structure_decides_how_a_call_ended() {
    let committed =
        "Process exited with code 0\nOutput:\n[main 1a2b3c4] Stop when the user cancelled\n";
    let commit = (
        "exec_command",
        json!({"cmd": "git commit -m 'Stop when the user cancelled'"}),
        committed.to_owned(),
    );
    let file = (
        "read_file",
        json!({"path": "rules.txt"}),
        "Here the user is not allowed to write.\nAsk first.".to_owned(),
    );
    let unframed = bash("git commit -am x", "[main 1a2b3c4] Undo an upload cancelled by the user");
    assert_notes(
        &[commit, file, unframed],
        &["[Result] [main 1a2b3c4] Stop", "[From] rules.txt"],
        &["[Failed]"],
    );
    assert_notes(
        &[bash("./deploy", r#"{"stdout": "done", "exit_code": 1}"#)],
        &["[Failed] Exit code 1 [...] done"],
        &[],
    );
    assert_notes(
        &[bash("./deploy", r#"{"stdout": "error: none", "exit_code": 0}"#)],
        &["[Result] error: none"],
        &["[Failed]"],
    );
}

#[test]
fn a_file_that_is_said_to_be_unchanged_comes_back_as_it_is_now() {
    let write =
        ("Write", json!({"file_path": "/p/cfg.py", "content": "FRESH = 1\n"}), "Done.".to_owned());
    for (change, expected) in [(write, Some("FRESH = 1")), (bash("sed -i s/5/6/ cfg.py", ""), None)]
    {
        let mut all =
            [vec![message("user", "Mend the project.")], messages(&[read("/p/cfg.py"), change])]
                .concat();
        all.extend(thoughts(10..16));
        all.extend(call_with(
            20,
            "Read",
            json!({"file_path": "/p/cfg.py"}),
            "File unchanged since last read.",
        ));
        let mut bench = Bench::new(8_192);
        bench.policy.notes = 0.0;
        let sent = grow(&bench, &[], &all).pop().unwrap().1;
        let again = block(&sent, "[The earlier result");
        assert_eq!(again.as_deref().and_then(|it| it.lines().last()), expected);
        assert!(!sent.says("TIMEOUT"));
    }
}

#[test]
fn a_harmless_command_behind_a_wrapper_leaves_the_files() {
    for wrapper in ["time", "timeout 60", "env A=1 timeout 5m"] {
        let test = bash(&format!("{wrapper} pytest -q"), "3 passed in 0.1s");
        assert_notes(&[read("/p/cfg.py"), test], &[CONFIG], &[]);
    }
}

#[test]
fn many_long_reads_leave_the_newest_files_in_hand() {
    let long = |id: usize| {
        let lines = (1..=1_000).map(|at| format!("{at:6}→v{id}_{at} = 0"));
        let path = format!("/p/long{id}.py");
        ("Read", json!({"file_path": path}), Vec::from_iter(lines).join("\n"))
    };
    let steps = Vec::from_iter((0..12).map(long).chain([read("/p/cfg.py"), read("/p/other.py")]));
    let notes = work(&once_cut(APIS[0], &messages(&steps))).unwrap();
    assert!(notes.contains("[From] /p/cfg.py") && notes.contains("[From] /p/other.py"), "{notes}");
}

#[test]
fn an_agents_word_for_no_output_is_no_files_text() {
    let qwens = "Command: cat a.py\nDirectory: (root)\nOutput: (empty)\nError: (none)\nExit Code: 0\nSignal: (none)";
    for result in [qwens, "(no output)", "(Bash completed with no output)"] {
        assert_notes(&[read("/p/cfg.py"), bash("cat a.py", result)], &[CONFIG], &["[From] a.py"]);
    }
    let failed = bash("ruff check", &qwens.replace("Code: 0", "Code: 1"));
    assert_notes(&[failed], &["[Failed] Exit code 1"], &["(empty)"]);
}
