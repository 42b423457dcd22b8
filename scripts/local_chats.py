"""Holds a chat with llama.cpp and Ollama in each of their APIs. Arguments: their URLs, and Ollama's debug log."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import anthropic
import ollama
import openai
from local_proxy import proxy

TURNS = 40
NAME = "Marisol"
TOWNS = ["Lyon", "Porto", "Graz", "Turku", "Ghent", "Split", "Bergen"]
REPLY_TOKENS = 8

Ask = Callable[[str, list[Any], bool], str]


def ask_chat(url: str, messages: list[Any], stream: bool) -> str:
    create = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).chat.completions.create
    if not stream:
        return create(model="smol", messages=messages, max_tokens=REPLY_TOKENS).choices[0].message.content or ""
    chunks = create(model="smol", messages=messages, max_tokens=REPLY_TOKENS, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def ask_messages(url: str, messages: list[Any], stream: bool) -> str:
    api = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0).messages
    if not stream:
        reply = api.create(model="smol", messages=messages, max_tokens=REPLY_TOKENS)
        return "".join(block.text for block in reply.content if block.type == "text")
    with api.stream(model="smol", messages=messages, max_tokens=REPLY_TOKENS) as events:
        return "".join(events.text_stream)


def ask_ollama(url: str, messages: list[Any], stream: bool) -> str:
    chat, options = ollama.Client(url).chat, {"num_predict": REPLY_TOKENS}
    parts = (
        chat("smol", messages, options=options, stream=True) if stream else [chat("smol", messages, options=options)]
    )
    return "".join(part.message.content or "" for part in parts)


class Chat(NamedTuple):
    failed: int
    truncated: int


def question(turn: int) -> str:
    if turn == 2:
        return f"By the way, my name is {NAME}."
    if turn == TURNS - 1:
        return "What is my name?"
    town = TOWNS[turn % len(TOWNS)]
    return f"On day {turn} I am in {town}, with a free afternoon and not much money. What should I see there?"


def hold(ask: Ask, url: str, log: Path) -> Chat:
    """Every other turn is streamed."""
    messages: list[Any] = []
    failures, logged = 0, log.stat().st_size
    for turn in range(TURNS):
        messages.append({"role": "user", "content": question(turn)})
        try:
            reply = ask(url, messages, turn % 2 == 1)
        except (openai.APIError, anthropic.APIError, ollama.ResponseError):
            failures, reply = failures + 1, ""
        messages.append({"role": "assistant", "content": reply.strip() or "Well."})
    return Chat(failures, log.read_bytes()[logged:].count(b"truncating input"))


@contextmanager
def recorder(upstream: str, bodies: list[bytes]) -> Iterator[str]:
    """Stands before a server, and keeps each body that is posted to it."""

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"] or 0))
            bodies.append(body)
            # trimtab asks for a window in several ways at once, and leaves on the first answer.
            with suppress(BrokenPipeError), closing(HTTPConnection(upstream.removeprefix("http://"))) as server:
                server.request(self.command, self.path, body, {"content-type": "application/json"})
                answer = server.getresponse()
                self.send_response_only(answer.status)
                self.send_header("content-type", answer.getheader("content-type", ""))
                self.end_headers()
                self.wfile.write(answer.read())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{relay.server_port}"
        finally:
            relay.shutdown()


def main() -> None:
    llama, ollama_url, log = sys.argv[1:]
    runs: list[tuple[str, str, Ask]] = [
        ("llama.cpp, Chat", llama, ask_chat),
        ("llama.cpp, Messages", llama, ask_messages),
        ("Ollama, Chat", ollama_url, ask_chat),
        ("Ollama, Messages", ollama_url, ask_messages),
        ("Ollama, its own", ollama_url, ask_ollama),
    ]
    print(
        "| server and API | direct: failed, truncated | through trimtab | name in the last prompt |\n|---|--:|--:|---|"
    )
    is_sound = True
    for name, url, ask in runs:
        bodies: list[bytes] = []
        with recorder(url, bodies) as recorded, proxy(recorded) as trimtab:
            fitted = hold(ask, trimtab, Path(log))
        has_name = f"my name is {NAME}".encode() in [it for it in bodies if b"messages" in it][-1]
        direct = hold(ask, url, Path(log))
        print(f"| {name} | {direct.failed}, {direct.truncated} | {fitted.failed}, {fitted.truncated} | {has_name} |")
        is_sound &= has_name and not any(fitted)
    with proxy(ollama_url) as trimtab:
        for command in (["run", "smol", "Say hi."], ["list"], ["ps"], ["show", "smol"]):
            variables = os.environ | {"OLLAMA_HOST": trimtab.removeprefix("http://")}
            output = subprocess.check_output(["ollama", *command], env=variables, stdin=subprocess.DEVNULL)
            is_sound &= bool(output.strip())
    sys.exit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
