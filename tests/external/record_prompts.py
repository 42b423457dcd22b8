"""Saves a request of each agent that `trimtab-sim agents --prompts FOLDER` replays.

The prompts and tools in them are their makers' text, so keep the folder out of the repository.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from test_agents import AGENTS, prepare

# The name of each file, the agent that is run for it, and what goes before that agent's usual arguments.
RECORDINGS: dict[str, tuple[str, list[str]]] = {
    "claude": ("claude", []),
    "codex": ("codex", []),
    # Codex uses code mode only with the models that it knows to have it.
    "code-mode": ("codex", ["--model", "gpt-5.6-sol"]),
    "opencode": ("opencode", []),
}


def largest_request(agent: str, arguments: list[str]) -> str:
    """The model calls no tool, so the only other requests are small ones, such as for a title."""
    with tempfile.TemporaryDirectory() as home:
        command, options = prepare(agent, Path(home), [], [*arguments, *AGENTS[agent][2]], window=1_000_000, steps=0)
        subprocess.run(command, **options, stdin=subprocess.DEVNULL, timeout=400, check=True)
        lines = (Path(home) / "record").read_text(encoding="utf-8").splitlines()
    bodies: list[str] = [json.loads(line)["body"] for line in lines]
    return max(bodies, key=len)


def record(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (agent, arguments) in RECORDINGS.items():
        (folder / f"{name}.json").write_text(largest_request(agent, arguments), encoding="utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
