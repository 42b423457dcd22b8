"""`cargo sim live` with real agents. A script plays the readers, through the commands that they use."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import BINARIES, until
from test_agents import search_path

LIVE = [BINARIES / "trimtab-sim", "live"]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "trimtab-ci/live"

# Enough reading to outgrow the window, and then the first of the turn's two changes.
READS = [f"sed -n {start},{start + 399}p src/click/core.py" for start in range(1, 3200, 400)]
FIX = """python - <<'END'
import pathlib
path = pathlib.Path("src/click/_utils.py")
method = "    def __reduce_ex__(self, protocol):\\n        return getattr, (type(self), self.name)\\n\\n"
path.write_text(path.read_text().replace("    def __repr__", method + "    def __repr__"))
END"""
SUMMARY = "<summary>I am reading core.py.</summary>"
RECOLLECTION = "I made the sentinels survive a copy."


def calls(agent, commands):
    if agent == "codex":
        lines = [f"text((await tools.exec_command({json.dumps({'cmd': it})})).output);" for it in commands]
        return "\n".join(["::call exec", *lines])
    tool = "Bash" if agent == "claude" else "bash"
    return "\n".join(f"::call {tool}\n::arg description Work\n::arg command\n{it}" for it in commands)


def live(*arguments, typed=""):
    command = [*LIVE, *map(str, arguments)]
    return subprocess.run(command, input=typed, text=True, capture_output=True, timeout=300, check=False)


def with_pages(shown):
    assert len(shown) < 30000
    return shown + "".join(Path(page).read_text() for page in re.findall(r"(?m)^cat (\S+/pages/\S+)$", shown))


def read(agent, desk):
    """Answers every prompt, and returns the whole ones, of which each new reader is shown one."""
    steps = [calls(agent, READS[at : at + 2]) for at in range(0, len(READS), 2)]
    steps += [calls(agent, [FIX]), "Done.", RECOLLECTION]
    whole, shown = [], "STOP"
    while "the trial is over" not in shown:
        if shown.startswith("STOP"):
            assert not (desk / "pages").exists()
            whole.append(shown := with_pages(live("show", desk).stdout))
        number = int(re.match(r"PROMPT (\d+)", shown)[1])
        if number == 1:
            assert (
                "4 calls are more than the 3 allowed" in live("answer", desk, 1, typed=calls(agent, READS[:4])).stderr
            )
        wants_summary = "Call no tool" in shown and len(steps) > 1
        result = live("answer", desk, number, typed=SUMMARY if wants_summary else steps.pop(0))
        assert result.returncode == 0, result.stderr
        shown = with_pages(result.stdout)
    assert not steps
    return whole


@pytest.fixture
def start(spawn, tmp_path):
    def start_trial(agent, *flags):
        task = ["--task", "click", "--turns", "1", "--cache", CACHE]
        variables = os.environ | {"PATH": search_path(agent)}
        return spawn(*LIVE, "run", tmp_path / "run", "--agent", agent, *task, *flags, env=variables)

    return start_trial


def figures(trial, tmp_path):
    assert trial.wait(timeout=300) == 0
    [(arm, sums)] = json.loads(live("report", "--json", tmp_path / "run").stdout)["arms"].items()
    return arm, sums


@pytest.mark.parametrize(
    ("agent", "arm"),
    [("claude", "direct"), ("claude", "trimtab"), ("codex", "trimtab"), ("opencode", "compaction")],
)
def test_readers_do_part_of_a_task(agent, arm, start, tmp_path):
    desk = tmp_path / "desk"
    binary = ["--trimtab", BINARIES / "trimtab"] if arm == "trimtab" else []
    trial = start(agent, "--arm", arm, *binary, "--desk", desk, "--style", "three")
    until((desk / ".lock").exists)
    whole = read(agent, desk)
    label, sums = figures(trial, tmp_path)
    report = json.loads((tmp_path / "run/report.json").read_text())

    assert label.startswith(arm) and report["recollection"] == RECOLLECTION
    assert (sums["tests_passed"], sums["tests"], sums["tests_broken"]) == (2, 3, 0)
    assert arm == "compaction" or sums["agent_errors"] == sums["refusals"] == 0
    assert "`Sentinel`" in whole[0] and not any(str(tmp_path / "run") in it for it in whole)
    assert (tmp_path / "run/requests/001.txt").read_text() in whole[0]
    if arm == "direct":
        assert (len(whole), sums["requests"], sums["cuts"]) == (1, 6, 0)
        assert sums["prefill"] == sums["largest_prompt"] > 32768
    else:
        assert len(whole) > sums["cuts"] >= 1
        assert sums["prefill"] > sums["largest_prompt"] and sums["largest_prompt"] <= 32768
    repeated = sum(it["tokens"] for it in report["requests"]) - sums["prefill"]
    assert sums["bill"] == pytest.approx(0.1 * repeated + 1.25 * sums["prefill"] + 5 * sums["output"])


def test_a_server_answers_and_the_agent_is_kept_from_the_hidden_tests(start, spawn, tmp_path):
    look = json.dumps({"command": f"echo cache: $(ls {CACHE}) links: $(ip -brief link | cut -d' ' -f1) end"})
    flags = ["--window", "100000", "--lenient", "--call", "Bash", "--arguments", look, "--steps", "1"]
    url = spawn(BINARIES / "trimtab-sim", "serve", *flags, stdout=subprocess.PIPE).stdout.readline().strip()
    _, sums = figures(start("claude", "--arm", "direct", "--server", url, "--model", "sim"), tmp_path)
    assert (sums["requests"], sums["tests_passed"]) == (2, 0) and sums["output"] > 0
    assert "cache: links: lo end" in (tmp_path / "run/requests/002.txt").read_text()


def test_a_desk_may_not_lead_to_the_project(tmp_path):
    flags = ["--agent", "claude", "--task", "click", "--arm", "direct", "--desk", tmp_path / "desk"]
    result = live("run", tmp_path, *flags)
    assert result.returncode == 1 and "must lie apart" in result.stderr
