"""Real agents that resume a session in a second `trimtab run`, with no network but loopback."""

import json
import os
import pty
import re
import select
import shlex
import signal
import subprocess
import time

import pytest
from test_agents import AGENTS, TASK, prepare

STEPS = 12
CAP = ["--max-prompt-tokens", "20000"]
RESUMING = {
    "claude": ["--continue", "-p", "Go on.", "--allowedTools", "Bash"],
    "codex": ["exec", "--sandbox", "danger-full-access", "resume", "--last", "Go on."],
}
# The upstream outlasts both runs, so it can tell how much of a prompt it has seen before.
TWICE = """
ip link set lo up
"$BINARIES/trimtab-sim" serve --port 18080 --window 200000 --lenient --steps "$STEPS" --call "$TOOL" \
  --arguments "$ARGUMENTS" --record ../record >../url &
trap "kill $!" EXIT
until [ -s ../url ]; do sleep 0.1; done
run() { "$BINARIES/trimtab" run --upstream http://127.0.0.1:18080 --window 200000 "$@"; }
"""


@pytest.mark.parametrize("name", RESUMING)
def test_the_first_request_of_a_resumed_session_extends_its_last(name, tmp_path):
    _, options = prepare(name, tmp_path, [], [], 200000, STEPS)
    runs = [shlex.join(["run", *CAP, "--", name, *own]) for own in (AGENTS[name][2], RESUMING[name])]
    command = ["unshare", "-rn", "sh", "-c", TWICE + " && ".join(runs) + " && sleep 0.2"]
    result = subprocess.run(command, **options, input="", text=True, capture_output=True, timeout=200, check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    requests = [json.loads(line) for line in (tmp_path / "record").read_text().splitlines()]
    last, first = [it for it in requests if AGENTS[name][0] in it["tools"]][STEPS : STEPS + 2]
    print(f"{name}: {first['tokens'] - first['reused']} of {first['tokens']} tokens are new")
    assert "Entry 1.20:" not in last["body"] and "Go on." in first["body"]
    assert first["reused"] > 0.97 * last["tokens"]
    assert "failure" not in result.stderr


def test_a_terminal_gets_the_command_that_resumes_claude_code(tmp_path):
    own = ["-p", TASK, "--model", "sim"]
    command, options = prepare("claude", tmp_path, CAP, own, 200000, steps=0)
    screen, terminal = pty.openpty()
    agent = subprocess.Popen(command, **options, stdin=subprocess.DEVNULL, stderr=terminal, start_new_session=True)
    shown, deadline = "", time.monotonic() + 120
    try:
        while not (found := re.search(r"to resume this session.*?: (.*)\r\n", shown)):
            assert time.monotonic() < deadline, shown
            shown += os.read(screen, 65536).decode() if select.select([screen], [], [], 1)[0] else ""
    finally:
        os.killpg(agent.pid, signal.SIGKILL)
        agent.wait()
    [log] = (tmp_path / ".claude/projects").glob("*/*.jsonl")
    assert shlex.split(found[1])[-8:] == [*CAP, "--", "claude", "--model", "sim", "--resume", log.stem]
