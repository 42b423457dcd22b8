"""Holds the chats of local-backends.sh and prints their table. Arguments: trimtab, then NAME=URL."""

import re
import statistics
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from openai import APIError, OpenAI

TURNS = 60
WINDOW = 512
TOWNS = ["Lyon", "Porto", "Graz", "Turku", "Ghent", "Split", "Bergen"]


@dataclass
class Result:
    failures: int = 0
    truncated: int = 0
    processed: int = 0
    errors: list[float] = field(default_factory=list)


@contextmanager
def proxy(trimtab: str, upstream: str) -> Iterator[tuple[str, str]]:
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    command = [trimtab, "--upstream", upstream, "--state", "off", *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            banner = ""
            while "OPENAI_BASE_URL" not in banner and (line := process.stderr.readline()):
                banner += line
            admin, _, base_url = re.findall(r"http://\S+", banner)
            yield base_url, admin
        finally:
            process.terminate()


def chat(base_url: str, stream: bool) -> Result:
    client = OpenAI(base_url=base_url, api_key="none", max_retries=0)
    messages: list[Any] = [{"role": "system", "content": "You give very short travel tips."}]
    result = Result()
    last_count, last_dropped = 0, "0"
    for turn in range(TURNS):
        question = f"On day {turn} I am in {TOWNS[turn % len(TOWNS)]}. What should I see there?"
        messages.append({"role": "user", "content": question})
        options: Any = {"stream_options": {"include_usage": True}} if stream else {}
        try:
            raw = client.chat.completions.with_raw_response.create(
                model="smol", messages=messages, max_tokens=3, stream=stream, **options
            )
            parsed: Any = raw.parse()
            parts = list(parsed) if stream else [parsed]
        except APIError:
            result.failures += 1
            messages.append({"role": "assistant", "content": "Sorry."})
            continue
        choices = [part.choices[0] for part in parts if part.choices]
        reply = "".join((it.delta if stream else it.message).content or "" for it in choices)
        messages.append({"role": "assistant", "content": reply or "Well."})

        count, dropped = parts[-1].usage.prompt_tokens, raw.headers.get("x-trimtab-dropped", "0")
        # A turn adds over 15 tokens, so a count that grows by less has lost something.
        is_short = dropped == last_dropped and count < last_count + 15
        last_count, last_dropped = (last_count + 15 if is_short else count), dropped
        result.truncated += is_short or count >= WINDOW
        result.processed += (getattr(parts[-1], "timings", None) or {}).get("prompt_n", 0)
        if estimate := raw.headers.get("x-trimtab-estimate"):
            result.errors.append(abs(int(estimate) / count - 1))
    return result


def row(name: str, result: Result) -> None:
    error = f"{statistics.median(result.errors):.2%}" if result.errors else "-"
    cells = [name, result.failures, result.truncated, error, result.processed or "-"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    trimtab, *servers = sys.argv[1:]
    print("| run | failures | truncated | median estimate error | prompt tokens processed |")
    print("|---|--:|--:|--:|--:|")
    faults = 0
    for name, url in (server.split("=") for server in servers):
        for stream in (False, True):
            with proxy(trimtab, url) as (base_url, admin):
                result = chat(base_url, stream)
                with urllib.request.urlopen(f"{admin}models") as models:
                    faults += f'"window":{WINDOW}' not in models.read().decode()
            faults += result.failures + result.truncated
            row(f"{name} through trimtab{', streaming' if stream else ''}", result)
        row(f"{name} direct", chat(f"{url}/v1", stream=False))
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
