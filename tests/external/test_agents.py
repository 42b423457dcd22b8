"""Real coding agents through `trimtab run`, each with a throwaway home and no network but loopback.

AGENTS names the folder that .ci/agents installs them in.
"""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import pyte
import pytest
from conftest import BINARIES, ROOT

STEPS = 45
TASK = "Read every chapter and report on the harbour's ledger."
RULES = "Never round the figures of the ledger."
READ = "cat chapter_{n}.txt"

# The tool that the model calls, its arguments, and the agent's own.
AGENTS = {
    "claude": ("Bash", {"command": READ}, ["-p", TASK, "--allowedTools", "Bash"]),
    "codex": ("exec_command", {"cmd": READ}, ["exec", "--sandbox", "danger-full-access", TASK]),
    "opencode": ("bash", {"command": READ, "description": "Read a chapter"}, ["run", TASK]),
    # Qwen Code loses the output of about one in ten commands that end at once.
    "qwen": ("run_shell_command", {"command": f"{READ} && sleep 0.1", "is_background": False}, ["--yolo", "-p", TASK]),
    "aider": ("none", {}, ["--yes-always", "--no-check-update", "--no-analytics", "--no-show-model-warnings",
                           "--no-pretty", "--no-fancy-input", "--max-chat-history-tokens", "1000000", "AGENTS.md"]),
}  # fmt: skip

INSIDE = """
ip link set lo up
"$BINARIES/trimtab-sim" serve --port 18080 --window "$WINDOW" --lenient --steps "$STEPS" --call "$TOOL" \
  --arguments "$ARGUMENTS" --record ../record >../url &
trap "kill $!" EXIT
until [ -s ../url ]; do sleep 0.1; done
"$BINARIES/trimtab" run --upstream http://127.0.0.1:18080 --window "$WINDOW" "$@"
status=$?
sleep 0.2
exit $status
"""


def chapter(number, size=None):
    """3 to 8 KB."""
    lines = range(size or 30 + number * 37 % 50)
    line = "Entry {0}.{1}: crate_{0}_{1} came in on the morning tide, and was weighed and stored before the market opened.\n"
    return "".join(line.format(number, it) for it in lines)


def search_path(name):
    """A PATH with the agents on it. The test is skipped if this one cannot be run."""
    installed = Path(os.environ.get("AGENTS", "/nonexistent"))
    path = f"{installed}/node_modules/.bin:{installed}/aider/bin:{os.environ['PATH']}:/usr/sbin:/sbin"
    if not shutil.which(name, path=path) or subprocess.run(["unshare", "-rn", "true"], check=False).returncode:
        pytest.skip(f"needs {name} and a network namespace")
    return path


