"""The examples, with their real SDKs and nothing changed but the base URL."""

import json
import os
import re
import subprocess
import sys

import pytest
from conftest import BINARIES, ROOT, WINDOW

LOOPS = [
    "python/chat_completions.py",
    "python/responses.py",
    "python/agents_sdk.py",
    "python/with_anthropic.py",
    "python/with_ollama.py",
    "node/anthropic.js",
    "node/agent.js",
    "node/agent.js --responses",
]
OTHERS = ["python/with_langchain.py", "python/with_litellm.py", "curl.sh"]


def run(example, base_url):
    path, *flags = example.split()
    runner = {"py": sys.executable, "js": "node", "sh": "sh"}[path[-2:]]
    if "litellm" in path:
        runner = os.environ["LITELLM_PYTHON"]
    variables = {"OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": "none", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    root = base_url.removesuffix("/v1")
    variables |= {"ANTHROPIC_BASE_URL": root, "ANTHROPIC_API_KEY": "none", "OLLAMA_HOST": root}
    command = [runner, ROOT / "examples" / path, *flags]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=300, check=False)


@pytest.mark.parametrize("example", LOOPS + [f"{loop} --stream" for loop in LOOPS] + OTHERS)
def test_it_finishes_far_past_the_window(example, start_proxy):
    proxy = start_proxy("--window", str(WINDOW))
    result = run(example, proxy.base_url)
    assert "This simulated model read" in result.stdout, result.stderr
    [model] = proxy.status()["models"]
    assert model["recent"][-1]["original_estimate"] > (6 if example == "curl.sh" else 10) * WINDOW


@pytest.mark.parametrize("flag", ["", "--langchain"])
def test_a_pinned_message_is_not_among_those_cut(flag, start_proxy):
    result = run(f"python/pinning.py {flag}", start_proxy("--window", str(WINDOW)).base_url)
    assert re.match(r"Pinned: 8\. Cut: dropped=\d-[67],(9|10)-\d\d", result.stdout), result.stdout + result.stderr


def test_the_same_program_fails_without_the_proxy(upstream):
    assert "maximum context length" in run(LOOPS[0], upstream).stderr


def test_the_library_example_trims():
    body = json.dumps({"messages": [{"role": role, "content": "Hello"} for role in ["user", "assistant"] * 500]})
    sent = subprocess.check_output([BINARIES / "examples/fit", "1000"], input=body, text=True)
    assert 10 < len(json.loads(sent)["messages"]) < 200
