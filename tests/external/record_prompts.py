"""Saves a request of Claude Code and one of Codex, for `trimtab-sim agents --prompts FOLDER`.

The prompts and tools in them are their makers' text, so keep the folder out of the repository.
"""

import sys
import tempfile
from pathlib import Path

from test_agents import AGENTS, run


def record(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("claude", "codex"):
        with tempfile.TemporaryDirectory() as home:
            _, requests = run(name, Path(home), window=1_000_000, steps=1)
        first = next(it for it in requests if AGENTS[name][0] in it["tools"])
        (folder / f"{name}.json").write_text(first["body"], encoding="utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