def prepare(name, folder, flags, own, window, steps):
    """The command that runs an agent with its `own` arguments, and the options to start that with."""
    path, work = search_path(name), folder / "work"
    work.mkdir()
    for rules in ("AGENTS.md", "CLAUDE.md", "QWEN.md"):
        (work / rules).write_text(f"{RULES}\n" + (f"{TASK}\n{chapter(3, 30)}" if name == "aider" else ""))
    for number in range(STEPS):
        (work / f"chapter_{number}.txt").write_text(chapter(number))
    subprocess.run(["git", "init", "-q"], cwd=work, check=True)
    tool, arguments, _ = AGENTS[name]
    variables = {"PATH": path, "HOME": str(folder), "BINARIES": str(BINARIES), "STEPS": str(steps), "TOOL": tool}
    variables |= {"WINDOW": str(window), "ARGUMENTS": json.dumps(arguments), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    return ["unshare", "-rn", "sh", "-c", INSIDE, "sh", *flags, "--", name, *own], {"cwd": work, "env": variables}


def run(name, folder, *flags, window=32768, steps=STEPS):
    command, options = prepare(name, folder, flags, AGENTS[name][2], window, steps)
    # aider has no tools, so its steps are turns of a chat. They are small, because it rewrites the turn before
    # and sends its files again each time, which no prefix survives.
    turns = range(STEPS + 1 if name == "aider" else 0)
    typed = "".join(chapter(number, 30).replace("\n", " ") + "\n" for number in turns)
    result = subprocess.run(command, **options, input=typed, text=True, capture_output=True, timeout=400, check=False)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result, accepted([json.loads(line) for line in (folder / "record").read_text().splitlines()])


def accepted(requests):
    """A request within a few tokens of the budget is tried whole, so the one before the first cut may be refused."""
    refused = [at for at, it in enumerate(requests) if not it["accepted"]]
    assert len(refused) <= 1, refused
    assert not any(re.search(r"\[Excerpts |\[shortened]", it["body"]) for at in refused for it in requests[: at + 1])
    return [it for it in requests if it["accepted"]]


@pytest.mark.parametrize("name", AGENTS)
def test_it_finishes_with_its_task_and_rules_in_view(name, tmp_path):
    result, requests = run(name, tmp_path)
    steps = [it for it in requests if AGENTS[name][0] in it["tools"] or name == "aider"]
    assert len(steps) > STEPS, result.stderr
    assert all(TASK in it["body"] and RULES in it["body"] for it in steps)
    assert (
        f"crate_{STEPS - 1}_0" in steps[STEPS]["body"] and "Entry 1.1:" not in steps[STEPS]["body"].split("xcerpts")[-1]
    )
    reused = sum(it["reused"] for it in steps) / sum(it["tokens"] for it in steps)
    print(f"{name}: {reused:.1%} of the prefix reused\n{result.stderr[-600:]}")
    assert reused >= 0.8 and "warning:" not in result.stderr.split("requests,")[-1]
    if name != "aider":
        assert_replay_finds_the_whole_session(tmp_path, [it["tokens"] for it in steps[: STEPS + 1]])


def assert_replay_finds_the_whole_session(home, sent):
    """The agent's own log has the counts of the trimmed prompts."""
    command = [BINARIES / "trimtab", "replay", "--json", "--upstream", "127.0.0.1:9", "--max-prompt-tokens", "1m"]
    report = json.loads(subprocess.run(command, env={"HOME": str(home)}, capture_output=True, check=True).stdout)
    [session] = report["replays"][0]["conversations"]
    sizes = [it["tokens"] for it in session["requests"]]
    assert session["was_trimmed"] and len(sizes) > STEPS
    # A step that led to a cut has no count of its own. No chapter has more than 3,000 tokens.
    growth = [now - before for before, now in pairwise(sent)]
    least, most = (sent[0] + sum(it if it > 0 else unseen for it in growth) for unseen in (0, 3000))
    assert sizes[0] == sent[0] and least <= sizes[STEPS] <= most, sizes


@pytest.mark.parametrize(("name", "window"), [("claude", 16384), ("qwen", 24576)])
def test_it_finishes_in_a_small_window_with_its_unused_tools_folded(name, window, tmp_path):
    result, requests = run(name, tmp_path, window=window)
    steps = [it for it in requests if AGENTS[name][0] in it["tools"]]
    assert len(steps) > STEPS, result.stderr
    assert all(TASK in it["body"] and RULES in it["body"] for it in steps)
    assert "[shortened]" in steps[STEPS]["body"] and f"Entry {STEPS - 1}.20:" in steps[STEPS]["body"]
    assert "too little" not in result.stderr


def test_claude_code_compacts_before_its_body_is_too_large(tmp_path):
    result, requests = run("claude", tmp_path, "--max-body-size", "256KiB")
    assert f"crate_{STEPS - 1}_0" in requests[-1]["body"]
    assert "Compact it" in result.stderr


def test_claude_code_shows_the_recipes_status_line(tmp_path):
    [recipe] = re.findall(r"```json\n([^`]*statusLine[^`]*)```", (ROOT / "docs/recipes.md").read_text())
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(recipe)
    trusted = {str(tmp_path / "work"): {"hasTrustDialogAccepted": True}}
    (tmp_path / ".claude.json").write_text(json.dumps({"hasCompletedOnboarding": True, "projects": trusted}))
    command, options = prepare("claude", tmp_path, [], [TASK, "--allowedTools", "Bash"], window=32768, steps=20)
    options["env"] |= {"PATH": f"{BINARIES}:{options['env']['PATH']}", "TERM": "xterm"}
    screen, terminal = pty.openpty()
    agent = subprocess.Popen(
        command, **options, stdin=terminal, stdout=terminal, stderr=terminal, start_new_session=True
    )
    shown, deadline = pyte.Screen(80, 24), time.monotonic() + 120
    drawing = pyte.ByteStream(shown)
    try:
        while not any(
            re.search(r"trimtab: sent \S+ of \S+ tokens, \d+ cuts?; \S+ tokens of", it) for it in shown.display
        ):
            assert time.monotonic() < deadline, "\n".join(shown.display)
            drawing.feed(os.read(screen, 65536) if select.select([screen], [], [], 1)[0] else b"")
    finally:
        os.killpg(agent.pid, signal.SIGKILL)
        agent.wait()
